"""A rolling deploy of two uvicorn replicas and a worker, on PostgreSQL and under load. deployed.py has the releases."""

import json
import os
import random
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import count
from threading import Event

import pytest

from tests.crash.harness import request
from tests.jobs.rig import PATH, ROOT, signed
from tests.servers import Process, free_port, wait_until
from webhook_guard import WebhookGuard
from webhook_guard.receiving.releases import Roster, roster_key
from webhook_guard.stores import open_store

pytestmark = pytest.mark.slow

APP = "tests.crash.deployed"
SENDERS = 3


class Deployment(ExitStack):
    """The processes, and a vendor that posts to whichever replicas are up."""

    def __init__(self, url, folder):
        super().__init__()
        self.replicas, self.acknowledged = [], []
        self.phase = "old"  # Then "starting", "live" once a new worker has looked for work, and "ruling".
        self._folder, self._is_over = folder, Event()
        self._store = self.enter_context(closing(open_store(url)))
        self.inbox = self.enter_context(closing(WebhookGuard(url, worker=False))).inbox
        self._environment = {"WEBHOOK_GUARD_STORE": url, "DEPLOY_FOLDER": str(folder)}
        (folder / "runs").touch()

    def start_worker(self, release):
        return self._start(release, "webhook_guard", "worker", f"{APP}:guard")

    def start_replica(self, release):
        port = free_port()
        replica = self._start(release, "uvicorn", f"{APP}:app", "--port", port, "--no-access-log", port=port)
        self.replicas = [*self.replicas, (release, replica)]

    def stop_oldest_replica(self):
        (_, replica), *self.replicas = self.replicas
        replica.stop()

    def start_load(self):
        pool = self.enter_context(ThreadPoolExecutor(SENDERS))
        self.callback(self._is_over.set)
        self._senders = [pool.submit(self._send, number) for number in range(SENDERS)]

    def stop_load(self):
        self._is_over.set()
        for sender in self._senders:
            sender.result()

    def take_traffic(self, events=60):
        enough = len(self.acknowledged) + events
        wait_until(lambda: len(self.acknowledged) >= enough, "traffic")

    def see_new_release_take_over(self):
        def is_live():
            newest = Roster.read(*self._store.get([roster_key(PATH)])).newest(time.time())
            return "index" in newest.named

        wait_until(is_live, "the new release to look for work")
        self.phase = "live"
        wait_until(lambda: any(run["release"] == "new" for run in self.runs("save")), "the new rules")
        self.phase = "ruling"
        (self._folder / "mended").touch()

    def runs(self, *handlers):
        lines = (self._folder / "runs").read_text().split("\n")[:-1]
        return [run for run in map(json.loads, lines) if run["handler"] in handlers]

    def unfinished(self):
        entries = [
            entry for status in ("pending", "running", "pending") for entry in self.inbox.list(status, limit=5000)
        ]
        return {
            (entry.id, job.handler) for entry in entries for job in entry.jobs if job.state in ("pending", "running")
        }

    def _start(self, release, *arguments, port=None):
        environment = os.environ | self._environment | {"DEPLOY_RELEASE": release}
        return self.enter_context(Process([sys.executable, "-m", *arguments], port, cwd=ROOT, env=environment))

    def _send(self, sender):
        """A key's first version awaits a retry while its third runs. Under the new rules, its second comes last."""
        for turn in count():
            key = f"{sender}-{turn}"
            self._post(id=f"order-{key}", type="order")
            self._post(id=f"signup-{key}", type="signup")
            for version in (1, 3, 2) if self.phase == "ruling" else (1, 3):
                self._post(id=f"state-{key}-{version}", type="state", key=key, version=version)
            self._post(id=f"order-{key}", type="order", is_resend=True)
            if self._is_over.wait(0.15):
                return

    def _post(self, is_resend=False, **event):
        sent_in = self.phase

        def taker():
            release, replica = random.choice(self.replicas)
            return request(replica.port, "POST", PATH, *signed(**event)) and release

        taken_by = wait_until(taker, "an acknowledgement")
        if not is_resend:
            self.acknowledged.append(event | {"sent_in": sent_in, "answered_in": self.phase, "taken_by": taken_by})


def replace_replicas(deployment):
    for _ in range(2):
        deployment.start_replica("new")
        deployment.stop_oldest_replica()
        deployment.take_traffic()


def worker_first(deployment, old_worker):
    deployment.start_worker("new")
    deployment.see_new_release_take_over()
    deployment.take_traffic()
    assert old_worker.stop() == 0
    replace_replicas(deployment)


def worker_last(deployment, old_worker):
    replace_replicas(deployment)
    deployment.start_worker("new")
    deployment.see_new_release_take_over()
    deployment.take_traffic()
    assert old_worker.stop() == 0


@pytest.mark.parametrize("deploy", [worker_first, worker_last])
def test_a_deploy_adds_a_handler_renames_another_and_adds_latest_to_a_third(postgres, tmp_path, deploy):
    with Deployment(postgres.fresh_url(), tmp_path) as deployment:
        old_worker = deployment.start_worker("old")
        for _ in range(2):
            deployment.start_replica("old")
        deployment.start_load()
        wait_until(lambda: len(deployment.runs("save")) >= 10, "the old release to work")
        deployment.phase = "starting"
        deploy(deployment, old_worker)
        deployment.take_traffic()
        deployment.stop_load()

        events = deployment.acknowledged
        owed = [each for each in events if each["type"] != "signup" and each["sent_in"] in ("live", "ruling")]
        assert {each["taken_by"] for each in owed} == ({"new"} if deploy is worker_last else {"old", "new"})
        wait_until(lambda: ids(deployment.runs("index")).keys() >= ids(owed).keys(), "the new handler")
        wait_until(lambda: {handler for _, handler in deployment.unfinished()} <= {"mail"}, "the backlog")

        indexed = ids(deployment.runs("index"))
        assert set(indexed.values()) == {1}
        assert not indexed & ids(each for each in events if each["answered_in"] == "old")
        assert ids(deployment.runs("book")) == ids(each for each in events if each["type"] == "order")
        assert deployment.inbox.count(status="dead") == 0

        # A job that has the old name and no worker left is still there to be seen.
        stranded = Counter(id for id, _ in deployment.unfinished())
        signups = ids(each for each in events if each["type"] == "signup")
        assert ids(deployment.runs("mail", "welcome")) + stranded == signups
        assert deployment.runs("mail") and deployment.runs("welcome")

        saved = defaultdict(list)
        for run in deployment.runs("save"):
            saved[run["key"]].append(run["version"])
        assert saved.keys() == {each["key"] for each in events if each["type"] == "state"}
        assert {key: versions for key, versions in saved.items() if versions != sorted({*versions, 3})} == {}


def ids(events):
    return Counter(each["id"] for each in events)
