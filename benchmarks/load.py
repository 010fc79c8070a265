"""Real servers on loopback, and the load that is put on them."""

import asyncio
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import uvloop

from benchmarks import events
from benchmarks.measuring import elapsed, memory_of, settings
from benchmarks.profiling import profiler
from tests import servers
from webhook_guard import WebhookGuard


class App(servers.Process):
    """One server process, which runs the function `name` of apps.py with `options`. `preload` is a C library."""

    def __init__(self, name: str, *, sign: Callable = events.stripe, preload: str = "", **options) -> None:
        port, self.name, self.sign, self.arguments = servers.free_port(), name, sign, options
        if options.get("wsgi"):
            command = ["gunicorn", "benchmarks.apps:create()", "--threads", 8, "--bind", f"127.0.0.1:{port}"]
        else:
            command = ["uvicorn", "--factory", "benchmarks.apps:create", "--port", port, "--no-access-log"]
        environment = {**os.environ, "BENCH_APP": json.dumps([name, options])} | (
            {"LD_PRELOAD": preload} if preload else {}
        )
        super().__init__([sys.executable, "-m", *command], port, env=environment)
        self._best = 0.0

    def call(self, method: str, path: str, body: object = None, headers: dict | None = None) -> tuple[int, bytes]:
        """Make one request, and return the status and the body of its reply."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def deliver(self, body: bytes) -> None:
        """Post one new event."""
        status, reply = self.call("POST", "/hook", *self.sign(body))
        assert status == 200 and b"duplicate" not in reply, (status, reply, self.output)

    def waits(self, goes_on: Callable[[], bool]) -> list[float]:
        """Post events one at a time while `goes_on()`, and return how many milliseconds each took."""
        new_body, waits = events.bodies(1024), []
        while not waits or goes_on():
            waits.append(elapsed(partial(self.deliver, new_body())) * 1000)
        return waits

    def stats(self) -> dict:
        """Return what the app has counted."""
        return json.loads(self.call("GET", "/stats")[1])

    def taken(self) -> int:
        """Return how many distinct events it has handled or, if that is the worker's job, recorded."""
        if not self.arguments.get("background"):
            return self.stats()["handled"]
        guard = WebhookGuard(self.arguments["store"], worker=False)
        try:
            return guard.inbox.count()
        finally:
            guard.close()

    def memory(self, field: str = "VmRSS") -> float:
        """Return the server's memory in MB."""
        return memory_of(self.process.pid, field)

    def serving_pid(self) -> int:
        """Return the process that runs the app, which under gunicorn is a child."""
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text()) if self.arguments.get("wsgi") else pid

    def rate(self, size: int = 1024, connections: int = 64, shape: str = "json", seconds: int = 0) -> float:
        """Return the accepted requests a second."""
        new_body, seconds = events.bodies(size, shape), seconds or settings.seconds
        for _ in range(0 if self._best else 100 if size < 100_000 else 2):
            self.deliver(new_body())
        before = self.taken()
        # Signing takes time, so only the first round is supplied for the highest rate that is likely.
        supply = int(seconds * min(25_000, 200_000_000 // size, self._best * 4 or 25_000))
        requests = [self.sign(new_body()) for _ in range(supply)]
        is_watched = self.name == "ours" and profiler.is_on
        with (
            profiler.watching(self.serving_pid()) if is_watched else nullcontext(),
            Wrk(self.port, requests, connections, seconds) as load,
        ):
            answered, seconds, refused = load.finish()
        if answered + connections >= supply:  # Some were sent twice, so the round does not count.
            assert self._best and self._best * 4 < 25_000, "the server is faster than the supply of events"
            self._best = 25_000
            return self.rate(size, connections, shape, round(seconds))
        self._best = max(self._best, answered / seconds)
        assert not refused, f"{refused} requests were refused:\n{self.output[-3000:]}"
        assert self.taken() - before >= answered, "some requests were answered but not handled"
        return answered / seconds


def _on_the_wire(request: events.Signed) -> bytes:
    body, headers = request
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    common = "Host: shop.test\r\nUser-Agent: Stripe/1.0\r\nAccept: */*; q=0.5\r\nCache-Control: no-cache\r\n"
    return f"POST /hook HTTP/1.1\r\n{common}{lines}Content-Length: {len(body)}\r\n\r\n".encode() + body


def send_once(port: int, requests: list[events.Signed], connections: int = 64) -> float:
    """Send exactly these requests, which wrk cannot, and return the monotonic time of the first."""
    unsent = iter([_on_the_wire(request) for request in requests])

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for raw in unsent:
            writer.write(raw)
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        writer.close()

    async def send() -> float:
        streams = [await asyncio.open_connection("127.0.0.1", port) for _ in requests[:connections]]
        started = time.monotonic()
        await asyncio.gather(*(converse(*pair) for pair in streams))
        return started

    return uvloop.run(send())


class Wrk:
    """A run of wrk that sends these requests in turn."""

    def __init__(self, port: int, requests: list[events.Signed], connections: int, seconds: int) -> None:
        self._file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        for raw in map(_on_the_wire, requests):
            self._file.write(b"%d\n%b" % (len(raw), raw))
        self._file.flush()
        os.fsync(self._file.fileno())  # Now, and not as part of the server's first commit.
        script, duration = Path(__file__).with_name("replay.lua"), f"-d{seconds}s"
        options = ["-t1", f"-c{connections}", duration, "--timeout", "30s", "-s", script]
        command = [servers.program("wrk", "wrk"), *options, f"http://127.0.0.1:{port}", "--", self._file.name]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def __enter__(self) -> "Wrk":
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.wait()
        self._file.close()

    def finish(self) -> tuple[int, float, int]:
        """Return the requests answered, the seconds taken, and how many were not 2xx."""
        answered, microseconds, refused, broken = map(int, self._process.communicate()[0].split("result ")[1].split())
        assert not broken, f"{broken} connections failed"
        return answered, microseconds / 1e6, refused
