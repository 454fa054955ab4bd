"""Random checkpoints for the GPU benchmarks, written on the CPU. Needs the `reference` extra.

Usage: python -m bench.gpu.checkpoints FAMILY... [--small]

The full sizes are those of Granite, Parakeet v3, Nemotron 3.5, Whisper large-v3-turbo, Qwen3-ASR 0.6B and Voxtral
Realtime. They write about as many tokens as speech does, since that sets the cost of decoding; but Qwen3-ASR never
ends its text, so it serves only to check agreement. granite-sure is as sure of its tokens as the published
model, which sets the cost of its live steps.
"""

import argparse
import math
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np

from bench.support.checkpoints import voxtral as voxtral_checkpoints
from bench.support.gpu import FAMILIES, add_speech_flag, cut, random_folder, speech


def write_voxtral(folder: Path, size: str) -> None:
    """On all the cores, as it has 4 billion weights. It writes one token a step, whatever they are."""
    config = voxtral_checkpoints.describe(size)
    shapes, layers = voxtral_checkpoints.shapes(config), config["text_config"]["num_hidden_layers"]
    header, path = voxtral_checkpoints.safetensors_header(shapes), folder / "model.safetensors"
    starts, end = {}, len(header)
    for name in sorted(shapes):
        starts[name], end = end, end + 2 * math.prod(shapes[name])

    def write(name: str) -> None:
        with path.open("r+b") as file:
            file.seek(starts[name])
            tensor = voxtral_checkpoints.random_tensor(name, shapes[name], layers)
            file.write(tensor.astype(ml_dtypes.bfloat16).view(np.uint16).data)

    folder.mkdir(parents=True)
    path.write_bytes(header)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        written = pool.map(write, shapes)
        voxtral_checkpoints.write_settings(folder, size)
        list(written)


def write(family: str, folder: Path, small: bool, clips: list[Path]) -> None:
    if family == "voxtral":
        return write_voxtral(folder, "small" if small else "4b")
    from bench.support.checkpoints import gpu  # here, because it needs torch

    several_voices = np.stack(cut(speech(clips), 8, 4, 4))
    gpu.write(family, folder, small, several_voices)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("families", nargs="+", choices=FAMILIES)
    flags.add_argument("--small", action="store_true", help="a few narrow layers")
    add_speech_flag(flags)
    arguments = flags.parse_args()
    for family in arguments.families:
        folder = random_folder(family, arguments.small)
        if not folder.exists():
            unfinished = folder.with_suffix(".part")
            shutil.rmtree(unfinished, ignore_errors=True)
            write(family, unfinished, arguments.small, arguments.clips)
            unfinished.rename(folder)
        print(folder)


if __name__ == "__main__":
    main()
