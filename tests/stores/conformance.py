"""What every store must do. To check your own:

class TestMyStore(StoreContract):
    @pytest.fixture
    def store(self):
        return MyStore(...)  # Empty.
"""

import random
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test
from msgspec.structs import replace

from tests.jobs.rig import endpoint_of, post
from tests.stores.model import GuardMachine
from webhook_guard import RetryPolicy, Store, WebhookGuard
from webhook_guard.stores import Body, Query, Row
from webhook_guard.stores.keys import token
from webhook_guard.stores.protocol import Busy, Conflict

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
    return replace(Row(key, "kind", 1.0, "queue", "type", status="pending", doc="{}", version=token()), **fields)


def insert(store, *rows, bodies=()):
    assert store.write([(None, row) for row in rows], {body.id: body for body in bodies}) == {}
    return list(rows)


def take(row):
    return row.changed("running", row.doc, 1e9)


def count(store, status, edges=FOREVER, **filters):
    return store.count(Query("kind", [status], **filters), edges)


def at_once(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


class StoreContract:
    def test_an_empty_store(self, store):
        assert isinstance(store, Store)
        store.open()
        assert store.get([]) == store.get(["a"]) == store.bodies([]) == store.bodies(["a"]) == []
        assert store.named("kind", "a") == store.find(Query("kind", ["pending"])) == []
        assert store.due("kind", [], 1.0, 1) == store.due("kind", ["", "a"], 1.0, 1) == []
        assert store.write([], {}) == store.lanes("kind", "", 10) == {}
        assert not store.claim("kind", {"a": 1}, 1.0, take)
        assert count(store, "pending") == store.count(Query("kind", []), FOREVER) == [0]
        assert store.write([(row("a"), None)], {}) == {"a": None}
        assert store.skew() == pytest.approx(0, abs=60)

    @pytest.mark.parametrize("data", [b"", bytes(range(256)), bytes(range(256)) * 4000], ids=len)
    def test_rows_and_bodies_come_back_exactly_after_a_close(self, store, data):
        body = Body("body", '{"é": 1}', data, refs=1)
        full = row("a", label="é", type="", at=1_800_000_000.1234567, tenant="ü", body="body", lane="x")
        rows = insert(store, full, row("b", due=0.0), row("c", due=0.1 + 0.2, doc="\U0001f600\n"), bodies=[body])
        store.close()
        assert sorted(store.get(["a", "b", "c", "absent"])) == rows
        assert store.bodies(["body", "absent"]) == store.bodies(["body"], len(data)) == [body]
        assert store.bodies(["body"], len(data) - 1) == []

    def test_a_taken_key_is_refused_with_its_body(self, store):
        [first] = insert(store, row("a"))
        changes = [(None, row("a", body="body")), (None, other := row("b"))]
        assert store.write(changes, {"body": Body("body", "", b"x")}) == {"a": first}
        assert sorted(store.get(["a", "b"])) == [first, other]
        assert store.bodies(["body"]) == []

    @pytest.mark.parametrize("change", [take, lambda row: replace(take(row), tenant="t", type="other")])
    def test_an_update_needs_the_current_version(self, store, change):
        a, b, absent = *insert(store, row("a"), row("b")), row("c")
        changes = [(a, new := change(a)), (replace(b, version="stale"), change(b)), (absent, change(absent))]
        assert store.write(changes, {}) == {"b": b, "c": None}
        assert sorted(store.get(["a", "b", "c"])) == [new, b]
        assert store.find(Query("kind", ["pending"])) == [b]
        assert store.find(Query("kind", ["running"], type=new.type, tenant=new.tenant)) == [new]

    def test_a_row_that_changed_is_not_deleted(self, store):
        [old] = insert(store, row("a"))
        store.write([(old, new := take(old))], {})
        assert store.write([(old, None)], {}) == {"a": new}
        assert store.get(["a"]) == [new]

    def test_thousands_of_rows_at_a_time(self, store):
        bodies = [Body(f"b{n}", "", b"x", refs=1) for n in range(2500)]
        rows = [row(f"k{n}", body=f"b{n}", lane=f"q{n % 250}", due=1.0) for n in range(2500)]
        insert(store, *rows, bodies=bodies)
        assert len(store.claim("kind", dict.fromkeys(store.lanes("kind", "", 1000), 10), 1.0, take)) == 2500
        assert sorted(store.bodies([body.id for body in bodies])) == sorted(bodies)
        assert store.write([(row, None) for row in store.get([row.key for row in rows])], {}) == {}
        assert store.lanes("kind", "", 1000) == {}
        assert store.bodies([body.id for body in bodies]) == []

    def test_a_claim_takes_each_lanes_earliest_due_rows(self, store):
        insert(store, *(row(f"{lane}{due}", lane=lane, due=float(due)) for lane in "abc" for due in (3, 1, 4, 2)))
        insert(store, row("never", lane="a"), row("elsewhere", kind="other", lane="a", due=0.0))
        assert [row.key for row in store.due("kind", ["a", "c"], 3.0, 2)] == ["a1", "a2", "c1", "c2"]
        assert set(store.claim("kind", {"a": 2, "b": 9}, 3.0, take)) == {"a1", "a2", "b1", "b2", "b3"}
        assert store.lanes("kind", "", 10) == {"": 1e9, "a": 3, "b": 4, "c": 1}
        assert count(store, "running") == [5]

    def test_lanes_follow_updates(self, store):
        [current] = insert(store, row("a"))
        for lane, due in ("a", 5.0), ("a", 9.0), ("", 9.0), ("b", 2.0), ("b", None):
            old, current = current, current.changed("pending", "{}", due, lane)
            store.write([(old, current)], {})
            assert store.lanes("kind", "", 10) == ({lane: due} if due else {})

    def test_lanes_come_in_pages_or_one_for_each_prefix(self, store):
        insert(store, *(row(f"k{lane}", lane=lane, due=1.0) for lane in ["", "a1", "a2", "b1", "b2", "c1"]))
        assert list(store.lanes("kind", "", 3)) == ["", "a1", "a2", "b1"]
        assert list(store.lanes("kind", "b1", 3)) == ["", "b2", "c1"]
        assert list(store.lanes("kind", "", 9, width=1)) == ["", "a1", "b1", "c1"]

    @pytest.mark.parametrize(("kind", "other"), [("inbox", "outbox"), ("outbox", "inbox")])
    def test_the_earliest_due_of_all_lanes_follows_every_change(self, store, kind, other):
        insert(store, row("never", kind=kind, lane="a"), row("elsewhere", kind=other, lane="a", due=0.0))
        assert store.earliest(kind) is None
        places = {"a1": ("a", 7.0), "a2": ("a", 8.0), "b": ("b", 0.1 + 0.2), "later": ("", 9.0)}
        a1, a2, b, later = insert(store, *(row(k, kind=kind, lane=at[0], due=at[1]) for k, at in places.items()))
        assert store.earliest(kind) == 0.1 + 0.2
        for change, earliest in [
            ((b, b.changed("succeeded", "{}")), 7.0),
            ((a1, None), 8.0),
            ((later, sooner := later.changed("pending", "{}", 2.0)), 2.0),
            ((sooner, None), 8.0),
        ]:
            assert store.write([change], {}) == {}
            assert store.earliest(kind) == earliest
        assert set(store.claim(kind, {"a": 1}, 8.0, take)) == {a2.key}
        assert (store.earliest(kind), store.earliest(other)) == (1e9, 0.0)

    def test_a_claim_that_fails_loses_nothing(self, store):
        rows = insert(store, row("a", lane="a", due=1.0))
        with pytest.raises(ZeroDivisionError):
            store.claim("kind", {"a": 1}, 1.0, lambda row: 1 / 0)
        assert store.get(["a"]) == rows
        assert set(store.claim("kind", {"a": 1}, 60.0, take)) == {"a"}

    def test_racing_claims_never_share_a_row(self, store):
        rows = insert(store, *(row(f"k{n:03}", lane="a", due=1.0) for n in range(200)))

        def claim_all(_):
            keys = []
            while claimed := store.claim("kind", {"a": 7}, 1.0, take):
                keys += claimed
            return keys

        assert sorted(key for keys in at_once(claim_all, range(4)) for key in keys) == [row.key for row in rows]

    def test_batches_in_opposite_orders_do_not_deadlock_and_each_row_has_one_winner(self, store):
        def race(change):
            held = {row.key: row for row in store.get(keys)}
            batches = [[(held.get(key), change(key)) for key in order] for order in [keys, keys[::-1]] * 2]
            refusals = at_once(lambda changes: store.write(changes, {}), batches)
            assert sum(len(keys) - len(refused) for refused in refusals) == len(keys)
            held = {row.key: row for row in store.get(keys)}
            assert all(held[key] == row for refused in refusals for key, row in refused.items())

        for turn in range(2):
            keys = [f"k{turn}-{n}" for n in range(250)]
            race(row)
            race(lambda key: take(row(key)))
            race(lambda key: row(key, type="other"))

    def test_a_transaction_writes_everything_or_nothing(self, store):
        a, b = insert(store, row("a"), row("b"))
        changes, bodies = [(a, take(a)), (None, row("c", body="body"))], {"body": Body("body", "", b"x")}
        with pytest.raises(Conflict), store.transaction(["lock"]) as transaction:
            transaction.write([*changes, (replace(b, version="stale"), None)], bodies)
        assert (sorted(store.get(["a", "b", "c"])), store.bodies(["body"])) == ([a, b], [])
        with store.transaction(["lock"]) as transaction:
            assert transaction.get(["b", "c"]) == [b]
            transaction.write([*changes, (b, None)], bodies)
        assert sorted(store.get(["a", "b", "c"])) == [new for _, new in changes]

    def test_a_transaction_reads_each_lanes_earliest_due_rows(self, store):
        numbers = [1_800_000_000_000_000 + n for n in (3, 1, 4, 2)]  # As large and as close as those of tickets.
        insert(store, *(row(f"{lane}{due % 10}", lane=lane, due=due) for lane in "abc" for due in numbers))
        insert(store, row("never", lane="a"), row("elsewhere", kind="other", lane="a", due=0.0))
        with store.transaction(["lock"]) as transaction:
            assert transaction.due("kind", [], 1e300, 1) == transaction.due("kind", ["absent"], 1e300, 1) == []
            assert [row.key for row in transaction.due("kind", ["b"], numbers[0], 9)] == ["b1", "b2", "b3"]
            found = transaction.due("kind", ["a", "c"], 1e300, 2)
            assert [row.key for row in found] == ["a1", "a2", "c1", "c2"]
            transaction.write([(found[0], None)], {})
        assert [row.key for row in store.due("kind", ["a", "b"], 1e300, 1)] == ["a2", "b1"]

    def test_a_held_lock_keeps_others_waiting_or_is_named_in_busy(self, store):
        def enter():
            try:
                with store.transaction(["free", "held"]):
                    return "entered"
            except Busy as busy:
                return set(busy.locks)

        with ThreadPoolExecutor(1) as pool:
            with store.transaction(["held"]):
                wait([second := pool.submit(enter)], timeout=0.6)
                assert not second.done() or second.result() in ({"held"}, set())
            assert second.result() in ("entered", {"held"}, set())
        assert enter() == "entered"  # Neither has left a lock behind.

    def test_a_hurried_write_to_a_row_that_is_held_is_busy_or_refused_and_changes_nothing(self, store):
        def write():
            with suppress(Busy):
                return store.write([(old, take(old))], {}, hurried=True)

        [old] = insert(store, row("a"))
        with ThreadPoolExecutor(1) as pool:
            with store.transaction([]) as transaction:
                transaction.write([(old, new := old.changed("succeeded", "{}"))], {})
                wait([second := pool.submit(write)], timeout=0.6)
            assert second.result() in (None, {"a": new})
        assert store.get(["a"]) == [new]

    def test_racing_transactions_lose_no_update(self, store):
        def add_ten(locks):
            added = 0
            while added < 10:
                with suppress(Busy, Conflict):
                    with store.transaction(locks) as transaction:
                        rows = transaction.get(["a", "b"])
                        transaction.write([(old, old.changed("pending", old.doc + "+")) for old in rows], {})
                    added += 1

        insert(store, row("a", doc=""), row("b", doc=""))
        at_once(add_ten, [["a", "b"], ["b", "a"], ["a"], []])
        assert [row.doc for row in store.get(["a", "b"])] == ["+" * 40] * 2

    def test_rows_are_found_by_name_or_alias(self, store):
        wanted = insert(store, row("a_~1"), row("a_~2"), row("event~3", label="a_"))
        insert(store, row("ab~1"), row("A_~1"), row("a_b~1"), row("a_~4", kind="other"), row("event~5", label="a_b"))
        assert sorted(store.named("kind", "a_")) == wanted

    @pytest.mark.parametrize("oldest_first", [False, True])
    def test_pages_are_in_order_and_complete_despite_ties(self, store, oldest_first):
        pick = random.Random(1).choice
        choices = {"at": [1.0, 2.0, 2.5], "status": "xyz", "queue": ["a", "aa", "*"], "type": ["a", "ba", ""]}
        choices["tenant"] = [None, "t", "tt"]
        rows = insert(store, *(row(f"k{n}", **{name: pick(of) for name, of in choices.items()}) for n in range(150)))
        insert(store, row("elsewhere", kind="other", status="x"))
        rows.sort(key=lambda row: (row.at, row.key), reverse=not oldest_first)
        for filters in {}, {"queue": "a"}, {"type": "a"}, {"type": ""}, {"tenant": "t"}, {"queue": "*", "tenant": "t"}:
            wanted = [row for row in rows if row.status != "z" and all(getattr(row, k) == filters[k] for k in filters)]
            query, found = Query("kind", ["x", "y"], limit=7, oldest_first=oldest_first, **filters), []
            assert store.count(query, FOREVER) == [len(wanted)]
            between = query._replace(after=(2.0, ""), before=(2.5, ""), limit=200)
            assert store.find(between) == [row for row in wanted if row.at == 2.0]
            while page := store.find(query):
                assert len(page) <= 7
                found += page
                query = query.past(page[-1])
            assert found == wanted

    @pytest.mark.parametrize("filters", [{}, {"queue": "queue"}])
    def test_a_count_includes_its_start_but_not_its_end(self, store, filters):
        insert(store, *(row(f"k{n}", at=at) for n, at in enumerate([0.5, 1.0, 1.5, 2.0, 4.0])), row("x", status="dead"))
        assert count(store, "pending", [1.0, 2.0, 3.0, 4.0], **filters) == [2, 1, 0]

    @pytest.mark.parametrize("change", [lambda row: None, lambda row: replace(take(row), body=None)])
    def test_a_body_goes_with_its_last_row(self, store, change):
        body = Body("body", "", b"x", refs=1)
        a, b = insert(store, row("a", body="body"), row("b", body="body"), bodies=[body])
        [c] = insert(store, row("c", body="body"), bodies=[body])
        assert store.write([(a, change(a)), (b, change(b))], {}) == {}
        assert store.write([(a, change(a)), (b, change(b))], {}).keys() == {"a", "b"}
        assert store.bodies(["body"]) == [body]
        assert store.write([(c, change(c))], {}) == {}
        assert store.bodies(["body"]) == store.find(Query("kind", ["pending"])) == []

    def test_a_body_is_replaced_only_if_it_has_not_changed(self, store):
        old, new = Body("body", "old", b"x", refs=1), Body("body", "new", b"y", refs=1)
        insert(store, row("a", body="body"), bodies=[old])
        assert store.replace_body(old, new)
        assert not store.replace_body(old, replace(old, meta="newer"))
        assert store.bodies(["body"]) == [new]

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

    @pytest.mark.slow
    def test_the_guard_agrees_with_a_simple_model(self, store):
        run_state_machine_as_test(
            lambda: GuardMachine(store),
            settings=settings(max_examples=settings().max_examples // 4, stateful_step_count=40),
        )
