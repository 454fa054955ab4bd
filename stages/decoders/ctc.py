"""Greedy CTC decoding."""

from itertools import groupby

from earful.native.model import CtcFrames
from earful.stages.context import Context
from earful.stages.decoders.words import TimedToken, join_words
from earful.stages.messages import TimedWord

HISTORY_FRAMES = 48  # before a step's own, for the endpointer to find its place in


class CtcDecoder:
    def __init__(self, context: Context, origin: int) -> None:
        self._model, self._timings = context.engine.model, context.timings
        self._origin = origin - self._model.token_lag
        self._first = 0
        self._frames: list[tuple[int, float]] = []

    async def feed(self, output: CtcFrames) -> list[TimedWord]:
        with self._timings.of("decoder"):
            kept = self._frames[: output.first - self._first][-HISTORY_FRAMES:]
            self._first = output.first - len(kept)
            self._frames = kept + list(zip(output.tokens.tolist(), output.probabilities.tolist(), strict=True))
            return join_words(self._tokens(), self._model.vocabulary)

    def _tokens(self) -> list[TimedToken]:
        tokens, size = [], self._model.frame_samples
        start = self._origin + self._first * size
        for token, run in groupby(self._frames, key=lambda frame: frame[0]):
            probabilities = [probability for _, probability in run]
            end = start + len(probabilities) * size
            if token not in self._model.vocabulary.silent:
                tokens.append(TimedToken(token, start, end, max(probabilities)))
            start = end
        return tokens
