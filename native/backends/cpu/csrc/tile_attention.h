/* Block attention on AMX, in bfloat16. Scores are kept as [query][key], so a query's distances are one run of a row. */
#pragma once
#include "attention.h"

enum { SIDE = 16, SPAN = 2 * SIDE /* of the sums in one product of tiles */, MOST_SPANS = EF_MAX_CONTEXT / SPAN };
_Static_assert(EF_MAX_HEAD_WIDTH == EF_MAX_CONTEXT, "both products take tiles of one shape");

typedef uint32_t pairs __attribute__((vector_size(64)));
typedef pairs tile[SIDE];
typedef tile band[MOST_SPANS];

/* A product needs only that both its sides pair their values alike. */
INLINE pairs paired(floats low, floats high) { return ((pairs)low + 0x8000) >> 16 | (((pairs)high + 0x8000) & 0xffff0000); }

/* Rows past `count` repeat the last. */
INLINE void pack_rows(const float *rows, ptrdiff_t stride, int count, int depth, band to) {
    for (int i = 0; i < SIDE; i++) {
        const float *row = rows + lesser(i, count - 1) * stride;
        for (int d = 0; d < depth; d += SPAN) to[d / SPAN][i] = paired(load(row + d), load(row + d + SIDE));
    }
}

INLINE void transpose(tile values) {
    const pairs low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    tile v, zipped;
    UNROLL for (int i = 0; i < SIDE; i++) v[i] = values[i];
    UNROLL for (int round = 0; round < 4; round++) {
        UNROLL for (int i = 0; i < SIDE; i++)
            zipped[i] = (pairs)_mm512_permutex2var_epi32((__m512i)v[i / 2], (__m512i)(i % 2 ? low + 8 : low), (__m512i)v[i / 2 + 8]);
        UNROLL for (int i = 0; i < SIDE; i++) v[i] = zipped[i];
    }
    UNROLL for (int i = 0; i < SIDE; i++) values[i] = v[i];
}

static void pack_columns(const float *rows, ptrdiff_t stride, int count, int depth, band *to) {
    for (int first = 0; first < count; first += SIDE, to++) {
        pack_rows(rows + first * stride, stride, count - first, depth, *to);
        for (int span = 0; span < depth / SPAN; span++) transpose((*to)[span]);
    }
}

/* Sixteen rows against `count` bands of sixteen columns. */
static void multiply_bands(band rows, band *columns, int count, int spans, float *sums, size_t stride) {
    TOUCHES_MEMORY;
    for (int n = 0; n < count; n += 2) {
        _tile_zero(0);
        _tile_zero(1);
        for (int span = 0; span < spans; span++) {
            _tile_loadd(4, rows[span], 64);
            _tile_loadd(6, columns[n][span], 64);
            _tile_dpbf16ps(0, 4, 6);
            if (n + 1 == count) continue;
            _tile_loadd(7, columns[n + 1][span], 64);
            _tile_dpbf16ps(1, 4, 7);
        }
        _tile_stored(0, sums + n * SIDE, stride * sizeof(float));
        if (n + 1 < count) _tile_stored(1, sums + (n + 1) * SIDE, stride * sizeof(float));
    }
    TOUCHES_MEMORY;
}

/* Writes one query's weights, which are not yet divided by the sum that it returns. */
INLINE float weigh_keys(float *scores, const float *by_distance, int known, band weights, int query) {
    floats high = splat(-__builtin_inff()), sum = {0};
    for (int j = 0; j < ceil_div(known, SPAN) * SPAN; j += SIDE) {
        const __mmask16 present = (1u << lesser(SIDE, greater(0, known - j))) - 1;
        const floats score = _mm512_mask_add_ps(splat(-__builtin_inff()), present, load(scores + j), load(by_distance + j));
        store(scores + j, score);
        high = maximum(high, score);
    }
    const float most = _mm512_reduce_max_ps(high);
    for (int j = 0; j < known; j += SPAN) {
        const floats left = exponential(load(scores + j) - most), right = exponential(load(scores + j + SIDE) - most);
        weights[j / SPAN][query] = paired(left, right);
        sum += left + right;
    }
    return _mm512_reduce_add_ps(sum);
}

/* `prepared` is the table of positions, backwards and in bands. */
static void attend_in_tiles(const ef_attention *op, void *prepared, const float *queries, int count, int offset,
                            const float *keys, const float *values, float *output) {
    const int depth = op->head_width, width = op->heads * depth, known = offset + count;
    band key_bands[EF_MAX_CONTEXT / SIDE], value_bands[EF_MAX_HEAD_WIDTH / SIDE], rows;
    _Alignas(64) float scores[SIDE][EF_MAX_CONTEXT], by_distance[SIDE][2 * EF_MAX_CONTEXT + SIDE], sums[SIDE];
    pack_columns(keys, depth, known, depth, key_bands);
    for (int j = 0; j < ceil_div(known, SPAN) * SIDE; j++) {
        const int key = j / SIDE * SPAN + j % SIDE;
        const float *low = values + lesser(key, known - 1) * depth, *high = values + lesser(key + SIDE, known - 1) * depth;
        for (int d = 0; d < depth; d += SIDE) value_bands[d / SIDE][j / SIDE][j % SIDE] = paired(load(low + d), load(high + d));
    }
    for (int first = 0; first < count; first += SIDE) {
        const int some = lesser(SIDE, count - first), start = op->context - 1 - offset - first; /* of the first query's run */
        const int lowest = (start - some + 1) / SIDE, end = ceil_div(start + known, SIDE);
        pack_rows(queries + (size_t)first * 3 * width, 3 * width, some, depth, rows);
        multiply_bands(rows, key_bands, ceil_div(known, SIDE), depth / SPAN, *scores, EF_MAX_CONTEXT);
        multiply_bands(rows, (band *)prepared + lowest, end - lowest, depth / SPAN, *by_distance + lowest * SIDE,
                       sizeof *by_distance / sizeof(float));
        for (int i = 0; i < some; i++) sums[i] = weigh_keys(scores[i], by_distance[i] + start - i, known, rows, i);
        multiply_bands(rows, value_bands, depth / SIDE, ceil_div(known, SPAN), *scores, EF_MAX_CONTEXT);
        for (int i = 0; i < some; i++)
            for (int d = 0; d < depth; d += SIDE) store(output + (size_t)(first + i) * width + d, load(scores[i] + d) * (1 / sums[i]));
    }
}

OPERATION(tile_attention) {
    ef_attention *op = arguments;
    const int distances = 2 * op->context - 1, depth = op->head_width;
    band positions[2 * EF_MAX_CONTEXT / SIDE];
    pack_columns(op->positions + (distances - 1) * depth, -depth, distances, depth, positions);
    begin_tiles();
    attend_heads(op, thread, threads, attend_in_tiles, positions);
    end_tiles();
}
