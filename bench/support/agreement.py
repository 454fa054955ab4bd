"""Runs clips on a model, whole or as live steps, and measures how far two such runs agree."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from earful.native.arrays import Floats
from earful.native.families.granite.model import Granite
from earful.native.model import Choices, CtcFrames, Model, Step, complete

FEWEST_TOKENS = 30
STEP_SAMPLES = 10_240

Scored = list[tuple[int, float]]  # tokens, each with its probability


class Agreement(NamedTuple):
    tokens: int
    different: int
    drift: float

    def within(self, share: float, drift: float) -> bool:
        return self.tokens >= FEWEST_TOKENS and self.different <= share * self.tokens and self.drift <= drift


def scored(output: Any) -> Scored:
    if isinstance(output, CtcFrames):
        return list(zip(output.tokens.tolist(), output.probabilities.tolist(), strict=True))
    return [(token.token, token.probability) for token in output.tokens]


def whole(model: Model, mels: Sequence[Floats], numbers: Sequence[int]) -> list[Scored]:
    return [scored(output) for output in complete(model.encode([Step(mels[n], last=True) for n in numbers]))]


def step_alike(cpu: Model, device: Model) -> None:
    """Granite's live steps do less on a CPU, which is no fault of the device."""
    if isinstance(cpu, Granite) and isinstance(device, Granite):
        cpu.tiers, cpu.drafts, device.drafts = device.tiers, False, False


def live(model: Model, mels: Sequence[Floats], numbers: Sequence[int]) -> list[Scored]:
    """Every step's output, joined. Streams start at different times and take steps of different lengths."""
    chunk = model.cadence(Choices()).chunk
    size = math.ceil(STEP_SAMPLES / chunk) * chunk // model.mel.hop
    pieces = {n: np.split(mels[n], range(step := size * (1 + n % 2), len(mels[n]) - size + 1, step)) for n in numbers}
    states, outputs = {n: model.open_state() for n in numbers}, {n: Scored() for n in numbers}
    for turn in range(2 + max(map(len, pieces.values()))):
        if due := [n for n in numbers if turn >= n % 3 and pieces[n]]:
            steps = [Step(pieces[n].pop(0), states[n], last=model.incremental and not pieces[n]) for n in due]
            for n, output in zip(due, complete(model.encode(steps)), strict=True):
                outputs[n] += scored(output)
    for state in states.values():
        model.close_state(state)
    return list(outputs.values())


def compare(ours: Sequence[Scored], theirs: Sequence[Scored], independent: bool) -> Agreement:
    """With `independent` tokens, as in CTC, one that differs does not end its clip."""
    changes, different = [], 0
    for one, other in zip(ours, theirs, strict=True):
        for (token, probability), (wanted, expected) in zip(one, other, strict=False):
            if token == wanted:
                changes.append(math.log(max(probability, 1e-30) / max(expected, 1e-30)))
                continue
            different += 1
            if not independent:
                break
        else:
            different += len(one) != len(other)
    return Agreement(len(changes) + different, different, math.sqrt(np.mean(np.square(changes or [math.inf]))))
