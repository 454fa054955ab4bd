/* Earful's CPU operations. Each takes all that it needs from its argument struct, so this code builds and runs without ggml.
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
    int32_t chunk;    /* frames in a chunk of relative attention; 0 makes the segment one chunk */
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

/* Layer norm (RMS norm when bias is NULL, none when gain is), or softmax, to floats or to quantised rows. */
typedef struct {
    ef_work work;
    const float *input, *gain, *bias;
    void *output;
    int32_t width;
    float epsilon;
    int32_t silu;   /* after the norm */
    int32_t rotate; /* before quantising: see rotate_row */
    int32_t besides; /* for best: an index that may not win, or -1 */
    int32_t row_bytes; /* of what from_float writes: ggml's own quantiser, for ef_block_linear */
    void (*from_float)(const float *, void *, int64_t);
} ef_rows;

enum { EF_IDENTITY, EF_SILU, EF_RELU, EF_GLU, EF_GELU, EF_SWIGLU };

/* output = activation(input x weights + bias) + residual.
 * input:   quantised rows, in groups of 16: [inputs/64][16][64] bytes, then [16] (step, zero) floats
 * weights: [outputs/32][inputs/64][2][16][16][4] int8: panel, chunk, half, quad, column, byte
 * columns: [3][outputs] floats: scale, scale x sum of the column's weights, bias
 * EF_GLU and EF_SWIGLU gate the first half of each panel by the second, and so halve the output's width. */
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
    int32_t inputs, outputs, relu;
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

/* A query sees its own chunk, and the whole chunks that fit in the `memory` frames before that, as far
 * as the table of positions goes. Every segment reads that one table, so nothing is broadcast over the batch. */
typedef struct {
    ef_work work;
    const float *input;         /* [rows][3][heads][head_width]: scaled queries, keys, values */
    const float *positions;     /* [heads][ahead + 1 + behind][head_width], by query - key + ahead */
    const float *position_bias; /* [heads][ahead + 1 + behind] */
    float *output, *scratch;    /* scratch: [threads][scratch_floats] */
    int32_t heads, head_width, ahead, behind, memory;
    int64_t scratch_floats;     /* at least (2 head_width + 64) x (memory + a segment's frames + 32) */
    int64_t state_offset;       /* to [heads][memory][2][head_width] */
} ef_relative_attention;

/* Depthwise 3 x 3 convolution of stride 2 over [time][bins][channels]; with `spread`, from one
 * channel to all, and then ReLU. Output row r reads rows 2r - 1 to 2r + 1, and the work's rate is
 * the output's. A stream's first `lead` rows count as padding, which makes it causal. */
typedef struct {
    ef_work work;
    const float *input, *weights /* [3][3][channels] */, *bias;
    float *output;
    int32_t bins, output_bins, padding /* bins before the first */, channels, spread, lead;
    int64_t state_offset; /* to one row of input; every segment needs a state */
} ef_halve;

typedef struct {
    ef_work work;
    const float *gates; /* [rows][4][width]: input, forget, cell, output */
    float *output;
    int32_t width;
    int64_t state_offset;
} ef_lstm;

/* Depthwise convolution and bias: centred and then SiLU, or else causal. The work's rate is the input's. */
typedef struct {
    ef_work work;
    const float *input, *weights /* [taps][width] */, *bias;
    float *output;
    int32_t width, taps, stride, causal;
    int64_t state_offset; /* to [taps / 2][width], or [taps - 1][width] if causal */
} ef_depthwise;

/* As ef_linear, for weights in a ggml format. The second half of the outputs gates the first. */
typedef struct {
    ef_work work;
    const char *input, *weights;
    const float *bias, *residual;
    float *output;
    void (*dot)(int, float *, size_t, const void *, size_t, const void *, size_t, int);
    int32_t inputs, outputs, activation, input_bytes, weight_bytes; /* bytes of one row */
} ef_block_linear;

/* Stores a segment's keys and values from its position on, then attends. With no state, the segment sees only
 * itself. With no heads, it only stores. If it does not store, it attends to the state's first `chunk` cells. */
typedef struct {
    ef_work work;
    const float *input;                 /* [rows][heads, then kv_heads twice if it stores][depth] */
    const float *angles;                /* from ef_angles, or NULL */
    const float *query_gain, *key_gain; /* [depth], of an RMS norm per head, or NULL */
    float *output, *scratch;            /* scratch: [threads][scratch_floats] */
    int32_t heads, kv_heads, depth, stores;
    int32_t cells;                      /* a multiple of 32 */
    int32_t window;                     /* keys that a query sees, up to its own; 0 sees all, later ones too */
    int32_t watched;                    /* if not -1, the output is this head's weights: [rows][cells] */
    float epsilon;
    int64_t scratch_floats;             /* at least cells x depth + 8 x (cells + 96) */
    int64_t state_offset;               /* to kv_heads x cells x depth floats */
} ef_cached_attention;

/* Each row's rotary angles: [rows][cosines, sines]. */
typedef struct {
    ef_work work;
    float *output;
    int32_t depth;
    double theta;
} ef_angles;

/* Output row r is `taps` input rows from r x stride - before, then zeros. The work's rate is the input's. */
typedef struct {
    ef_work work;
    const float *input;
    float *output;
    int32_t width, output_width, taps, stride, before;
    int64_t state_offset; /* to [before][width] */
} ef_unfold;

/* Frame i is log(max(filters x |FFT(window x the samples from i x hop)|^2 + guard, floor)) x scale. */
typedef struct {
    const float *samples, *window, *filters /* [mels][size / 2 + 1] */;
    const float *turns;   /* [size][2]: exp(-2 pi i k / size) */
    const int32_t *spans; /* [mels][2]: the bins that each filter uses */
    float *output;
    int32_t frames, size, hop, mels;
    float guard, floor, scale;
} ef_mels;

enum { EF_PANEL = 64 };

/* Row r reads `inputs` floats from r x step, so rows that overlap make a convolution. */
typedef struct {
    const float *input, *weights /* [outputs / EF_PANEL][inputs][EF_PANEL] */, *bias;
    float *output;
    int32_t rows, step, inputs, outputs;
} ef_sliding_linear;

/* One direction of an LSTM layer, from a state of zeros, over `count` sequences. */
typedef struct {
    const float *gates;      /* [steps][count][4][width]: what the inputs and the bias add */
    const float *weights;    /* recurrent, in panels as above */
    float *output, *scratch; /* [steps][count][width]; [count][6][width] */
    int32_t steps, count, width, backwards;
} ef_lstm_sequences;

/* Called once for each thread number, at once or one after another: no call may wait for another. */
typedef void (*ef_operation)(int thread, int threads, void *arguments);

typedef struct ef_team ef_team;

typedef struct {
    ef_team *team;
    ef_operation operation;
    void *arguments;
    double *seconds; /* to which each run adds its time */
} ef_task;

typedef struct {
    ef_operation norm, softmax;                   /* ef_rows, to floats */
    ef_operation quantise, softmax_quantise;      /* ef_rows, to quantised rows */
    ef_operation mean_of_pairs;                   /* ef_rows, at the output's rate */
    ef_operation best;                            /* ef_rows, to (index, log-sum-exp, probability) */
    ef_operation linear, sparse_linear;           /* ef_linear */
    ef_operation float_linear, attention, depthwise;
    ef_operation rough_attention;                 /* ef_attention, in bfloat16; NULL where that is no faster */
    ef_operation relative_attention, halve;
    ef_operation lstm_recall, lstm_cell;          /* ef_lstm: the last output; the next, from its gates */
    ef_operation block_quantise, block_linear, cached_attention, angles, unfold;
    ef_operation mels, sliding_linear, lstm_sequences;
} ef_kernels;

enum { EF_MAX_CONTEXT = 128, EF_MAX_HEAD_WIDTH = 128, EF_MAX_TAPS = 31 };
enum { EF_MAX_WIDTH = 16384, EF_MAX_FLOAT_INPUTS = 1024, EF_MAX_FFT = 512 };

/* "amx", "vnni", "avx512", "avx2", "neon" or "portable"; NULL if this CPU cannot run it. */
const ef_kernels *ef_find_kernels(const char *name);
/* The caller of ef_run_task counts as one of the threads. If the system refuses some, the team is smaller. */
ef_team *ef_new_team(int threads);
/* How many of them share the next tasks. At least one. */
void ef_use_threads(ef_team *team, int threads);
void ef_free_team(ef_team *team);
/* A ggml custom operation over an ef_task. */
void ef_run_task(void *tensor, int thread, int threads, void *task);
/* A ggml abort callback over an int32_t that another thread may set. */
_Bool ef_is_set(void *flag);
void ef_advise_huge_pages(void *start, size_t bytes);

typedef struct {
    uintptr_t function;
    uint64_t arguments[16];
} ef_call;

/* Stops at the first function that returns other than 0. Returns how many came before it. */
int ef_call_each(const ef_call *calls, int count, int *status);
void ef_join(const void *const *parts, const size_t *sizes, int count, char *output);

enum { EF_VOICE_FRAME = 320 };
enum { EF_SILENCE, EF_SPEECH, EF_UNSURE, EF_MURMUR /* silence, but for a voice in the background */ };
typedef struct ef_voice ef_voice;
typedef int (*ef_webrtc)(void *, int, const int16_t *, int); /* WebRtcVad_Process */

size_t ef_voice_bytes(void);
void ef_start_voice(ef_voice *voice);
void ef_detect_voice(ef_voice *voice, ef_webrtc process, void *webrtc, const float *frames, int count, uint8_t *decisions);
