"""uvicorn closes a websocket by itself after an oversized or malformed frame, or a keepalive timeout."""

import logging

from starlette.types import ASGIApp, Message, Receive, Scope, Send


class ClosedByServer:
    """Makes that an ordinary disconnection, for every route.

    Until the TCP connection has gone too, uvicorn answers a send with RuntimeError, where ASGI asks for an
    OSError. Starlette has checked the order of the messages by then, so this hides no mistake of ours.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        logging.getLogger("uvicorn.error").addFilter(_shorten_bad_text)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unless_closed(message: Message) -> None:
            try:
                await send(message)
            except RuntimeError as error:
                raise ConnectionResetError("the server has closed the websocket") from error

        await self._app(scope, receive, send_unless_closed if scope["type"] == "websocket" else send)


def _shorten_bad_text(record: logging.LogRecord) -> bool:
    """A text frame that is not UTF-8 is the client's mistake, and needs no traceback."""
    if str(record.msg).startswith("Invalid UTF-8"):
        record.exc_info = None
    return True
