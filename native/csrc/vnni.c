#include "target.h"
#ifdef __x86_64__
#include <immintrin.h>
BEGIN_TARGET("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
#define TILE_ROWS 8
#include "avx512.h"

INLINE void begin_tiles(void) {}
INLINE void end_tiles(void) {}

INLINE void multiply_rows(const uint8_t *input, const int8_t *panel, int inputs, int rows, int32_t *sums, prefetcher *ahead) {
    __m512i left[TILE_ROWS], right[TILE_ROWS];
    UNROLL for (int m = 0; m < rows; m++) left[m] = right[m] = _mm512_setzero_si512();
    for (int k = 0; k < inputs; k += CHUNK, input += GROUP * CHUNK, panel += PANEL_CHUNK)
        _Pragma("GCC unroll 1") for (int first = 0; first < 16; first += 4) {
            prefetch(ahead, 1);
            UNROLL for (int m = 0; m < 2; m++) __builtin_prefetch(input + (GROUP + first / 2 + m) * CHUNK);
            UNROLL for (int step = 0; step < 4; step++) {
                const int quad = first + step;
                __m512i w0 = _mm512_loadu_si512(panel + quad * 64), w1 = _mm512_loadu_si512(panel + 1024 + quad * 64);
                UNROLL for (int m = 0; m < rows; m++) {
                    __m512i x = _mm512_set1_epi32(*(const int32_t *)(input + m * CHUNK + quad * 4));
                    /* With the intrinsic, GCC copies every accumulator on every pass. */
                    __asm__("vpdpbusd %2, %1, %0" : "+v"(left[m]) : "v"(x), "v"(w0));
                    __asm__("vpdpbusd %2, %1, %0" : "+v"(right[m]) : "v"(x), "v"(w1));
                }
            }
        }
    UNROLL for (int m = 0; m < rows; m++) {
        _mm512_store_si512(sums + m * PANEL, left[m]);
        _mm512_store_si512(sums + m * PANEL + 16, right[m]);
    }
}

INLINE void multiply_tile(const uint8_t *input, const int8_t *panel, int inputs, int rows, int32_t *sums, prefetcher *ahead) {
    if (rows > 6) multiply_rows(input, panel, inputs, 8, sums, ahead);
    else if (rows > 4) multiply_rows(input, panel, inputs, 6, sums, ahead);
    else if (rows > 2) multiply_rows(input, panel, inputs, 4, sums, ahead);
    else multiply_rows(input, panel, inputs, 2, sums, ahead);
}

const ef_kernels ef_vnni = {FLOAT_OPERATIONS, .linear = linear, .sparse_linear = sparse_linear};
END_TARGET
#endif
