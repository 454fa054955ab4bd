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
        self._least = NOISE_LEVEL
        self._smoothed = math.nan
        self._frames = 0

    def follow(self, powers: list[float]) -> list[float]:
        """The floor at each of the next frames."""
        minima, least, smoothed, floors = self._minima, self._least, self._smoothed, []
        for frame, power in enumerate(powers, self._frames):
            smoothed = smoothed * 0.5 + power * 0.5 if power > smoothed else power
            if frame % 25 == 0:
                minima.append(math.inf)
                least = min(minima)
            if smoothed < minima[-1]:
                minima[-1], least = smoothed, min(least, smoothed)
            floors.append(least if least > INAUDIBLE else INAUDIBLE)
        self._least, self._smoothed, self._frames = least, smoothed, self._frames + len(powers)
        return floors


class WebRtcDetector:
    """Alone, webrtcvad misses quiet speech and fires on steady noise."""

    frame_samples = 320

    def __init__(self) -> None:
        self._vad = webrtcvad.Vad(2)
        self._floor, self._treble_floor = _NoiseFloor(), _NoiseFloor()
        self._peak = INAUDIBLE

    def detect(self, frames: Floats) -> list[bool]:
        size = self.frame_samples
        centred = frames - np.add.reduce(frames, axis=1, keepdims=True) / size
        slopes = centred[:, 1:] - centred[:, :-1]  # consonants, which rumble would hide
        powers, trebles = ((np.einsum("ij,ij->i", part, part) / size).tolist() for part in (centred, slopes))
        floors, treble_floors = self._floor.follow(powers), self._treble_floor.follow(trebles)
        gains, loud, peak = [], [], self._peak
        for power, treble, floor, treble_floor in zip(powers, trebles, floors, treble_floors, strict=True):
            peak = max(power, peak * PEAK_DECAY, INAUDIBLE)
            gains.append(32767 * math.sqrt(min(SPEECH_LEVEL / peak, NOISE_LEVEL / floor if floor < NOISE_LEVEL else 1)))
            loud.append(power > floor * ABOVE_FLOOR or treble > treble_floor * ABOVE_FLOOR)
        self._peak = peak
        centred *= np.array(gains, np.float32)[:, None]
        levelled = np.minimum(np.maximum(centred, -32767), 32767).astype(np.int16).tobytes()
        return [
            self._vad.is_speech(levelled[at : at + 2 * size], SAMPLE_RATE, size) and above
            for at, above in zip(range(0, len(levelled), 2 * size), loud, strict=True)
        ]
