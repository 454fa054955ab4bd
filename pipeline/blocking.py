"""The live API for programs without an event loop. Earful runs one in a thread of its own."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from anyio.from_thread import BlockingPortal, start_blocking_portal

from earful.native.catalog import DEFAULT_MODEL
from earful.native.errors import EarfulError, StreamClosedError
from earful.pipeline.files import Transcript
from earful.pipeline.graph import STAGES
from earful.pipeline.recognizer import PathLike, Recognizer
from earful.pipeline.stream import Stream
from earful.stages.context import Stage
from earful.stages.events import Event
from earful.stages.pcm import RawAudio

Callback = Callable[[Event], object]


class BlockingStream:
    """Made by `BlockingRecognizer.stream`, and used in `with`. Any thread may call it."""

    def __init__(self, portal: BlockingPortal, stream: Stream, on_event: Callback | None) -> None:
        self._portal, self._stream = portal, stream
        self._context = portal.wrap_async_context_manager(stream)
        self._reader = threading.Thread(target=self._call_back, args=(on_event,), daemon=True) if on_event else None
        self._failure: BaseException | None = None
        self._entered = self._closed = False

    def __enter__(self) -> Self:
        if self._entered:
            raise StreamClosedError("a stream can be used once: make another")
        self._entered = True
        self._context.__enter__()
        if self._reader:
            self._reader.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        """With a callback, ends the stream and waits for the last event, unless an error is on its way out."""
        finishing = self._reader is not None and exception[0] is None
        try:
            if finishing and not self._failure:
                self.end()
        finally:
            self._context.__exit__(*exception)
            if self._reader:
                self._reader.join()
            self._closed = True
        if finishing and self._failure:
            raise self._failure

    def send(self, audio: RawAudio) -> None:
        """Takes bytes in the stream's encoding, or a numpy array. Blocks while the stream is behind."""
        self._call(self._stream.send, audio)

    def flush(self) -> None:
        """Ends the open turn now. A `flushed` event follows its final."""
        self._call(self._stream.flush)

    def end(self) -> None:
        """Says that no audio will follow. The remaining events come, and then `end`."""
        if not self._closed:
            self._call(self._stream.end)

    def __iter__(self) -> Self:
        if self._reader:
            raise EarfulError("this stream's events go to on_event: leave that out to iterate over them")
        return self

    def __next__(self) -> Event:
        if not self._entered:
            raise StreamClosedError("the stream is not open: use it in `with`")
        if event := self._portal.call(self._next):
            return event
        raise StopIteration

    async def _next(self) -> Event | None:
        return await anext(self._stream, None)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> None:
        if self._failure:
            raise self._failure
        if self._closed or not self._entered:
            raise StreamClosedError("the stream is not open: use it in `with`")
        self._portal.call(method, *arguments)

    def _call_back(self, on_event: Callback) -> None:
        try:
            while event := next(self, None):
                on_event(event)
        except BaseException as error:  # so that sys.exit() in a callback reaches the sender too
            self._failure = error


class BlockingRecognizer:
    """`Recognizer` without `async` and `await`. Use it in `with`."""

    def __init__(self, model: PathLike = DEFAULT_MODEL, *, device: str = "auto", threads: int | None = None) -> None:
        self._recognizer = Recognizer(model, device=device, threads=threads)
        self._stack = ExitStack()
        self._portal: BlockingPortal | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(portal.wrap_async_context_manager(self._recognizer))
            self._portal, self._stack = portal, stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._portal = None
        self._stack.__exit__(*exception)

    def stream(
        self, *, on_event: Callback | None = None, stages: Sequence[Stage] = STAGES, **options: Any
    ) -> BlockingStream:
        """Iterate over it for its events, or pass `on_event`, which gets them in order in a thread of its own."""
        portal = self._open()
        return BlockingStream(portal, portal.call(partial(self._recognizer.stream, stages=stages, **options)), on_event)

    def transcribe(self, path: PathLike, **options: Any) -> Transcript:
        """Transcribes an audio or video file, giving way to live streams."""
        return self._open().call(partial(self._recognizer.transcribe, path, **options))

    def _open(self) -> BlockingPortal:
        if self._portal is None:
            raise EarfulError("the recognizer is not open: use it in `with`")
        return self._portal
