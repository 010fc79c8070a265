"""The audit trail of one box: listing, replaying and pruning. Every method blocks."""

import builtins
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import TypeAlias

from webhook_guard.concurrency import BLOCKING, drive
from webhook_guard.errors import ConfigError, Duration, positive, seconds
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.entries import Entry, utc
from webhook_guard.jobs.outcomes import DISCARDED, SUCCEEDED
from webhook_guard.jobs.states import DEAD, PENDING, RUNNING, STATUSES, UNHANDLED, Record
from webhook_guard.log import printable
from webhook_guard.stores import Body, Query, Row, Store
from webhook_guard.stores.commits import Edit
from webhook_guard.stores.protocol import NAME_END, PRUNED

# A datetime, Unix time, or a timedelta before now.
Moment: TypeAlias = datetime | timedelta | float
Progress: TypeAlias = Callable[[int], object] | None

DAY = 86_400.0
_PAGE = 500
_ALL_TIME = (-sys.float_info.max, sys.float_info.max)
_REPLAYABLE = (DEAD, PENDING, RUNNING, UNHANDLED)


class Retention:
    """How long a finished event keeps its body, and how long its dedupe key."""

    def __init__(self, bodies: Duration = 7 * DAY, keys: Duration = 45 * DAY) -> None:
        self.bodies = seconds(bodies, "retention", allow_zero=True)
        self.keys = max(seconds(keys, "the retention of keys", allow_zero=True), self.bodies)

    @classmethod
    def of(cls, setting: "Retention | Duration | None") -> "Retention":
        return setting if isinstance(setting, Retention) else cls() if setting is None else cls(setting)


class Ledger:
    def __init__(self, engine: Callable[[], Engine], retention: Retention) -> None:
        self._get_engine = engine
        self.retention = retention

    def list(
        self,
        status: str | None = None,
        type: str | None = None,
        endpoint: str | None = None,
        since: Moment | None = None,
        limit: int = 100,
        *,
        until: Moment | None = None,
        id: str | None = None,
        before: str | None = None,
    ) -> builtins.list[Entry]:
        """The newest entries that match. For the next page, pass the last entry's `ref` as `before`."""
        query = self._query(status, type, endpoint, since, until)._replace(limit=positive(limit, "limit"))
        if before is not None:
            anchor = self._store.get([printable(before, 300)])
            if not anchor:
                return []
            query = query._replace(before=(anchor[0].at, anchor[0].key))
        rows = self._store.find(query) if id is None else self._by_id(id, query)[:limit]
        return [Entry.of(row, Record.read(row)) for row in rows]

    def get(self, id: str) -> Entry | None:
        """The entry with this id or ref, with its body. Raises `ConfigError` if several have the id."""
        rows = self._by_id(id, self._query())
        if len(rows) > 1:
            refs = ", ".join(row.key for row in rows[:5])
            raise ConfigError(f"{len(rows)} entries have this id; name one by its ref: {refs}")
        if not rows:
            return None
        row = rows[0]
        entry = Entry.of(row, Record.read(row))
        for body in self._store.bodies([row.body] if row.body else []):
            entry.body = body.data
            entry._parse = self._open_body(entry, body)
        return entry

    def replay(
        self,
        id: str | None = None,
        *,
        status: str | None = None,
        type: str | None = None,
        endpoint: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        progress: Progress = None,
    ) -> int:
        """Queue the dead, pending and unhandled work of one entry, or of all that match. Returns how many entries.

        Without an id or a status, the dead ones are meant. Succeeded and discarded jobs never run again.
        """
        query = self._query(status or (DEAD if id is None else None), type, endpoint, since, until)
        query = query._replace(statuses=[status for status in query.statuses if status in _REPLAYABLE])
        engine, replayed = self._engine, 0
        for rows in self._pages(query) if id is None else [self._by_id(id, query)]:
            edits = [_Replay(row, engine) for row in rows]
            engine.commit(edits).result()
            engine.wake()
            replayed += sum(edit.changed for edit in edits)
            if progress:
                progress(replayed)
        return replayed

    def counts(self) -> dict[str, int]:
        """How many entries have each status."""
        return {status: self._store.count(self._box, status, _ALL_TIME)[0] for status in STATUSES}

    def history(self, span: Duration = DAY, buckets: int = 24) -> builtins.list[tuple[datetime, dict[str, int]]]:
        """The start of each recent period, oldest first, and the present status of what arrived in it."""
        width = seconds(span, "span") / positive(buckets, "buckets")
        end = (self._engine.now() // width + 1) * width
        edges = [end - width * n for n in range(buckets, -1, -1)]
        counts = {status: self._store.count(self._box, status, edges) for status in STATUSES}
        return [(utc(edges[n]), {status: counts[status][n] for status in STATUSES}) for n in range(buckets)]

    def backlog(self) -> tuple[int, float]:
        """How many entries are pending, and for how many seconds the most overdue job has been due."""
        now = self._engine.now()
        [pending] = self._store.count(self._box, PENDING, _ALL_TIME)
        return pending, now - min([now, *self._store.waiting(self._box).values()])

    def prune(self, *, progress: Progress = None) -> int:
        """Drop the bodies and keys that are past their retention. Returns how many entries lost either."""
        now, pruned = self._engine.now(), 0
        for statuses, age, keep_keys in (
            ((SUCCEEDED, DISCARDED, PRUNED), self.retention.keys, False),
            ((SUCCEEDED, DISCARDED), self.retention.bodies, True),
            ((UNHANDLED,), self.retention.bodies, False),  # Nothing ran, so there is no duplicate to prevent.
        ):
            for rows in self._pages(Query(self._box, statuses, before=(now - age, ""))):
                pruned += self._store.prune([row for row in rows if _last_active(row) < now - age], keep_keys)
                if progress:
                    progress(pruned)
        return pruned

    @property
    def _engine(self) -> Engine:
        engine = self._get_engine()
        drive(engine.open(BLOCKING))
        return engine

    @property
    def _store(self) -> Store:
        return self._engine.store

    @property
    def _box(self) -> str:
        return self._get_engine().work.box

    def _open_body(self, entry: Entry, body: Body) -> Callable[[], object]:
        """Fill in what was stored beside the body, and return the way to parse it."""
        return lambda: json.loads(body.data)

    def _query(
        self,
        status: str | None = None,
        type: str | None = None,
        queue: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> Query:
        if status is not None and status.strip().lower() not in STATUSES:
            raise ConfigError(f"status must be one of {', '.join(STATUSES)}, not {status!r}")
        return Query(
            self._box,
            STATUSES if status is None else [status.strip().lower()],
            queue and printable(queue),
            type and printable(type),
            None if since is None else self._unix_time(since),
            None if until is None else (self._unix_time(until), ""),
        )

    def _unix_time(self, moment: Moment) -> float:
        if isinstance(moment, timedelta):
            return self._engine.now() - moment.total_seconds()
        return moment.timestamp() if isinstance(moment, datetime) else float(moment)

    def _by_id(self, id: str, query: Query) -> builtins.list[Row]:
        name = printable(str(id), 300)
        rows = self._store.get([name]) if NAME_END in name else []
        rows = rows or self._store.named(query.box, printable(str(id)))
        matches = [row for row in rows if _matches(row, query) and str(id) in (row.key, Record.read(row).id)]
        return sorted(matches, key=lambda row: (row.at, row.key), reverse=True)

    def _pages(self, query: Query) -> Iterator[Sequence[Row]]:
        while rows := self._store.find(query._replace(limit=_PAGE)):
            yield rows
            query = query._replace(before=(rows[-1].at, rows[-1].key))


class _Replay(Edit):
    __slots__ = ("_engine", "changed")

    def __init__(self, row: Row, engine: Engine) -> None:
        super().__init__(row.key, row)
        self._engine = engine
        self.changed = False

    def apply(self, row: Row | None) -> Row | None:
        self.changed = False
        if row is None:
            return None
        work, now, record = self._engine.work, self._engine.now(), Record.read(row)
        if not record.jobs and not work.accepts(row.queue):
            self.changed = True
            return row.changed(PENDING, now, row.doc)  # A worker that has the endpoint will plan its jobs.
        record.jobs = record.jobs or work.plan(row.queue, record.type, now)
        self.changed = sum(job.replay(now) for job in record.jobs) > 0
        return record.written_to(row) if self.changed else row


def _matches(row: Row, query: Query) -> bool:
    return (
        row.box == query.box
        and row.status in query.statuses
        and query.queue in (None, row.queue)
        and query.type in (None, row.type)
        and (query.since is None or row.at >= query.since)
        and (query.before is None or (row.at, row.key) < query.before)
    )


def _last_active(row: Row) -> float:
    return max([row.at, *(job.log[-1].started for job in Record.read(row).jobs if job.log)])
