"""A stream's options. The Python API, the CLI and the server all read this one definition."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

from earful.native.errors import OptionError
from earful.native.model import Choices, Model
from earful.native.speakers.weights import voice_model_file
from earful.native.store.listings import model_for_language, models_that_take
from earful.native.text.languages import bare_code, match_language

LOWEST_RATE, HIGHEST_RATE = 4_000, 384_000
MOST_CHANNELS = MOST_SPEAKERS = 32
MOST_HOTWORDS, LONGEST_HOTWORD = 1000, 100  # phrases, and characters in one
LONGEST_CONTEXT = 2000  # characters
LONGEST_REPLY = 10_000  # characters that an agent is saying

CHANGEABLE = (
    *("hotwords", "language", "context", "numbers", "fillers", "redact", "partials", "step"),
    *("silence_timeout", "idle_timeout", "max_turn", "turn_taking", "early_final"),
)

Encoding = Literal["s16le", "f32le", "mulaw", "alaw"]
ChannelMode = Literal["mix", "separate", "auto"]
Phrase = Annotated[str, Meta(max_length=LONGEST_HOTWORD)]


class StreamOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    sample_rate: Annotated[int, Meta(ge=LOWEST_RATE, le=HIGHEST_RATE)] = 16_000
    channels: Annotated[int, Meta(ge=1, le=MOST_CHANNELS)] = 1
    channel_mode: ChannelMode = "mix"
    encoding: Encoding = "s16le"
    silence_timeout: Annotated[float, Meta(ge=0.1, le=10)] = 0.6  # seconds of silence that end a turn
    step: Annotated[float, Meta(ge=0.08, le=1.5)] | None = None  # seconds of audio between partials, at least
    max_turn: Annotated[float, Meta(ge=5, le=30)] = 30.0
    idle_timeout: Annotated[float, Meta(ge=0, le=3600)] = 1.5  # seconds without audio that end a turn; 0 is never
    partials: bool = True
    hotwords: Annotated[tuple[Phrase, ...], Meta(max_length=MOST_HOTWORDS)] = ()
    speakers: Literal["auto"] | Annotated[int, Meta(ge=1, le=MOST_SPEAKERS)] | None = None  # or how many there are
    detector: Literal["webrtc", "silero"] = "webrtc"
    turn_taking: Literal["silence", "words"] = "silence"  # "words" shortens or lengthens silence_timeout
    early_final: bool = False  # send `early_final` as a pause begins, and `speech_resumed` to withdraw it
    lookahead: int | None = None  # frames of 80 ms, for a model that streams in chunks
    language: Annotated[str, Meta(max_length=35)] | None = None  # a code or a name
    context: Annotated[str, Meta(max_length=LONGEST_CONTEXT)] | None = None  # names, terms or a topic, as free text
    delay: float | None = None  # seconds from speech to its text, for a model that writes continuously
    numbers: Literal["digits", "words", "model"] = "digits"  # "model" leaves the text as the model wrote it
    fillers: bool = True  # False drops "um" and "uh"
    redact: bool = False  # masks long strings of digits

    @property
    def language_code(self) -> str | None:
        return bare_code(self.language)

    @property
    def choices(self) -> Choices:
        return Choices(self.lookahead, self.language, context=self.context or None, delay=self.delay)


def takes_hotwords(model: Model) -> bool:
    return model.gives_rivals


def languages_taken(model: Model) -> Collection[object]:
    """A model with no language prompt takes its own languages too, for the words, the numbers and the label."""
    return model.offers.get("language") or ("auto", *model.languages)


def context_fits(text: str, model: Model) -> bool:
    return len(text) <= LONGEST_CONTEXT and len(model.vocabulary.tokens(text)) in model.offers["context"]


def check_model_options(options: StreamOptions, model: Model) -> StreamOptions:
    """Refuses what this model would otherwise ignore. Returns the options with its own code for the language."""
    offers = {**model.offers, "language": languages_taken(model)}
    if options.language and (code := match_language(options.language, offers["language"])):
        options = msgspec.structs.replace(options, language=code)
    if options.speakers:
        voice_model_file()  # raises if it is not installed
    if options.hotwords and not takes_hotwords(model):
        raise _not_taken("hotwords")
    for name, value in options.choices._asdict().items():
        offered = offers.get(name, ())
        if value is not None and not offered:
            raise _not_taken(name)
        if value is not None and name == "context":
            if not context_fits(value, model):
                raise OptionError(f"the context is over this model's limit of {len(offered) - 1} tokens: shorten it")
        elif value is not None and value not in offered:
            problem = f"this model's {name} is one of {', '.join(map(str, offered))}, not {value!r}"
            other = model_for_language(value) if name == "language" else None
            raise OptionError(f"{problem}: the model {other} knows that one" if other else problem)
    return options


def _not_taken(name: str) -> OptionError:
    others = " or ".join(models_that_take(name))
    return OptionError(f"this model does not take the option {name}: leave it out, or use the model {others}")


def parse_options(values: Mapping[str, Any]) -> StreamOptions:
    """Takes numbers and booleans as they are, or as the strings of a query."""
    plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in values.items()}
    if isinstance(plain.get("hotwords"), str):
        plain["hotwords"] = [plain["hotwords"]]
    if isinstance(plain.get("language"), str):  # the agent frameworks have types of their own for it
        plain["language"] = str(plain["language"])
    if isinstance(plain.get("context"), str):  # a tokenizer refuses the lone surrogates of undecodable bytes
        plain["context"] = plain["context"].encode(errors="replace").decode()
    if isinstance(plain.get("speakers"), str | bool):
        plain["speakers"] = _speakers(str(plain["speakers"]).lower())
    try:
        return msgspec.convert(plain, StreamOptions, strict=False)
    except msgspec.ValidationError as error:
        raise OptionError(f"bad stream option: {error}".replace("$.", "")) from error


def _speakers(text: str) -> str | int | None:
    if text.isdecimal() and len(text) < 3:
        return int(text)
    if text not in ("auto", "true", "off", "false"):
        raise OptionError(f"bad stream option: speakers is auto, off, or a count from 1 to {MOST_SPEAKERS}")
    return "auto" if text in ("auto", "true") else None


def parse_changes(values: Mapping[str, Any], model: Model | None = None) -> dict[str, Any]:
    """The options of an update, as a stream holds them. With a model, refuses those that it does not take."""
    options = parse_options(values)
    if fixed := [name for name in values if name not in CHANGEABLE]:
        raise OptionError(f"{fixed[0]} is fixed when a stream opens: an update can change {', '.join(CHANGEABLE)}")
    if model:
        options = check_model_options(options, model)
    return {name: getattr(options, name) for name in values}


def parse_reply(text: str) -> str:
    if not isinstance(text, str) or len(text) > LONGEST_REPLY:
        raise OptionError(f"what the agent says must be text of up to {LONGEST_REPLY} characters: give it in parts")
    return text.encode(errors="replace").decode()
