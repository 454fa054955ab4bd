"""What every protocol shares: the model, access, admission, metrics and the open sessions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import anyio
from starlette.requests import HTTPConnection

from earful.native.errors import BusyError
from earful.pipeline.files import FILE_DEFAULTS
from earful.pipeline.graph import STAGES
from earful.pipeline.server.access import Access
from earful.pipeline.server.admission import RETRY_AFTER, Admission
from earful.pipeline.server.errors import ShuttingDownError
from earful.pipeline.server.metrics import Metrics
from earful.pipeline.server.session import Session
from earful.pipeline.server.settings import Settings
from earful.pipeline.service import Service
from earful.stages.context import Pace, Stage
from earful.stages.options import check_model_options, parse_options
from earful.stages.signals import Signal


class Hub:
    def __init__(self, service: Service, settings: Settings) -> None:
        check_model_options(parse_options(settings.stream_defaults), service.model)
        self.service, self.settings = service, settings
        self.access = Access(settings)
        self.admission = Admission(service.scheduler, settings.max_streams)
        self.metrics = Metrics(service.timings)
        self.metrics.talking.set_function(lambda: self.admission.talking)
        self.metrics.capacity.set_function(lambda: self.admission.capacity)
        self.metrics.backlog.set_function(lambda: sum(s.backlog.waiting for s in self.sessions.values()))
        self.sessions: dict[str, Session] = {}  # by id, which is a secret of the stream's owner
        self.drain_begun = anyio.Event()
        self._emptied = Signal()
        self._arriving = 0  # uploads that have no session yet

    @property
    def draining(self) -> bool:
        return self.drain_begun.is_set()

    def session(
        self,
        protocol: str,
        options: Mapping[str, Any],
        pace: Pace = "live",
        *,
        container: bool | None = None,
        stages: Sequence[Stage] = STAGES,
    ) -> Session:
        """`protocol` labels it in metrics and logs. Uploads take the pace "file". Raises OptionError.

        With `container`, the bytes are any audio or video format. By default they are the raw
        samples that `options` describe, unless they start with a container's signature.
        """
        defaults = {**self.settings.stream_defaults, **(FILE_DEFAULTS if pace == "file" else {})}
        return Session(self, protocol, parse_options({**defaults, **options}), pace, container, stages)

    def check_room(self, pace: Pace = "live") -> None:
        """Raises BusyError. Opening a session checks too; this is for refusing before a handshake or a body."""
        settings = self.settings
        try:
            if self.draining:
                raise ShuttingDownError
            if len(self.sessions) >= settings.max_connections:
                raise BusyError(f"{settings.max_connections} streams are open already: try again soon", RETRY_AFTER)
            if pace != "file":
                self.admission.check()
            elif self._uploads() >= settings.max_uploads:
                raise BusyError(f"{settings.max_uploads} uploads are running already: try again soon", RETRY_AFTER)
        except BusyError as error:
            self.metrics.refusals.labels(error.code).inc()
            raise

    def _uploads(self) -> int:
        return self._arriving + sum(session.pace == "file" for session in self.sessions.values())

    @contextmanager
    def upload_arriving(self) -> Iterator[None]:
        """Holds a place for an upload that is stored before its session opens. Raises BusyError."""
        self.check_room("file")
        self._arriving += 1
        try:
            yield
        finally:
            self._arriving -= 1

    def enter(self, session: Session) -> None:
        self.check_room(session.pace)
        self.sessions[session.id] = session
        if session.pace != "file":
            self.admission.enter(session)
        self.metrics.open.labels(session.protocol).inc()

    def leave(self, session: Session) -> None:
        del self.sessions[session.id]
        self.metrics.open.labels(session.protocol).dec()
        self._emptied.notify()

    async def drain(self) -> None:
        """Live streams get the finals of their open turns. Uploads, and streams already ended, may complete."""
        self.drain_begun.set()
        for session in self.sessions.values():
            if session.pace != "file" and not session.ended and not session.stops_itself:
                session.fail(ShuttingDownError())
        with anyio.move_on_after(self.settings.drain_timeout):
            await self._emptied.until(lambda: not self.sessions)
        for session in self.sessions.values():
            session.abort(ShuttingDownError())
        with anyio.move_on_after(1):
            await self._emptied.until(lambda: not self.sessions)


def hub_of(connection: HTTPConnection) -> Hub:
    hub: Hub = connection.app.state.hub
    return hub
