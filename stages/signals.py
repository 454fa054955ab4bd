"""Lets tasks wait for plain objects to change."""

from collections.abc import Callable

import anyio


class Signal:
    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def notify(self) -> None:
        if self._event:
            self._event.set()
        self._event = None

    async def wait(self) -> None:
        self._event = self._event or anyio.Event()
        await self._event.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        """Returns without yielding if the condition already holds."""
        while not condition():
            await self.wait()
