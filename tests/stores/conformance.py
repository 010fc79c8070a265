"""What every store must do. To check your own:

class TestMyStore(StoreContract):
    @pytest.fixture
    def store(self):
        return MyStore(...)  # Empty.
"""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test
from msgspec.structs import replace

from tests.jobs.rig import endpoint_of, post
from tests.stores.model import GuardMachine
from webhook_guard import RetryPolicy, Store, WebhookGuard
from webhook_guard.stores import Body, Query, Row
from webhook_guard.stores.protocol import token

FOREVER = (-1e300, 1e300)
_random = random.Random(0)
AWKWARD_TEXT = {
    "nul": "a\0b",
    "surrogate": "cut \ud83d",
    "quotes": "'\"; -- %s ? $1 \\",
    "separator": "a~b",
    "long": _random.randbytes(20_000).hex(),
    "wide": "".join(chr(_random.randrange(0x20000, 0x2A000)) for _ in range(3000)),
    "unprintable": "".join(chr(_random.randrange(0xF0000, 0xFFFFD)) for _ in range(3000)),
}


def row(key, **fields):
    return replace(Row(key, "box", "queue", "type", None, 1.0, None, "pending", None, "{}", token()), **fields)


def insert(store, *rows, bodies=()):
    assert store.write(rows, [], {body.id: body for body in bodies}) == {}
    return list(rows)


def take(row):
    return row.changed("running", 1e9, row.doc)


def at_once(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


class StoreContract:
    def test_an_empty_store(self, store):
        assert isinstance(store, Store)
        store.open()
        assert store.get([]) == store.get(["a"]) == store.bodies([]) == store.bodies(["a"]) == []
        assert store.named("box", "a") == store.find(Query("box", ["pending"])) == []
        assert store.write([], [], {}) == store.waiting("box") == {}
        assert not store.claim("box", {"queue": 1}, 1.0, take)
        assert store.count("box", "pending", FOREVER) == [0]
        assert store.prune([], True) == store.prune([row("a")], False) == 0
        assert store.skew() == pytest.approx(0, abs=60)

    @pytest.mark.parametrize("data", [b"", bytes(range(256)), bytes(range(256)) * 4000], ids=len)
    def test_rows_and_bodies_come_back_exactly_after_a_close(self, store, data):
        body = Body("body", '{"é": 1}', data)
        full = row("a", alias="é", type="", at=1_800_000_000.1234567, due=0.1 + 0.2, body="body", doc="\U0001f600\n")
        rows = insert(store, full, row("b", due=0.0), row("c"), bodies=[body])
        store.close()
        assert sorted(store.get(["a", "b", "c", "absent"])) == rows
        assert store.bodies(["body", "absent"]) == [body]

    def test_a_taken_key_is_refused_with_its_body(self, store):
        [first] = insert(store, row("a"))
        refused = store.write([row("a", body="body"), other := row("b")], [], {"body": Body("body", "", b"x")})
        assert refused == {"a": first}
        assert sorted(store.get(["a", "b"])) == [first, other]
        assert store.bodies(["body"]) == []

    def test_an_update_needs_the_current_version(self, store):
        a, b, absent = *insert(store, row("a"), row("b")), row("c")
        updates = [(new := take(a), a.version), (take(b), "stale"), (take(absent), absent.version)]
        assert store.write([], updates, {}) == {"b": b, "c": None}
        assert sorted(store.get(["a", "b", "c"])) == [new, b]
        assert store.find(Query("box", ["pending"])) == [b]
        assert store.find(Query("box", ["running"])) == [new]

    def test_thousands_of_rows_at_a_time(self, store):
        bodies = [Body(f"b{n}", "", b"x") for n in range(2500)]
        rows = [row(f"k{n}", body=f"b{n}", queue=f"q{n % 250}", due=1.0) for n in range(2500)]
        insert(store, *rows, bodies=bodies)
        assert len(store.claim("box", dict.fromkeys(store.waiting("box"), 10), 1.0, take)) == 2500
        assert sorted(store.bodies([body.id for body in bodies])) == sorted(bodies)
        assert store.prune(store.get([row.key for row in rows]), False) == 2500
        assert store.waiting("box") == {}

    def test_a_claim_takes_each_queues_earliest_due_rows(self, store):
        insert(store, *(row(f"{queue}{due}", queue=queue, due=float(due)) for queue in "abc" for due in (3, 1, 4, 2)))
        insert(store, row("never", queue="a"), row("elsewhere", box="other", queue="a", due=0.0))
        assert set(store.claim("box", {"a": 2, "b": 9}, 3.0, take)) == {"a1", "a2", "b1", "b2", "b3"}
        assert store.waiting("box") == {"a": 3, "b": 4, "c": 1}
        assert store.count("box", "running", FOREVER) == [5]

    def test_waiting_follows_updates(self, store):
        [current] = insert(store, row("a"))
        for due in (5.0, 9.0, 2.0, None):
            old, current = current, current.changed("pending", due, "{}")
            store.write([], [(current, old.version)], {})
            assert store.waiting("box") == ({"queue": due} if due else {})

    def test_a_claim_that_fails_loses_nothing(self, store):
        rows = insert(store, row("a", due=1.0))
        with pytest.raises(ZeroDivisionError):
            store.claim("box", {"queue": 1}, 1.0, lambda row: 1 / 0)
        assert store.get(["a"]) == rows
        assert set(store.claim("box", {"queue": 1}, 60.0, take)) == {"a"}

    def test_racing_claims_never_share_a_row(self, store):
        rows = insert(store, *(row(f"k{n:03}", due=1.0) for n in range(200)))

        def claim_all(_):
            keys = []
            while claimed := store.claim("box", {"queue": 7}, 1.0, take):
                keys += claimed
            return keys

        assert sorted(key for keys in at_once(claim_all, range(4)) for key in keys) == [row.key for row in rows]

    def test_batches_in_opposite_orders_do_not_deadlock_and_each_row_has_one_winner(self, store):
        for turn in range(3):
            keys = [f"k{turn}-{n}" for n in range(250)]
            orders = [keys, keys[::-1]] * 2
            inserts = [list(map(row, order)) for order in orders]
            refusals = at_once(lambda rows: store.write(rows, [], {}), inserts)
            assert sum(len(keys) - len(refused) for refused in refusals) == len(keys)

            held = {row.key: row for row in store.get(keys)}
            assert all(held[key] == row for refused in refusals for key, row in refused.items())
            updates = [[(take(held[key]), held[key].version) for key in order] for order in orders]
            refusals = at_once(lambda changes: store.write([], changes, {}), updates)
            assert sum(len(keys) - len(refused) for refused in refusals) == len(keys)

    def test_rows_are_found_by_name_or_alias(self, store):
        wanted = insert(store, row("a_~1"), row("a_~2"), row("event~3", alias="a_"))
        insert(store, row("ab~1"), row("A_~1"), row("a_b~1"), row("a_~4", box="other"), row("event~5", alias="a_b"))
        assert sorted(store.named("box", "a_")) == wanted

    @pytest.mark.parametrize("filters", [{}, {"queue": "a"}, {"type": "a"}, {"type": ""}, {"queue": "*", "since": 2.0}])
    def test_pages_are_newest_first_and_complete_despite_ties(self, store, filters):
        pick = random.Random(1).choice
        choices = {"at": [1.0, 2.0, 2.5], "status": "xyz", "queue": ["a", "aa", "*"], "type": ["a", "ba", ""]}
        rows = insert(store, *(row(f"k{n}", **{name: pick(of) for name, of in choices.items()}) for n in range(150)))
        insert(store, row("elsewhere", box="other", status="x"))
        query, found = Query("box", ["x", "y"], limit=7, **filters), []
        while page := store.find(query):
            assert len(page) <= 7
            found += page
            query = query._replace(before=(page[-1].at, page[-1].key))
        assert found == [
            row
            for row in sorted(rows, key=lambda row: (row.at, row.key), reverse=True)
            if row.status != "z" and row.at >= filters.get("since", 0)
            if query.queue in (None, row.queue) and query.type in (None, row.type)
        ]

    def test_a_count_includes_its_start_but_not_its_end(self, store):
        insert(store, *(row(f"k{n}", at=at) for n, at in enumerate([0.5, 1.0, 1.5, 2.0, 4.0])), row("x", status="dead"))
        assert store.count("box", "pending", [1.0, 2.0, 3.0, 4.0]) == [2, 1, 0]

    @pytest.mark.parametrize("keep_keys", [True, False])
    def test_a_body_goes_with_its_last_row(self, store, keep_keys):
        body = Body("body", "", b"x")
        a, b = insert(store, row("a~1", body="body"), row("b~1", body="body"), bodies=[body])
        [c] = insert(store, row("c~1", body="body"), bodies=[body])
        assert store.prune([a, b], keep_keys) == 2
        assert store.prune([a, b], keep_keys) == 0
        assert store.bodies(["body"]) == [body]
        assert store.prune([c], keep_keys) == 1
        assert store.bodies(["body"]) == store.find(Query("box", ["pending"])) == []
        assert [(row.status, row.body) for row in store.named("box", "a")] == [("pruned", None)] * keep_keys
        assert store.prune(store.find(Query("box", ["pruned"])), False) == 3 * keep_keys

    def test_a_row_that_changed_is_not_pruned(self, store):
        [old] = insert(store, row("a"))
        store.write([], [(new := take(old), old.version)], {})
        assert store.prune([old], False) == 0
        assert store.get(["a"]) == [new]

    @pytest.mark.parametrize("text", AWKWARD_TEXT.values(), ids=AWKWARD_TEXT)
    def test_any_text_may_be_an_id_a_type_or_an_error(self, store, text, caplog):
        caplog.set_level("CRITICAL", "webhook_guard")  # pytest-xdist cannot carry half of a surrogate pair.
        guard, seen = WebhookGuard(store, worker=False, retry=RetryPolicy([])), []

        @endpoint_of(guard, background=True).on("*")
        def fail(event):
            seen.append((event.id, event.type))
            raise ValueError(text)

        assert [post(guard, id, text)[1] for id in (text, text, text + "x")] == ["queued", "duplicate", "queued"]
        assert guard.drain() == 2
        assert sorted(seen) == [(text, text), (text + "x", text)]
        assert guard.inbox.get(text).status == "dead"
        assert len(guard.inbox.list(type=text)) == 2

    def test_the_guard_agrees_with_a_simple_model(self, store):
        run_state_machine_as_test(
            lambda: GuardMachine(store),
            settings=settings(max_examples=settings().max_examples // 4, stateful_step_count=40),
        )
