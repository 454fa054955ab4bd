"""Runs streams, and holds every run to the promises in docs/events.md."""

import earful


def check_promises(events):
    assert [event.seq for event in events] == list(range(len(events)))
    assert [event.type for event in events if event.type in ("ready", "end")] == ["ready", "end"]
    assert (events[0].type, events[-1].type) == ("ready", "end")
    started, appended, clock = 0, {}, 0
    for event in events:
        if event.type == "speech_start":
            assert event.turn == started
            appended[started], started = "", started + 1
        elif event.type == "partial":
            assert event.append.split() == " ".join(word.text for word in event.words).split()
            appended[event.turn] += event.append
        elif event.type == "final":
            sent = appended.pop(event.turn)
            assert event.revised == (sent not in ("", event.text))
            assert event.text == " ".join(word.text for word in event.words)
            assert 0 <= event.start <= event.end <= events[-1].audio
            for word in event.words:
                assert clock <= word.start <= word.end and 0 <= word.confidence <= 1
                clock = word.end
    assert not appended, "a turn has no final"


async def run(recognizer, *chunks, **options):
    """Sends each chunk (or "flush"), unpaced, and returns the events."""
    async with recognizer.stream(**{"idle_timeout": 0, **options}) as stream:
        for chunk in chunks:
            await (stream.flush() if isinstance(chunk, str) else stream.send(chunk))
        await stream.end()
        events = [event async for event in stream]
    check_promises(events)
    return events


def finals(events):
    """Those with text."""
    return [event for event in events if isinstance(event, earful.Final) and event.text]


def text_of(events):
    return " ".join(final.text for final in finals(events))
