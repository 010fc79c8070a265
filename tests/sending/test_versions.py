"""Each subscription gets the body of its own version."""

import asyncio
import sqlite3
from contextlib import closing

import psycopg
import pytest

from webhook_guard import ConfigError
from webhook_guard.service import runtime_of
from webhook_guard.testing import capture


def envelope(message):
    return {"version": message.version, "total": message.data.pop("total", None)}


def received(subscriber):
    return sorted((request.path.rpartition("/")[2], request.json["version"]) for request in subscriber.requests)


@pytest.fixture
def versioned(new_sender):
    return lambda versions="abc", **options: new_sender(**{"versions": list(versions), "envelope": envelope} | options)


def test_each_needed_version_is_made_and_stored_once_and_can_be_erased_or_pruned(
    versioned, new_sender, store_url, subscriber, clock
):
    calls, older = [], new_sender(store=store_url).subscribe(f"{subscriber.url}/older")
    sender = versioned(store=store_url, envelope=lambda message: calls.append(message.version) or envelope(message))
    chosen, default = (
        sender.subscribe(f"{subscriber.url}/chosen", version="a"),
        sender.subscribe(f"{subscriber.url}/new"),
    )
    assert [older.version, sender.subscription(older.id).version, chosen.version, default.version] == [None, *"aac"]

    sender.send("x", {"total": 1}, id="one")
    sender.send("x", {"total": 1}, id="one")
    assert sorted(calls) == ["a", "c"]
    asyncio.run(sender.asend("x", {"total": 1}, id="two"))
    assert sender.drain() == 6
    assert received(subscriber) == sorted([("chosen", "a"), ("new", "c"), ("older", "a")] * 2)
    assert {request.json["total"] for request in subscriber.requests} == {1}

    store = runtime_of(sender).store
    bodies = list({row.body for row in store.get([entry.ref for entry in sender.outbox.list()])})
    assert sorted(body.refs for body in store.bodies(bodies)) == [1, 1, 2, 2]
    assert (sender.outbox.erase("one"), len(store.bodies(bodies))) == (3, 2)
    clock.advance(8 * 86_400)
    sender.outbox.prune()
    assert store.bodies(bodies) == []


@pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)
def test_every_version_commits_or_rolls_back_with_the_transaction(versioned, store_url, subscriber, tmp_path):
    sender, is_file = versioned(store=store_url), store_url.startswith("sqlite")
    for version in "ab":
        sender.subscribe(f"{subscriber.url}/{version}", version=version)
    with closing(
        sqlite3.connect(tmp_path / "store.db") if is_file else psycopg.connect(store_url.partition("?")[0])
    ) as db:
        for end in (db.rollback, db.commit, db.commit):
            db.execute("BEGIN" if is_file else "SELECT 1")
            sender.send("x", {}, id="one", connection=db)
            end()
    assert (sender.drain(), received(subscriber)) == (2, [("a", "a"), ("b", "b")])


def test_nothing_is_stored_if_one_version_cannot_be_made(versioned, subscriber):
    sender = versioned(envelope=lambda message: None if message.version == "b" else {})
    for version in "abc":
        sender.subscribe(subscriber.url, version=version)
    with pytest.raises(ConfigError, match="returned None"):
        sender.send("x", {})
    assert sender.outbox.count() == 0


def test_a_test_has_the_subscriptions_version_and_a_capture_the_newest(versioned, subscriber):
    sender = versioned()
    sender.test(sender.update(sender.subscribe(subscriber.url).id, version="b").id)
    with capture(sender) as sent:
        sender.send("x", {})
    assert received(subscriber) == [("hooks", "b")]
    assert [(each.version, each.body) for each in sent] == [("c", b'{"version":"c","total":null}')]


@pytest.mark.parametrize(("has", "listed", "gets"), [("c", "ab", "b"), ("a", "bc", "b"), ("c", "", None)])
def test_a_version_that_is_not_listed_gets_the_nearest_and_a_warning(versioned, subscriber, caplog, has, listed, gets):
    id, other = versioned().subscribe(subscriber.url, version=has).id, versioned(listed)
    assert other.update(id, version=has, description="kept").version == has
    other.send("x", {})
    assert (other.drain(), received(subscriber)) == (1, [("hooks", gets)])
    assert f"{id} has the version {has}, which this process does not list" in caplog.text


@pytest.mark.parametrize("versions", ["2026-01", ["a", "a"], [1], [" "], {"a"}])
def test_faulty_versions_are_refused(new_sender, versions):
    with pytest.raises(ConfigError, match="versions"):
        new_sender(versions=versions)
