"""The two halves of exactly-once delivery against each other, and the read-ahead ring, with no sockets."""

from collections import deque

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earful import End, Final, Flushed, Ready, ResumeError, SpeechStart
from earful.pipeline.client.journal import Journal
from earful.pipeline.server.backlog import Backlog
from earful.pipeline.server.errors import BadMessageError
from earful.pipeline.server.ledger import WINDOW_SECONDS, Ledger
from earful.pipeline.wire import Ack, Bookmark, EndAudio, Flush
from earful.stages.messages import Cut

RATE = 4  # so that the window fills
READY = Ready(stream="a", model="m")


class World:
    """Samples are their own numbers, and the "recogniser" writes out those of each turn."""

    def __init__(self):
        self.journal, self.ledger = Journal(2), None
        self.events, self.turns, self.open = [], [], []
        self.cut()

    def write(self, count):
        samples = range(self.journal.written, self.journal.written + count)
        self.journal.write(np.array(samples, "<u2").tobytes())
        self.open += samples

    def flush(self, kind=Flush):
        self.journal.command(kind)
        self.turns.append(self.open)
        self.open = []

    def cut(self):
        self.journal.detach()
        self.up, self.down, self.connected = deque(), deque(), False

    def crash(self):
        self.cut()
        self.ledger = None

    def connect(self):
        if self.connected or self.journal.complete:
            return
        mark = self.journal.bookmark()
        if not mark or not self.ledger or mark.resume != self.ledger.stream:
            ready = Ready(stream=str(id(self.up)) + str(len(self.events)) + repr(self.ledger), model="m")
            self.ledger = Ledger.restarted(ready, RATE, mark) if mark else Ledger.opened(ready, RATE)
            self.backlog, self.heard, self.turn = deque(), [], 0
        self.down.append(msgspec.json.encode(self.ledger.attach(mark.seq if mark else -1, 60)))
        self.connected = True

    def client_sends(self):
        if (frame := self.journal.next_frame()) is not None:
            self.up.append(frame)

    def client_receives(self):
        if self.down and (event := self.journal.receive(self.down.popleft())):
            self.events.append(event)

    def server_sends(self):
        if self.connected and self.ledger.has_news():
            self.down.append(self.ledger.next_message())

    def server_receives(self):
        match frame := self.up.popleft() if self.up else None:
            case bytes():
                self.ledger.received += len(frame) // 2
                self.backlog.append(np.frombuffer(frame, "<u2").tolist())
                assert self.ledger.received - self.ledger.taken <= WINDOW_SECONDS * RATE
            case Flush(n) | EndAudio(n) if self.ledger.is_new(n):
                self.ledger.count_command(isinstance(frame, Flush))
                self.backlog.append(frame)
            case Ack(seq):
                self.ledger.acknowledge(seq)

    def recognise(self):
        if not self.ledger or not self.backlog:
            return
        ledger, item = self.ledger, self.backlog.popleft()
        now = (ledger.taken - ledger.origin) / RATE
        if isinstance(item, list):
            if not self.heard:
                ledger.add(SpeechStart(turn=self.turn, start=now))
            self.heard += item
            ledger.taken += len(item)
            return
        if self.heard:
            ledger.finalise(ledger.taken - ledger.origin)
            text = " ".join(map(str, self.heard))
            ledger.add(Final(turn=self.turn, text=text, start=0, end=now, words=(), reason="flush", revised=False))
            self.heard, self.turn = [], self.turn + 1
        ledger.add(Flushed(audio=now) if isinstance(item, Flush) else End(audio=now))

    def round(self):
        for step in STEPS:
            getattr(self, step)()


STEPS = ["connect", "client_sends", "server_receives", "recognise", "server_sends", "client_receives"]
ACTIONS = st.sampled_from([*STEPS, *["round"] * 8, "flush", "flush", "cut", "cut", "crash", 1, 7, 50])


@settings(max_examples=300)
@given(st.lists(ACTIONS, min_size=40, max_size=150))
def test_any_order_of_cuts_and_crashes_delivers_everything_once(actions):
    world = World()
    for action in actions:
        world.write(action) if isinstance(action, int) else getattr(world, action)()
    world.flush(EndAudio)
    for _ in range(2000):
        if not world.journal.complete:
            world.round()
    events, kinds = world.events, [event.type for event in world.events]
    assert [event.seq for event in events] == list(range(len(events)))
    assert [kind for kind in kinds if kind in ("ready", "end")] == ["ready", "end"]
    finals = [event for event in events if event.type == "final"]
    assert [list(map(int, final.text.split())) for final in finals if final.text] == [t for t in world.turns if t]
    assert [final.turn for final in finals] == list(range(kinds.count("speech_start")))
    answered = [event.audio * RATE for event in events if event.type in ("flushed", "end")]
    assert answered == np.cumsum([len(turn) for turn in world.turns]).tolist()
    assert "crash" in actions or "error" not in kinds


def test_a_repeated_command_is_ignored_and_a_skipped_one_refused():
    ledger = Ledger.opened(READY, RATE)
    ledger.count_command(flush=True)
    assert not ledger.is_new(1) and ledger.is_new(2)
    for n in (3, None):
        with pytest.raises(BadMessageError, match="n=2"):
            ledger.is_new(n)


def test_events_already_acknowledged_or_never_made_cannot_be_resumed_from():
    ledger = Ledger.opened(READY, RATE)
    ledger.attach(0, 60)
    for seq in (-1, 1):
        with pytest.raises(ResumeError, match=f"after event {seq}"):
            ledger.attach(seq, 60)
    with pytest.raises(ResumeError, match="finals"):
        Ledger.restarted(READY, RATE, Bookmark("a", 0, 0, turns=10**9))


def test_an_unknown_kind_of_event_is_acknowledged_and_left_out():
    journal = Journal(2)
    journal.receive(msgspec.json.encode(Ledger.opened(READY, RATE).attach(-1, 60)))
    assert journal.receive('{"type":"speaker","seq":0}') is None
    assert journal.next_frame() == Ack(0)


@given(st.lists(st.binary(min_size=1, max_size=20) | st.sampled_from(["take", "take", "cut"]), max_size=60))
def test_the_backlog_keeps_bytes_and_cuts_in_order_as_it_wraps(actions):
    backlog, put, got = Backlog(32), [], []

    def take():
        item = backlog.take()
        got.extend([item] if isinstance(item, Cut) else item or b"")

    for action in actions:
        if action == "take":
            take()
        elif action == "cut":
            backlog.cut(Cut("flush"))
            put.append(Cut("flush"))
        else:
            put += (fitting := action[: backlog.room])
            backlog.write(fitting)
    while backlog:
        take()
    assert got == put
