"""What stages send each other. Time is a count of 16 kHz samples since the stream began.

A stage passes on, in order, every message that it does not consume. A *stretch* is the unbroken
audio from the chunker's gate opening to the next Boundary; it holds one turn or several.
"""

from typing import Any, Literal

import msgspec

from earful.native.arrays import Floats
from earful.native.model import SAMPLE_RATE, Output
from earful.stages.events import Event
from earful.stages.speakers.tape import Tape

Reason = Literal["silence", "flush", "idle", "end"]


def to_samples(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE)


def to_seconds(samples: int) -> float:
    return round(samples / SAMPLE_RATE, 3)


class Pcm(msgspec.Struct, frozen=True):
    """Audio at the source's own rate. It is mono, but for [time, channels] on its way to being split."""

    samples: Floats
    rate: int = SAMPLE_RATE


class Cut(msgspec.Struct, frozen=True):
    """The source asks for the open turn to end here."""

    reason: Reason


class Change(msgspec.Struct, frozen=True):
    """New values of options, for the next turn. The endpointer answers it with an `updated` event."""

    options: dict[str, Any]


class AgentSpeech(msgspec.Struct, frozen=True):
    """What an agent is saying from here on, or None once it has stopped. `capture` fills in `at`."""

    text: str | None
    at: int = 0


Command = Cut | Change | AgentSpeech
"""What a source puts between its audio."""


class Audio(msgspec.Struct, frozen=True):
    start: int  # negative where the first pre-roll is made of zeros
    samples: Floats


class Voice(msgspec.Struct, frozen=True):
    """Speech began at `at`, or stopped there a moment ago."""

    at: int
    speaking: bool


class Murmur(msgspec.Struct, frozen=True):
    """Like Voice, for what may be a voice although the detector rules it out. Only sent while nobody speaks."""

    at: int
    audible: bool


class Silence(msgspec.Struct, frozen=True):
    """The pause has lasted this long. Sent for each frame of the detector, if turns are taken by words.

    `expired` is sent once, in place of the Boundary, if a Murmur keeps the stretch open.
    """

    length: int
    expired: bool = False


class Boundary(msgspec.Struct, frozen=True):
    """Ends the stretch, if one is open."""

    at: int
    reason: Reason


class Finalised(msgspec.Struct, frozen=True):
    """No later event will depend on audio before `at`."""

    at: int
    channel_at: int = 0  # after a final on one of several channels: the same for that channel alone


class Features(msgspec.Struct, frozen=True):
    start: int
    values: Floats  # [time, mels]


class Encoded(msgspec.Struct, frozen=True):
    """A live step's output, for the stretch that began at `origin`."""

    origin: int
    audio: int
    output: Output


class Written(msgspec.Struct, frozen=True):
    """One step of a continuous model. A word that starts with this token ended at `spoken`."""

    audio: int
    spoken: int
    token: int
    probability: float


class TimedWord(msgspec.Struct, frozen=True):
    text: str
    start: int
    end: int
    confidence: float
    closing: float = 0.0  # the probability of the mark after it, if that ends a sentence
    language: str | None = None  # where the model itself is sure of it


class Hypothesis(msgspec.Struct, frozen=True):
    """The words of the last few seconds before `audio`. Any of them may still change."""

    audio: int
    words: list[TimedWord]
    doubted: int | None = None  # a word that starts from here on waits for a later hypothesis
    calibrated: bool = False  # a word that it is sure of nearly always stays


class Taping(msgspec.Struct, frozen=True):
    """The audio is being kept here, for a later stage that tells speakers apart."""

    tape: Tape


Mark = Voice | Murmur | Silence | Boundary | Finalised
Message = Pcm | Command | Audio | Mark | Features | Encoded | Written | Hypothesis | Taping | Event
