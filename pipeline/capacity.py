"""Estimates, from the speed of recent work, how many talking streams a machine can carry."""

import math

from earful.native.model import SAMPLE_RATE, Model

PARTIAL_GAP = 0.95  # seconds in which every stream must get a step, even with a final in between
TYPICAL_TURN = 10.0  # seconds
SHORTEST_ROUND = 0.2
LOADED_TAIL = 0.9  # of the open frames, for the long steps of a full server repeat fewer
STREAM_OVERHEAD = 0.035  # of a core, for a stream's socket and stages, during which the model's threads stall
MEMORY = 5.0  # seconds of work, after which a measurement counts for 1/e
FULL_BATCH = 32  # frames; a smaller batch costs as much, which says nothing of the speed under load


class CapacityMeter:
    def __init__(self, model: Model) -> None:
        self.talking = 0  # streams now, whose overhead is taken out of what is measured
        self._model = model
        self._seconds = self._frames = 0.0

    def note(self, frames: int, seconds: float) -> None:
        if frames >= FULL_BATCH:
            kept, share = math.exp(-seconds / MEMORY), max(0.5, 1 - self.talking * self._overhead)
            self._seconds, self._frames = self._seconds * kept + seconds * share, self._frames * kept + frames

    @property
    def streams(self) -> int:
        """Zero until there is a measurement."""
        if not self._frames:
            return 0
        cost = self._seconds / self._frames
        rate, tail = SAMPLE_RATE / self._model.frame_samples, self._model.open_frames * LOADED_TAIL
        round_seconds = max(SHORTEST_ROUND, PARTIAL_GAP - TYPICAL_TURN * rate * cost)
        # Each second of speech is encoded live. A model with an open tail also repeats it, and makes a final pass.
        frames_a_second = rate + (tail / round_seconds + rate if tail else 0)
        return round(1 / (frames_a_second * cost + self._overhead))

    @property
    def _overhead(self) -> float:
        return STREAM_OVERHEAD / self._model.runtime.threads
