"""Finals for an incremental model, whose live words are never revised and so need no second pass."""

import math

from earful.stages.context import Context
from earful.stages.messages import Hypothesis, TimedWord, to_samples
from earful.stages.turn import Turn

SHORT_TURN = to_samples(1)  # streamed with little look-ahead, a shorter one tends to come back blank


class LiveWords:
    """One stretch's words that no final has had yet. With any other model, there are none."""

    def __init__(self, context: Context) -> None:
        # To judge a pause by its words, the endpointer needs them all before the live steps are flushed.
        reads_pauses = context.options.turn_taking == "words" or context.options.early_final
        self.used = context.engine.model.incremental and context.pace != "file" and not reads_pauses
        self._words: list[TimedWord] = []
        self._said = -math.inf  # the start of the last word in a final

    def hear(self, hypothesis: Hypothesis) -> None:
        if self.used:
            self._words = hypothesis.words

    def unsaid(self) -> list[TimedWord]:
        return [word for word in self._words if word.start > self._said]

    def may_suffice(self, turn: Turn, speech_end: int) -> bool:
        return self.used and (bool(turn.before) or speech_end - turn.start >= SHORT_TURN)

    def suffice(self, turn: Turn, speech_end: int) -> bool:
        """A short or a blank turn gets a pass of its own instead, with the widest context."""
        return self.may_suffice(turn, speech_end) and bool(turn.before or self.unsaid())

    def go_past(self, sample: int) -> bool:
        return bool(self._words) and self._words[-1].start >= sample

    def spend(self, until: int) -> None:
        self._said = max(self._said, until)
