"""The three 3 x 3 convolutions of stride 2, as matrix products over gathered patches. A row is one point's channels."""

import numpy as np
from numpy.typing import NDArray

from earful.native import ggml, layers
from earful.native.arrays import Floats
from earful.native.graph import Graph, Runtime, Segment, Tensor
from earful.native.qwen.config import CHUNK_MELS, CHUNK_ROWS, MELS

GRIDS = ((CHUNK_MELS, MELS), (50, 64), (25, 32), (CHUNK_ROWS, 16))  # moments and bins, around each convolution
TAPS, FIRST_WIDTH = 9, 64


def patch_index(moments: int, bins: int) -> NDArray[np.int32]:
    """For each output point, its nine input points. The one after the last stands for the zero border."""
    points = np.pad(np.arange(moments * bins, dtype=np.int32).reshape(moments, bins), 1, constant_values=moments * bins)
    return np.lib.stride_tricks.sliding_window_view(points, (3, 3))[::2, ::2].reshape(-1, TAPS)


# A product needs 64 inputs. Copies of the taps, unlike zeros, do not widen the range that is quantised.
_FIRST_PATCHES = patch_index(*GRIDS[0])[:, np.arange(FIRST_WIDTH) % TAPS].astype(np.intp)


def run(runtime: Runtime, levels: Floats) -> Floats:
    """The rows of up to one chunk. The patches of more would not stay in the CPU's cache."""
    points = np.pad(levels.ravel(), (0, CHUNK_MELS * MELS + 1 - levels.size))
    (rows,) = runtime.run("stem", _build, [Segment(1)], points.take(_FIRST_PATCHES), least=1)
    placed: Floats = (rows + runtime.weights["stem.positions"])[: -(-len(levels) // 8)]
    return placed


def _build(graph: Graph) -> None:
    x = layers.linear(graph, graph.input(FIRST_WIDTH, len(_FIRST_PATCHES)), "stem.0", activation="gelu")
    for layer, (moments, bins) in enumerate(GRIDS[2:], 1):
        count = moments * bins
        layers.weight(graph, index := f"stem.{layer}.patches", count, TAPS, kind=np.int32)
        bordered = graph.call("pad", x.handle, 0, 1, 0, 0)
        points = graph.call("get_rows", bordered, graph.weight(index, count * TAPS, kind=ggml.I32))
        patches = Tensor(graph.call("reshape_2d", points, TAPS * x.width, count), TAPS * x.width, count)
        x = layers.linear(graph, patches, f"stem.{layer}", activation="gelu")
    width = GRIDS[-1][1] * x.width
    joined = Tensor(graph.call("reshape_2d", x.handle, width, CHUNK_ROWS), width, CHUNK_ROWS)
    graph.output(layers.linear(graph, joined, "stem.out"))
