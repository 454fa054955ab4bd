"""How good Qwen3-ASR's estimated word times are on recorded speech, and whether long turns are cut safely by them.

Usage: python bench/qwen_times.py [--cuts]
Granite's words and times stand for the truth. A small random Qwen3-ASR is made to write those that lie in its audio.
That cannot show a cut through a word, so --cuts also runs Granite itself with Qwen3-ASR's way of cutting.
"""

import argparse
import difflib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import anyio
import numpy as np
from corpus import clips
from qwen_checkpoints import write_random
from qwen_reference import mels_of

from earful.native.arrays import Floats
from earful.native.mels import WHISPER_SILENCE
from earful.native.model import Step
from earful.native.qwen.model import Qwen, Speech
from earful.native.spacing import join_text
from earful.native.transformer.greedy import Generation
from earful.native.vocabulary import letters
from earful.pipeline.files import FILE_DEFAULTS
from earful.pipeline.service import Service, open_service
from earful.pipeline.stream import drive
from earful.stages.context import Pace
from earful.stages.events import Event, Final, Partial, Word
from earful.stages.options import parse_options


async def hear(service: Service, audio: Floats, pace: Pace = "file", **options: Any) -> list[Event]:
    events: list[Event] = []
    stream = service.stream(parse_options(FILE_DEFAULTS | options), pace)
    await drive(stream, lambda stream: stream.send(audio), events.append)
    return events


def words_in(events: list[Event], kind: type[Final | Partial] = Final) -> list[Word]:
    return [word for event in events if isinstance(event, kind) for word in event.words]


def compare(truth: list[Word], found: list[Word]) -> str:
    true, heard = ([letters(word.text) for word in words] for words in (truth, found))
    blocks = difflib.SequenceMatcher(None, true, heard, autojunk=False).get_matching_blocks()
    errors = [abs(truth[i + n].start - found[j + n].start) for i, j, size in blocks for n in range(size)]
    median, most = np.percentile(errors, [50, 95])
    counts = f"of {len(truth)} words, {len(truth) - len(errors)} missing and {len(found) - len(errors)} extra"
    return f"{counts}; starts are off by {median:.2f} s (95%: {most:.2f} s)"


@contextmanager
def scripted(model: Qwen, audio: Floats, truth: Sequence[Word]) -> Iterator[None]:
    """The model writes the header, and the words of `truth` that lie in its audio. A word that is cut off is wrong."""
    mels, vocabulary, scripts, begin = mels_of(audio), model.vocabulary, {}, model._begin
    marks = mels[:, ::16].copy()

    def begin_script(speech: Speech, step: Step, rows: Floats) -> Generation:
        loudest = int(speech.mels.sum(1).argmax())
        offset = np.abs(marks - speech.mels[loudest, ::16]).sum(1).argmin() - loudest
        sound = np.flatnonzero(speech.mels[: speech.heard].max(1) > WHISPER_SILENCE + 0.1)  # not the padding
        start, end = (offset + sound[[0, -1]] + (-0.25, 0.75)) / 100
        generation = begin(speech, step, rows)
        heard = [word for word in truth if start <= (word.start + word.end) / 2 <= end]
        text = join_text("oops" if step.state and word.end > end else word.text for word in heard)
        if generation.prefix:
            ending = vocabulary.text(generation.prefix)[-30:]
            text = text[text.rindex(ending) + len(ending) :]
        header = [*vocabulary.tokens(f"language {'English' if heard else None}"), vocabulary.token("<asr_text>")]
        given = model._forced_header(speech, step.choices)
        assert given or not generation.prefix
        scripts[generation] = [*([] if given else header), *vocabulary.tokens(text), vocabulary.blank]
        generation.similar = scripts[generation]  # only to be quick
        return generation

    def choose(generation: Generation, *best: Any) -> tuple[int, float]:
        return scripts[generation][len(generation.tokens)], 1

    with patch.object(model, "_begin", begin_script), patch.object(model.greedy, "_choose", choose):
        yield


async def main(with_cuts: bool) -> None:
    audio = np.concatenate([clip.audio() for clip in clips("read")[::8]])
    async with open_service("granite") as service:
        truth = words_in(await hear(service, audio))
        for rough in (False, True) if with_cuts else ():
            with patch.object(service.model, "rough_times", rough):
                events = await hear(service, audio, max_turn=10)
            cuts = sum(isinstance(event, Final) and event.reason == "length" for event in events)
            print(
                f"Granite, {cuts} cuts {'at quiet points' if rough else 'by words'}:", compare(truth, words_in(events))
            )
    with tempfile.TemporaryDirectory() as folder:
        write_random(Path(folder), words=[f"{space}{word.text}" for word in truth for space in ("", " ")])
        async with open_service(folder) as service:
            assert isinstance(service.model, Qwen)
            with scripted(service.model, audio, truth):
                as_file, live = await hear(service, audio), await hear(service, audio, "lockstep", partials=True)
    print("A file:", compare(truth, words_in(as_file)))
    print("Live finals:", compare(truth, words_in(live)))
    print("Live appends:", compare(truth, words_in(live, Partial)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuts", action="store_true")
    anyio.run(main, parser.parse_args().cuts)
