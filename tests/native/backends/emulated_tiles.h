/* AMX's instructions in plain C, for tiles of 16 rows of 64 bytes. Included before every source file, this lets any
 * CPU with AVX-512 run the kernels of amx.c. */
#define _GNU_SOURCE
#include <immintrin.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local union {
    uint8_t unsigned_bytes[16][64];
    int8_t bytes[16][64];
    uint16_t halves[16][32];
    int32_t ints[16][16];
    float floats[16][16];
} tiles[8];
static _Thread_local int tiles_configured;

static inline void move_tile(int tile, char *memory, size_t stride, int stores) {
    if (!tiles_configured) abort();
    for (int row = 0; row < 16; row++, memory += stride)
        stores ? memcpy(memory, tiles[tile].bytes[row], 64) : memcpy(tiles[tile].bytes[row], memory, 64);
}

static inline float widened(uint16_t half) { return (union { uint32_t bits; float value; }){(uint32_t)half << 16}.value; }

#define EACH_PRODUCT(depth) for (int m = 0; m < 16; m++) for (int k = 0; k < (depth); k++) for (int n = 0; n < 16; n++)

__attribute__((no_sanitize("address", "undefined"))) static inline void multiply_bytes(int c, int a, int b) {
    EACH_PRODUCT(64) tiles[c].ints[m][n] += tiles[a].unsigned_bytes[m][k] * tiles[b].bytes[k / 4][4 * n + k % 4];
}

__attribute__((no_sanitize("address", "undefined"))) static inline void multiply_halves(int c, int a, int b) {
    EACH_PRODUCT(32) tiles[c].floats[m][n] += widened(tiles[a].halves[m][k]) * widened(tiles[b].halves[k / 2][2 * n + k % 2]);
}

#undef _tile_zero
#undef _tile_loadd
#undef _tile_stored
#undef _tile_dpbusd
#undef _tile_dpbf16ps
#define _tile_loadconfig(shapes) ((void)(shapes), tiles_configured = 1)
#define _tile_release() (tiles_configured = 0)
#define _tile_zero(tile) memset(tiles + (tile), 0, sizeof *tiles)
#define _tile_loadd(tile, memory, stride) move_tile(tile, (char *)(memory), stride, 0)
#define _tile_stored(tile, memory, stride) move_tile(tile, (char *)(memory), stride, 1)
#define _tile_dpbusd multiply_bytes
#define _tile_dpbf16ps multiply_halves
