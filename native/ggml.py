"""The part of ggml's C API that we use, opened from the ggml-python package."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

import cffi

from earful.native.errors import ModelError

F32, Q8_0, I8 = 0, 8, 24
ALL_THREADS = -1

ffi: Any = cffi.FFI()
ffi.cdef("""
typedef struct ggml_context *context;
typedef struct ggml_tensor *tensor;
typedef struct ggml_cgraph *graph;
struct ggml_init_params { size_t mem_size; void *mem_buffer; bool no_alloc; };

context ggml_init(struct ggml_init_params);
void ggml_free(context);
size_t ggml_tensor_overhead(void);
size_t ggml_graph_overhead_custom(size_t, bool);
tensor ggml_new_tensor_2d(context, int, int64_t, int64_t);
void *ggml_get_data(tensor);
void ggml_set_input(tensor);
void ggml_set_output(tensor);

tensor ggml_custom_4d(context, int, int64_t, int64_t, int64_t, int64_t, tensor *, int, void *, int, void *);
tensor ggml_mul_mat(context, tensor, tensor);
tensor ggml_add(context, tensor, tensor);
tensor ggml_mul(context, tensor, tensor);
tensor ggml_silu(context, tensor);
tensor ggml_relu(context, tensor);
tensor ggml_sigmoid(context, tensor);
tensor ggml_cont(context, tensor);
tensor ggml_reshape_2d(context, tensor, int64_t, int64_t);
tensor ggml_view_2d(context, tensor, int64_t, int64_t, size_t, size_t);

struct ggml_type_traits_cpu { void *from_float; void *vec_dot; int vec_dot_type; int64_t nrows; };
const struct ggml_type_traits_cpu *ggml_get_type_traits_cpu(int);
size_t ggml_row_size(int, int64_t);
int64_t ggml_blck_size(int);
size_t ggml_quantize_chunk(int, const float *, void *, int64_t, int64_t, int64_t, const float *);

graph ggml_new_graph_custom(context, size_t, bool);
void ggml_build_forward_expand(graph, tensor);
void *ggml_gallocr_new(void *);
void ggml_gallocr_free(void *);
bool ggml_gallocr_reserve(void *, graph);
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
""")


def _open() -> Any:
    # Importing the package would spend 0.1 s on ctypes bindings that we do not use.
    spec = importlib.util.find_spec("ggml")
    if spec is None or spec.origin is None:
        raise ModelError("ggml is not installed: pip install ggml-python")
    name = "libggml.dylib" if sys.platform == "darwin" else "libggml.so"
    return ffi.dlopen(str(Path(spec.origin).parent / "lib" / name))


lib: Any = _open()
