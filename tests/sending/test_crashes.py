import os
import signal
import sqlite3
import sys
import time
from contextlib import closing
from itertools import groupby
from subprocess import run

import pytest

from tests.sending import crashing
from tests.servers import Process, free_port, wait_until

pytestmark = pytest.mark.slow

ROUNDS, BATCH = 3, 60


def test_every_message_takes_effect_once_though_both_sides_are_killed(store_url, tmp_path):
    port, program = free_port(), [sys.executable, crashing.__file__]
    with closing(crashing.new_sender(store_url)) as sender, closing(sqlite3.connect(tmp_path / "effects.db")) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("CREATE TABLE effects (number)")
        environment = os.environ | {"WEBHOOK_SECRET": sender.subscribe(f"http://127.0.0.1:{port}/hooks").secret}

        def effects():
            return [number for (number,) in db.execute("SELECT number FROM effects ORDER BY number")]

        with Process([*program, "receive", tmp_path, port], port, env=environment) as receiver:
            for sent in range(0, ROUNDS * BATCH, BATCH):
                with Process([*program, "send", store_url, sent + BATCH]):  # Leaving the block is a SIGKILL.
                    wait_until(lambda sent=sent: len(effects()) >= sent + 10)
                    receiver.kill()
                receiver.start()
            with Process([*program, "send", store_url, ROUNDS * BATCH]):
                wait_until(lambda: sender.outbox.counts()["succeeded"] == ROUNDS * BATCH)

        assert effects() == list(range(ROUNDS * BATCH))
        assert 500 in {attempt.status for entry in sender.outbox.list(limit=1000) for attempt in entry.attempts}


@pytest.mark.parametrize(
    ("store_url", "ordered"),
    [("sqlite", True), ("postgres", False), ("redis", False)],
    indirect=["store_url"],
)
def test_a_held_backlog_reaches_its_new_url_through_kills(store_url, subscriber, new_subscriber, ordered):
    mended, program = new_subscriber(), [sys.executable, crashing.__file__]
    with closing(crashing.new_sender(store_url)) as sender:
        id = sender.subscribe(subscriber.url, ordered=ordered).id
        sender.disable(id)
        for held in (100, 1000):
            with Process([*program, "send", store_url, 1000]):
                wait_until(lambda held=held: sender.outbox.count(status="held") >= held)
        sender.update(id, url=mended.url)
        assert run([*program, "enable", store_url, id], timeout=60).returncode == -signal.SIGKILL
        assert 0 < sender.outbox.count(status="held") < 1000
        for sent in (200, 600, 1000):
            with Process([*program, "work", store_url]):
                wait_until(lambda sent=sent: len(set(mended.ids)) >= sent)

    # A delivery that a kill cut off comes again, before the next.
    arrived = [number for number, _ in groupby(request.json["data"] for request in mended.requests)]
    assert (arrived if ordered else sorted(set(arrived))) == list(range(1000))
    assert subscriber.requests == []


def test_slow_deliveries_that_were_killed_do_not_hold_up_another_tenants(store_url, new_sender, new_subscriber):
    slow, other, lease = new_subscriber(), new_subscriber(), 9
    slow.answer, other.answer = slow.hang, other.hang
    sender = new_sender(store=store_url, clock=time.time)
    for _ in range(4):
        sender.subscribe(slow.url, tenant="slow")
    sender.subscribe(other.url, tenant="other")
    for number in range(4):
        sender.send("counted", number, tenant="slow")
    sender.send("counted", 0, tenant="other", id="msg_other")
    with Process([sys.executable, crashing.__file__, "work", store_url, lease]):
        wait_until(lambda: (len(slow.requests), len(other.requests)) == (16, 1), "all to be in flight")

    other.answer = 204
    new_sender(store=store_url, lease=lease, clock=lambda: time.time() + lease).start()  # One lease later.
    wait_until(lambda: sender.outbox.get("msg_other").status == "succeeded", "the other tenant's delivery")
    wait_until(lambda: len(slow.requests) >= 32, "the slow deliveries")
    # No slow delivery has had to end, or to time out, for another to begin.
    entries = sender.outbox.list(tenant="slow")
    assert [(entry.status, len(entry.attempts)) for entry in entries] == [("running", 2)] * 16
    lost, retried = sender.outbox.get("msg_other").attempts
    assert (lost.outcome, retried.outcome) == ("lost", "succeeded")
    assert (retried.started_at - lost.started_at).total_seconds() < 3 * lease
