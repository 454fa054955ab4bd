"""Nothing around the real model keeps speech from it, or makes speech out of music."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from earful.native.model import CtcFrames
from earful.pipeline.graph import STAGES
from earful.stages.context import Timings
from earful.stages.decoders.ctc import CtcDecoder
from earful.stages.messages import TimedWord
from earful.stages.options import StreamOptions
from earful.stages.turns.finals.second_looks import spaced
from earful.stages.voice.chunker import chunk
from tests.support.speech import FOX, RATE, TRAIN, WIND, crowd, join, music, voice, words, write_wav
from tests.support.streams import run, run_in_lockstep, text_of


@pytest.mark.parametrize("background", [music, crowd])
async def test_a_quiet_guest_is_heard_after_a_loud_host(recognizer, background, tmp_path):
    audio = join(1, voice(FOX, -20), voice(WIND, -20), 1.5, voice(TRAIN, -45), 1)
    audio += background(len(audio), -55)
    live = text_of(await run_in_lockstep(recognizer, audio, step=0.96))
    stored = (await recognizer.transcribe(write_wav(tmp_path / "guest.wav", audio))).text
    assert words(live) == words(stored) == words(f"{FOX} {WIND} {TRAIN}")


async def test_a_deaf_detector_loses_no_sentence(recognizer):
    deaf = SimpleNamespace(frame_samples=512, detect=lambda frames: [False] * len(frames))
    stages = (STAGES[0], partial(chunk, detector=lambda: deaf), *STAGES[2:])
    assert words(text_of(await run(recognizer, join(0.5, FOX, 1), stages=stages, partials=False))) == words(FOX)


async def test_music_gives_no_text(recognizer):
    events = await run_in_lockstep(recognizer, music(7 * RATE, -25), step=0.96)
    assert not [event for event in events if event.type == "partial"]
    assert text_of(events) == ""


@pytest.mark.parametrize(
    ("heard", "expected"),
    [("code is0003.", ["code", "is", "0003."]), ("an mp3 or A4", ["an", "mp3", "or", "A4"])],
)
async def test_a_number_is_a_word_of_its_own(recognizer, heard, expected):
    model = recognizer._open().model
    tokens = np.array([each for token in model.vocabulary.tokens(heard) for each in (token, model.vocabulary.blank)])
    sure = np.ones(len(tokens), np.float32)
    context = SimpleNamespace(engine=SimpleNamespace(model=model), timings=Timings(), options=StreamOptions())
    found = await CtcDecoder(context, 0).feed(CtcFrames(0, tokens, sure, tokens, sure))
    assert [word.text for word in found] == expected
    assert len({word.start for word in found}) == len(found)


@pytest.mark.parametrize(
    ("written", "alone", "expected"),
    [
        ("Ohiveodouitsincapital", "Oh, I've no doubt it's in capital.", "Oh, I've no doubt it's in capital order"),
        ("Donaudampfschifffahrt", "Donau Dampfschifffahrt.", "Donaudampfschifffahrt order"),
    ],
)
async def test_a_sentence_with_no_spaces_is_read_again(written, alone, expected):
    async def glance(start, end):
        assert end <= 3 * RATE  # or the next word would come twice
        return [TimedWord(text, start + at, start + at + 1, 0.95) for at, text in enumerate(alone.split())]

    found = await spaced([TimedWord(written, RATE, 3 * RATE, 0.3), TimedWord("order", 3 * RATE, 4 * RATE, 0.4)], glance)
    assert " ".join(word.text for word in found) == expected


@pytest.mark.anyio
@pytest.mark.parametrize(("seconds", "expected"), [(1.5, "years because of the floods"), (0.5, "yearsod")])
async def test_a_doubtful_word_that_spans_a_phrase_is_read_again(seconds, expected):
    async def glance(start, end):
        texts = ["years", "because", "of", "the", "floods"]
        return [TimedWord(text, start + 4000 * at, start + 4000 * (at + 1), 0.95) for at, text in enumerate(texts)]

    found = await spaced([TimedWord("yearsod", RATE, round(RATE * (1 + seconds)), 0.3)], glance)
    assert " ".join(word.text for word in found) == expected
