"""Turns a linear layer into the tensors that the kernels read (see csrc/kernels.h)."""

from collections.abc import Iterator

import gguf
import numpy as np

from earful.native.arrays import Array, Floats
from earful.native.kernels import Precision

NamedArrays = Iterator[tuple[str, Array]]


def linear_tensors(name: str, weight: Floats, bias: Floats, precision: Precision, *, glu: bool = False) -> NamedArrays:
    """`weight` is [outputs, inputs]. With `glu`, its second half gates its first."""
    outputs, inputs = weight.shape
    if precision == "q8_0":
        yield f"{name}.weight", gguf.quantize(weight, gguf.GGMLQuantizationType.Q8_0).view(np.int8)
        yield f"{name}.bias", bias
        return
    if glu:
        order = np.arange(outputs).reshape(2, -1, 16).transpose(1, 0, 2).ravel()
        weight, bias = weight[order], bias[order]
    scale = np.maximum(np.abs(weight).max(axis=1), 1e-20) / (127 if precision == "int8" else 63)
    whole = np.rint(weight / scale[:, None]).astype(np.int8)
    quads = whole.view(np.int32).reshape(outputs // 32, 2, 16, inputs // 64, 16).transpose(0, 3, 1, 4, 2)
    yield f"{name}.weight", np.ascontiguousarray(quads).view(np.int8).reshape(outputs, inputs)
    yield f"{name}.columns", np.stack([scale, scale * whole.sum(axis=1), bias]).astype(np.float32)
