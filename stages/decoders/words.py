"""From timed tokens to words."""

from collections.abc import Sequence
from typing import NamedTuple

from earful.native.vocabulary import Vocabulary
from earful.stages.messages import TimedWord


class TimedToken(NamedTuple):
    token: int
    start: int
    end: int
    probability: float


def join_words(tokens: Sequence[TimedToken], vocabulary: Vocabulary) -> list[TimedWord]:
    """A word's confidence is that of its least sure token. Punctuation adds no time, and is never a word."""
    groups: list[list[TimedToken]] = []
    for token in tokens:
        if not groups or vocabulary.starts_word(token.token):
            groups.append([])
        groups[-1].append(token)
    words: list[TimedWord] = []
    opening = ""
    for group in groups:
        text = vocabulary.text([token.token for token in group])
        if any(map(str.isalnum, text)):
            spoken = [token for token in group if not vocabulary.is_punctuation(token.token)] or group
            confidence = min(token.probability for token in spoken)
            words.append(TimedWord(opening + text, spoken[0].start, spoken[-1].end, confidence))
            opening = ""
        elif text and text[0] in "¿¡«„“(":
            opening = text
        elif text and words:
            last = words[-1]
            words[-1] = TimedWord(f"{last.text} {text}", last.start, last.end, last.confidence)
    return words
