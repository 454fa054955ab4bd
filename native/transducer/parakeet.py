"""Runs Parakeet over whole turns, and live over a window of the latest audio."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from earful.native.arrays import Floats
from earful.native.graph import Runtime, Segment
from earful.native.model import Cadence, Choices, Sliced, Step, Token
from earful.native.transducer import features
from earful.native.transducer.config import MELS_PER_FRAME, Config
from earful.native.transducer.encoder import Encoder, split
from earful.native.transducer.search import Search
from earful.native.vocabulary import Vocabulary

STEP_FRAMES = 4  # a step encodes its whole window, so shorter ones would only fill the CPU


@dataclass
class Window:
    mels: Floats
    first: int = 0  # in frames


class Parakeet:
    decoder = "transducer"
    token_lag = padding = 0
    open_frames = 64
    incremental = False
    skips_fragments = True

    def __init__(self, config: Config, tokenizer: str, runtime: Runtime) -> None:
        self.config, self.runtime = config, runtime
        self.mel = features.mel_settings(config)
        self.vocabulary = Vocabulary(tokenizer, config.blank_token_id)
        self.frame_samples = MELS_PER_FRAME * self.mel.hop
        self.encoder, self.search = Encoder(config, runtime), Search(config, runtime)
        self.offers: Mapping[str, Collection[object]] = {}

    def cadence(self, choices: Choices) -> Cadence:
        return Cadence(STEP_FRAMES * self.frame_samples)

    def open_state(self) -> Window:
        return Window(np.empty((0, self.config.encoder_config.num_mel_bins), np.float32))

    def close_state(self, state: Window) -> None:
        """A window holds nothing to give back."""

    def encode(self, steps: Sequence[Step]) -> Sliced[list[list[Token]]]:
        """All the tokens of each step's turn or window."""
        mels, firsts = zip(*map(self.prepare, steps), strict=True)
        segments = [Segment(len(one) // MELS_PER_FRAME) for one in mels]
        _, rows = yield from self.encoder.run(mels, segments)
        states = [self.search.begin(first) for first in firsts]
        return (yield from self.search.chunk(states, split(rows, segments), firsts))

    def prepare(self, step: Step) -> tuple[Floats, int]:
        """The encoder's input for a step, and the number of its first frame."""
        window: Window | None = step.state
        if window is None:
            return features.normalise(features.pad(step.features, 0, MELS_PER_FRAME)), 0
        # However long a step is, it keeps enough of the last one for their words to be matched.
        old = len(window.mels) // MELS_PER_FRAME
        frames = (len(window.mels) + len(step.features)) // MELS_PER_FRAME
        dropped = max(0, min(frames - self.open_frames, old - self.open_frames * 3 // 4))
        window.mels = np.concatenate([window.mels[dropped * MELS_PER_FRAME :], step.features])
        window.first += dropped
        return features.normalise(window.mels[: (frames - dropped) * MELS_PER_FRAME]), window.first
