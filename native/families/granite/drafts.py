"""When a live step needs the upper half of the blocks.

The head after the lower half, which the model computes anyway, gives a draft. Where it is sure of a word, the whole
model nearly always agrees. So the upper half waits until the draft doubts a word that could settle.
"""

from typing import NamedTuple

from earful.native.model import CtcFrames
from earful.native.text.vocabulary import Vocabulary

FAINT, SURE = 0.25, 0.9  # between these chances, a token is in doubt, whether or not it beats the blank
# The upper half also finds words of which the draft has no trace. With its tail, this must fit a decoder's history.
LONGEST_LAG = 28  # frames
LOADED_LAG = 20  # frames for which a doubt waits on a full machine
CHECKED_SHARE = 0.3  # of the steps there


class Checked(NamedTuple):
    until: int = 0  # frames that the upper half has seen
    doubt: int | None = None  # the first doubtful frame of the drafts since

    def is_due(self, end: int, load: float) -> bool:
        return end - self.until >= (LONGEST_LAG if self.doubt is None else load * LOADED_LAG)

    def after(self, draft: CtcFrames, vocabulary: Vocabulary) -> "Checked":
        doubt = first_doubt(draft, vocabulary) if self.doubt is None else None
        return self if doubt is None else Checked(self.until, doubt)


NOT_YET = Checked()


def first_doubt(draft: CtcFrames, vocabulary: Vocabulary) -> int | None:
    """The last word is left out: it is often half spoken, and cannot settle yet."""
    chances = draft.chances.tolist()
    unsure = [frame for frame, chance in enumerate(chances) if FAINT < chance < SURE]
    if not unsure:
        return None
    spoken, tokens = draft.spoken.tolist(), draft.tokens.tolist()
    for frame in unsure:
        token, end = spoken[frame], frame + 1
        while end < len(spoken) and spoken[end] == token and chances[end] > FAINT:
            end += 1
        trails = frame and spoken[frame - 1] == token and chances[frame - 1] > FAINT  # its run has been judged
        if not trails and max(chances[frame:end]) < SURE and vocabulary.piece(token).letters:
            followed = any(vocabulary.piece(later).starts_word for later in tokens[end:])
            return draft.first + frame if followed else None
    return None
