"""SubRip and WebVTT cues from timed words."""

import html
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from earful.native.spacing import join_text
from earful.stages.events import Word

LINE_LENGTH = 42
LONGEST_CUE = 7.0
LONGEST_GAP = 1.0  # a longer pause always ends a cue
SHORTEST_CUE = 0.04
LINGER = 0.5  # a cue stays this long after its last word, if the next one leaves room

# A reader expects the next word after these: articles, prepositions, possessives and titles.
LEAN_FORWARD = frozenset(
    """a an the of to in on at by for from with into my your our their its very mr. mrs. ms. dr. st. prof.
    le la les un une du des de à au aux en dans sur avec pour par
    der die das den dem ein eine einen einem einer im zum zur mit von für
    el los las una del al con por para os um uma do da na com""".split()  # noqa: SIM905
)
# These open a clause, so they read best at the start of a line.
OPEN_CLAUSE = frozenset(
    """and but or because although while when where which who if unless until i we he she they
    et mais ou que qui quand und aber oder dass weil wenn y pero porque cuando e mas""".split()  # noqa: SIM905
)


class Cue(NamedTuple):
    start: float
    end: float
    lines: tuple[str, ...]


def _pieces(words: Sequence[Word]) -> Iterator[Word]:
    """Words that fit a line and hold no white space. The pieces of a longer one share its time."""
    for word in words:
        texts = [part[at : at + LINE_LENGTH] for part in word.text.split() for at in range(0, len(part), LINE_LENGTH)]
        each = (word.end - word.start) / max(1, len(texts))
        for index, text in enumerate(texts):
            yield Word(text, word.start + index * each, word.start + (index + 1) * each, word.confidence)


def _break_cost(last: Word, following: Word) -> float:
    """From 0 at the end of a sentence to 16 inside a phrase."""
    mark = last.text.rstrip("\"')]\u00bb\u201d\u2019")[-1:]
    if last.text.lower() in LEAN_FORWARD:
        cost = 16
    elif mark in ".?!\u2026\u3002":
        cost = 0
    elif mark in ",;:\u2014\u3001":
        cost = 3
    elif last.text.lower() in OPEN_CLAUSE:
        cost = 13
    elif following.text.lower() in OPEN_CLAUSE:
        cost = 6
    else:
        cost = 8 if following.text.lower() in LEAN_FORWARD else 10
    # Word times are rough, so only a clear pause counts.
    return cost * (1 - min(0.7, max(0, following.start - last.end - 0.2)))


class _Layout:
    """What it costs to show words `first` to `end` as one cue."""

    def __init__(self, words: Sequence[Word]) -> None:
        self._words = words
        self._offsets = [0, *accumulate(len(word.text) + 1 for word in words)]
        self._breaks = [0, *(_break_cost(*pair) for pair in pairwise(words)), 0]

    def _length(self, first: int, end: int) -> int:
        return self._offsets[end] - self._offsets[first] - 1

    def starts(self, end: int) -> Iterator[int]:
        """Where a cue that ends at `end` might start."""
        yield (first := end - 1)
        while (
            first > 0
            and self._words[first].start - self._words[first - 1].end < LONGEST_GAP
            and self._words[end - 1].end - self._words[first - 1].start <= LONGEST_CUE
            and self._length(first - 1, end) <= 2 * LINE_LENGTH + 1
        ):
            yield (first := first - 1)

    def cost(self, first: int, end: int) -> tuple[float, int]:
        """The cost, and where the second line starts (`end` if there is none)."""
        best = (0.0 if self._length(first, end) <= LINE_LENGTH else math.inf, end)
        for split in range(first + 1, end) if best[0] else ():
            upper, lower = self._length(first, split), self._length(split, end)
            if max(upper, lower) <= LINE_LENGTH:
                best = min(best, (0.6 * self._breaks[split] + 6 * ((upper - lower) / LINE_LENGTH) ** 2, split))
        straddled = sum(not self._breaks[at] and at != best[1] for at in range(first + 1, end))  # sentence ends
        flashing = max(0, 1 - self._length(first, end) / 20)
        return 2 + 1.5 * self._breaks[first] + best[0] + 4 * straddled + 12 * flashing, best[1]


def cues(words: Sequence[Word]) -> list[Cue]:
    """Splits one turn's words into cues of at most two lines, with the cheapest breaks over the whole turn."""
    words = list(_pieces(words))
    layout = _Layout(words)
    best = [(0.0, 0)]  # for each count of words, the least cost and the start of the last cue
    for end in range(1, len(words) + 1):
        best.append(min((best[n][0] + layout.cost(n, end)[0], n) for n in layout.starts(end)))
    result, end = [], len(words)
    while end:
        first = best[end][1]
        split = layout.cost(first, end)[1]
        lines = tuple(join_text(word.text for word in line) for line in (words[first:split], words[split:end]) if line)
        spoken = words[end - 1].end
        # The next turn may start at once, so a turn's last cue does not linger.
        until = min(spoken + LINGER, words[end].start) if end < len(words) else spoken
        result.append(Cue(words[first].start, until, lines))
        end = first
    return result[::-1]


class SubtitleWriter:
    """Gives `header`, and then each turn's cues as it comes. No cue is empty, and none overlaps another."""

    def __init__(self, kind: Literal["srt", "vtt"]) -> None:
        self._kind = kind
        self._count = 0
        self._clock = 0.0
        self.header = "WEBVTT\n\n" if kind == "vtt" else ""

    def turn(self, words: Sequence[Word]) -> str:
        return "".join(map(self._cue, cues(words)))

    def _cue(self, cue: Cue) -> str:
        start = max(cue.start, self._clock)
        self._clock = max(cue.end, start + SHORTEST_CUE)
        self._count += 1
        times, text = f"{self._time(start)} --> {self._time(self._clock)}", "\n".join(cue.lines)
        if self._kind == "vtt":
            return f"{times}\n{html.escape(text, quote=False)}\n\n"
        # SubRip has no escapes, and players act on <tags>, {\overrides} and \N: use look-alikes.
        text = text.translate(str.maketrans("<>{}\\", "\u2039\u203a()\u2216"))
        return f"{self._count}\n{times}\n{text}\n\n"

    def _time(self, seconds: float) -> str:
        whole, milliseconds = divmod(round(seconds * 1000), 1000)
        mark = "." if self._kind == "vtt" else ","
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{milliseconds:03}"


def subtitle_file(kind: Literal["srt", "vtt"], turns: Iterable[Sequence[Word]]) -> str:
    writer = SubtitleWriter(kind)
    return writer.header + "".join(map(writer.turn, turns))
