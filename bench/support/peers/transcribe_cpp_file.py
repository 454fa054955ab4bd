"""Writes Parakeet TDT v3 as a Q8_0 file for transcribe-cpp, so that both programs run the same weights."""

import json
import re
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import load_file

RENAMES = (
    (r"encoder\.subsampling\.layers", "enc.pre_encode.conv"),
    (r"encoder\.subsampling\.linear", "enc.pre_encode.out"),
    (r"encoder\.layers", "enc.blocks"),
    ("feed_forward", "ff"),
    ("self_attn?", "attn"),
    ("relative_k_proj", "linear_pos"),
    (r"\.o_proj", ".linear_out"),
    (r"\.([qkv])_proj", r".linear_\1"),
    ("bias_([uv])", r"pos_bias_\1"),
    ("wise_conv", "wise"),
    (r"conv\.norm", "conv.bn"),
    ("encoder_projector", "joint.enc"),
    (r"decoder\.decoder_projector", "joint.pred"),
    (r"joint\.head", "joint.out"),
    (r"decoder\.embedding", "pred.embed"),
    (r"decoder\.lstm\.weight_ih_l(\d)", r"pred.lstm.\1.Wx"),
    (r"decoder\.lstm\.weight_hh_l(\d)", r"pred.lstm.\1.Wh"),
)
SIZES = {
    "parakeet.encoder": {"n_layers": 24, "d_model": 1024, "n_heads": 8, "d_ff": 4096, "conv_kernel": 9}
    | {"subsampling_factor": 8, "subsampling_channels": 256, "pos_emb_max_len": 5000},
    "parakeet.predictor": {"hidden": 640, "n_layers": 2, "vocab": 8193},
    "parakeet.joint": {"hidden": 640, "num_extra_outputs": 5},
    "frontend": {"num_mels": 128, "sample_rate": 16_000, "n_fft": 512, "win_length": 400, "hop_length": 160},
}


def write_peer_file(folder: Path, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "parakeet")
    for section, sizes in SIZES.items():
        for name, size in sizes.items():
            writer.add_uint32(f"stt.{section}.{name}", size)
    for name, text in {"type": "mel", "window": "hann", "normalize": "per_feature"}.items():
        writer.add_string(f"stt.frontend.{name}", text)
    for name, number in {"dither": 0.0, "pre_emphasis": 0.97, "f_min": 0.0, "f_max": 8000.0}.items():
        writer.add_float32(f"stt.frontend.{name}", number)
    writer.add_string("stt.variant", "tdt-0.6b-v3")
    writer.add_string("stt.parakeet.joint.activation", "relu")
    writer.add_array("stt.parakeet.tdt.durations", [0, 1, 2, 3, 4])
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"] | {"<blank>": 8192}
    writer.add_string("tokenizer.ggml.model", "bpe")
    writer.add_array("tokenizer.ggml.tokens", sorted(ids, key=ids.get))
    writer.add_uint32("tokenizer.ggml.blank_token_id", 8192)

    tensors = load_file(folder / "model.safetensors")
    for layer in "01":
        tensors[f"pred.lstm.{layer}.bias"] = np.add(*(tensors.pop(f"decoder.lstm.bias_{h}h_l{layer}") for h in "ih"))
    for name, tensor in tensors.items():
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        if tensor.ndim == 2 and "pos_bias" not in name:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)
        elif tensor.ndim:
            writer.add_tensor(name, tensor.astype(np.float16) if "pointwise" in name else tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
