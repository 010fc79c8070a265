"""The record of refused requests. It holds no body, and a flood costs the store one small write a second."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from threading import Lock

from webhook_guard.concurrency import BLOCKING, PerProcess, drive, give_way, start_thread
from webhook_guard.errors import STATUSES, Rejected, StoreUnavailable
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.entries import utc
from webhook_guard.log import printable
from webhook_guard.stores import Query, Row
from webhook_guard.stores.commits import Insert
from webhook_guard.stores.protocol import make_key, token

KEPT = 1000
_BOX = "rejections"
_REFUSED = "refused"
_WRITE_EVERY = 1.0
_ITEMISED = 20


@dataclass(slots=True)
class Rejection:
    """In a flood, one of these stands for `count` requests with the same endpoint and reason."""

    endpoint: str
    reason: str
    status: int
    detail: str
    received_at: datetime
    count: int = 1


class _Unwritten:
    def __init__(self) -> None:
        self.lock = Lock()
        self.writing = Lock()
        self.items: list[Rejection] = []
        self.latest: dict[tuple[str, str], Rejection] = {}


class Rejections:
    def __init__(self, engine: Callable[[], Engine]) -> None:
        self._engine = engine
        self._unwritten = PerProcess(_Unwritten)

    def note(self, endpoint: str, rejected: Rejected) -> None:
        engine, unwritten, kind = self._engine(), self._unwritten(), (endpoint, rejected.reason)
        if engine.is_committing:  # Or a flood of forgeries would hold up the genuine events.
            give_way()
        with unwritten.lock:
            if len(unwritten.items) >= _ITEMISED and kind in unwritten.latest:
                unwritten.latest[kind].count += 1
                return
            if not unwritten.items:
                start_thread(self._write_soon, "rejections")
            unwritten.latest[kind] = Rejection(*kind, rejected.status, rejected.detail, utc(engine.stamp(engine.now())))
            unwritten.items.append(unwritten.latest[kind])

    def read(self, limit: int, endpoint: str | None, reason: str | None) -> list[Rejection]:
        self.write()
        query = Query(_BOX, [_REFUSED], endpoint and printable(endpoint), reason and printable(reason), limit=limit)
        found = []
        for row in self._engine().store.find(query):
            detail, count = json.loads(row.doc)
            found.append(Rejection(row.queue, row.type, STATUSES[row.type], detail, utc(row.at), count))
        return found

    def write(self) -> None:
        unwritten, engine = self._unwritten(), self._engine()
        with unwritten.writing:
            with unwritten.lock:
                items, unwritten.items, unwritten.latest = unwritten.items, [], {}
            if not items:
                return
            drive(engine.open(BLOCKING))
            engine.commit([Insert(_row(item)) for item in items]).result()
            if engine.store.count(_BOX, _REFUSED, (0, 1e18))[0] > KEPT:
                engine.store.prune(engine.store.find(Query(_BOX, [_REFUSED], limit=2 * KEPT))[KEPT:], keep_keys=False)

    def _write_soon(self) -> None:
        time.sleep(_WRITE_EVERY)
        with suppress(StoreUnavailable):  # Each is in the log already.
            self.write()


def _row(item: Rejection) -> Row:
    doc, at = json.dumps((printable(item.detail, 500), item.count)), item.received_at.timestamp()
    return Row(make_key(None, None), _BOX, item.endpoint, item.reason, None, at, None, _REFUSED, None, doc, token())
