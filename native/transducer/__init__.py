"""NVIDIA's FastConformer transducers: cache-aware Nemotron (RNN-T), and Parakeet (token and duration)."""

import msgspec

from earful.native.graph import Runtime
from earful.native.modelfile import ModelFile
from earful.native.transducer.config import Config
from earful.native.transducer.nemotron import Nemotron
from earful.native.transducer.parakeet import Parakeet
from earful.native.transducer.weights import convert

__all__ = ["convert", "load"]


def load(file: ModelFile, runtime: Runtime) -> Nemotron | Parakeet:
    config = msgspec.json.decode(file.header.config, type=Config)
    return (Nemotron if config.encoder_config.causal else Parakeet)(config, file.header.tokenizer, runtime)
