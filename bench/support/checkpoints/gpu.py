"""How bench/gpu/checkpoints.py makes the checkpoints that need torch."""

import importlib
import itertools
import string
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers

from bench.support.checkpoints import qwen as qwen_checkpoints
from bench.support.checkpoints import transducer as transducer_checkpoints
from bench.support.checkpoints.parts import byte_tokenizer, random_model
from bench.support.torch_reference import torch, transformers
from earful.native.arrays import Floats
from earful.native.model import SAMPLE_RATE

SPOKEN_FRAMES = 0.35  # of Granite's, 12.5 a second
SURE_FRAMES = 0.8  # random tokens come in bursts, and with fewer the gaps would get passes of their own
SURE_SPREAD = 500  # with which Granite's live steps need the upper half about as often as on speech
TOKENS_A_CLIP = 32  # 8 s of speech
WHISPER_CONTROLS = "endoftext startoftranscript en fr translate transcribe startoflm startofprev nospeech notimestamps"


def fill(model: Any) -> None:
    """Every tensor matters to the output. One generator for each, so that all the cores can draw."""

    def draw(seed: int, name: str, tensor: Any) -> None:
        source = torch.Generator().manual_seed(seed)
        if tensor.ndim > 1:
            bound = (3 / tensor[0].numel()) ** 0.5
            # At full strength, a deep random stack gives nearly the same output for every frame.
            bound *= (
                0.3
                if name.endswith(("linear2.weight", "o_proj.weight", "lin2.weight", "pointwise_conv2.weight"))
                else 1
            )
            tensor.uniform_(-bound, bound, generator=source)
        elif name.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.1, generator=source)
        elif tensor.is_floating_point():
            tensor.uniform_(0.7, 1.3, generator=source)

    tensors = {tensor.data_ptr(): (name, tensor) for name, tensor in model.state_dict().items()}  # tied ones once
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(draw, itertools.count(), *zip(*tensors.values(), strict=True)))


def pieces(count: int) -> list[str]:
    letters = itertools.islice(itertools.product(string.ascii_lowercase, repeat=3), count)
    return ["\u2581" * bool(index % 3) + "".join(three) for index, three in enumerate(letters)]


def write_granite(folder: Path, small: bool, audio: Floats, spread: float = 3) -> None:
    """`spread` is that of the logits, and so says how sure the model is."""
    encoder = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 4}
    encoder = encoder | {"num_attention_heads": 2, "context_size": 32} if small else {"vocab_size": 16384}
    config = transformers.GraniteSpeech5CTCConfig(vocab_size=encoder["vocab_size"], encoder_config=encoder)
    model = transformers.GraniteSpeech5ForCTC(config).eval()
    model.tie_weights()
    fill(model)
    extractor, head = transformers.GraniteSpeech5FeatureExtractor(), model.encoder.out
    rows = extractor(list(audio), sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    first = model.encoder.input_linear
    first.weight *= 1 / rows.std(1).mean()
    first.bias -= first.weight @ rows.mean((0, 1))  # or the features' mean drowns the sound
    for _ in range(2):  # the head also feeds back into the middle of the encoder
        logits = model(rows).logits.flatten(0, 1)
        scale = spread / logits.std(0).mean()
        head.weight *= scale
        head.bias.sub_(logits.mean(0)).mul_(scale)
        head.weight[0] = 0
        head.bias[0] = ((logits - logits.mean(0)) * scale).amax(1).quantile(1 - SPOKEN_FRAMES)
    for _ in range(2 * (spread == SURE_SPREAD)):  # a sure blank changes what is fed back
        logits = model(rows).logits.flatten(0, 1)
        head.bias[0] = logits[:, 1:].amax(1).quantile(1 - SURE_FRAMES)
    model.bfloat16().save_pretrained(folder)

    ids = {piece: index for index, piece in enumerate(["<unk>", *pieces(config.vocab_size - 1)])}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(ids, [], unk_token="<unk>"))
    core.pre_tokenizer, core.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    tokenizer = transformers.ParakeetTokenizer(tokenizer_object=core, pad_token="<unk>")
    transformers.GraniteSpeech5Processor(extractor, tokenizer).save_pretrained(folder)


def write_transducer(kind: str, folder: Path, small: bool, audio: Floats) -> None:
    count = 97 if small else transducer_checkpoints.FULL_VOCABULARY[kind] - 3
    sizes = {"hidden_size": 128} if small else {}
    model, processor = transducer_checkpoints.build(kind, pieces(count), full=not small, **sizes)
    fill(model)
    if kind == "nemotron":  # random weights would write ten tokens for each frame of silence
        model.config.max_symbols_per_step = model.max_symbols_per_step = 1
    model.decoder.embedding.weight.normal_(generator=torch.Generator().manual_seed(0))
    config, bias = model.config, model.joint.head.bias
    # transformers pads a finished clip only if there is an end token, and can stay on one frame with a duration of 0.
    model.generation_config.eos_token_id = config.pad_token_id
    bias[config.pad_token_id] = bias[config.vocab_size : config.vocab_size + 1] = -100
    transducer_checkpoints.balance_joint(
        model, processor(audio[:, : 3 * SAMPLE_RATE // 2].ravel(), sampling_rate=SAMPLE_RATE)
    )
    model.bfloat16().save_pretrained(folder)
    processor.save_pretrained(folder)


def write_whisper(folder: Path, small: bool, audio: Floats) -> None:
    width, depth, size = (128, (2, 2), 4096) if small else (1280, (32, 4), 51866)
    tokenizer = byte_tokenizer(size, [f"<|{name}|>" for name in WHISPER_CONTROLS.split()])
    end = tokenizer.token_to_id("<|endoftext|>")
    settings = {"d_model": width, "vocab_size": size, "num_mel_bins": 128, "decoder_start_token_id": end + 1}
    for side, layers in zip(("encoder", "decoder"), depth, strict=True):
        settings |= {f"{side}_layers": layers, f"{side}_attention_heads": width // 64, f"{side}_ffn_dim": 4 * width}
    config = transformers.WhisperConfig(**settings, pad_token_id=end, bos_token_id=end, eos_token_id=end)
    model = random_model(transformers.WhisperForConditionalGeneration, config, torch.float16)
    encoder, decoder = model.model.encoder, model.model.decoder
    for name, tensor in model.named_parameters():
        if name.endswith("q_proj.weight"):
            tensor *= 2.5  # so that a query picks out a few rows
        elif name.startswith("model.encoder") and name.endswith(("out_proj.weight", "fc2.weight")):
            tensor *= 0.15
    encoder.conv1.weight *= 4
    # With a tied head, gains of one sign would make each token predict itself.
    gain, table = decoder.layer_norm.weight, decoder.embed_tokens.weight
    gain *= 3 / width**0.5 * torch.randn(width).sign()
    decoder.layer_norm.bias.zero_()
    table *= width**0.5
    table[:256] *= 0.3  # so that bare bytes are rarely chosen
    decoder.embed_positions.weight *= width**0.5
    decoder.embed_positions.weight[4 + TOKENS_A_CLIP :] = 4 * table[end] * gain.sign()  # the text ends here
    model.generation_config = transformers.GenerationConfig(
        lang_to_id={name: tokenizer.token_to_id(name) for name in ("<|en|>", "<|fr|>")}
    )
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    transformers.WhisperFeatureExtractor(feature_size=128).save_pretrained(folder)


def write_qwen(folder: Path, small: bool, audio: Floats) -> None:
    qwen_checkpoints.write_random(folder, "small" if small else "0.6b")


WRITERS: dict[str, Callable[[Path, bool, Floats], None]] = {
    "granite": write_granite,
    "granite-sure": partial(write_granite, spread=SURE_SPREAD),
    "parakeet": partial(write_transducer, "parakeet"),
    "nemotron": partial(write_transducer, "nemotron"),
    "whisper": write_whisper,
    "qwen": write_qwen,
}


def write(family: str, folder: Path, small: bool, audio: Floats) -> None:
    """`audio` is [clips, samples]."""
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    with torch.no_grad(), importlib.import_module("transformers.initialization").no_init_weights():
        WRITERS[family](folder, small, audio)
