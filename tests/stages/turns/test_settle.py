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


@pytest.mark.parametrize(
    ("chances", "calibrated", "settled"),
    [((1, 1, 1), True, 2), ((1, 1, 0.7), True, 1), ((0.7, 1, 1), True, 0), ((1, 1, 1), False, 0)],
)
def test_a_sure_word_before_a_sure_one_settles_at_first_sight(chances, calibrated, settled):
    words = [TimedWord(text, 2000 * at, 2000 * (at + 1), chances[at]) for at, text in enumerate(["a", "red", "car"])]
    assert Settler().update(words, 7000, calibrated=calibrated) == (words[:settled], words[settled:])


def test_a_doubtful_word_must_stand_twice_as_long():
    settler, words = Settler(), [TimedWord("a", 0, 2000, 0.7), TimedWord("car", 2000, 4000, 1)]
    assert [len(settler.update(words, audio, calibrated=True)[0]) for audio in (5120, 10240, 15360)] == [0, 0, 1]
