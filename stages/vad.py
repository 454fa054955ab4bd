"""Voice detection: webrtcvad on a levelled signal, checked against the noise floor."""

import math
from collections import deque
from typing import Protocol

import numpy as np
import webrtcvad

from earful.native.arrays import Floats
from earful.native.model import SAMPLE_RATE


class Detector(Protocol):
    frame_samples: int

    def detect(self, frames: Floats) -> list[bool]:
        """Whether each of the stream's next frames, [count, frame_samples], is speech."""


def _power(decibels: float) -> float:
    return math.pow(10, decibels / 10)


INAUDIBLE = _power(-85)
ABOVE_FLOOR = _power(5)
SPEECH_LEVEL = _power(-20)  # what webrtcvad is shown, unless that would lift the noise above...
NOISE_LEVEL = _power(-45)
PEAK_DECAY = _power(-0.6)  # per frame, so that a quiet speaker is heard soon after a loud one


class _NoiseFloor:
    """The least smoothed power of the last two seconds or so."""

    def __init__(self) -> None:
        self._minima = deque([NOISE_LEVEL], maxlen=5)  # a guess, for streams that start in speech
        self._smoothed = math.nan
        self._frames = 0

    def update(self, power: float) -> float:
        self._smoothed = min(power, self._smoothed) * 0.5 + power * 0.5 if self._frames else power
        if self._frames % 25 == 0:
            self._minima.append(math.inf)
        self._frames += 1
        self._minima[-1] = min(self._minima[-1], self._smoothed)
        return max(min(self._minima), INAUDIBLE)


class WebRtcDetector:
    """Alone, webrtcvad misses quiet speech and fires on steady noise."""

    frame_samples = 320

    def __init__(self) -> None:
        self._vad = webrtcvad.Vad(2)
        self._floor, self._treble_floor = _NoiseFloor(), _NoiseFloor()
        self._peak = INAUDIBLE

    def detect(self, frames: Floats) -> list[bool]:
        centred = frames - frames.mean(axis=1, keepdims=True)
        slopes = centred[:, 1:] - centred[:, :-1]  # consonants, which rumble would hide
        powers = (np.einsum("ij,ij->i", part, part) / self.frame_samples for part in (centred, slopes))
        gains, loud = [], []
        for power, treble in zip(*(part.tolist() for part in powers), strict=True):
            floor, treble_floor = self._floor.update(power), self._treble_floor.update(treble)
            self._peak = max(power, self._peak * PEAK_DECAY, INAUDIBLE)
            gains.append(32767 * math.sqrt(min(SPEECH_LEVEL / self._peak, max(1.0, NOISE_LEVEL / floor))))
            loud.append(power > floor * ABOVE_FLOOR or treble > treble_floor * ABOVE_FLOOR)
        levelled = (centred * np.array(gains, np.float32)[:, None]).clip(-32767, 32767).astype(np.int16)
        return [
            self._vad.is_speech(frame.tobytes(), SAMPLE_RATE) and above
            for frame, above in zip(levelled, loud, strict=True)
        ]
