"""Estimates how many talking streams a process can carry: the least that the model, the event loop and memory allow."""

import math
import time

from earful.native.model import SAMPLE_RATE, Model
from earful.pipeline.engine.batching import FRAME
from earful.pipeline.engine.model_thread import Elsewhere

RATE = SAMPLE_RATE / FRAME  # frames a second
PARTIAL_GAP = 0.8  # seconds in which every stream gets a step, even with a final in between; some steps change nothing
TYPICAL_TURN = 10.0  # seconds
SHORTEST_ROUND = 0.2
STREAM_OVERHEAD = 0.008  # of a core, for a stream's socket and stages under load, until it is measured
CROWD_OVERHEAD = 0.004  # where a GPU's measurement starts, since a crowd's audio is gathered
MEMORY = 5.0  # seconds of work, after which a measurement counts for 1/e
FULL_BATCH = 32  # frames; a smaller batch costs as much, which says nothing of the speed under load
FULL_GPU_BATCH = 1024
SLOW_GPU_BATCH, SLOW_RUN = 0.04, 3  # seconds, and batches in a row that take them: a load, and not a graph being built
LIGHT_USE = 4  # streams, which slow partials serve better than a refusal, as long as finals keep up
LOOP_SHARE = 0.8  # of a core. The model's own Python needs the GIL too, and a fuller loop makes finals late.
LOOP_WINDOW = 0.5  # seconds
CROWD = 16  # talking streams, from which their cost in the loop is measured
CROWDED_LOOP, CALM_LOOP = 0.3, 0.15  # of a core. A crowd's streams do less, which must not end it.
BUSY_LOOP = 0.5  # from which one measurement is believed: streams cost more in a quieter loop, which gathers less
SHARED_LOAD = 0.8  # of a shared model's time. A fuller one makes finals late.
SHARED_OVERHEAD = 40e-6  # of that time, to take one stream's steps from its worker and to send back their outputs
PASSES = 2  # over each second of lively talk, since windows overlap and gaps are read again; 1.3 for calm talk
FULL_MEMORY = 60.0  # seconds for which a lack of device memory holds the capacity down


def on_accelerator(model: Model) -> bool:
    return model.runtime.device != "cpu"


class CapacityMeter:
    """For the event loop's thread only, whose CPU time it reads."""

    def __init__(self, model: Model) -> None:
        self.talking = 0  # streams now, whose overhead is taken out of what is measured
        self._model, self._accelerated = model, on_accelerator(model)
        self._share = model.runtime.share if isinstance(model.runtime, Elsewhere) else None
        self._seconds = self._frames = 0.0
        self._slow_run, self._busy = 0, False
        self._usual_share = CROWD_OVERHEAD if self._share else STREAM_OVERHEAD
        self._loop_share, self._stream_share = 0.0, self._usual_share
        self._window = time.monotonic(), time.thread_time()
        self._room, self._full_until = 0, -math.inf

    def note(self, frames: int, seconds: float) -> None:
        self._slow_run = self._slow_run + 1 if seconds >= SLOW_GPU_BATCH else 0
        if self._is_telling(frames, seconds):
            kept, share = math.exp(-seconds / MEMORY), max(0.5, 1 - self.talking * self._overhead)
            self._seconds, self._frames = self._seconds * kept + seconds * share, self._frames * kept + frames

    def note_full_memory(self) -> None:
        """The device had no room for one of the streams that are talking."""
        self._room, self._full_until = self.talking - 1, time.monotonic() + FULL_MEMORY

    @property
    def loop_share(self) -> float:
        """How busy the event loop has been lately."""
        if (now := time.monotonic()) - self._window[0] >= LOOP_WINDOW:
            (began, cpu), self._window = self._window, (now, time.thread_time())
            self._loop_share = (self._window[1] - cpu) / (now - began)
            measured = self._loop_share / self.talking if self.talking >= CROWD else self._usual_share
            self._stream_share += (measured - self._stream_share) / (1 if self._loop_share >= BUSY_LOOP else 4)
        return self._loop_share

    @property
    def crowded(self) -> bool:
        """Partials at the asked rate would soon make finals late."""
        self._busy = self.loop_share > (CALM_LOOP if self._busy else CROWDED_LOOP)
        return self._busy or (self.talking >= CROWD and self.talking > self._model_streams() / 3)

    @property
    def streams(self) -> int:
        """At least one, however slow the model."""
        room = self._room if time.monotonic() < self._full_until else math.inf
        each = self._stream_share if self.talking >= CROWD else STREAM_OVERHEAD  # promises little until it is measured
        return max(1, int(min(self._model_streams(), LOOP_SHARE / each, room)))

    def _is_telling(self, frames: int, seconds: float) -> bool:
        if not self._accelerated or not self._frames:
            return frames >= FULL_BATCH
        faster = seconds * self._frames < frames * self._seconds
        return frames >= FULL_GPU_BATCH or faster or (self._slow_run >= SLOW_RUN and frames >= FULL_BATCH)

    def _model_streams(self) -> int:
        if self._share:  # a round trip's time says more of the other workers than of the model
            (turn, step, states), passes = self._share.costs, 0 if self._model.incremental else PASSES
            return int(min(SHARED_LOAD / (step + turn * passes + SHARED_OVERHEAD), states) / self._share.processes)
        if not self._seconds:
            return 0
        cost, model = self._seconds / self._frames, self._model
        # Each second of speech is encoded live. Other models also repeat a tail, or the turn so far, and make a final.
        frames_a_second = RATE
        if not model.incremental:
            tail = min(model.open_frames * model.frame_samples / FRAME, TYPICAL_TURN / 2 * RATE)
            frames_a_second += RATE + tail / max(SHORTEST_ROUND, PARTIAL_GAP - TYPICAL_TURN * RATE * cost)
        light_use = min(LIGHT_USE, int(0.5 / (RATE * cost)))
        return max(light_use, round(1 / (frames_a_second * cost + self._overhead)))

    @property
    def _overhead(self) -> float:
        return 0 if self._accelerated else STREAM_OVERHEAD / self._model.runtime.threads
