"""What the GPU benchmarks share: their checkpoints' places, their speech, and turns on the card."""

import argparse
import fcntl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bench import ROOT
from bench.support.served import read_clips
from earful.native.arrays import Floats
from earful.native.model import SAMPLE_RATE, Model
from earful.pipeline.api.sample import SAMPLE
from earful.stages.encoders.frontend import MelStream

FAMILIES = ("granite", "granite-sure", "parakeet", "nemotron", "whisper", "qwen", "voxtral")
FOLDER = ROOT / "build/checkpoints/gpu"


def random_folder(family: str, small: bool) -> Path:
    return FOLDER / f"{family}-{'small' if small else 'full'}"


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("--device", default="cuda")
    flags.add_argument("--small", action="store_true", help="the small random checkpoint, not the full-size one")
    flags.add_argument("--model", help="a name or a folder, in place of a random checkpoint")
    add_speech_flag(flags)
    return flags


def add_speech_flag(flags: argparse.ArgumentParser) -> None:
    flags.add_argument("--clips", type=Path, nargs="+", default=[Path(SAMPLE)], help="speech, or folders of WAVs")


def chosen_model(family: str, arguments: argparse.Namespace) -> tuple[str, str]:
    """What to load, and the label of its figures."""
    if arguments.model:
        return arguments.model, Path(arguments.model).name
    folder = random_folder(family, arguments.small)
    if not folder.exists():
        sys.exit(f"first run: python -m bench.gpu.checkpoints {family}{' --small' if arguments.small else ''}")
    return str(folder), f"{folder.name} (RANDOM weights)"


def speech(paths: list[Path]) -> Floats:
    return (np.frombuffer(b"".join(read_clips(paths)), np.int16) / 32768).astype(np.float32)


def cut(audio: Floats, count: int, shortest: float, longest: float) -> list[Floats]:
    """Seeded pieces of different lengths, the longest first."""
    choose, looped = np.random.default_rng(0), np.resize(audio, len(audio) + round(longest * SAMPLE_RATE))
    lengths = sorted((choose.uniform(shortest, longest, count) * SAMPLE_RATE).astype(int), reverse=True)
    return [looped[choose.integers(len(audio)) :][:length] for length in lengths]


def features(model: Model, audio: Floats) -> Floats:
    """Cut to whole encoder frames."""
    mels = MelStream(model.mel, 0).push(audio).values
    return mels[: len(mels) - len(mels) % (model.frame_samples // model.mel.hop)]


@contextmanager
def the_card(timed: bool = True) -> Iterator[None]:
    """Benchmarks that are started together load side by side, and then measure one at a time."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "lock").open("w") as lock:
        print("waiting for the card", file=sys.stderr, flush=True)
        fcntl.flock(lock, fcntl.LOCK_EX if timed else fcntl.LOCK_SH)
        print("measuring", file=sys.stderr, flush=True)
        yield
