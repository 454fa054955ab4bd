"""OpenAI's Whisper: an encoder over 30 s of audio, and a language model that attends to it."""

import msgspec

from earful.native.graph import Runtime
from earful.native.modelfile import ModelFile
from earful.native.whisper.config import Config
from earful.native.whisper.model import Whisper
from earful.native.whisper.weights import convert

__all__ = ["convert", "load"]

HAS_LANGUAGE_MODEL = True


def load(file: ModelFile, runtime: Runtime) -> Whisper:
    return Whisper(msgspec.json.decode(file.header.config, type=Config), file.header.tokenizer, runtime)
