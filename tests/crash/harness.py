"""Real servers under load, things going wrong, and then an audit of every event that was acknowledged."""

import os
import queue
import random
import signal
import sqlite3
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException

from tests.crash.audit import audit
from tests.jobs.rig import PATH, ROOT, signed
from tests.servers import Process, free_port, wait_until
from webhook_guard import StoreUnavailable, WebhookGuard

LEASE = 1.0
_SENDERS = 8
_TYPES = ["inline", "serial", "latest", "background", "serial", "latest", "limited", "inline steps", "background steps"]
_EVENTS_PER_SET_OF_KEYS = 500
_APP = "tests.crash.app"


def event_of(number):
    """Each key belongs to one sender, so that its order of arrival is known. Versions arrive out of order."""
    type, chance = _TYPES[number // _SENDERS % len(_TYPES)], random.Random(number)
    key = type if type == "limited" else f"{type} {number % _SENDERS} {number // _EVENTS_PER_SET_OF_KEYS}"
    version = 1 + number + chance.randrange(_EVENTS_PER_SET_OF_KEYS // 2)
    return {"id": f"e{number}", "type": type, "key": key, "version": version, "fails": chance.random() < 0.1}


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
        self._unsent, self._is_over = [queue.SimpleQueue() for _ in range(_SENDERS)], threading.Event()
        self._guard, self._effects = WebhookGuard(store_url, worker=False), f"{folder}/effects.db"
        self._environment = os.environ | {
            "WEBHOOK_GUARD_STORE": store_url,
            "CRASH_EFFECTS": self._effects,
            "CRASH_LEASE": str(LEASE),
            "CRASH_WORKER": worker,
            "CRASH_BROKER": broker,
        }
        self._query("CREATE TABLE runs (id TEXT, attempt INTEGER, took_effect INTEGER)")
        self._query("CREATE TABLE spans (id TEXT, attempt INTEGER, started REAL, ended REAL)")
        self._query("CREATE TABLE steps (id TEXT, attempt INTEGER, what TEXT)")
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
        for unsent in self._unsent:
            threading.Thread(target=self._send, args=[unsent], daemon=True).start()
        for turn, mishap in enumerate(mishaps):
            share = range(events * turn // len(mishaps), events * (turn + 1) // len(mishaps))
            for number in share:
                self._unsent[number % _SENDERS].put(number)
            self._wait_for_acknowledgements(share.start + len(share) // 2)
            mishap()
        self._wait_for_acknowledgements(events)
        self._wait_until_idle()
        return self._audit()

    def _signal_a_web_process(self, number):
        server = self.web[0]
        self.web = self.web[::-1]  # They take turns.
        pid = int(wait_until(lambda: request(server.port, "GET", "/pid"), "a web process"))
        with suppress(ProcessLookupError):
            assert os.getpgid(pid) == server.process.pid
            os.kill(pid, number)
        return pid

    def _send(self, unsent):
        """As a vendor does: again until it is acknowledged, and sometimes once more."""
        while not self._is_over.is_set():
            with suppress(queue.Empty):
                event = event_of(number := unsent.get(timeout=0.1))
                while not self._post(event):
                    if self._is_over.wait(0.02):
                        return
                self.acknowledged.append(event)
                if number % 10 == 0:
                    self._post(event)

    def _post(self, event):
        return request(self._random.choice(self.web).port, "POST", PATH, *signed(**event))

    def _wait_for_acknowledgements(self, count):
        while (so_far := len(self.acknowledged)) < count:
            wait_until(lambda: len(self.acknowledged) > so_far, "an acknowledgement", self._patience)

    def _wait_until_idle(self):
        """Give up only when the backlog has stopped moving. The audit says what is left."""
        with suppress(TimeoutError):
            while (left := self._count_unfinished()) != 0:
                wait_until(lambda: self._count_unfinished() != left, timeout=self._patience)

    def _count_unfinished(self):
        time.sleep(0.05)
        with suppress(StoreUnavailable):
            return sum(self._guard.inbox.count(status=status) for status in ("pending", "running", "pending"))

    def _audit(self):
        entries = self._guard.inbox.list(limit=2 * len(self.acknowledged))
        tables = (self._query(f"SELECT * FROM {table} ORDER BY rowid") for table in ("runs", "spans", "steps"))
        return audit(self.acknowledged, entries, *tables)

    def _query(self, sql):
        with closing(sqlite3.connect(self._effects, timeout=60)) as db:
            return db.execute(sql).fetchall()


def kill_and_pause(store_url, folder, kills, pauses, events):
    with Cluster(store_url, folder) as cluster:
        cluster.start_web(2)
        mishaps = [cluster.kill] * kills + [cluster.pause] * pauses
        random.Random(0).shuffle(mishaps)
        return cluster.run(events, mishaps)
