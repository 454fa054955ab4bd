"""The table and the plot of a run of bench/speed/peers.py."""

import statistics
from importlib import import_module
from pathlib import Path

import msgspec
import numpy as np

from bench.support.corpus import Clip, normalise
from bench.support.peers.systems import SYSTEMS
from bench.support.peers.weights import FOLDER
from bench.support.peers.worker import Shown

RESULTS = FOLDER / "results.json"
NEVER = 1e3  # the delay of a lost sentence, as JSON has no infinity
HEADINGS = (
    "Program|Model|File errors, %|File speed|Interview errors, %|Interview speed|Live errors, %|Shown, s|Settled, s|"
    "Final, s|Cores busy|Streams|Memory, MB|Start, s"
)


class Result(msgspec.Struct):
    name: str
    version: str = ""
    failure: str = ""
    start: float | None = None
    memory: float | None = None
    speed: float | None = None
    file_errors: float | None = None
    interview_speed: float | None = None
    interview_errors: float | None = None
    live_errors: float | None = None
    cores: float | None = None
    streams: int | None = None
    shown: list[float] = []
    settled: list[float] = []
    finals: list[float] = []
    crowds: dict[int, float] = {}  # the median delay of a final, by the count of streams
    texts: list[str] = []
    lines: list[Shown] = []


class Run(msgspec.Struct):
    cpu: str
    threads: int
    files: list[Clip]
    live: list[Clip]
    interviews: list[Clip]
    results: list[Result] = []

    def save(self, path: Path) -> None:
        path.write_bytes(msgspec.json.encode(self))


def _number(value: float | None, digits: int = 1) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def _delays(values: list[float], high: int) -> str:
    if not values:
        return ""
    delays = np.percentile(values, [50, high])
    return " / ".join(f"{delay:.2f}" if delay < NEVER / 2 else "never" for delay in delays)


def _row(result: Result) -> list[str]:
    system = SYSTEMS[result.name]
    return [
        f"{system.program} {result.version}",
        system.model,
        *map(
            _number,
            (result.file_errors, result.speed, result.interview_errors, result.interview_speed, result.live_errors),
        ),
        _delays(result.shown, 95),
        _delays(result.settled, 95),
        _delays(result.finals, 100),
        _number(result.cores, 2),
        _number(result.streams, 0) + ("" if system.takes_crowds or result.streams is None else ", derived"),
        _number(result.memory, 0),
        _number(result.start),
    ]


def _size(some: list[Clip]) -> str:
    words = sum(len(normalise(clip.text).split()) for clip in some)
    return f"{len(some)} clips, {sum(clip.seconds for clip in some):.0f} s, {words} words"


def plot(run: Run, path: Path) -> None:
    matplotlib = import_module("matplotlib")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "peers", "font.size": 10})
    figure = import_module("matplotlib.figure").Figure((8.5, 4.4), layout="constrained")
    axes = figure.subplots()
    for result in run.results:
        if result.shown and result.settled:
            system = SYSTEMS[result.name]
            delays = [statistics.median(values) for values in (result.shown, result.settled, result.finals)]
            label, height = f"{system.program}, {system.model}", [result.live_errors]
            (line,) = axes.plot([min(delays), max(delays)], height * 2, label=label, linewidth=2, alpha=0.8)
            for delay, marker, fill in zip(delays, "oos", ("white", line.get_color(), "none"), strict=True):
                axes.plot([delay], height, marker, color=line.get_color(), markerfacecolor=fill, markersize=8)
    stages = ("first shown", "settled", "final (last words only)")
    for label, marker, fill in zip(stages, "oos", ("white", "grey", "none"), strict=True):
        axes.plot([], [], marker, color="grey", markerfacecolor=fill, markersize=8, label=label)
    axes.set(xlabel="Median seconds from a word's end", ylabel="Live word errors, %", title=_size(run.live))
    axes.set_xscale("symlog", linthresh=1)  # a program that falls behind is late by many seconds
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, metadata={"Date": None})


def report(run: Run, path: Path) -> None:
    print(f"{run.cpu}, {run.threads} threads. Files: {_size(run.files)}. Live: {_size(run.live)}.")
    print(f"Interviews: {_size(run.interviews)}.\n")
    headings = HEADINGS.split("|")
    for row in (headings, ["---"] * len(headings), *(_row(result) for result in run.results if result.start)):
        print(f"| {' | '.join(row)} |")
    for result in run.results:
        if result.crowds:
            print(f"{result.name}, final by streams:", *(f"{n}: {delay:.2f} s" for n, delay in result.crowds.items()))
        if result.failure:
            print(f"{result.name} could not finish: {result.failure}")
    plot(run, path)
