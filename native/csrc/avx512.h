/* The float side that the VNNI and AMX kernels share. */
#pragma once
#define LANES 16
#define BYTE_OFFSET 0
#include "linear.h"
#include "operations.h"

INLINE floats maximum(floats a, floats b) { return _mm512_max_ps(a, b); }
INLINE floats minimum(floats a, floats b) { return _mm512_min_ps(a, b); }
INLINE void store_bytes(uint8_t *to, ints values) { _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((__m512i)values)); }
