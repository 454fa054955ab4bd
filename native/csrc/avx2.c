/* Needs 7-bit weights: vpmaddubsw adds two products in 16 bits, and 2 x 255 x 63 just fits. */
#include "target.h"
#ifdef __x86_64__
#include <immintrin.h>
BEGIN_TARGET("avx2,fma,f16c")
#define LANES 8
#define BYTE_OFFSET 0
#define TILE_ROWS 4
#include "linear.h"
#include "operations.h"

INLINE floats maximum(floats a, floats b) { return _mm256_max_ps(a, b); }
INLINE floats minimum(floats a, floats b) { return _mm256_min_ps(a, b); }
INLINE floats load_halves(const uint16_t *from) { return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from)); }
INLINE void store_halves(uint16_t *to, floats values) { _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(values, 0)); }

INLINE void store_bytes(uint8_t *to, ints values) {
    __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values), _mm256_extracti128_si256((__m256i)values, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packus_epi16(shorts, shorts));
}

INLINE void begin_tiles(void) {}
INLINE void end_tiles(void) {}

INLINE void multiply_half(const uint8_t *input, const int8_t *half, int inputs, int rows, int32_t *sums, prefetcher *ahead) {
    const __m256i ones = _mm256_set1_epi16(1);
    __m256i totals[TILE_ROWS][2];
    UNROLL for (int m = 0; m < rows; m++) totals[m][0] = totals[m][1] = _mm256_setzero_si256();
    for (int k = 0; k < inputs; k += CHUNK, input += GROUP * CHUNK, half += PANEL_CHUNK)
        _Pragma("GCC unroll 1") for (int first = 0; first < 16; first += RUNS) {
            prefetch_runs(ahead);
            UNROLL for (int step = 0; step < RUNS; step++) {
                const int quad = first + step;
                __m256i w[2] = {_mm256_loadu_si256((const __m256i *)(half + quad * 64)),
                                _mm256_loadu_si256((const __m256i *)(half + quad * 64 + 32))};
                UNROLL for (int m = 0; m < rows; m++) {
                    __m256i x = _mm256_set1_epi32(*(const int32_t *)(input + m * CHUNK + quad * 4));
                    /* With the intrinsic, GCC reorders the additions and spills. */
                    UNROLL for (int v = 0; v < 2; v++)
                        __asm__("vpaddd %1, %0, %0" : "+x"(totals[m][v]) : "x"(_mm256_madd_epi16(_mm256_maddubs_epi16(x, w[v]), ones)));
                }
            }
        }
    UNROLL for (int m = 0; m < rows; m++) UNROLL for (int v = 0; v < 2; v++)
        _mm256_store_si256((__m256i *)(sums + m * PANEL + v * 8), totals[m][v]);
}

INLINE void multiply_tile(const uint8_t *input, const int8_t *panel, int inputs, int rows, int32_t *sums, prefetcher *ahead) {
    for (int half = 0; half < 2; half++) {
        if (rows > 2) multiply_half(input, panel + half * 1024, inputs, 4, sums + half * 16, ahead);
        else multiply_half(input, panel + half * 1024, inputs, 2, sums + half * 16, ahead);
    }
}

const ef_kernels ef_avx2 = {FLOAT_OPERATIONS, .linear = linear};
END_TARGET
#endif
