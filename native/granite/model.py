"""Runs Granite over whole turns, and live with cached state and an open tail."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from earful.native.arrays import Floats, page_aligned
from earful.native.granite import encoder
from earful.native.granite.config import Config
from earful.native.granite.features import input_rows, mel_settings
from earful.native.graph import Runtime, Segment
from earful.native.model import Cadence, Choices, CtcFrames, Sliced, Step
from earful.native.modelfile import ModelFile
from earful.native.rivals import rivals
from earful.native.vocabulary import Vocabulary

PROMPT_STEP = 4  # frames
SPARE_SLOTS = 2  # kept for the next turns, which saves their page faults


@dataclass
class LiveState:
    slot: Floats  # keys, values and convolution inputs of the committed frames
    mels: Floats  # all that is not committed
    before: Floats | None = None  # the last committed mel frame
    committed: int = 0
    loudest: float = -math.inf


class Granite:
    decoder = "ctc"
    token_lag = 640
    padding = 5120
    # The model was not trained to stream: its output for a frame settles about 2 s later.
    open_frames = 24
    incremental = skips_fragments = False

    def __init__(self, file: ModelFile, runtime: Runtime) -> None:
        self.runtime = runtime
        self.config = msgspec.json.decode(file.header.config, type=Config)
        self.mel = mel_settings(self.config)
        self.vocabulary = Vocabulary(file.header.tokenizer, self.config.blank)
        self._mels_per_frame = 2 * self.config.encoder.rate(0)
        self.frame_samples = self._mels_per_frame * self.mel.hop
        self.offers: Mapping[str, Collection[object]] = {}
        self._spare_slots: list[Floats] = []

    def cadence(self, choices: Choices) -> Cadence:
        return Cadence(self.frame_samples)

    def open_state(self) -> LiveState:
        config = self.config.encoder
        if self._spare_slots:
            slot = self._spare_slots.pop()
        else:
            slot = page_aligned(4 * config.num_hidden_layers * encoder.block_state(config), huge=True).view(np.float32)
        return LiveState(slot, np.empty((0, config.num_mel_bins), np.float32))

    def close_state(self, state: LiveState) -> None:
        if len(self._spare_slots) < SPARE_SLOTS:
            self._spare_slots.append(state.slot)

    def encode(self, steps: Sequence[Step]) -> Sliced[list[CtcFrames]]:
        rows, segments = zip(*map(self.prepare, steps), strict=True)
        _, best, logits = yield from self.forward(np.concatenate(rows), segments)
        edges = np.cumsum([segment.frames for segment in segments[:-1]], dtype=int)
        outputs = []
        for step, segment, part, scores in zip(
            steps, segments, np.split(best.copy(), edges), np.split(logits, edges), strict=True
        ):
            tokens = part[:, 0].astype(np.int64)
            outputs.append(
                CtcFrames(segment.position, tokens, part[:, 2], rivals(scores, tokens) if step.rivals else ())
            )
        return outputs

    def prepare(self, step: Step) -> tuple[Floats, Segment]:
        """The encoder's input for a step. Moves a live state on to where that step will leave it."""
        state: LiveState | None = step.state
        per_frame, depth = self._mels_per_frame, self.config.features.logmel_floor_db
        if state is None:
            mels = np.pad(step.features, ((0, -len(step.features) % per_frame), (0, 0)), "edge")
            return input_rows(mels[:1], mels, float(mels.max()) - depth), Segment(len(mels) // per_frame)
        mels = np.concatenate([state.mels, step.features])
        frames = len(mels) // per_frame
        state.loudest = max(state.loudest, float(mels.max()))
        before = mels[:1] if state.before is None else state.before
        # A long step means that the machine is behind, so it leaves less to do again.
        late = max(0, len(step.features) // per_frame - PROMPT_STEP)
        tail = max(self.open_frames // 2, self.open_frames - 2 * late)
        segment = Segment(frames, state.committed, max(0, frames - tail), state.slot)
        if done := segment.commit * per_frame:
            state.before = mels[done - 1 : done]
        state.mels = mels[done:]
        state.committed += segment.commit
        return input_rows(before, mels[: frames * per_frame], state.loudest - depth), segment

    def forward(self, rows: Floats, segments: Sequence[Segment]) -> Sliced[list[Floats]]:
        """The last hidden state, the best tokens and the logits, valid until the runtime's next run."""
        config = self.config.encoder
        frames, total = sum(segment.frames for segment in segments), config.num_hidden_layers
        per_slice = total if frames <= 64 else 4 if frames <= 256 else 1
        for first in range(0, total, per_slice):
            if first:
                yield
            blocks = range(first, min(first + per_slice, total))
            outputs = self.runtime.run(blocks, partial(encoder.build, config=config, blocks=blocks), segments, rows)
            rows = outputs[0].copy()
        return outputs
