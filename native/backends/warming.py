"""Readies a model on a GPU for a crowd, and measures what a crowd costs it."""

import math
import time
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from earful.native.arrays import Floats
from earful.native.errors import DeviceMemoryError
from earful.native.model import CROWD_LOAD, SAMPLE_RATE, Choices, Model, Step, complete

TURN_SECONDS, STEP_SECONDS = 8, 0.4
TURNS, STREAMS = 64, 256  # in a trial, at most
FEWEST = 4  # streams
LONG_TRIAL = 0.1  # seconds, after which no larger one is made
YOUNG_STEPS, TIMED_STEPS = 10, 4  # until a turn is as old as most, and after that


class Costs(NamedTuple):
    """In full batches, with the host's part."""

    turn: float  # seconds of work for each second of a whole turn
    step: float  # and for each second of a live stream, in steps of STEP_SECONDS
    states: float  # that the device's memory has room for


def _seconds(model: Model, batches: list[list[Step]]) -> float:
    """Each batch is begun before the last is finished, as when processes share the model."""
    start, works = time.perf_counter(), [model.encode(steps) for steps in batches]
    next(works[0], None)
    for earlier, work in pairwise(works):
        next(work, None)
        complete(earlier)
    complete(works[-1])
    return time.perf_counter() - start


def _turn_cost(model: Model, mels: Floats) -> float:
    step, count, cost = Step(mels[: TURN_SECONDS * SAMPLE_RATE // model.mel.hop], last=True), 1, math.inf
    with suppress(DeviceMemoryError):
        while count <= TURNS:
            seconds = min(_seconds(model, [[step] * count] * repeats) / repeats for repeats in (1, 2))
            cost, count = seconds / count / TURN_SECONDS, count * 8 if seconds < LONG_TRIAL else TURNS + 1
    return cost


def _step_cost(model: Model, mels: Floats) -> float:
    chunk = model.cadence(Choices()).chunk
    samples, count, cost = max(1, round(STEP_SECONDS * SAMPLE_RATE / chunk)) * chunk, FEWEST, math.inf
    size = samples // model.mel.hop
    pieces = [mels.take(range(at * size, (at + 1) * size), 0, mode="wrap") for at in range(YOUNG_STEPS + TIMED_STEPS)]
    with suppress(DeviceMemoryError):
        while count <= STREAMS and (count == FEWEST or 4 * count < model.runtime.room_for_states()):
            states = [model.open_state() for _ in range(count)]
            try:
                steps = [Step(piece, load=CROWD_LOAD if at else 0) for at, piece in enumerate(pieces)]
                halves = [[step._replace(state=own) for own in states[half::2]] for step in steps for half in (0, 1)]
                _seconds(model, halves[: 2 * YOUNG_STEPS])
                trials = range(2 * YOUNG_STEPS, len(halves), TIMED_STEPS)
                seconds = 2 * min(_seconds(model, halves[at : at + TIMED_STEPS]) for at in trials) / TIMED_STEPS
            finally:
                for state in states:
                    model.close_state(state)
            cost, count = (
                seconds / count / samples * SAMPLE_RATE,
                count * 8 if seconds < LONG_TRIAL / 4 else STREAMS + 1,
            )
    return cost


def warm_up(model: Model, speech: Floats, live: bool) -> Costs:
    """On the mels of TURN_SECONDS or more. Whatever it does not measure is infinite."""
    turn, step = 0 if model.continuous else _turn_cost(model, speech), _step_cost(model, speech) if live else math.inf
    model.runtime.anticipate()
    return Costs(turn, step, model.runtime.room_for_states())
