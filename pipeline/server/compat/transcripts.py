"""Puts a stream's turns together, for protocols that want one text."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterator, Sequence

from starlette.requests import ClientDisconnect, Request

from earful.native.errors import EarfulError
from earful.pipeline.files import Transcript
from earful.pipeline.server.session import Session
from earful.stages.events import Event, Final, Partial, Word

# Where the client ends the utterance, a pause only splits our work, and whole sentences come out better.
PATIENT = {"silence_timeout": 1.5, "idle_timeout": 10, "turn_taking": "silence", "partials": True}
PUNCTUATION = '.,;:!?"()\u00a1\u00bf\u00ab\u00bb\u201c\u201d\u201e\u2026\u3001\u3002'
SENTENCE_ENDS = (".", "?", "!", "\u3002")
TITLES = ("Mr.", "Mrs.", "Ms.", "Dr.", "St.")


class RunningText:
    """The finals so far, and the text as a series of additions."""

    def __init__(self) -> None:
        self.turns: list[Final] = []
        self._latest: int | None = None  # the turn of the last addition

    @property
    def transcript(self) -> Transcript:
        return Transcript(tuple(self.turns))

    def add(self, event: Event) -> tuple[str, Sequence[Word]]:
        """What the event adds: a partial's settled words, or all of a turn that had no partials."""
        if isinstance(event, Partial) and event.append:
            return self._addition(event.turn, event.append), event.words
        if isinstance(event, Final) and event.text:
            self.turns.append(event)
            if event.turn != self._latest:
                return self._addition(event.turn, event.text), event.words
        return "", ()

    def _addition(self, turn: int, text: str) -> str:
        previous, self._latest = self._latest, turn
        return text if previous in (None, turn) else f" {text}"


def bare(word: str) -> str:
    return word.strip(PUNCTUATION) or word


def split(words: Sequence[Word], breaks: Callable[[Word, Word], bool]) -> Iterator[Sequence[Word]]:
    start = 0
    for end in range(1, len(words) + 1):
        if end == len(words) or breaks(words[end - 1], words[end]):
            yield words[start:end]
            start = end


def sentences(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    return split(words, lambda last, _: last.text.endswith(SENTENCE_ENDS) and last.text not in TITLES)


async def run_upload(
    request: Request, session: Session, chunks: AsyncIterable[bytes], on_event: Callable[[Event], Awaitable[None]]
) -> EarfulError | None:
    """`Session.run` for a request's body. Stops the work if the client leaves."""

    async def feed() -> None:
        async for chunk in chunks:
            await session.send(chunk)
        await session.end()
        while (await request.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    return await session.run(feed, on_event)


async def transcribe_upload(request: Request, session: Session, chunks: AsyncIterable[bytes]) -> Transcript:
    text = RunningText()

    async def keep(event: Event) -> None:
        text.add(event)

    if failure := await run_upload(request, session, chunks, keep):
        raise failure
    return text.transcript
