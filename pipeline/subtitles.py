"""SubRip and WebVTT cues from timed words."""

import html
from collections.abc import Sequence
from typing import Literal, NamedTuple

from earful.stages.events import Word

LINE_LENGTH = 42
LONGEST_CUE = 7.0
LONGEST_GAP = 1.0  # a longer pause always ends a cue
SHORTEST_CUE = 0.04


class Cue(NamedTuple):
    start: float
    end: float
    lines: tuple[str, ...]


def _text(words: Sequence[Word]) -> str:
    return " ".join(word.text for word in words)


def _break_quality(words: Sequence[Word], count: int) -> float:
    """How natural it is to break after `count` words, in characters of imbalance that it is worth."""
    last = words[count - 1]
    return 40 * (last.text[-1] in ".?!") + 20 * (last.text[-1] in ",;:") + 25 * (words[count].start - last.end)


def _lines(words: Sequence[Word]) -> tuple[str, ...] | None:
    """One or two lines, or None if the words do not fit."""
    if len(_text(words)) <= LINE_LENGTH or len(words) == 1:
        return (_text(words),)
    splits = {count: (_text(words[:count]), _text(words[count:])) for count in range(1, len(words))}
    fitting = [count for count, lines in splits.items() if max(map(len, lines)) <= LINE_LENGTH]
    if not fitting:
        return None
    return splits[max(fitting, key=lambda n: _break_quality(words, n) - abs(len(splits[n][0]) - len(splits[n][1])))]


def cues(words: Sequence[Word]) -> list[Cue]:
    """Splits one turn's words into cues of at most two lines."""
    result = []
    while words:
        most = 1
        while (
            most < len(words)
            and words[most].start - words[most - 1].end < LONGEST_GAP
            and words[most].end - words[0].start <= LONGEST_CUE
            and _lines(words[: most + 1])
        ):
            most += 1
        count = most
        if most < len(words):
            # Fuller cues are better, but not ones that leave a word or two behind.
            scores = {
                n: _break_quality(words, n) + len(_text(words[:n])) / 2 - 30 * (len(words) - n < 3)
                for n in range(1, most + 1)
            }
            count = max(scores, key=scores.__getitem__)
        start, end = words[0].start, words[count - 1].end
        result.append(Cue(start, max(end, start + SHORTEST_CUE), _lines(words[:count]) or ()))
        words = words[count:]
    return result


class SubtitleWriter:
    """Gives `header`, and then each turn's cues as it comes."""

    def __init__(self, kind: Literal["srt", "vtt"]) -> None:
        self._kind = kind
        self._count = 0
        self.header = "WEBVTT\n\n" if kind == "vtt" else ""

    def turn(self, words: Sequence[Word]) -> str:
        return "".join(map(self._cue, cues(words)))

    def _cue(self, cue: Cue) -> str:
        self._count += 1
        text = "\n".join(cue.lines)
        if self._kind == "vtt":
            return f"{self._time(cue.start)} --> {self._time(cue.end)}\n{html.escape(text, quote=False)}\n\n"
        # SubRip has no escapes, and players act on <tags> and {\overrides}: use look-alikes.
        text = text.translate(str.maketrans("<>{}", "\u2039\u203a()"))
        return f"{self._count}\n{self._time(cue.start)} --> {self._time(cue.end)}\n{text}\n\n"

    def _time(self, seconds: float) -> str:
        whole, milliseconds = divmod(round(seconds * 1000), 1000)
        mark = "." if self._kind == "vtt" else ","
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{milliseconds:03}"
