"""When a live step needs the upper half of the blocks.

The head after the lower half, which the model computes anyway, gives a draft. Where it is sure of a word, the whole
model nearly always agrees. So the upper half waits until the draft doubts a word that could settle.
"""

from typing import NamedTuple

from earful.native.model import CtcFrames
from earful.native.text.vocabulary import Vocabulary

FAINT, SURE = 0.25, 0.9  # between these chances, a token is in doubt, whether or not it beats the blank
LONGEST_LAG = 28  # frames. The upper half also finds words of which the draft has no trace.
LOADED_LAG = 20  # frames for which a doubt waits on a full machine
CHECKED_SHARE = 0.3  # of the steps there


class Checked(NamedTuple):
    until: int = 0  # frames that the upper half has seen
    doubt: int | None = None  # the first doubtful frame of the drafts since

    def is_due(self, end: int, load: float) -> bool:
        return end - self.until >= (LONGEST_LAG if self.doubt is None else load * LOADED_LAG)

    def after(self, draft: CtcFrames, vocabulary: Vocabulary) -> "Checked":
        return self if self.doubt is not None else Checked(self.until, first_doubt(draft, vocabulary))


NOT_YET = Checked()


def first_doubt(draft: CtcFrames, vocabulary: Vocabulary) -> int | None:
    """The last word is left out: it is often half spoken, and cannot settle yet."""
    runs: list[tuple[int, int, float]] = []  # each token, its first frame and its best chance
    for frame, (token, chance) in enumerate(zip(draft.spoken.tolist(), draft.chances.tolist(), strict=True)):
        if chance > FAINT:
            continues = runs and runs[-1][0] == token == draft.spoken[frame - 1]
            runs.append((token, runs[-1][1], max(runs.pop()[2], chance)) if continues else (token, frame, chance))
    doubt = None
    for token, frame, chance in runs:
        piece = vocabulary.piece(token)
        if doubt is not None and piece.starts_word and token in draft.tokens[frame:]:
            return draft.first + doubt
        if doubt is None and piece.letters and chance < SURE:
            doubt = frame
    return None
