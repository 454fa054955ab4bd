/* Earful's CPU operations. Each has the signature of a ggml custom operation, and takes all
 * that it needs from its argument struct, so this code builds and runs without ggml.
 * cffi parses this file: keep it to plain declarations. Callers check every size. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* One stream's rows in a batch. Counts are in output frames; an operation multiplies by its rate. */
typedef struct {
    int32_t first;    /* index in the batch of the first frame */
    int32_t frames;
    int32_t position; /* frames that the stream committed before these */
    int32_t commit;   /* leading frames to write to the state */
    float *state;     /* NULL for a pass over a whole turn */
} ef_segment;

/* Read when a graph runs, so one graph serves any mix of streams that fits its tensors. */
typedef struct {
    int32_t frames;
    int32_t count;
    ef_segment *segments;
} ef_batch;

typedef struct {
    const ef_batch *batch;
    int32_t rate; /* rows per output frame */
    int32_t claimed, finished; /* shared by the threads; zero between runs */
} ef_work;

/* Layer norm (skipped when gain is NULL), or softmax, to floats or to quantised rows. */
typedef struct {
    ef_work work;
    const float *input, *gain, *bias;
    void *output;
    int32_t width;
    float epsilon;
} ef_rows;

enum { EF_IDENTITY, EF_SILU, EF_RELU, EF_GLU };

/* output = activation(input x weights + bias) + residual.
 * input:   quantised rows, in groups of 16: [inputs/64][16][64] bytes, then [16] (step, zero) floats
 * weights: [outputs/32][inputs/64][2][16][16][4] int8: panel, chunk, half, quad, column, byte
 * columns: [3][outputs] floats: scale, scale x sum of the column's weights, bias
 * EF_GLU gates the first half of each panel by the second, and so halves the output's width. */
typedef struct {
    ef_work work;
    const uint8_t *input;
    const int8_t *weights;
    const float *columns, *residual;
    float *output;
    int32_t inputs, outputs, activation;
} ef_linear;

typedef struct {
    ef_work work;
    const float *input, *weights /* [inputs][outputs] */, *bias;
    float *output;
    int32_t inputs, outputs;
} ef_float_linear;

/* Attention within blocks of `context` rows, with Shaw's relative positions. */
typedef struct {
    ef_work work;
    const float *input;     /* [rows][3][heads][head_width]: scaled queries, keys, values */
    const float *positions; /* [2 context - 1][head_width], by query - key + context - 1 */
    float *output;
    int32_t heads, head_width, context;
    int64_t state_offset;   /* to [heads][2][context][head_width] */
} ef_attention;

/* Centred depthwise convolution, bias and SiLU. The work's rate is the input's. */
typedef struct {
    ef_work work;
    const float *input, *weights /* [taps][width] */, *bias;
    float *output;
    int32_t width, taps, stride;
    int64_t state_offset; /* to [taps / 2][width] */
} ef_depthwise;

typedef void (*ef_operation)(void *tensor, int thread, int threads, void *arguments);

typedef struct {
    ef_operation norm, softmax;                   /* ef_rows, to floats */
    ef_operation quantise, softmax_quantise;      /* ef_rows, to quantised rows */
    ef_operation mean_of_pairs;                   /* ef_rows, at the output's rate */
    ef_operation best;                            /* ef_rows, to (index, log-sum-exp, probability) */
    ef_operation linear, float_linear, attention, depthwise;
} ef_kernels;

enum { EF_MAX_CONTEXT = 128, EF_MAX_HEAD_WIDTH = 128, EF_MAX_TAPS = 31 };
enum { EF_MAX_WIDTH = 16384, EF_MAX_FLOAT_INPUTS = 1024 };

/* "amx", "vnni", "avx2", "neon" or "portable"; NULL if this CPU cannot run it. */
const ef_kernels *ef_find_kernels(const char *name);
void ef_advise_huge_pages(void *start, size_t bytes);
