"""The last stage: numbers events, and keeps them until they are read."""

from collections import deque

import anyio
import anyio.lowlevel
import msgspec

from earful.native.errors import EarfulError, EventOverflowError
from earful.stages.context import Inbox
from earful.stages.events import Error, Event
from earful.stages.messages import Finalised


class EventSink:
    """Never makes the stages wait, so a program may send all its audio before it reads."""

    def __init__(self, capacity: int) -> None:
        self.finalised = 0
        self.failure: EarfulError | None = None
        self._capacity = capacity
        self._unread: deque[Event] = deque()
        self._seq = 0
        self._closed = False
        self._changed: anyio.Event | None = None

    async def run(self, inbox: Inbox) -> None:
        async for message in inbox:
            if isinstance(message, Finalised):
                self.finalised = max(self.finalised, message.at)
            elif isinstance(message, Event):
                if len(self._unread) >= self._capacity:
                    raise EventOverflowError(f"{self._capacity} events are unread: read events while you send audio")
                self.publish(message)

    def publish(self, event: Event) -> None:
        self._unread.append(msgspec.structs.replace(event, seq=self._seq))
        self._seq += 1
        self._wake()

    def close(self, failure: EarfulError | None = None) -> None:
        if failure and not self._closed:
            self.failure = failure
            self.publish(Error(code=failure.code, message=str(failure), fatal=True))
        self._closed = True
        self._wake()

    async def next(self) -> Event | None:
        """None after the last event. A cancelled call loses nothing."""
        if self._unread or self._closed:
            await anyio.lowlevel.checkpoint()
        while not self._unread and not self._closed:
            self._changed = self._changed or anyio.Event()
            await self._changed.wait()
        return self._unread.popleft() if self._unread else None

    def _wake(self) -> None:
        if self._changed:
            self._changed.set()
        self._changed = None
