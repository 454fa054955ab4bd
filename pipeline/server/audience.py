"""Read-only links. A presenter's page mirrors its lines into a room, and viewers follow the room.

A room's token is a hash of a secret that only the presenter's browser has. So the token cannot write
to the room, has nothing to do with any stream, and is the same after the server restarts.
"""

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Annotated

import anyio
import msgspec
from msgspec import Meta
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketDisconnected

from earful.native.errors import EarfulError
from earful.pipeline.server.errors import BadMessageError
from earful.pipeline.server.hub import hub_of
from earful.pipeline.server.parsing import decode
from earful.pipeline.server.sockets import accept, receive
from earful.stages.signals import Signal

HISTORY = 200  # lines
LONGEST_LINE = 2000
MOST_ROOMS = 100
MOST_VIEWERS = 500  # of one room
EXPIRY = 3600.0  # seconds for which a room outlives its presenter
HEARTBEAT = 5.0
PACE = 0.05  # seconds between messages to one viewer, at least
REFUSED, TRY_LATER = 1008, 1013
GONE = (WebSocketDisconnect, WebSocketDisconnected, ConnectionError)

Text = Annotated[str, Meta(max_length=LONGEST_LINE)]


class Line(msgspec.Struct, frozen=True):
    """Replaces any line with the same id, so it is safe to repeat."""

    id: int
    text: Text
    tentative: Text
    done: bool


class _Hello(msgspec.Struct, frozen=True):
    secret: Annotated[str, Meta(min_length=16, max_length=200)]


class _Update(msgspec.Struct, frozen=True):
    live: bool = False
    lines: Annotated[tuple[Line, ...], Meta(max_length=HISTORY)] = ()
    stop: bool = False


class Room:
    """Holds the present, and no queue: a slow viewer skips what has been replaced, and costs no memory."""

    def __init__(self) -> None:
        self.version = self.viewers = self.presenters = self.visits = 0
        self.live = self.closed = False
        self.changed = Signal()
        self.attendance = Signal()
        self._lines: dict[int, tuple[int, Line]] = {}  # by id, with its version; the latest change is last

    def update(self, live: bool, lines: tuple[Line, ...] = ()) -> None:
        self.version += 1
        self.live = live
        for line in lines:
            self._lines.pop(line.id, None)
            self._lines[line.id] = self.version, line
            if len(self._lines) > HISTORY:
                del self._lines[min(self._lines)]
        self.changed.notify()

    def lines_after(self, version: int) -> list[Line]:
        changed = takewhile(lambda entry: entry[0] > version, reversed(self._lines.values()))
        return sorted((line for _, line in changed), key=lambda line: line.id)

    def count_viewers(self, change: int) -> None:
        self.viewers += change
        self.attendance.notify()


class Rooms(dict[str, Room]):
    """By token."""

    def enter(self, token: str) -> Room | None:
        """At the limit, a room that has no presenter makes way."""
        if token not in self and len(self) >= MOST_ROOMS:
            if not (deserted := [other for other, room in self.items() if not room.presenters]):
                return None
            self.close(deserted[0], self[deserted[0]])
        room = self.setdefault(token, Room())
        room.presenters += 1
        room.visits += 1
        room.attendance.notify()
        return room

    def close(self, token: str, room: Room) -> None:
        if not room.closed:
            del self[token]
            room.closed = True
            room.changed.notify()
            room.attendance.notify()

    async def expire(self, token: str, room: Room, visits: int) -> None:
        with anyio.move_on_after(EXPIRY):
            return await room.attendance.until(lambda: room.closed or room.visits != visits)
        self.close(token, room)


async def share(websocket: WebSocket) -> None:
    rooms: Rooms = websocket.app.state.rooms
    await accept(websocket)
    try:
        with anyio.fail_after(HEARTBEAT):
            hello = decode(await _receive_text(websocket), _Hello)
    except (TimeoutError, BadMessageError):
        return await websocket.close(REFUSED, "bad_message")
    token = hashlib.sha256(hello.secret.encode()).hexdigest()[:32]
    if not (room := rooms.enter(token)):
        return await websocket.close(TRY_LATER, "full")

    async def take_updates() -> str:
        with suppress(BadMessageError):
            while not (update := decode(await _receive_text(websocket), _Update)).stop:
                room.update(update.live, update.lines)
            rooms.close(token, room)
            return "not_shared"
        return "bad_message"

    async def report() -> str:
        while not room.closed:
            viewers = room.viewers
            await websocket.send_json({"token": token, "viewers": viewers})
            with anyio.move_on_after(HEARTBEAT):
                await room.attendance.until(lambda: room.closed or room.viewers != viewers)  # noqa: B023
        return "not_shared"

    try:
        await _converse(websocket, take_updates, report)
    finally:
        room.presenters -= 1
        if not room.presenters:
            room.update(live=False)
            hub_of(websocket).service.tasks.start_soon(rooms.expire, token, room, room.visits)


async def watch(websocket: WebSocket) -> None:
    """Needs no API key. The token comes as the subprotocol after "watch", which keeps it out of URLs."""
    offered = websocket.scope["subprotocols"]
    with suppress(*GONE):
        try:
            hub_of(websocket).access.check_rate(websocket.client.host if websocket.client else "")
        except EarfulError:
            return await websocket.close()
        await websocket.accept("watch" if "watch" in offered else None)
        if not (room := websocket.app.state.rooms.get(offered[-1] if offered else "")):
            return await websocket.close(REFUSED, "not_shared")
        if room.viewers >= MOST_VIEWERS:
            return await websocket.close(TRY_LATER, "full")
        room.count_viewers(1)
        try:
            await _converse(websocket, partial(_refuse_input, websocket), partial(_mirror, websocket, room))
        finally:
            room.count_viewers(-1)


async def _refuse_input(websocket: WebSocket) -> str:
    await receive(websocket)
    return "read_only"


async def _mirror(websocket: WebSocket, room: Room) -> str:
    seen = 0
    while not room.closed:
        lines, seen = room.lines_after(seen), room.version
        await websocket.send_text(msgspec.json.encode({"live": room.live, "lines": lines}).decode())
        await anyio.sleep(PACE)
        with anyio.move_on_after(HEARTBEAT):
            await room.changed.until(lambda: room.closed or room.version > seen)  # noqa: B023
    return "not_shared"


async def _receive_text(websocket: WebSocket) -> str:
    """A binary frame reads as empty."""
    return frame if isinstance(frame := await receive(websocket), str) else ""


async def _converse(websocket: WebSocket, *sides: Callable[[], Awaitable[str]]) -> None:
    """Runs both directions until the peer goes, or one of them returns the reason to close."""
    reasons = []

    async def run(side: Callable[[], Awaitable[str]]) -> None:
        with suppress(*GONE):
            reasons.append(await side())
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        for side in sides:
            tasks.start_soon(run, side)
    if reasons:
        await websocket.close(REFUSED, reasons[0])
