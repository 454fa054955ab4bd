"""The models that Earful knows by name, and the module of each family."""

from typing import NamedTuple

from earful.native.download import PinnedFile
from earful.native.whisper_pins import WHISPER_LANGUAGES, WHISPER_PINS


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
FAMILIES = {
    "granite_speech5_ctc": "earful.native.granite",
    "nemotron3_5_asr": "earful.native.transducer",
    "nemotron_asr_streaming": "earful.native.transducer",
    "parakeet_tdt": "earful.native.transducer",
    "qwen3_asr": "earful.native.qwen",
    "voxtral_realtime": "earful.native.voxtral",
    "whisper": "earful.native.whisper",
}
