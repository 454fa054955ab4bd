"""One turn's events."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

from earful.native.text.spacing import join_text
from earful.stages.decoders.words import TimedToken
from earful.stages.events import Final, Partial, Word
from earful.stages.messages import Hypothesis, Reason, TimedWord, to_seconds
from earful.stages.turns.doubt import credible, worth_showing
from earful.stages.turns.owed import missed
from earful.stages.turns.settle import ANCHOR_WORDS, DRIFT, Settler, words_after


class Turn:
    """Speech is taken to start at `start`, and the turn's audio at `first`, a little earlier.

    A turn has no number until it is announced. No word is timed before `earliest`.
    `before` are the words of earlier turns that lie in this turn's audio.
    """

    def __init__(self, first: int, start: int, earliest: int, before: Sequence[TimedWord] = ()) -> None:
        self.first, self.start, self.earliest, self.before = first, start, earliest, before
        self.number: int | None = None
        self.heard_until = start  # the end of the latest word
        self.audio = start  # how far live steps have come
        self.doubted_until = -math.inf  # before this, the detector heard only a murmur
        self.offered = False  # an early final stands
        self._said: Sequence[TimedWord] = ()
        self._settler = Settler()
        self._appended = self._tentative = ""

    @staticmethod
    def after(words: Sequence[TimedWord], first: int, start: int) -> "Turn":
        """One whose audio overlaps that of these words."""
        return Turn(first, start, start, [word for word in words[-ANCHOR_WORDS:] if word.start + word.end > 2 * first])

    def follow(self, said: Sequence[TimedWord]) -> None:
        """Is told the last words of earlier turns, which live steps may still show."""
        self._said, self._settler = said, Settler(said)

    @property
    def appended_words(self) -> list[TimedWord]:
        return list(self._settler.sent)

    @property
    def live_text(self) -> str:
        return self._appended + self._tentative

    def hear(self, hypothesis: Hypothesis, limit: float = math.inf) -> tuple[list[TimedWord], list[TimedWord]]:
        """The newly settled words, and the tentative ones."""
        self.audio = hypothesis.audio
        words = [word for word in hypothesis.words if word.end > self.first - DRIFT]
        if not self._appended:  # the first words must show that they are speech
            words = credible(words, self.doubted_until)
            words = words if self._tentative or worth_showing(words) else []
        if hypothesis.doubted is not None:
            limit = min(limit, hypothesis.doubted)
        settled, tentative = self._settler.update(words, hypothesis.audio, limit, hypothesis.calibrated)
        if tentative:
            self.heard_until = max(self.heard_until, tentative[-1].end)
        return settled, tentative

    def fill(self, settled: Sequence[TimedWord], found: Sequence[TimedWord]) -> list[TimedWord]:
        """The newly settled words, with these in their places among them."""
        self._settler.sent[-len(settled) :] = words = sorted([*settled, *found], key=lambda word: word.start)
        return words

    def partial(self, settled: Sequence[TimedWord], tentative: Sequence[TimedWord], audio: int) -> Iterator[Partial]:
        """Nothing, if nothing changed. The appends and then the tentative text join with no separator."""
        append = self._continuation(settled)
        self._appended += append
        shown, self._tentative = self._tentative, self._continuation(tentative)
        if self.number is not None and (append or shown != self._tentative):
            words = self._publish(settled, audio)
            yield Partial(
                turn=self.number, append=append, words=words, tentative=self._tentative, audio=to_seconds(audio)
            )

    def owed(self, words: Sequence[TimedWord]) -> list[TimedWord]:
        """The final words that no append has carried."""
        overrun = [word for word in self._said if word.start >= self.earliest]  # appended to the turn before
        return missed(overrun + self._settler.sent, words)

    def last_said(self, words: Sequence[TimedWord]) -> list[TimedWord]:
        """The end of the final words, and any that were appended beyond them and must not be sent again."""
        known = [*self._said, *words]
        return [*known, *words_after(known, self._settler.sent[-ANCHOR_WORDS:])][-ANCHOR_WORDS:]

    def final(self, words: Sequence[TimedWord], end: int, reason: Reason | Literal["length"]) -> Final:
        assert self.number is not None
        text, published = join_text(word.text for word in words), self._publish(words, end)
        return Final(
            turn=self.number,
            text=text,
            start=published[0].start if words else to_seconds(self.start),
            end=published[-1].end if words else to_seconds(max(self.start, end)),
            words=published,
            reason=reason,
            revised=bool(self._appended) and text != self._appended,
            language=next((word.language for word in words if word.language), None),
        )

    def _continuation(self, words: Sequence[TimedWord]) -> str:
        return join_text([self._appended, *(word.text for word in words)])[len(self._appended) :]

    def _publish(self, words: Sequence[TimedWord], end: int) -> tuple[Word, ...]:
        def seconds(sample: int) -> float:
            return to_seconds(max(self.earliest, min(sample, end)))

        return tuple(
            Word(word.text, seconds(word.start), seconds(word.end), round(word.confidence, 3)) for word in words
        )


class WrittenTurn(Turn):
    """For a model that never revises its text, so that the final starts with just what was appended."""

    def __init__(self, start: int, number: int) -> None:
        super().__init__(start, start, start)
        self.number = number
        self.active = start  # its latest onset or word
        self.settled: list[TimedWord] = []
        self.tail: list[TimedToken] = []  # of the last word, which may yet grow
        self.tentative: list[TimedWord] = []

    @property
    def words(self) -> list[TimedWord]:
        return self.settled + self.tentative

    def owed(self, words: Sequence[TimedWord]) -> list[TimedWord]:
        return list(words[len(self.settled) :])
