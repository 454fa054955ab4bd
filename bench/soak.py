"""Clients join, stall and vanish; the server must stay flat: python bench/soak.py --minutes 30"""

import argparse
import asyncio
import io
import random
import sys
import time
from collections import Counter
from contextlib import suppress

import av
import corpus
import numpy as np
from served import Served, paced, read_speech, serve, silence
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

import earful

EXPIRY = 10
SLACK_MEGABYTES = 20  # about one stream's state, which the model may hold as a spare
FRAME = 0.1
KINDS = ("finishes", "closes", "vanishes", "stalls", "resumes", "never resumes", "webm", "webm vanishes", "nonsense")


def to_webm(audio: bytes) -> bytes:
    with av.open(file := io.BytesIO(), "w", "webm") as container:
        stream = container.add_stream("libopus", 16_000, layout="mono")
        assert isinstance(stream, av.AudioStream)
        frame = av.AudioFrame.from_ndarray(np.frombuffer(audio, np.int16)[None], "s16", "mono")
        frame.sample_rate = 16_000
        container.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


async def resume(server: Served, audio: bytes) -> None:
    """Through a relay that breaks every connection after a second."""
    host, port = server.address.split(":")

    async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while data := await reader.read(1 << 16):
            writer.write(data)

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection(host, port)
        try:
            with suppress(OSError, asyncio.CancelledError):
                await asyncio.wait_for(asyncio.gather(pump(reader, far_writer), pump(far_reader, writer)), 1)
        finally:
            writer.transport.abort()
            far_writer.transport.abort()

    async with await asyncio.start_server(relay, host, 0) as proxy:
        url = f"ws://{host}:{proxy.sockets[0].getsockname()[1]}"
        async with earful.connect(url, step=1) as stream:
            async for piece in paced(audio, FRAME, time.monotonic()):
                await stream.send(piece)
            await stream.end()
            assert [event.type async for event in stream][-1] == "end"


async def visit(server: Served, kind: str, audio: bytes) -> None:
    if kind == "resumes":
        return await resume(server, audio)
    query = "?step=1&resumable=true" if kind == "never resumes" else "?step=1"
    async with connect(server.url + query, max_queue=None, ping_interval=None) as socket:
        if kind == "nonsense":
            await socket.send("nonsense")
            await socket.send(b"OggS\0" + audio)
        elif kind.startswith("webm"):
            await socket.send(to_webm(audio))
            await asyncio.sleep(1)
        else:
            spoken = audio + silence(1) if kind == "finishes" else audio[: len(audio) // 2]
            async for piece in paced(spoken, FRAME, time.monotonic()):
                await socket.send(piece)
        if kind == "stalls":
            socket.transport.pause_reading()
            await asyncio.sleep(2 * EXPIRY)
        if kind in ("finishes", "webm", "nonsense"):
            with suppress(ConnectionClosed):
                await socket.send('{"type":"end"}')
            await socket.wait_closed()
        elif kind != "closes":
            socket.transport.abort()


async def soak(server: Served, arguments: argparse.Namespace) -> bool:
    sentences, choose, rounds = read_speech(longest=6), random.Random(0), 6
    visits: Counter[str] = Counter()
    rows = []
    print("minute  visits  resident MB  threads  descriptors  open streams", flush=True)
    began = time.monotonic()
    for done in range(1, rounds + 1):
        async with asyncio.TaskGroup() as tasks:
            while time.monotonic() < began + 60 * arguments.minutes * done / rounds - 3 * EXPIRY:
                visits[kind := choose.choice(KINDS)] += 1
                tasks.create_task(visit(server, kind, choose.choice(sentences)))
                await asyncio.sleep(choose.expovariate(1 / arguments.every))
        await asyncio.sleep(max(EXPIRY + 2, began + 60 * arguments.minutes * done / rounds - time.monotonic()))
        streams = sum(server.metrics("earful_open_streams").values())
        await asyncio.sleep(0.5)
        rows.append(row := (server.megabytes, server.process.num_threads(), server.process.num_fds(), streams))
        minute = (time.monotonic() - began) / 60
        print("{:6.1f}{:8}{:13.1f}{:9}{:13}{:14.0f}".format(minute, visits.total(), *row), flush=True)
    print(dict(visits), server.metrics("earful_streams_total"), server.metrics("earful_resumes_total"), sep="\n")
    tracebacks = server.log.read_text().count("Traceback")
    print(f"{tracebacks} tracebacks")
    megabytes, threads, descriptors, streams = rows[-1]
    most = np.max(rows[: rounds // 2], axis=0)
    flat = megabytes <= most[0] + SLACK_MEGABYTES and threads <= most[1] and descriptors <= most[2]
    return bool(flat and not streams and not tracebacks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--every", type=float, default=2, help="mean seconds between clients")
    arguments = parser.parse_args()
    print(corpus.cpu_name())
    with serve("--max-streams", "64", "--max-idle", str(EXPIRY), "--resume-expiry", str(EXPIRY)) as server:
        flat = asyncio.run(soak(server, arguments))
        print("flat" if flat else f"NOT FLAT\n{server.log.read_text()[-5000:]}")
    sys.exit(not flat)


if __name__ == "__main__":
    main()
