import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tests.receiving.clients import stripe_body
from tests.receiving.scripts import script
from webhook_guard import ConfigError, Discard, RetryPolicy

DAY = 86_400


@pytest.fixture
def history(guard, endpoint, client, clock, stripe):
    """An event in each state, a minute apart. Its id and its type are the state."""

    @guard.on("succeeded", "discarded")
    @guard.on("dead", retry=RetryPolicy([]))
    @guard.on("pending", retry=RetryPolicy([1000 * DAY], jitter=0))
    def handle(event):
        if event.type != "succeeded" and event.attempt == 1:
            raise Discard if event.type == "discarded" else ValueError("out of stock")

    guard.endpoint("/other", stripe)
    for state in ("succeeded", "discarded", "dead", "pending", "unhandled"):
        clock.advance(60)
        client.deliver(state, state, path="/other" if state == "dead" else "/h")


def ids(entries):
    return [entry.id for entry in entries]


def counts(guard):
    return {status: count for status, count in guard.inbox.counts().items() if count}


def test_list_and_counts(guard, history, clock):
    inbox = guard.inbox
    assert [entry.status for entry in inbox.list()] == ["unhandled", "pending", "dead", "discarded", "succeeded"]
    assert counts(guard) == dict.fromkeys(ids(inbox.list()), 1)
    assert ids(inbox.list(status="dead")) == ids(inbox.list(type="dead")) == ids(inbox.list(endpoint="/other"))
    assert ids(inbox.list(endpoint="/other")) == ["dead"]
    assert inbox.list(status="dead", endpoint="/h") == []
    for options in (
        {"limit": 2},
        {"since": timedelta(seconds=90)},
        {"since": datetime.fromtimestamp(clock() - 60, UTC)},
    ):
        assert ids(inbox.list(**options)) == ["unhandled", "pending"]
    with pytest.raises(ConfigError, match="dead"):
        inbox.list(status="failed")


def test_get_shows_the_request_and_every_attempt(guard, history, clock):
    guard.inbox.replay("dead")
    guard.drain()
    entry = guard.inbox.get("dead")
    assert (entry.body, entry.payload["id"], entry.headers["Host"]) == (stripe_body("dead", "dead"), "dead", "app:8000")
    failed, succeeded = entry.attempts
    assert (failed.handler, failed.number, failed.outcome) == ("handle", 1, "failed")
    assert (failed.error, failed.started_at) == ("ValueError: out of stock", entry.received_at)
    assert "in handle" in failed.traceback
    assert (succeeded.number, succeeded.outcome, succeeded.started_at.timestamp()) == (2, "succeeded", clock())
    assert succeeded.duration >= 0
    assert guard.inbox.get("absent") is None


def test_replay_runs_what_is_unfinished(guard, history):
    assert [guard.inbox.replay(id) for id in ("succeeded", "discarded", "absent", "pending")] == [0, 0, 0, 1]
    assert guard.inbox.replay(status="dead", endpoint="/h") == 0
    assert guard.inbox.replay(status="dead", endpoint="/other") == 1
    assert guard.drain() == 2
    assert counts(guard) == {"succeeded": 3, "discarded": 1, "unhandled": 1}


def test_an_unhandled_event_can_be_replayed_once_it_has_a_handler(guard, endpoint, history):
    assert guard.inbox.replay(status="unhandled") == 0
    handler = script(endpoint)
    assert (guard.inbox.replay(status="unhandled"), guard.drain()) == (1, 1)
    assert [event.payload["id"] for event in handler.events] == ["unhandled"]


def test_bodies_last_7_days_and_keys_45(guard, history, client, clock):
    clock.advance(6.9 * DAY)
    assert guard.inbox.prune() == 0
    clock.advance(38 * DAY)
    guard.inbox.prune()
    assert guard.inbox.get("succeeded").body is None
    assert client.deliver("succeeded", "succeeded").said == (200, "duplicate")
    clock.advance(DAY)
    guard.inbox.prune()
    assert counts(guard) == {"dead": 1, "pending": 1}
    assert all(guard.inbox.get(id).body for id in ("dead", "pending"))
    assert client.deliver("succeeded", "succeeded").said == (200, "handled")


def test_the_worker_prunes_but_leaves_receipts(make_guard, serve, stripe, clock, tmp_path):
    guard, firsts = make_guard(f"sqlite:///{tmp_path}/store.db", retention=timedelta(days=1)), []

    @guard.endpoint("/h", stripe).on("*")
    def pay(event):
        with closing(sqlite3.connect(tmp_path / "store.db")) as connection, connection:
            firsts.append(event.once(connection))

    client = serve(guard)
    client.deliver()
    clock.advance(2 * DAY)
    guard.drain()
    assert guard.inbox.get("evt_1").body is None
    clock.advance(50 * DAY)
    guard.drain()
    assert client.deliver().said == (200, "handled")
    assert firsts == [True, False]


def test_rejections(guard, endpoint, client):
    client.request("/h")
    client.post(b"{}", secret="another")
    client.deliver()
    assert [(each.endpoint, each.status, each.reason) for each in guard.inbox.rejections()] == [
        ("/h", 401, "bad_signature"),
        ("/h", 401, "missing_signature"),
    ]


def test_a_flood_is_counted_and_not_itemised(guard, endpoint, client):
    for _ in range(500):
        client.request("/h")
    rejections = guard.inbox.rejections(1000)
    assert sum(each.count for each in rejections) == 500 > len(rejections)
