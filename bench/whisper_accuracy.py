"""Whisper's word error rates for files or live finals, beside transformers on the same clips.

Usage: python bench/whisper_accuracy.py [--model NAME] [--every N] [--live STEP] [--detect] [SET...]
The reference needs bench/whisper_reference.py, and word times `bench/reference.py times`.
"""

import argparse
import difflib
import json
from typing import Any

import anyio
import numpy as np
from accuracy import revisions
from corpus import ROOT, Clip, clips, word_error_rate

from earful.native.vocabulary import letters
from earful.pipeline.files import open_audio, run_media
from earful.pipeline.service import Service, open_service
from earful.stages.events import Event, Final
from earful.stages.media import Media


def saved(name: str) -> dict[str, Any]:
    path = ROOT / f"build/{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


async def events_of(service: Service, clip: Clip, arguments: argparse.Namespace) -> list[Event]:
    events: list[Event] = []
    options: dict[str, Any] = {"language": None if arguments.detect else clip.language}
    options |= {"pace": "lockstep", "step": arguments.live} if arguments.live else {}
    with open_audio(clip.file) as file:
        await run_media(service, Media(file), events.append, **options)
    return events


def time_errors(finals: list[Final], known: list[tuple[str, float, float]]) -> list[tuple[float, float]]:
    """Of the starts and the ends of the words that match."""
    words = [word for final in finals for word in final.words]
    matcher = difflib.SequenceMatcher(None, [letters(word.text) for word in words], [letters(k[0]) for k in known])
    pairs = [(words[i + n], known[j + n]) for i, j, size in matcher.get_matching_blocks() for n in range(size)]
    return [(abs(word.start - start), abs(word.end - end)) for word, (_, start, end) in pairs]


async def report(service: Service, name: str, arguments: argparse.Namespace) -> str:
    some = clips(name)[:: arguments.every if name != "noise" else 1]
    runs = [await events_of(service, clip, arguments) for clip in some]
    finals = [[event for event in events if isinstance(event, Final) and event.text] for events in runs]
    texts = [" ".join(final.text for final in turns) for turns in finals]
    kept = {clip.path: text for clip, text in zip(some, texts, strict=True)}
    (ROOT / "build").mkdir(exist_ok=True)
    (ROOT / f"build/{service.name}-{name}-{'live' if arguments.live else 'file'}.json").write_text(json.dumps(kept))
    if name == "noise":
        return f"{sum(len(text.split()) for text in texts)} words"
    parts = [f"{len(some)} clips, {texts.count('')} empty, WER {word_error_rate(some, texts):.2f}%"]
    if (reference := saved(f"{arguments.model}-reference")).keys() >= kept.keys():
        parts.append(f"transformers {word_error_rate(some, [reference[path] for path in kept]):.2f}%")
    revised, total = map(sum, zip(*map(revisions, runs), strict=True))
    if total:
        parts.append(f"{100 * revised / total:.1f}% of {total} appended words revised")
    times = saved("word_times")
    if errors := [e for path, turns in zip(kept, finals, strict=True) for e in time_errors(turns, times.get(path, []))]:
        start, end = 1000 * np.mean(errors, axis=0)
        parts.append(f"{len(errors)} words' starts {start:.0f} ms and ends {end:.0f} ms off on average")
    return ", ".join(parts)


async def main(arguments: argparse.Namespace) -> None:
    async with open_service(arguments.model) as service:
        for name in arguments.sets:
            print(f"{name:12}{await report(service, name, arguments)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["read"])
    parser.add_argument("--model", default="whisper-small")
    parser.add_argument("--every", type=int, default=2, help="take every Nth clip")
    parser.add_argument("--live", type=float, metavar="STEP", help="stream, with steps of this many seconds")
    parser.add_argument("--detect", action="store_true", help="do not give the language")
    anyio.run(main, parser.parse_args())
