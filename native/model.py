"""What stages ask of a loaded model, whatever its family."""

from collections.abc import Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray

from earful.native.arrays import Floats
from earful.native.backends.graph import Runtime
from earful.native.text.vocabulary import Vocabulary

SAMPLE_RATE = 16_000
CROWD_LOAD = 0.2  # the least `load` of a step on a crowded GPU

T = TypeVar("T")
Sliced = Generator[None, None, T]
"""Work that pauses at each yield, so that other work can get in between or it can be dropped."""


class MelSettings(NamedTuple):
    """Frame i is log(max(filters @ |FFT(window x samples around i x hop)|^2 + guard, floor)) x scale."""

    hop: int
    window: Floats  # as long as the FFT
    filters: Floats  # [mels, bins]
    floor: float
    scale: float
    guard: float = 0.0
    preemphasis: float = 0.0  # the share of each sample that is taken from the next


class Choices(NamedTuple):
    """The stream options that only some models have. None leaves the choice to the model."""

    lookahead: int | None = None
    language: str | None = None
    context: str | None = None  # free text: a model offers a range of lengths, in tokens
    delay: float | None = None  # seconds from speech to its text


class Cadence(NamedTuple):
    """A live step can end at any multiple of `chunk` samples, less `early`."""

    chunk: int
    early: int = 0


class Step(NamedTuple):
    """Features to encode: what is new for a live `state`, or else a whole turn."""

    features: Floats  # [time, mels]
    state: Any = None
    choices: Choices = Choices()
    last: bool = False  # no audio follows: an incremental model pads its tail, and holds nothing back
    rivals: bool = False  # asks a CTC model for each frame's runners-up too
    offline: bool = False  # a file's step, for a continuous model
    guess: str = ""  # a turn's live text, which can save a language model steps and never changes the result
    usual_language: str | None = None  # that of the stream's earlier turns, which detection leans to
    load: float = 0.0  # up to 1, on a full machine, where a live step may do less. It never changes a final.


Rivals = list[tuple[int, float]]
"""A frame's likeliest tokens, the best first, each with how many nats it lies below the best."""


class CtcFrames(NamedTuple):
    """The best token of each frame. They replace all earlier output from frame `first` on."""

    first: int
    tokens: NDArray[np.int64]
    probabilities: Floats
    spoken: NDArray[np.int64]  # the best token other than the blank...
    chances: Floats  # ...and its probability
    rivals: Sequence[Rivals] = ()
    doubt: int | None = None  # the frame from which no word should settle, until a later step has looked harder


class Token(NamedTuple):
    token: int
    frame: int
    duration: int  # in frames; 0 where the model gives none
    probability: float


@dataclass(frozen=True)
class Emissions:
    """Tokens that mark where their sounds start. An incremental model's add to its earlier ones."""

    tokens: list[Token]


@dataclass(frozen=True)
class Spans:
    """A language model's whole hypothesis, which replaces the last. Each token lasts as long as its sound."""

    tokens: list[Token]
    language: str | None = None  # where the model is sure of it


Output = CtcFrames | Emissions | Spans


@dataclass(frozen=True, kw_only=True, eq=False)
class Facts:
    """All that stages know of a model. They are fixed once it is loaded, and can be sent to another process."""

    mel: MelSettings
    vocabulary: Vocabulary
    frame_samples: int  # per encoder frame
    token_lag: int = 0  # samples from a sound to the frame of its token
    padding: int = 0  # samples of silence that a turn needs on each side
    usual_step: float = 0.16  # seconds from one live step to the next, unless the stream chooses
    open_frames: int = 0  # frames that a live step encodes again on a full machine, on average over the layers
    offers: Mapping[str, Collection[object]] = field(default_factory=dict)  # the values of each of the Choices it has
    languages: tuple[str, ...] = ("en",)  # that it writes, as ISO 639 codes
    gives_rivals: bool = False  # so it can take hotwords
    incremental: bool = False  # live output is never revised, so a final needs only a last step and no second pass
    continuous: bool = False  # see ContinuousModel
    skips_fragments: bool = False  # it may leave out a sentence that the edge of its input cuts through
    times_edges: bool = False  # it times the edges of words, so audio can be cut by them
    rough_times: bool = False  # its word times are only estimates
    batch_steps: int = 1  # that are worth batching however long they are, as when each token reads all the weights


class Model(Facts):
    """A loaded model. `encode` must be called from one thread at a time."""

    runtime: Runtime

    def cadence(self, choices: Choices) -> Cadence:
        return Cadence(self.frame_samples)

    def open_state(self) -> Any:
        """Takes a slot for one stretch of live speech."""
        raise NotImplementedError

    def close_state(self, state: Any) -> None:
        """Gives back whatever a state holds."""

    def encode(self, steps: Sequence[Step]) -> Sliced[Sequence[Output]]:
        """One output per step, the same in any batch."""
        raise NotImplementedError


class ContinuousModel(Model):
    """One state lasts a whole stream, through silence, turns and `last` steps.

    A step's Emissions have a Token for each frame, blank or not, with frames counted from the latest `last` step.
    A word is written once it has ended and the delay has passed.
    """

    def delay(self, choices: Choices) -> int:
        """In samples."""
        raise NotImplementedError


def is_continuous(model: Model) -> TypeGuard[ContinuousModel]:
    return model.continuous


def advance(work: Sliced[Sequence[Output]], steps: int) -> list[Output | Exception] | None:
    """Runs one slice of a batch. After the last, returns each step's output or error."""
    try:
        next(work)
    except StopIteration as done:
        return list(done.value)
    except Exception as error:
        return [error] * steps
    return None


def complete(work: Sliced[T]) -> T:
    """Runs sliced work to its end."""
    while True:
        try:
            next(work)
        except StopIteration as done:
            result: T = done.value
            return result
