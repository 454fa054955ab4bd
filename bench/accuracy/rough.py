"""Live finals on rough audio, beside one pass over each utterance with its true boundaries given.

Usage: python -m bench.accuracy.rough [--reference transformers|earful] [--step SECONDS] [CONDITION...]

The reference `earful` is Earful's own model, which is much quicker and shows what finding the turns costs.
A reference's texts are kept in build/rough/, so only its first run is slow.
"""

import argparse
import functools
import hashlib
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import jiwer
import numpy as np

from bench.accuracy.rough_audio import CONDITIONS, FOLDER, Recording, degraded, hour
from bench.support.corpus import cpu_name, normalise
from earful.native.arrays import Floats
from earful.native.model import SAMPLE_RATE
from earful.native.text.spacing import join_text
from earful.pipeline.files.feed import open_audio, run_media
from earful.pipeline.service import Service, open_service
from earful.stages.audio.media import Media
from earful.stages.context import Context
from earful.stages.encoders.frontend import MelStream
from earful.stages.events import Event, Final
from earful.stages.options import StreamOptions
from earful.stages.turns.finals.passes import FinalPass


@functools.cache
def _transformers() -> tuple[Any, Any]:
    from bench.support.torch_reference import load_reference

    return load_reference()


async def by_transformers(service: Service, audio: Floats) -> str:
    processor, model = _transformers()
    tokens = model.generate(**processor(audio, sampling_rate=SAMPLE_RATE))
    return str(processor.batch_decode(tokens, skip_special_tokens=True)[0])


async def by_earful(service: Service, audio: Floats) -> str:
    """With no padding, like transformers."""
    context, padding = Context(StreamOptions(), "file", service.scheduler, service.timings), service.model.padding
    final_pass = FinalPass(context, MelStream(service.model.mel, 0).push(audio), (padding, padding), "file")
    return join_text(word.text for word in await final_pass.words())


REFERENCES: dict[str, Callable[[Service, Floats], Awaitable[str]]] = {
    "transformers": by_transformers,
    "earful": by_earful,
}


async def reference_texts(service: Service, recording: Recording, name: str) -> list[str]:
    with open_audio(recording.file) as file:
        audio = np.concatenate(list(Media(file).blocks(1 << 20)))
    (folder := FOLDER / name).mkdir(exist_ok=True)
    texts = []
    for span in recording.spans:
        kept = folder / f"{hashlib.sha256(audio[span].tobytes()).hexdigest()[:16]}.txt"
        if not kept.exists():
            kept.write_text(await REFERENCES[name](service, audio[span]), encoding="utf-8")
        texts.append(kept.read_text(encoding="utf-8"))
    return texts


async def live_texts(service: Service, recording: Recording, **options: Any) -> list[str]:
    events: list[Event] = []
    with open_audio(recording.file) as file:
        await run_media(service, Media(file), events.append, "lockstep", **options)
    return [event.text for event in events if isinstance(event, Final)]


def errors(recording: Recording, texts: list[str]) -> tuple[int, int]:
    """Word errors and true words, over the whole stream as one text."""
    truth = normalise(" ".join(clip.text or "" for clip in recording.clips))
    found = jiwer.process_words(truth, normalise(" ".join(texts)))
    return found.substitutions + found.deletions + found.insertions, len(truth.split())


async def main(arguments: argparse.Namespace) -> None:
    print(f"{cpu_name()}; word error rates in percent")
    print(f"| audio | words | utterances | turns | {arguments.reference} | live finals | difference |\n|{'---|' * 7}")
    async with open_service("granite") as service:
        for name in arguments.conditions:
            recording = hour(arguments.seed) if name == "hour" else degraded(name, arguments.every, arguments.seed)
            given, words = errors(recording, await reference_texts(service, recording, arguments.reference))
            texts = await live_texts(service, recording, step=arguments.step, detector=arguments.detector)
            live, _ = errors(recording, texts)
            rates = f"{100 * given / words:.2f} | {100 * live / words:.2f} | {100 * (live - given) / words:+.2f}"
            print(f"| {name} | {words} | {len(recording.clips)} | {len(texts)} | {rates} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conditions", nargs="*", default=[*CONDITIONS, "hour"], help=f"{', '.join(CONDITIONS)}, hour")
    parser.add_argument("--reference", choices=REFERENCES, default="transformers")
    parser.add_argument("--every", type=int, default=2, help="take one clip in this many; the hour takes all")
    parser.add_argument("--seed", type=int, default=0, help="also picks the first clip")
    parser.add_argument("--step", type=float)
    parser.add_argument("--detector", choices=["webrtc", "silero"], default="webrtc")
    anyio.run(main, parser.parse_args())
