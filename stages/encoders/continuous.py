"""Gives a continuous model every frame of a stream, in order and to one state.

Such a model hears all of a stream and is never reset, so a stretch ends only at a flush, an idle source or the end.
The model is given silence there, which brings out its delayed words and takes no time on the stream's clock.
"""

import logging
from functools import partial
from time import monotonic

import anyio
import numpy as np
from anyio.abc import TaskGroup

from earful.native.arrays import Floats
from earful.native.model import SAMPLE_RATE, Step
from earful.stages.context import Context, Inbox, Job, Outbox, Urgency
from earful.stages.events import Error
from earful.stages.messages import Boundary, Cut, Encoded, Features, to_samples
from earful.stages.signals import Signal

log = logging.getLogger("earful")

LONGEST_PASS = to_samples(1.6)  # with this much waiting, the sender waits too
FILE_PASS = to_samples(2.56)
SLOW_PASSES = 2  # of the longest, in a row and slower than their audio, before the user is warned


class _Passes:
    """Gives features to the model in order. A live pass takes all that waits, so passes lengthen under load."""

    def __init__(self, outbox: Outbox, context: Context) -> None:
        self._outbox, self._context, self._model = outbox, context, context.engine.model
        self._state = self._model.open_state()
        self._live, self._offline = context.pace == "live", context.pace == "file"
        frame = self._model.frame_samples
        step = to_samples(context.options.step or self._model.usual_step)
        self._shortest = FILE_PASS if self._offline else round(step / frame) * frame
        self._longest = LONGEST_PASS if self._live else self._shortest
        self._waiting: list[Floats] = []
        self._origin: int | None = None
        self._taken = self._end = 0
        self._job: Job | None = None
        self._running = False
        self._progress = Signal()
        self._slow_passes = 0

    def add(self, features: Features) -> None:
        if self._origin is None:
            self._origin = self._taken = features.start
        self._waiting.append(features.values)
        self._end = features.start + len(features.values) * self._model.mel.hop

    async def run_if_due(self, tasks: TaskGroup) -> None:
        if not self._live:
            await self._run()
        elif not self._running and self._end - self._taken >= self._shortest:
            self._running = True
            tasks.start_soon(self._run)
        await self._progress.until(lambda: not self._running or self._end - self._taken < self._longest)

    async def wait(self) -> None:
        await self._progress.until(lambda: not self._running)

    async def finish(self, at: int) -> None:
        if self._origin is not None:
            await self._pass("final", at)
            self._origin = None

    def close(self) -> None:
        release = partial(self._model.close_state, self._state)
        if self._job:
            self._job.cancel(then=release)
        else:
            release()

    async def _run(self) -> None:
        while self._end - self._taken >= self._shortest:
            began, first = monotonic(), self._taken
            await self._pass("partial")
            if self._live and first != self._origin:  # a first pass also reads the prompt, and builds the graphs
                await self._check_speed(self._taken - first, monotonic() - began)
        self._running = False
        self._progress.notify()

    async def _pass(self, urgency: Urgency, last_at: int | None = None) -> None:
        assert self._origin is not None
        take = partial(self._take, last=last_at is not None)
        self._job = self._context.engine.submit(take, "file" if self._offline else urgency)
        tokens = await self._job.result()
        assert tokens is not None
        await self._outbox.send(Encoded(self._origin, self._taken if last_at is None else last_at, tokens))

    def _take(self, last: bool) -> Step:
        size, hop = self._end - self._taken, self._model.mel.hop
        if not last:
            size = min(size - size % self._model.frame_samples, self._longest)
        features = np.concatenate(self._waiting)
        self._waiting, self._taken = [features[size // hop :]], self._taken + size
        self._progress.notify()
        return Step(features[: size // hop], self._state, self._context.options.choices, last, offline=self._offline)

    async def _check_speed(self, samples: int, seconds: float) -> None:
        """Shorter passes prove nothing: a longer one costs less for each token."""
        if self._slow_passes < 0:
            return
        ratio = seconds * SAMPLE_RATE / samples
        self._slow_passes = self._slow_passes + 1 if samples == self._longest and ratio > 1 else 0
        if self._slow_passes >= SLOW_PASSES:
            self._slow_passes = -1
            message = (
                f"this machine cannot keep up: a second of audio takes {ratio:.2f} s, so the text"
                " will fall further and further behind. Use a GPU, more threads, fewer streams or a smaller model"
            )
            log.warning(message)
            await self._outbox.send(Error(code="too_slow", message=message, fatal=False))


async def encode(inbox: Inbox, outbox: Outbox, context: Context) -> None:
    passes: _Passes | None = None
    closing = False
    try:
        async with anyio.create_task_group() as tasks:
            async for message in inbox:
                match message:
                    case Features():
                        passes = passes or _Passes(outbox, context)
                        passes.add(message)
                        if not closing:
                            await passes.run_if_due(tasks)
                    case Cut():
                        closing = True
                        if passes:
                            await passes.wait()
                    case Boundary() if passes:
                        await passes.finish(message.at)
                        closing = False
                        await outbox.send(message)
                    case _:
                        await outbox.send(message)
    finally:
        if passes:
            passes.close()
