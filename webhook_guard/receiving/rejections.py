"""The record of refused requests. It holds no body, and a flood costs the store one small write a second."""

import atexit
import json
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from weakref import WeakSet

from webhook_guard.concurrency import PerProcess, start_thread
from webhook_guard.errors import REFUSALS, Rejected
from webhook_guard.joblog.entries import utc
from webhook_guard.joblog.retention import change_each, delete
from webhook_guard.joblog.selections import ALL_TIME, pages_of
from webhook_guard.jobs.engine import Engine
from webhook_guard.log import printable
from webhook_guard.receiving import runs
from webhook_guard.receiving.runs import Burst, Runs
from webhook_guard.stores import Query, Row
from webhook_guard.stores.edits import Edit, insert, update
from webhook_guard.stores.keys import make_key

KEPT = 1000
_LATEST = Query("rejections", ["refused"])
_TOTALS = Query("rejection-counts", ["refused"], limit=500)
_WRITE_EVERY = 1.0
_ITEMISED = 20
WHAT_TO_CHECK = {
    "missing_signature": "Check that the endpoint has the right provider, and that no proxy drops its headers.",
    "malformed_signature": "Check that the endpoint has the right provider for this sender.",
    "bad_signature": "Check that the secret is the one for this endpoint, and that nothing in front changes the body.",
    "stale_timestamp": "Check this server's clock.",
    "body_too_large": "If the sender is genuine, raise the endpoint's max_body_size.",
    "incomplete_body": "Check the timeouts of the sender and of any proxy.",
    "body_timeout": "Check for a slow network or proxy, or raise the endpoint's body_timeout.",
    "length_required": "Check that the server or the proxy passes on Content-Length.",
    "malformed_payload": "Check the format that the sender is set to use.",
    "method_not_allowed": "This is usually a browser or a crawler. Check that no redirect turns a POST into a GET.",
    "https_required": "Check that the sender's URL is https, and that the app trusts its proxy's forwarded headers.",
    "key_unavailable": "Read the refusal's detail. It says whether your key lookup or the vendor's key server failed.",
    "store_unavailable": "Check the database, its disk and the network to it.",
    "overloaded": "Check for a flood of large requests. A genuine sender tries again.",
}


@dataclass(slots=True)
class Rejection:
    """A refused request. In a flood, one of these stands for `count` requests with the same endpoint and reason.

    params: the path's parameters, if the endpoint's key lookup knew them.
    """

    endpoint: str
    reason: str
    status: int
    detail: str
    received_at: datetime
    count: int = 1
    params: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class RejectionCount:
    """Exactly how many requests an endpoint has refused for one reason, and when. `detail` is that of the last."""

    endpoint: str
    reason: str
    status: int
    count: int
    first_at: datetime
    last_at: datetime
    detail: str


@dataclass(slots=True)
class _Tally:
    """The refusals of one endpoint and reason that are not yet written."""

    first: float
    last: float
    latest: Rejection
    count: int = 0


class _Unwritten:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.writing = threading.Lock()
        self.has_writer = False
        self.items: list[Rejection] = []
        self.tallies: dict[tuple[str, str], _Tally] = {}
        self.runs: dict[str, Runs] = {}  # By endpoint.
        self.refused: set[str] = set()  # The endpoints that have had a run in this process.

    def add(self, endpoint: str, newer: Runs) -> None:
        known = self.runs.setdefault(endpoint, {})
        known |= runs.merged({key: known[key] for key in newer if key in known}, newer)
        if len(known) > 2 * runs.MOST_RUNS:
            self.runs[endpoint] = runs.merged(known, {})


class Rejections:
    """Notes refusals in memory, and writes them to the store of `engine` about a second later."""

    def __init__(self, engine: Callable[[], Engine]) -> None:
        self._engine = engine
        self._unwritten = PerProcess(_Unwritten)

    def note(self, endpoint: str, rejected: Rejected, params: Mapping[str, str], its_runs: runs.Runs) -> None:
        """Count one refusal, and add it to these runs. This never waits for the store."""
        engine, unwritten, kind = self._engine(), self._unwritten(), (endpoint, rejected.reason)
        now = engine.now()
        with unwritten.lock:
            self._start_writer(unwritten)
            if its_runs:
                at = engine.stamp(now)
                for run in its_runs.values():
                    run.add([Burst(at, at, 1)])
                unwritten.add(endpoint, its_runs)
                unwritten.refused.add(endpoint)
            tally = unwritten.tallies.get(kind)
            if tally and len(unwritten.items) >= _ITEMISED:
                tally.latest.count += 1
                if tally.latest.params != params:  # It now stands for several tenants.
                    tally.latest.params = {}
            else:
                moment = utc(engine.stamp(now))
                unwritten.items.append(Rejection(*kind, rejected.status, rejected.detail, moment, 1, dict(params)))
                tally = unwritten.tallies.setdefault(kind, _Tally(now, now, unwritten.items[-1]))
                tally.latest = unwritten.items[-1]
            tally.last, tally.count = now, tally.count + 1

    def note_duplicate(self, endpoint: str, params: Mapping[str, str]) -> None:
        """Note that a request was accepted though it left no row, if that may end a run of refusals."""
        engine, unwritten = self._engine(), self._unwritten()
        if endpoint in unwritten.refused:
            with unwritten.lock:
                self._start_writer(unwritten)
                unwritten.add(endpoint, runs.of(params, "", accepted_at=engine.stamp(engine.now())))
                if not params:
                    unwritten.refused.remove(endpoint)

    def latest(self, limit: int, endpoint: str | None, reason: str | None) -> list[Rejection]:
        """Return the newest refusals."""
        self.write()
        query = _LATEST._replace(queue=endpoint and printable(endpoint), type=reason and printable(reason), limit=limit)
        return [_item(row) for row in self._engine().opened().store.find(query)]

    def counts(self) -> list[RejectionCount]:
        """Return the totals, the most recent first."""
        self.write()
        found = []
        for rows in pages_of(self._engine().opened().store, _TOTALS):
            for row in rows:
                count, first, last, detail = json.loads(row.doc)
                status = REFUSALS.get(row.type, 401)
                found.append(RejectionCount(row.queue, row.type, status, count, utc(first), utc(last), detail))
        return sorted(found, key=lambda each: each.last_at, reverse=True)

    def prune(self, before: float) -> None:
        """Forget the totals that have not grown since `before`."""
        store = self._engine().store
        for rows in pages_of(store, _TOTALS):
            delete(store, [row for row in rows if json.loads(row.doc)[2] < before])

    def forget(self, is_unwanted: Callable[[str, float, Mapping[str, str], str], bool]) -> None:
        """Drop each refusal's parameters and detail if `is_unwanted(endpoint, time, params, detail)`. Totals stay."""

        def item(row: Row) -> Row | None:
            refusal = _item(row)
            return None if is_unwanted(row.queue, row.at, refusal.params, refusal.detail) else row

        def totals(row: Row) -> Row:
            count, first, last, detail = json.loads(row.doc)
            is_kept = not (detail and is_unwanted(row.queue, last, {}, detail))
            return row if is_kept else row.changed(row.status, json.dumps((count, first, last, "")))

        def tenants(row: Row) -> Row:
            return runs.without(row, lambda run: is_unwanted(row.queue, run.last_at, run.params, ""))

        for query, change in (_LATEST, item), (_TOTALS, totals), (runs.ALL, tenants):
            change_each(self._engine(), query, change)

    def write(self) -> None:
        """Write what has been noted. If the store fails, that is kept for the next try."""
        unwritten = self._unwritten()
        with unwritten.writing:
            with unwritten.lock:
                items, tallies, unwritten.items, unwritten.tallies = unwritten.items, unwritten.tallies, [], {}
                all_runs, unwritten.runs = unwritten.runs, {}
            if not (tallies or all_runs):
                return
            edits: list[Edit[Row] | Edit[Row | None]] = [insert(_item_row(item)) for item in items]
            edits += [_add(tally) for tally in tallies.values()]
            edits += [
                update(runs.row_key(name), None, partial(runs.written, name, new)) for name, new in all_runs.items()
            ]
            try:
                engine = self._engine().opened()
                engine.commit(edits).result()  # type: ignore[misc]
            except BaseException:
                self._put_back(unwritten, items, tallies)
                with unwritten.lock:
                    unwritten.runs = {
                        name: runs.merged(all_runs.get(name, {}), unwritten.runs.get(name, {}))
                        for name in {*all_runs, *unwritten.runs}
                    }
                raise
            if engine.store.count(_LATEST, ALL_TIME)[0] > KEPT:
                delete(engine.store, engine.store.find(_LATEST._replace(limit=2 * KEPT))[KEPT:])

    def flush(self) -> None:
        """Write what has been noted, if the store lets us. Each refusal is in the log already."""
        with suppress(Exception):
            self.write()

    def close(self) -> None:
        """Write what has been noted, and give up on what cannot be."""
        self.flush()
        with self._unwritten().lock:
            self._unwritten().items, self._unwritten().tallies, self._unwritten().runs = [], {}, {}

    def _start_writer(self, unwritten: _Unwritten) -> None:
        if not unwritten.has_writer:
            _with_unwritten.add(self)
            start_thread(self._keep_writing, "rejections")
            unwritten.has_writer = True

    def _put_back(self, unwritten: _Unwritten, items: list[Rejection], tallies: dict[tuple[str, str], _Tally]) -> None:
        with unwritten.lock:
            unwritten.items[:0] = items[-KEPT:]
            for kind, tally in tallies.items():
                if (newer := unwritten.tallies.setdefault(kind, tally)) is not tally:
                    newer.first, newer.count = tally.first, newer.count + tally.count

    def _keep_writing(self) -> None:
        """Go on until all is written, however long the store is down."""
        unwritten = self._unwritten()
        while True:
            time.sleep(_WRITE_EVERY)
            self.flush()
            with unwritten.writing, unwritten.lock:
                if not (unwritten.tallies or unwritten.runs):
                    unwritten.has_writer = False
                    return


def _item(row: Row) -> Rejection:
    detail, *rest = json.loads(row.doc)
    return Rejection(row.queue, row.type, REFUSALS.get(row.type, 401), detail, utc(row.at), *rest)


def _item_row(item: Rejection) -> Row:
    row = Row(make_key(None, None), _LATEST.kind, item.received_at.timestamp(), item.endpoint, printable(item.reason))
    return row.changed("refused", json.dumps((printable(item.detail, 500), item.count, item.params)))


def _add(tally: _Tally) -> Edit[Row | None]:
    endpoint, reason = tally.latest.endpoint, printable(tally.latest.reason)
    blank = Row(make_key(None, (_TOTALS.kind, endpoint, reason)), _TOTALS.kind, tally.first, endpoint, reason)
    return update(blank.key, None, partial(_added, tally, blank))


def _added(tally: _Tally, blank: Row, row: Row | None) -> Row:
    count, first, last, _ = json.loads(row.doc) if row else (0, tally.first, tally.last, "")
    totals = (count + tally.count, min(first, tally.first), max(last, tally.last), printable(tally.latest.detail, 500))
    return (row or blank).changed("refused", json.dumps(totals))


_with_unwritten: WeakSet[Rejections] = WeakSet()


@atexit.register
def _flush_all() -> None:
    with suppress(RuntimeError):  # No thread can be started any more.
        for rejections in list(_with_unwritten):
            rejections.flush()
