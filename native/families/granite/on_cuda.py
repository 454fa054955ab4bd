"""Granite on our CUDA back end: mels go to the card, and only each frame's best tokens come back."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from earful.native.arrays import Floats
from earful.native.backends import layers
from earful.native.backends.cuda.graph import CudaGraph
from earful.native.backends.cuda.memory import Rows
from earful.native.backends.cuda.runtime import Build, CudaRuntime, Outputs, groups
from earful.native.backends.graph import Segment, Slot, Tensor
from earful.native.backends.retry import undone_if_full
from earful.native.families.granite import encoder
from earful.native.families.granite.drafts import LONGEST_LAG, NOT_YET, Checked
from earful.native.families.granite.model import BEST, BEST_SPOKEN, LOGITS, Granite, ctc_frames
from earful.native.families.granite.tiers import Tier
from earful.native.model import CtcFrames, Sliced, Step

NO_ROWS = np.empty((0, 0), np.float32)

_Run = tuple[Hashable, Build, list[Segment]]


@dataclass
class CudaState:
    slot: Slot
    mels: Floats  # all that the lowest tier has not committed
    committed: Sequence[int]  # frames, in each tier
    checked: Checked = NOT_YET


class _Plan(NamedTuple):
    mels: list[Floats]  # in parts
    segments: list[Segment]  # in each tier, but for the top one if a draft will do
    rivals: bool


class CudaGranite(Granite):
    """After the blocks' state, a slot has what `levels` keeps, and then a ring of each upper tier's open input.

    The host does not wait for a draft, so a doubt brings in the upper half at the next step. That delays a word, so
    only a card under load makes drafts.
    """

    runtime: CudaRuntime

    def state_floats(self) -> int:
        return self._kept_offset(len(self.tiers)) // 2

    def open_state(self) -> CudaState:  # type: ignore[override]
        mels = np.empty((0, self.config.encoder.num_mel_bins), np.float32)
        return CudaState(self._pool.take(), mels, [0] * len(self.tiers))

    def encode(self, steps: Sequence[Step]) -> Sliced[list[CtcFrames]]:
        live = any(step.state for step in steps)
        tiers = self.tiers if live else [Tier(range(self.config.encoder.num_hidden_layers), 0)]
        with undone_if_full(step.state for step in steps):
            planned = [self._plan_tiers(step, tiers) for step in steps]
            order = sorted(range(len(steps)), key=lambda index: -len(planned[index].segments))  # drafts come last
            steps, plans = [steps[index] for index in order], [planned[index] for index in order]
            top = [plan.segments[-1] for plan in plans]
            best, spoken = (self.runtime.heap.rows(sum(segment.frames for segment in top), 3) for _ in range(2))
            logits: list[Floats] = []
            for some, frames in groups(top):
                logits += self._run_tiers(tiers, plans[some], best[frames], spoken[frames])
        fetched = yield from self.runtime.fetch_later(best, spoken)
        results = ctc_frames(steps, top, fetched[0], fetched[1], lambda index, _: logits[index])
        for index, (step, plan) in enumerate(zip(steps, plans, strict=True)):
            if len(plan.segments) < len(tiers):
                checked = step.state.checked = step.state.checked.after(results[index], self.vocabulary)
                if checked.doubt is not None:
                    results[index] = results[index]._replace(doubt=checked.doubt)
        return [results[index] for index in np.argsort(order).tolist()]

    def _plan_tiers(self, step: Step, tiers: Sequence[Tier]) -> _Plan:
        """Moves the step's state on."""
        state, mels, per_frame = step.state, step.features, self._mels_per_frame
        if state is None:
            missing = -len(mels) % per_frame
            whole = Segment((len(mels) + missing) // per_frame)
            return _Plan([mels, *[mels[-1:]] * missing], [whole] * len(tiers), step.rivals)
        mels, below, segments = np.concatenate([state.mels, mels]), state.committed[0], []
        end = below + len(mels) // per_frame
        if self.drafts and step.load and not state.checked.is_due(end, step.load):
            tiers = tiers[:-1]
        else:
            state.checked = Checked(end)
        for tier, position in zip(tiers, state.committed, strict=False):
            commit = max(0, end - position - tier.tail_under(step.load))
            segments.append(Segment(end - position, position, commit, state.slot, below - position))
            below = position
        state.committed = [*(segment.position + segment.commit for segment in segments), *state.committed[len(tiers) :]]
        state.mels = mels[segments[0].commit * per_frame :]
        return _Plan([mels[: segments[0].frames * per_frame]], segments, step.rivals)

    def _run_tiers(self, tiers: Sequence[Tier], plans: Sequence[_Plan], best: Rows, spoken: Rows) -> list[Floats]:
        """Fills `best` and `spoken`. Returns each plan's logits, which have no rows unless it needs rivals."""
        whole = [plan for plan in plans if len(plan.segments) == len(tiers)]
        drafts, top, rows = plans[len(whole) :], len(tiers) - 1, self.runtime.heap.rows
        runs = [
            self._run(level, tier.blocks, plans, drafts=bool(drafts) and level == top - 1)
            for level, tier in enumerate(tiers[:-1])
        ]
        upper = self._run(top, tiers[-1].blocks, whole)
        open_rows = [plan.segments[-1]._replace(commit=0, chunk=0) for plan in drafts]
        keep: _Run = "keep", partial(self._keep, level=top), open_rows
        for run in (*runs[1:], upper, keep):  # once a tier has written its state, it is too late to find the card full
            if runs and run[2]:
                self.runtime.reserve(*run)
        hidden = [rows(sum(one.frames for one in segments), self.config.encoder.hidden_size) for *_, segments in runs]
        values: list[list[Floats] | Rows] = [[part for plan in plans for part in plan.mels], *hidden]
        for run, given, kept in zip(runs, values, hidden, strict=False):
            outputs = self.runtime.run(*run, given, into={0: kept})
        split, logits = sum(plan.segments[-1].frames for plan in whole), []
        if drafts:
            first = sum(plan.segments[-2].frames for plan in whole)
            self.runtime.copy(
                (best[split:], outputs.there[BEST][first:]), (spoken[split:], outputs.there[BEST_SPOKEN][first:])
            )
            logits = self._logits(drafts, outputs, first)
            self.runtime.run(*keep, hidden[-1][first:])
            values[-1] = hidden[-1][:first]
        if whole:
            outputs = self.runtime.run(*upper, values[-1], into={BEST: best[:split], BEST_SPOKEN: spoken[:split]})
            logits = self._logits(whole, outputs, 0) + logits
        return logits

    def _run(self, level: int, blocks: range, plans: Sequence[_Plan], drafts: bool = False) -> _Run:
        build = partial(self._build, level=level, blocks=blocks, drafts=drafts)
        return (blocks, drafts), build, [plan.segments[level] for plan in plans]

    def _logits(self, plans: Sequence[_Plan], outputs: Outputs, end: int) -> list[Floats]:
        spans = [slice(end, end := end + plan.segments[-1].frames) for plan in plans]
        return [
            self.runtime.rows_of(outputs, LOGITS, span) if plan.rivals else NO_ROWS
            for plan, span in zip(plans, spans, strict=True)
        ]

    def _cells(self, level: int) -> int:
        """Rows in a tier's ring. The top one's also holds those that it has yet to see."""
        return self.tiers[level].tail + LONGEST_LAG * (level == len(self.tiers) - 1)

    def _kept_offset(self, level: int) -> int:
        """In bytes."""
        config = self.config.encoder
        offset, bins = 2 * super().state_floats(), config.num_mel_bins
        rings = 4 * config.hidden_size * sum(map(self._cells, range(1, level)))
        return offset + 16 * (bins // 4 + 1) + rings if level else offset

    def _build(self, graph: CudaGraph, level: int, blocks: range, drafts: bool) -> None:
        x = self._resume(graph, level) if level else layers.float_linear(graph, self._levels(graph), "input")
        encoder.build_from(graph, x, self.config.encoder, blocks, self.config.blank, drafts)

    def _keep(self, graph: CudaGraph, level: int) -> None:
        graph.output(self._resume(graph, level))

    def _levels(self, graph: CudaGraph) -> Tensor:
        bins, rate = self.config.encoder.num_mel_bins, self._mels_per_frame
        fields = {"input": graph.input(bins, rate).handle.form(False)}
        graph.launch("loudest", 1, output=(loudest := graph.buffer(1, narrow=False)), count=bins * rate, **fields)
        fields |= {"depth": self.config.features.logmel_floor_db, "loudest": loudest, "rate": rate, "bins": bins}
        output, x = graph.new(4 * bins, rate // 2, narrow=False)
        graph.launch("levels", 1, output=output, state_offset=graph.state(self._kept_offset(0), 4 * bins + 4), **fields)
        return x

    def _resume(self, graph: CudaGraph, level: int) -> Tensor:
        width, cells = self.config.encoder.hidden_size, self._cells(level)
        layers.require(width % 8 == 0, f"the width {width} is not a multiple of 8")
        fields = {"input": graph.input(width).handle.form(False), "width": width, "cells": cells}
        fields["state_offset"] = graph.state(self._kept_offset(level), 4 * width * cells)
        output, x = graph.new(width, 1, narrow=False)
        for kernel in ("resume", "suspend"):
            graph.launch(kernel, 1, output=output, **fields)
        return x
