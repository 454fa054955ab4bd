"""Decoders: from the encoder's output to words."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from earful.native.model import CtcFrames, Emissions, Output, Spans
from earful.stages.context import Context, Inbox, Outbox
from earful.stages.decoders.ctc import CtcDecoder
from earful.stages.decoders.hotword_forms import unusable
from earful.stages.decoders.language_model import LanguageModelDecoder
from earful.stages.decoders.transducer import TransducerDecoder
from earful.stages.events import Error
from earful.stages.messages import Boundary, Change, Encoded, Features, Hypothesis, TimedWord

NAMED = 10  # hotwords in one message
Fed = TypeVar("Fed", bound=Output, contravariant=True)


class Decoder(Protocol[Fed]):
    """Decodes one stretch step by step, or one whole turn in a single call."""

    async def feed(self, output: Fed) -> list[TimedWord]:
        """The words of this output, after those of at least the last few seconds before it."""


def decoder_for(output: Output, context: Context, origin: int) -> Decoder[Any]:
    """One for outputs of this type. `origin` is the sample at which the encoder's first frame starts."""
    match output:
        case CtcFrames():
            return CtcDecoder(context, origin)
        case Emissions():
            return TransducerDecoder(context, origin)
        case Spans():
            return LanguageModelDecoder(context, origin)


async def _warn_of_unusable(hotwords: Sequence[str], outbox: Outbox) -> None:
    if ignored := unusable(hotwords):
        named = ", ".join(map(repr, ignored[:NAMED])) + (" and others" if ignored[NAMED:] else "")
        problem = f"these hotwords are ignored, as they have no letters or sound like an earlier one: {named}"
        await outbox.send(Error(code="ignored_hotwords", message=problem, fatal=False))


def _hypothesis(step: Encoded, words: list[TimedWord], context: Context) -> Hypothesis:
    if not isinstance(step.output, CtcFrames):
        return Hypothesis(step.audio, words)
    doubted = None
    if step.output.doubt is not None:
        at = step.origin + step.output.doubt * context.engine.model.frame_samples
        doubted = max((word.start for word in words if word.start <= at), default=at)
    return Hypothesis(step.audio, words, doubted, calibrated=True)


async def decode(inbox: Inbox, outbox: Outbox, context: Context) -> None:
    await _warn_of_unusable(context.options.hotwords, outbox)
    decoder: Decoder[Any] | None = None
    in_stretch = False
    async for message in inbox:
        match message:
            case Encoded(origin, _, output):
                decoder = decoder or decoder_for(output, context, origin)
                message = _hypothesis(message, await decoder.feed(output), context)
            case Features() if not in_stretch:
                in_stretch = True
                context.adopt()  # where the encoder does, since hotwords need more of its output
            case Change(options):
                context.plan(message)
                await _warn_of_unusable(options.get("hotwords", ()), outbox)
            case Boundary():
                decoder, in_stretch = None, False
        await outbox.send(message)
