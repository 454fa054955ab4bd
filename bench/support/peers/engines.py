"""Other programs' file engines. Each is timed in a process of its own, since some bring their own ggml."""

import importlib
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any


def transcribe_cpp(path: str, threads: int) -> Callable[[Any], str]:
    session = importlib.import_module("transcribe_cpp").Model(path, backend="cpu").session(n_threads=threads)
    return lambda samples: session.run(samples).text


def faster_whisper(path: str, threads: int) -> Callable[[Any], str]:
    model = importlib.import_module("faster_whisper").WhisperModel(
        path, "cpu", compute_type="int8", cpu_threads=threads
    )
    options = {"language": "en", "beam_size": 1, "temperature": 0, "without_timestamps": True}
    return lambda samples: "".join(segment.text for segment in model.transcribe(samples, **options)[0])


def whisper_cpp(path: str, threads: int) -> Callable[[Any], str]:
    options = {"language": "en", "temperature_inc": 0.0, "no_timestamps": True, "greedy": {"best_of": 1}}
    model = importlib.import_module("pywhispercpp.model").Model(path, n_threads=threads, **options)
    return lambda samples: " ".join(segment.text for segment in model.transcribe(samples))


def time_engine(
    engine: Callable[[str, int], Callable[[Any], str]],
    path: str,
    threads: int,
    clips: Sequence[Any],
    python: str = sys.executable,
) -> tuple[float, list[str]]:
    """The seconds for all the decoded clips, after one to warm up, and their texts. `python` need not have Earful."""
    job = pickle.dumps((engine.__name__, path, threads, clips))
    seconds, texts = pickle.loads(subprocess.run([python, __file__], input=job, capture_output=True, check=True).stdout)
    return seconds, texts


if __name__ == "__main__":
    name, path, threads, clips = pickle.load(sys.stdin.buffer)
    transcribe = globals()[name](path, threads)
    transcribe(clips[0])
    start = time.perf_counter()
    texts = [transcribe(samples) for samples in clips]
    sys.stdout.buffer.write(pickle.dumps((time.perf_counter() - start, texts)))
