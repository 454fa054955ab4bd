"""What transformers' Whisper writes, greedily and in float32, for bench/whisper_accuracy.py to compare with.

Usage: python bench/whisper_reference.py [--model NAME] [--every N] [SET...]
Adds to build/NAME-reference.json, so a run that is stopped loses nothing. Needs the `reference` extra.
"""

import argparse
import json

from corpus import ROOT, clips
from torch_reference import torch, transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["read"])
    parser.add_argument("--model", default="whisper-small")
    parser.add_argument("--every", type=int, default=2, help="take every Nth clip")
    arguments = parser.parse_args()
    source, saved = f"openai/{arguments.model}", ROOT / f"build/{arguments.model}-reference.json"
    processor = transformers.WhisperProcessor.from_pretrained(source)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(source, dtype=torch.float32).eval()
    saved.parent.mkdir(exist_ok=True)
    texts = json.loads(saved.read_text()) if saved.exists() else {}
    for clip in clips(*arguments.sets)[:: arguments.every]:
        if clip.path not in texts:
            inputs = processor(clip.audio(), sampling_rate=16_000, return_tensors="pt", return_attention_mask=True)
            tokens = model.generate(**inputs, language=clip.language, task="transcribe", num_beams=1)
            texts[clip.path] = processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()
            saved.write_text(json.dumps(texts, indent=0))


if __name__ == "__main__":
    main()
