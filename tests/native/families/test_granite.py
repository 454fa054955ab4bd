import numpy as np
import pytest

from bench.support.references.granite import compare
from bench.support.torch_reference import load_reference
from earful.native.backends.cpu import kernels
from earful.native.families.granite import drafts
from earful.native.model import Step, complete
from earful.native.store import catalog
from earful.stages.encoders.frontend import MelStream
from tests.support.speech import FOX, TRAIN, join

AUDIO = join(FOX, 0.3, TRAIN)


@pytest.fixture(params=kernels.available())
def tiny(request, tiny_checkpoint, empty_cache, monkeypatch):
    monkeypatch.setenv("EARFUL_KERNELS", request.param)
    return catalog.load(str(tiny_checkpoint))


def mels(model, audio):
    return MelStream(model.mel, 0).push(audio).values


def test_agrees_with_transformers(tiny, tiny_checkpoint):
    result = compare(tiny, *load_reference(str(tiny_checkpoint)), AUDIO)
    assert result.feature_error < 2e-3
    assert result.encoder_error < 0.04
    assert len(set(result.reference_tokens)) > 10
    assert result.regret < 0.005  # tokens differ only at near ties, whose number varies with the CPU


def test_a_batch_gives_exactly_what_its_turns_give_alone(tiny):
    steps = [Step(mels(tiny, audio)) for audio in (AUDIO, AUDIO[:2000], np.tile(AUDIO, 4), AUDIO[9000:40000])]
    for step, batched in zip(steps, complete(tiny.encode(steps)), strict=True):
        (alone,) = complete(tiny.encode([step]))
        assert np.array_equal(alone.tokens, batched.tokens)
        assert np.array_equal(alone.probabilities, batched.probabilities)


def test_a_long_pass_survives_other_work_between_its_slices(tiny):
    long, short = Step(mels(tiny, np.tile(AUDIO, 4))), Step(mels(tiny, AUDIO[:9000]))
    slices = 0

    def interrupted():
        nonlocal slices
        work = tiny.encode([long])
        while True:
            try:
                next(work)
            except StopIteration as done:
                return done.value[0]
            slices += 1
            complete(tiny.encode([short]))

    assert np.array_equal(interrupted().probabilities, complete(tiny.encode([long]))[0].probabilities)
    assert slices == 3


@pytest.mark.parametrize("seed", range(3))
def test_live_steps_give_the_same_in_a_batch_as_alone(tiny, seed):
    """With steps of any length, some of which end with a draft, and beside a whole turn."""
    features, random = mels(tiny, np.tile(AUDIO, 2)), np.random.default_rng(seed)
    cuts = [np.cumsum([0, *random.integers(8, 120, 8)]) for _ in range(2)]
    states = [[tiny.open_state() for _ in cuts] for _ in range(2)]
    for turn in range(8):
        pieces = [features[cut[turn] : cut[turn + 1]] for cut in cuts]
        alone = [complete(tiny.encode([step]))[0] for step in map(Step, pieces, states[0])]
        batched = complete(tiny.encode([Step(features[:100]), *map(Step, pieces, states[1])]))[1:]
        for one, other, cut in zip(alone, batched, cuts, strict=True):
            assert one.first == other.first and np.array_equal(one.probabilities, other.probabilities)
            assert one.first + len(one.tokens) == cut[turn + 1] // 8
    assert len(tiny.tiers) == 2 and alone[0].first > 0


def test_live_steps_do_bounded_work_and_match_one_pass(tiny):
    features = mels(tiny, np.tile(AUDIO, 2))[:1040]
    features[0, 0] = features.max()  # so that the running maximum is the turn's from the start
    tiny.tiers = [tier._replace(tail=48 + 48 * level) for level, tier in enumerate(tiny.tiers)]  # some attention blocks
    state, tokens, tiny.drafts = tiny.open_state(), [], False
    for start in range(0, len(features), 20):
        (frames,) = complete(tiny.encode([Step(features[start : start + 20], state)]))
        tokens[frames.first :] = frames.tokens
        assert len(frames.tokens) <= tiny.tiers[-1].tail + 3
    assert frames.first > 24
    assert (np.array(tokens) == complete(tiny.encode([Step(features)]))[0].tokens).mean() > 0.95


@pytest.mark.parametrize("load", [0, 1])
def test_drafts_change_nothing_that_the_upper_half_gives(tiny, load, monkeypatch):
    """With no doubt it runs only when it lags, and then gives what it would have after running at every step."""
    monkeypatch.setattr(drafts, "first_doubt", lambda *_: None)
    features = mels(tiny, np.tile(AUDIO, 2))[:1040]
    tiny.tiers = [tiny.tiers[0], tiny.tiers[1]._replace(tail=400)]  # so that it commits nothing
    runs = []
    for tiny.drafts in (True, False):
        state = tiny.open_state()
        steps = [Step(features[at : at + 32], state, load=load) for at in range(0, 1024, 32)]
        runs.append([complete(tiny.encode([step]))[0] for step in steps])
    same = [np.array_equal(one.probabilities, other.probabilities) for one, other in zip(*runs, strict=True)]
    assert same == [(step + 1) * 4 % drafts.LONGEST_LAG == 0 for step in range(32)]
