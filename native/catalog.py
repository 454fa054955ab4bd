"""The models that Earful knows, and the way from a name or a folder to a loaded model."""

import hashlib
import importlib
import logging
import os
from pathlib import Path
from typing import NamedTuple, cast, get_args

import filelock
import msgspec
import platformdirs

from earful.native import devices, kernels, modelfile
from earful.native.checkpoint import Checkpoint, read_json
from earful.native.cpu import thread_count
from earful.native.download import PinnedFile, fetch, fetch_unchecked
from earful.native.errors import ModelError, OptionError
from earful.native.graph import Runtime
from earful.native.memory import require_memory, weight_bytes
from earful.native.model import Family, LanguageFamily, Model
from earful.native.whisper_pins import WHISPER_LANGUAGES, WHISPER_PINS

log = logging.getLogger("earful")


class Listing(NamedTuple):
    repository: str
    revision: str
    files: tuple[PinnedFile, ...]  # none where the published weights have not been checked
    summary: str
    languages: tuple[str, ...] = ("en",)
    extras: tuple[str, ...] = ("processor_config.json", "tokenizer.json")  # to fetch, where no files are pinned


UNCHECKED = "NOT run with the published weights, only with random and toy ones: try `earful models verify`"
RANDOM_ONLY = "NOT run with the published weights, only with random ones: try `earful models verify`"
EUROPEAN = tuple("en bg cs da de es et fi fr hr hu it nl pl pt ro ru sk sv uk".split())  # noqa: SIM905
QWEN_LANGUAGES = tuple(
    "en ar cs da de el es fa fi fil fr hi hu id it ja ko mk ms nl pl pt ro ru sv th tr vi yue zh".split()  # noqa: SIM905
)
DEFAULT_MODEL = "granite"
MODELS = {
    "granite": Listing(
        "ibm-granite/granite-speech-5.0-470m-turboctc",
        "b8e0718e5b6d70b2e079add8a07c7689c95b89f1",
        (
            PinnedFile("config.json", 921, "aabd64a2da736a1a1c21237c896b71628f6dd7364f1f5ec8a77f5e04b3ef1011"),
            PinnedFile(
                "processor_config.json", 430, "3d7c14d3ed7a5218b2fd6797eaa5b3aa615c681938bd1734a510d7a6f8c1b9fb"
            ),
            PinnedFile("tokenizer.json", 1699784, "a1c3ca763ce0690faf0df3456365358547acfdf766122c9e4a69be8e8708042e"),
            PinnedFile(
                "model.safetensors", 946311576, "5b569c3744c42a9172ac976881539926b66176d03fbaaa3c51b5d2960067f6fc"
            ),
        ),
        "Granite Speech 5 TurboCTC, 470M parameters; checked with the published weights",
        ("en", "fr", "de", "es", "pt", "it", "ja"),
    ),
    "parakeet": Listing(
        "nvidia/parakeet-tdt-0.6b-v3",
        "541d1f99c6b0c3cd0b11a95167540bb8edefd82b",
        (
            PinnedFile("config.json", 1153, "e747b85e1bdfd300c8b8ac63bac8dd5221f8fe9bc275b48d06c735fcd6971b6e"),
            PinnedFile(
                "processor_config.json", 392, "8346a93a3b987fa1dec57a78f045cd0817d21786589a5a096b41a57a446fd1d7"
            ),
            PinnedFile("tokenizer.json", 1159960, "bd321b096832a3f270bd3b2a88823957920f1a5c5ada71114a26ea729d0cbe91"),
            PinnedFile(
                "model.safetensors", 2508311120, "3a2026366188c8c68598edbbff92f8d11590a08e0ae2e6775544e7b07d6a5e11"
            ),
        ),
        "Parakeet TDT v3, 600M parameters, multilingual; checked with the published weights",
        (*EUROPEAN, "el", "lt", "lv", "mt", "sl"),
    ),
    "parakeet-en": Listing(
        "nvidia/parakeet-tdt-0.6b-v2", "main", (), f"Parakeet TDT v2, 600M parameters, English; {UNCHECKED}"
    ),
    "nemotron": Listing(
        "nvidia/nemotron-3.5-asr-streaming-0.6b",
        "main",
        (),
        f"Nemotron 3.5 streaming, 600M parameters, multilingual; {UNCHECKED}",
        (*EUROPEAN, "ar", "hi", "ja", "ko", "nb", "tr", "vi", "zh"),
    ),
    "nemotron-en": Listing(
        "nvidia/nemotron-speech-streaming-en-0.6b",
        "main",
        (),
        f"Nemotron streaming, 600M parameters, English; {UNCHECKED}",
    ),
    **{
        name: Listing(
            f"Qwen/Qwen3-ASR-{size}-hf", "main", (), f"Qwen3-ASR {size}, multilingual; {RANDOM_ONLY}", QWEN_LANGUAGES
        )
        for name, size in (("qwen3-asr-0.6b", "0.6B"), ("qwen3-asr-1.7b", "1.7B"))
    },
    **{
        f"whisper-{size}": Listing(
            f"openai/whisper-{size}",
            *WHISPER_PINS[size],
            f"Whisper {size}, {millions}M parameters, multilingual; checked with the published weights",
            WHISPER_LANGUAGES + ("yue",) * size.startswith("large"),
        )
        for size, millions in {"tiny": 39, "base": 74, "small": 244, "large-v3-turbo": 809}.items()
    },
    "whisper-large-v3": Listing(
        "openai/whisper-large-v3",
        "main",
        (),
        "Whisper large-v3, 1550M parameters, multilingual; NOT run with its published weights, only with those of "
        "turbo, which has its layout: try `earful models verify`",
        (*WHISPER_LANGUAGES, "yue"),
        ("generation_config.json", "preprocessor_config.json", "tokenizer.json"),
    ),
    "voxtral": Listing(
        "mistralai/Voxtral-Mini-4B-Realtime-2602",
        "2769294da9567371363522aac9bbcfdd19447add",
        (),
        f"Voxtral Realtime, 4.4B parameters, multilingual, 8.9 GB, live only on a GPU or many cores; {UNCHECKED}",
        ("en", "ar", "de", "es", "fr", "hi", "it", "ja", "ko", "nl", "pt", "ru", "zh"),
        ("processor_config.json", "tekken.json"),
    ),
}

# From config.json's model_type to the module that implements `Family`.
FAMILIES = {"granite_speech5_ctc": "earful.native.granite", "whisper": "earful.native.whisper"} | dict.fromkeys(
    ("parakeet_tdt", "nemotron_asr_streaming", "nemotron3_5_asr"), "earful.native.transducer"
)
FAMILIES["qwen3_asr"] = "earful.native.qwen"
FAMILIES["voxtral_realtime"] = "earful.native.voxtral"


class _Kind(msgspec.Struct):
    model_type: str


def cache_folder() -> Path:
    return Path(os.environ.get("EARFUL_CACHE") or platformdirs.user_cache_dir("earful"))


def languages_of(name: str) -> tuple[str, ...]:
    """ISO 639-1 codes. A folder does not state its own, so it gets those of all the known models."""
    named = [listing for key, listing in MODELS.items() if _split(name)[0] in (key, listing.repository.split("/")[1])]
    return tuple(dict.fromkeys(code for listing in named or MODELS.values() for code in listing.languages))


def converted_path(model: str, precision: kernels.Precision) -> Path:
    """Where the converted model is, or will be."""
    model, chosen = _split(model)
    if listing := _listing(model):
        key = f"{listing.repository.split('/')[1]}-{listing.revision[:12]}"
    elif (folder := Path(model).expanduser().resolve()).is_dir():
        stats = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(folder.glob("*.*"))]
        key = "local-" + hashlib.sha256(repr((str(folder), stats)).encode()).hexdigest()[:12]
    else:
        raise ModelError(f"{model!r} is neither a folder nor a known model ({', '.join(MODELS)})")
    return cache_folder() / key / f"{precision}{f'-{chosen}' if chosen else ''}.v{modelfile.FORMAT_VERSION}.gguf"


def load(
    model: str, *, device: str = "auto", threads: int | None = None, precision: kernels.Precision | None = None
) -> Model:
    """`precision` is for comparisons: every device has its own."""
    gpu, threads, chosen = devices.choose(device), thread_count(threads), kernels_for(device)
    chosen = chosen._replace(precision=precision or chosen.precision)
    file = converted(model, chosen.precision)
    if chosen.operations:
        runtime = Runtime(chosen, threads, file.tensors)
    else:
        from earful.native.stock import StockRuntime

        runtime = StockRuntime(gpu, chosen.precision, threads, file.tensors)
    return _family(file.header.family).load(file, runtime)


def kernels_for(device: str) -> kernels.Kernels:
    return kernels.STOCK._replace(name=gpu.kind) if (gpu := devices.choose(device)) else kernels.choose()


def converted(model: str, precision: kernels.Precision) -> modelfile.ModelFile:
    """Downloads and converts on first use, and again if the converted file is damaged."""
    path = converted_path(model, precision)
    try:
        return _read_if_sound(path) or _convert(model, path, precision)
    except OSError as error:
        raise ModelError(f"cannot use the model cache ({error}): free space, or set EARFUL_CACHE") from error


def _split(model: str) -> tuple[str, kernels.BlockFormat | None]:
    """NAME:FORMAT chooses the format of a language model's weights."""
    name, colon, suffix = model.rpartition(":")
    if not colon or Path(model).expanduser().is_dir():
        return model, None
    if suffix.lower() not in (formats := get_args(kernels.BlockFormat)):
        raise ModelError(f"{model!r} is no folder, and {suffix!r} is not one of the formats {', '.join(formats)}")
    return name, cast(kernels.BlockFormat, suffix.lower())


def _listing(model: str) -> Listing | None:
    return next((listing for name, listing in MODELS.items() if model in (name, listing.repository)), None)


def _family(model_type: str) -> Family:
    if model_type not in FAMILIES:
        raise ModelError(f"models of type {model_type!r} are not supported, only: {', '.join(FAMILIES)}")
    return cast(Family, importlib.import_module(FAMILIES[model_type]))


def _read_if_sound(path: Path) -> modelfile.ModelFile | None:
    try:
        return modelfile.read(path)
    except (FileNotFoundError, modelfile.DamagedModelError):
        return None


def _convert(model: str, path: Path, precision: kernels.Precision) -> modelfile.ModelFile:
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.parent / "lock"):
        if file := _read_if_sound(path):  # another process did it while we waited
            return file
        if path.exists():
            log.warning("%s is damaged: converting the model again", path)
        model, chosen = _split(model)
        folder = _fetch(model, path.parent, weights=False)
        model_type = read_json(folder / "config.json", _Kind).model_type
        family = _family(model_type)
        has_decoder = getattr(family, "HAS_LANGUAGE_MODEL", False)
        if chosen and not has_decoder:
            raise OptionError(f"only a model whose decoder is a language model takes a format: leave out ':{chosen}'")
        if has_decoder and precision == "f16":  # a step reads all of a decoder's weights, so fewer bits are faster
            chosen = chosen or "q8_0"
        if hasattr(family, "memory_needed"):
            require_memory(family.memory_needed(folder, precision, chosen or precision))
        checkpoint = Checkpoint(_fetch(model, path.parent, weights=True))
        require_memory(weight_bytes(checkpoint.parameters, chosen or precision))
        log.info("converting %s for this machine, once", model)
        if has_decoder:
            config, tensors = cast(LanguageFamily, family).convert(checkpoint, precision, chosen or precision)
        else:
            config, tensors = family.convert(checkpoint, precision)
        tokenizer = getattr(family, "tokenizer", _tokenizer_json)(checkpoint.folder)
        header = modelfile.Header(model_type, precision, msgspec.json.encode(config).decode(), tokenizer)
        modelfile.write(path, header, tensors)
    return modelfile.read(path)


def _fetch(model: str, cache: Path, *, weights: bool) -> Path:
    """The checkpoint's folder, with either its weights or all else. The rest comes first, as it may rule them out."""
    listing = _listing(model)
    if not listing:
        return Path(model).expanduser()
    if not listing.files:
        wanted = ["model*.safetensors"] if weights else ["config.json", *listing.extras]
        return fetch_unchecked(listing.repository, listing.revision, wanted)
    for pinned in listing.files:
        if pinned.name.endswith(".safetensors") == weights:
            fetch(listing.repository, listing.revision, pinned, cache)
    return cache


def _tokenizer_json(folder: Path) -> str:
    return bytes(read_json(folder / "tokenizer.json", msgspec.Raw)).decode()
