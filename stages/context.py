"""What a stage is, and what it may ask of the pipeline that runs it."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from earful.native.model import Model, Step
from earful.stages.messages import Message
from earful.stages.options import StreamOptions

Inbox = MemoryObjectReceiveStream[Message]
Outbox = MemoryObjectSendStream[Message]

Pace = Literal["live", "lockstep", "file"]
"""live: steps lengthen under load. lockstep: every step runs, on the audio's clock. file: finals only."""

Urgency = Literal["final", "partial", "file"]


class Job(Protocol):
    started: bool

    async def result(self) -> Any:
        """The model's output, or None once cancelled."""

    def hurry(self) -> None:
        """Someone is now waiting for this as a final."""

    def cancel(self, then: Callable[[], None] | None = None) -> None:
        """`then` is called once the worker is sure not to touch the job's state again."""


class Engine(Protocol):
    model: Model

    @property
    def idle(self) -> bool:
        """No job is waiting for its turn."""

    def submit(self, prepare: Callable[[], Step], urgency: Urgency) -> Job:
        """`prepare` is called as the job starts, so that it can take all that has arrived by then."""


class Timings:
    """Seconds of work in each stage, waiting left out."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.calls: dict[str, int] = defaultdict(int)
        self.observer: Callable[[str, float], None] = lambda stage, seconds: None

    def add(self, stage: str, seconds: float) -> None:
        self.seconds[stage] += seconds
        self.calls[stage] += 1
        self.observer(stage, seconds)

    @contextmanager
    def of(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.add(stage, time.perf_counter() - start)


@dataclass(frozen=True)
class Context:
    options: StreamOptions
    pace: Pace
    engine: Engine
    timings: Timings


Stage = Callable[[Inbox, Outbox, Context], Awaitable[None]]
