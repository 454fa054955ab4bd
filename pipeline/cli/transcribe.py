"""Transcribe audio or video files."""

import argparse
import io
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, cast

import msgspec
from tqdm import tqdm

from earful.native.errors import AudioError, OptionError
from earful.pipeline.cli.common import (
    add_stream_arguments,
    complain,
    load_service,
    print_stats,
    printable,
    stream_options,
)
from earful.pipeline.files import open_audio, run_media
from earful.pipeline.service import Service
from earful.pipeline.subtitles import SubtitleWriter
from earful.stages.events import Event, Final, Ready
from earful.stages.media import Media

BAR = "{desc} {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s [{remaining} left]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="any audio or video file, or - for stdin")
    parser.add_argument("--format", choices=["text", "jsonl", "srt", "vtt"], default="text")
    parser.add_argument("--live", action="store_true", help="take the streaming path, with partials, unpaced")
    add_stream_arguments(parser)


async def run(arguments: argparse.Namespace) -> int:
    options = stream_options(arguments)
    if arguments.format in ("srt", "vtt") and len(arguments.files) > 1:
        raise OptionError(f"--format {arguments.format} makes one subtitle file: give it one file at a time")
    async with load_service(arguments) as service:
        start = time.perf_counter()
        results = [await _transcribe(service, name, arguments, options) for name in arguments.files]
        if arguments.stats:
            print_stats(service, sum(seconds for seconds, _ in results), time.perf_counter() - start)
    return 0 if all(succeeded for _, succeeded in results) else 1


def _formatter(kind: str) -> Callable[[Event], str]:
    if kind == "jsonl":
        return lambda event: msgspec.json.encode(event).decode() + "\n"
    subtitles = SubtitleWriter("srt" if kind == "srt" else "vtt")
    separator = ""

    def render(event: Event) -> str:
        nonlocal separator
        if kind != "text":
            return (
                subtitles.turn(event.words) if isinstance(event, Final) else subtitles.header * isinstance(event, Ready)
            )
        if not isinstance(event, Final) or not event.text:
            return ""
        text, separator = separator + event.text, " "
        return text

    return render


async def _transcribe(
    service: Service, name: str, arguments: argparse.Namespace, options: dict[str, Any]
) -> tuple[float, bool]:
    """Returns the seconds of audio read, and whether that was all of it."""
    render, done, problem = _formatter(arguments.format), 0.0, None
    bar = tqdm(desc=printable(name)[-30:], unit=" s", unit_scale=True, leave=False, disable=None)
    # A bar would overwrite an unfinished line on the same terminal.
    held: list[str] | None = [] if arguments.format == "text" and sys.stdout.isatty() and name != "-" else None

    def show(event: Event) -> None:
        if not (text := render(event)):
            return
        if held is not None:
            held.append(text)
        elif text.endswith("\n"):
            bar.write(text, sys.stdout, end="")
        else:
            if sys.stdout.isatty():
                bar.close()
            sys.stdout.write(text)
        sys.stdout.flush()

    def advance(seconds: float) -> None:
        nonlocal done
        if media.seconds:
            bar.total, bar.bar_format = max(media.seconds, seconds + 0.01), BAR
        bar.update(seconds - done)
        done = seconds

    try:
        with bar, nullcontext(cast(io.BufferedReader, sys.stdin.buffer)) if name == "-" else open_audio(name) as file:
            media = Media(file)
            await run_media(service, media, show, "lockstep" if arguments.live else "file", advance, **options)
    except AudioError as error:
        problem = error
    if arguments.format == "text":
        print("".join(held or ()), flush=True)  # even after a failure, so that line n is file n
    if problem:
        complain(f"{name}: {problem}")
    return done, problem is None
