"""Runs live encoder steps beside the flow of features, which never waits for a step to be scheduled."""

from functools import partial

import anyio
import numpy as np

from earful.native.arrays import Floats
from earful.native.model import CROWD_LOAD, Step
from earful.stages.context import Context, Inbox, Job, Outbox
from earful.stages.messages import Boundary, Change, Encoded, Features, Murmur, Voice, to_samples
from earful.stages.signals import Flag, Signal
from earful.stages.turns.finals.incremental import SHORT_TURN, streams_finals

BACKLOG = to_samples(1.6)  # of audio that no step has seen; beyond this, the sender waits
OVERLOADED_BACKLOG = to_samples(30)
LONGEST_STEP, CROWDED_STEP = to_samples(2.6), to_samples(0.24)
CLOSING = to_samples(0.16)  # a step this near the end of the silence timeout would only hold up the last one
PROMPT_STEP, FULL_DELAY = to_samples(0.32), to_samples(0.24)  # a step this much longer means that the machine is full
QUIET_STEP = 0.96  # without partials, steps only serve to end turns in noise


class _Stretch:
    def __init__(self, origin: int, outbox: Outbox, context: Context) -> None:
        self._outbox, self._context, self._model = outbox, context, context.engine.model
        self._state = self._model.open_state()
        self._cadence = self._model.cadence(context.options.choices)
        self._origin = self._end = origin
        self._stepped = origin - self._cadence.early
        self._waiting: list[Floats] = []
        self._job: Job | None = None
        self._previous: Job | None = None
        self._live: Job | None = None  # a step that `deliver_steps` has yet to take up
        self._has_words = False
        self._delivered, self._due = Flag(), Signal()
        self._closed = False
        step = context.options.step or self._model.usual_step
        self._step = to_samples(step if context.options.partials else max(step, QUIET_STEP))

    def add(self, features: Features) -> None:
        self._waiting.append(features.values)
        self._end += len(features.values) * self._model.mel.hop

    async def step_if_due(self, pausing: bool = False) -> None:
        if self._job and self._fresh() >= BACKLOG and not self._may_lag():
            await self._delivered.wait_until_set()
        engine = self._context.engine
        least = CROWDED_STEP if self._has_words and self._context.pace == "live" and engine.crowded else 0
        if not self._job and self._fresh() >= max(0 if pausing else self._step, self._cadence.chunk, least):
            self._job, self._delivered = engine.submit(self._take, "partial"), Flag()
            self._live = self._job
            self._due.notify()
            if self._context.pace == "lockstep":
                await self._delivered.wait_until_set()

    def owes_last_word(self, speech_end: int) -> bool:
        """Whether a pause has begun between two of the model's usual steps."""
        context = self._context
        wanted = context.options.partials and not context.options.step and not self._model.incremental
        return self._stepped < speech_end and wanted and (context.pace != "live" or context.has_room)

    def closes_soon(self, silent_from: int) -> bool:
        return 0 <= silent_from + to_samples(self._context.options.silence_timeout) - self._end < CLOSING

    async def finish(self, onset: int, silent_from: int | None) -> None:
        """Ends with a last step, if live words make the final. A short turn gets a pass instead."""
        spoken = (self._end if silent_from is None else silent_from) - onset
        makes_final = streams_finals(self._context) and spoken >= SHORT_TURN
        if self._job:
            # A final is about to say more, so a running step stays only if its words are the first, or the final's.
            if not self._job.started or (self._has_words and not makes_final):
                self._job.cancel()
            await self._delivered.wait_until_set()
        if makes_final:
            self._job = self._context.engine.submit(partial(self._take, last=True), "final")
            await self._deliver(self._job)

    async def deliver_steps(self) -> None:
        """One task for them all, since a task for each would cost more than its decoding."""
        while not self._closed:
            if job := self._live:
                self._live = None
                await self._deliver(job)
            else:
                await self._due.wait()

    def close(self) -> None:
        self._closed = True
        self._due.notify()
        release = partial(self._model.close_state, self._state)
        if job := self._job or self._previous:  # the worker may still be leaving a cancelled one
            job.cancel(then=release)
        else:
            release()

    def _fresh(self) -> int:
        """Samples in whole chunks that no step has seen."""
        return (self._end - self._stepped) // self._cadence.chunk * self._cadence.chunk

    def _may_lag(self) -> bool:
        """An overloaded machine lets partials fall behind, and not finals: a turn's end drops the steps still to do."""
        needs_steps = self._context.pace != "live" or self._model.incremental
        return not needs_steps and self._context.engine.overloaded and self._fresh() < OVERLOADED_BACKLOG

    def _load(self) -> float:
        if self._context.pace != "live":
            return 0.0
        late = min(1.0, (self._fresh() - max(self._step, PROMPT_STEP)) / FULL_DELAY)
        return max(late, CROWD_LOAD * self._context.engine.crowded)

    def _take(self, last: bool = False) -> Step:
        load = self._load()
        later = 0 if last else max(0, self._fresh() - LONGEST_STEP + LONGEST_STEP % self._cadence.chunk)
        self._stepped = self._end if last else self._stepped + self._fresh() - later
        waiting, options = np.concatenate(self._waiting), self._context.options
        count = len(waiting) - later // self._model.mel.hop
        features, self._waiting = waiting[:count], [waiting[count:]]
        step = Step(features, self._state, options.choices, last, bool(options.hotwords))
        return step._replace(usual_language=self._context.spoken.language, load=load)

    async def _deliver(self, job: Job) -> None:
        output = await job.result()
        if output is not None:
            await self._outbox.send(Encoded(self._origin, self._stepped, output))
            self._has_words = True
        self._job, self._previous = None, job
        self._delivered.set()


async def encode(inbox: Inbox, outbox: Outbox, context: Context) -> None:
    stretch: _Stretch | None = None
    speaking, incremental = False, context.engine.model.incremental
    onset = mark = 0  # the stretch's first Voice, and its latest
    try:
        async with anyio.create_task_group() as tasks:
            async for message in inbox:
                match message:
                    case Features():
                        if not stretch:
                            context.adopt()
                            stretch = _Stretch(message.start, outbox, context)
                            tasks.start_soon(stretch.deliver_steps)
                        stretch.add(message)
                    case Voice(mark, speaking) | Murmur(mark, speaking):
                        onset = onset if stretch else mark
                    case Change():
                        context.plan(message)
                    case Boundary() if stretch:
                        await stretch.finish(onset, None if speaking else mark)
                        stretch.close()
                        stretch, speaking = None, False
                await outbox.send(message)
                if stretch and (speaking or (incremental and not stretch.closes_soon(mark))):
                    await stretch.step_if_due()
                elif stretch and stretch.owes_last_word(mark):
                    await stretch.step_if_due(pausing=True)
    finally:
        if stretch:
            stretch.close()
