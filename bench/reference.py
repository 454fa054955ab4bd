"""What transformers gives in float32, for the other benchmarks to compare with. Needs the `reference` extra.

python bench/reference.py transcripts   writes build/reference.json
python bench/reference.py times         writes build/word_times.json, by forced alignment with wav2vec 2.0
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from corpus import ROOT, SENTENCE_SETS, clips
from torch_reference import load_reference, torch, transformers

from earful.native.arrays import Floats

ALIGNER = "facebook/wav2vec2-base-960h"
ALIGNER_FRAME = 0.02
WORD_TIMES = ROOT / "build/word_times.json"


def transcripts() -> dict[str, str]:
    processor, model = load_reference()
    texts = {}
    for clip in clips(*SENTENCE_SETS):
        tokens = model.generate(**processor(clip.audio(), sampling_rate=16_000))
        texts[clip.path] = processor.batch_decode(tokens, skip_special_tokens=True)[0]
    return texts


def force_align(scores: Floats, tokens: list[int]) -> list[int]:
    """The CTC state of each frame on the best path. Token i is state 2i + 1, and even states are blank."""
    states = np.zeros(2 * len(tokens) + 1, int)
    states[1::2] = tokens
    may_skip = np.where(states != np.roll(states, 2), 0, -np.inf)
    best, moves = np.where(np.arange(len(states)) < 2, scores[0, states], -np.inf), []
    for frame in scores[1:]:
        padded = np.pad(best, (2, 0), constant_values=-np.inf)
        ways = np.stack([best, padded[1:-1], padded[:-2] + may_skip])
        moves.append(ways.argmax(axis=0))
        best = ways.max(axis=0) + frame[states]
    path = [len(states) - 2 + int(best[-2:].argmax())]
    for move in reversed(moves):
        path.append(path[-1] - int(move[path[-1]]))
    return path[::-1]


def times() -> dict[str, list[tuple[str, float, float]]]:
    """A word runs from its first letter to the word separator after it. Every fifth clip of `read`."""
    processor = transformers.AutoProcessor.from_pretrained(ALIGNER)
    model = transformers.AutoModelForCTC.from_pretrained(ALIGNER).eval()
    result: dict[str, list[tuple[str, float, float]]] = {}
    for clip in clips("read")[::5]:
        words = (clip.text or "").split()
        with torch.no_grad():
            logits = model(**processor(clip.audio(), sampling_rate=16_000, return_tensors="pt")).logits[0]
        tokens = processor.tokenizer.convert_tokens_to_ids(list("|".join(words) + "|"))
        path, letter = force_align(logits.log_softmax(-1).numpy(), tokens), 0
        result[clip.path] = []
        for word in words:
            start, end = (path.index(2 * index + 1) * ALIGNER_FRAME for index in (letter, letter + len(word)))
            result[clip.path].append((word.lower(), round(start, 2), round(end, 2)))
            letter += len(word) + 1
    return result


if __name__ == "__main__":
    jobs: dict[str, tuple[Any, Path]] = {
        "transcripts": (transcripts, ROOT / "build/reference.json"),
        "times": (times, WORD_TIMES),
    }
    job, output = jobs[sys.argv[1]]
    output.parent.mkdir(exist_ok=True)
    output.write_text(json.dumps(job(), indent=0))
