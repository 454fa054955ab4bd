"""Word error rates of files and of live finals, beside transformers.

Usage: python bench/accuracy.py [--pace file|lockstep] [SET...]
The reference column needs build/reference.json, from bench/reference.py.
"""

import argparse
import json

import anyio
import jiwer
from corpus import ROOT, SENTENCE_SETS, Clip, clips, normalise, word_error_rate

from earful.pipeline.files import open_audio, run_media
from earful.pipeline.service import Service, open_service
from earful.stages.context import Pace
from earful.stages.events import Event, Final, Partial
from earful.stages.media import Media


async def events_of(service: Service, clip: Clip, pace: Pace) -> list[Event]:
    events: list[Event] = []
    with open_audio(clip.file) as file:
        await run_media(service, Media(file), events.append, pace)
    return events


def bare(text: str) -> str:
    return "".join(letter for letter in text.casefold() if letter.isalnum() or letter == " ")


def revisions(events: list[Event]) -> tuple[int, int]:
    """Appended words that the final changes or drops, and all appended words.

    The partial just before a final is made from that final, so it is left out.
    """
    revised = total = 0
    for index, final in enumerate(events):
        if isinstance(final, Final):
            partials = [
                event for event in events[: index - 1] if isinstance(event, Partial) and event.turn == final.turn
            ]
            if appended := bare("".join(partial.append for partial in partials)):
                compared = jiwer.process_words(appended, bare(final.text))
                revised, total = revised + compared.substitutions + compared.deletions, total + len(appended.split())
    return revised, total


async def main(sets: list[str], pace: Pace) -> None:
    saved = ROOT / "build/reference.json"
    reference = json.loads(saved.read_text()) if saved.exists() else {}
    async with open_service("granite") as service:
        print(f"{pace}, {service.scheduler.model.runtime.kernels.name} kernels")
        for name in sets:
            some = clips(name)
            runs = [await events_of(service, clip, pace) for clip in some]
            texts = [" ".join(e.text for e in events if isinstance(e, Final) and e.text) for events in runs]
            kept = {clip.path: text for clip, text in zip(some, texts, strict=True)}
            (ROOT / "build").mkdir(exist_ok=True)
            (ROOT / f"build/{name}-{pace}.json").write_text(json.dumps(kept, indent=0))
            if name == "noise":
                report = f"{sum(len(text.split()) for text in texts)} words"
            elif name in SENTENCE_SETS:
                report = f"WER {word_error_rate(some, texts):.2f}%"
                if reference:
                    report += f", transformers {word_error_rate(some, [reference[clip.path] for clip in some]):.2f}%"
                revised, total = map(sum, zip(*map(revisions, runs), strict=True))
                report += f", {100 * revised / total:.2f}% of {total} appended words revised" if total else ""
            else:
                wrong = sum(normalise(kept[clip.path]) != normalise(clip.text) for clip in some)
                report = f"{wrong} of {len(some)} wrong, {texts.count('')} empty"
            print(f"{name:12}{report}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=[*SENTENCE_SETS, "digits", "words", "noise"])
    parser.add_argument("--pace", choices=["file", "lockstep"], default="file")
    arguments = parser.parse_args()
    anyio.run(main, arguments.sets, arguments.pace)
