"""Estimates, from the speed of recent work, how many talking streams a machine can carry."""

import math

from earful.native.model import SAMPLE_RATE, Model

LONGEST_STEP = 0.7  # seconds between a stream's steps at full load
BUSY_SHARE = 0.9  # of the worker's time; the rest absorbs bursts of finals
MEMORY = 5.0  # seconds of work, after which a measurement counts for 1/e
FULL_BATCH = 32  # frames; a smaller batch costs as much, which says nothing of the speed under load


class CapacityMeter:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._seconds = self._frames = 0.0

    def note(self, frames: int, seconds: float) -> None:
        if frames >= FULL_BATCH:
            kept = math.exp(-seconds / MEMORY)
            self._seconds, self._frames = self._seconds * kept + seconds, self._frames * kept + frames

    @property
    def streams(self) -> int:
        """Zero until there is a measurement."""
        if not self._frames:
            return 0
        rate, tail = SAMPLE_RATE / self._model.frame_samples, self._model.open_frames
        # Each second of speech is encoded live. A model with an open tail also repeats it, and makes a final pass.
        frames_a_second = rate + (tail / LONGEST_STEP + rate if tail else 0)
        return int(BUSY_SHARE * self._frames / self._seconds / frames_a_second)
