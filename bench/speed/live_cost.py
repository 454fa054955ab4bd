"""The CPU time of one live stream on two threads, with speech sent at its natural speed in 20 ms pieces.

Usage: python -m bench.speed.live_cost [--seconds N] [--model NAME] [--step SECONDS]
The cost of the sender's own timer is measured first, and left out.
"""

import argparse
import time
from collections.abc import AsyncIterator
from functools import partial

import anyio
import numpy as np

import earful
from bench.support.corpus import clips, cpu_name
from earful.native.arrays import Floats
from earful.native.model import SAMPLE_RATE
from earful.pipeline.stream import drive

PIECE = 320
PAUSE = 12_800  # samples between sentences
TIMER_SECONDS = 10


def speech(seconds: float) -> dict[str, Floats]:
    sentences = np.concatenate([np.pad(clip.audio(), (0, PAUSE)) for clip in clips("read")[::7]])
    length = round(seconds * SAMPLE_RATE)
    return {"read sentences": sentences[:length], "an interview": clips("osce")[0].audio()[:length]}


async def as_spoken(audio: Floats) -> AsyncIterator[Floats]:
    start = anyio.current_time()
    for at in range(0, len(audio), PIECE):
        await anyio.sleep_until(start + (at + PIECE) / SAMPLE_RATE)
        yield audio[at : at + PIECE]


async def send(audio: Floats, stream: earful.Stream) -> None:
    async for piece in as_spoken(audio):
        await stream.send(piece)


async def main(arguments: argparse.Namespace) -> None:
    start = time.process_time()
    async for _ in as_spoken(np.zeros(TIMER_SECONDS * SAMPLE_RATE, np.float32)):
        pass
    timer = (time.process_time() - start) / TIMER_SECONDS
    print(f"{cpu_name()}; the sender's timer takes {timer:.3f} of a core")
    options = {"step": arguments.step} if arguments.step else {}
    async with earful.Recognizer(arguments.model, threads=2) as recognizer:
        for name, audio in speech(arguments.seconds).items():
            start = time.process_time()
            await drive(recognizer.stream(**options), partial(send, audio), lambda _: None)
            print(f"{name:16}{(time.process_time() - start) / (len(audio) / SAMPLE_RATE) - timer:.3f} of a core")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=90, help="of each kind of speech")
    parser.add_argument("--model", default="granite")
    parser.add_argument("--step", type=float)
    anyio.run(main, parser.parse_args())
