"""Mistral's Voxtral Realtime: a causal encoder, and a language model that writes one token for each 80 ms."""

import msgspec

from earful.native.graph import Runtime
from earful.native.modelfile import ModelFile
from earful.native.voxtral.config import Config
from earful.native.voxtral.model import Voxtral
from earful.native.voxtral.tekken import tokenizer
from earful.native.voxtral.weights import convert, memory_needed

__all__ = ["convert", "load", "memory_needed", "tokenizer"]

HAS_LANGUAGE_MODEL = True


def load(file: ModelFile, runtime: Runtime) -> Voxtral:
    return Voxtral(msgspec.json.decode(file.header.config, type=Config), file.header.tokenizer, runtime)
