import os
import sqlite3
import sys
from contextlib import closing

from starlette.testclient import TestClient

from tests.markdown import ROOT, python_blocks
from tests.sending import crashing
from tests.servers import Process, free_port, wait_until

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


def test_the_docs_lifespan_delivers_what_an_earlier_process_left(new_sender, subscriber):
    earlier = new_sender()
    earlier.subscribe(subscriber.url)
    id = earlier.send("a", 1)
    [source] = [block for block in python_blocks(ROOT / "docs" / "sending.md") if "lifespan" in block]
    names = {"sender": new_sender(worker=True)}
    exec(source, names)
    with TestClient(names["app"]):
        wait_until(lambda: subscriber.ids == [id], "the delivery")
    assert earlier.outbox.get(id).status == "succeeded"
