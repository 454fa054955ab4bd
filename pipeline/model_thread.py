"""The thread in which a model runs."""

import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import anyio

T = TypeVar("T")


class ModelThread:
    """It wakes the event loop itself. A second thread that waited for it would have to win the GIL too."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "earful-model")
        self._bell, self._rope = socket.socketpair()

    async def run(self, work: Callable[[], T], head_start: float = 0) -> T:
        """Cannot be cancelled. For the first `head_start` seconds, the event loop leaves the GIL to the work."""
        future = self._thread.submit(work)
        future.add_done_callback(lambda _: self._rope.send(b"."))
        if head_start:
            time.sleep(head_start)
        with anyio.CancelScope(shield=True):
            await anyio.wait_readable(self._bell)
        self._bell.recv(1)
        return future.result()

    def close(self) -> None:
        self._thread.shutdown()
        self._bell.close()
        self._rope.close()
