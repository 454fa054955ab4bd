"""Who may use the server: API keys, the Origin check and the request rate."""

import hashlib
import hmac
import ipaddress
import time
from collections import OrderedDict
from collections.abc import Iterator
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from earful.pipeline.server.errors import OriginError, RateError, UnauthorisedError
from earful.pipeline.server.settings import Settings

KEY_PARAMETERS = ("api_key", "token", "access_token")
SCHEMES = ("bearer", "token")
OPENAI_KEY_PREFIX = "openai-insecure-api-key."
BURST_SECONDS = 5
MOST_ADDRESSES = 10_000


class Access:
    def __init__(self, settings: Settings) -> None:
        self._digests = [_digest(key) for key in settings.keys]
        self._origins = {origin.lower().rstrip("/") for origin in settings.origins}
        self._rate = settings.max_rate
        self._paid_until: OrderedDict[str, float] = OrderedDict()

    def check(self, connection: HTTPConnection) -> None:
        self.check_rate(connection.client.host if connection.client else "")
        self.check_keys(*_offered_keys(connection))
        if not self._digests:
            self._check_origin(connection)

    def check_keys(self, *offered: str) -> None:
        """Compares digests, with every key, so that the time taken tells nothing of any."""
        matches = [hmac.compare_digest(_digest(key), digest) for key in offered for digest in self._digests]
        if self._digests and not any(matches):
            problem = "wrong" if offered else "missing"
            raise UnauthorisedError(f"the API key is {problem}: send it as `Authorization: Bearer KEY`")

    def check_rate(self, address: str) -> None:
        now = time.monotonic()
        paid_until = max(now, self._paid_until.get(address, now))
        if paid_until - now > BURST_SECONDS:
            raise RateError(f"more than {self._rate:g} requests a second: slow down", max(1, 1 / self._rate))
        self._paid_until[address] = paid_until + 1 / self._rate
        self._paid_until.move_to_end(address)
        if len(self._paid_until) > MOST_ADDRESSES:
            self._paid_until.popitem(last=False)

    def _check_origin(self, connection: HTTPConnection) -> None:
        origin = connection.headers.get("origin", "").lower()
        allowed = not origin or self._origins & {origin, "*"}
        if not allowed and not _is_own_page(origin, connection.headers.get("host", "").lower()):
            raise OriginError("pages from this origin may not use the server: set an API key, or --allow-origin")


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _offered_keys(connection: HTTPConnection) -> Iterator[str]:
    scheme, _, key = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() in SCHEMES:
        yield key.strip()
    yield from (connection.query_params[name] for name in KEY_PARAMETERS if name in connection.query_params)
    previous = ""
    for name in connection.scope.get("subprotocols", ()):
        if previous.lower() in SCHEMES or name.startswith(OPENAI_KEY_PREFIX):
            yield name.removeprefix(OPENAI_KEY_PREFIX)
        previous = name


def _is_own_page(origin: str, host: str) -> bool:
    """Any site can point its own name at this machine, so only addresses and localhost count."""
    try:
        page = urlsplit(origin)
        return page.netloc == host and (page.hostname == "localhost" or bool(ipaddress.ip_address(page.hostname or "")))
    except ValueError:
        return False
