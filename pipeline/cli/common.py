"""What the commands share."""

import argparse
import sys
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from earful.native.store.listings import OWN_OPTIONS, models_that_take
from earful.pipeline.service import Service, open_service
from earful.stages.options import StreamOptions, parse_options

STREAM_FLAGS: dict[str, dict[str, Any]] = {
    "silence_timeout": {"metavar": "SECONDS", "help": "silence that ends a turn"},
    "step": {"metavar": "SECONDS", "help": "audio between partials (default: 0.24 for granite on a CPU, else 0.16)"},
    "max_turn": {"metavar": "SECONDS", "help": "the longest turn"},
    "hotword": {"dest": "hotwords", "action": "append", "metavar": "PHRASE", "help": "a name to expect; repeatable"},
    "speakers": {"metavar": "auto|N", "help": "say who spoke each word; N is the number of speakers, if known"},
    "detector": {"choices": ["webrtc", "silero"], "help": "the voice detector; silero does better in noise"},
    "turn_taking": {"choices": ["silence", "words"], "help": "whether the words, too, decide when a turn ends"},
    "channel_mode": {
        "choices": ["mix", "separate", "auto"],
        "help": "hear channels as one, apart, or apart where their voices differ (default: auto for files, else mix)",
    },
    "lookahead": {"metavar": "FRAMES", "help": "80 ms frames that a streaming model waits for"},
    "delay": {"metavar": "SECONDS", "help": "how far a continuous model's text follows the speech"},
    "language": {"metavar": "LANGUAGE", "help": "as in de, de-DE or German (default: told from the speech)"},
    "context": {"metavar": "TEXT", "help": "names, terms or a topic"},
    "numbers": {"choices": ["digits", "words", "model"], "help": "how to write numbers; model changes no text"},
    "fillers": {"action": argparse.BooleanOptionalAction, "help": 'keep "um" and "uh" (default: keep them)'},
    "redact": {"action": "store_const", "const": True, "help": "mask card numbers and other long strings of digits"},
}


def add_stream_arguments(parser: argparse.ArgumentParser, **defaults: Any) -> None:
    parser.add_argument("--stats", action="store_true", help="print the time spent in each stage")
    group = parser.add_argument_group("recognition")
    for flag, settings in STREAM_FLAGS.items():
        note = _note(settings.get("dest", flag), defaults)
        group.add_argument("--" + flag.replace("_", "-"), **settings | {"help": settings["help"] + note})


def _note(option: str, defaults: Mapping[str, Any]) -> str:
    """No flag has a default of its own, so that an option that is left out stays the stream's choice."""
    if option in OWN_OPTIONS:
        return f" (only with {' or '.join(models_that_take(option))})"
    default = defaults.get(option, getattr(StreamOptions(), option, None))
    return "" if default is None or isinstance(default, bool) else f" (default: {default})"


def stream_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Checked now, before a model is loaded."""
    names = (settings.get("dest", flag) for flag, settings in STREAM_FLAGS.items())
    options = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    parse_options(options)
    return options


def load_service(arguments: argparse.Namespace) -> AbstractAsyncContextManager[Service]:
    return open_service(arguments.model, arguments.device, arguments.threads)


def printable(text: str) -> str:
    """A file's name may hold line breaks and terminal escapes."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def complain(message: str) -> None:
    print(f"earful: {printable(message)}", file=sys.stderr)


def print_stats(service: Service, audio: float, wall: float) -> None:
    runtime, timings = service.model.runtime, service.timings
    lines = [f"{'stage':22}{'seconds':>9}{'calls':>8}"]
    lines += [f"{stage:22}{seconds:9.3f}{timings.calls[stage]:8}" for stage, seconds in timings.seconds.items()]
    lines.append(
        f"{audio:.1f} s of audio in {wall:.2f} s: {audio / wall:.1f} times real time"
        f" ({runtime.kernels.name} kernels, {runtime.threads} threads)"
    )
    print("\n".join(lines), file=sys.stderr)
