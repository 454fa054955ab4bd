/* The int8 matrix product around an instruction set's tile: blocking, prefetch and the epilogue.
 * Sums are exact integers and scales are per row, so a row's result never depends on its batch. */
#pragma once
#include "rows.h"

enum { PANEL = 32, RUNS = 8, PANEL_CHUNK = PANEL * CHUNK, BLOCK_BYTES = 640 << 10 /* of input, to stay in L2 */ };

/* Few rows make the product wait on memory. Each tile of a panel therefore fetches its share of
 * the next panel, which keeps the memory bus and the multipliers busy at the same time. */
typedef struct {
    const char *next;
    size_t stride, run;
} prefetcher;

INLINE void prefetch(prefetcher *ahead) {
    __builtin_prefetch(ahead->next, 0, 2);
    ahead->next += ahead->stride;
}

/* In place of RUNS calls of prefetch. A core reads a third faster from several pages at once than from one. */
INLINE void prefetch_runs(prefetcher *ahead) {
    UNROLL for (int run = 0; run < RUNS; run++) __builtin_prefetch(ahead->next + run * ahead->run, 0, 2);
    ahead->next += ahead->stride;
}

/* Sums up to TILE_ROWS rows against one panel, calling prefetch 32 times per chunk. */
INLINE void multiply_tile(const uint8_t *input, const int8_t *panel, int inputs, int rows, int32_t *sums, prefetcher *ahead);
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

/* Output rows are far apart, so the hardware does not see these accesses coming. */
INLINE void prefetch_output(const ef_linear *op, int first, int rows, int column) {
    const int shift = is_gated(op->activation);
    for (int row = first; row < first + rows; row++)
        for (int i = 0; i < PANEL >> shift; i += 16) {
            size_t at = (((size_t)row * op->outputs + column) >> shift) + i;
            __builtin_prefetch(op->output + at, 1, 2);
            if (op->residual) __builtin_prefetch(op->residual + at, 0, 2);
        }
}

OPERATION(linear) {
    ef_linear *shared = arguments;
    const ef_linear own = {.input = shared->input, .weights = shared->weights, .columns = shared->columns,
                           .residual = shared->residual, .output = shared->output, .inputs = shared->inputs,
                           .outputs = shared->outputs, .activation = shared->activation}, *op = &own;
    const int rows = row_count(&shared->work), panels = op->outputs / PANEL;
    const int blocks = ceil_div(rows, greater(BLOCK_BYTES / op->inputs, 32));
    const int block_rows = ceil_div(ceil_div(rows, blocks), 32) * 32, items = ceil_div(rows, block_rows) * panels;
    const size_t panel_bytes = (size_t)PANEL * op->inputs;
    _Alignas(64) int32_t sums[TILE_ROWS * PANEL];
    begin_tiles();
    for (int item = thread, next; item < items; item = next) {
        next = claim(&shared->work, threads);
        const int column = item % panels * PANEL, first = item / panels * block_rows, end = lesser(rows, first + block_rows);
        const int8_t *panel = op->weights + item % panels * panel_bytes;
        prefetcher ahead = {(const char *)op->weights + next % panels * panel_bytes,
                            next < items ? ceil_div(64, ceil_div(end - first, TILE_ROWS)) : 0, panel_bytes / RUNS};
        for (int row = first; row < end; row += TILE_ROWS) {
            const int count = lesser(TILE_ROWS, end - row);
            prefetch_output(op, row, count, column);
            multiply_tile(op->input + row_start(row, op->inputs), panel, op->inputs, count, sums, &ahead);
            switch (op->activation) {
            case EF_SILU: finish_rows(op, EF_SILU, sums, row, count, column); break;
            case EF_RELU: finish_rows(op, EF_RELU, sums, row, count, column); break;
            case EF_GLU: finish_rows(op, EF_GLU, sums, row, count, column); break;
            case EF_GELU: finish_rows(op, EF_GELU, sums, row, count, column); break;
            case EF_SWIGLU: finish_rows(op, EF_SWIGLU, sums, row, count, column); break;
            default: finish_rows(op, EF_IDENTITY, sums, row, count, column);
            }
        }
    }
    end_tiles();
    leave(&shared->work, threads);
}
