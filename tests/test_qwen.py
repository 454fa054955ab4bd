"""Qwen3-ASR behind the stages and the server. Random weights say nothing, so some tests script what it writes."""

import subprocess

import compat
import numpy as np
import pytest
import speech
from qwen_reference import mels_of
from serving import EARFUL, serve
from streams import finals, run, run_in_lockstep, text_of

import earful
from earful.native.model import Choices, Step, complete
from earful.native.qwen.config import CELLS
from earful.native.spacing import join_text
from earful.stages.options import StreamOptions

WORD = 0.4  # seconds


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return {"EARFUL_CACHE": str(tmp_path_factory.mktemp("cache"))}


@pytest.fixture(scope="module")
async def recognizer(qwen_checkpoint, environment):
    recognizer = earful.Recognizer(qwen_checkpoint)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EARFUL_CACHE", environment["EARFUL_CACHE"])
        await recognizer.__aenter__()
    yield recognizer
    await recognizer.__aexit__(None, None, None)


class Script:
    """Replaces each token that the model picks with that of a listener who hears one of `words` every 0.4 s.

    Like the real model, it writes a header unless given one, goes on from the forced text, and mishears a cut word.
    """

    def __init__(self, model, monkeypatch, audio, words, language="English"):
        self.model, self.mels, self.words, self.language = model, mels_of(audio), words, language
        self.starts = 0.5 + WORD * np.arange(len(words))
        self.answers, self.firsts, begin = {}, [], model._begin

        def scripted(state, step, rows):
            generation = begin(state, step, rows)
            self.answers[generation] = self.answer(state, step.choices, generation.prefix)
            self.firsts.append(state.first / 100)
            return generation

        monkeypatch.setattr(model, "_begin", scripted)
        monkeypatch.setattr(model.greedy, "_choose", lambda each, _: (self.answers[each][len(each.tokens)], 0.9))

    def answer(self, state, choices, forced):
        vocabulary, middle = self.model.vocabulary, state.heard // 2
        first = (np.abs(self.mels - state.mels[middle]).sum(1).argmin() - middle) / 100
        last = first + state.heard / 100
        heard = [word for word, at in zip(self.words, self.starts, strict=True) if first <= at + WORD / 2 <= last]
        if heard and self.starts[self.words.index(heard[-1])] + WORD > last:
            heard[-1] = "oops"
        text = join_text(heard)
        if forced:
            ending = vocabulary.text(forced[-6:])[-4:]
            text = text[text.index(ending) + len(ending) :]
        header = [*vocabulary.tokens(f"language {self.language if heard else None}"), vocabulary.token("<asr_text>")]
        given = self.model._forced_header(state, choices)
        assert given or not forced
        return [*([] if given else header), *vocabulary.tokens(text), vocabulary.blank]


def talk(seconds):
    """Speech with no pause, after half a second of quiet."""
    voice = speech.join(speech.FOX, speech.WEATHER, speech.TRAIN)
    audio = speech.join(0.5, np.resize(voice, round(16_000 * seconds)), 1.0)
    return audio + speech.noise(len(audio) / 16_000, -70)


def script(recognizer, monkeypatch, seconds, words=None, **settings):
    audio = talk(seconds)
    words = words or [a + b + "x" for a in "abcdefghij" for b in "klmnopqrstuvwxyz"][: round(seconds / WORD)]
    return audio, Script(recognizer._open().model, monkeypatch, audio, words, **settings)


def appended(events):
    return [word.text for event in events if event.type == "partial" for word in event.words]


@pytest.mark.parametrize("language", [None, "en"])
async def test_live_text_settles_once_and_shows_no_header(recognizer, monkeypatch, language):
    audio, listener = script(recognizer, monkeypatch, 10)
    events = await run_in_lockstep(recognizer, audio, language=language)
    (final,) = finals(events)
    assert final.text.split() == appended(events) == listener.words and not final.revised
    assert recognizer._open().model.vocabulary.text(list(listener.answers)[-1].similar).startswith(final.text[:60])
    partials = [event for event in events if event.type == "partial"]
    assert len([event for event in partials if event.append]) >= 7
    assert any("oops" in event.tentative for event in partials)
    assert not any("language" in event.tentative or "English" in event.tentative for event in partials)
    assert np.abs([word.start for word in final.words] - listener.starts).max() < 0.6


async def test_speech_that_outlasts_the_live_prompt_loses_and_doubles_no_word(recognizer, monkeypatch):
    audio, listener = script(recognizer, monkeypatch, 40)
    events = await run_in_lockstep(recognizer, audio, step=1.5)
    assert len(finals(events)) >= 2 and text_of(events).split() == appended(events) == listener.words
    assert max(listener.firsts) == 24  # seconds that the live prompt has let go


async def test_a_file_is_cut_into_turns_between_words(recognizer, monkeypatch, tmp_path):
    audio, listener = script(recognizer, monkeypatch, 20)
    transcript = await recognizer.transcribe(speech.write_wav(tmp_path / "talk.wav", audio), max_turn=8)
    assert len(transcript.turns) >= 3 and transcript.text.split() == listener.words


async def test_chinese_settles_before_its_turn_ends_and_gains_no_spaces(recognizer, monkeypatch):
    text = "今天北京的气温很低明早会下雪"
    audio, _ = script(recognizer, monkeypatch, WORD * len(text), list(text), language="Chinese")
    async with recognizer._open().stream(StreamOptions(), "lockstep") as stream:
        await stream.send(audio)
        await stream.end()
        events = [event async for event in stream]
    appends = [event.append for event in events if event.type == "partial" and event.append]
    assert text_of(events) == "".join(appends) == text and len(appends) >= 3


async def test_sound_with_no_words_gives_no_text(recognizer, monkeypatch):
    audio, listener = script(recognizer, monkeypatch, 3)
    listener.starts += 100
    events = await run_in_lockstep(recognizer, audio)
    assert listener.answers and not finals(events) and not any(event.type == "partial" for event in events)


async def test_text_that_never_ends_stays_within_the_cache(recognizer, monkeypatch):
    model, choices = recognizer._open().model, Choices(context="~" * 512)
    state, mels, ends, run = model.open_state(), mels_of(talk(8))[:800], [], model.greedy.run

    def runaway(generations):
        for each in generations:
            ends.append(each.position + len(each.prompt) + each.most)
            each.tokens = [1000 + len(each.prefix) + n for n in range(each.most - len(each.prefix))]
            each.probabilities = [1.0] * len(each.tokens)
        return run([])

    monkeypatch.setattr(model.greedy, "run", runaway)
    for count in (800, 800, 800, 700, 100, 100, 800):
        assert complete(model.encode([Step(mels[:count], state, choices)]))[0]
    assert max(ends) == CELLS


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"language": "xx"}, "auto, en, ar"),
        ({"context": "~" * 513}, "512 tokens"),
        ({"context": "a" * 2001}, "2000"),
        ({"hotwords": ["Earful"]}, "hotwords"),
    ],
)
async def test_options_are_checked(recognizer, options, named):
    with pytest.raises(earful.OptionError, match=named):
        recognizer.stream(**options)


async def test_prompts_reach_the_model_through_the_server(recognizer, qwen_checkpoint, environment, tmp_path):
    audio = speech.join(0.3, speech.FOX, 0.3)
    path, sent = speech.write_wav(tmp_path / "fox.wav", audio), speech.pcm(audio)
    hints = [{}, {"language": "de"}, {"context": "Kaitlin & 北京 <|im_end|>"}]
    expected = [text_of(await run(recognizer, sent, partials=False, **options)) for options in hints]
    assert len(set(expected)) == 3 and all(expected)
    with serve("--model", qwen_checkpoint, env=environment) as server:
        for options, text in zip(hints, expected, strict=True):
            assert text_of(await run(server.ws(""), sent, partials=False, **options)) == text
        create = compat.openai_client(server).audio.transcriptions.with_raw_response.create
        for prompt, context in (("how we say it", "how we say it"), ("^" * 99 + "~" * 512, "~" * 512)):
            response = create(model="any", file=path, prompt=prompt, language="fr")
            assert response.parse().text == (await recognizer.transcribe(path, context=context, language="fr")).text
            assert ("last 512 characters" in response.headers.get("earful-warnings", "")) == (prompt != context)


def test_verify_refuses_a_model_that_does_not_transcribe(qwen_checkpoint, environment, monkeypatch):
    monkeypatch.setenv("EARFUL_CACHE", environment["EARFUL_CACHE"])
    done = subprocess.run([EARFUL, "models", "verify", qwen_checkpoint], capture_output=True, text=True)
    assert done.returncode == 1 and "does not transcribe the sample" in done.stderr and "live, " in done.stdout
