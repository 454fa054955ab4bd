"""The part of ggml's C API that we use."""

from typing import Any

import cffi

from earful.native.backends.ggml_files import INSTRUCTIONS, REINSTALL, absent_instructions, back_to_cpu, find
from earful.native.errors import ModelError

LIBRARY_VERSION = "0.15.3"  # of the ggml whose ABI this declares
F32, F16, Q8_0, I8, I32 = 0, 1, 8, 24, 26
PRECISION_F32 = 10

ffi: Any = cffi.FFI()
ffi.cdef("""
typedef struct ggml_context *context;
typedef struct ggml_tensor *tensor;
typedef struct ggml_cgraph *graph;
struct ggml_tensor {
    int type; void *buffer; int64_t ne[4]; size_t nb[4]; int op; int32_t op_params[16]; int32_t flags;
    tensor src[10]; tensor view_src; size_t view_offs; void *data; char name[64]; void *extra; char padding[8];
};
struct ggml_init_params { size_t mem_size; void *mem_buffer; bool no_alloc; };

const char *ggml_version(void);
context ggml_init(struct ggml_init_params);
void ggml_free(context);
size_t ggml_tensor_overhead(void);
size_t ggml_graph_overhead_custom(size_t, bool);
tensor ggml_new_tensor_2d(context, int, int64_t, int64_t);
tensor ggml_new_tensor_4d(context, int, int64_t, int64_t, int64_t, int64_t);
void *ggml_get_data(tensor);
size_t ggml_nbytes(tensor);
const char *ggml_op_name(int);
const char *ggml_op_desc(tensor);
const char *ggml_type_name(int);
void ggml_log_set(void *, void *);
void ggml_set_input(tensor);
void ggml_set_output(tensor);

tensor ggml_custom_4d(context, int, int64_t, int64_t, int64_t, int64_t, tensor *, int, void *, int, void *);
tensor ggml_arange(context, float, float, float);
tensor ggml_cast(context, tensor, int);
tensor ggml_concat(context, tensor, tensor, int);
tensor ggml_conv_2d_dw_direct(context, tensor, tensor, int, int, int, int, int, int);
tensor ggml_flash_attn_ext(context, tensor, tensor, tensor, tensor, float, float, float);
tensor ggml_im2col(context, tensor, tensor, int, int, int, int, int, int, bool, int);
tensor ggml_norm(context, tensor, float);
tensor ggml_pad(context, tensor, int, int, int, int);
tensor ggml_permute(context, tensor, int, int, int, int);
tensor ggml_repeat_4d(context, tensor, int64_t, int64_t, int64_t, int64_t);
tensor ggml_reshape_2d(context, tensor, int64_t, int64_t);
tensor ggml_reshape_4d(context, tensor, int64_t, int64_t, int64_t, int64_t);
tensor ggml_rms_norm(context, tensor, float);
tensor ggml_roll(context, tensor, int, int, int, int);
tensor ggml_scale(context, tensor, float);
tensor ggml_set_rows(context, tensor, tensor, tensor);
tensor ggml_soft_max_ext(context, tensor, tensor, float, float);
tensor ggml_view_2d(context, tensor, int64_t, int64_t, size_t, size_t);
tensor ggml_view_4d(context, tensor, int64_t, int64_t, int64_t, int64_t, size_t, size_t, size_t, size_t);

struct ggml_type_traits_cpu { void *from_float; void *vec_dot; int vec_dot_type; int64_t nrows; };
const struct ggml_type_traits_cpu *ggml_get_type_traits_cpu(int);
void ggml_cpu_fp16_to_fp32(const void *, void *, int64_t);
void ggml_cpu_fp32_to_fp16(const void *, void *, int64_t);
size_t ggml_row_size(int, int64_t);
int64_t ggml_blck_size(int);
size_t ggml_quantize_chunk(int, const float *, void *, int64_t, int64_t, int64_t, const float *);

graph ggml_new_graph_custom(context, size_t, bool);
void ggml_build_forward_expand(graph, tensor);
int ggml_graph_n_nodes(graph);
tensor *ggml_graph_nodes(graph);
void *ggml_gallocr_new(void *);
void ggml_gallocr_free(void *);
bool ggml_gallocr_reserve(void *, graph);
void ggml_gallocr_reserve_n_size(void *, graph, int *, int *, size_t *);
bool ggml_gallocr_alloc_graph(void *, graph);
size_t ggml_gallocr_get_buffer_size(void *, int);

void *ggml_backend_cpu_init(void);
void ggml_backend_free(void *);
void ggml_backend_cpu_set_n_threads(void *, int);
void ggml_backend_cpu_set_abort_callback(void *, void *, void *);
void *ggml_backend_cpu_buffer_type(void);
void *ggml_backend_cpu_buffer_from_ptr(void *, size_t);
void ggml_backend_buffer_free(void *);
int ggml_backend_tensor_alloc(void *, tensor, void *);
int ggml_backend_graph_compute(void *, graph);

void *ggml_backend_reg_by_name(const char *);
size_t ggml_backend_reg_dev_count(void *);
void *ggml_backend_reg_dev_get(void *, size_t);
int ggml_backend_dev_type(void *);
const char *ggml_backend_dev_description(void *);
void ggml_backend_dev_memory(void *, size_t *, size_t *);
bool ggml_backend_dev_supports_op(void *, tensor);
void *ggml_backend_dev_init(void *, const char *);
void *ggml_backend_get_device(void *);
void *ggml_backend_get_default_buffer_type(void *);
void *ggml_backend_buft_alloc_buffer(void *, size_t);
void *ggml_backend_buffer_get_base(void *);
void ggml_backend_buffer_clear(void *, uint8_t);
void ggml_backend_tensor_set(tensor, const void *, size_t, size_t);
void ggml_backend_tensor_get(tensor, void *, size_t, size_t);
void ggml_backend_tensor_memset(tensor, uint8_t, size_t, size_t);
void ggml_backend_tensor_copy(tensor, tensor);
void ggml_backend_tensor_set_async(void *, tensor, const void *, size_t, size_t);
""")
_UNARY = "abs argmax cont gelu_erf log relu sigmoid silu soft_max swiglu_swapped tanh transpose"
_BINARY = "add get_rows mul mul_mat sub"
ffi.cdef("".join(f"tensor ggml_{name}(context, tensor);" for name in _UNARY.split()))
ffi.cdef("".join(f"tensor ggml_{name}(context, tensor, tensor);" for name in _BINARY.split()))
ffi.cdef("".join(f"int ggml_cpu_has_{name}(void);" for name in INSTRUCTIONS))


def _open() -> Any:
    try:
        return ffi.dlopen(PATH)
    except OSError as error:
        raise ModelError(
            f"ggml does not load ({str(error).split('.  ')[0]}): if it was built for a GPU, install that GPU's driver,"
            f" or go back to the CPU: {back_to_cpu()}"
        ) from error


PATH = str(find())
lib: Any = _open()


def check() -> None:
    """Call this before the library does any work: a wrong one would crash the process with no message."""
    found = text(lib.ggml_version()) if hasattr(lib, "ggml_version") else "an older version"
    if found != LIBRARY_VERSION:
        raise ModelError(
            f"Earful needs ggml {LIBRARY_VERSION}, but {PATH} loads {found}:"
            f" take any other ggml off LD_LIBRARY_PATH, or {REINSTALL}"
        )
    if needed := [name.upper() for name in absent_instructions() if getattr(lib, f"ggml_cpu_has_{name}")()]:
        raise ModelError(
            f"ggml was built for a CPU with {', '.join(needed)}, which this one lacks:"
            f" build it on this machine ({REINSTALL})"
        )


def new_context(size: int) -> Any:
    """For `size` bytes of tensors and graphs, whose data lies elsewhere."""
    return ffi.gc(lib.ggml_init({"mem_size": size, "mem_buffer": ffi.NULL, "no_alloc": True}), lib.ggml_free)


def address(array: Any) -> Any:
    return ffi.from_buffer(array)


def text(characters: Any) -> str:
    return str(ffi.string(characters), errors="replace")
