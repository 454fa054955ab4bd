"""Real Chromium, with a speech file as its microphone, and a relay whose connections can be broken."""

import math
import shutil
import socket
import threading
from contextlib import contextmanager, suppress

from playwright.sync_api import expect, sync_playwright

INSECURE_HOST = "captions.test"  # plain HTTP by any name but localhost is an insecure origin
PATIENCE = 90_000

expect.set_options(timeout=PATIENCE)


@contextmanager
def chromium(microphone):
    """The WAV file plays once, from its start, each time the microphone is opened."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "these tests need chromium on PATH"
    flags = [
        "--use-fake-device-for-media-stream=device-count=2",
        f"--use-file-for-fake-audio-capture={microphone}%noloop",
        "--deny-permission-prompts",
        f"--host-resolver-rules=MAP {INSECURE_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
    ]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=flags) as browser:
        yield browser


class Relay:
    """Passes TCP on to a port of this machine. `allowances` gives the bytes that each new connection may carry."""

    def __init__(self, target):
        self.target = target
        self.allowances = iter(())
        self.cuts = 0
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def switch(self, target):
        """Breaks every connection. With None, new ones fail too."""
        self.target = target
        while self._sockets:
            _hang_up(self._sockets.pop())

    def close(self):
        self.switch(None)
        _hang_up(self._listener)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if not (target := self.target):
                    _hang_up(client)
                    continue
                server = socket.create_connection(("127.0.0.1", target))
                self._sockets += [client, server]
                for source, sink, allowance in zip(
                    (client, server), (server, client), next(self.allowances, (math.inf, math.inf)), strict=True
                ):
                    threading.Thread(target=self._pass, args=(source, sink, allowance), daemon=True).start()

    def _pass(self, source, sink, allowance):
        with suppress(OSError):
            while allowance and (data := source.recv(min(allowance, 65536))):
                sink.sendall(data)
                allowance -= len(data)
        self.cuts += not allowance
        _hang_up(source)
        _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
