"""Which live words are sent, as their times drift."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earful.stages.messages import TimedWord
from earful.stages.turns.settle import Settler, words_after


def spoken(texts, drift=0):
    return [TimedWord(text, 5000 * i + drift, 5000 * i + 4000 + drift, 1) for i, text in enumerate(texts)]


sentences = st.lists(st.sampled_from(["the", "car", "wash", "a", "that"]), min_size=1, max_size=25)


@given(sentences, st.randoms(use_true_random=False))
def test_drifting_times_never_lose_or_double_a_word(texts, random):
    settler = Settler()
    for heard in range(1, len(texts) + 1):
        for audio in (5000 * heard, 5000 * heard + 2500):
            settler.update(spoken(texts[:heard], random.randint(-1200, 1200))[-12:], audio)
    assert [word.text for word in settler.sent + settler.unsent(spoken(texts))] == texts
    assert len(settler.sent) >= len(texts) - 3


def test_a_revised_word_keeps_its_place():
    sent = spoken(["to", "morrow", "will"])
    later = [TimedWord("Tomorrow", 0, 9000, 1), *spoken(["", "", "we'll", "be", "cold"])[2:]]
    assert [word.text for word in words_after(sent, later)] == ["be", "cold"]


@pytest.mark.parametrize("drift", [-0.5, 0.3, 0.55, 0.8, 1.1])
@pytest.mark.parametrize("count", [4, 5, 6])
def test_a_phrase_that_drifts_as_a_whole_is_neither_doubled_nor_lost(drift, count):
    texts = ["a", "small", "boat", "was", "waiting", "by", "the", "river"]
    sent, later = (
        [TimedWord(text, start + 2400 * at, start + 2400 * (at + 1), 1) for at, text in enumerate(texts)]
        for start in (16_000, round(16_000 * (1 + drift)))
    )
    assert words_after(sent[:count], [TimedWord("Then", 0, 2400, 1), *later]) == later[count:]


@pytest.mark.parametrize(("chance", "calibrated", "steps"), [(1, True, 2), (0.7, True, 4), (1, False, 3)])
def test_a_sure_word_settles_sooner_than_a_doubtful_one(chance, calibrated, steps):
    settler, words = Settler(), [TimedWord("a", 0, 2000, chance), TimedWord("car", 2000, 4000, 1)]
    settled = [settler.update(words, 4000 + 1600 * step, calibrated=calibrated)[0] for step in range(6)]
    assert settled == [words[:1] if step == steps else [] for step in range(6)]
