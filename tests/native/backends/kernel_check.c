/* Checks the kernels named on the command line without Python, so that it runs under qemu and the
 * sanitisers: the int8 product against plain loops, and the float operations against the portable ones. */
#include "kernels.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int failures;

static float *random_floats(size_t count) {
    float *values = malloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = 2.0f * rand() / RAND_MAX - 1;
    return values;
}

static void expect_close(const char *what, const float *got, const float *wanted, size_t count, float tolerance) {
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(got[i] - wanted[i]) <= tolerance * (1 + fabsf(wanted[i])))) {
            printf("%s: value %zu is %g, not %g\n", what, i, got[i], wanted[i]);
            failures++;
            return;
        }
}

static ef_team *team; /* of three */

static void run(ef_operation operation, void *arguments) { ef_run_task(NULL, 0, 1, &(ef_task){team, operation, arguments, &(double){0}}); }

static void count_share(int thread, int threads, void *counts) {
    ((int *)counts)[thread] += threads;
    if (((int *)counts)[thread] % 500 == 0) usleep(400); /* so that the others fall asleep */
}

static void check_team(void) {
    int counts[3] = {0};
    for (int task = 1; task <= 3000; task++) {
        run(count_share, counts);
        if (counts[0] != 3 * task || counts[1] != 3 * task || counts[2] != 3 * task) {
            printf("team: a share of task %d did not run once\n", task);
            failures++;
            return;
        }
    }
    for (int threads = 1; threads <= 4; threads++) {
        int shares[3] = {0}, used = threads < 3 ? threads : 3;
        ef_use_threads(team, threads);
        run(count_share, shares);
        for (int thread = 0; thread < 3; thread++) failures += shares[thread] != (thread < used ? used : 0);
    }
}

static void check_linear(const ef_kernels *kernels, int limit, int rows, int inputs, int outputs, int activation) {
    ef_batch batch = {.frames = rows};
    int width = activation == EF_GLU ? outputs / 2 : outputs;
    float *x = random_floats(rows * inputs), *columns = random_floats(3 * outputs), *residual = random_floats(rows * width);
    float *got = random_floats(rows * width), *wanted = random_floats(rows * width), *sums = random_floats(outputs);
    int8_t *plain = malloc(inputs * outputs), *packed = malloc(inputs * outputs);
    uint8_t *quantised = calloc((rows + 31) / 32 * 32, inputs + 8);
    /* Inputs on the quantiser's own grid, so that the product is exact. Row 0 and column 0 are extreme. */
    for (int i = 0; i < rows * inputs; i++) x[i] = (i % inputs == 0 ? 0 : i % inputs == 1 || i < inputs ? 255 : rand() % 256) / 128.0f - 1;
    for (int n = 0; n < outputs; n++) {
        int total = 0;
        for (int k = 0; k < inputs; k++) {
            total += plain[n * inputs + k] = n ? rand() % (2 * limit + 1) - limit : limit;
            packed[n / 32 * 32 * inputs + k / 64 * 2048 + n % 32 / 16 * 1024 + k % 64 / 4 * 64 + n % 16 * 4 + k % 4] = plain[n * inputs + k];
        }
        columns[n] /= 1000;
        columns[outputs + n] = columns[n] * total;
    }
    for (int m = 0; m < rows; m++) {
        for (int n = 0; n < outputs; n++) {
            double sum = 0;
            for (int k = 0; k < inputs; k++) sum += (double)x[m * inputs + k] * plain[n * inputs + k];
            sums[n] = sum * columns[n] + columns[2 * outputs + n];
        }
        for (int n = 0; n < width; n++) {
            float y = sums[activation == EF_GLU ? n / 16 * 32 + n % 16 : n];
            if (activation == EF_GLU) y /= 1 + expf(-sums[n / 16 * 32 + 16 + n % 16]);
            if (activation == EF_SILU) y /= 1 + expf(-y);
            if (activation == EF_RELU) y = fmaxf(y, 0);
            wanted[m * width + n] = y + residual[m * width + n];
        }
    }
    run(kernels->quantise, &(ef_rows){{&batch, 1, 0, 0}, x, NULL, NULL, quantised, inputs, 0, 0, 0, 0, 0, NULL});
    run(kernels->linear, &(ef_linear){{&batch, 1, 0, 0}, quantised, packed, columns, residual, got, inputs, outputs, activation});
    expect_close("linear", got, wanted, rows * width, 1e-3f);
    void *all[] = {x, columns, residual, got, wanted, sums, plain, packed, quantised};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) free(all[i]);
}

/* Few inputs are set in each row, and all in the last if it is `flat`. */
static void check_sparse(const ef_kernels *kernels, int rows, int flat) {
    enum { INPUTS = 4096, OUTPUTS = 96 };
    ef_batch batch = {.frames = rows};
    float *x = random_floats(rows * INPUTS), *columns = random_floats(3 * OUTPUTS), *residual = random_floats(rows * OUTPUTS);
    float *y[2] = {random_floats(rows * OUTPUTS), random_floats(rows * OUTPUTS)};
    int8_t *weights = malloc(INPUTS * OUTPUTS);
    uint8_t *quantised = calloc((rows + 31) / 32 * 32, INPUTS + 8);
    for (int i = 0; i < INPUTS * OUTPUTS; i++) weights[i] = rand() % 33 - 16;
    for (int i = 0; i < 4 * (rows - flat); i++) x[i / 4 * INPUTS + (i ? rand() % INPUTS : INPUTS - 1)] += 12;
    run(kernels->softmax_quantise, &(ef_rows){{&batch, 1, 0, 0}, x, NULL, NULL, quantised, INPUTS, 0, 0, 0, 0, 0, NULL});
    for (int i = 0; i < 2; i++)
        run(i ? kernels->linear : kernels->sparse_linear,
            &(ef_linear){{&batch, 1, 0, 0}, quantised, weights, columns, residual, y[i], INPUTS, OUTPUTS, EF_IDENTITY});
    expect_close("sparse_linear", y[0], y[1], rows * OUTPUTS, 0);
    free(x), free(columns), free(residual), free(y[0]), free(y[1]), free(weights), free(quantised);
}

/* These two stand for a ggml format, of plain floats. */
static void copy_row(const float *from, void *to, int64_t count) { memcpy(to, from, count * sizeof(float)); }

static void dot(int count, float *sum, size_t stride, const void *a, size_t a_stride, const void *b, size_t b_stride, int rows) {
    (void)stride, (void)a_stride, (void)b_stride, (void)rows;
    for (*sum = 0; count--;) *sum += ((const float *)a)[count] * ((const float *)b)[count];
}

static void check_blocks(const ef_kernels *kernels, int rows, int inputs, int width) {
    ef_batch batch = {.frames = rows};
    const int bytes = inputs * sizeof(float);
    float *x = random_floats(rows * inputs), *copied = random_floats(rows * inputs), *weights = random_floats(2 * width * inputs);
    float *bias = random_floats(2 * width), *got = random_floats(rows * width), *wanted = random_floats(rows * width);
    for (int i = 0; i < rows * width; i++) {
        float sums[2];
        for (int half = 0; half < 2; half++) dot(inputs, sums + half, 0, weights + (half * width + i % width) * inputs, 0, x + i / width * inputs, 0, 1);
        wanted[i] = (sums[0] + bias[i % width]) / (1 + expf(-sums[1] - bias[width + i % width]));
    }
    run(kernels->block_quantise, &(ef_rows){{&batch, 1, 0, 0}, x, NULL, NULL, copied, inputs, 0, 0, 0, 0, bytes, copy_row});
    run(kernels->block_linear,
        &(ef_block_linear){{&batch, 1, 0, 0}, (char *)copied, (char *)weights, bias, NULL, got, dot, inputs, 2 * width, EF_GLU, bytes, bytes});
    expect_close("block_linear", got, wanted, rows * width, 1e-4f);
    free(x), free(copied), free(weights), free(bias), free(got), free(wanted);
}

static void check_floats(const ef_kernels *kernels, int frames) {
    enum { WIDTH = 192, CONTEXT = 40, STATE = 2 * CONTEXT * WIDTH };
    const ef_kernels *both[] = {kernels, ef_find_kernels("portable")};
    const int size = 2 * frames * WIDTH;
    float *x = random_floats(3 * size), *weights = random_floats(WIDTH * WIDTH), *start = random_floats(STATE);
    const char *names[] = {"norm", "softmax", "best", "mean_of_pairs", "float_linear", "attention", "depthwise"};
    for (int which = 0; which < 7; which++) {
        float *y[2], *state[2];
        for (int i = 0; i < 2; i++) {
            y[i] = calloc(size, sizeof(float));
            state[i] = memcpy(malloc(STATE * sizeof(float)), start, STATE * sizeof(float));
            ef_batch batch = {frames, 1, &(ef_segment){0, frames, 17, frames / 2, state[i], 0}};
            ef_work work = {&batch, 2, 0, 0};
            ef_rows rows = {work, x, weights, weights + WIDTH, y[i], WIDTH, 1e-5f, frames % 2, 0, frames - 2, 0, NULL};
            ef_operation by_row[] = {both[i]->norm, both[i]->softmax, both[i]->best, both[i]->mean_of_pairs};
            if (which < 4) run(by_row[which], &rows);
            if (which == 4) run(both[i]->float_linear, &(ef_float_linear){work, x, weights, start, y[i], WIDTH, WIDTH, frames % 2});
            if (which == 5) run(both[i]->attention, &(ef_attention){work, x, weights, y[i], 3, 64, CONTEXT, 0});
            if (which == 6) run(both[i]->depthwise, &(ef_depthwise){work, x, weights, start, y[i], WIDTH, 7, 1 + frames % 2, frames % 3 == 0, 0});
        }
        expect_close(names[which], y[0], y[1], size, 1e-4f);
        expect_close(names[which], state[0], state[1], STATE, 0);
        for (int i = 0; i < 2; i++) free(y[i]), free(state[i]);
    }
    free(x), free(weights), free(start);
}

/* Against the exact one. bfloat16 keeps eight bits of each value. */
static void check_rough_attention(const ef_kernels *kernels, int frames, int depth, int context, int live) {
    const int size = 4 * frames * 2 * depth, state_size = 2 * context * 2 * depth;
    float *x = random_floats(3 * size), *positions = random_floats((2 * context - 1) * depth), *start = random_floats(state_size);
    float *y[2], *state[2];
    for (int i = 0; i < 2; i++) {
        y[i] = calloc(size, sizeof(float));
        state[i] = memcpy(malloc(state_size * sizeof(float)), start, state_size * sizeof(float));
        ef_batch batch = {frames, 1, &(ef_segment){0, frames, 25 * live, frames / 2 * live, live ? state[i] : NULL, 0}};
        run(i ? kernels->attention : kernels->rough_attention, &(ef_attention){{&batch, 4, 0, 0}, x, positions, y[i], 2, depth, context, 0});
    }
    expect_close("rough_attention", y[0], y[1], size, 2e-2f);
    expect_close("rough_attention", state[0], state[1], state_size, 0);
    free(x), free(positions), free(start), free(y[0]), free(y[1]), free(state[0]), free(state[1]);
}

/* The transducers' operations, with buffers of just the sizes that kernels.h asks for. */
static void check_transducer(const ef_kernels *kernels, int frames) {
    enum { DEPTH = 32, WIDTH = 2 * DEPTH, MEMORY = 9, CHUNK = 4, DISTANCES = MEMORY + 2 * CHUNK - 1, BINS = 7, STATE = 2 * MEMORY * WIDTH };
    const ef_kernels *both[] = {kernels, ef_find_kernels("portable")};
    const int size = frames * 4 * WIDTH, room = (2 * DEPTH + 64) * (MEMORY + frames + 32);
    float *x = random_floats(2 * frames * BINS * WIDTH), *weights = random_floats(DISTANCES * WIDTH), *start = random_floats(STATE);
    float *bias = random_floats(WIDTH), *scratch = random_floats(3 * room);
    const char *names[] = {"relative_attention", "halve, spreading", "halve", "lstm_recall", "lstm_cell"};
    for (int which = 0; which < 5; which++) {
        float *y[2], *state[2];
        for (int i = 0; i < 2; i++) {
            y[i] = calloc(size, sizeof(float));
            state[i] = memcpy(malloc(STATE * sizeof(float)), start, STATE * sizeof(float));
            const int rows = which < 3 ? frames : 1;
            ef_batch batch = {rows, 1, &(ef_segment){0, rows, frames % 5 * CHUNK, rows, state[i], CHUNK}};
            ef_work work = {&batch, 1, 0, 0};
            if (which == 0)
                run(both[i]->relative_attention, &(ef_relative_attention){work, x, weights, bias, y[i], scratch, 2, DEPTH, CHUNK - 1,
                                                                          MEMORY + CHUNK - 1, MEMORY, room, 0});
            else if (which < 3) run(both[i]->halve, &(ef_halve){work, x, weights, bias, y[i], BINS, 4, 2, WIDTH, which == 1, 1, 0});
            else run(which == 3 ? both[i]->lstm_recall : both[i]->lstm_cell, &(ef_lstm){work, x, y[i], WIDTH, 0});
        }
        expect_close(names[which], y[0], y[1], size, 1e-4f);
        expect_close(names[which], state[0], state[1], STATE, 1e-5f);
        for (int i = 0; i < 2; i++) free(y[i]), free(state[i]);
    }
    free(x), free(weights), free(start), free(bias), free(scratch);
}

/* The transformers' operations, likewise. Each case of attention is (heads, stores, window, watched, has a state). */
static void check_transformer(const ef_kernels *kernels, int frames) {
    enum { DEPTH = 96, HEADS = 6, KV_HEADS = 2, CELLS = 96, STATE = KV_HEADS * CELLS * DEPTH, ROOM = CELLS * DEPTH + 8 * (CELLS + 96) };
    const int cases[][5] = {{HEADS, 1, 27, -1, 1}, {HEADS, 1, 0, -1, 0}, {0, 1, 0, -1, 1}, {HEADS, 0, 0, -1, 1}, {KV_HEADS, 0, 0, 1, 1}};
    const ef_kernels *both[] = {kernels, ef_find_kernels("portable")};
    const int size = frames * HEADS * DEPTH;
    float *x = random_floats(frames * (HEADS + 2 * KV_HEADS) * DEPTH), *gain = random_floats(DEPTH);
    float *angles = random_floats(frames * DEPTH), *scratch = random_floats(3 * ROOM);
    for (int which = 0; which < 6; which++) {
        const int *c = cases[which % 5];
        float *y[2];
        for (int i = 0; i < 2; i++) {
            float *state = memset(malloc(STATE * sizeof(float)), 0x34, STATE * sizeof(float));
            y[i] = calloc(size, sizeof(float));
            ef_batch batch = {frames, 1, &(ef_segment){0, frames, c[2] * frames, frames, c[4] ? state : NULL, CELLS - frames + 1}};
            ef_work work = {&batch, 1, 0, 0};
            run(both[i]->angles, &(ef_angles){work, angles, DEPTH, 1e4});
            if (which == 5) run(both[i]->unfold, &(ef_unfold){work, x, y[i], 80, 256, 3, 1, 2, 0});
            else run(both[i]->cached_attention, &(ef_cached_attention){work, x, angles, gain, gain, y[i], scratch, c[0], KV_HEADS, DEPTH,
                                                                       c[1], CELLS, c[2], c[3], 1e-5f, ROOM, 0});
            free(state);
        }
        expect_close(which == 5 ? "unfold" : "cached_attention", y[0], y[1], size, 2e-3f);
        free(y[0]), free(y[1]);
    }
    free(x), free(gain), free(angles), free(scratch);
}

static const ef_kernels *find(const char *name) {
#ifdef _tile_release /* see emulated_tiles.h */
    extern const ef_kernels ef_amx;
    if (!strcmp(name, "amx")) return &ef_amx;
#endif
    return ef_find_kernels(name);
}

int main(int count, char **names) {
    const int rows[] = {1, 2, 3, 5, 7, 8, 9, 16, 17, 31, 33, 70};
    team = ef_new_team(3);
    check_team();
    for (int i = 1; i < count; i++) {
        const ef_kernels *kernels = find(names[i]);
        if (!kernels) return printf("%s is not available\n", names[i]), 1;
        int limit = strncmp(names[i], "avx", 3) ? 127 : 16;
        for (int r = 0; r < 12; r++) {
            check_linear(kernels, limit, rows[r], 64 * (1 + r % 3), 32 * (1 + r % 5), r % 4);
            check_sparse(kernels, rows[r], r % 3 == 1);
            check_blocks(kernels, rows[r], 64 * (1 + r % 3), 16 * (1 + r % 5));
            check_floats(kernels, rows[r]);
            if (kernels->rough_attention) check_rough_attention(kernels, rows[r], 32 * (1 + r % 4), r % 3 ? 128 : 37, r % 2);
            check_transducer(kernels, rows[r]);
            check_transformer(kernels, rows[r]);
        }
        check_linear(kernels, limit, 101, 16384, 64, EF_IDENTITY); /* several blocks of rows */
        check_linear(kernels, limit, 5, 64, 32 * 53, EF_IDENTITY); /* long runs of panels */
        printf("%s: %d failures\n", names[i], failures);
    }
    ef_free_team(team);
    return failures != 0;
}
