"""JSON over a websocket."""

from collections.abc import Iterable
from typing import TypeVar

import anyio
import msgspec
from starlette.websockets import WebSocket, WebSocketDisconnect

from earful.pipeline.server.compat.parameters import Json
from earful.pipeline.server.errors import BadMessageError

T = TypeVar("T")


class Outbox:
    """Two tasks send. Messages are made at once, and leave in the order in which they were made."""

    def __init__(self, websocket: WebSocket) -> None:
        self._websocket = websocket
        self._lock = anyio.Lock(fast_acquire=True)

    async def send(self, messages: Iterable[Json]) -> None:
        if texts := [msgspec.json.encode(message).decode() for message in messages]:
            async with self._lock:
                for text in texts:
                    await self._websocket.send_text(text)


async def receive(websocket: WebSocket) -> str | bytes:
    message = await websocket.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect(message["code"])
    return bytes(message["bytes"]) if message.get("text") is None else str(message["text"])


def decode(text: str | bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadMessageError(f"cannot understand a message: {str(error)[:120]}".replace("$.", "")) from error
