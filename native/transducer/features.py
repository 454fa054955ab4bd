"""NeMo's log-mel features."""

import math

import numpy as np

from earful.native.arrays import Floats
from earful.native.model import SAMPLE_RATE, MelSettings
from earful.native.transducer.config import Config

GUARD = 2.0**-24
SILENCE = math.log(GUARD)


def mel_settings(config: Config) -> MelSettings:
    """A symmetric Hann window, and triangles of equal area on Slaney's scale: linear to 1 kHz, then logarithmic."""
    assert config.processor
    features = config.processor.feature_extractor
    window = np.pad(np.hanning(features.win_length), (features.n_fft - features.win_length) // 2)
    mels = np.linspace(0, 15 + 27 * math.log(SAMPLE_RATE / 2000, 6.4), features.feature_size + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz = np.fft.rfftfreq(features.n_fft, 1 / SAMPLE_RATE)
    triangles = (corners[i : i + 3] for i in range(features.feature_size))
    filters = np.stack([np.interp(hertz, three, [0, 2 / (three[2] - three[0]), 0]) for three in triangles])
    return MelSettings(
        features.hop_length,
        window.astype(np.float32),
        filters.astype(np.float32),
        GUARD,
        1,
        GUARD,
        features.preemphasis or 0,
    )


def pad(mels: Floats, at_least: int, multiple: int) -> Floats:
    """Adds silence at the end."""
    count = at_least + -(len(mels) + at_least) % multiple
    return np.concatenate([mels, np.full((count, mels.shape[1]), SILENCE, np.float32)])


def normalise(mels: Floats) -> Floats:
    """Gives each bin a mean of 0 and a deviation of 1 over the turn."""
    scaled: Floats = (mels - mels.mean(axis=0)) / (mels.std(axis=0, ddof=1) + 1e-5)
    return scaled
