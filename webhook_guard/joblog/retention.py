"""How long finished work is kept, and pruning what is older. All of this blocks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from types import EllipsisType
from typing import Any

from msgspec.structs import replace

from webhook_guard.errors import Duration, seconds
from webhook_guard.joblog.erasure import still_shared, trim_batches
from webhook_guard.joblog.search import Reader
from webhook_guard.joblog.selections import PAGE, pages_of, spellings
from webhook_guard.jobs import gates, steps
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.records import PRUNED, UNHANDLED, Record
from webhook_guard.jobs.scheduling import Schedule, change_record
from webhook_guard.jobs.states import DEAD, DISCARDED, SUCCEEDED, Job
from webhook_guard.log import logger
from webhook_guard.stores import Query, Row, Store
from webhook_guard.stores.edits import Edit, Rows, update
from webhook_guard.stores.protocol import Change

DAY = 86_400.0
_AUDIT_AFTER = 3600.0


class Retention:
    """How long an event or a delivery is kept.

    bodies: for how long a finished one keeps its body, headers, replies, errors and steps.
    keys: for how long it keeps its dedupe key, so that a duplicate does not run. This is never less than `bodies`.
    dead: after how long a dead job is discarded, and its event pruned. With None it waits for a person.

    What is left out is 7 days, 45 days and None, or for an endpoint what its guard has.
    """

    def __init__(
        self,
        bodies: Duration | EllipsisType = ...,
        keys: Duration | EllipsisType = ...,
        dead: Duration | EllipsisType | None = ...,
    ) -> None:
        self._given: dict[str, Any] = {
            name: value for name, value in {"bodies": bodies, "keys": keys, "dead": dead}.items() if value is not ...
        }
        self.bodies = seconds(7 * DAY if bodies is ... else bodies, "retention", allow_zero=True)
        self.keys = max(
            seconds(45 * DAY if keys is ... else keys, "the retention of keys", allow_zero=True), self.bodies
        )
        self.dead = (
            None if dead is None or dead is ... else seconds(dead, "the retention of dead jobs", allow_zero=True)
        )

    @classmethod
    def of(cls, setting: "Retention | Duration | None", usual: "Retention | None" = None) -> "Retention":
        """Read the `retention` setting. A bare duration is that of bodies. What it leaves out is as in `usual`."""
        if setting is None:
            return usual or cls()
        own = setting if isinstance(setting, Retention) else cls(setting)
        return cls(**usual._given | own._given) if usual else own


def prune_records(
    engine: Engine, reader: Reader, retention: Retention, scope: Query, spared: Collection[str] = ()
) -> Iterator[int]:
    """Prune the records of a scope's queue or tenant, but not those of the `spared` queues.

    It goes a page at a time, and yields how many of each page lost their body or their key.
    """
    store, now, finished = engine.store, engine.now(), (SUCCEEDED.value, DISCARDED.value)
    shared: dict[str | None, Row] = {}
    batching = reader.batching_queues()

    def is_idle(age: float, record: Record) -> bool:
        return _last_active(record) < now - age

    def drop(keeps_key: bool, records: Sequence[Record]) -> int:
        if pages := steps.page_keys(job for each in records for job in each.jobs):
            delete(store, store.get(pages))
        changes: list[Change] = [(each.row, _bare(each, now) if keeps_key else None) for each in records]
        return len(changes) - len(store.write(changes, {}))

    def bury(records: Sequence[Record]) -> int:
        edits = [change_record(each, partial(_bury, retention.dead or 0.0)) for each in records]
        buried = [each for each in engine.commit(edits).result() if each]
        if buried:
            logger.warning("%d dead entries are past their retention, and have been discarded", len(buried))
        return sum(each.row.status == PRUNED for each in buried)

    for statuses, age, is_due, prune in (
        (spellings([DEAD]), retention.dead, partial(_long_dead, now), bury),
        ((*finished, PRUNED), retention.keys, is_idle, partial(drop, False)),
        (finished, retention.bodies, is_idle, partial(drop, True)),
        ((UNHANDLED,), retention.bodies, is_idle, partial(drop, False)),  # Nothing ran, so no duplicate can.
    ):
        if age is None:
            continue
        for rows in pages_of(store, scope._replace(statuses=statuses, before=(now - age, ""), limit=PAGE)):
            old = [each for row in rows if row.queue not in spared and is_due(age, each := Record.read(row))]
            yield prune(old) if old else 0
            shared |= still_shared(store, [each.row for each in old if each.row.queue in batching])
    trim_batches(store, reader, shared.values())  # An unfinished event must not keep its neighbours' payloads.


def prune_gates(engine: Engine, remembered_for: float) -> None:
    """Delete the gates that have nothing left to remember, and check those that have not moved for an hour."""
    store, kind, now = engine.store, gates.kind_of_gates(engine.kind), engine.now()
    for lane, until in ((gates.COOLING, now), (gates.REMEMBERING, now - remembered_for)):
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


def change_each(engine: Engine, query: Query, change: Callable[[Row], Row | None]) -> None:
    """Replace each row that matches by what `change` makes of it. None deletes it, and the same row leaves it."""
    for rows in pages_of(engine.store, query._replace(limit=PAGE)):
        if edits := [update(row.key, row, lambda row: row and change(row)) for row in rows if change(row) is not row]:
            engine.commit(edits).result()


def _audit(gate: str, kind: str, rows: Rows) -> None:
    schedule = Schedule(rows, kind)
    schedule.audit(gate)
    schedule.save()


def _long_dead(now: float, age: float, record: Record) -> list[Job]:
    """A death that has yet to be reported is still due."""
    dead = [job for job in record.jobs if job.state is DEAD and job.due is None]
    return [job for job in dead if job.log[-1].started + (job.log[-1].duration or 0.0) < now - age]


def _bury(age: float, record: Record, schedule: Schedule) -> Record | None:
    if not (names := [job.name for job in _long_dead(schedule.now, age, record)]):
        return None
    record.discard("it was dead for longer than dead jobs are kept", schedule.now, lambda job: job.name in names)
    if all(job.is_finished for job in record.jobs):
        for job in record.jobs:
            steps.drop(schedule.rows, job)
        record.row = replace(record.row, status=PRUNED)
        record.forget()
    return record


def _bare(record: Record, now: float) -> Row:
    bare = replace(record, row=replace(record.row, status=PRUNED))
    bare.forget()
    return bare.to_row(now)


def _last_active(record: Record) -> float:
    return max([record.row.at, *(job.log[-1].started for job in record.jobs if job.log)])
