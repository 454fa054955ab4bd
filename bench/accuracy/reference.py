"""What transformers gives, greedily and in float32, for the other benchmarks to compare with.

python -m bench.accuracy.reference transcripts [SET...] [--model whisper-small] [--every N]
    adds to build/MODEL-reference.json
python -m bench.accuracy.reference times
    writes build/word_times.json, by forced alignment with wav2vec 2.0

Needs the `reference` extra.
"""

import argparse
import json
from collections.abc import Iterator

import numpy as np

from bench.support.audio import pieces
from bench.support.corpus import CONVERSATION_SETS, SENTENCE_SETS, Clip, clips
from bench.support.scoring import WORD_TIMES, Times, reference_file, saved
from bench.support.torch_reference import load_reference, torch, transformers
from earful.native.arrays import Floats
from earful.native.store.listings import MODELS

ALIGNER = "facebook/wav2vec2-base-960h"
ALIGNER_FRAME = 0.02


def transcripts(name: str, some: list[Clip]) -> Iterator[tuple[str, str]]:
    if name == "granite":
        processor, model = load_reference()
    else:
        listing = MODELS[name]
        source, pin = listing.repository, {"revision": listing.revision}
        processor = transformers.WhisperProcessor.from_pretrained(source, **pin)
        model = transformers.WhisperForConditionalGeneration.from_pretrained(source, dtype=torch.float32, **pin).eval()

    def read(audio: Floats, language: str | None) -> str:
        if name == "granite":
            tokens = model.generate(**processor(audio, sampling_rate=16_000))
        else:
            inputs = processor(audio, sampling_rate=16_000, return_tensors="pt", return_attention_mask=True)
            tokens = model.generate(**inputs, language=language, task="transcribe", num_beams=1)
        return str(processor.batch_decode(tokens, skip_special_tokens=True)[0]).strip()

    for clip in some:
        yield clip.path, " ".join(read(piece, clip.language) for piece in pieces(clip.audio()))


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


def times() -> dict[str, Times]:
    """A word runs from its first letter to the word separator after it. Every fifth clip of `read`."""
    processor = transformers.AutoProcessor.from_pretrained(ALIGNER)
    model = transformers.AutoModelForCTC.from_pretrained(ALIGNER).eval()
    result: dict[str, Times] = {}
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["transcripts", "times"])
    parser.add_argument("sets", nargs="*", default=[*CONVERSATION_SETS, *SENTENCE_SETS])
    whispers = [name for name in MODELS if name.startswith("whisper")]
    parser.add_argument("--model", choices=["granite", *whispers], default="granite")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth clip")
    arguments = parser.parse_intermixed_args()
    WORD_TIMES.parent.mkdir(exist_ok=True)
    if arguments.job == "times":
        WORD_TIMES.write_text(json.dumps(times(), indent=0))
        return
    texts = saved(output := reference_file(arguments.model))
    wanted = [clip for name in arguments.sets for clip in clips(name)[:: arguments.every] if clip.path not in texts]
    for path, text in transcripts(arguments.model, wanted):
        texts[path] = text
        output.write_text(json.dumps(texts, indent=0))  # so that a run which is stopped loses nothing


if __name__ == "__main__":
    main()
