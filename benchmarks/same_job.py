"""The whole job, from the request to the handler, beside the stacks that a user would otherwise build."""

import json
import random
import socket
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

from benchmarks import events
from benchmarks.load import App, send_once
from benchmarks.measuring import scaled, stores, take_turns
from benchmarks.profiling import profiler
from benchmarks.results import Result, scenario
from tests.servers import wait_until

EVENTS = 8000
SERVERS = ("PostgreSQL", "Redis")


class Stack:
    """The processes of the function `name` in stacks.py. Its worker is in the web process unless it `is_apart`."""

    def __init__(self, name: str, is_apart: bool = False, **options) -> None:
        self._new_app = partial(App, f"benchmarks.stacks:{name}", **options)
        self._is_apart, self._is_ours, self._new_body = is_apart, name == "ours", events.bodies(1024)

    def rate(self, url: str) -> float:
        """Return the events a second, from the first request to the last handler."""
        count = scaled(EVENTS)
        with self._running(url), profiler.watching(self._web.process.pid) if self._is_ours else nullcontext():
            started, _ = self._send(count)
        return count / (max(self._ran_at.values()) - started)

    def delay(self, url: str) -> float:
        """Return the median milliseconds from a lone request to its handler."""
        with self._running(url):
            # The pauses vary, so that they cannot keep step with a poll.
            sent = [time.sleep(random.uniform(0.1, 0.3)) or self._send(1) for _ in range(scaled(25))]
        return statistics.median(self._ran_at[id] - started for started, [id] in sent) * 1000

    @contextmanager
    def _running(self, url: str) -> Iterator[None]:
        """Start the stack and warm it. Afterwards, check that each event ran once, though some were sent twice."""
        with ExitStack() as apps:
            self._web = self._worker = apps.enter_context(self._new_app(store=url, worker=not self._is_apart))
            if self._is_apart:
                self._worker = apps.enter_context(self._new_app(store=url, worker=True))
            self._ids = []
            self._send(100, copies=2)
            yield
            time.sleep(0.2)  # For a second run to show.
            runs = json.loads(self._worker.call("GET", "/runs")[1])
        assert sorted(id for id, _ in runs) == sorted(self._ids), "an event did not run exactly once"
        self._ran_at = dict(runs)

    def _send(self, count: int, copies: int = 1) -> tuple[float, list[str]]:
        """Send new events and wait for their handlers. Return when the first was sent, and their ids."""
        bodies = [self._new_body() for _ in range(count)]
        self._ids += (ids := [json.loads(body)["id"] for body in bodies])
        started = send_once(self._web.port, [events.stripe(body) for body in bodies] * copies)
        # The handlers note their own times, so asking seldom loses nothing and keeps out of their way.
        wait_until(lambda: time.sleep(0.05) or self._worker.stats()["handled"] >= len(self._ids), "the handlers")
        return started, ids


def _on_fresh(measure: Callable[[str], float], fresh: Callable[[], str]) -> Callable[[], float]:
    return lambda: measure(fresh())


@scenario("same_job", ("PostgreSQL", "SQLite", "Redis"))
def same_job(kind):
    """A peer with several stacks is given the rate of its fastest."""
    sharing = [Stack("with_pgqueuer", is_apart, shares_commits=True) for is_apart in (False, True)]
    peers = {
        "PostgreSQL": [
            ("a view, a table of ids and pgqueuer", 2.5, [Stack("with_pgqueuer")]),
            ("the same, with commits shared by hand", 1.1, sharing),
        ],
        "SQLite": [("a view, `INSERT OR IGNORE` and huey", 2.6, [Stack("with_huey", is_apart=True)])],
        "Redis": [("a view, `SET NX` and taskiq", 2, [Stack("with_taskiq", is_apart=True)])],
    }[kind]
    ours, theirs = Stack("ours"), [stack for *_, stacks in peers for stack in stacks]
    with stores(kind) as fresh:
        rates = take_turns({stack: _on_fresh(stack.rate, fresh) for stack in (ours, *theirs)})
    for name, target, stacks in peers:
        yield Result(f"The same job, {kind}", "/s", rates[ours], name, max(map(rates.get, stacks)), target)


@scenario("lone_event", SERVERS)
def lone_event(kind):
    peer = "pgqueuer" if kind == "PostgreSQL" else "taskiq"
    with stores(kind) as fresh:
        ours, theirs = (Stack(name, is_apart=True).delay(fresh()) for name in ("ours", f"with_{peer}"))
    yield Result(f"A separate worker starts a lone event, {kind}", "ms", ours, peer, theirs, limit=10)


@scenario("idle")
def idle():
    """The stores are watched together, since this is all waiting."""
    calls, seconds = {kind: [] for kind in SERVERS}, scaled(20)
    with ExitStack() as stack:
        for kind in SERVERS:
            url = stack.enter_context(_relayed(stack.enter_context(stores(kind))(), calls[kind]))
            app = stack.enter_context(App("ours", store=url, background=True, worker=True))
            app.deliver(events.bodies(1024)())
            wait_until(lambda app=app: app.stats()["handled"], "the worker")
        time.sleep(seconds / 2)  # A worker may poll less often once it has been idle for a while.
        since = time.monotonic()
        time.sleep(seconds)
        counts = {kind: sum(at > since for at in times) for kind, times in calls.items()}
    for kind, count in counts.items():
        yield Result(f"An idle worker's calls to {kind}", "in 10 s", count * 10 / seconds, limit=1)


@contextmanager
def _relayed(url: str, calls: list[float]) -> Iterator[str]:
    """Give another URL for a store, and add to `calls` the time of each round trip that goes through it."""
    port = urlsplit(url).port

    def copy(source: socket.socket, sink: socket.socket, times: list[float]) -> None:
        with suppress(OSError):
            while data := source.recv(2**16):
                times.append(time.monotonic())
                sink.sendall(data)

    class Relay(BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", port)) as store:
                threading.Thread(target=copy, args=(store, self.request, []), daemon=True).start()
                copy(self.request, store, calls)

    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield url.replace(f":{port}/", f":{server.server_address[1]}/")
        finally:
            server.shutdown()
