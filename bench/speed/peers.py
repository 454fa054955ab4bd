"""Earful beside other recognisers: the same clips, the same two cores, one run. See docs/benchmarks.md for the set-up.

Usage: python -m bench.speed.peers [--files N] [--live N] [--interviews N] [SYSTEM...]
Writes build/peers/results.json as it goes, then prints the table and draws build/peers/peers.svg.
"""

import argparse
import importlib.metadata
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from bench.support.audio import pieces
from bench.support.corpus import Clip, clips, cpu_name, word_error_rate
from bench.support.peers.report import NEVER, RESULTS, Result, Run, report
from bench.support.peers.score import TAIL, error_rate, final_delays, first_showings, word_times, write_script
from bench.support.peers.systems import SYSTEMS
from bench.support.peers.weights import FOLDER, weights

SEED = 0
CROWDS = (2, 4, 8, 16, 32)
LONG = 11  # seconds; longer sentences would leave a short live stream with too few turns
SHORT = 4.5  # seconds; a crowd's speakers each say two such sentences
PATIENCE = 120  # seconds for any one answer, and 30 more for each sentence


@dataclass(frozen=True)
class Sample:
    files: list[Clip]
    live: list[Clip]
    short: list[Clip]
    interviews: list[Clip]


def choose(files: int, live: int, interviews: int) -> Sample:
    """A larger count keeps the clips of a smaller one."""
    read, times = clips("read"), word_times()
    random.Random(SEED).shuffle(read)
    aligned = [clip for clip in read if clip.path in times and clip.seconds <= LONG]
    short = [clip for clip in aligned if times[clip.path][-1][2] <= SHORT]
    return Sample(
        read[:files], aligned[:live], short, sorted(clips("osce"), key=lambda clip: clip.seconds)[:interviews]
    )


def measure(result: Result, paths: list[str], sample: Sample, threads: int, crowds: list[int]) -> None:
    """Fills in the result piece by piece, so that a failure keeps what came before it."""
    pipe, theirs = multiprocessing.Pipe()

    def ask(*request: object) -> Any:
        pipe.send(request)
        if not pipe.poll(PATIENCE + 30 * max(len(sample.files), len(sample.live))):
            raise TimeoutError("no answer")
        return pipe.recv()

    def is_carried(count: int) -> bool:
        pairs = [[sample.short[(2 * index + each) % len(sample.short)] for each in (0, 1)] for index in range(count)]
        scripts = [write_script(pair) for pair in pairs]
        _, heard, _ = ask("live", [script.audio for script in scripts])
        delays = [delay for both in zip(scripts, heard, strict=True) for delay in final_delays(*both)]
        result.crowds[count] = min(statistics.median(delays), NEVER)
        return result.crowds[count] <= TAIL

    def hear_interview(clip: Clip) -> tuple[float, str]:
        parts = [None] if SYSTEMS[result.name].finds_turns else pieces(clip.audio())
        seconds, texts, _ = ask("files", [(clip.file, samples) for samples in parts])
        return seconds, " ".join(texts)

    command = [sys.executable, "-m", "bench.support.peers.worker", str(theirs.fileno())]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "HF_HUB_OFFLINE": "1"}
    environment["PYTHONPATH"] = str(Path(__file__).parents[2])
    with (FOLDER / f"{result.name}.log").open("w") as log:
        start = time.perf_counter()
        worker = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=environment, stdout=log, stderr=log)
    theirs.close()
    try:
        does_files, does_live = ask(result.name, paths, threads, sample.short[0].file)
        result.start = time.perf_counter() - start
        if does_files and sample.files:
            ask("files", [(sample.short[0].file, sample.short[0].audio())])  # to warm up
            seconds, result.texts, result.memory = ask("files", [(clip.file, clip.audio()) for clip in sample.files])
            result.file_errors = word_error_rate(sample.files, result.texts)
            result.speed = sum(clip.seconds for clip in sample.files) / seconds
        if does_live and sample.live:
            script = write_script(sample.live)
            result.cores, (shown,), result.memory = ask("live", [script.audio])
            result.lines, result.live_errors = shown, error_rate(script, shown)
            result.shown = first_showings(script, [(at, f"{final} {sure}{guess}") for at, final, sure, guess in shown])
            result.settled = first_showings(script, [(at, f"{final} {sure}") for at, final, sure, _ in shown])
            result.finals = [min(delay, NEVER) for delay in final_delays(script, shown)]
            result.streams = int(statistics.median(result.finals) <= TAIL)
            if not SYSTEMS[result.name].takes_crowds:
                result.streams, crowds = result.streams * int(threads / result.cores), []
            for count in crowds:
                if not (result.streams and is_carried(count)):
                    break
                result.streams = count
        if does_files and sample.interviews:
            times, texts = zip(*map(hear_interview, sample.interviews), strict=True)
            result.interview_errors = word_error_rate(sample.interviews, list(texts))
            result.interview_speed = sum(clip.seconds for clip in sample.interviews) / sum(times)
    finally:
        worker.kill()  # some peers have threads that never end
        worker.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", nargs="*", default=list(SYSTEMS), help=", ".join(SYSTEMS))
    parser.add_argument("--files", type=int, default=60, help="clips to transcribe as files")
    parser.add_argument("--live", type=int, default=12, help="clips to speak as one live stream")
    parser.add_argument("--interviews", type=int, default=1, help="to transcribe as files, the shortest first")
    parser.add_argument("--crowds", type=int, nargs="*", default=CROWDS, help="counts of streams to try, rising")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--saved", action="store_true", help="run nothing: report the last run again")
    arguments = parser.parse_args()
    if arguments.saved:
        return report(msgspec.json.decode(RESULTS.read_bytes(), type=Run), FOLDER / "peers.svg")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    FOLDER.mkdir(parents=True, exist_ok=True)
    sample = choose(arguments.files, arguments.live, arguments.interviews)
    run = Run(cpu_name(), arguments.threads, sample.files, sample.live, sample.interviews)
    for name in arguments.systems:
        system, result, start = SYSTEMS[name], Result(name), time.perf_counter()
        run.results.append(result)
        try:
            result.version = importlib.metadata.version(system.package)
            paths = list(map(weights, system.weights))
            # A first start converts weights and fills caches, so only the second counts.
            measure(Result(name), paths, Sample([], [], sample.short, []), arguments.threads, [])
            measure(result, paths, sample, arguments.threads, arguments.crowds)
        except EOFError:
            result.failure = f"stopped; see {FOLDER / name}.log"
        except (ImportError, OSError) as error:
            result.failure = str(error)
        run.save(RESULTS)
        print(f"{name}: {result.failure or 'done'}, {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)
    report(run, FOLDER / "peers.svg")


if __name__ == "__main__":
    main()
