"""Real servers on loopback, and the load that is put on them."""

import http.client
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import events
from benchmarks.results import settings
from tests import servers
from webhook_guard import WebhookGuard


class App(servers.Process):
    """One server process running a function of apps.py."""

    def __init__(self, name: str, *, sign: Callable[[bytes], events.Signed] = events.stripe, **options) -> None:
        port, self.sign, self.arguments = servers.free_port(), sign, options
        if options.get("wsgi"):
            command = ["gunicorn", "benchmarks.apps:create()", "--threads", 8, "--bind", f"127.0.0.1:{port}"]
        else:
            command = ["uvicorn", "--factory", "benchmarks.apps:create", "--port", port, "--no-access-log"]
        environment = {**os.environ, "BENCH_APP": json.dumps([name, options])}
        super().__init__([sys.executable, "-m", *command], port, env=environment)
        self._is_warm = False

    def call(self, method: str, path: str, body: object = None, headers: dict | None = None) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def deliver(self, body: bytes) -> None:
        status, reply = self.call("POST", "/hook", *self.sign(body))
        assert status == 200 and b"duplicate" not in reply, (status, reply, self.output)

    def stats(self) -> dict:
        return json.loads(self.call("GET", "/stats")[1])

    def taken(self) -> int:
        """How many distinct events it has handled or, if that is the worker's job, recorded."""
        if not self.arguments.get("background"):
            return self.stats()["handled"]
        guard = WebhookGuard(self.arguments["store"], worker=False)
        try:
            return sum(guard.inbox.counts().values())
        finally:
            guard.close()

    def memory(self, field: str = "VmRSS") -> float:
        """In MB."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    def rate(
        self, size: int = 1024, connections: int = 64, shape: str = "json", beside: Callable | None = None
    ) -> float:
        """Accepted requests a second."""
        new_body = events.bodies(size, shape)
        if not self._is_warm:
            for _ in range(100 if size < 100_000 else 2):
                self.deliver(new_body())
            self._is_warm = True
        before = self.taken()
        supply = settings.seconds * min(25_000, 150_000_000 // size)
        with Wrk(self.port, [self.sign(new_body()) for _ in range(supply)], connections) as load:
            if beside:
                beside()
            answered, seconds, refused = load.finish()
        assert not refused, f"{refused} requests were refused:\n{self.output[-3000:]}"
        assert self.taken() - before >= answered, "some requests were answered but not handled"
        return answered / seconds


class Wrk:
    def __init__(self, port: int, requests: list[events.Signed], connections: int, seconds: int = 0) -> None:
        self._file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        for body, headers in requests:
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            common = "Host: shop.test\r\nUser-Agent: Stripe/1.0\r\nAccept: */*; q=0.5\r\nCache-Control: no-cache\r\n"
            raw = f"POST /hook HTTP/1.1\r\n{common}{lines}Content-Length: {len(body)}\r\n\r\n".encode() + body
            self._file.write(b"%d\n%b" % (len(raw), raw))
        self._file.flush()
        os.fsync(self._file.fileno())  # Now, and not as part of the server's first commit.
        script, duration = Path(__file__).with_name("replay.lua"), f"-d{seconds or settings.seconds}s"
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
        """Requests answered, seconds taken, and how many were not 2xx."""
        answered, microseconds, refused, broken = map(int, self._process.communicate()[0].split("result ")[1].split())
        assert not broken, f"{broken} connections failed"
        return answered, microseconds / 1e6, refused
