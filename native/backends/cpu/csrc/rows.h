/* Operations on one row at a time. Widths are multiples of 64. */
#pragma once
#include "vector.h"

enum { GROUP = 16, CHUNK = 64 };

INLINE size_t group_bytes(int width) { return (size_t)GROUP * (width + 2 * sizeof(float)); }

/* Index in bytes of a quantised row's first chunk, and of its (step, zero). */
INLINE size_t row_start(int row, int width) { return row / GROUP * group_bytes(width) + row % GROUP * CHUNK; }
INLINE size_t row_scale(int row, int width) {
    return row / GROUP * group_bytes(width) + (size_t)GROUP * width + row % GROUP * 2 * sizeof(float);
}

INLINE float inverse_rms(const float *x, int width, float epsilon) {
    floats left = {0}, right = {0};
    for (int i = 0; i < width; i += 2 * LANES) left += load(x + i) * load(x + i), right += load(x + i + LANES) * load(x + i + LANES);
    return 1 / __builtin_sqrtf(lane_sum(left + right) / width + epsilon);
}

INLINE void normalise_row(const ef_rows *op, const float *x, float *y) {
    const int width = op->width;
    if (!op->bias) {
        const float scale = inverse_rms(x, width, op->epsilon);
        for (int i = 0; i < width; i += LANES) store(y + i, load(x + i) * scale * load(op->gain + i));
        return;
    }
    floats sums[4] = {{0}}, squares[4] = {{0}};
    for (int i = 0; i < width; i += 4 * LANES) UNROLL for (int j = 0; j < 4; j++) sums[j] += load(x + i + j * LANES);
    float mean = lane_sum(sums[0] + sums[1] + sums[2] + sums[3]) / width;
    for (int i = 0; i < width; i += 4 * LANES) UNROLL for (int j = 0; j < 4; j++) {
        floats centred = load(x + i + j * LANES) - mean;
        squares[j] += centred * centred;
    }
    float variance = lane_sum(squares[0] + squares[1] + squares[2] + squares[3]) / width;
    float scale = 1.0f / __builtin_sqrtf(variance + op->epsilon);
    const float *gain = op->gain, *bias = op->bias;
    for (int i = 0; i < width; i += LANES) store(y + i, (load(x + i) - mean) * scale * load(gain + i) + load(bias + i));
    if (op->silu)
        for (int i = 0; i < width; i += LANES) store(y + i, gated(load(y + i), load(y + i)));
}

INLINE void row_range(const float *x, int width, float *low, float *high) {
    floats lows[4], highs[4];
    UNROLL for (int j = 0; j < 4; j++) lows[j] = highs[j] = load(x);
    for (int i = 0; i < width; i += 4 * LANES) UNROLL for (int j = 0; j < 4; j++) {
        lows[j] = minimum(lows[j], load(x + i + j * LANES));
        highs[j] = maximum(highs[j], load(x + i + j * LANES));
    }
    *low = -lane_max(-minimum(minimum(lows[0], lows[1]), minimum(lows[2], lows[3])));
    *high = lane_max(maximum(maximum(highs[0], highs[1]), maximum(highs[2], highs[3])));
}

/* Asymmetric, which gains a bit on the lopsided outputs of SiLU and softmax.
 * It also fetches the `coming` row, half of which another core wrote. */
INLINE void quantise_row(const float *x, int width, float factor, uint8_t *rows, int row, const float *coming) {
    float low, high;
    row_range(x, width, &low, &high);
    float step = (high - low) / 255, inverse = step > 1e-30f ? 1 / step : 0;
    uint8_t *to = rows + row_start(row, width);
    for (int i = 0; i < width; i += CHUNK, to += GROUP * CHUNK) UNROLL for (int j = 0; j < CHUNK; j += LANES) {
        if (j % 16 == 0) __builtin_prefetch(coming + i + j, 0, 2);
        store_bytes(to + j, __builtin_convertvector((load(x + i + j) - low) * inverse + 0.5f, ints) - BYTE_OFFSET);
    }
    float *scale = (float *)(rows + row_scale(row, width));
    scale[0] = step * factor;
    scale[1] = (low + step * BYTE_OFFSET) * factor;
}

/* An unscaled Hadamard transform of each eight values that lie 16 apart, and then 128 apart, as
 * far as the width allows. It spreads the few huge channels that would take up a row's whole range. */
INLINE const float *rotate_row(const float *x, int width, float *y) {
    for (int stride = 16; stride <= 128 && width % (8 * stride) == 0; stride *= 8, x = y)
        for (int block = 0; block < width; block += 8 * stride)
            for (int at = block; at < block + stride; at += LANES) {
                floats v[8];
                UNROLL for (int i = 0; i < 8; i++) v[i] = load(x + at + i * stride);
                UNROLL for (int level = 0; level < 3; level++) UNROLL for (int i = 0; i < 8; i++) if (!(i >> level & 1)) {
                    floats a = v[i], b = v[i | 1 << level];
                    v[i] = a + b;
                    v[i | 1 << level] = a - b;
                }
                UNROLL for (int i = 0; i < 8; i++) store(y + at + i * stride, v[i]);
            }
    return x;
}

/* Writes exp(x - max) to y, and returns the sum. */
INLINE float exponentiate_row(const float *x, int width, float *y, float *high) {
    float low;
    row_range(x, width, &low, high);
    floats sum = {0}, most = splat(*high);
    for (int i = 0; i < width; i += LANES) {
        floats power = exponential(load(x + i) - most);
        store(y + i, power);
        sum += power;
    }
    return lane_sum(sum);
}

OPERATION(norm) {
    const ef_rows *op = arguments;
    FOR_MY_ROWS(row, &op->work)
        normalise_row(op, op->input + (size_t)row * op->width, (float *)op->output + (size_t)row * op->width);
}

/* A row of input as a product takes it. It is written to `y` if it changes. */
INLINE const float *prepared_row(const ef_rows *op, int row, float *y) {
    const float *x = op->input + (size_t)row * op->width;
    if (op->gain) normalise_row(op, x, y), x = y;
    return op->rotate ? rotate_row(x, op->width, y) : x;
}

OPERATION(quantise) {
    const ef_rows *op = arguments;
    _Alignas(64) float normalised[EF_MAX_WIDTH];
    FOR_MY_ROWS(row, &op->work)
        quantise_row(prepared_row(op, row, normalised), op->width, 1, op->output, row, op->input + (size_t)(row + 1) * op->width);
}

OPERATION(softmax) {
    const ef_rows *op = arguments;
    FOR_MY_ROWS(row, &op->work) {
        float high, *y = (float *)op->output + (size_t)row * op->width;
        float inverse = 1 / exponentiate_row(op->input + (size_t)row * op->width, op->width, y, &high);
        for (int i = 0; i < op->width; i += LANES) store(y + i, load(y + i) * inverse);
    }
}

OPERATION(softmax_quantise) {
    const ef_rows *op = arguments;
    _Alignas(64) float powers[EF_MAX_WIDTH];
    FOR_MY_ROWS(row, &op->work) {
        float high, sum = exponentiate_row(op->input + (size_t)row * op->width, op->width, powers, &high);
        quantise_row(powers, op->width, 1 / sum, op->output, row, op->input + (size_t)(row + 1) * op->width);
    }
}

INLINE float highest_besides(const float *x, int width, int besides) {
    floats most = splat(-__builtin_inff());
    for (int i = 0; i < width; i += LANES) {
        floats some = load(x + i);
        if (i == besides / LANES * LANES) some[besides % LANES] = -__builtin_inff();
        most = maximum(most, some);
    }
    return lane_max(most);
}

INLINE int holds(const float *chunk, float value) {
    int found = 0;
    for (int i = 0; i < CHUNK; i++) found |= chunk[i] == value;
    return found;
}

OPERATION(best) {
    const ef_rows *op = arguments;
    FOR_MY_ROWS(row, &op->work) {
        const float *x = op->input + (size_t)row * op->width;
        float low, high, *y = (float *)op->output + row * 3;
        row_range(x, op->width, &low, &high);
        floats sums = {0};
        for (int i = 0; i < op->width; i += LANES) sums += exponential(load(x + i) - high);
        const float sum = lane_sum(sums);
        const float winner = op->besides >= 0 && x[op->besides] == high ? highest_besides(x, op->width, op->besides) : high;
        int index = 0;
        while (index < op->width - CHUNK && !holds(x + index, winner)) index += CHUNK;
        while (index < op->width - 1 && (x[index] != winner || index == op->besides)) index++;
        y[0] = index;
        y[1] = high + __builtin_logf(sum);
        y[2] = __builtin_expf(winner - high) / sum;
    }
}

OPERATION(mean_of_pairs) {
    const ef_rows *op = arguments;
    const int width = op->width;
    FOR_MY_ROWS(row, &op->work) {
        const float *x = op->input + (size_t)row * 2 * width;
        float *y = (float *)op->output + (size_t)row * width;
        for (int i = 0; i < width; i += LANES) store(y + i, (load(x + i) + load(x + width + i)) * 0.5f);
    }
}
