"""Builds, caches and runs ggml graphs over a batch of streams' frames, laid end to end."""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np

from earful.native import ggml, kernels
from earful.native.arrays import Array, Floats, page_aligned
from earful.native.errors import ModelError

MOST_GRAPHS = 192
SPARE_SLOTS = 2  # kept for the next turns, which saves their page faults
CALLS_BETWEEN_YIELDS = 16
RUN_TASK = ggml.ffi.cast("void *", kernels.lib.ef_run_task)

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
        self._unbound: list[tuple[Any, str, Any]] = []  # also keeps the argument structs alive
        self._buffers: list[Any] = []
        self._tasks: list[Any] = []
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
        array = self.runtime.weights[name]
        data = ggml.ffi.from_buffer(array)
        buffer = ggml.lib.ggml_backend_cpu_buffer_from_ptr(data, array.nbytes)
        self._buffers.append(ggml.ffi.gc(buffer, ggml.lib.ggml_backend_buffer_free))
        tensor = self.call("new_tensor_4d", kind, *(*shape, 1, 1, 1)[:4])
        ggml.lib.ggml_backend_tensor_alloc(buffer, tensor, data)
        return tensor

    def custom(self, operation: str, struct: str, kind: int, row: int, rows: int, rate: int, fields: Any) -> Any:
        """A node that runs one of our kernels, with `fields` of numbers, weights and tensors."""
        arguments = kernels.ffi.new(f"{struct} *", {"work": {"batch": self.runtime.batch, "rate": rate}})
        sources = []
        for name, value in fields.items():
            if isinstance(value, Tensor):
                sources.append(value.handle)
                self._unbound.append((arguments, name, value.handle))
            elif isinstance(value, np.ndarray):
                setattr(arguments, name, kernels.ffi.cast("void *", value.ctypes.data))
            elif value is not None:
                setattr(arguments, name, value)
        self._tasks.append(task := self.runtime.task(operation, arguments))
        node = self.call("custom_4d", kind, row, rows, 1, 1, sources, len(sources), RUN_TASK, 1, task)
        self._unbound.append((arguments, "output", node))
        return node

    def bind(self) -> int:
        """Tells the kernels where the allocator put their tensors. Returns the lowest address."""
        for arguments, name, tensor in self._unbound:
            setattr(arguments, name, ggml.lib.ggml_get_data(tensor))
        tensors = [self._ends[0].handle, *(tensor for _, _, tensor in self._unbound)]
        return min(int(ggml.ffi.cast("uintptr_t", ggml.lib.ggml_get_data(tensor))) for tensor in tensors)

    def ends(self, frames: int) -> list[Floats]:
        """Views of the input and the outputs."""
        views = []
        for tensor in self._ends:
            memory = ggml.ffi.buffer(ggml.lib.ggml_get_data(tensor.handle), frames * tensor.rate * tensor.width * 4)
            views.append(np.frombuffer(memory, np.float32).reshape(-1, tensor.width))
        return views


def layer(ours: Callable[Concatenate[Graph, P], T]) -> Callable[Concatenate[Graph, P], T]:
    """Marks a layer that runs on our kernels, and has a twin in stock operations (see `replaces` in stock/graph.py)."""

    @wraps(ours)
    def either(graph: Graph, /, *arguments: P.args, **options: P.kwargs) -> T:
        return graph.implementation(either, ours)(graph, *arguments, **options)

    return either


class Runtime:
    """One model's weights, threads, graphs and working memory. For one thread at a time."""

    device = "cpu"
    stock = False  # a stock runtime wants a pass whole, not in slices through the host

    def __init__(self, chosen: kernels.Kernels, threads: int, weights: dict[str, Array]) -> None:
        self.kernels = chosen
        self.threads = threads
        self.weights = weights
        self.batch = kernels.ffi.new("ef_batch *")
        self._backend = ggml.ffi.gc(ggml.lib.ggml_backend_cpu_init(), ggml.lib.ggml_backend_free)
        ggml.lib.ggml_backend_cpu_set_n_threads(self._backend, threads if self.stock else 1)
        self._team = kernels.ffi.gc(kernels.lib.ef_new_team(1 if self.stock else threads), kernels.lib.ef_free_team)
        self._seconds: defaultdict[str, Any] = defaultdict(lambda: kernels.ffi.new("double *"))
        self._interrupted = kernels.ffi.new("int32_t *")
        is_set = ggml.ffi.cast("void *", kernels.lib.ef_is_set)
        ggml.lib.ggml_backend_cpu_set_abort_callback(self._backend, is_set, self._interrupted)
        allocator = ggml.lib.ggml_gallocr_new(ggml.lib.ggml_backend_cpu_buffer_type())
        self._allocator = ggml.ffi.gc(allocator, ggml.lib.ggml_gallocr_free)
        self._working_bytes = 0
        self._scratch: dict[int, Array] = {}
        self._graphs: OrderedDict[Hashable, Graph] = OrderedDict()

    def run(
        self,
        key: Hashable,
        build: Callable[[Graph], None],
        segments: Sequence[Segment],
        values: Floats,
        least: int = 128,
    ) -> Sequence[Floats]:
        """Runs the graph that `build` makes and `key` names. Its outputs last until the next run.

        Our kernels skip spare rows, so a graph has room for `least` frames: growing later would cost a turn its graphs.
        """
        table, frames = kernels.ffi.new("ef_segment[]", len(segments)), 0
        for entry, segment in zip(table, segments, strict=True):
            if segment.frames < 1 or not 0 <= segment.commit <= segment.frames:
                raise ValueError(f"cannot commit {segment.commit} of {segment.frames} frames")
            entry.first, entry.frames, entry.position, entry.commit = frames, *segment[:3]
            entry.chunk = segment.chunk
            if segment.state is not None:
                entry.state = kernels.ffi.from_buffer("float[]", segment.state)
            frames += segment.frames
        graph = self._graph(key, build, self._capacity(frames, least))
        source, *outputs = graph.ends(frames)
        source[:] = values
        self.batch.frames, self.batch.count, self.batch.segments = frames, len(segments), table
        if status := ggml.lib.ggml_backend_graph_compute(self._backend, graph.handle):
            raise ModelError(f"ggml could not run the model (status {status})")
        return outputs

    def rows_of(self, outputs: Sequence[Floats], index: int, rows: slice) -> Floats:
        """Part of one of a run's outputs. A GPU sends back no more than that."""
        return outputs[index][rows]

    def pool(self, floats: int) -> Pool:
        return Pool(floats)

    def task(self, operation: str, arguments: Any) -> Any:
        function = getattr(self.kernels.operations, operation)
        return kernels.ffi.new("ef_task *", (self._team, function, arguments, self._seconds[operation]))

    def seconds(self) -> dict[str, float]:
        """The time spent so far in each of our kernels."""
        return {operation: total[0] for operation, total in self._seconds.items()}

    def scratch(self, floats: int) -> Array:
        """Memory for one node at a time, with `floats` for each thread."""
        if floats not in self._scratch:
            self._scratch[floats] = page_aligned(4 * floats * self.threads)
        return self._scratch[floats]

    def set_interrupted(self, interrupted: bool) -> None:
        """While set, from any thread, a run fails at its next node and leaves its streams' states useless."""
        self._interrupted[0] = interrupted

    def close(self) -> None:
        """Graphs point back at the runtime, and would keep the weights until a garbage collection."""
        self._graphs.clear()

    def _capacity(self, frames: int, least: int) -> int:
        return max(least, 1 << (frames - 1).bit_length())

    def _graph(self, key: Hashable, build: Callable[[Graph], None], capacity: int) -> Graph:
        if graph := self._graphs.get((key, capacity)):
            self._graphs.move_to_end((key, capacity))
            return graph
        graph = Graph(self, capacity)
        build(graph)
        # All graphs share one buffer, and those made before it moves point at freed memory.
        placed = ggml.lib.ggml_gallocr_reserve(self._allocator, graph.handle)
        size = ggml.lib.ggml_gallocr_get_buffer_size(self._allocator, 0)
        moved, self._working_bytes = size != self._working_bytes, size
        if moved:
            self._graphs.clear()
        if not placed or not ggml.lib.ggml_gallocr_alloc_graph(self._allocator, graph.handle):
            raise ModelError(f"out of memory for a batch of {capacity} frames")
        start = graph.bind()
        if moved:
            kernels.lib.ef_advise_huge_pages(kernels.ffi.cast("void *", start), size)
        self._graphs[key, capacity] = graph
        if len(self._graphs) > MOST_GRAPHS:
            self._graphs.popitem(last=False)
        return graph
