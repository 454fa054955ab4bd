"""One speaker's recognition, run in Earful's thread and used from a framework's asyncio loop."""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

import msgspec

from earful.native.catalog import DEFAULT_MODEL
from earful.native.errors import EarfulError, ModelError, OptionError
from earful.pipeline.agents.host import ModelChoice, host
from earful.pipeline.agents.speech import Speech, Update
from earful.pipeline.client import connect
from earful.pipeline.recognizer import PathLike
from earful.pipeline.stream import Stream, drive
from earful.stages.events import End, Event
from earful.stages.options import StreamOptions, parse_options

GOING_ON_SECONDS = 1.0  # how long the turn after a length cap may take to start
FROM_FRAMES = ("sample_rate", "channels", "encoding")


class Source:
    """A model in this process, or a server. Refuses bad settings at once."""

    def __init__(
        self,
        model: PathLike | None,
        url: str | None,
        api_key: str | None,
        device: str,
        threads: int | None,
        options: Mapping[str, Any],
    ) -> None:
        if url and (model, device, threads) != (None, "auto", None):
            raise OptionError("a server chooses its own model, device and threads: give these or url, not both")
        if given := [name for name in FROM_FRAMES if name in options]:
            raise OptionError(f"{given[0]} is taken from the audio frames: leave it out")
        self.url, self._api_key = url, api_key
        self.choice = ModelChoice(os.fspath(model or DEFAULT_MODEL), device, threads)
        self._given = {"turn_taking": "words", **options}
        self.options = parse_options(self._given)
        self.name = "earful-server" if url else Path(self.choice.model).name

    def prewarm(self) -> None:
        if not self.url:
            host().service(self.choice)

    def connect(self, options: StreamOptions) -> Stream:
        """Options that nobody chose are left to the server."""
        assert self.url
        names = {*self._given, *FROM_FRAMES, *(["hotwords"] if options.hotwords else [])}
        chosen = {name: getattr(options, name) for name in names}
        return cast(Stream, connect(self.url, api_key=self._api_key, **chosen))  # it has the same interface


def is_permanent(error: Exception) -> bool:
    """Whether another try would fail in the same way."""
    return isinstance(error, EarfulError) and error.code in (ModelError.code, OptionError.code, "unauthorised")


class _Piece(NamedTuple):
    options: StreamOptions
    audio: bytes | None  # None asks for a flush


class Link:
    """Sending never waits: both frameworks queue audio without limit, and must keep other frames moving.

    A change of format or of hotwords ends the stream and opens another.
    """

    def __init__(self, source: Source, *, needs_words: bool) -> None:
        self._source, self._options = source, source.options
        self._speech = Speech(needs_words=needs_words)
        self._host, self._loop = host(), asyncio.get_running_loop()
        self._service = None if source.url else self._host.service(source.choice)
        self._pieces: asyncio.Queue[_Piece | None] = asyncio.Queue()  # of Earful's thread
        self._events: asyncio.Queue[Event | Exception | None] = asyncio.Queue()  # of the framework's

    def send(self, audio: bytes, sample_rate: int, channels: int) -> None:
        """Takes 16-bit samples."""
        wanted: dict[str, object] = {"sample_rate": sample_rate, "channels": channels}
        if not self._speech.speaking:
            wanted["hotwords"] = self._source.options.hotwords
        if any(getattr(self._options, name) != value for name, value in wanted.items()):
            self._options = parse_options(msgspec.structs.asdict(self._options) | wanted)
        self._put(_Piece(self._options, audio))

    def flush(self) -> None:
        self._put(_Piece(self._options, None))

    def end(self) -> None:
        self._put(None)

    async def updates(self) -> AsyncGenerator[tuple[Update, float]]:
        """Runs the recognition until `end`. Each update comes with the time at which its stream began."""
        running = self._host.portal.start_task_soon(self._run)
        origin = 0.0
        try:
            while True:
                patience = GOING_ON_SECONDS if self._speech.between_turns else None
                event: Event | Exception | None = None
                with suppress(TimeoutError):
                    async with asyncio.timeout(patience) as wait:
                        event = await self._events.get()
                for update in self._speech.hear(event) if isinstance(event, Event) else self._speech.stop():
                    yield update, origin
                if isinstance(event, End):
                    origin += event.audio
                elif isinstance(event, Exception):
                    raise event
                elif event is None and not wait.expired():
                    return
        finally:
            running.cancel()

    def _put(self, piece: _Piece | None) -> None:
        self._host.call_soon(self._pieces.put_nowait, piece)

    def _report(self, event: Event | Exception | None) -> None:
        with suppress(RuntimeError):  # the framework's loop has closed
            self._loop.call_soon_threadsafe(self._events.put_nowait, event)

    async def _run(self) -> None:
        piece: _Piece | None = None

        async def feed(stream: Stream) -> None:
            nonlocal piece
            while piece and piece.options is options:
                await (stream.flush() if piece.audio is None else stream.send(piece.audio))
                piece = await self._pieces.get()

        try:
            service = await asyncio.wrap_future(self._service) if self._service else None
            piece = await self._pieces.get()
            while piece:
                options = piece.options
                await drive(service.stream(options) if service else self._source.connect(options), feed, self._report)
        except Exception as error:
            self._report(error)
        else:
            self._report(None)
