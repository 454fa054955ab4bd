"""The two workloads by which the default model's speed is judged: short files, and one stream's live steps."""

import time
from collections.abc import Iterator

import anyio
import numpy as np

from bench.support.audio import whole_mels
from bench.support.corpus import clips
from earful.native.families.granite.model import Granite
from earful.native.model import SAMPLE_RATE, Model, Step, complete
from earful.pipeline.cli.transcribe import CPU_FILES
from earful.pipeline.files.feed import transcribe_file
from earful.pipeline.service import Service

FILES = clips("read")[::9]
FILE_SECONDS = sum(clip.seconds for clip in FILES)


async def time_files(service: Service, at_once: int = CPU_FILES) -> float:
    """Seconds for all of them, reading included. By default, as many at once as `earful transcribe` takes."""
    waiting = iter(FILES)

    async def work() -> None:
        for clip in waiting:
            await transcribe_file(service, clip.file)

    start = time.perf_counter()
    async with anyio.create_task_group() as tasks:
        for _ in range(at_once):
            tasks.start_soon(work)
    return time.perf_counter() - start


def live_steps(model: Model, seconds: float = 20) -> Iterator[float]:
    """The seconds that each step takes through every layer, on every thread, in one long turn after its first 2 s."""
    if isinstance(model, Granite):
        model.drafts = False
    audio = np.concatenate([clip.audio() for clip in FILES[:6]])[: round(seconds * SAMPLE_RATE)]
    mels, size = whole_mels(model.mel, audio), round(Model.usual_step * SAMPLE_RATE / model.mel.hop)
    state = model.open_state()
    try:
        for at in range(0, len(mels), size):
            start = time.perf_counter()
            complete(model.encode([Step(mels[at : at + size], state)]))
            if at * model.mel.hop >= 2 * SAMPLE_RATE:
                yield time.perf_counter() - start
    finally:
        model.close_state(state)
