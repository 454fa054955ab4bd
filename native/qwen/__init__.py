"""Qwen3-ASR: a windowed audio encoder, whose rows are part of a language model's prompt."""

from earful.native.qwen.model import Qwen as load
from earful.native.qwen.weights import convert

HAS_LANGUAGE_MODEL = True

__all__ = ["convert", "load"]
