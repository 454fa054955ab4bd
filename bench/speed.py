"""File speed beside transcribe-cpp, on the same clips and two threads, and the cost of one pass.

Usage: python bench/speed.py [--peer Q8_0.gguf] [--model NAME] [KERNELS...]
"""

import argparse
import os
import statistics
import time

import anyio
import numpy as np
from corpus import Clip, clips, cpu_name
from support.peers.engines import time_engine, transcribe_cpp

from earful.native import kernels
from earful.native.model import SAMPLE_RATE, Model, Step, complete
from earful.pipeline.files import transcribe_file
from earful.pipeline.service import open_service

THREADS = 2


def peer_seconds(path: str, some: list[Clip]) -> float:
    """Given decoded samples, where ours also reads the files."""
    return time_engine(transcribe_cpp, path, THREADS, [clip.audio() for clip in some])[0]


def pass_milliseconds(model: Model, seconds: float) -> float:
    shape = (round(seconds * SAMPLE_RATE / model.mel.hop), len(model.mel.filters))
    step, times = Step(np.random.default_rng(0).normal(size=shape).astype(np.float32)), []
    for _ in range(9):
        start = time.perf_counter()
        complete(model.encode([step]))
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


async def our_seconds(model: str, some: list[Clip]) -> tuple[float, str]:
    async with open_service(model, threads=THREADS) as service:
        await transcribe_file(service, some[0].file)
        start = time.perf_counter()
        for clip in some:
            await transcribe_file(service, clip.file)
        elapsed = time.perf_counter() - start
        passes = [
            f"{length} s in {pass_milliseconds(service.scheduler.model, length):.0f} ms" for length in (2.08, 5.12)
        ]
    return elapsed, ", ".join(passes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=[kernels.choose().name])
    parser.add_argument("--peer", help="the same weights as a Q8_0 file for transcribe-cpp")
    parser.add_argument("--model", default="granite")
    arguments, some = parser.parse_args(), clips("read")[::9]
    audio, peer = sum(clip.seconds for clip in some), None
    print(f"{cpu_name()}, {THREADS} threads, {len(some)} clips, {audio:.0f} s")
    if arguments.peer:
        peer = peer_seconds(arguments.peer, some)
        print(f"transcribe-cpp  {audio / peer:.1f} times real time")
    for name in arguments.kernels:
        os.environ["EARFUL_KERNELS"] = name
        ours, passes = anyio.run(our_seconds, arguments.model, some)
        ratio = f", {peer / ours:.1f} times the peer" if peer else ""
        print(f"{name:16}{audio / ours:.1f} times real time{ratio}; one pass over {passes}")


if __name__ == "__main__":
    main()
