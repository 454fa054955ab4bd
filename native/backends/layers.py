"""Layers on our CPU kernels. A layer's weights are found by its name, and every size is checked here."""

from typing import Any, Literal

import numpy as np

from earful.native.arrays import Array
from earful.native.backends import ggml
from earful.native.backends.cpu.kernels import lib
from earful.native.backends.graph import Graph, Tensor, layer
from earful.native.errors import ModelError
from earful.native.store.quantise import stored_kind

Activation = Literal["identity", "silu", "relu", "gelu", "glu", "swiglu"]
NORM_EPSILON = 1e-5
WIDEST_HEAD: int = lib.EF_MAX_HEAD_WIDTH
LONGEST_SEGMENT = 1024  # frames, under relative attention


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise ModelError(f"this model cannot run: {problem}")


def weight(graph: Graph, name: str, *shape: int | None, kind: type = np.float32) -> Array:
    """None in `shape` admits any size."""
    array = graph.runtime.weights.get(name, np.empty(()))
    fits = array.ndim == len(shape) and all(size in (None, have) for size, have in zip(shape, array.shape, strict=True))
    require(fits and array.size > 0 and array.dtype == kind, f"the tensor {name} is missing or misshapen")
    return array


def kernel(graph: Graph, operation: str, struct: str, shape: tuple[int, int], rate: int, **fields: Any) -> Tensor:
    """A node that runs one of our kernels. `shape` is the output's width and rate."""
    node = graph.custom(operation, struct, ggml.F32, shape[0], graph.capacity * shape[1], rate, fields)
    return Tensor(node, *shape)


def _row_fields(graph: Graph, x: Tensor, norm: str | None = None, epsilon: float = NORM_EPSILON) -> dict[str, Any]:
    require(x.width % 64 == 0, f"the width {x.width} is not a multiple of 64")
    fields: dict[str, Any] = {"input": x, "width": x.width, "epsilon": epsilon}
    if norm:
        fields["gain"] = weight(graph, f"{norm}.weight", x.width)
        if f"{norm}.bias" in graph.runtime.weights:
            fields["bias"] = weight(graph, f"{norm}.bias", x.width)
    return fields


@layer
def layer_norm(graph: Graph, x: Tensor, name: str, epsilon: float = NORM_EPSILON) -> Tensor:
    """Here and in `linear`, a norm that has no bias is an RMS norm."""
    return kernel(graph, "norm", "ef_rows", x[1:], x.rate, **_row_fields(graph, x, name, epsilon))


@layer
def mean_of_pairs(graph: Graph, x: Tensor) -> Tensor:
    require(x.rate % 2 == 0, "it halves an odd rate")
    return kernel(graph, "mean_of_pairs", "ef_rows", (x.width, x.rate // 2), x.rate // 2, **_row_fields(graph, x))


@layer
def best(graph: Graph, logits: Tensor, besides: int = -1) -> Tensor:
    """For each row: the best index other than `besides`, the log of the sum of exponentials, and its probability."""
    require(besides < logits.width, f"there is no token {besides}")
    fields = _row_fields(graph, logits) | {"besides": besides}
    return kernel(graph, "best", "ef_rows", (3, logits.rate), logits.rate, **fields)


@layer
def linear(
    graph: Graph,
    x: Tensor,
    name: str,
    *,
    norm: str | None = None,
    epsilon: float = NORM_EPSILON,
    silu: bool = False,
    softmax: bool = False,
    activation: Activation = "identity",
    residual: Tensor | None = None,
) -> Tensor:
    """activation(W(x) + b) + residual, where x first passes the layer norm `norm` (then `silu`), or softmax."""
    require(x.width <= lib.EF_MAX_WIDTH, f"the width {x.width} is over {lib.EF_MAX_WIDTH}")
    fields = _row_fields(graph, x, norm, epsilon) | {"silu": silu}
    kind = stored_kind(graph.runtime.weights, name)
    require(kind is None or x.width % ggml.lib.ggml_blck_size(kind) == 0, f"{name} does not fill its blocks")
    row_bytes = x.width if kind is None else ggml.lib.ggml_row_size(kind, x.width)
    weights = weight(graph, f"{name}.weight", None, row_bytes, kind=np.int8)
    outputs = len(weights)
    shape = (outputs // 2 if activation in ("glu", "swiglu") else outputs, x.rate)
    require(outputs % 32 == 0, f"{name} has {outputs} outputs, not a multiple of 32")
    require(residual is None or residual[1:] == shape, f"{name} does not match its residual")
    product = {"weights": weights, "inputs": x.width, "outputs": outputs, "residual": residual}
    product["activation"] = getattr(lib, f"EF_{activation.upper()}")
    if kind is None:
        fields["rotate"] = f"{name}.rotated" in graph.runtime.weights
        operation = "softmax_quantise" if softmax else "quantise"
        count = -(-graph.capacity * x.rate // 16) * 16  # quantised rows lie in whole groups
        rows = graph.custom(operation, "ef_rows", ggml.I8, x.width + 8, count, x.rate, fields)
        product |= {"input": Tensor(rows, *x[1:]), "columns": weight(graph, f"{name}.columns", 3, outputs)}
        return kernel(graph, "sparse_linear" if softmax else "linear", "ef_linear", shape, x.rate, **product)
    if softmax:
        fields["input"] = kernel(graph, "softmax", "ef_rows", x[1:], x.rate, **fields)
    traits = ggml.lib.ggml_get_type_traits_cpu(kind)
    fields["row_bytes"] = size = ggml.lib.ggml_row_size(traits.vec_dot_type, x.width)
    fields["from_float"] = ggml.lib.ggml_get_type_traits_cpu(traits.vec_dot_type).from_float
    rows = graph.custom("block_quantise", "ef_rows", ggml.I8, size, graph.capacity * x.rate, x.rate, fields)
    product |= {"input": Tensor(rows, *x[1:]), "bias": weight(graph, f"{name}.bias", outputs), "dot": traits.vec_dot}
    return kernel(
        graph, "block_linear", "ef_block_linear", shape, x.rate, input_bytes=size, weight_bytes=row_bytes, **product
    )


@layer
def float_linear(graph: Graph, x: Tensor, name: str, *, relu: bool = False) -> Tensor:
    """The weight is [inputs, outputs]."""
    weights = weight(graph, f"{name}.weight", x.width, None)
    outputs = weights.shape[1]
    require(outputs % 32 == 0 and x.width <= lib.EF_MAX_FLOAT_INPUTS, f"{name} has an unsupported shape")
    fields = {"weights": weights, "bias": weight(graph, f"{name}.bias", outputs), "outputs": outputs, "relu": relu}
    return kernel(
        graph, "float_linear", "ef_float_linear", (outputs, x.rate), x.rate, input=x, inputs=x.width, **fields
    )


@layer
def block_attention(graph: Graph, qkv: Tensor, name: str, *, heads: int, context: int, state_offset: int) -> Tensor:
    """Keeps 2 x context x width floats of state."""
    depth = qkv.width // (3 * heads)
    require(qkv.width == 3 * heads * depth and depth % 32 == 0, "a head's width is not a multiple of 32")
    require(depth <= WIDEST_HEAD and context <= lib.EF_MAX_CONTEXT, "its attention is too large")
    fields = {"heads": heads, "head_width": depth, "context": context, "state_offset": state_offset}
    positions = weight(graph, f"{name}.positions", 2 * context - 1, depth)
    shape = (heads * depth, qkv.rate)
    # Beside int8 products, the rounding of bfloat16 counts for nothing.
    rough = f"{name}.qkv.columns" in graph.runtime.weights and graph.runtime.kernels.operations.rough_attention
    return kernel(
        graph,
        "rough_attention" if rough else "attention",
        "ef_attention",
        shape,
        qkv.rate,
        input=qkv,
        positions=positions,
        **fields,
    )


@layer
def relative_attention(
    graph: Graph, qkv: Tensor, name: str, *, heads: int, span: tuple[int, int], memory: int, state_offset: int
) -> Tensor:
    """`span` is how far ahead of and behind a query it sees. Keeps 2 x memory x width floats of state.

    The caller keeps each segment within LONGEST_SEGMENT frames.
    """
    depth, distances = qkv.width // (3 * heads), sum(span) + 1
    require(qkv.width == 3 * heads * depth and depth % 32 == 0, "a head's width is not a multiple of 32")
    require(depth <= WIDEST_HEAD and qkv.rate == 1, "its attention is too large")
    floats = (2 * depth + 64) * (memory + LONGEST_SEGMENT + 32)
    fields: dict[str, Any] = {"heads": heads, "head_width": depth, "ahead": span[0], "behind": span[1]}
    fields |= {"positions": weight(graph, f"{name}.positions", heads, distances, depth), "memory": memory}
    fields |= {"position_bias": weight(graph, f"{name}.position_bias", heads, distances)}
    fields |= {"scratch": graph.scratch(floats), "scratch_floats": floats, "state_offset": state_offset}
    return kernel(graph, "relative_attention", "ef_relative_attention", (heads * depth, 1), 1, input=qkv, **fields)


@layer
def halve(graph: Graph, x: Tensor, name: str, *, bins: int, causal: bool, state_offset: int) -> Tensor:
    """A row of `x` is one bin's channels, and `bins` rows are one moment. Keeps a moment as its state.

    A causal convolution's input starts late, by one moment less than a frame.
    """
    weights = weight(graph, f"{name}.weight", 9, None)
    channels, moments, output_bins = weights.shape[1], x.rate // bins, halved_bins(bins, causal)
    fits = x.width in (1, channels) and x.rate % (2 * bins) == 0
    require(fits and channels % 16 == 0 and channels <= lib.EF_MAX_FLOAT_INPUTS, f"{name} has an unsupported shape")
    fields: dict[str, Any] = {"weights": weights, "bias": weight(graph, f"{name}.bias", channels)}
    fields |= {"bins": bins, "output_bins": output_bins, "channels": channels, "spread": x.width == 1}
    fields |= {"padding": 1 + causal, "lead": (moments - 1) * causal, "state_offset": state_offset}
    return kernel(graph, "halve", "ef_halve", (channels, moments // 2 * output_bins), moments // 2, input=x, **fields)


def halved_bins(bins: int, causal: bool) -> int:
    return (bins + 1 + causal) // 2


@layer
def columns(graph: Graph, x: Tensor, first: int, width: int) -> Tensor:
    require(first + width <= x.width, "a layer has too few outputs")
    view = graph.call("view_2d", x.handle, width, graph.capacity * x.rate, 4 * x.width, 4 * first)
    return Tensor(graph.call("cont", view), width, x.rate)


@layer
def regroup(graph: Graph, x: Tensor, rate: int) -> Tensor:
    """The same values, as `rate` longer rows for each frame."""
    require(x.rate % rate == 0, "it joins rows of different frames")
    width = x.width * x.rate // rate
    return Tensor(graph.call("reshape_2d", x.handle, width, graph.capacity * rate), width, rate)


@layer
def gather(graph: Graph, x: Tensor, name: str, *, rate: int, taps: int) -> Tensor:
    """For a graph of one frame. Each row joins the `taps` rows that the table `name` lists, where x.rate is zeros."""
    weight(graph, name, rate, taps, kind=np.int32)
    bordered = graph.call("pad", x.handle, 0, 1, 0, 0)
    points = graph.call("get_rows", bordered, graph.weight(name, rate * taps, kind=ggml.I32))
    return regroup(graph, Tensor(points, x.width, rate * taps), rate)


@layer
def lstm(graph: Graph, x: Tensor, name: str, *, state_offset: int) -> Tensor:
    """One time step: each segment is one frame, with a state that position 0 resets. Keeps 2 x width floats."""
    fields = {"width": x.width, "state_offset": state_offset}
    last = kernel(graph, "lstm_recall", "ef_lstm", (x.width, 1), 1, **fields)
    gates = linear(graph, last, f"{name}.recurrent", residual=linear(graph, x, f"{name}.input"))
    require(gates[1:] == (4 * x.width, 1), f"{name} has an unsupported shape")
    return kernel(graph, "lstm_cell", "ef_lstm", (x.width, 1), 1, gates=gates, **fields)


@layer
def depthwise_silu(graph: Graph, x: Tensor, name: str, *, taps: int, stride: int, state_offset: int) -> Tensor:
    """Keeps (taps // 2) x width floats of state."""
    return _depthwise(graph, x, name, taps, stride, state_offset, causal=False)


@layer
def causal_depthwise(graph: Graph, x: Tensor, name: str, *, taps: int, state_offset: int) -> Tensor:
    """Keeps (taps - 1) x width floats of state."""
    return _depthwise(graph, x, name, taps, 1, state_offset, causal=True)


def _depthwise(graph: Graph, x: Tensor, name: str, taps: int, stride: int, state_offset: int, causal: bool) -> Tensor:
    require(taps % 2 == 1 and taps <= lib.EF_MAX_TAPS, f"a convolution has {taps} taps")
    require(x.width % 64 == 0 and x.rate % stride == 0, f"{name} has an unsupported shape")
    fields: dict[str, Any] = {"width": x.width, "taps": taps, "stride": stride, "state_offset": state_offset}
    fields |= {"weights": weight(graph, f"{name}.weight", taps, x.width)}
    fields |= {"bias": weight(graph, f"{name}.bias", x.width), "causal": causal}
    return kernel(graph, "depthwise", "ef_depthwise", (x.width, x.rate // stride), x.rate, input=x, **fields)
