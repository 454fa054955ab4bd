"""`earful.connect`: a stream on a server, with the interface of one in this process."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ssl import SSLContext

    from earful.pipeline.client.remote import RemoteStream


def connect(
    url: str = "ws://localhost:8765",
    *,
    api_key: str | None = None,
    ssl: "SSLContext | None" = None,
    patience: float = 60,
    **options: Any,
) -> "RemoteStream":
    """A stream on `earful serve`, used with `async with`. It takes the options of `Recognizer.stream`.

    It mends a broken connection by itself, with nothing lost or doubled, and gives up after `patience` seconds.
    """
    from earful.pipeline.client.remote import RemoteStream

    return RemoteStream(url, api_key, ssl, patience, options)
