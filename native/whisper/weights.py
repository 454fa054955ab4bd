"""Converts the published tensors."""

from typing import Any

import msgspec
import numpy as np

from earful.native.checkpoint import Checkpoint, read_json
from earful.native.errors import ModelError
from earful.native.kernels import Precision
from earful.native.quantise import NamedArrays, linear_tensors
from earful.native.transformer import WHISPER_NAMES, head_tensors, stack_tensors
from earful.native.whisper.config import TAPS, WINDOW, Config, Decoding, Features, Processor


def convert(checkpoint: Checkpoint, precision: Precision, decoder_precision: Precision) -> tuple[Config, NamedArrays]:
    folder = checkpoint.folder
    fields: dict[str, Any] = msgspec.structs.asdict(read_json(folder / "config.json", Config))
    fields["decoding"] = read_json(folder / "generation_config.json", Decoding)
    try:
        config = Config(**fields)
    except ValueError as error:
        raise ModelError(f"cannot use {folder}: {error}") from error
    if (saved := folder / "processor_config.json").exists():
        features = read_json(saved, Processor).feature_extractor
    else:
        features = read_json(folder / "preprocessor_config.json", Features)
    if features.feature_size != config.num_mel_bins:
        raise ModelError(f"cannot use {folder}: the processor's feature_size differs from num_mel_bins")
    return config, _tensors(checkpoint, config, precision, decoder_precision)


def _tensors(checkpoint: Checkpoint, config: Config, precision: Precision, decoder_precision: Precision) -> NamedArrays:
    take, width = checkpoint.take, config.d_model
    for name, inputs in (("conv1", config.num_mel_bins), ("conv2", width)):
        by_tap = take(f"model.encoder.{name}.weight", width, inputs, TAPS).transpose(0, 2, 1).reshape(width, -1)
        padded = np.pad(by_tap, ((0, 0), (0, -by_tap.shape[1] % 64)))
        yield from linear_tensors(name, padded, take(f"model.encoder.{name}.bias", width), precision, rotate=True)
    yield "encoder.positions", take("model.encoder.embed_positions.weight", WINDOW, width)
    yield from stack_tensors(checkpoint, "model.encoder", "encoder", config.encoder, WHISPER_NAMES, precision)
    yield "decoder.positions", take("model.decoder.embed_positions.weight", config.max_target_positions, width)
    yield from stack_tensors(checkpoint, "model.decoder", "decoder", config.decoder, WHISPER_NAMES, decoder_precision)
    table = take("model.decoder.embed_tokens.weight", config.vocab_size, width)
    yield from head_tensors("head", table, decoder_precision)
    checkpoint.expect_no_more(unused=("proj_out.weight",))  # a copy of the embedding
