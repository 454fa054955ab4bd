"""Audio at 16 kHz, between files, samples and mels."""

import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from earful.native.arrays import Floats
from earful.native.model import SAMPLE_RATE, MelSettings
from earful.stages.audio.media import Media
from earful.stages.encoders.frontend import MelStream

SHORTEST, LONGEST, MOMENT = 20 * 16_000, 30 * 16_000, 3200


def read_audio(path: Path) -> Floats:
    with path.open("rb") as file:
        return np.concatenate(list(Media(file).blocks(1 << 20)))


def to_pcm(audio: Floats) -> bytes:
    pcm: bytes = (audio.clip(-1, 1) * 32767).astype("<i2").tobytes()
    return pcm


def write_wav(path: Path, pcm: bytes) -> Path:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(pcm)
    return path


def whole_mels(mel: MelSettings, audio: Floats) -> Floats:
    """One for each whole hop. The audio goes in as two uneven pieces, as a stream's would."""
    stream = MelStream(mel, 0)
    parts = [stream.push(audio[:1001]), stream.push(audio[1001:]), stream.drain()]
    return np.concatenate([part.values for part in parts])[: len(audio) // mel.hop]


def pieces(audio: Floats) -> Iterator[Floats]:
    """Cuts a recording that is too long for one pass, each time at its quietest moment."""
    while len(audio) > LONGEST + MOMENT:
        levels = np.square(audio[SHORTEST:LONGEST]).reshape(-1, MOMENT).sum(axis=1)
        cut = SHORTEST + int(levels.argmin()) * MOMENT + MOMENT // 2
        yield audio[:cut]
        audio = audio[cut:]
    yield audio
