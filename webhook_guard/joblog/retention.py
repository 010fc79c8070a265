"""How long finished work is kept, and pruning what is older. All of this blocks."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from webhook_guard.errors import Duration, seconds
from webhook_guard.joblog.erasure import still_shared, trim_batches
from webhook_guard.joblog.search import Reader
from webhook_guard.joblog.selections import PAGE, pages_of
from webhook_guard.jobs import gates, steps
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.records import PRUNED, UNHANDLED, Record
from webhook_guard.jobs.scheduling import Schedule
from webhook_guard.jobs.states import DISCARDED, SUCCEEDED
from webhook_guard.stores import Query, Row, Store
from webhook_guard.stores.edits import Edit, Rows
from webhook_guard.stores.protocol import Change

DAY = 86_400.0
_AUDIT_AFTER = 3600.0


class Retention:
    """How long a finished event or delivery is kept.

    bodies: for how long it keeps its body, headers, replies and errors.
    keys: for how long it keeps its dedupe key, so that a duplicate does not run. This is never less than `bodies`.
    """

    def __init__(self, bodies: Duration = 7 * DAY, keys: Duration = 45 * DAY) -> None:
        self.bodies = seconds(bodies, "retention", allow_zero=True)
        self.keys = max(seconds(keys, "the retention of keys", allow_zero=True), self.bodies)

    @classmethod
    def of(cls, setting: "Retention | Duration | None") -> "Retention":
        """Read the `retention` setting, where a bare duration is that of bodies."""
        return setting if isinstance(setting, Retention) else cls() if setting is None else cls(setting)


def prune_records(engine: Engine, reader: Reader, retention: Retention, tenant: str | None) -> Iterator[int]:
    """Prune records a page at a time, and yield how many of each page lost their body or their key."""
    now, finished = engine.now(), (SUCCEEDED.value, DISCARDED.value)
    shared: dict[str | None, Row] = {}
    batching = reader.batching_queues()
    for statuses, age, keeps_key in (
        ((*finished, PRUNED), retention.keys, False),
        (finished, retention.bodies, True),
        ((UNHANDLED,), retention.bodies, False),  # Nothing ran, so there is no duplicate to prevent.
    ):
        query = Query(engine.kind, statuses, tenant=tenant, before=(now - age, ""), limit=PAGE)
        for rows in pages_of(engine.store, query):
            old = [record for record in map(Record.read, rows) if _last_active(record) < now - age]
            if pages := steps.page_keys(job for each in old for job in each.jobs):
                delete(engine.store, engine.store.get(pages))
            changes: list[Change] = [(each.row, _bare(each, now) if keeps_key else None) for each in old]
            yield len(changes) - len(engine.store.write(changes, {})) if changes else 0
            shared |= still_shared(engine.store, [each.row for each in old if each.row.queue in batching])
    trim_batches(engine.store, reader, shared.values())  # An unfinished event must not keep its neighbours' payloads.


def prune_gates(engine: Engine, retention: Retention) -> None:
    """Delete the gates that have nothing left to remember, and check those that have not moved for an hour."""
    store, kind, now = engine.store, gates.kind_of_gates(engine.kind), engine.now()
    for lane, until in ((gates.COOLING, now), (gates.REMEMBERING, now - retention.keys)):
        while rows := store.due(kind, [lane], until, PAGE):
            delete(store, rows)

    def audit(rows: Sequence[Row]) -> None:
        engine.commit([Edit(row.key, partial(_audit, row.key, engine.kind), row, [row.key]) for row in rows]).result()

    while rows := store.due(kind, [gates.BUSY], now - _AUDIT_AFTER, PAGE):
        audit(rows)
    blocked = store.due(kind, [gates.BLOCKED, gates.FAILING], now - _AUDIT_AFTER, PAGE)
    if rows := [row for row in blocked if (gates.Gate.read(row).audited or 0.0) <= now - _AUDIT_AFTER]:
        audit(rows)


def delete(store: Store, rows: Sequence[Row]) -> None:
    """Delete those of these rows that have not changed since they were read."""
    if rows:
        store.write([(row, None) for row in rows], {})


def _audit(gate: str, kind: str, rows: Rows) -> None:
    schedule = Schedule(rows, kind)
    schedule.audit(gate)
    schedule.save()


def _bare(record: Record, now: float) -> Row:
    bare = replace(record, row=replace(record.row, status=PRUNED))
    bare.forget()
    return bare.to_row(now)


def _last_active(record: Record) -> float:
    return max([record.row.at, *(job.log[-1].started for job in record.jobs if job.log)])
