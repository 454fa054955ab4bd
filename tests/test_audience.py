"""The routes behind the captions page, without a browser."""

import json
import secrets
import tomllib
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from serving import serve
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from earful.pipeline.server import audience
from earful.pipeline.server.audience import HISTORY, LONGEST_LINE, MOST_ROOMS, Line, Room, Rooms

ROOT = Path(__file__).parents[1]
NESTED = '{"unknown":' + "[" * 100_000


def line(number, text="word"):
    return {"id": number, "text": text, "tentative": "", "done": True}


@contextmanager
def presenter(server, secret=None, **query):
    with connect(server.ws("/captions/share", **query)) as socket:
        socket.send(json.dumps({"secret": secret or secrets.token_hex()}))
        yield socket, json.loads(socket.recv())["token"]


def viewer(server, token):
    return connect(server.ws("/captions/watch"), subprotocols=["watch", token])


def closing_reason(socket):
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            socket.recv()
    return closed.value.rcvd.reason


def read_until(socket, number):
    while not any(each["id"] == number for each in json.loads(socket.recv())["lines"]):
        pass


def test_a_late_joiner_gets_bounded_history_until_sharing_stops(server):
    with presenter(server) as (socket, token), viewer(server, token) as early:
        for number in range(HISTORY + 50):
            socket.send(json.dumps({"live": True, "lines": [line(number)]}))
        read_until(early, HISTORY + 49)
        with viewer(server, token) as late:
            assert json.loads(late.recv()) == {"live": True, "lines": [line(n) for n in range(50, HISTORY + 50)]}
        socket.send('{"stop": true}')
        assert closing_reason(early) == "not_shared"
    with viewer(server, token) as after:
        assert closing_reason(after) == "not_shared"


def test_a_token_can_only_read():
    with serve(env={"EARFUL_API_KEY": "key"}) as server, presenter(server, api_key="key") as (socket, token):
        for message in (bytes(3200), json.dumps({"lines": [line(1)]})):
            with viewer(server, token) as watching:
                watching.send(message)
                assert closing_reason(watching) == "read_only"
        for path in ("/v1/stream", "/captions/share"):
            with pytest.raises(InvalidStatus, match="401"):
                connect(server.ws(path, api_key=token))
        with connect(server.ws(resume=token, seq=-1, api_key="key")) as resumed:
            assert json.loads(resumed.recv())["code"] == "cannot_resume"
        with presenter(server, token, api_key="key") as (_, other):
            assert other != token
        socket.send(json.dumps({"lines": [line(2)]}))
        with viewer(server, token) as watching:
            while not (lines := json.loads(watching.recv())["lines"]):
                pass
        assert lines == [line(2)] and token not in server.log


@pytest.mark.parametrize(
    "message",
    [b"\0", "{", NESTED, json.dumps({"lines": [line(1, "x" * (LONGEST_LINE + 1))]})],
    ids=["binary", "cut", "nested", "long"],
)
def test_a_bad_update_is_refused(server, message):
    with presenter(server) as (socket, _):
        socket.send(message)
        assert closing_reason(socket) == "bad_message"


@given(st.lists(st.tuples(st.integers(0, 5), st.text("ab", max_size=2), st.booleans())))
def test_a_viewer_that_skips_updates_ends_with_the_same_lines(steps):
    room, written, read, seen = Room(), {}, {}, 0
    for number, text, looks in [*steps, (6, "last", True)]:
        written[number] = Line(number, text, "", False)
        room.update(True, (written[number],))
        if looks:
            read |= {each.id: each for each in room.lines_after(seen)}
            seen = room.version
    assert read == written


async def test_rooms_are_bounded_and_expire(monkeypatch):
    rooms = Rooms()
    first, second, *_ = (rooms.enter(str(number)) for number in range(MOST_ROOMS))
    assert rooms.enter("more") is None
    first.presenters = 0
    assert rooms.enter("more") and first.closed and len(rooms) == MOST_ROOMS

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(rooms.expire, "1", second, second.visits)
        assert rooms.enter("1") is second  # its presenter is back
    assert not second.closed
    monkeypatch.setattr(audience, "EXPIRY", 0)
    await rooms.expire("1", second, second.visits)
    assert second.closed and "1" not in rooms


@pytest.mark.parametrize(
    "body",
    [
        b"\xff",
        pytest.param(NESTED.encode(), id="nested"),
        b'{"format": "ass", "turns": []}',
        b'{"format": "srt", "turns": [[{"text": "a", "start": 1e308, "end": 1e308, "confidence": 1}]]}',
    ],
)
def test_a_bad_transcript_is_refused(server, body):
    with pytest.raises(urllib.error.HTTPError) as refused:
        urllib.request.urlopen(server.url + "/captions/subtitles", body)
    assert refused.value.code == 400 and b"bad transcript" in refused.value.read()


def test_the_wheel_lists_every_file_of_the_page():
    patterns = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-data"]
    folder = ROOT / "demos/captions"
    listed = {path for pattern in ("*.py", *patterns["earful.demos.captions"]) for path in folder.glob(pattern)}
    assert listed == {path for path in folder.iterdir() if path.is_file()}
