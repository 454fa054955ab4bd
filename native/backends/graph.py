"""What every back end offers: ggml graphs over a batch of streams' frames, laid end to end."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np

from earful.native.arrays import Array, Floats, page_aligned
from earful.native.backends import ggml
from earful.native.backends.formats import Kernels
from earful.native.errors import ModelError

SPARE_SLOTS = 2  # kept for the next turns, which saves their page faults
CALLS_BETWEEN_YIELDS = 16

P = ParamSpec("P")
T = TypeVar("T")
Slot: TypeAlias = Any  # from a Pool, which alone knows what it is


class Tensor(NamedTuple):
    handle: Any
    width: int
    rate: int  # rows per output frame


class Segment(NamedTuple):
    """One stream's share of a batch (see ef_segment)."""

    frames: int
    position: int = 0
    commit: int = 0
    state: Slot | None = None
    chunk: int = 0


class Pool:
    """Slots for streams' state. Only layers read a slot, and one may still hold another stream's values."""

    def __init__(self, floats: int) -> None:
        self._floats = floats
        self._spare: list[Slot] = []

    def take(self) -> Slot:
        return self._spare.pop() if self._spare else page_aligned(4 * self._floats, huge=True).view(np.float32)

    def give(self, slot: Slot) -> None:
        if len(self._spare) < SPARE_SLOTS:
            self._spare.append(slot)


class Graph:
    """A graph for up to `capacity` frames. It has one input, made by `input`."""

    most_nodes = 4096

    def __init__(self, runtime: "Runtime", capacity: int) -> None:
        self.runtime = runtime
        self.capacity = capacity
        overhead = ggml.lib.ggml_graph_overhead_custom(self.most_nodes, False)
        self._context = ggml.new_context(self.most_nodes * ggml.lib.ggml_tensor_overhead() + overhead)
        self.handle = ggml.lib.ggml_new_graph_custom(self._context, self.most_nodes, False)
        self._calls = 0
        self._ends: list[Tensor] = []  # the input, then the outputs

    def implementation(self, layer: Callable[..., T], ours: Callable[..., T]) -> Callable[..., T]:
        return ours

    def call(self, function: str, *arguments: Any) -> Any:
        """Calls one of ggml's graph-building functions."""
        self._calls += 1
        if self._calls % CALLS_BETWEEN_YIELDS == 0:
            # Each C call frees the GIL too briefly for the event loop to take it, yet restarts the loop's wait for it.
            time.sleep(1e-5)
        return getattr(ggml.lib, f"ggml_{function}")(self._context, *arguments)

    def input(self, width: int, rate: int = 1) -> Tensor:
        tensor = Tensor(self.call("new_tensor_2d", ggml.F32, width, self.capacity * rate), width, rate)
        ggml.lib.ggml_set_input(tensor.handle)
        self._ends.insert(0, tensor)
        return tensor

    def output(self, tensor: Tensor) -> None:
        ggml.lib.ggml_set_output(tensor.handle)
        ggml.lib.ggml_build_forward_expand(self.handle, tensor.handle)
        self._ends.append(tensor)

    def weight(self, name: str, *shape: int, kind: int = ggml.F32) -> Any:
        """As a ggml tensor, whose innermost size comes first. The caller has checked the sizes."""
        raise NotImplementedError

    def custom(self, operation: str, struct: str, kind: int, row: int, rows: int, rate: int, fields: Any) -> Any:
        """A node that runs one of our CPU kernels, with `fields` of numbers, weights and tensors."""
        raise ModelError(f"this model cannot run on {self.runtime.place}: {operation} exists only as a CPU kernel")

    def scratch(self, floats: int) -> Array | None:
        """Memory for one CPU kernel at a time, with `floats` for each thread."""
        return None


def layer(ours: Callable[Concatenate[Graph, P], T]) -> Callable[Concatenate[Graph, P], T]:
    """Marks a layer that runs on our CPU kernels, and has a twin in each other back end (see their `replaces`)."""

    @wraps(ours)
    def either(graph: Graph, /, *arguments: P.args, **options: P.kwargs) -> T:
        return graph.implementation(either, ours)(graph, *arguments, **options)

    return either


class Runtime:
    """One model's weights, graphs and working memory. For one thread at a time."""

    device = "cpu"
    place = "the CPU"
    remote = False  # rows are sent to a device and back, so a pass runs whole and its logits stay there
    resident = False  # rows can stay on the device between runs: see cuda/runtime.py

    def __init__(self, chosen: Kernels, threads: int, weights: dict[str, Array]) -> None:
        self.kernels = chosen
        self.threads = threads
        self.weights = weights

    def run(
        self,
        key: Hashable,
        build: Callable[[Graph], None],
        segments: Sequence[Segment],
        values: Floats,
        least: int = 128,
    ) -> Sequence[Floats]:
        """Runs the graph that `build` makes and `key` names. Its outputs last until the next run.

        Where spare rows are free, a graph has room for `least` frames: growing later would cost a turn its graphs.
        """
        raise NotImplementedError

    def use_threads(self, threads: int) -> None:
        """For the next runs of our CPU kernels."""

    def twin(self, part: type[T]) -> type[T]:
        """The class to use for a part of a model that some back end runs in its own way."""
        return part

    def rows_of(self, outputs: Sequence[Floats], index: int, rows: slice) -> Floats:
        """Part of one of a run's outputs. A GPU sends back no more than that."""
        return outputs[index][rows]

    def pool(self, floats: int, narrow: bool = False) -> Pool:
        """`narrow` is for layers that may keep their values in 16 bits: those of a conformer."""
        return Pool(floats)

    def room_for_states(self) -> float:
        """How many streams' states the device could hold."""
        return math.inf

    def anticipate(self) -> None:
        """Readies the graphs that have run for batches of every usual size, if that saves a crowd from waiting."""

    def seconds(self) -> dict[str, float]:
        """The time spent so far in each of our CPU kernels."""
        return {}

    def set_interrupted(self, interrupted: bool) -> None:
        """While set, from any thread, a run may fail at its next node and leave its streams' states useless."""

    def close(self) -> None:
        """Graphs point back at the runtime, and would keep the weights until a garbage collection."""
