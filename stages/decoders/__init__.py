"""Decoders: from the encoder's output to words."""

from collections.abc import Callable
from typing import Any, Protocol

from earful.stages.context import Context, Inbox, Outbox
from earful.stages.decoders.ctc import CtcDecoder
from earful.stages.decoders.language_model import LanguageModelDecoder
from earful.stages.decoders.transducer import TransducerDecoder
from earful.stages.messages import Boundary, Encoded, Hypothesis, TimedWord


class Decoder(Protocol):
    """Decodes one stretch step by step, or one whole turn in a single call."""

    async def feed(self, output: Any) -> list[TimedWord]:
        """The words of this output, after those of at least the last few seconds before it."""


DECODERS: dict[str, Callable[[Context, int], Decoder]] = {
    "ctc": CtcDecoder,
    "transducer": TransducerDecoder,
    "language_model": LanguageModelDecoder,
}


def new_decoder(context: Context, origin: int) -> Decoder:
    """`origin` is the sample at which the encoder's first frame starts."""
    return DECODERS[context.engine.model.decoder](context, origin)


async def decode(inbox: Inbox, outbox: Outbox, context: Context) -> None:
    decoder: Decoder | None = None
    async for message in inbox:
        match message:
            case Encoded(origin, audio, output):
                decoder = decoder or new_decoder(context, origin)
                message = Hypothesis(audio, await decoder.feed(output))
            case Boundary():
                decoder = None
        await outbox.send(message)
