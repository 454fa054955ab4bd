"""Doubtful words that a CTC model gets right when it is given their audio alone."""

from collections.abc import Awaitable, Callable
from itertools import takewhile

from msgspec.structs import replace

from earful.stages.messages import TimedWord, to_samples
from earful.stages.turns.doubt import SURE, convincing
from earful.stages.turns.settle import spelling

Glance = Callable[[int, int], Awaitable[list[TimedWord]]]

AROUND = to_samples(0.5)
CONFIRMED = 0.7
SPELT_LETTER = to_samples(0.35)  # a word that takes longer than this for each letter was spelt out
FEWEST_SPELT = 3
RUN_TOGETHER, FEWEST_APART = 16, 4  # letters in one word, and the words that they must turn out to be
DRAWN_OUT = to_samples(1.1)


async def confirmed(words: list[TimedWord], glance: Glance) -> list[TimedWord]:
    """Read alone, a real word gets surer, and one made of music does not."""
    kept = []
    for word in words:
        heard = await glance(word.start - AROUND, word.end + AROUND)
        best = max(heard, key=lambda each: each.confidence, default=None)
        if best and best.confidence >= CONFIRMED:
            kept.append(replace(best, start=word.start, end=word.end))
    return kept


async def spelt_out(words: list[TimedWord], glance: Glance) -> list[TimedWord]:
    """Within a sentence the model makes a word of spelt letters, and drops some of them."""
    for index, word in enumerate(words):
        letters = spelling(word)
        slow = len(letters) >= FEWEST_SPELT and word.end - word.start > SPELT_LETTER * len(letters)
        if slow and letters.isalpha() and word.confidence < SURE:
            run = [word, *takewhile(_is_letter, words[index + 1 :])]
            rest = words[index + len(run) :]
            end = min([run[-1].end + AROUND, *(each.start for each in rest[:1])])
            heard = await glance(word.start, end)
            if all(map(_is_letter, heard)) and len(heard) >= sum(len(spelling(each)) for each in run):
                return [*words[:index], *heard, *await spelt_out(rest, glance)]
    return words


async def spaced(words: list[TimedWord], glance: Glance) -> list[TimedWord]:
    """After other voices, the model can write a sentence with no spaces, or only the two ends of a phrase."""
    result: list[TimedWord] = []
    for index, word in enumerate(words):
        heard = []
        if (len(spelling(word)) >= RUN_TOGETHER or word.end - word.start >= DRAWN_OUT) and word.confidence < SURE:
            start = max([word.start - AROUND, *(each.end for each in result[-1:])])
            heard = await glance(start, min([word.end + AROUND, *(each.start for each in words[index + 1 :][:1])]))
        if len(heard) < FEWEST_APART or not convincing(heard):
            heard = [word]
        elif not word.closing:  # the model ends any audio with a full stop
            heard[-1] = replace(heard[-1], text=heard[-1].text.rstrip("."), closing=0.0)
        result += heard
    return result


def _is_letter(word: TimedWord) -> bool:
    return len(spelling(word)) == 1
