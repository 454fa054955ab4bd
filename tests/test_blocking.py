"""The live API without asyncio: blocking, with a callback, and on trio."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import speech
import streams
import trio
from agents import blocks
from speech import FOX, TRAIN, words

import earful


@pytest.fixture(scope="module")
def blocking():
    with earful.BlockingRecognizer() as recognizer:
        yield recognizer


def test_sends_and_then_reads(blocking):
    with blocking.stream(sample_rate=48_000, idle_timeout=0) as stream:
        for block in blocks(speech.join(FOX), 48_000):
            stream.send(block)
        stream.flush()
        stream.end()
        events = list(stream)
    streams.check_promises(events)
    assert words(streams.text_of(events)) == words(FOX)
    assert [event.type for event in events[-3:]] == ["final", "flushed", "end"]


def test_a_callback_has_every_event_once_the_block_is_left(blocking):
    events, threads = [], set()

    def keep(event):
        events.append(event)
        threads.add(threading.current_thread())

    with blocking.stream(on_event=keep) as stream:
        stream.send(speech.join(TRAIN))
    streams.check_promises(events)
    assert words(streams.text_of(events)) == words(TRAIN)
    assert len(threads) == 1 and threading.current_thread() not in threads


def test_a_callback_may_use_its_stream(blocking):
    finals, heard = [], threading.Event()

    def flush_at_once(event):
        if event.type == "speech_start":
            stream.flush()
        elif event.type == "final":
            finals.append(event)
            heard.set()

    with blocking.stream(on_event=flush_at_once, idle_timeout=0) as stream:
        stream.send(speech.join(TRAIN)[:15_000])
        assert heard.wait(60)
    assert [final.reason for final in finals] == ["flush"]


@pytest.mark.parametrize("error", [KeyError("mine"), SystemExit(3)])
def test_a_callbacks_error_reaches_the_sender(blocking, error):
    def fail(event):
        raise error

    with pytest.raises(type(error)), blocking.stream(on_event=fail):
        pass
    with pytest.raises(type(error)), blocking.stream(on_event=fail) as stream:
        while True:
            stream.send(speech.silence(0.02))


def test_threads_share_one_recognizer(blocking, tmp_path):
    def listen(text):
        events = []
        with blocking.stream(on_event=events.append, partials=False) as stream:
            stream.send(speech.join(text))
        return words(streams.text_of(events))

    path = speech.write_wav(tmp_path / "fox.wav", speech.join(FOX))
    with ThreadPoolExecutor() as pool:
        file = pool.submit(blocking.transcribe, path)
        assert list(pool.map(listen, [FOX, TRAIN])) == [words(FOX), words(TRAIN)]
    assert words(file.result().text) == words(FOX)


def test_misuse_is_named(blocking):
    with pytest.raises(earful.OptionError, match="sample_rate"):
        blocking.stream(sample_rate=1)
    with pytest.raises(earful.EarfulError, match="use it in `with`"):
        earful.BlockingRecognizer().stream()
    with pytest.raises(earful.ModelError, match="no-such-model"), earful.BlockingRecognizer("no-such-model"):
        pass
    stream = blocking.stream(on_event=lambda event: None)
    with pytest.raises(earful.StreamClosedError, match="use it in `with`"):
        stream.send(b"")
    with stream, pytest.raises(earful.EarfulError, match="on_event"):
        iter(stream)
    with pytest.raises(earful.StreamClosedError):
        stream.send(b"\0\0")


def test_ctrl_c_stops_a_program_that_waits_for_events():
    program = """if True:
        import earful
        try:
            with earful.BlockingRecognizer() as recognizer, recognizer.stream() as stream:
                for event in stream:
                    print(event.type, flush=True)
        except KeyboardInterrupt:
            print("stopped")
    """
    with subprocess.Popen([sys.executable, "-c", program], stdout=-1, stderr=-1, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == ("stopped\n", "")


def test_the_async_api_runs_on_trio(tmp_path):
    path = speech.write_wav(tmp_path / "train.wav", speech.join(TRAIN))

    async def main():
        async with earful.Recognizer() as recognizer:
            async with recognizer.stream() as abandoned:
                await abandoned.send(speech.join(TRAIN))
            with trio.CancelScope() as scope:
                async with recognizer.stream() as cancelled:
                    await cancelled.send(speech.join(TRAIN))
                    async for event in cancelled:
                        if event.type == "partial":
                            scope.cancel()
            assert scope.cancelled_caught

            async def feed():
                for block in blocks(speech.join(FOX), 48_000):
                    await stream.send(block)

            async with recognizer.stream(sample_rate=48_000, idle_timeout=1) as stream, trio.open_nursery() as nursery:
                nursery.start_soon(feed)
                events = []
                async for event in stream:
                    events.append(event)
                    if event.type == "final":
                        await stream.end()
            return events, await recognizer.transcribe(path)

    events, transcript = trio.run(main)
    streams.check_promises(events)
    assert [(words(final.text), final.reason) for final in streams.finals(events)] == [(words(FOX), "idle")]
    assert words(transcript.text) == words(TRAIN)
