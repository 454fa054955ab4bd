"""When a draft is good enough, with the published weights."""

from itertools import groupby

import jiwer
import numpy as np
import pytest

from earful.native.families.granite.drafts import LOADED_LAG, LONGEST_LAG, Checked, first_doubt
from earful.native.model import CtcFrames, Step, complete
from earful.native.store import catalog
from earful.pipeline.api.sample import sample_audio
from earful.stages.encoders.frontend import MelStream


@pytest.fixture(scope="module")
def model():
    return catalog.load("granite", device="cpu")


def draft_of(model, *frames):
    """Each frame is a word's first token and its chance. Below a half, the blank wins."""
    spoken = np.array([model.vocabulary.tokens(text)[-1 if text == "." else 0] for text, _ in frames])
    chances = np.array([chance for _, chance in frames], np.float32)
    tokens = np.where(chances > 0.5, spoken, model.vocabulary.blank)
    return CtcFrames(100, tokens, np.maximum(chances, 1 - chances), spoken, chances)


@pytest.mark.parametrize(
    ("frames", "doubt"),
    [
        ([("the", 1), ("car", 0.95), ("was", 1)], None),
        ([("the", 1), ("car", 0.7), ("was", 1)], 101),
        ([("the", 1), ("car", 0.4), ("was", 1)], 101),  # a word that it nearly wrote
        ([("the", 1), ("car", 0.1), ("was", 1)], None),
        ([("the", 1), ("car", 0.6), ("car", 0.95), ("was", 1)], None),  # only its time is in doubt
        ([("the", 1), ("car", 0.6), ("the", 0), ("car", 0.95), ("was", 1)], 101),
        ([("the", 1), ("car", 1), ("was", 0.6)], None),  # the last word may be half spoken
        ([("the", 1), ("car", 0.7), ("was", 0.3)], None),
        ([("the", 1), (".", 0.6), ("was", 1)], None),
    ],
)
def test_the_first_doubt(model, frames, doubt):
    assert first_doubt(draft_of(model, *frames), model.vocabulary) == doubt


def test_a_doubt_waits_only_under_load():
    assert Checked(10, doubt=12).is_due(14, load=0) and not Checked(10, doubt=12).is_due(14, load=1)
    assert Checked(10, doubt=12).is_due(10 + LOADED_LAG, load=1)
    assert not Checked(10).is_due(9 + LONGEST_LAG, load=0) and Checked(10).is_due(10 + LONGEST_LAG, load=1)


def test_most_steps_of_clear_speech_end_with_a_draft_and_the_words_are_those_of_one_pass(model):
    mels, state = MelStream(model.mel, 0).push(sample_audio()).values, model.open_state()
    starts, tokens, drafts = range(0, len(mels) - 32, 32), [], 0
    for at in starts:
        (frames,) = complete(model.encode([Step(mels[at : at + 32], state)]))
        tokens[frames.first :] = frames.tokens.tolist()
        drafts += state.checked.until < len(tokens)
    assert len(starts) / 2 < drafts < len(starts)
    whole = complete(model.encode([Step(mels)]))[0].tokens.tolist()
    live, final = (model.vocabulary.text([token for token, _ in groupby(each)]).lower() for each in (tokens, whole))
    assert jiwer.cer(final, live) < 0.05
