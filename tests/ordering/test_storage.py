"""What order and limits cost in rows, what they leave behind, and what happens when their rows are damaged."""

import sqlite3
from collections import Counter
from contextlib import closing, contextmanager

import pytest

from tests.jobs.rig import Faulty
from tests.ordering.support import DAY, LEASE
from webhook_guard import Limit
from webhook_guard.stores import open_store


class Counted(Faulty):
    """Counts the calls that read rows by key, the rows that are read or written, and the bytes written."""

    def __init__(self):
        super().__init__(open_store("memory://"))
        self.cost = Counter()
        self.faults = {"get": self._get, "write": self._write, "transaction": self._transaction}

    def _get(self, real, keys):
        self.cost.update(
            reads=1, rows=len(keys), rosters=sum(key.startswith(("releases:", "keyring:")) for key in keys)
        )
        return real(keys)

    def _due(self, real, *arguments):
        self.cost.update(reads=1, rows=len(rows := real(*arguments)))
        return rows

    def _write(self, real, changes, *rest):
        self.cost.update(probes=sum((new or old).key == "health" for old, new in changes))
        self.cost.update(rows=len(changes), bytes=sum(len(new.doc) for _, new in changes if new))
        return real(changes, *rest)

    @contextmanager
    def _transaction(self, real, *arguments):
        with real(*arguments) as transaction:
            get, write = transaction.get, transaction.write

            class Counting:
                due = staticmethod(lambda *arguments: self._due(transaction.due, *arguments))
                get = staticmethod(lambda keys: self._get(get, keys))
                write = staticmethod(lambda *arguments: self._write(write, *arguments))

            self.cost.update(transactions=1)
            yield Counting


@pytest.mark.parametrize("keys", ["one", "many"])
@pytest.mark.parametrize(
    "settings",
    [{"serial": "key"}, {"latest": "key"}, {"latest": "key", "version": "v"}, {"limit": Limit(2, key="key")}],
    ids=["serial", "latest", "equal versions", "limit"],
)
def test_a_jobs_cost_grows_with_neither_the_line_nor_the_keys(new_app, settings, keys):
    def cost_of_each(count):
        store = Counted()
        app = new_app(store).handler(**settings)
        for number in range(count):
            app.post(f"e{number:04}", key=number if keys == "many" else "a", v=1)
        app.drain()
        assert app.inbox.count(status="pending") == 0
        return store.cost["rows"] / count, store.cost["bytes"] / count

    sizes = (200, 800) if "version" in settings and keys == "one" else (30, 300)  # The last 100 equals are listed.
    for few, many in zip(*map(cost_of_each, sizes), strict=True):
        assert many < few * 1.5


@pytest.mark.parametrize(
    "settings",
    [{"limit": Limit(rate=1000, per=3600)}, {"limit": Limit(rate=1, per=0.25)}, {"latest": "key", "version": "v"}],
    ids=["a high rate", "a low rate", "equal versions"],
)
def test_a_gate_does_not_grow_with_the_jobs_that_have_passed_it(new_app, settings):
    def bytes_of_each(count):
        store = Counted()
        app = new_app(store).handler(**settings)
        for number in range(count):
            app.post(f"a{number:04}", v=1)
            app.drain(0.5)
        return store.cost["bytes"] / count

    assert bytes_of_each(100) < bytes_of_each(10) * 1.5


def test_a_long_gap_in_a_line_is_crossed_in_a_few_reads(new_app):
    store = Counted()
    app = new_app(store).handler(latest="key")
    app.post("a0")
    app.crash()
    app.post(*(f"a{number}" for number in range(1, 300)))
    store.cost.clear()
    assert app.drain(LEASE + 1) == ["a299"]
    assert store.cost["reads"] < 30


def test_a_line_whose_waiters_were_all_discarded_is_not_searched(new_app):
    def rows_for_the_holder(waiters):
        store = Counted()
        app = new_app(store).handler(serial="key")
        app.post("a0")
        app.post(*(f"a{number + 1}" for number in range(waiters)), type="unwanted")
        app.inbox.discard(type="unwanted", status="pending")
        store.cost.clear()
        assert app.drain() == ["a0"]
        return store.cost["rows"]

    assert rows_for_the_holder(2) == rows_for_the_holder(40)


def test_a_handler_with_no_rules_touches_only_its_events_row(new_app):
    store = Counted()
    app = new_app(store).handler("ordered", "sent", serial="key").handler("plain", "paid", background=True)
    app.drain()
    store.cost.clear()
    app.post("a1")
    assert app.drain() == ["a1"]
    assert (store.cost["rows"] - store.cost["rosters"] - store.cost["probes"], store.cost["transactions"]) == (2, 0)


@pytest.fixture
def on_file(new_app, tmp_path):
    app = new_app(f"sqlite:///{tmp_path}/store.db")

    def sql(statement):
        with closing(sqlite3.connect(tmp_path / "store.db")) as db, db:
            return db.execute(statement).fetchall()

    app.sql = sql
    return app


def test_nothing_is_left_once_the_retention_has_passed(on_file):
    app = on_file.handler("a", serial="key").handler("b", latest="other").handler("c", limit=Limit(rate=1, key="key"))
    app.post("a1", "a2", "a3", other="x")
    app.inbox.discard("a2")
    for step in 0, 1, 46 * DAY:
        app.drain(step)
    assert app.sql("SELECT key FROM webhook_guard_rows WHERE key LIKE 'gate:%'") == []


def test_a_serial_key_is_forgotten_with_its_last_job(on_file):
    on_file.handler(serial="key", limit=Limit(1)).post("a1", "a2")
    on_file.drain()
    assert on_file.sql("SELECT key FROM webhook_guard_rows WHERE key LIKE 'gate:%'") == []


@pytest.mark.parametrize("damage", ["DELETE FROM webhook_guard_rows", "UPDATE webhook_guard_rows SET doc = '{'"])
def test_a_holder_that_is_damaged_from_outside_hands_on_within_an_hour_though_its_line_is_busy(on_file, damage):
    app = on_file.handler(serial="key")
    app.post("a1", "a2", "a3")
    app.sql(f"{damage} WHERE key LIKE 'a1~%' OR key LIKE 'a2~%'")
    app.clock.advance(3000)
    app.post("a4")
    app.clock.advance(601)
    app.inbox.prune()
    assert app.drain() == ["a3", "a4"]


def test_a_holder_that_is_deleted_from_outside_and_sent_again_does_not_wait_for_itself(on_file):
    app = on_file.handler(serial="key")
    app.post("a1", "a2")
    app.sql("DELETE FROM webhook_guard_rows WHERE key LIKE 'a1~%'")
    app.post("a1")
    app.clock.advance(3601)
    app.inbox.prune()
    assert app.drain() == ["a2", "a1"]


def test_a_newer_event_is_recorded_though_the_older_was_deleted_from_outside(on_file):
    app = on_file.handler(latest="key")
    app.post("a1")
    app.sql("DELETE FROM webhook_guard_rows WHERE key LIKE 'a1~%'")
    app.post("a2")
    app.clock.advance(3601)
    app.inbox.prune()
    assert app.drain() == ["a2"]


def test_the_hourly_check_leaves_a_sound_holder_alone(on_file):
    on_file.handler(serial="key").post("a1", "a2")
    on_file.clock.advance(3601)
    on_file.inbox.prune()
    assert on_file.job("a2").next_attempt_at is None


def test_tickets_that_are_deleted_from_outside_do_not_close_the_line(on_file):
    app = on_file.handler(serial="key")
    app.post("a1", "a2", "a3")
    app.sql("DELETE FROM webhook_guard_rows WHERE kind = 'ticket'")
    assert app.drain() == ["a1"]
    assert app.inbox.replay(status="pending") == 2
    assert app.drain() == ["a2", "a3"]


@pytest.mark.parametrize("kind", ["ticket", "inbox-gate"])
def test_a_damaged_line_takes_new_events_and_a_replay_restores_its_waiters(on_file, caplog, kind):
    app = on_file.handler(serial="key")
    app.post("a1", "a2", "a3")
    app.sql(f"UPDATE webhook_guard_rows SET doc = '{{' WHERE kind = '{kind}'")
    assert app.drain() == ["a1"]
    assert "replay the pending jobs" in caplog.text
    app.post("a4", "a5", "a6")
    assert app.inbox.replay(status="pending") == 5
    assert sorted(app.drain()) == ["a2", "a3", "a4", "a5", "a6"]
    assert app.sql("SELECT key FROM webhook_guard_rows WHERE key LIKE 'gate:%'") == []
