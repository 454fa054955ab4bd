"""Finals for a CTC model, which skips phrases among other voices, and makes words out of music."""

import math
from collections.abc import Sequence
from functools import partial

from earful.stages.context import Context, Urgency
from earful.stages.messages import TimedWord, to_samples
from earful.stages.turns.book import Ending
from earful.stages.turns.doubt import may_be_noise
from earful.stages.turns.finals.gaps import gaps_between
from earful.stages.turns.finals.joins import in_order
from earful.stages.turns.finals.passes import FinalPass
from earful.stages.turns.finals.reading import Reading
from earful.stages.turns.finals.second_looks import confirmed, spaced, spelt_out
from earful.stages.turns.finals.short_answers import ShortAnswers
from earful.stages.turns.finals.whole import Finaliser, Span
from earful.stages.turns.finals.windows import OVERLAP, Windows
from earful.stages.turns.owed import missed
from earful.stages.turns.settle import ANCHOR_WORDS
from earful.stages.turns.turn import Turn

LIVE_GAP = to_samples(0.8)  # from which a gap in the live words is read before any word after it is appended
LIVE_READING = to_samples(8)  # at most, since the appends wait for it


class PhraseFinaliser(Finaliser):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._open: tuple[Turn, Windows] | None = None
        self._rest: list[Reading] = []  # as prepared or read
        self._ends_suddenly: bool | None = None  # whether any turn has, or None before the first ends
        self._answers = ShortAnswers(context)

    async def keep_up(self, turn: Turn, end: int) -> None:
        if self._context.pace != "file":
            has_room = self._context.pace == "live" and self._context.has_room
            await self._windows(turn).keep_up(end, at_strides=has_room and self._ends_suddenly is not False)
        for reading in self._rest:
            await reading.poll()

    async def skipped(self, turn: Turn, settled: Sequence[TimedWord], later: Sequence[TimedWord]) -> list[TimedWord]:
        earlier = turn.appended_words[: -len(settled)]
        gaps = gaps_between(settled, earlier[-1].end if earlier else turn.start, settled[-1].start, LIVE_GAP)
        if not gaps or (self._context.pace == "live" and not self._context.has_room):
            return []
        start = max(turn.first, gaps[0].start - OVERLAP, self.features.end - LIVE_READING)
        reading = Reading(self._context, self.features.between(start, self.features.end), (0, 0), self._urgency)
        try:
            words = await reading.words()
        finally:
            reading.cancel()
        found = missed([*turn.before, *earlier[-2 * ANCHOR_WORDS :], *settled, *later], words)
        return [word for word in found if any(gap.start <= word.start < gap.end for gap in gaps)]

    def prepare(self, turn: Turn, span: Span) -> None:
        self._rest = self._windows(turn).rest(span, "partial")

    def cancel(self) -> None:
        super().cancel()
        if self._rest:
            self._rest[-1].cancel()
        self._rest = []

    def close(self) -> None:
        self.cancel()
        if self._open:
            self._open[1].cancel()
        self._open = None

    async def words(self, turn: Turn, span: Span) -> list[TimedWord]:
        async def glance(start: int, end: int) -> list[TimedWord]:
            return await self.glance(max(start, turn.first), min(end, span.end))

        def read_again() -> FinalPass:
            features = self.features.between(
                max(turn.first, words[0].start - OVERLAP), min(span.end, words[-1].end + OVERLAP)
            )
            return FinalPass(self._context, features, span.quiet(turn, features), self._urgency, rivals=True)

        self._ends_suddenly = span.sudden or self._ends_suddenly
        words = await spaced(await super().words(turn, span), glance)
        sound = math.inf if turn.number is None else span.speech_end - turn.start  # no onset: it began earlier
        look = confirmed if may_be_noise(words, sound) else spelt_out
        words = in_order(await look(words, glance))
        return words if turn.before else await self._answers.kept_in_language(words, read_again)

    def spend(self, words: Sequence[TimedWord], end: int, reason: Ending) -> None:
        if reason == "silence" and self._ends_suddenly is None:
            self._ends_suddenly = False
        self._answers.note(words)
        self.close()

    async def _read(self, turn: Turn, span: Span) -> list[TimedWord]:
        if self._context.pace == "file":  # nobody waits for its turn, and overlaps cost time
            self._rest = self._rest or [self._reading(turn, turn.first, span, self._urgency)]
            return await self._rest[0].words()
        windows = self._windows(turn)
        if len(self._rest) == 1 and windows.shortcut(span):  # prepared for a pause that was cut short
            self.cancel()
        self._rest = self._rest or windows.rest(span, self._urgency)
        return await windows.words(self._rest)

    def _windows(self, turn: Turn) -> Windows:
        if not self._open or self._open[0] is not turn:
            self.close()
            self._open = turn, Windows(turn.first, partial(self._reading, turn))
        return self._open[1]

    def _reading(self, turn: Turn, start: int, span: Span, urgency: Urgency) -> Reading:
        features = self.features.between(start, span.end)
        return Reading(self._context, features, span.quiet(turn, features), urgency)
