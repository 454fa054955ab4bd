/* Block attention. Scores are kept as [key][query], so softmax needs no work across lanes. */
#pragma once
#include "float_product.h"

/* Attends `count` queries, in one or two vectors, the first at `offset` in its block, to `known` keys. */
INLINE void attend_strip(const ef_attention *op, int vectors, const float *queries, int count, int offset,
                         const float *keys, const float *values, int known, float *output) {
    const int depth = op->head_width, width = op->heads * depth;
    _Alignas(64) float columns[EF_MAX_HEAD_WIDTH][STRIP], scores[EF_MAX_CONTEXT][STRIP];
    _Alignas(64) float by_distance[EF_MAX_CONTEXT + STRIP][STRIP];
    for (int i = 0; i < vectors * LANES; i++) {
        const float *query = queries + (size_t)lesser(i, count - 1) * 3 * width;
        for (int d = 0; d < depth; d++) columns[d][i] = query[d];
    }
    multiply_vectors(vectors, keys, depth, 1, *columns, STRIP, *scores, STRIP, known, depth);
    const float *positions = op->positions + (size_t)(offset - known + op->context) * depth;
    multiply_vectors(vectors, positions, depth, 1, *columns, STRIP, *by_distance, STRIP, known + count - 1, depth);
    for (int j = 0; j < known; j++)
        for (int i = 0; i < count; i++) scores[j][i] += by_distance[i + known - 1 - j][i];

    for (int i = 0; i < count; i += LANES) {
        floats high = load(scores[0] + i), sum = {0};
        for (int j = 1; j < known; j++) high = maximum(high, load(scores[j] + i));
        for (int j = 0; j < known; j++) {
            floats power = exponential(load(scores[j] + i) - high);
            store(scores[j] + i, power);
            sum += power;
        }
        floats inverse = 1.0f / sum;
        for (int j = 0; j < known; j++) store(scores[j] + i, load(scores[j] + i) * inverse);
    }
    for (int d = 0; d < depth; d += STRIP) multiply_strip(*scores, 1, STRIP, values + d, depth, output + d, width, count, known);
}

/* Attends one head's `count` queries, the first at `offset` in its block, to the block's keys up to the last of them. */
typedef void attender(const ef_attention *op, void *prepared, const float *queries, int count, int offset,
                      const float *keys, const float *values, float *output);

static void attend_in_strips(const ef_attention *op, void *prepared __attribute__((unused)), const float *queries, int count,
                             int offset, const float *keys, const float *values, float *output) {
    const size_t width = op->heads * op->head_width;
    for (int i = 0; i < count; i += STRIP, queries += STRIP * 3 * width, output += STRIP * width)
        if (count - i <= LANES) attend_strip(op, 1, queries, count - i, offset + i, keys, values, offset + count, output);
        else attend_strip(op, 2, queries, lesser(STRIP, count - i), offset + i, keys, values, offset + count, output);
}

INLINE void attend_head(const ef_attention *op, const ef_segment *segment, int head, int part, int parts, attender attend, void *prepared) {
    const int rate = op->work.rate, depth = op->head_width, width = op->heads * depth, context = op->context;
    const int rows = segment->frames * rate, commit = segment->commit * rate;
    const float *input = op->input + (size_t)segment->first * rate * 3 * width + head * depth;
    float *output = op->output + (size_t)segment->first * rate * width + head * depth;
    _Alignas(64) float scratch[2 * EF_MAX_CONTEXT * EF_MAX_HEAD_WIDTH];
    int offset = (int)((int64_t)segment->position * rate % context);
    for (int row = 0, block = 0, count; row < rows; row += count, block++, offset = 0) {
        count = lesser(context - offset, rows - row);
        if (part != (segment->state ? 0 : block % parts)) continue;
        /* The state holds the block in which the next step will start, and no later one. Its
         * open rows are written too, and simply written again by that step. */
        float *keys = segment->state && row <= commit ? segment->state + op->state_offset + head * 2 * context * depth : scratch;
        float *values = keys + context * depth;
        for (int i = 0; i < count; i++) {
            const float *coming = input + (size_t)lesser(row + i + 2, rows - 1) * 3 * width; /* too far apart for the hardware to guess */
            for (int d = 0; d < depth; d += 16) UNROLL for (int third = 0; third < 3; third++) __builtin_prefetch(coming + third * width + d, 0, 2);
            copy_floats(keys + (offset + i) * depth, input + (size_t)(row + i) * 3 * width + width, depth);
            copy_floats(values + (offset + i) * depth, input + (size_t)(row + i) * 3 * width + 2 * width, depth);
        }
        attend(op, prepared, input + (size_t)row * 3 * width, count, offset, keys, values, output + (size_t)row * width);
    }
}

INLINE void attend_heads(ef_attention *op, int thread, int threads, attender attend, void *prepared) {
    const ef_batch *batch = op->work.batch;
    const int heads = batch->count * op->heads, parts = ceil_div(threads, heads); /* many threads also share a head's blocks */
    for (int item = thread; item < heads * parts; item = claim(&op->work, threads))
        attend_head(op, &batch->segments[item % heads / op->heads], item % op->heads, item / heads, parts, attend, prepared);
    leave(&op->work, threads);
}

OPERATION(attention) { attend_heads(arguments, thread, threads, attend_in_strips, NULL); }
