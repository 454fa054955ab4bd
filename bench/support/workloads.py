"""The two workloads by which the default model's speed is judged: short files, and one stream's live steps."""

import time
from collections.abc import Iterator

import numpy as np
from corpus import clips

from earful.native.model import SAMPLE_RATE, Model, Step, complete
from earful.pipeline.files import transcribe_file
from earful.pipeline.service import Service
from earful.stages.options import StreamOptions
from support.audio import whole_mels

FILES = clips("read")[::9]
FILE_SECONDS = sum(clip.seconds for clip in FILES)


async def time_files(service: Service) -> float:
    """Seconds for all of them, one after another, reading included."""
    start = time.perf_counter()
    for clip in FILES:
        await transcribe_file(service, clip.file)
    return time.perf_counter() - start


def live_steps(model: Model, seconds: float = 20) -> Iterator[float]:
    """The seconds that each step of the default length takes, in one long turn, after its first 2 s."""
    audio = np.concatenate([clip.audio() for clip in FILES[:6]])[: round(seconds * SAMPLE_RATE)]
    mels, size = whole_mels(model.mel, audio), round(StreamOptions().step * SAMPLE_RATE / model.mel.hop)
    state = model.open_state()
    try:
        for at in range(0, len(mels), size):
            start = time.perf_counter()
            complete(model.encode([Step(mels[at : at + size], state)]))
            if at * model.mel.hop >= 2 * SAMPLE_RATE:
                yield time.perf_counter() - start
    finally:
        model.close_state(state)
