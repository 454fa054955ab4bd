"""Reads and writes the frames of /v1/stream."""

import reprlib

import msgspec
from starlette.websockets import WebSocket

from earful.pipeline.server.errors import BadMessageError
from earful.pipeline.server.sockets import receive
from earful.pipeline.wire import Control

_CONTROL: msgspec.json.Decoder[Control] = msgspec.json.Decoder(Control)
_SHORT = reprlib.Repr()
_SHORT.maxstring = 80


async def receive_frame(websocket: WebSocket) -> bytes | Control | BadMessageError:
    if isinstance(frame := await receive(websocket), bytes):
        return frame
    try:
        return _CONTROL.decode(frame)
    except (msgspec.DecodeError, RecursionError) as error:
        return BadMessageError(
            f"cannot understand the message {_SHORT.repr(frame)} ({str(error)[:120]}):"
            ' send audio as binary frames, and JSON such as {"type":"flush"} or {"type":"end"} as text'
        )


async def send_json(websocket: WebSocket, message: msgspec.Struct) -> None:
    await websocket.send_text(msgspec.json.encode(message).decode())
