"""Stands before every route that uses the model."""

from contextlib import suppress

from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketDisconnect, WebSocketDisconnected

from earful.native.errors import EarfulError
from earful.pipeline.server.errors import TooLargeError, error_response
from earful.pipeline.server.hub import hub_of


class Guard:
    """Checks access and a body's size, and treats a client that goes away as ordinary.

    An EarfulError that a route raises before it has answered becomes the answer.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        hub, size, answered = hub_of(connection), 0, False

        def check_size(size: int) -> None:
            if size > hub.settings.max_upload:
                raise TooLargeError(f"the upload is over the limit of {hub.settings.max_upload} bytes")

        async def counted_receive() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            check_size(size)
            return message

        async def noted_send(message: Message) -> None:
            nonlocal answered
            answered = True
            await send(message)

        with suppress(ClientDisconnect, WebSocketDisconnect, WebSocketDisconnected, ConnectionError):
            try:
                hub.access.check(connection)
                length = connection.headers.get("content-length", "")
                check_size(int(length) if length.isdecimal() else 0)
            except EarfulError as error:
                hub.metrics.refusals.labels(error.code).inc()
                return await error_response(error)(scope, receive, send)
            try:
                await self._app(scope, counted_receive, noted_send)
            except EarfulError as error:
                if answered:
                    raise
                await error_response(error)(scope, receive, send)
