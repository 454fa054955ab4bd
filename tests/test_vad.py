"""The default detector in noise. Needs no model."""

import numpy as np
import pytest
from speech import FOX, RATE, TRAIN, join, noise, say

from earful.stages.chunker import Gate
from earful.stages.messages import Voice, to_samples
from earful.stages.vad import WebRtcDetector

LEAD = 4  # seconds in which the noise floor is learnt


def in_hiss(text, snr, seed=0):
    audio = join(LEAD, say(text) * 0.05 / say(text).std(), 2)
    return audio + noise(len(audio) / RATE, -26 - snr, seed)


def marks(*pieces):
    gate = Gate(WebRtcDetector(), to_samples(0.6))
    return [mark for piece in pieces for mark in gate.push(piece) if isinstance(mark, Voice)]


@pytest.mark.parametrize("text", [FOX, TRAIN])
@pytest.mark.parametrize("snr", [0, 5, 10])
def test_a_sentence_in_hiss_is_heard_to_its_end_with_no_pause(text, snr):
    start, stop = (mark.at / RATE - LEAD for mark in marks(in_hiss(text, snr)) if mark.at > (LEAD - 0.5) * RATE)
    assert -0.1 < start < 0.32  # the pre-roll covers the rest
    assert -0.1 < stop - len(say(text)) / RATE < 0.45


def test_clean_speech_is_not_drawn_out():
    assert marks(join(1, FOX, 1))[-1].at / RATE - 1 - len(say(FOX)) / RATE < 0.06


def test_hiss_and_a_click_in_it_are_not_speech():
    audio = noise(30, -46)
    audio[10 * RATE + 100 : 10 * RATE + 140] = 0.2
    assert marks(audio) == []


def test_marks_in_noise_do_not_depend_on_the_split():
    audio = in_hiss(FOX, 5)
    cuts = np.sort(np.random.default_rng(0).integers(0, len(audio), 300))
    assert marks(*np.split(audio, cuts)) == marks(audio) != []
