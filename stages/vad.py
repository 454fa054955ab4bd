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

CLEAR = _power(30)  # speech whose peaks are this far above the floor has nothing hidden in the noise
WARM_UP = 150  # frames in which the floor may be a guess, or the speech itself
LEVEL_DECAY = _power(-0.05)  # per frame
LONGEST_HANGOVER = 20  # frames
SYLLABLE = 7  # frames; shorter sounds are not drawn out, or the model finds words in a machine's rattle
BASS_SAMPLES = 8  # their sum keeps about the lowest kilohertz
BASS_ABOVE_FLOOR = _power(8)
HISS = _power(-6)  # noise with less than this share in the bass; rumble varies too much there to judge by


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


class _Hangover:
    """Noise hides the soft ends of words, so speech is taken to go on: one frame for each decibel short of CLEAR."""

    def __init__(self) -> None:
        self._run = self._gap = 0  # frames of unbroken speech, and since any
        self._talking = False

    def extend(self, speech: bool, clarity: float) -> bool:
        if speech:
            self._gap = 0 if self._run else self._gap + 1  # a lone frame is often the noise
            self._run += 1
            self._talking = self._talking or self._run >= SYLLABLE
            return True
        self._run, self._gap = 0, self._gap + 1
        self._talking = self._talking and self._gap <= 2 * LONGEST_HANGOVER
        return self._talking and self._gap <= min(LONGEST_HANGOVER, 10 * math.log10(CLEAR / clarity))


class WebRtcDetector:
    """Alone, webrtcvad misses quiet speech, fires on steady noise, and loses vowels in loud hiss."""

    frame_samples = 320

    def __init__(self) -> None:
        self._vad = webrtcvad.Vad(2)
        self._floors = _NoiseFloor(), _NoiseFloor(), _NoiseFloor()
        self._hangover = _Hangover()
        self._peak = self._level = INAUDIBLE
        self._frames = 0

    def detect(self, frames: Floats) -> list[bool]:
        size = self.frame_samples
        centred = frames - np.add.reduce(frames, axis=1, keepdims=True) / size
        slopes = centred[:, 1:] - centred[:, :-1]  # consonants, which rumble would hide
        sums = np.einsum("ijk->ij", centred.reshape(len(frames), -1, BASS_SAMPLES))
        swings = sums[:, 2:] - sums[:, :-2]  # vowels, which hiss would hide
        scaled = ((centred, size), (slopes, size), (swings, 2 * size * BASS_SAMPLES))
        bands = [(np.einsum("ij,ij->i", part, part) / scale).tolist() for part, scale in scaled]
        floors = [floor.follow(band) for floor, band in zip(self._floors, bands, strict=True)]
        gains, signs, peak, level = [], [], self._peak, self._level
        for power, treble, bass, floor, treble_floor, bass_floor in zip(*bands, *floors, strict=True):
            peak, level = max(power, peak * PEAK_DECAY, INAUDIBLE), max(power, level * LEVEL_DECAY, INAUDIBLE)
            gains.append(32767 * math.sqrt(min(SPEECH_LEVEL / peak, NOISE_LEVEL / floor if floor < NOISE_LEVEL else 1)))
            loud = power > floor * ABOVE_FLOOR or treble > treble_floor * ABOVE_FLOOR
            self._frames += 1
            clarity = level / floor if self._frames > WARM_UP else CLEAR
            vowel = clarity < CLEAR and bass_floor < floor * HISS and bass > bass_floor * BASS_ABOVE_FLOOR
            signs.append((loud, vowel, clarity))
        self._peak, self._level = peak, level
        centred *= np.array(gains, np.float32)[:, None]
        levelled = np.minimum(np.maximum(centred, -32767), 32767).astype(np.int16).tobytes()
        heard, extend = self._vad.is_speech, self._hangover.extend
        return [
            extend((heard(levelled[at : at + 2 * size], SAMPLE_RATE, size) and loud) or vowel, clarity)
            for at, (loud, vowel, clarity) in zip(range(0, len(levelled), 2 * size), signs, strict=True)
        ]
