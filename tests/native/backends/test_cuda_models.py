"""Whole models on the CUDA back end, against our CPU kernels in float32. See cuda_on_cpu.py for where they run."""

import math

import ml_dtypes
import numpy as np
import pytest

from bench.support.agreement import compare, live, scored, step_alike, whole
from earful.native.backends import warming
from earful.native.backends.cpu.runtime import CpuRuntime
from earful.native.backends.cuda import runtime
from earful.native.backends.cuda.card import copy, wait
from earful.native.errors import DeviceMemoryError
from earful.native.families.granite import drafts
from earful.native.model import CROWD_LOAD, Step, complete
from earful.native.store import catalog
from tests.support.conformers import (
    FAMILIES,
    clips,
)
from tests.support.cuda_on_cpu import cuda_runtime


@pytest.fixture
def load(folders, tmp_path_factory, monkeypatch):
    def load(family, cuda=True):
        def runtime_for(gpu, chosen, threads, weights):
            for name in (name for name in weights if name.endswith(".kind")):  # both get the matrices that a card holds
                matrix = weights[name.replace(".kind", ".weight")].view(np.float32)
                matrix[:] = matrix.astype(ml_dtypes.bfloat16)
            return cuda_runtime(weights) if cuda else CpuRuntime(chosen, threads, weights)

        with monkeypatch.context() as patch:
            patch.setattr(catalog, "open_runtime", runtime_for)
            return catalog.load(str(folders[family]), device="cpu", threads=1, precision="f32")

    monkeypatch.setattr(catalog, "cache_folder", lambda: tmp_path_factory.getbasetemp() / "devices")
    return load


def check_and_share_rows(cpu, card):
    """Compares the encoders, and then gives both searches the CPU's rows.

    A random transducer has so many near ties that the encoder's rounding would end the comparison in a few tokens.
    """
    seen, on_cpu, on_card, runtime = [], cpu.search.chunk, card.search.chunk, card.runtime

    def chunk(states, rows, segments):
        (found,), expected = runtime.fetch(rows), seen.pop(0)
        assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)
        runtime.card.perform([copy(runtime.card, rows.address, expected.ctypes.data, rows.nbytes), wait(runtime.card)])
        return on_card(states, rows, segments)

    cpu.search.chunk = lambda states, rows, segments: seen.append(rows.copy()) or on_cpu(states, rows, segments)
    card.search.chunk = chunk


@pytest.mark.parametrize(
    ("family", "way"), [*((family, whole) for family in FAMILIES), ("granite", live), ("nemotron", live)]
)
def test_it_agrees_with_the_cpu(family, way, load, monkeypatch):
    """A near tie may go either way, and a transducer's clip then counts only that far."""
    monkeypatch.setattr(runtime, "FIRST_GROUP", 30)  # so that these few clips fall into several groups
    cpu, card = load(family, cuda=False), load(family)
    step_alike(cpu, card)
    mels = [clip[: len(clip) - odd] for odd, clip in enumerate(clips(cpu))]
    if family != "granite":
        check_and_share_rows(cpu, card)
    expected, found = (way(model, mels, range(4)) for model in (cpu, card))
    agreement = compare(found, expected, family == "granite")
    assert len({token for clip in expected for token, _ in clip}) >= 3
    assert agreement.tokens > 20 and agreement.different <= 0.1 * agreement.tokens
    pairs = [pair for both in zip(found, expected, strict=True) for pair in zip(*both, strict=False)]
    assert np.median([abs(np.log(one[1] / other[1])) for one, other in pairs if one[0] == other[0]]) < 0.02
    card.runtime.close()
    assert card.runtime.heap.used == 0


def test_granite_gives_rivals_and_spoken_tokens_to_a_turn_among_live_steps(load):
    results = []
    for model in (load("granite"), load("granite", cuda=False)):
        first, second = clips(model)[1:3]
        state = model.open_state()
        complete(model.encode([Step(first[:120], state)]))
        plain, asked = complete(model.encode([Step(first[120:], state), Step(second, rivals=True)]))
        assert not plain.rivals and [frame[0] for frame in asked.rivals] == [(token, 0) for token in asked.tokens]
        assert model.vocabulary.blank not in asked.spoken
        results.append([[frame[1][1] for frame in asked.rivals], np.log(asked.chances)])
    np.testing.assert_allclose(*results, atol=0.15)


def test_granites_drafts_agree_with_the_cpu_among_other_steps(load, monkeypatch):
    """With no doubts, both run the upper half at the same steps. Streams differ in pace, so batches hold both kinds."""
    monkeypatch.setattr(drafts, "first_doubt", lambda *_: None)
    results = []
    for model in (load("granite"), load("granite", cuda=False)):
        mels, states, outputs = np.concatenate(clips(model)), [model.open_state() for _ in "12"], []
        for turn in range(8):
            steps = [
                Step(mels[turn * n :][:n], own, rivals=True, load=1) for n, own in zip((64, 120), states, strict=True)
            ]
            outputs += complete(model.encode(steps + [Step(mels[:40], rivals=True)] * (turn == 2)))
        assert all([frame[0][0] for frame in one.rivals] == one.tokens.tolist() for one in outputs)
        results.append(outputs)
    assert [(one.first, len(one.tokens)) for one in results[0]] == [(one.first, len(one.tokens)) for one in results[1]]
    assert {len(one.tokens) > drafts.LONGEST_LAG for one in results[0]} == {True, False}
    for found, expected in zip(*results, strict=True):
        assert np.median(np.abs(np.log(found.probabilities / expected.probabilities))) < 0.02


def test_a_doubt_on_the_card_holds_words_until_the_next_step_checks_them(load, monkeypatch):
    monkeypatch.setattr(drafts, "first_doubt", lambda draft, _: draft.first + 1)
    model = load("granite")
    state, mels = model.open_state(), clips(model)[0]
    steps = [Step(mels[at : at + 40], state, load=CROWD_LOAD) for at in range(0, 160, 40)]
    outputs = [complete(model.encode([step]))[0] for step in steps]
    assert [output.doubt for output in outputs] == [1, None, outputs[2].first + 1, None]


def test_granites_batches_give_the_same_when_each_begins_before_the_last_is_finished(load):
    model, results = load("granite"), []
    for overlapping in (False, True):
        mels, states = clips(model), [model.open_state() for _ in "12"]
        works = [model.encode([Step(mels[n][:64], states[n]), Step(mels[2 + n][:40])]) for n in (0, 1)]
        for work in works if overlapping else ():
            next(work)
        results.append([scored(output) for work in works for output in complete(work)])
    assert results[0] == results[1] and results[0][:2] != results[0][2:]


@pytest.mark.parametrize("family", ["granite", "nemotron"])
def test_warming_up_finds_costs_within_a_small_card_and_leaves_its_room_free(family, load, monkeypatch):
    monkeypatch.setattr(warming, "TURNS", 1)
    monkeypatch.setattr(warming, "TURN_SECONDS", 1)
    monkeypatch.setattr(warming, "YOUNG_STEPS", 1)
    monkeypatch.setenv("EARFUL_GPU_MEMORY", "12")
    model = load(family)
    costs = warming.warm_up(model, mels := clips(model)[0], live=True)
    assert all(0 < cost < math.inf for cost in costs) and costs.states >= warming.FEWEST
    states = [model.open_state() for _ in range(warming.FEWEST)]
    assert len(complete(model.encode([Step(mels[:32], state) for state in states]))) == len(states)


@pytest.mark.parametrize("family", FAMILIES)
def test_steps_that_find_the_card_full_can_be_run_again(family, load):
    results = []
    for crowded in (False, True):
        model = load(family)
        mels, state, heap = clips(model)[0], model.open_state(), model.runtime.heap
        steps = [Step(part, state) for part in (mels[:160], mels[160:224])]
        outputs = complete(model.encode(steps[:1]))
        if crowded:
            heap.limit = heap.used + (1 << 20)
            with pytest.raises(DeviceMemoryError, match="raise EARFUL_GPU_MEMORY"):
                complete(model.encode([steps[1], *(Step(mels, model.open_state()) for _ in range(15))]))
            heap.limit = None
        results.append([scored(one) for one in outputs + complete(model.encode(steps[1:]))])
    assert results[0] == results[1] and results[0][1]
