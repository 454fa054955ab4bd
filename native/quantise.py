"""Turns a linear layer into the tensors that the kernels read (see csrc/kernels.h)."""

from collections.abc import Iterator

import gguf
import numpy as np

from earful.native.arrays import Array, Floats
from earful.native.kernels import Precision

NamedArrays = Iterator[tuple[str, Array]]


def _rotated(weight: Floats) -> Floats:
    """Undoes what rotate_row in csrc/rows.h does to the inputs."""
    pair = np.array([[1, 1], [1, -1]], np.float32) / 2
    for stride in (16, 128):
        if weight.shape[1] % (8 * stride) == 0:
            weight = (np.kron(pair, np.kron(pair, pair)) @ weight.reshape(-1, 8, stride)).reshape(weight.shape)
    return weight


def linear_tensors(
    name: str, weight: Floats, bias: Floats, precision: Precision, *, glu: bool = False, rotate: bool = False
) -> NamedArrays:
    """`weight` is [outputs, inputs]. With `glu`, its second half gates its first.

    `rotate` is for inputs with a few huge channels, which it quantises more finely.
    """
    outputs, inputs = weight.shape
    if precision in ("q8_0", "f32"):
        stored = gguf.quantize(weight, gguf.GGMLQuantizationType[precision.upper()])
        yield f"{name}.weight", np.ascontiguousarray(stored).view(np.int8)
        yield f"{name}.bias", bias
        return
    if rotate:
        weight = _rotated(weight)
        yield f"{name}.rotated", np.ones(1, np.int32)
    if glu:
        order = np.arange(outputs).reshape(2, -1, 16).transpose(1, 0, 2).ravel()
        weight, bias = weight[order], bias[order]
    scale = np.maximum(np.abs(weight).max(axis=1), 1e-20) / (127 if precision == "int8" else 63)
    whole = np.rint(weight / scale[:, None]).astype(np.int8)
    quads = whole.view(np.int32).reshape(outputs // 32, 2, 16, inputs // 64, 16).transpose(0, 3, 1, 4, 2)
    yield f"{name}.weight", np.ascontiguousarray(quads).view(np.int8).reshape(outputs, inputs)
    yield f"{name}.columns", np.stack([scale, scale * whole.sum(axis=1), bias]).astype(np.float32)
