/* The float operations for any CPU. It has no int8 product: ggml's own does that job. */
#define LANES 4
#define BYTE_OFFSET 0
#include "operations.h"

INLINE floats choose(ints mask, floats a, floats b) { return (floats)((mask & (ints)a) | (~mask & (ints)b)); }
INLINE floats maximum(floats a, floats b) { return choose(a > b, a, b); }
INLINE floats minimum(floats a, floats b) { return choose(a < b, a, b); }

INLINE void store_bytes(uint8_t *to, ints values) {
    for (int i = 0; i < LANES; i++) to[i] = (uint8_t)values[i];
}

const ef_kernels ef_portable = {FLOAT_OPERATIONS};
