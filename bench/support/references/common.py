"""What the comparisons share."""

from collections.abc import Iterable

import numpy as np

from earful.native.arrays import Array, Floats, page_aligned


def aligned(tensors: Iterable[tuple[str, Array]]) -> dict[str, Array]:
    """Converted weights, placed as the kernels expect those of a model file."""
    weights = {}
    for name, tensor in tensors:
        weights[name] = page_aligned(tensor.nbytes).view(tensor.dtype).reshape(tensor.shape)
        weights[name][...] = tensor
    return weights


def relative_error(found: Floats, expected: Floats) -> float:
    """Against how much the expected rows differ from each other, so that a constant part cannot hide an error."""
    assert found.shape == expected.shape, (found.shape, expected.shape)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean(axis=0)))
