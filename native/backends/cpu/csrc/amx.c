#include "target.h"
#ifdef __x86_64__
#include <immintrin.h>
BEGIN_TARGET("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,amx-tile,amx-int8,amx-bf16")
#define TILE_ROWS 32
#define TILE_PANELS 1
#define FINISHES_MEANWHILE
#define TOUCHES_MEMORY __asm__ volatile("" ::: "memory") /* which GCC's tile intrinsics do not declare */
#include "avx512.h"
#include "tile_attention.h"

INLINE void begin_tiles(void) {
    static const struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = 1, .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64}, .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    _tile_loadconfig(&shapes);
}

INLINE void end_tiles(void) { _tile_release(); }

/* A tile cannot load while the last product still reads it, so a load from L2 would stall the multiplier. */
INLINE void bring_near(const void *tile) {
    UNROLL for (int line = 0; line < 16; line++) __builtin_prefetch((const char *)tile + 64 * line, 0, 3);
}

INLINE void fetch_outputs(const ef_linear *op, int first, int end, int column) {
    const int halved = is_gated(op->activation);
    for (size_t row = first; row < (size_t)end; row++)
        for (size_t at = (row * op->outputs + column) >> halved, line = 0; line < 2u - halved; line++, at += 16) {
            __builtin_prefetch(op->output + at, 0, 2);
            if (op->residual) __builtin_prefetch(op->residual + at, 0, 2);
        }
}

/* Tiles 0 to 3 are sums, 4 and 5 input, 6 and 7 weights. */
INLINE void multiply_and_finish(const ef_linear *op, int row, int rows, int column, int32_t *sums, prefetcher *ahead, unfinished last) {
    enum { INPUT_AHEAD = 2 * GROUP * CHUNK, PANEL_AHEAD = 2 * PANEL_CHUNK };
    const uint8_t *input = input_at(op, row);
    const int8_t *panel = panel_at(op, column);
    const size_t second = group_bytes(op->inputs);
    const int chunks = op->inputs / CHUNK, share = ceil_div(TILE_ROWS, chunks), both = rows > GROUP;
    TOUCHES_MEMORY;
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (int done = 0; done < chunks * share; done += share, input += GROUP * CHUNK, panel += PANEL_CHUNK) {
        _tile_loadd(6, panel, 64);
        _tile_loadd(4, input, 64);
        _tile_dpbusd(0, 4, 6);
        bring_near(panel + PANEL_AHEAD);
        bring_near(input + INPUT_AHEAD);
        _tile_loadd(7, panel + 1024, 64);
        _tile_dpbusd(1, 4, 7);
        bring_near(panel + PANEL_AHEAD + 1024);
        if (both) {
            _tile_loadd(5, input + second, 64);
            _tile_dpbusd(2, 5, 6);
            _tile_dpbusd(3, 5, 7);
            bring_near(input + second + INPUT_AHEAD);
        }
        if (done < last.rows) finish_panel(op, last.sums + done * PANEL, last.row + done, lesser(share, last.rows - done), last.column);
        fetch_outputs(op, row + done, row + lesser(rows, done + share), column);
        prefetch(ahead, 4);
    }
    TOUCHES_MEMORY;
    _tile_stored(0, sums, PANEL * 4);
    _tile_stored(1, sums + 16, PANEL * 4);
    if (both) {
        _tile_stored(2, sums + GROUP * PANEL, PANEL * 4);
        _tile_stored(3, sums + GROUP * PANEL + 16, PANEL * 4);
    }
    TOUCHES_MEMORY;
}

const ef_kernels ef_amx = {FLOAT_OPERATIONS, .linear = linear, .sparse_linear = sparse_linear, .rough_attention = tile_attention};
END_TARGET
#endif
