"""Runs one recogniser for bench/speed/peers.py, in a process of its own, and answers each request on a pipe."""

import asyncio
import contextlib
import re
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench.support.peers.systems import RATE, SYSTEMS, Loaded, Setup, Show

PIECE = 640  # bytes, 20 ms
STAGGER = 1.0  # seconds over which a crowd's streams begin
Shown = tuple[float, str, str, str]  # when, then final, settled and tentative text


async def files(loaded: Loaded, clips: list[tuple[Path, Any]]) -> tuple[float, list[str]]:
    assert loaded.transcribe
    start = time.perf_counter()
    texts = [await loaded.transcribe(*clip) for clip in clips]
    return time.perf_counter() - start, texts


async def live(loaded: Loaded, scripts: list[bytes]) -> tuple[float, list[list[Shown]]]:
    """Speaks all the scripts at once. Gives the cores kept busy, and what each stream showed, on its own clock."""
    everyone_ready, cores = asyncio.Barrier(len(scripts)), []

    async def speak(index: int, audio: bytes) -> list[Shown]:
        assert loaded.stream
        shown: list[Shown] = []
        start = 0.0

        def note(final: str, settled: str = "", tentative: str = "") -> None:
            if not shown or shown[-1][1:] != (final, settled, tentative):
                shown.append((time.perf_counter() - start, final, settled, tentative))

        show: Show = note
        async with loaded.stream(show) as send:
            await everyone_ready.wait()
            start, cpu = time.perf_counter() + STAGGER * index / len(scripts), time.process_time()
            for at in range(0, len(audio), PIECE):
                await asyncio.sleep(start + (at + PIECE) / 2 / RATE - time.perf_counter())
                await send(audio[at : at + PIECE])
        cores.append((time.process_time() - cpu) / (len(audio) / 2 / RATE))
        return shown

    shown = await asyncio.gather(*(speak(index, audio) for index, audio in enumerate(scripts)))
    return max(cores), shown


def peak_megabytes() -> float:
    """Not getrusage, whose peak a child inherits from its parent."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


async def main(pipe: Connection) -> None:
    name, weights, threads, warm_up = pipe.recv()
    async with contextlib.AsyncExitStack() as exits:
        loaded = await SYSTEMS[name].load(Setup(weights, threads, warm_up, exits))
        pipe.send((loaded.transcribe is not None, loaded.stream is not None))
        while True:
            job, argument = pipe.recv()
            pipe.send((*await (files if job == "files" else live)(loaded, argument), peak_megabytes()))


if __name__ == "__main__":
    asyncio.run(main(Connection(int(sys.argv[1]))))
