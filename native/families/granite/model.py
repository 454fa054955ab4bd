"""Runs Granite over whole turns, and live with cached state and an open tail."""

import math
import time
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from earful.native.arrays import Floats, Scratch
from earful.native.backends.graph import Runtime, Segment, Slot
from earful.native.backends.retry import undone_if_full
from earful.native.backends.thrift import Thrift
from earful.native.families.granite import encoder
from earful.native.families.granite.config import Config
from earful.native.families.granite.drafts import CHECKED_SHARE, NOT_YET, Checked
from earful.native.families.granite.features import mel_settings, write_input
from earful.native.families.granite.tiers import Progress, tiers
from earful.native.families.rivals import rivals
from earful.native.model import CtcFrames, Model, Sliced, Step
from earful.native.text.languages import GRANITE_LANGUAGES
from earful.native.text.vocabulary import Vocabulary

BEST, BEST_SPOKEN, LOGITS = 1, 2, 3  # among the encoder's outputs
CPU_STEP = 0.24  # seconds. However short, a step reads half of the weights.


@dataclass
class LiveState:
    slot: Slot  # keys, values and convolution inputs of the committed frames
    mels: Floats  # all that the lowest tier has not committed
    progress: tuple[Progress, ...]  # of each tier
    before: Floats | None = None  # the last committed mel frame
    loudest: float = -math.inf
    checked: Checked = NOT_YET


class _Plan(NamedTuple):
    before: Floats
    mels: Floats
    floor: float
    segment: Segment


def ctc_frames(
    steps: Sequence[Step],
    segments: Sequence[Segment],
    best: Floats,
    best_spoken: Floats,
    logits: Callable[[int, slice], Floats],
) -> list[CtcFrames]:
    """Each step's share of the encoder's outputs. `logits` takes a step's number and its rows."""
    tokens, spoken = (rows[:, 0].astype(np.int64) for rows in (best, best_spoken))
    probabilities, chances = (rows[:, 2].copy() for rows in (best, best_spoken))
    end, results = 0, []
    for index, (step, segment) in enumerate(zip(steps, segments, strict=True)):
        own = slice(end, end := end + segment.frames)
        others = rivals(logits(index, own), tokens[own]) if step.rivals else ()
        results.append(CtcFrames(segment.position, tokens[own], probabilities[own], spoken[own], chances[own], others))
    return results


class Granite(Model):
    def __init__(self, config: Config, tokenizer: str, runtime: Runtime) -> None:
        self.config, self.runtime = config, runtime
        self._mels_per_frame = 2 * config.encoder.rate(0)
        self.tiers = tiers(config.encoder, through_host=runtime.remote and not runtime.resident)
        self.drafts = self.tiers[-1].blocks.start == config.encoder.lower_half
        repeated = [float(tier.tail_under(1) * len(tier.blocks)) for tier in self.tiers]
        repeated[-1] *= CHECKED_SHARE if self.drafts else 1
        super().__init__(
            mel=mel_settings(config),
            vocabulary=Vocabulary(tokenizer, config.blank),
            frame_samples=self._mels_per_frame * config.features.hop_length,
            token_lag=640,
            padding=5120,
            usual_step=Model.usual_step if runtime.remote else CPU_STEP,
            open_frames=math.ceil(sum(repeated) / config.encoder.num_hidden_layers),
            languages=GRANITE_LANGUAGES,
            gives_rivals=True,
        )
        self._input, self._thrift = Scratch(), Thrift(runtime.threads)
        self._pool = runtime.pool(self.state_floats(), narrow=True)

    def state_floats(self) -> int:
        return self.config.encoder.num_hidden_layers * encoder.block_state(self.config.encoder)

    def open_state(self) -> LiveState:
        mels = np.empty((0, self.config.encoder.num_mel_bins), np.float32)
        return LiveState(self._pool.take(), mels, (Progress(),) * len(self.tiers))

    def close_state(self, state: LiveState) -> None:
        self._pool.give(state.slot)

    def encode(self, steps: Sequence[Step]) -> Sliced[list[CtcFrames]]:
        results: dict[int, CtcFrames] = {}
        drafts = self.drafts and any(step.state for step in steps)
        alone = drafts and len(steps) == 1 and not steps[0].load
        threads, start = self._thrift.threads if alone else None, time.perf_counter()
        with undone_if_full(step.state for step in steps):
            rows, segments = self.prepare(steps)
            for level, tier in enumerate(self.tiers[:-1], 1):
                drafting = drafts and level == len(self.tiers) - 1
                outputs = yield from self.forward(rows, segments, tier.blocks, drafting, threads)
                if drafting:
                    results = self._good_enough(steps, self._frames(steps, segments, outputs))
                rows, segments = self._climb(level, steps, segments, outputs[0], results.keys())
            if alone:
                self._thrift.note(time.perf_counter() - start)
            if rest := {index: step for index, step in enumerate(steps) if index not in results}:
                outputs = yield from self.forward(rows, segments, self.tiers[-1].blocks, threads=threads)
                results |= zip(rest, self._frames(list(rest.values()), segments, outputs), strict=True)
        return [results[index] for index in range(len(steps))]

    def _frames(self, steps: Sequence[Step], segments: Sequence[Segment], outputs: Sequence[Floats]) -> list[CtcFrames]:
        best, spoken = outputs[BEST], outputs[BEST_SPOKEN]
        return ctc_frames(steps, segments, best, spoken, lambda _, own: self.runtime.rows_of(outputs, LOGITS, own))

    def _good_enough(self, steps: Sequence[Step], drafts: Sequence[CtcFrames]) -> dict[int, CtcFrames]:
        """The drafts of the live steps that can do without the upper half, by each step's number."""
        kept = {}
        for index, (step, draft) in enumerate(zip(steps, drafts, strict=True)):
            if state := step.state:
                state.checked, end = state.checked.after(draft, self.vocabulary), draft.first + len(draft.tokens)
                if state.checked.is_due(end, step.load):
                    state.checked = Checked(end)
                else:
                    kept[index] = draft._replace(doubt=state.checked.doubt)
        return kept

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
        state.loudest = max(state.loudest, float(mels.max()))
        before = mels[:1] if state.before is None else state.before
        segment = self._segment(step, 0, len(mels) // per_frame)
        if done := segment.commit * per_frame:
            state.before = mels[done - 1 : done]
        state.mels = mels[done:]
        state.progress = (Progress(segment.position + segment.commit), *state.progress[1:])
        return _Plan(before, mels[: segment.frames * per_frame], state.loudest - depth, segment)

    def _segment(self, step: Step, level: int, frames: int) -> Segment:
        tail = self.tiers[level].tail_under(step.load)
        return Segment(frames, step.state.progress[level].committed, max(0, frames - tail), step.state.slot)

    def _climb(
        self, level: int, steps: Sequence[Step], below: Sequence[Segment], hidden: Floats, staying: Container[int]
    ) -> tuple[Floats, list[Segment]]:
        """A tier's input: for each live step, the rows that it kept from earlier ones, and then the new.

        The steps whose numbers are in `staying` only keep their rows for later.
        """
        parts, segments, end = [hidden[:0]], [], 0
        for index, (step, segment) in enumerate(zip(steps, below, strict=True)):
            rows = hidden[end : (end := end + segment.frames)]
            if state := step.state:
                rows, still_open = np.concatenate([*state.progress[level].kept, rows]), segment.frames - segment.commit
                segment = self._segment(step, level, 0 if index in staying else len(rows))
                progress = Progress(segment.position + segment.commit, [rows[segment.commit : len(rows) - still_open]])
                state.progress = (*state.progress[:level], progress, *state.progress[level + 1 :])
            if index not in staying:
                parts.append(rows)
                segments.append(segment)
        return np.concatenate(parts), segments

    def forward(
        self, rows: Floats, segments: Sequence[Segment], blocks: range, drafts: bool = False, threads: int | None = None
    ) -> Sliced[Sequence[Floats]]:
        """What encoder.build outputs, valid until the runtime's next run."""
        frames = sum(segment.frames for segment in segments)
        in_slices = frames > 64 and not self.runtime.remote
        per_slice = len(blocks) if not in_slices else 4 if frames <= 256 else 1
        for first in blocks[::per_slice]:
            if first and in_slices:
                yield
            some = range(first, min(first + per_slice, blocks.stop))
            reads = drafts and some.stop == blocks.stop
            build = partial(
                encoder.build, config=self.config.encoder, blocks=some, blank=self.config.blank, drafts=reads
            )
            self.runtime.use_threads(threads or self.runtime.threads)
            outputs = self.runtime.run((some, reads), build, segments, rows)
            if some.stop < blocks.stop:
                rows = outputs[0].copy()
        return outputs
