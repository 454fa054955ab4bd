"""Runs Granite over whole turns, and live with cached state and an open tail."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from earful.native.arrays import Floats, Scratch
from earful.native.granite import encoder
from earful.native.granite.config import Config
from earful.native.granite.features import mel_settings, write_input
from earful.native.graph import Runtime, Segment, Slot
from earful.native.model import Cadence, Choices, CtcFrames, Model, Sliced, Step
from earful.native.retry import undone_if_full
from earful.native.rivals import rivals
from earful.native.vocabulary import Vocabulary

PROMPT_STEP = 4  # frames
BEST, LOGITS = 1, 2  # among the encoder's outputs


@dataclass
class LiveState:
    slot: Slot  # keys, values and convolution inputs of the committed frames
    mels: Floats  # all that is not committed
    before: Floats | None = None  # the last committed mel frame
    committed: int = 0
    loudest: float = -math.inf


class _Plan(NamedTuple):
    before: Floats
    mels: Floats
    floor: float
    segment: Segment


class Granite(Model):
    decoder = "ctc"
    token_lag = 640
    padding = 5120
    # The model was not trained to stream: its output for a frame settles about 2 s later.
    open_frames = 24

    def __init__(self, config: Config, tokenizer: str, runtime: Runtime) -> None:
        self.config, self.runtime = config, runtime
        self.mel = mel_settings(self.config)
        self.vocabulary = Vocabulary(tokenizer, self.config.blank)
        self._mels_per_frame = 2 * self.config.encoder.rate(0)
        self.frame_samples = self._mels_per_frame * self.mel.hop
        self.offers: Mapping[str, Collection[object]] = {}
        self._input = Scratch()
        self._pool = runtime.pool(self.config.encoder.num_hidden_layers * encoder.block_state(self.config.encoder))

    def cadence(self, choices: Choices) -> Cadence:
        return Cadence(self.frame_samples)

    def open_state(self) -> LiveState:
        return LiveState(self._pool.take(), np.empty((0, self.config.encoder.num_mel_bins), np.float32))

    def close_state(self, state: LiveState) -> None:
        self._pool.give(state.slot)

    def encode(self, steps: Sequence[Step]) -> Sliced[list[CtcFrames]]:
        with undone_if_full(step.state for step in steps):
            rows, segments = self.prepare(steps)
            outputs = yield from self.forward(rows, segments)
        best = outputs[BEST]
        tokens, probabilities, end, results = best[:, 0].astype(np.int64), best[:, 2].copy(), 0, []
        for step, segment in zip(steps, segments, strict=True):
            own = slice(end, end := end + segment.frames)
            others = rivals(self.runtime.rows_of(outputs, LOGITS, own), tokens[own]) if step.rivals else ()
            results.append(CtcFrames(segment.position, tokens[own], probabilities[own], others))
        return results

    def prepare(self, steps: Sequence[Step]) -> tuple[Floats, list[Segment]]:
        """The encoder's input, valid until the next call. Moves live states on to where the steps will leave them."""
        plans, end = [self._plan(step) for step in steps], 0
        rows = self._input.rows(sum(len(plan.mels) for plan in plans) // 2, 4 * self.config.encoder.num_mel_bins)
        for before, mels, floor, _ in plans:
            write_input(before, mels, floor, rows[end : (end := end + len(mels) // 2)])
        return rows, [plan.segment for plan in plans]

    def _plan(self, step: Step) -> _Plan:
        state: LiveState | None = step.state
        per_frame, depth = self._mels_per_frame, self.config.features.logmel_floor_db
        if state is None:
            mels, missing = step.features, -len(step.features) % per_frame
            mels = np.concatenate([mels, *[mels[-1:]] * missing]) if missing else mels
            return _Plan(mels[:1], mels, float(mels.max()) - depth, Segment(len(mels) // per_frame))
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
        return _Plan(before, mels[: frames * per_frame], state.loudest - depth, segment)

    def forward(self, rows: Floats, segments: Sequence[Segment]) -> Sliced[Sequence[Floats]]:
        """The last hidden state, the best tokens and the logits, valid until the runtime's next run."""
        config = self.config.encoder
        frames, total = sum(segment.frames for segment in segments), config.num_hidden_layers
        per_slice = total if frames <= 64 or self.runtime.stock else 4 if frames <= 256 else 1
        for first in range(0, total, per_slice):
            blocks = range(first, min(first + per_slice, total))
            outputs = self.runtime.run(blocks, partial(encoder.build, config=config, blocks=blocks), segments, rows)
            if blocks.stop < total:
                rows = outputs[0].copy()
                yield
        return outputs
