"""Runs graphs on a card. A run returns at once, and only reading an output waits for it."""

import importlib
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, overload

import numpy as np

from earful.native.arrays import Array, Floats, join
from earful.native.backends.cuda.card import Call, Card, copy, wait
from earful.native.backends.cuda.graph import CudaGraph, Holder
from earful.native.backends.cuda.memory import CudaPool, Heap, Memory, Rows, aligned
from earful.native.backends.cuda.uploads import Lane
from earful.native.backends.cuda.weights import Weights
from earful.native.backends.formats import Kernels, Precision
from earful.native.backends.graph import Segment, T
from earful.native.errors import DeviceMemoryError, ModelError
from earful.native.model import Sliced

MOST_GRAPHS, MOST_PROGRAMS = 192, 512
FEWEST_FRAMES = 8
USUAL_FRAMES, MOST_ANTICIPATED = 8192, 4 << 30  # in a batch, and bytes of working memory
FOR_STATES = 0.9  # of the memory that is left
FIRST_GROUP, GROUP = 2048, 8192  # frames: the card waits for the first group's input, and not for the later ones'
LANES = 4  # so that a live batch's three runs need not wait for those of the batch before
HEADER, SEGMENT = 8, 32  # bytes of a Batch and a Segment, in kernels/common.cuh

Build = Callable[[Any], None]


def bucket(frames: int) -> int:
    """Products take as long over spare rows, so large sizes lie close together."""
    step = 1 << max(0, frames.bit_length() - (4 if frames > 1024 else 3 if frames > 256 else 2))
    return frames + -frames % step


def groups(segments: Sequence[Segment]) -> Iterator[tuple[slice, slice]]:
    """Runs of segments, each with its frames, so that the host prepares one while the card works on the last.

    A batch with states is one group: once a state is written, a full card could not be tried again.
    """
    first = start = end = 0
    whole = any(segment.state is not None for segment in segments)
    for index, segment in enumerate(segments):
        if not whole and end > start and end + segment.frames - start > (GROUP if first else FIRST_GROUP):
            yield slice(first, index), slice(start, end)
            first, start = index, end
        end += segment.frames
    yield slice(first, len(segments)), slice(start, end)


def _table_bytes(capacity: int) -> int:
    return aligned(HEADER + SEGMENT * capacity)


class Outputs(Sequence[Floats]):
    """Each stays on the card until it is asked for."""

    def __init__(self, runtime: "CudaRuntime", there: list[Rows]) -> None:
        self._runtime, self.there = runtime, there

    def __len__(self) -> int:
        return len(self.there)

    @overload
    def __getitem__(self, index: int) -> Floats: ...
    @overload
    def __getitem__(self, index: slice) -> list[Floats]: ...
    def __getitem__(self, index: int | slice) -> Floats | list[Floats]:
        if isinstance(index, slice):
            return self._runtime.fetch(*self.there[index])
        return self._runtime.fetch(self.there[index])[0]


class CudaRuntime(Holder):
    """Whatever may raise DeviceMemoryError comes before a run writes any state."""

    device = "cuda"
    remote = resident = True

    def __init__(self, card: Card, precision: Precision, threads: int, weights: dict[str, Array]) -> None:
        super().__init__(Kernels("cuda", precision, None), threads, weights)
        self.card, self.place, self.heap = card, card.name, Heap(card)
        self.held = Weights(self.heap, weights)
        self.graphs: OrderedDict[Hashable, CudaGraph] = OrderedDict()
        self.programs: OrderedDict[tuple[CudaGraph, int, bool], list[Call]] = OrderedDict()
        self._working: Memory | None = None
        self._lanes = deque(Lane(self.heap) for _ in range(LANES))
        self._finished = deque(card.event() for _ in range(LANES))
        self._pools: list[CudaPool] = []

    def twin(self, part: type[T]) -> type[T]:
        """`Part` has its subclass `CudaPart` in the module `on_cuda` beside its own."""
        module = importlib.import_module(part.__module__.rpartition(".")[0] + ".on_cuda")
        found: type[T] = getattr(module, f"Cuda{part.__name__}")
        return found

    def run(
        self,
        key: Hashable,
        build: Build,
        segments: Sequence[Segment],
        values: Floats | Sequence[Floats] | Rows,
        least: int = 128,
        into: Mapping[int, Rows] = {},
    ) -> Outputs:
        """`values` may be in parts, or on the card already. `into` keeps copies of outputs past the next run."""
        frames, positions, commits, slots, chunks = np.array([(*one[:3], 0, one.chunk) for one in segments]).T
        if frames.min() < 1 or min(commits.min(), positions.min(), chunks.min()) < 0 or (commits > frames).any():
            raise ValueError("a segment is empty, or commits frames that it does not have")
        graph, capacity = self._room_for(key, build, total := int(frames.sum()), least)
        slots = self._addresses(graph, segments)
        assert self._working
        base, head, lane = self._working.address, _table_bytes(capacity), self._lanes[0]
        start, size, staged = base + head, 4 * total * graph.source.rate * graph.source.width, lane.open()
        self._lanes.rotate()

        staged[:HEADER].view(np.int32)[:] = total, len(segments)
        table = staged[HEADER : HEADER + SEGMENT * len(segments)].view(np.int32).reshape(-1, SEGMENT // 4)
        table.T[:6] = frames.cumsum() - frames, frames, positions, commits, chunks, chunks.cumsum() - chunks
        table.view(np.uint64)[:, 3] = slots
        if isinstance(values, Rows):
            if values.nbytes > size:
                raise ValueError(f"an input of {values.shape} does not match its segments")
            calls = [*lane.send(base, HEADER + table.nbytes), copy(self.card, start, values.address, values.nbytes)]
        else:
            join([values] if isinstance(values, np.ndarray) else values, staged[head : head + size].view(np.float32))
            calls = lane.send(base, head + size)

        calls += self._program(graph, capacity, any(slots))
        there = [Rows(start + y.handle.offset * capacity, total * y.rate, y.width, None) for y in graph.outputs]
        for index, rows in into.items():
            if rows.nbytes != there[index].nbytes:
                raise ValueError(f"an output of {there[index].shape} does not fit in {rows.shape}")
            calls.append(copy(self.card, rows.address, there[index].address, rows.nbytes))
        self.card.perform(calls)
        return Outputs(self, there)

    def reserve(self, key: Hashable, build: Build, segments: Sequence[Segment]) -> None:
        """Takes all the memory that such a run will need."""
        self._addresses(self._room_for(key, build, sum(segment.frames for segment in segments))[0], segments)

    def copy(self, *pairs: tuple[Rows, Rows]) -> None:
        """Each target from its source, after the runs that have been begun."""
        if any(target.nbytes != source.nbytes for target, source in pairs):
            raise ValueError("rows do not fit their target")
        self.card.perform([copy(self.card, target.address, source.address, source.nbytes) for target, source in pairs])

    def fetch(self, *there: Rows) -> list[Floats]:
        here = [np.empty(rows.shape, np.float32) for rows in there]
        pairs = zip(here, there, strict=True)
        self.card.perform([*(copy(self.card, a.ctypes.data, b.address, b.nbytes) for a, b in pairs), wait(self.card)])
        for lane in self._lanes:
            lane.busy = False
        return here

    def fetch_later(self, *there: Rows) -> Sliced[list[Floats]]:
        """Of rows from the heap. It pauses once, and does not wait for the runs that are begun meanwhile."""
        card, finished = self.card, self._finished[0]  # an event that is recorded again only comes later
        self._finished.rotate()
        card.perform([Call("cuEventRecord", (finished, card.stream))])
        yield
        here = [np.empty(rows.shape, np.float32) for rows in there]
        calls = [Call("cuEventSynchronize", (finished,))]
        for target, rows in zip(here, there, strict=True):
            calls.append(Call("cuMemcpyAsync", (target.ctypes.data, rows.address, rows.nbytes, card.copy_stream)))
        card.perform([*calls, Call("cuStreamSynchronize", (card.copy_stream,))])
        return here

    def rows_of(self, outputs: Sequence[Floats], index: int, rows: slice) -> Floats:
        assert isinstance(outputs, Outputs)
        return self.fetch(outputs.there[index][rows])[0]

    def pool(self, floats: int, narrow: bool = False) -> CudaPool:
        self._pools.append(pool := CudaPool(floats * (2 if narrow else 4), self.heap))
        return pool

    def room_for_states(self) -> float:
        each, held = sum(pool.size for pool in self._pools), sum(pool.size * pool.slots for pool in self._pools)
        return (self.heap.room() * FOR_STATES + held) // each if each else math.inf

    def anticipate(self) -> None:
        most = min(MOST_ANTICIPATED, self.heap.room() // 8)
        sizes = sorted({bucket(frames) for frames in range(FEWEST_FRAMES, USUAL_FRAMES + 1, FEWEST_FRAMES)})
        known = {(key, graph, live) for key, graph in self.graphs.items() for live in graph.runs_live}
        wanted = [(size, *one) for one in known for size in sizes if one[1].frame_bytes * size <= most]
        with suppress(DeviceMemoryError):
            for size, key, graph, live in sorted(wanted, key=lambda one: -one[0] * one[2].frame_bytes)[:MOST_PROGRAMS]:
                self._room_for(key, lambda _: None, size)
                self._program(graph, size, live)

    def close(self) -> None:
        if self._lanes:
            with suppress(ModelError):  # a card that has failed must not hide that failure's own error
                self.fetch()
        self.programs.clear()
        self.graphs.clear()
        self._working = None
        for pool in self._pools:
            pool.close()
        while self._lanes:
            self._lanes.pop().close()
        self.held.close()
        self.heap.spare.clear()
        self.card.close()

    def _room_for(self, key: Hashable, build: Build, frames: int, least: int = 128) -> tuple[CudaGraph, int]:
        if key not in self.graphs:
            build(graph := CudaGraph(self))
            graph.plan()
            self.graphs[key] = graph
            if len(self.graphs) > MOST_GRAPHS:
                self.graphs.popitem(last=False)
        self.graphs.move_to_end(key)
        graph, capacity = self.graphs[key], bucket(max(frames, min(least, FEWEST_FRAMES)))
        size, have = _table_bytes(capacity) + graph.frame_bytes * capacity, self._working.size if self._working else 0
        if size > have:
            self._grow(size, have, f"a batch of {frames} frames")
        for lane in self._lanes:
            lane.reserve(_table_bytes(capacity) + 4 * capacity * graph.source.rate * graph.source.width)
        return graph, capacity

    def _grow(self, size: int, have: int, purpose: str) -> None:
        """All graphs share the working memory, and are captured again once it moves. So it grows well ahead."""
        room = self.heap.room()
        if size - have > room:
            self.heap.spare.clear()
            self.heap.require(size - have, purpose)
        self.fetch()
        self.programs.clear()
        self._working = None
        with suppress(DeviceMemoryError):
            self._working = self.heap.take(max(size, min(2 * size, have + room // 4)), purpose)
        self._working = self._working or self.heap.take(size, purpose)

    def _addresses(self, graph: CudaGraph, segments: Sequence[Segment]) -> list[int]:
        slots = [segment.state for segment in segments]
        pools = {slot and slot.pool for slot in slots}
        if (graph.needs_state and None in pools) or any(pool and pool.size < graph.state_bytes for pool in pools):
            raise ValueError("a segment has no slot, or one that is too small")
        return [0 if slot is None else slot.address or slot.pool.place(slot) for slot in slots]

    def _program(self, graph: CudaGraph, capacity: int, live: bool) -> list[Call]:
        """Where the card has no memory for a CUDA graph, the launches are made one by one."""
        if (key := (graph, capacity, live)) not in self.programs:
            assert self._working
            graph.runs_live.add(live)
            calls = graph.calls(self._working.address, self._working.address + _table_bytes(capacity), capacity, live)
            captured = self.card.capture(calls) if len(calls) > 1 else None
            self.programs[key] = [captured] if captured else calls
            if len(self.programs) > MOST_PROGRAMS:
                self.programs.popitem(last=False)
        self.programs.move_to_end(key)
        return self.programs[key]
