"""Times one peer for bench/whisper_speed.py. It runs in the peers' own environment, which lacks Earful."""

import importlib
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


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


if __name__ == "__main__":
    path, threads, clips = pickle.load(sys.stdin.buffer)
    transcribe = (faster_whisper if Path(path).is_dir() else whisper_cpp)(path, threads)
    transcribe(clips[0])
    start = time.perf_counter()
    texts = [transcribe(samples) for samples in clips]
    sys.stdout.buffer.write(pickle.dumps((time.perf_counter() - start, texts)))
