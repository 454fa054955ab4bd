"""The thread in which a process's agents do their recognition, and the models that they share.

Frameworks open and close their parts from different tasks, and LiveKit gives each job its own
event loop. So a shared model can belong to none of them.
"""

import asyncio
import atexit
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import NamedTuple

import anyio
from anyio.from_thread import start_blocking_portal

from earful.pipeline.service import Service, open_service


class ModelChoice(NamedTuple):
    model: str
    device: str
    threads: int | None


class Host:
    def __init__(self) -> None:
        self._stack = ExitStack()
        self.portal = self._stack.enter_context(start_blocking_portal(name="earful"))
        self._loop = self.portal.call(asyncio.get_running_loop)
        self._services: dict[ModelChoice, Future[Service]] = {}
        atexit.register(self._close)

    def call_soon(self, function: Callable[..., object], *arguments: object) -> None:
        """Unlike the portal's calls, this never waits for the thread."""
        self._loop.call_soon_threadsafe(function, *arguments)

    def service(self, choice: ModelChoice) -> Future[Service]:
        """Starts to load the model on the first call, and again after a failure."""
        with _lock:
            loading = self._services.get(choice)
            if loading is None or (loading.done() and loading.exception()):
                loading = self._services[choice] = Future()
                loading.set_running_or_notify_cancel()  # one waiter's cancellation must not reach the others
                self.portal.start_task_soon(_keep_open, choice, loading)
            return loading

    def _close(self) -> None:
        """The model's threads must stop before the interpreter frees what they use."""
        self.portal.call(self.portal.stop, True)
        self._stack.close()


async def _keep_open(choice: ModelChoice, loading: Future[Service]) -> None:
    try:
        async with open_service(*choice) as service:
            loading.set_result(service)
            await anyio.sleep_forever()
    except Exception as error:
        loading.set_exception(error)


_lock = threading.Lock()
_host: Host | None = None


def host() -> Host:
    global _host
    with _lock:
        _host = _host or Host()
        return _host
