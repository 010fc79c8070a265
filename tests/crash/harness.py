"""Real servers under load, things going wrong, and then an audit of every event that was acknowledged."""

import os
import queue
import random
import signal
import sqlite3
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

from tests.jobs.rig import PATH, ROOT, signed
from tests.servers import Process, free_port, wait_until
from webhook_guard import StoreUnavailable, WebhookGuard

LEASE = 1.0
_SENDERS = 8
_APP = "tests.crash.app"


@dataclass
class Audit:
    acknowledged: int
    missing: list  # Acknowledged, and without its effect.
    doubled: list
    unfinished: int  # Not succeeded, by the store's account.
    reruns: int  # Handler calls in which `once` said no.

    @property
    def passed(self):
        return not (self.missing or self.doubled or self.unfinished)


def request(port, method, path, body=None, headers=()):
    """The body of a 200, else None."""
    with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request(method, path, body, dict(headers))
        response = connection.getresponse()
        return response.read() if response.status == 200 else None


class Cluster(ExitStack):
    """`worker` says who runs background jobs: "web", "standalone" or "celery"."""

    def __init__(self, store_url, folder, worker="web", broker="", patience=120):
        super().__init__()
        self.web, self.acknowledged = [], []
        self._random, self._patience = random.Random(0), patience
        self._unsent, self._is_over = queue.SimpleQueue(), threading.Event()
        self._guard, self._effects = WebhookGuard(store_url, worker=False), f"{folder}/effects.db"
        self._environment = os.environ | {
            "WEBHOOK_GUARD_STORE": store_url,
            "CRASH_EFFECTS": self._effects,
            "CRASH_LEASE": str(LEASE),
            "CRASH_WORKER": worker,
            "CRASH_BROKER": broker,
        }
        self._query("CREATE TABLE runs (id TEXT, took_effect INTEGER)")
        self.callback(self._guard.close)
        self.callback(self._is_over.set)

    def start(self, *arguments, port=None):
        command = [sys.executable, "-m", *arguments]
        return self.enter_context(Process(command, port, cwd=ROOT, env=self._environment))

    def start_web(self, processes):
        """This many processes of uvicorn, and as many of gunicorn."""
        port = free_port()
        options = ["--port", port, "--workers", processes, "--no-access-log"]
        self.web.append(self.start("uvicorn", f"{_APP}:asgi", *options, port=port))
        port = free_port()
        options = ["--bind", f"127.0.0.1:{port}", "--workers", processes, "--threads", 4, "--preload"]
        self.web.append(self.start("gunicorn", f"{_APP}:wsgi", *options, "--no-control-socket", port=port))

    def start_worker(self):
        worker = self.start(_APP)
        wait_until(lambda: "working" in worker.output, "a worker")
        return worker

    def start_celery(self):
        options = ["--concurrency", 2, "--without-mingle", "--without-gossip", "--loglevel", "INFO"]
        worker = self.start("celery", "--app", f"{_APP}:celery", "worker", *options)
        wait_until(lambda: "ready." in worker.output, "Celery")
        return worker

    def kill(self):
        self._signal_a_web_process(signal.SIGKILL)

    def pause(self):
        pid = self._signal_a_web_process(signal.SIGSTOP)
        time.sleep(1.5 * LEASE)
        with suppress(ProcessLookupError):  # Its supervisor may have taken it for dead.
            os.kill(pid, signal.SIGCONT)

    def run(self, events, mishaps):
        """Each mishap happens in the middle of its share of the events."""
        for _ in range(_SENDERS):
            threading.Thread(target=self._send, daemon=True).start()
        for turn, mishap in enumerate(mishaps):
            share = range(events * turn // len(mishaps), events * (turn + 1) // len(mishaps))
            for number in share:
                self._unsent.put(number)
            self._wait_for_acknowledgements(share.start + len(share) // 2)
            mishap()
        self._wait_for_acknowledgements(events)
        with suppress(TimeoutError):  # The audit says what is left.
            wait_until(self._is_idle, timeout=self._patience)
        return self._audit()

    def _signal_a_web_process(self, number):
        server = self.web[0]
        self.web = self.web[::-1]  # They take turns.
        pid = int(wait_until(lambda: request(server.port, "GET", "/pid"), "a web process"))
        with suppress(ProcessLookupError):
            assert os.getpgid(pid) == server.process.pid
            os.kill(pid, number)
        return pid

    def _send(self):
        """As a vendor does: again until it is acknowledged, and sometimes once more."""
        while not self._is_over.is_set():
            with suppress(queue.Empty):
                number = self._unsent.get(timeout=0.1)
                body, headers = signed(f"e{number}", "background" if number % 3 else "inline")
                if not request(self._random.choice(self.web).port, "POST", PATH, body, headers):
                    time.sleep(0.02)
                    self._unsent.put(number)
                    continue
                self.acknowledged.append(f"e{number}")
                if number % 10 == 0:
                    request(self._random.choice(self.web).port, "POST", PATH, body, headers)

    def _wait_for_acknowledgements(self, count):
        while (so_far := len(self.acknowledged)) < count:
            wait_until(lambda: len(self.acknowledged) > so_far, "an acknowledgement", self._patience)

    def _is_idle(self):
        time.sleep(0.05)
        with suppress(StoreUnavailable):
            return not self._guard.store.waiting("inbox")

    def _audit(self):
        runs = self._query("SELECT id, took_effect FROM runs")
        effects = Counter(id for id, took_effect in runs if took_effect)
        return Audit(
            acknowledged=len(self.acknowledged),
            missing=[id for id in self.acknowledged if id not in effects],
            doubled=[id for id, count in effects.items() if count > 1],
            unfinished=len(self.acknowledged) - self._guard.inbox.counts()["succeeded"],
            reruns=len(runs) - effects.total(),
        )

    def _query(self, sql):
        with closing(sqlite3.connect(self._effects, timeout=60)) as db:
            return db.execute(sql).fetchall()


def kill_and_pause(store_url, folder, kills, pauses, events):
    with Cluster(store_url, folder) as cluster:
        cluster.start_web(2)
        mishaps = [cluster.kill] * kills + [cluster.pause] * pauses
        random.Random(0).shuffle(mishaps)
        return cluster.run(events, mishaps)
