"""NVIDIA's FastConformer transducers: cache-aware Nemotron (RNN-T), and Parakeet (token and duration)."""

from earful.native.family import Family
from earful.native.graph import Runtime
from earful.native.transducer.config import Config, read_config
from earful.native.transducer.nemotron import Nemotron
from earful.native.transducer.parakeet import Parakeet
from earful.native.transducer.weights import tensors


def _model(config: Config, tokenizer: str, runtime: Runtime) -> Nemotron | Parakeet:
    return (Nemotron if config.encoder_config.causal else Parakeet)(config, tokenizer, runtime)


FAMILY = Family(config=Config, read_config=read_config, tensors=tensors, model=_model)
