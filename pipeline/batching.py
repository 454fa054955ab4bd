"""Chooses the size of a batch from the throughput that each size has had. It has no task or clock."""

import math
from collections import defaultdict, deque
from typing import NamedTuple

FRAME = 1280  # samples. Sizes count frames of this length, whatever the model's own.
SMALLEST = 64  # frames. Past this a CPU's products are bound by arithmetic, and a batch only adds delay.
RUNG = 1.5  # from one size to the next
TRIALS, KEPT = 3, 5  # batches before a size is judged, and batches that it is judged by
PATIENCE = 1000  # batches, after which a size that has not been used is tried again
# A batch n times the size must have n ** this times the throughput...
WORTHWHILE = 0.1
WORTH_THE_WAIT = 0.5  # ...or this, if it is also slow


class _Trial(NamedTuple):
    rate: float  # frames a second
    seconds: float
    when: int


class BatchSizer:
    """Climbs while a larger batch is faster, and comes down when it is not. A batch over `slow` seconds is slow."""

    def __init__(self, largest: int, slow: float) -> None:
        self.limit = SMALLEST  # a batch takes jobs until it has this many frames
        self._largest, self._slow = largest, slow
        self._trials: dict[int, deque[_Trial]] = defaultdict(lambda: deque(maxlen=KEPT))
        self._batches = 0
        self._fits, self._refused_at = largest, 0

    def note(self, frames: int, seconds: float) -> None:
        self._batches += 1
        if self._batches - self._refused_at > PATIENCE:
            self._fits = self._largest
        if frames >= SMALLEST and seconds > 0:
            rung = int(math.log(frames / SMALLEST, RUNG))
            self._trials[rung].append(_Trial(frames / seconds, seconds, self._batches))
        self.limit = min(self._fits, math.ceil(SMALLEST * RUNG ** self._choose()))

    def refuse(self, frames: int) -> None:
        """A batch of this size did not fit in memory."""
        self._fits, self._refused_at = max(1, min(self._fits, frames // 2)), self._batches
        self.limit = min(self.limit, self._fits)

    def _choose(self) -> int:
        # Each size is judged by its best trial, because the first ones also build graphs.
        judged = {
            rung: max(trials)
            for rung, trials in sorted(self._trials.items())
            if len(trials) >= TRIALS and self._batches - trials[-1].when <= PATIENCE
        }
        if not judged:
            return 0
        best = min(judged)
        for rung, trial in judged.items():
            needed = WORTH_THE_WAIT if trial.seconds > self._slow else WORTHWHILE
            if trial.rate > judged[best].rate * RUNG ** ((rung - best) * needed):
                best = rung
        if best + 1 not in judged:
            return best + 1
        # One flat step may be noise, so look past it.
        flat = judged[best + 1].rate > 0.9 * judged[best].rate and judged[best + 1].seconds <= self._slow
        if flat and best + 2 not in judged:
            return best + 2
        # A size that has been overtaken is forgotten. If it is better by now, this finds out.
        return best - 1 if best == min(judged) and best and len(self._trials[best - 1]) >= TRIALS else best
