"""Talking streams at once, over real sockets: python bench/load.py 10 20

Each speaker reads sentences with a pause just long enough to end each turn, so nearly all of the time is speech.
"""

import argparse
import asyncio
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field

import corpus
import msgspec
import numpy as np
from served import BYTES_A_SECOND, Served, paced, read_speech, serve, silence
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed

import earful
from earful.stages.chunker import Gate
from earful.stages.messages import Boundary, to_samples, to_seconds
from earful.stages.vad import WebRtcDetector

EVENTS: msgspec.json.Decoder[earful.Event] = msgspec.json.Decoder(earful.Event)
SILENCE_TIMEOUT, PAUSE = 0.6, 0.8


@dataclass
class Results:
    gaps: list[float] = field(default_factory=list)  # between a turn's partials, from its speech_start
    finals: list[float] = field(default_factory=list)  # from the end of a turn's last word
    endings: list[float] = field(default_factory=list)  # from the sample at which the silence timeout runs out
    refusals: list[float] = field(default_factory=list)  # from connecting
    completed: int = 0


async def speak(socket: ClientConnection, audio: bytes, frame: float, start: float) -> None:
    with suppress(ConnectionClosed):
        async for piece in paced(audio, frame, start):
            await socket.send(piece)
        await socket.send('{"type":"end"}')


def turn_ends(audio: bytes) -> list[float]:
    """The gate decides on a fixed grid of samples, so the server will find the same."""
    samples = (np.frombuffer(audio, np.int16) / 32768).astype(np.float32)
    marks = Gate(WebRtcDetector(), to_samples(SILENCE_TIMEOUT)).push(samples)
    return [to_seconds(mark.at) for mark in marks if isinstance(mark, Boundary)]


async def talk(url: str, audio: bytes, ends: list[float], frame: float, delay: float, results: Results) -> None:
    await asyncio.sleep(delay)
    began = shown = time.monotonic()
    async with connect(url, compression=None) as socket, asyncio.TaskGroup() as tasks:
        start = time.monotonic()
        tasks.create_task(speak(socket, audio, frame, start))
        async for message in socket:
            event, now = EVENTS.decode(message), time.monotonic()
            match event:
                case earful.SpeechStart():
                    shown = now
                case earful.Partial() if event.tentative:  # one with none only goes with its final
                    results.gaps.append(now - shown)
                    shown = now
                case earful.Final(reason="silence") if event.text:
                    results.finals.append(now - start - event.end)
                    passed = (at for at in ends if event.end <= at <= now - start)
                    results.endings.append(now - start - next(passed, event.end + SILENCE_TIMEOUT))
                case earful.End():
                    results.completed += 1
                case earful.Error(code="busy"):
                    return results.refusals.append(now - began)
                case earful.Error():
                    raise RuntimeError(event.message)


def script(sentences: list[bytes], seconds: float, seed: int) -> bytes:
    choose, audio = random.Random(seed), b""
    while len(audio) < seconds * BYTES_A_SECOND:
        audio += choose.choice(sentences) + silence(PAUSE)
    return audio[: len(silence(seconds))]


def loop_seconds(server: Served) -> float:
    main_thread = server.process.threads()[0]
    return float(main_thread.user_time + main_thread.system_time)


async def measure(server: Served, count: int, sentences: list[bytes], arguments: argparse.Namespace) -> None:
    scripts = [(audio := script(sentences, arguments.seconds, seed), turn_ends(audio)) for seed in range(count)]
    results, before, cpu = Results(), server.metrics("earful_stage_seconds_sum"), time.process_time()
    loop = loop_seconds(server)
    async with asyncio.TaskGroup() as tasks:
        for index, (audio, ends) in enumerate(scripts):
            tasks.create_task(talk(server.url, audio, ends, arguments.frame, arguments.ramp * index / count, results))
    gaps = np.array(results.gaps)
    print(f"{count} offered: {results.completed} carried, {len(results.refusals)} refused", end="")
    print(
        f" (median {np.median(results.refusals):.3f} s, worst {max(results.refusals):.2f} s)"
        if results.refusals
        else ""
    )
    median, p95 = np.percentile(gaps, [50, 95])
    print(f"  between partials: median {median:.2f} s, p95 {p95:.2f} s, {np.mean(gaps > 1):.1%} over 1 s")
    for name, lags in (("end of turn", results.endings), ("last word", results.finals)):
        median, p95 = np.percentile(lags, [50, 95])
        print(f"  {name} to final: median {median:.2f} s, p95 {p95:.2f} s ({len(lags)} turns)")
    print(f"  capacity {server.metrics('earful_capacity_streams')['']:.0f}, server {server.megabytes:.0f} MB")
    print(f"  CPU: event loop {loop_seconds(server) - loop:.1f} s, generator {time.process_time() - cpu:.1f} s")
    after = server.metrics("earful_stage_seconds_sum")
    print("  work:", ", ".join(f"{stage} {total - before.get(stage, 0):.1f} s" for stage, total in after.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `earful serve`.")
    parser.add_argument("streams", type=int, nargs="+")
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--frame", type=float, default=0.02, help="seconds of audio in a message")
    parser.add_argument("--ramp", type=float, default=2, help="seconds over which the streams join")
    arguments, flags = parser.parse_known_args()
    sentences = read_speech(40)
    with serve(*flags) as server:
        print(f"{corpus.cpu_name()}; capacity at start {server.metrics('earful_capacity_streams')['']:.0f}")
        for count in arguments.streams:
            asyncio.run(measure(server, count, sentences, arguments))


if __name__ == "__main__":
    main()
