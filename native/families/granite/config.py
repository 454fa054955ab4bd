"""The checkpoint's settings. One that would give plausible but wrong text fails to parse."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from earful.native.errors import ModelError
from earful.native.store.checkpoint import read_json

Size = Annotated[int, msgspec.Meta(gt=0, le=65536)]


class Encoder(msgspec.Struct, frozen=True):
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Annotated[int, msgspec.Meta(ge=2, le=64)]
    num_attention_heads: Size
    head_dim: Size
    num_mel_bins: Size
    context_size: Size
    max_position_embeddings: Size
    conv_kernel_size: Size
    conv_expansion_factor: Size
    subsample_layers: Annotated[frozenset[int], msgspec.Meta(max_length=3)]
    hidden_act: Literal["silu"]
    attention_bias: bool

    def __post_init__(self) -> None:
        if self.context_size > self.max_position_embeddings:
            raise ValueError("context_size is over max_position_embeddings")
        if not self.subsample_layers <= set(range(self.num_hidden_layers)):
            raise ValueError("subsample_layers names a layer that does not exist")

    @property
    def conv_width(self) -> int:
        return self.hidden_size * self.conv_expansion_factor

    @property
    def attention_width(self) -> int:
        return self.num_attention_heads * self.head_dim

    @property
    def lower_half(self) -> int:
        """The blocks after which the head's guess is fed back."""
        return self.num_hidden_layers // 2

    def rate(self, block: int) -> int:
        """Rows per output frame at a block's input."""
        return 1 << sum(layer >= block for layer in self.subsample_layers)


class Features(msgspec.Struct, frozen=True):
    sampling_rate: Literal[16000]
    n_fft: Literal[512]
    win_length: Literal[400]
    hop_length: Literal[160]
    delta_win_length: Literal[3]
    logmel_floor_db: float


class ModelJson(msgspec.Struct):
    encoder_config: Encoder
    pad_token_id: int
    tie_word_embeddings: bool = True


class ProcessorJson(msgspec.Struct):
    feature_extractor: Features


class Config(msgspec.Struct, frozen=True):
    """What a converted model stores."""

    encoder: Encoder
    features: Features
    blank: int


def read_config(folder: Path) -> Config:
    model = read_json(folder / "config.json", ModelJson)
    features = read_json(folder / "processor_config.json", ProcessorJson).feature_extractor
    if not model.tie_word_embeddings:
        raise ModelError(f"{folder} has an untied CTC head, which is not supported")
    return Config(model.encoder_config, features, model.pad_token_id)
