"""Builds, caches and runs graphs of our CPU kernels."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from earful.native.arrays import Array, Floats, page_aligned
from earful.native.backends import ggml
from earful.native.backends.cpu import kernels
from earful.native.backends.formats import Kernels
from earful.native.backends.graph import Graph, Runtime, Segment, Tensor
from earful.native.errors import ModelError

MOST_GRAPHS = 192
RUN_TASK = ggml.ffi.cast("void *", kernels.lib.ef_run_task)


class CpuGraph(Graph):
    runtime: "CpuRuntime"

    def __init__(self, runtime: "CpuRuntime", capacity: int) -> None:
        super().__init__(runtime, capacity)
        self._unbound: list[tuple[Any, str, Any]] = []  # also keeps the argument structs alive
        self._buffers: list[Any] = []
        self._tasks: list[Any] = []

    def scratch(self, floats: int) -> Array:
        return self.runtime.scratch(floats)

    def weight(self, name: str, *shape: int, kind: int = ggml.F32) -> Any:
        array = self.runtime.weights[name]
        data = ggml.ffi.from_buffer(array)
        buffer = ggml.lib.ggml_backend_cpu_buffer_from_ptr(data, array.nbytes)
        self._buffers.append(ggml.ffi.gc(buffer, ggml.lib.ggml_backend_buffer_free))
        tensor = self.call("new_tensor_4d", kind, *(*shape, 1, 1, 1)[:4])
        ggml.lib.ggml_backend_tensor_alloc(buffer, tensor, data)
        return tensor

    def custom(self, operation: str, struct: str, kind: int, row: int, rows: int, rate: int, fields: Any) -> Any:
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


class CpuRuntime(Runtime):
    def __init__(self, chosen: Kernels, threads: int, weights: dict[str, Array]) -> None:
        super().__init__(chosen, threads, weights)
        self.batch = kernels.ffi.new("ef_batch *")
        self._backend = ggml.ffi.gc(ggml.lib.ggml_backend_cpu_init(), ggml.lib.ggml_backend_free)
        ggml.lib.ggml_backend_cpu_set_n_threads(self._backend, 1)
        self._team = kernels.ffi.gc(kernels.lib.ef_new_team(threads), kernels.lib.ef_free_team)
        self._seconds: defaultdict[str, Any] = defaultdict(lambda: kernels.ffi.new("double *"))
        self._interrupted = kernels.ffi.new("int32_t *")
        is_set = ggml.ffi.cast("void *", kernels.lib.ef_is_set)
        ggml.lib.ggml_backend_cpu_set_abort_callback(self._backend, is_set, self._interrupted)
        allocator = ggml.lib.ggml_gallocr_new(ggml.lib.ggml_backend_cpu_buffer_type())
        self._allocator = ggml.ffi.gc(allocator, ggml.lib.ggml_gallocr_free)
        self._working_bytes = 0
        self._scratch: dict[int, Array] = {}
        self._graphs: OrderedDict[Hashable, CpuGraph] = OrderedDict()

    def run(
        self,
        key: Hashable,
        build: Callable[[Graph], None],
        segments: Sequence[Segment],
        values: Floats,
        least: int = 128,
    ) -> Sequence[Floats]:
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

    def use_threads(self, threads: int) -> None:
        kernels.lib.ef_use_threads(self._team, threads)

    def task(self, operation: str, arguments: Any) -> Any:
        function = getattr(self.kernels.operations, operation)
        return kernels.ffi.new("ef_task *", (self._team, function, arguments, self._seconds[operation]))

    def seconds(self) -> dict[str, float]:
        return {operation: total[0] for operation, total in self._seconds.items()}

    def scratch(self, floats: int) -> Array:
        if floats not in self._scratch:
            self._scratch[floats] = page_aligned(4 * floats * self.threads)
        return self._scratch[floats]

    def set_interrupted(self, interrupted: bool) -> None:
        self._interrupted[0] = interrupted

    def close(self) -> None:
        self._graphs.clear()

    def _capacity(self, frames: int, least: int) -> int:
        return max(least, 1 << (frames - 1).bit_length())

    def _graph(self, key: Hashable, build: Callable[[Graph], None], capacity: int) -> CpuGraph:
        if graph := self._graphs.get((key, capacity)):
            self._graphs.move_to_end((key, capacity))
            return graph
        graph = CpuGraph(self, capacity)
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
