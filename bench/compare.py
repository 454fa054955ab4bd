"""Compares features, encoder output and tokens with transformers. Needs the `reference` extra.

Usage: python bench/compare.py [FILE...]   (default: ten clips of `read`)
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from corpus import clips
from torch_reference import load_reference, torch

from earful.native import catalog
from earful.native.arrays import Array, Floats
from earful.native.granite.model import Granite
from earful.native.model import Step, complete
from earful.stages.frontend import MelStream
from earful.stages.media import Media


class Agreement(NamedTuple):
    feature_error: float  # the largest absolute difference
    encoder_error: float  # the norm of the difference, relative to the reference's
    tokens: Array
    reference_tokens: Array


def compare(ours: Granite, processor: Any, theirs: Any, audio: Floats) -> Agreement:
    # As in a real turn: whole frames, and silence at the ends, where the two pad differently.
    audio = np.pad(audio, (ours.padding, ours.padding + -len(audio) % ours.frame_samples))
    frontend = MelStream(ours.mel, 0)
    mels = np.concatenate([frontend.push(audio).values, frontend.drain().values])[: len(audio) // ours.mel.hop]
    rows, segments = ours.prepare([Step(mels)])
    hidden, best, *_ = complete(ours.forward(rows, segments))
    with torch.no_grad():
        features = processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
        expected = theirs.encoder(features).last_hidden_state[0]
        tokens = theirs.ctc_head(expected).argmax(-1).numpy()
    return Agreement(
        float(np.abs(rows - features[0].numpy()).max()),
        float(np.linalg.norm(hidden - expected.numpy()) / np.linalg.norm(expected.numpy())),
        best[:, 0].astype(int),
        tokens,
    )


def main(paths: list[Path]) -> None:
    ours, reference, results = catalog.load("granite"), load_reference(), []
    assert isinstance(ours, Granite)
    for path in paths:
        with path.open("rb") as file:
            results.append(compare(ours, *reference, np.concatenate(list(Media(file).blocks(1 << 20)))))
    same = np.concatenate([result.tokens == result.reference_tokens for result in results])
    print(f"{len(paths)} files, {ours.runtime.kernels.name} kernels")
    print(f"features: largest difference {max(result.feature_error for result in results):.1e}")
    print(f"encoder output: median relative error {np.median([result.encoder_error for result in results]):.1%}")
    print(f"tokens: the same in {same.mean():.1%} of {len(same)} frames")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]] or [clip.file for clip in clips("read")[::18]])
