"""Reads a live turn in overlapping windows while it is spoken, so that its end costs only the last.

A cut costs accuracy, so windows are long, and a pause hides most of the last one's time. A turn that ends with no
pause cannot wait that long. For it, each window can also be read as far as it has come, at every stride.
Which readings make the words follows from the audio alone, and those not made ahead are made when they are needed.
"""

from collections import deque
from collections.abc import Callable

from earful.stages.context import Urgency
from earful.stages.messages import TimedWord, to_samples
from earful.stages.turns.finals.gaps import Gap
from earful.stages.turns.finals.joins import stitched
from earful.stages.turns.finals.reading import Reading
from earful.stages.turns.finals.whole import Span

STRIDE, OVERLAP = to_samples(4), to_samples(2)
WINDOW = 3 * STRIDE + OVERLAP
HEAD_START = to_samples(0.5)  # that a reading has, before a final depends on it


class Windows:
    def __init__(self, start: int, read: Callable[[int, Span, Urgency], Reading]) -> None:
        self._start, self._read = start, read  # of the open window
        self._so_far: dict[int, Reading] = {}  # of the open window, by their ends
        self._closed: deque[Reading] = deque()  # whose words are not yet among...
        self._words: list[TimedWord] = []

    async def keep_up(self, end: int, at_strides: bool) -> None:
        self._close_windows(end)
        reach = self._reach(end)
        if reach and (at_strides or reach == self._start + WINDOW):
            await self._as_far_as(reach).poll()
        while self._closed and await self._closed[0].poll():
            await self._take_window()

    def shortcut(self, span: Span) -> int | None:
        """The end of the reading that spares a sudden end most of its window."""
        self._close_windows(span.end)
        return self._reach(span.end - HEAD_START) if span.sudden else None

    def rest(self, span: Span, urgency: Urgency) -> list[Reading]:
        """The readings that the turn still needs, if it ends here."""
        if reach := self.shortcut(span):
            return [self._as_far_as(reach), self._read(reach - OVERLAP, span, urgency)]
        return [self._read(self._start, span, urgency)]

    async def words(self, rest: list[Reading]) -> list[TimedWord]:
        for reading in (*self._closed, *rest):
            reading.hurry()
        while self._closed:
            await self._take_window()
        words = self._words
        for reading in rest:
            words = await _joined(words, reading)
        return words

    def cancel(self) -> None:
        for reading in (*self._closed, *self._so_far.values()):
            reading.cancel()

    def _reach(self, end: int) -> int | None:
        strides = (end - self._start - OVERLAP) // STRIDE
        return self._start + min(WINDOW, OVERLAP + strides * STRIDE) if strides > 0 else None

    def _as_far_as(self, end: int) -> Reading:
        if end not in self._so_far:
            self._so_far[end] = self._read(self._start, Span(end, end), "ahead")
        return self._so_far[end]

    def _close_windows(self, end: int) -> None:
        while end >= self._start + WINDOW + HEAD_START:
            self._closed.append(window := self._as_far_as(self._start + WINDOW))
            for reading in set(self._so_far.values()) - {window}:
                reading.cancel()
            self._start, self._so_far = self._start + WINDOW - OVERLAP, {}

    async def _take_window(self) -> None:
        self._words = await _joined(self._words, self._closed[0])
        self._closed.popleft()


async def _joined(words: list[TimedWord], reading: Reading) -> list[TimedWord]:
    return stitched(words, await reading.words(), Gap(reading.start, reading.start + OVERLAP))
