"""The incremental STFT: from audio to log-mel frames, each computed once."""

import numpy as np

from earful.native.arrays import Floats
from earful.native.model import MelSettings
from earful.stages.context import Context, Inbox, Outbox
from earful.stages.messages import Audio, Boundary, Features


class MelStream:
    """One stretch's features. Frame i is centred on sample `start` + i x hop."""

    def __init__(self, settings: MelSettings, start: int) -> None:
        self._settings = settings
        self._next = start
        self._last = np.zeros(1, np.float32)
        self._samples = np.zeros(len(settings.window) // 2, np.float32)
        # Summing each filter's few bins avoids BLAS, whose spinning threads would fight the model's.
        used = settings.filters > 0
        used[:, 0] = True  # no filter may be empty
        mels, self._bins = np.nonzero(used)
        self._weights = settings.filters[used]
        self._edges = np.searchsorted(mels, np.arange(len(used)))

    def push(self, samples: Floats) -> Features:
        hop, window, _, floor, scale, guard, preemphasis = self._settings
        if preemphasis and len(samples):
            delayed = np.concatenate([self._last, samples])
            samples, self._last = samples - preemphasis * delayed[:-1], delayed[-1:]
        joined = np.concatenate([self._samples, samples])
        count = max(0, (len(joined) - len(window)) // hop + 1)
        frames = np.ndarray((count, len(window)), np.float32, joined, strides=(4 * hop, 4))
        spectrum = np.fft.rfft(frames * window)
        power = spectrum.real**2 + spectrum.imag**2
        mels = np.add.reduceat(power.take(self._bins, axis=1) * self._weights, self._edges, axis=1)
        start, self._next, self._samples = self._next, self._next + count * hop, joined[count * hop :]
        return Features(start, (np.log(np.maximum(mels + guard, floor)) * scale).astype(np.float32, copy=False))

    def drain(self) -> Features:
        """The frames whose windows reach past the last sample."""
        self._last = np.zeros(1, np.float32)
        return self.push(np.zeros(len(self._settings.window) // 2, np.float32))


async def extract_features(inbox: Inbox, outbox: Outbox, context: Context) -> None:
    mels: MelStream | None = None
    async for message in inbox:
        if isinstance(message, Audio):
            with context.timings.of("frontend"):
                mels = mels or MelStream(context.engine.model.mel, message.start)
                message = mels.push(message.samples)
            if not len(message.values):
                continue
        elif isinstance(message, Boundary) and mels:
            await outbox.send(mels.drain())
            mels = None
        await outbox.send(message)
