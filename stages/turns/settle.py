"""Decides which words of a changing hypothesis are safe to send for good.

Tokens drift by a few frames as audio arrives while the words stay the same, so a hypothesis is
matched to what was sent by its words, with time only as a guide.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

from earful.stages.messages import TimedWord, to_samples

ANCHOR_WORDS = 6
DRIFT = to_samples(0.4)  # costs as much as one wrong word
PAIRED = 0.25  # of that cost, where the word before agrees too: a whole phrase can drift by more
SKIP = 1.25  # a word is more often changed than dropped or added
PUSHED = to_samples(0.8)
STEADY = to_samples(0.3)  # of audio over which a word must not change...
OLD = to_samples(1.2)  # ...unless it ended this long ago
SURE, SURE_STEADY, DOUBTFUL_STEADY = 0.9, to_samples(0.2), to_samples(0.4)  # where confidences are calibrated


def spelling(word: TimedWord) -> str:
    return _spelling(word.text)


@lru_cache(1 << 14)
def _spelling(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()


def words_after(sent: Sequence[TimedWord], words: Sequence[TimedWord]) -> list[TimedWord]:
    """The part of `words` that follows `sent`. The two may start anywhere, and may disagree."""
    if not sent or not words:
        return list(words)
    anchor = [word for word in sent[-ANCHOR_WORDS:] if word.end > words[0].start - DRIFT]
    if not anchor:
        return list(words)
    spellings = [spelling(word) for word in words]
    # costs[k] is the least cost of explaining the anchor so far by a run of words that ends before k.
    costs = [0.0] * (len(words) + 1)
    same = [False] * len(words)
    for old in anchor:
        text, previous, start, end = spelling(old), costs, old.start, old.end
        same_before, same = [False, *same], [text == other for other in spellings]
        costs = [cost := previous[0] + SKIP]
        for k, new in enumerate(words):  # every live step comes here, and min() and max() are slow
            gap = new.start - end if new.start > end else start - new.end if start > new.end else 0
            apart = gap / DRIFT + abs(new.start - start) / DRIFT / 8
            match = previous[k] + (apart * (PAIRED if same_before[k] else 1) if same[k] else 1 + apart)
            skip = (cost if cost < previous[k + 1] else previous[k + 1]) + SKIP
            costs.append(cost := match if match < skip else skip)
    # Words that start before the last one sent were missed then, and are too late now.
    middle = (anchor[-1].start + anchor[-1].end) / 2
    late = [max(0, middle - word.start) / DRIFT for word in words] + [0]
    count = min(range(len(costs)), key=lambda k: costs[k] + late[k])
    if not count or not same[count - 1]:  # new words may have pushed the last one on, rather than replaced it
        near = (k for k in range(count, len(words)) if same[k] and words[k].start - anchor[-1].start <= PUSHED)
        count = next(near, count - 1) + 1
    return list(words[count:])


class Settler:
    """One turn's settled words. `before` is the end of the previous turn, if speech ran on from it."""

    def __init__(self, before: Sequence[TimedWord] = ()) -> None:
        self._before = list(before)
        self.sent: list[TimedWord] = []
        self._seen: list[tuple[str, int]] = []  # each tentative word's spelling, and since when

    def unsent(self, words: Sequence[TimedWord]) -> list[TimedWord]:
        return words_after(self._before + self.sent[-ANCHOR_WORDS:], words)

    def update(
        self, words: Sequence[TimedWord], audio: int, limit: float = math.inf, calibrated: bool = False
    ) -> tuple[list[TimedWord], list[TimedWord]]:
        """The newly settled words and the tentative ones. No word that starts from `limit` on settles.

        Nor does the last one, whose punctuation is not yet known.
        """
        fresh, seen = self.unsent(words), []
        for index, word in enumerate(fresh):
            same = index < len(self._seen) and self._seen[index][0] == spelling(word)
            # The word that stood before this one has gone, and often comes back.
            moved_up = index + 1 < len(self._seen) and self._seen[index + 1][0] == spelling(word)
            seen.append(self._seen[index] if same else (spelling(word), audio + STEADY * moved_up))
        count = 0
        for word, (_, since) in zip(fresh[:-1], seen, strict=False):
            steady = STEADY if not calibrated else SURE_STEADY if word.confidence >= SURE else DOUBTFUL_STEADY
            if word.start >= limit or (audio - since < steady and audio - word.end < OLD):
                break
            count += 1
        self.sent += fresh[:count]
        self._seen = seen[count:]
        return fresh[:count], fresh[count:]
