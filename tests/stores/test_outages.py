"""A store that is full, locked, read-only, away or hung gives 503, and is used again without a restart."""

import os
import sqlite3
import tempfile
import threading
import weakref
from contextlib import closing

import psycopg
import pytest
from redis import Redis

from tests.jobs.rig import SECRET, Faulty, down, endpoint_of, outcomes, output_of, post, python, reply_lost
from tests.servers import wait_until
from tests.stores.conformance import row
from tests.stores.relay import Relay
from webhook_guard import RetryPolicy, StoreUnavailable, WebhookGuard, providers
from webhook_guard.jobs import gates
from webhook_guard.service import runtime_of
from webhook_guard.stores import Body, commits, open_store
from webhook_guard.stores.commits import GroupCommit
from webhook_guard.stores.edits import insert

REFUSED, QUEUED = (503, "store_unavailable"), (200, "queued")
networked = pytest.mark.parametrize("store_url", ["postgres", "redis"], indirect=True)
both_protocols = pytest.mark.parametrize("protocol", ["wsgi", "asgi"])


@pytest.fixture
def queue_in():
    guards = []

    def make(store, worker=False):
        guards.append(guard := WebhookGuard(store, worker=worker, lease=1))
        endpoint_of(guard, background=True).on("*", name="handle")(lambda event: None)
        return guard

    yield make
    for guard in guards:
        guard.close()


@networked
@both_protocols
def test_a_server_that_is_away_at_the_start_or_later(store_url, queue_in, protocol):
    with Relay(store_url) as relay:
        guard = queue_in(relay.url)
        for id in "ab":
            relay.mode = "down"
            assert post(guard, id, protocol=protocol) == REFUSED
            relay.mode = "up"
            assert post(guard, id, protocol=protocol) == QUEUED
        assert guard.drain() == 2


@networked
def test_the_worker_waits_out_an_outage(store_url, queue_in, caplog):
    web = queue_in(store_url)
    with Relay(store_url) as relay:
        relay.mode = "down"
        worker = queue_in(relay.url)
        worker.start()
        wait_until(lambda: "the worker is waiting" in caplog.text)
        assert post(web, "a") == QUEUED
        relay.mode = "up"
        wait_until(lambda: web.inbox.get("a").status == "succeeded")
        worker.stop()


@networked
@pytest.mark.slow
def test_a_connection_that_never_answers_is_replaced(store_url, queue_in, monkeypatch):
    monkeypatch.setattr("webhook_guard.stores.postgres_connections._LONGEST_SILENCE", 1)
    with Relay(store_url + "?socket_timeout=1" * store_url.startswith("redis")) as relay:
        guard = queue_in(relay.url)
        wait_until(lambda: post(guard, "a")[0] == 200)
        relay.mode = "silent"
        assert post(guard, "b") == REFUSED
        relay.mode = "up"
        wait_until(lambda: post(guard, "b")[0] == 200, timeout=20)


@both_protocols
def test_requests_do_not_wait_for_a_hung_write(queue_in, monkeypatch, protocol):
    store, resumed = Faulty(open_store("memory://")), threading.Event()
    guard = queue_in(store)
    store.faults["write"] = lambda real, *arguments: resumed.wait(60) and real(*arguments)
    with monkeypatch.context() as patch:
        patch.setattr(commits, "DEADLINE", 0.05)
        assert [post(guard, id, protocol=protocol) for id in "ab"] == [REFUSED] * 2
    resumed.set()
    assert [post(guard, id, protocol=protocol)[0] for id in "ab"] == [200] * 2
    assert guard.drain() == 2


def test_refused_bodies_do_not_pile_up_behind_a_hung_write(monkeypatch):
    class Data(bytearray):
        """Bytes cannot be weakly referenced."""

    monkeypatch.setattr(commits, "DEADLINE", -1)
    store, hung, resumed = Faulty(open_store("memory://")), threading.Event(), threading.Event()
    store.faults["write"] = lambda real, *arguments: hung.set() or (resumed.wait(60) and real(*arguments))
    group = GroupCommit(store, lambda: (0.0, 0.0), gates.preload)
    group.submit([insert(row("a"))])
    assert hung.wait(60)
    kept = weakref.ref(data := Data())
    refused = group.submit([insert(row("b", body="b"))], Body("b", "", data))
    del data
    group.expire()
    assert isinstance(refused.exception, StoreUnavailable)
    assert kept() is None
    resumed.set()


def test_one_bad_row_does_not_fail_its_neighbours(store_url):
    store, gate = Faulty(open_store(store_url)), threading.Event()
    store.faults["write"] = lambda real, *arguments: gate.wait(60) and real(*arguments)
    group = GroupCommit(store, lambda: (0.0, 0.0), gates.preload)
    rows = [row("a"), row("b"), row("bad", doc="\ud83d"), row("c"), row("b")]
    promises = [group.submit([insert(each)]) for each in rows]
    gate.set()
    wait_until(lambda: all(promise.done for promise in promises))
    assert [bool(promise.exception) for promise in promises] == [False, False, True, False, False]
    assert sorted(store.get(["a", "b", "bad", "c"])) == [rows[0], rows[1], rows[3]]


def test_an_outcome_that_cannot_be_written_is_tried_again(store_url, clock):
    store, calls = Faulty(open_store(store_url)), []
    guard = WebhookGuard(store, worker=False, lease=1, clock=clock)

    def refuse_outcomes(real, changes, *arguments):
        return down(real) if any(new.status == "succeeded" for _, new in changes) else real(changes, *arguments)

    store.faults["write"] = refuse_outcomes
    endpoint_of(guard).on("*", name="handle")(lambda event: calls.append(event.id))

    assert post(guard, "a") == (200, "handled")
    clock.advance(60)
    assert guard.drain() == 0  # Past its lease, but this process knows the result.
    store.faults.clear()
    wait_until(lambda: outcomes(guard, "a") == ["succeeded"])
    assert post(guard, "a") == (200, "duplicate")
    assert calls == ["a"]


@pytest.mark.parametrize("fault", [down, reply_lost])
def test_a_death_is_reported_once_though_its_write_failed(clock, fault, caplog):
    store, deaths = Faulty(open_store("memory://")), []
    guard = WebhookGuard(store, worker=False, lease=1, retry=RetryPolicy([]), clock=clock)
    guard.on_dead(lambda event, error: deaths.append(str(error)))

    @endpoint_of(guard).on("*")
    def handle(event):
        store.faults["write"] = fault
        raise ValueError("no")

    assert post(guard, "a") == (500, "handler_failed")
    store.faults.clear()
    wait_until(lambda: not runtime_of(guard).engine().held, "the second try")
    for _ in range(2):
        clock.advance(2)
        guard.drain()
    assert (outcomes(guard, "a"), deaths) == (["failed"], ["ValueError: no"])
    assert "outlasted" not in caplog.text


def test_a_store_too_full_for_claims_is_still_pruned(clock):
    store = Faulty(open_store("memory://"))
    guard = WebhookGuard(store, worker=False, retention=60, clock=clock)
    endpoint_of(guard, background=True).on("*", name="handle")(lambda event: None)
    post(guard, "old")
    guard.drain()
    post(guard, "new")
    clock.advance(3600)
    store.faults["claim"] = down
    guard.start()
    try:
        wait_until(lambda: guard.inbox.get("old").status == "pruned", timeout=20)
    finally:
        guard.stop()


def test_locked_sqlite(tmp_path, queue_in, monkeypatch):
    monkeypatch.setattr("webhook_guard.stores.sqlite_connections._LOCK_WAIT", 0.05)
    guard = queue_in(f"sqlite:///{tmp_path}/store.db")
    assert post(guard, "a") == QUEUED
    with closing(sqlite3.connect(tmp_path / "store.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert post(guard, "b") == REFUSED
    assert post(guard, "b") == QUEUED


def test_sqlite_in_a_missing_folder(tmp_path, queue_in, caplog):
    guard = queue_in(f"sqlite:///{tmp_path}/later/store.db")
    assert post(guard, "a") == REFUSED
    assert "WEBHOOK_GUARD_STORE" in caplog.text
    (tmp_path / "later").mkdir()
    assert post(guard, "a") == QUEUED


IN_A_PROCESS = """
import os, pathlib, resource, sys
from tests.jobs.rig import endpoint_of, post
from webhook_guard import WebhookGuard

def queue_in(url):
    guard = WebhookGuard(url, worker=False)
    endpoint_of(guard, background=True).on("*", name="handle")(lambda event: None)
    return guard

folder = pathlib.Path(sys.argv[1])
guard = queue_in(f"sqlite:///{folder}/store.db")
"""
FULL = """
post(guard, "a")
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
print(*post(guard, "b", padding="x" * 500_000))
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
print(*post(guard, "b", padding="x" * 500_000), guard.drain())
"""
READ_ONLY = """
post(warm := queue_in("memory://"), "a"), warm.drain()  # Another user may be unable to import.
if os.geteuid() == 0:  # Root ignores permissions.
    os.chown(folder, 65534, 65534)
    os.setuid(65534)
post(guard, "a")
guard.close()
(folder / "store.db").chmod(0o400)
print(*post(guard, "b"))
for file in folder.iterdir():
    file.chmod(0o600)
print(*post(guard, "b"), guard.drain())
"""


@pytest.mark.parametrize("script", [FULL, READ_ONLY], ids=["full", "read-only"])
def test_unwritable_sqlite(script):
    with tempfile.TemporaryDirectory() as folder:
        assert output_of(python(IN_A_PROCESS + script, folder)) == "503 store_unavailable\n200 queued 2"
        assert "store.db" in os.listdir(folder)


@pytest.mark.slow
def test_locked_postgres(postgres, queue_in):
    guard = queue_in(url := postgres.fresh_url())
    assert post(guard, "a") == QUEUED
    with psycopg.connect(url) as other:
        other.execute("LOCK webhook_guard_rows")
        assert post(guard, "b") == REFUSED
    assert post(guard, "b")[0] == 200
    assert guard.drain() == 2


def test_read_only_postgres(postgres, queue_in):
    guard = queue_in(url := postgres.fresh_url())
    assert post(guard, "a") == QUEUED
    guard.close()
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        for setting, answer in ("on", REFUSED), ("off", QUEUED):
            admin.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only = {setting}")
            assert post(guard, "b") == answer


@pytest.mark.parametrize("setting", ["maxmemory", "min-replicas-to-write"], ids=["full", "read-only"])
def test_unwritable_redis(redis, queue_in, setting):
    guard = queue_in(url := redis.fresh_url())
    assert post(guard, "a") == QUEUED
    with Redis.from_url(url) as admin:
        admin.config_set(setting, 1)
        try:
            assert post(guard, "b") == REFUSED
        finally:
            admin.config_set(setting, 0)
    assert post(guard, "b") == QUEUED
    assert guard.drain() == 2


def test_redis_repeats_a_script_whose_reply_was_lost_without_harm(redis, clock):
    with Relay(redis.fresh_url()) as relay:
        guard, calls = WebhookGuard(relay.url, worker=False, clock=clock), []
        endpoint_of(guard).on("*", name="handle")(lambda event: calls.append(event.id))
        post(guard, "a")
        relay.lose_reply_to = b"\r\nwrite\r\n"
        assert post(guard, "b") == (200, "handled")
        assert relay.lose_reply_to is None
        assert calls == ["a", "b"]
        clock.advance(100 * 86_400)
        guard.inbox.prune()
        with Redis.from_url(relay.url) as admin:
            assert admin.keys() == [b"{webhook_guard}:version"]


class NeverResends(providers.HMAC):
    resends, waits_for = False, 10


@pytest.mark.parametrize("protocol", ["wsgi", "asgi"])
@pytest.mark.parametrize("method", ["open", "write"])
def test_a_vendor_that_never_resends_is_kept_waiting_while_the_store_comes_back(protocol, method):
    store = Faulty(open_store("memory://"))
    store.faults[method] = lambda *arguments: down(store.faults.pop(method))
    with closing(WebhookGuard(store, worker=False)) as guard:
        guard.endpoint("/hook", NeverResends(SECRET, event_id="id")).on("*", name="note")(lambda event: None)
        assert post(guard, "a", protocol=protocol) == (200, "handled")


def test_postgres_may_take_seconds_to_wake(postgres):
    with Relay(postgres.fresh_url()) as relay, closing(WebhookGuard(relay.url, worker=False)) as guard:
        guard.endpoint("/hook", NeverResends(SECRET, event_id="id")).on("*", name="note")(lambda event: None)
        naps = [4]
        relay.waking = lambda: naps and threading.Event().wait(naps.pop())
        assert post(guard, "a") == (200, "handled")
