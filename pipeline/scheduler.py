"""Runs one model's work in a worker thread: batched across streams, earliest deadline first."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import anyio
import anyio.to_thread

from earful.native.model import Model, Sliced, Step
from earful.pipeline.capacity import CapacityMeter
from earful.stages.context import Timings, Urgency

# Seconds that each kind of job may wait. Deadlines, not ranks, so that nothing starves.
PATIENCE: dict[Urgency, float] = {"final": 0.0, "partial": 1.0, "file": 1.2}
# Past about this many frames the products are bound by arithmetic, and a batch only adds delay.
BATCH_FRAMES = 64


class Job:
    def __init__(self, prepare: Callable[[], Step], urgency: Urgency, on_cancel: Callable[[], None]) -> None:
        self._on_cancel = on_cancel
        self.prepare = prepare
        self.urgency = urgency
        self.deadline = time.monotonic() + PATIENCE[urgency]
        self.started = False
        self.over = anyio.Event()
        self._running = False
        self._output: Any = None
        self._then: Callable[[], None] | None = None

    async def result(self) -> Any:
        await self.over.wait()
        if isinstance(self._output, Exception):
            raise self._output
        return self._output

    def hurry(self) -> None:
        if self.urgency == "partial":
            self.urgency, self.deadline = "final", min(self.deadline, time.monotonic())

    def cancel(self, then: Callable[[], None] | None = None) -> None:
        self.over.set()
        if self._running:
            self._then = then or self._then
            self._on_cancel()
        elif then:
            then()

    def start(self) -> Step:
        self.started = self._running = True
        return self.prepare()

    def finish(self, output: Any) -> None:
        self._running = False
        if not self.over.is_set():
            self._output = output
            self.over.set()
        if self._then:
            self._then()


@dataclass
class _Batch:
    jobs: list[Job]
    work: Sliced[list[Any]]
    label: str
    frames: int  # 0 where that is not known
    seconds: float = 0.0

    @property
    def wanted(self) -> bool:
        return not all(job.over.is_set() for job in self.jobs)

    def advance(self) -> list[Any] | None:
        """Runs one slice. After the last, returns each job's output or error."""
        try:
            next(self.work)
        except StopIteration as done:
            return list(done.value)
        except Exception as error:
            return [error] * len(self.jobs)
        return None


class Scheduler:
    def __init__(self, model: Model, timings: Timings) -> None:
        self.model = model
        self.capacity = CapacityMeter(model)
        self._timings = timings
        self._files_due = 0.0
        self._waiting: list[Job] = []
        self._batches: list[_Batch] = []
        self._running: _Batch | None = None
        self._work_arrived = anyio.Event()
        self._waiter = anyio.CapacityLimiter(1)  # its own, so that the host's threads cannot crowd it out

    @property
    def idle(self) -> bool:
        return sum(not job.over.is_set() for job in self._waiting) <= 1

    def submit(self, prepare: Callable[[], Step], urgency: Urgency) -> Job:
        job = Job(prepare, urgency, self._interrupt_if_unwanted)
        self._waiting.append(job)
        self._work_arrived.set()
        return job

    async def run(self) -> None:
        # Always the same thread: OpenMP makes a team for each caller, and stops spinning once they outnumber the cores.
        with ThreadPoolExecutor(1, "earful-model") as worker:
            await self._serve(worker)

    async def _serve(self, worker: ThreadPoolExecutor) -> None:
        while True:
            batch = self._most_urgent()
            if batch is None:
                self._work_arrived = anyio.Event()
                await self._work_arrived.wait()
                continue
            start, self._running = time.perf_counter(), batch
            outputs = await anyio.to_thread.run_sync(worker.submit(batch.advance).result, limiter=self._waiter)
            seconds, self._running = time.perf_counter() - start, None
            self.model.runtime.set_interrupted(False)
            batch.seconds += seconds
            self._timings.add(batch.label, seconds)
            if batch.jobs[0].urgency == "file":
                self._files_due = time.monotonic() + PATIENCE["file"]
            if outputs is not None and batch.wanted:
                self.capacity.note(batch.frames, batch.seconds)
                self._finish(batch, outputs)

    def _interrupt_if_unwanted(self) -> None:
        if self._running and not self._running.wanted:
            self.model.runtime.set_interrupted(True)

    def _finish(self, batch: _Batch, outputs: list[Any]) -> None:
        self._batches.remove(batch)
        for job, output in zip(batch.jobs, outputs, strict=True):
            job.finish(output)

    def _most_urgent(self) -> _Batch | None:
        for batch in [batch for batch in self._batches if not batch.wanted]:
            self._finish(batch, [None] * len(batch.jobs))
        self._waiting = sorted((job for job in self._waiting if not job.over.is_set()), key=self._due)
        begun = min(self._batches, key=lambda batch: self._due(*batch.jobs), default=None)
        if self._waiting and (begun is None or self._due(self._waiting[0]) < self._due(*begun.jobs)):
            return self._begin_batch()
        return begun

    def _due(self, *jobs: Job) -> float:
        """However many files there are, and however late, they wait again after each slice."""
        return min(max(job.deadline, self._files_due if job.urgency == "file" else 0) for job in jobs)

    def _begin_batch(self) -> _Batch:
        model, urgency = self.model, self._waiting[0].urgency
        jobs: list[Job] = []
        steps: list[Step] = []
        frames = 0
        for job in self._waiting:
            if job.urgency == urgency and frames < BATCH_FRAMES:
                jobs.append(job)
                steps.append(step := job.start())
                frames += len(step.features) * model.mel.hop // model.frame_samples
                frames += 0 if step.state is None else model.open_frames
        self._waiting = [job for job in self._waiting if not job.started]
        label = "encoder (finals)" if steps[0].state is None else "encoder (live steps)"
        exact = not model.open_frames or all(step.state is None for step in steps)  # a young turn's tail is shorter
        self._batches.append(batch := _Batch(jobs, model.encode(steps), label, frames if exact else 0))
        return batch
