"""Speed, memory and accuracy of the transducers. Needs the `reference` extra.

python bench/transducers.py prepare    writes a full-size random Nemotron, and Parakeet for transcribe-cpp
python bench/transducers.py steps      Nemotron's 320 ms steps through one unbroken stretch of speech
python bench/transducers.py finals     Nemotron's delay from the end of a turn to its final
python bench/transducers.py files      Parakeet's word errors on recorded clips
"""

import argparse
import resource
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import anyio
import msgspec
import numpy as np
from corpus import ROOT, Clip, clips, cpu_name, word_error_rate

from earful.native import catalog
from earful.native.arrays import Floats
from earful.native.model import Sliced, Step
from earful.pipeline.files import FILE_DEFAULTS
from earful.pipeline.sample import sample_audio
from earful.pipeline.service import Service, open_service
from earful.pipeline.stream import Stream, drive
from earful.stages.chunker import Gate
from earful.stages.context import Pace
from earful.stages.events import Event, Final
from earful.stages.messages import Boundary, to_samples
from earful.stages.options import parse_options
from earful.stages.vad import WebRtcDetector

NEMOTRON = ROOT / "build/checkpoints/nemotron"
PEER_FILE = ROOT / "build/parakeet-peer.gguf"
BLOCK = 320  # samples that a live client sends at once


def prepare() -> None:
    from transducer_peer import write_peer_file
    from transducer_reference import full_size

    catalog.load(str(full_size("nemotron")))
    write_peer_file(full_size("parakeet"), PEER_FILE)


async def transcribe(service: Service, audio: Floats, pace: Pace, **options: Any) -> str:
    events: list[Event] = []

    async def feed(stream: Stream) -> None:
        size = 32_000 if pace == "file" else 1280
        for start in range(0, len(audio), size):
            await stream.send(audio[start : start + size])

    await drive(service.stream(parse_options({"idle_timeout": 0, **options}), pace), feed, events.append)
    return " ".join(event.text for event in events if isinstance(event, Final) and event.text)


async def steps(service: Service, minutes: int) -> None:
    model: Any = service.scheduler.model
    encode, seconds, tokens = model.encode, [], Counter[str]()

    def timed(batch: Sequence[Step]) -> Sliced[list[Any]]:
        start = time.perf_counter()
        outputs: list[Any] = yield from encode(batch)
        if batch[0].state:
            seconds.append(time.perf_counter() - start)
            tokens["live"] += len(outputs[0])
        return outputs

    model.encode = timed
    start = time.perf_counter()
    await transcribe(service, np.resize(sample_audio(), minutes * 960_000), "lockstep", lookahead=3, silence_timeout=5)
    print(f"{len(seconds)} steps, {tokens['live'] / minutes / 60:.1f} tokens a second")
    print("mean step by minute, ms:", *(f"{1000 * part.mean():.1f}" for part in np.array_split(seconds, minutes)))
    print(f"a step takes {np.mean(seconds) / 0.32:.1%} of real time (p99 {np.percentile(seconds, 99) / 0.32:.1%})")
    print(f"all stages take {(time.perf_counter() - start) / minutes / 60:.1%}")


async def final_delay(service: Service, audio: Floats, flush: bool) -> float:
    """From the flush, or from sending the block that completes the silence. The audio comes in real time."""
    options = parse_options({"lookahead": 3, "idle_timeout": 0})
    sent: list[float] = []
    finals: list[float] = []

    async def feed(stream: Stream) -> None:
        start = anyio.current_time()
        for index, block in enumerate(np.split(audio, range(BLOCK, len(audio), BLOCK))):
            await anyio.sleep_until(start + index * BLOCK / 16_000)
            await stream.send(block)
            sent.append(time.perf_counter())
        if flush:
            await stream.flush()

    def note(event: Event) -> None:
        if isinstance(event, Final):
            finals.append(time.perf_counter())

    await drive(service.stream(options), feed, note)
    if flush:
        return finals[-1] - sent[-1]
    marks = Gate(WebRtcDetector(), to_samples(options.silence_timeout)).push(audio)
    return finals[-1] - sent[(max(mark.at for mark in marks if isinstance(mark, Boundary)) - 1) // BLOCK]


async def finals(service: Service) -> None:
    # On the silent tail, random weights emit ten symbols a frame. One is still over twice the rate of speech.
    model: Any = service.model
    msgspec.structs.force_setattr(model.config, "max_symbols_per_step", 1)
    sample = sample_audio()
    sample = sample[np.flatnonzero(np.abs(sample) > 0.02)[0] :]
    await transcribe(service, sample[:8000], "lockstep")
    for name, seconds in (("2 s turn", 2.0), ("short turn", 0.5)):
        for flush in (False, True):
            cuts = [
                np.pad(sample[: round((seconds + 0.04 * n) * 16_000)], (0, 0 if flush else 13_000)) for n in range(8)
            ]
            delays = [1000 * await final_delay(service, cut, flush) for cut in cuts]
            ending = "flush" if flush else "silence"
            print(f"{name}, ended by {ending}: median {np.median(delays):.0f} ms, most {max(delays):.0f}")


def report(name: str, some: list[Clip], texts: list[str], seconds: float) -> None:
    audio = sum(clip.seconds for clip in some)
    score = f"{sum(map(bool, texts))} with text" if name == "noise" else f"WER {word_error_rate(some, texts):.2f}%"
    print(f"{name}: {len(some)} clips, {audio:.0f} s, {audio / seconds:.1f} times real time, {score}", flush=True)


async def files(service: Service, sets: dict[str, list[Clip]], pace: Pace) -> None:
    await transcribe(service, sample_audio(), "file")
    for name, some in sets.items():
        audios, start = [clip.audio() for clip in some], time.perf_counter()
        texts = [
            await transcribe(service, audio, pace, **(FILE_DEFAULTS if pace == "file" else {})) for audio in audios
        ]
        report(name, some, texts, time.perf_counter() - start)


async def main(arguments: argparse.Namespace) -> None:
    job = arguments.job
    if job == "prepare":
        return prepare()
    sets = {name: clips(name)[:: arguments.every] for name in arguments.sets} if job == "files" else {}
    async with open_service("parakeet" if job == "files" else str(NEMOTRON)) as service:
        runtime = service.scheduler.model.runtime
        print(f"{cpu_name()}, {runtime.kernels.name} kernels, {runtime.threads} threads")
        if job == "files":
            await files(service, sets, "lockstep" if arguments.live else "file")
        else:
            await (steps(service, arguments.minutes) if job == "steps" else finals(service))
    print(f"peak resident memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["prepare", "steps", "finals", "files"])
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--sets", nargs="+", default=["read"])
    parser.add_argument("--every", type=int, default=1, help="take every nth clip")
    parser.add_argument("--live", action="store_true", help="send the clips down the live path")
    anyio.run(main, parser.parse_args())
