"""`Event.once`: an effect and its receipt commit together, in the user's own database."""

import asyncio
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import psycopg
import pytest
import sqlalchemy
from werkzeug.test import Client
from werkzeug.wrappers import Response

from tests.connections import KINDS, Rollback, django_defaults, query, transaction  # noqa: F401
from webhook_guard import ConfigError, Event, WebhookGuard, WSGIMiddleware, providers

every_kind = pytest.mark.parametrize(("store_url", "kind"), KINDS, indirect=["store_url"])
on_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("store_url", ["postgres"], indirect=True)
EVENT = Event("evt_1", "paid", {})


@pytest.fixture
def url(store_url):
    query(store_url, "CREATE TABLE payments (event TEXT)")
    return store_url


def pay(url, kind, id, before_commit=lambda: None):
    event = Event(id, "paid", {})
    with transaction(url, kind) as db:
        if is_first := db.call(event.once, event.aonce):
            db.execute(f"INSERT INTO payments VALUES ('{id}')")
        before_commit()
    return is_first


def fail():
    raise Rollback


def payments(url):
    return query(url, "SELECT event FROM payments ORDER BY event")


@every_kind
def test_a_receipt_commits_and_rolls_back_with_its_effect(url, kind):
    for id in "ab":  # The first rollback may take the new table with it.
        assert pay(url, kind, id, fail) is True
        assert id not in payments(url)
        assert pay(url, kind, id) is True
        assert pay(url, kind, id) is False
    assert payments(url) == ["a", "b"]


@every_kind
def test_racers_create_the_table_once_and_duplicates_take_effect_once(url, kind):
    start = threading.Barrier(4)

    def race(id):
        start.wait()
        return pay(url, kind, id)

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(race, "aabc")) == 3
        assert sum(pool.map(race, "dddd")) == 1
    assert payments(url) == list("abcd")


@every_kind
@pytest.mark.parametrize("first_commits", [True, False])
def test_a_duplicate_waits_to_see_how_the_first_ends(url, kind, first_commits):
    pay(url, kind, "a")
    duplicates = []

    def meet_a_duplicate():
        duplicates.append(pool.submit(pay, url, kind, "b"))
        assert not wait(duplicates, 0.1).done, duplicates[0].exception()
        if not first_commits:
            fail()

    with ThreadPoolExecutor(1) as pool:
        assert pay(url, kind, "b", meet_a_duplicate)
    assert duplicates[0].result() is not first_commits
    assert payments(url) == ["a", "b"]


@every_kind
def test_a_connection_that_commits_each_statement_is_refused(url, kind):
    with transaction(url, kind, autocommit=True) as db, pytest.raises(ConfigError, match="atomic"):
        db.call(EVENT.once, EVENT.aonce)
    assert pay(url, kind, EVENT.id)


@every_kind
def test_the_wrong_one_of_once_and_aonce_is_refused(url, kind):
    with transaction(url, kind) as db, pytest.raises(ConfigError, match="async"):
        EVENT.once(db.connection) if db.is_async else asyncio.run(EVENT.aonce(db.connection))


@pytest.mark.parametrize("other", [None, "sqlite:///app.db", sqlalchemy.create_engine("sqlite://")])
def test_what_is_not_a_connection_is_refused(other):
    with pytest.raises(ConfigError, match="expected a sqlite3"):
        EVENT.once(other)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="sqlite3 gained `autocommit` in 3.12")
def test_the_autocommit_attribute_of_sqlite3():
    with closing(sqlite3.connect(":memory:", autocommit=True)) as db:
        with pytest.raises(ConfigError, match="atomic"):
            EVENT.once(db)
        db.autocommit = False
        assert EVENT.once(db)


@on_sqlite
@pytest.mark.parametrize("mode", ["FULL", "INCREMENTAL"])
@pytest.mark.parametrize("kind", ["sqlite3", "sqlite3-begin", "django", "sqlalchemy-session", "aiosqlite-session"])
def test_a_sqlite_file_that_vacuums_itself(url, mode, kind):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
        db.executescript(f"PRAGMA auto_vacuum = {mode}; VACUUM; CREATE TABLE t AS SELECT zeroblob(99999); DROP TABLE t")
    assert [pay(url, kind, id) for id in "aab"] == [True, False, True]
    assert payments(url) == ["a", "b"]


@on_postgres
def test_a_psycopg_pipeline_is_refused_and_not_taken_for_a_duplicate(url):
    async def main():
        async with await psycopg.AsyncConnection.connect(url) as db, db.pipeline():
            await EVENT.aonce(db)

    with psycopg.connect(url) as db, db.pipeline(), pytest.raises(ConfigError, match="pipeline"):
        EVENT.once(db)
    with pytest.raises(ConfigError, match="pipeline"):
        asyncio.run(main())
    with (
        pytest.raises(ConfigError, match="pipeline"),
        transaction(url, "django") as django,
        django.connection.connection.pipeline(),
    ):
        EVENT.once(django.connection)
    assert pay(url, "psycopg", EVENT.id)


@on_postgres
def test_a_snapshot_older_than_the_table(url):
    with psycopg.connect(url) as db:
        db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        db.execute("SELECT 1")
        pay(url, "psycopg", "a")
        assert EVENT.once(db)


@on_postgres
def test_a_role_that_may_not_create_tables_uses_one_that_exists(url):
    pay(url, "psycopg", "a")
    with psycopg.connect(url) as db:
        db.execute("CREATE ROLE app; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        db.execute("GRANT SELECT, INSERT ON webhook_guard_receipts TO app; SET LOCAL ROLE app")
        assert EVENT.once(db)
        db.rollback()


@on_sqlite
@pytest.mark.parametrize("store", ["memory://", None])
def test_each_handler_takes_effect_once_though_it_fails_after_its_commit(url, store):
    provider, guard, runs = providers.StandardWebhooks("whsec_" + "a" * 32), WebhookGuard(store, worker=False), []

    def handler(event):
        with transaction(url, "sqlite3") as db:
            if event.once(db.connection):
                db.execute(f"INSERT INTO payments VALUES ('{event.id}')")
        runs.append(event.id)
        if len(runs) == 1:
            raise RuntimeError("after the commit")

    endpoint = guard.endpoint("/hooks", provider)
    endpoint.on("paid", name="charge")(handler)
    endpoint.on("paid", name="ship")(lambda event: handler(event))
    client = Client(WSGIMiddleware(Response(), guard))
    requests = [provider.sign({}, type="paid", id=id) for id in "aab"]
    assert [client.post("/hooks", data=it.body, headers=it.headers).status_code for it in requests] == [500, 200, 200]
    assert payments(url) == list("aabb") and len(runs) > 4
    guard.close()
