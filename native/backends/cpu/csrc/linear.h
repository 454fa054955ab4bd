/* The int8 matrix product around an instruction set's tile: blocking, prefetch and the epilogue.
 * Sums are exact integers and scales are per row, so a row's result never depends on its batch. */
#pragma once
#include "rows.h"

enum { PANEL = 32, PANEL_CHUNK = PANEL * CHUNK, TILE_COLUMNS = TILE_PANELS * PANEL };
enum { RUNS = 4, BLOCK_BYTES = 640 << 10 /* of input, to stay in L2 */ };

/* Few rows make the product wait on memory. So the next panels are fetched, at an even pace, while these are
 * multiplied. A Xeon serves several runs at once, into L2, a third faster than one. An EPYC does best with one, into L1. */
typedef struct {
    const int8_t *start;
    size_t at, run, bytes;
    int pace, credit; /* in eighths of a line; the pace is per quarter of a chunk */
} prefetcher;

/* Rows of sums that still lack their epilogue. */
typedef struct {
    const int32_t *sums;
    int row, rows, column;
} unfinished;

INLINE int run_count(void) {
#ifdef __x86_64__
    if (__builtin_cpu_is("amd")) return 1;
#endif
    return RUNS;
}

/* A tile calls this as it goes, for four quarters of each chunk. */
INLINE void prefetch(prefetcher *ahead, int quarters) {
    for (ahead->credit += quarters * ahead->pace; ahead->credit > 0; ahead->credit -= 8) {
        if (ahead->run == ahead->bytes) __builtin_prefetch(ahead->start + ahead->at, 0, 3);
        else __builtin_prefetch(ahead->start + ahead->at, 0, 2);
        if ((ahead->at += ahead->run) >= ahead->bytes) ahead->at -= ahead->bytes - 64;
    }
}

INLINE const uint8_t *input_at(const ef_linear *op, int row) { return op->input + row_start(row, op->inputs); }
INLINE const int8_t *panel_at(const ef_linear *op, int column) { return op->weights + (size_t)column * op->inputs; }

/* Sums up to TILE_ROWS rows against up to TILE_PANELS panels, as [panel][row][column]. */
#ifdef FINISHES_MEANWHILE /* for a multiplier that leaves the vector units free. It finishes `last` before it writes its own sums. */
INLINE void multiply_and_finish(const ef_linear *op, int row, int rows, int column, int32_t *sums, prefetcher *ahead, unfinished last);
#else
INLINE void multiply_tile(const ef_linear *op, int row, int rows, int column, int32_t *sums, prefetcher *ahead);
#endif
INLINE void begin_tiles(void);
INLINE void end_tiles(void);

INLINE void finish_rows(const ef_linear *op, int activation, const int32_t *sums, int first, int rows, int column) {
    const int width = op->outputs >> is_gated(activation);
    const int vectors = (PANEL >> is_gated(activation)) / LANES, inputs = op->inputs;
    const float *scale = op->columns + column, *total = scale + op->outputs, *bias = total + op->outputs;
    const float *residual = op->residual;
    const uint8_t *input = op->input;
    float *output = op->output;
    size_t at = (size_t)first * width + (column >> is_gated(activation));
    for (int row = first; row < first + rows; row++, sums += PANEL, at += width) {
        const float *quantum = (const float *)(input + row_scale(row, inputs));
        floats y[PANEL / LANES];
        UNROLL for (int v = 0; v < PANEL / LANES; v++) {
            floats sum = __builtin_convertvector(*(const ints *)(sums + v * LANES), floats);
            y[v] = sum * quantum[0] * load(scale + v * LANES) + (quantum[1] * load(total + v * LANES) + load(bias + v * LANES));
        }
        UNROLL for (int v = 0; v < vectors; v++) {
            y[v] = activate(activation, y[v], y[v + is_gated(activation) * vectors]);
            if (residual) y[v] += load(residual + at + v * LANES);
            store(output + at + v * LANES, y[v]);
        }
    }
}

/* Each activation gets a loop of its own. */
INLINE void finish_panel(const ef_linear *op, const int32_t *sums, int first, int rows, int column) {
    switch (op->activation) {
    case EF_SILU: return finish_rows(op, EF_SILU, sums, first, rows, column);
    case EF_RELU: return finish_rows(op, EF_RELU, sums, first, rows, column);
    case EF_GLU: return finish_rows(op, EF_GLU, sums, first, rows, column);
    case EF_GELU: return finish_rows(op, EF_GELU, sums, first, rows, column);
    case EF_SWIGLU: return finish_rows(op, EF_SWIGLU, sums, first, rows, column);
    default: return finish_rows(op, EF_IDENTITY, sums, first, rows, column);
    }
}

/* Each thread starts on a run of items of its own. It claims the rest in shrinking runs, so a slow core does fewer. */
typedef struct {
    int item, end, count, threads;
} item_run;

INLINE int first_run(int count, int threads) { return greater(1, count / (2 * threads)); }

INLINE int next_item(item_run *run, ef_work *work) {
    if (++run->item == run->end) {
        const int length = greater(1, (run->count - run->end) / (4 * run->threads));
        run->item = first_run(run->count, run->threads) * run->threads + __atomic_fetch_add(&work->claimed, length, __ATOMIC_RELAXED);
        run->end = run->item + length;
    }
    return run->item;
}

OPERATION(linear) {
    ef_linear *shared = arguments;
    const ef_linear own = {.input = shared->input, .weights = shared->weights, .columns = shared->columns,
                           .residual = shared->residual, .output = shared->output, .inputs = shared->inputs,
                           .outputs = shared->outputs, .activation = shared->activation}, *op = &own;
    const int rows = row_count(&shared->work), strips = ceil_div(op->outputs, TILE_COLUMNS);
    const int blocks = ceil_div(rows, greater(BLOCK_BYTES / op->inputs, 32));
    const int block_rows = ceil_div(ceil_div(rows, blocks), TILE_ROWS) * TILE_ROWS, items = ceil_div(rows, block_rows) * strips;
    const size_t strip_bytes = (size_t)TILE_COLUMNS * op->inputs, run_bytes = strip_bytes / run_count();
    _Alignas(64) int32_t sums[TILE_PANELS][TILE_ROWS * PANEL];
    item_run run = {thread * first_run(items, threads), (thread + 1) * first_run(items, threads), items, threads};
    unfinished last = {0};
    begin_tiles();
    for (int item = run.item, next; item < items; item = next) {
        next = next_item(&run, &shared->work);
        const int column = item % strips * TILE_COLUMNS, first = item / strips * block_rows, end = lesser(rows, first + block_rows);
        prefetcher ahead = {panel_at(op, next % strips * TILE_COLUMNS), 0, run_bytes, strip_bytes,
                            next < items ? ceil_div(64 * TILE_PANELS, ceil_div(end - first, TILE_ROWS)) : 0, 0};
        UNROLL for (int part = 0; part < 3; part++) UNROLL for (int i = 0; i < TILE_COLUMNS; i += 16)
            __builtin_prefetch(op->columns + part * op->outputs + column + i);
        for (int row = first; row < end; row += TILE_ROWS) {
            const int count = lesser(TILE_ROWS, end - row);
#ifdef FINISHES_MEANWHILE
            multiply_and_finish(op, row, count, column, *sums, &ahead, last);
            last = (unfinished){*sums, row, count, column};
#else
            multiply_tile(op, row, count, column, *sums, &ahead);
            for (int panel = 0; panel < TILE_PANELS && column + panel * PANEL < op->outputs; panel++)
                finish_panel(op, sums[panel], row, count, column + panel * PANEL);
#endif
        }
    }
    if (last.rows) finish_panel(op, last.sums, last.row, last.rows, last.column);
    end_tiles();
    leave(&shared->work, threads);
}
