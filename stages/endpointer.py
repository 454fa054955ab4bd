"""Owns turns: opens them on the chunker's marks or the model's words, and ends each with a final."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from earful.native.spacing import join_text
from earful.stages.chunker import PRE_ROLL
from earful.stages.context import Context, Inbox, Outbox, Urgency
from earful.stages.events import EarlyFinal, End, Flushed, SpeechResumed, SpeechStart
from earful.stages.final_pass import FeatureLog, FinalPass
from earful.stages.live_words import LiveWords
from earful.stages.messages import (
    Boundary,
    Features,
    Finalised,
    Hypothesis,
    Message,
    Reason,
    Silence,
    TimedWord,
    Voice,
    to_samples,
    to_seconds,
)
from earful.stages.recovery import Recovery
from earful.stages.rough_times import quietest, retimed
from earful.stages.settle import ANCHOR_WORDS, DRIFT
from earful.stages.side_by_side import side_by_side
from earful.stages.turn import Turn
from earful.stages.turn_taking import silence_to_end, trails_off

WORDLESS = to_samples(1.2)  # beyond the silence timeout, before sound without words ends a turn
UNHEARD = to_samples(0.8)  # the model may not yet show a word that began this recently


class _Pause(NamedTuple):
    speech_end: int
    features_end: int
    ends_turn: float = math.inf  # at this length, if that comes before the gate closes
    offered: bool = False  # an early final stands


class Endpointer:
    def __init__(self, outbox: Outbox, context: Context) -> None:
        self._outbox, self._context, self._options = outbox, context, context.options
        self._features = FeatureLog(context.engine.model)
        self._longest = to_samples(self._options.max_turn)
        self._margin = min(to_samples(3), self._longest // 3)  # in which a long turn is cut
        self._urgency: Urgency = "file" if context.pace == "file" else "final"
        self._rough = context.engine.model.rough_times
        self._turns = 0
        self._turn: Turn | None = None
        self._spent = 0  # audio before this belongs to finished turns
        self._said: list[TimedWord] = []  # the last words of earlier turns, which live steps still show
        self._pause: _Pause | None = None
        self._pass: FinalPass | None = None
        self._live = LiveWords(context)
        self._recovery = Recovery(context, self._features, self._urgency)

    async def handle(self, message: Message) -> None:
        match message:
            case Features():
                self._features.add(message)
                while self._turn and not self._pause and self._features.end >= self._turn.first + self._longest:
                    await self._cut_long_turn(self._turn)
            case Voice(at, True):
                self.cancel_pass()
                if self._turn and self._turn.number is not None and self._pause and self._pause.offered:
                    await self._outbox.send(SpeechResumed(turn=self._turn.number, audio=to_seconds(at)))
                self._pause = None
                if not self._turn:
                    self._turn = Turn(max(self._spent, at - PRE_ROLL), at, self._spent, self._said)
                    await self._announce(self._turn)
            case Voice(at, False) if self._turn:
                self._pause = _Pause(at, self._features.end)
                if self._options.turn_taking == "words" or self._options.early_final:
                    self._pause = await self._read_pause(self._turn, self._pause)
                elif (
                    self._context.pace == "live"
                    and self._context.engine.idle
                    and not self._live.may_suffice(self._turn, at)
                ):
                    self._start_pass(self._turn, self._features.end, "partial")
            case Silence(length):
                if self._pause and length >= self._pause.ends_turn:
                    await self._end_turn(self._pause.speech_end + length, "silence")
                    await self._outbox.send(Finalised(self._spent))
            case Hypothesis() if self._turn and not (self._pause and self._pause.offered):  # else it is older news
                self._live.hear(message)
                await self._hear(self._turn, message)
            case Boundary(at, reason):
                await self._close_stretch(at, reason)
            case _:
                await self._outbox.send(message)

    def cancel_pass(self) -> None:
        if self._pass:
            self._pass.cancel()
        self._pass = None

    async def _announce(self, turn: Turn) -> None:
        turn.number, self._turns = self._turns, self._turns + 1
        await self._outbox.send(SpeechStart(turn=turn.number, start=to_seconds(turn.start)))

    async def _announce_words(self, turn: Turn, words: Sequence[TimedWord]) -> None:
        """Announces a turn that no mark of the chunker opened."""
        if turn.number is None:
            turn.start = max(turn.earliest, words[0].start)
            await self._announce(turn)

    async def _hear(self, turn: Turn, hypothesis: Hypothesis) -> None:
        with self._context.timings.of("endpointer"):
            # Words in the margin may yet go to the next turn, so they stay tentative.
            settled, tentative = turn.hear(hypothesis, turn.first + self._longest - self._margin - DRIFT)
        if tentative:
            await self._announce_words(turn, settled or tentative)
        if self._options.partials:
            for event in turn.partial(settled, tentative, hypothesis.audio):
                await self._outbox.send(event)
        wordless = hypothesis.audio - turn.heard_until - to_samples(self._options.silence_timeout)
        if wordless >= WORDLESS and not self._pause:
            end = hypothesis.audio - UNHEARD
            if turn.number is not None or self._recovery.used:
                words = await self._words(turn, end)
                if self._recovery.missed_live(turn, words):
                    turn.heard_until = words[-1].end
                    return
                await self._finish(turn, words, end, "silence")
            await self._go_on(Turn(end, end, end, self._said))

    async def _read_pause(self, turn: Turn, pause: _Pause) -> _Pause:
        """Waits for the turn's words, whatever the load, so that only the audio decides. The final reuses them."""
        final_pass = self._start_pass(turn, pause.features_end, self._urgency)
        words = await self._recovery.own_words(turn, final_pass, pause.features_end)
        if words and words[-1].start >= pause.speech_end:  # speech that the detector misses: leave it to the gate
            return pause
        if self._options.early_final and words and not trails_off(words):
            await self._announce_words(turn, words)
            assert turn.number is not None
            text = join_text(word.text for word in words)
            await self._outbox.send(EarlyFinal(turn=turn.number, text=text, audio=to_seconds(pause.features_end)))
            pause = pause._replace(offered=True)
        return pause._replace(ends_turn=silence_to_end(words, self._options.silence_timeout))

    async def _end_turn(self, at: int, reason: Reason) -> None:
        if turn := self._turn:
            end = self._pause.features_end if self._pause else self._features.end
            words = await self._words(turn, end)
            if self._pause and end < self._features.end and self._speech_goes_on(words, self._pause):
                end = self._features.end  # the model hears speech that the detector missed
                words = await self._words(turn, end)
            await self._finish(turn, words, min(at, end), reason)
            self._turn = self._pause = None
            self._features.drop_before(self._spent)

    def _speech_goes_on(self, words: Sequence[TimedWord], pause: _Pause) -> bool:
        if self._live.used:  # such a model emits a word late, and has heard the whole pause
            return self._live.go_past(pause.features_end)
        return bool(words) and words[-1].start >= pause.speech_end

    async def _close_stretch(self, at: int, reason: Reason) -> None:
        await self._end_turn(at, reason)
        self._features.drop_before(math.inf)
        self._said, self._live = [], LiveWords(self._context)
        if reason != "silence":
            self._spent = at
        await self._outbox.send(Finalised(self._spent))
        if reason == "flush":
            await self._outbox.send(Flushed(audio=to_seconds(at)))
        elif reason == "end":
            await self._outbox.send(End(audio=to_seconds(at)))

    async def _cut_long_turn(self, turn: Turn) -> None:
        """Word times are too rough to cut audio by. So the next turn overlaps, and skips what was said."""
        end = turn.first + self._longest
        if self._rough:  # it could not even find its place in an overlap
            cut = quietest(self._features.between(end - self._margin, end), self._context.engine.model.mel.hop)
            await self._finish(turn, await self._words(turn, cut), cut, "length")
            return await self._go_on(Turn(cut, cut, cut, self._said))
        # An incremental model may not have finished its last word.
        words = self._live.unsaid()[:-1] if self._live.used else await self._words(turn, end)
        words = await self._recovery.up_to_cut(words, self._margin, end)
        count = _widest_gap(words, end - self._margin, end - UNHEARD)
        cut = max(words[count - 1].end if count else 0, end - self._margin)
        await self._finish(turn, words[:count], cut, "length")
        start = words[count].start if count < len(words) else cut
        earliest = min(cut, start)
        overlap = self._recovery.overlap(self._margin // 2)
        following = Turn(earliest - overlap, start, earliest, self._said, words[:count][-ANCHOR_WORDS:])
        await self._go_on(following)
        if count < len(words):
            await self._announce(following)

    async def _go_on(self, turn: Turn) -> None:
        """Follows one turn with another in the same stretch."""
        self._turn = turn
        self._features.drop_before(turn.first)
        # A restart goes on from this mark. A word outlasts its last token, so take the middle of the gap,
        # unless the model's times come late.
        await self._outbox.send(Finalised(turn.earliest if self._live.used else (turn.earliest + turn.start) // 2))

    def _start_pass(self, turn: Turn, end: int, urgency: Urgency) -> FinalPass:
        features = self._features.between(turn.first, end)
        quiet = (max(0, turn.start - features.start), end - self._pause.speech_end if self._pause else 0)
        self._pass = FinalPass(self._context, features, quiet, urgency, turn.live_text)
        return self._pass

    async def _words(self, turn: Turn, end: int) -> list[TimedWord]:
        if not self._pass and self._live.suffice(turn, self._pause.speech_end if self._pause else end):
            return self._live.unsaid()
        final_pass = self._pass or self._start_pass(turn, end, self._urgency)
        words = await self._recovery.own_words(turn, final_pass, end)
        self._pass = None
        return retimed(words, turn.appended_words) if self._rough else words or self._live.unsaid()

    async def _finish(self, turn: Turn, words: list[TimedWord], end: int, reason: Reason | Literal["length"]) -> None:
        self._spent = end
        if words or reason != "length":
            self._live.spend(words[-1].start if reason == "length" else end)
        if turn.number is None and not words:
            return
        await self._announce_words(turn, words)
        if self._options.partials and self._context.pace != "file":
            for event in turn.closing_partial(words, max(end, turn.audio)):
                await self._outbox.send(event)
        self._said = turn.last_said(words)
        await self._outbox.send(turn.final(words, end, reason))


def _widest_gap(words: Sequence[TimedWord], start: int, end: int) -> int:
    """How many words come before the best place to cut between `start` and `end`."""

    def width(count: int) -> int:
        if not count:
            return 0
        last = words[count - 1]
        following = words[count].start if count < len(words) else end
        return (
            following - last.end + to_samples(0.3) * (last.text[-1] in ".?!") + to_samples(0.1) * (last.text[-1] == ",")
        )

    fewest = sum(word.start < start for word in words)
    return max(range(fewest, max(fewest, sum(word.end <= end for word in words)) + 1), key=width)


async def find_turns(inbox: Inbox, outbox: Outbox, context: Context) -> None:
    if context.pace == "file":
        return await side_by_side(_find_turns_in_order, inbox, outbox, context)
    await _find_turns_in_order(inbox, outbox, context)


async def _find_turns_in_order(inbox: Inbox, outbox: Outbox, context: Context) -> None:
    endpointer = Endpointer(outbox, context)
    try:
        async for message in inbox:
            await endpointer.handle(message)
    finally:
        endpointer.cancel_pass()
