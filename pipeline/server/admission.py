"""Keeps the number of talking streams within what the machine can carry."""

import math
import time
from collections.abc import Hashable
from functools import partial

import numpy as np

from earful.native.errors import BusyError
from earful.native.model import Step
from earful.pipeline.scheduler import Scheduler
from earful.stages.events import Event, Final, SpeechStart

ALWAYS_ADMITTED = 4  # slow text serves light use better than a refusal
PAUSE = 10.0  # seconds after its turn for which a stream still counts as talking
RETRY_AFTER = 5.0
CALIBRATION_FRAMES = 64


class Admission:
    """A silent stream costs next to nothing, so it takes its place when it first speaks, and is never refused after."""

    def __init__(self, scheduler: Scheduler, fixed: int | None) -> None:
        self._scheduler, self._fixed = scheduler, fixed
        self._talking_until: dict[Hashable, float] = {}

    @property
    def capacity(self) -> int:
        return self._fixed or max(ALWAYS_ADMITTED, self._scheduler.capacity.streams)

    @property
    def talking(self) -> int:
        now = time.monotonic()
        return sum(until > now for until in self._talking_until.values())

    async def calibrate(self) -> None:
        """Gives the first newcomers a measurement, and a model whose memory is already paged in."""
        model = self._scheduler.model
        for frames in (1, *[CALIBRATION_FRAMES] * (0 if self._fixed else 2)):
            features = np.zeros((frames * model.frame_samples // model.mel.hop, len(model.mel.filters)), np.float32)
            await self._scheduler.submit(partial(Step, features), "final").result()

    def check(self) -> None:
        if (talking := self.talking) >= self.capacity:
            message = f"the server is full, with {talking} talking streams: try again in {RETRY_AFTER:g} s"
            raise BusyError(message, RETRY_AFTER)

    def reserve(self, stream: Hashable) -> None:
        self._talking_until[stream] = time.monotonic() + PAUSE

    def hear(self, stream: Hashable, event: Event) -> None:
        """Raises BusyError at a stream's first speech, if the places were taken since it connected."""
        if isinstance(event, SpeechStart):
            if stream not in self._talking_until:
                self.check()
            self._talking_until[stream] = math.inf
            self._scheduler.capacity.talking = self.talking
        elif isinstance(event, Final):
            self.reserve(stream)

    def release(self, stream: Hashable) -> None:
        self._talking_until.pop(stream, None)
        self._scheduler.capacity.talking = self.talking
