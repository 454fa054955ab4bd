"""Words from a language model's tokens. Generation itself runs with the model, off the event loop."""

from collections.abc import Sequence

from earful.native.model import Token
from earful.stages.context import Context
from earful.stages.decoders.words import TimedToken, join_words
from earful.stages.messages import TimedWord


class LanguageModelDecoder:
    """Each output is a whole hypothesis, which replaces the last, and each token has its own span of frames."""

    def __init__(self, context: Context, origin: int) -> None:
        self._model, self._timings = context.engine.model, context.timings
        self._origin = origin - self._model.token_lag

    async def feed(self, output: Sequence[Token]) -> list[TimedWord]:
        size, vocabulary = self._model.frame_samples, self._model.vocabulary
        with self._timings.of("decoder"):
            tokens = [
                TimedToken(token, self._origin + frame * size, self._origin + (frame + duration) * size, probability)
                for token, frame, duration, probability in output
                if token not in vocabulary.silent
            ]
            return join_words(tokens, vocabulary, sustain=0)
