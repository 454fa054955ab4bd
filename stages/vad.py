"""Voice detection: webrtcvad on a levelled signal, checked against the noise floor and any other voices."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import webrtcvad

from earful.native.arrays import Floats
from earful.native.model import SAMPLE_RATE


class Detector(Protocol):
    frame_samples: int

    def detect(self, frames: Floats) -> Sequence[bool | None]:
        """Whether each of the stream's next frames, [count, frame_samples], is speech.

        None is a sound that may yet turn out to start a word: it restarts no pause, but no turn ends during it.
        """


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

BLOCK = 25  # frames
CROWD_MEMORY = 40  # blocks
SPEAKER_BLOCKS = 5  # the speaker's level is one that so many blocks reach, which a cough or a slam does not
CROWD_SWING = _power(4), _power(20)  # of a pause's peak over the floor: steady noise has less, and a lone voice more
ABOVE_CROWD, BELOW_SPEAKER = _power(7), _power(-11)  # the speaker is sure to be heard at the lower of the two
PHRASE = 40  # frames after that, in which a softer sound is the speaker too
SOFTER = _power(-3)
DECAY = 12  # frames in which a word may go on under the crowd

FAINT = _power(-30)  # of the recent speech
BLIP = 5  # frames
WITHIN_WORD = 10  # frames of silence, as before the release of a final "t"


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
            if frame % BLOCK == 0:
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


class _Foreground:
    """Other voices pass every test for speech, so the speaker is told from them by level.

    Nothing is ruled out unless a louder voice was heard lately, and its pauses were filled with unsteady sound.
    """

    def __init__(self) -> None:
        self._peaks: deque[float] = deque(maxlen=CROWD_MEMORY)
        self._dips: deque[float] = deque(maxlen=CROWD_MEMORY)
        self._smoothed = self._peak = self._bar = 0.0
        self._dip = math.inf
        self._frames = self._sure_until = self._heard_until = 0

    def may_hold(self, power: float) -> bool:
        """Whether the speaker may be in the next frame."""
        self._frames = now = self._frames + 1
        self._smoothed = smoothed = self._smoothed * 0.7 + power * 0.3
        if smoothed >= self._bar:
            self._sure_until = now + PHRASE
        if smoothed >= self._bar * SOFTER:
            self._heard_until = now + DECAY
        if smoothed > self._peak:
            self._peak = smoothed
        if power < self._dip:
            self._dip = power
        if now % BLOCK == 0:
            self._end_block()
        return now <= self._sure_until and now <= self._heard_until

    def _end_block(self) -> None:
        self._peaks.append(self._peak)
        self._dips.append(self._dip)
        self._peak, self._dip = 0.0, math.inf
        if len(self._peaks) > SPEAKER_BLOCKS:
            peaks, floor = sorted(self._peaks), sorted(self._dips)[len(self._dips) // 8]
            crowded = floor * CROWD_SWING[0] < peaks[0] < floor * CROWD_SWING[1]
            self._bar = min(peaks[1] * ABOVE_CROWD, peaks[-SPEAKER_BLOCKS] * BELOW_SPEAKER) if crowded else 0


class _Onsets:
    """In a pause, a short sound is left open: a faint one is seldom speech, and webrtcvad misses first consonants."""

    def __init__(self) -> None:
        self._sound = self._pause = 0  # frames

    def judge(self, speech: bool, loud: bool, faint: bool) -> bool | None:
        self._sound = self._sound + 1 if loud else 0
        short = 0 < self._sound <= BLIP
        if speech and not (short and faint and self._pause >= WITHIN_WORD):
            self._pause = 0
            return True
        self._pause += 1
        return None if short else False


class WebRtcDetector:
    """Alone, webrtcvad misses quiet speech, fires on steady noise and distant talk, and loses vowels in loud hiss."""

    frame_samples = 320

    def __init__(self) -> None:
        self._vad = webrtcvad.Vad(2)
        self._floors = _NoiseFloor(), _NoiseFloor(), _NoiseFloor()
        self._hangover, self._foreground, self._onsets = _Hangover(), _Foreground(), _Onsets()
        self._peak = self._level = INAUDIBLE
        self._frames = 0

    def detect(self, frames: Floats) -> list[bool | None]:
        size = self.frame_samples
        centred = frames - np.add.reduce(frames, axis=1, keepdims=True) / size
        slopes = centred[:, 1:] - centred[:, :-1]  # consonants, which rumble would hide
        sums = np.einsum("ijk->ij", centred.reshape(len(frames), -1, BASS_SAMPLES))
        swings = sums[:, 2:] - sums[:, :-2]  # vowels, which hiss would hide
        scaled = ((centred, size), (slopes, size), (swings, 2 * size * BASS_SAMPLES))
        bands = [[energy / scale for energy in np.vecdot(part, part).tolist()] for part, scale in scaled]
        floors = [floor.follow(band) for floor, band in zip(self._floors, bands, strict=True)]
        gains, signs, peak, level = [], [], self._peak, self._level
        for power, treble, bass, floor, treble_floor, bass_floor in zip(*bands, *floors, strict=True):
            audible, peak, level = power if power > INAUDIBLE else INAUDIBLE, peak * PEAK_DECAY, level * LEVEL_DECAY
            peak, level = peak if peak > audible else audible, level if level > audible else audible  # max() is slow
            gain, most = SPEECH_LEVEL / peak, NOISE_LEVEL / floor if floor < NOISE_LEVEL else 1
            gains.append(32767 * math.sqrt(gain if gain < most else most))
            loud = power > floor * ABOVE_FLOOR or treble > treble_floor * ABOVE_FLOOR
            self._frames += 1
            clarity = level / floor if self._frames > WARM_UP else CLEAR
            vowel = clarity < CLEAR and bass_floor < floor * HISS and bass > bass_floor * BASS_ABOVE_FLOOR
            signs.append((loud, vowel, clarity, self._foreground.may_hold(power), power < level * FAINT))
        self._peak, self._level = peak, level
        centred *= np.array(gains, np.float32)[:, None]
        levelled = np.minimum(np.maximum(centred, -32767), 32767).astype(np.int16).tobytes()
        heard, extend, judge, decisions = self._vad.is_speech, self._hangover.extend, self._onsets.judge, []
        for at, (loud, vowel, clarity, near, faint) in zip(range(0, len(levelled), 2 * size), signs, strict=True):
            speech = extend((heard(levelled[at : at + 2 * size], SAMPLE_RATE, size) and loud) or vowel, clarity)
            decisions.append(judge(speech and near, loud and near, faint))
        return decisions
