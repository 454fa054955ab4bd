"""Qwen3-ASR: a windowed audio encoder, whose rows are part of a language model's prompt."""

from earful.native.family import Family
from earful.native.qwen.config import Config, read_config
from earful.native.qwen.model import Qwen
from earful.native.qwen.weights import tensors

FAMILY = Family(config=Config, read_config=read_config, tensors=tensors, model=Qwen, has_language_model=True)
