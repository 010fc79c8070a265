"""A lease: the right to run one job for a while. Here too are the edits that its holder makes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from webhook_guard.jobs.outcomes import RELEASE, Ending, Outcome
from webhook_guard.jobs.records import Record
from webhook_guard.jobs.retry import RetryPolicy
from webhook_guard.jobs.rules import Place, Rules
from webhook_guard.jobs.scheduling import Schedule, copies, save
from webhook_guard.jobs.states import DEAD, PENDING, Job, Mode
from webhook_guard.stores import Row
from webhook_guard.stores.edits import Rows
from webhook_guard.stores.keys import token

# Says whether this process may lease a job now.
Admit: TypeAlias = Callable[[Record, Job, float], bool]


class Lease(Struct, frozen=True, gc=False):
    """What was true of a job when it was leased."""

    row: Row
    id: str | None
    type: str
    position: int
    share: str
    job: str
    mode: Mode
    attempt: int
    token: str
    until: float
    gates: Sequence[str]  # Those of all the record's jobs.
    limit: Place | None
    is_sealed: bool  # Whether the job has steps or texts that this process lacks the key to.

    @classmethod
    def of(cls, row: Row, record: Record, job: Job) -> "Lease":
        """Describe a job of a record, which is being written as `row`."""
        rules = job.rules
        return cls(
            row=row,
            id=record.id,
            type=record.type,
            position=record.position,
            share=record.share,
            job=job.name,
            mode=job.mode,
            attempt=job.attempts,
            token=job.token or "",
            until=job.due or 0.0,
            gates=record.gates if rules or len(record.jobs) > 1 else (),
            limit=rules.limit if rules else None,
            is_sealed=bool(job.sealed),
        )

    def find(self, rows: Rows) -> tuple[Record, Job] | None:
        """Return the record as it is now and the job, unless the lease has been lost."""
        row = rows.get(self.row.key)
        record = row and Record.read(row)
        job = record and record.leased_with(self.token)
        return (record, job) if record and job else None


class Finished(NamedTuple):
    """What came of ending an attempt."""

    was_held: bool  # Whether the lease still stood, so that the outcome counts.
    is_dead: bool = False
    has_died: bool = False  # Whether that is news, and so is to be reported.
    frees_work: bool = False  # Whether a worker may now have something to do.
    successor: Lease | None = None  # The next job in the line, if it was leased in the same commit.


_ENDED, _IGNORED = Finished(True), Finished(False)


def renew(lease: Lease, seconds: float, is_excused: bool, is_hanging: bool, rows: Rows) -> tuple[Row, float] | None:
    """Extend a lease. Return the new row and the lease's end, or None if it is lost."""
    if not (found := lease.find(rows)):
        return None
    record, job = found
    job.renew(rows.now + seconds, is_excused=is_excused, is_hanging=is_hanging)
    if is_hanging and not record.is_erased:
        save(rows, record)  # Its line counts it as failing.
    else:
        rows.put(record.to_row(rows.now))
    return rows.get(record.row.key) or record.row, rows.now + seconds


def amend(lease: Lease, seconds: float, change: Callable[[Rows, Job], None], rows: Rows) -> tuple[Row, float] | None:
    """Do as `renew`, and change the running job. If it has been erased, change nothing and return None."""
    if not (found := lease.find(rows)) or found[0].is_erased:
        return None
    record, job = found
    change(rows, job)
    job.renew(rows.now + seconds)
    rows.put(row := record.to_row(rows.now))
    return row, rows.now + seconds


def begin(
    lease: Lease, seconds: float, limit_for: Callable[[Place | None], Place | None], rows: Rows
) -> tuple[Row, float] | None:
    """Do as `renew` just before an attempt, and pass the job's limit, which `limit_for` makes of the stored one.

    A job that has to wait, or has been erased, is given back.
    """
    if not (found := lease.find(rows)):
        return None
    record, job = found
    schedule, rules = Schedule(rows, record.row.kind), job.rules or Rules()
    if (limit := limit_for(rules.limit)) is not rules.limit:
        schedule.set_rules(record, job, replace(rules, limit=limit) if limit or rules.line else None)
    limit = job.rules.limit if job.rules else None
    may_start = not record.is_erased and (limit is None or schedule.start(record, job, limit))
    if may_start:
        job.renew(rows.now + seconds)
    else:
        job.finish(RELEASE, None, RetryPolicy([]), rows.ready_at, 0)
    save(rows, record, schedule)
    row = rows.get(lease.row.key)
    return (row, rows.now + seconds) if may_start and row else None


def finish(
    lease: Lease,
    outcome: Outcome,
    duration: float,
    policy: RetryPolicy,
    seconds: float,
    admit: Admit | None,
    rows: Rows,
) -> Finished:
    """Record how an attempt ended. Most arguments are those of `Job.finish`.

    With `admit`, the job to which a success hands its line is leased too, which saves a claim for each.
    """
    if not (found := lease.find(rows)):
        return _IGNORED if rows.get(lease.row.key) or outcome.tasks else _ENDED  # Its tenant may have been deleted.
    record, job = found
    now = rows.ready_at if outcome.ending is Ending.INTERRUPTED else rows.now
    has_died = job.finish(outcome, duration, policy, now, seconds)
    for task in copies(outcome.tasks) if outcome.tasks else ():
        task.due = task.deferred_to = rows.now + task.due if task.due else rows.ready_at
        record.jobs += [] if record.job(task.name) else [task]
    schedule = Schedule(rows, record.row.kind) if admit else None
    save(rows, record, schedule)
    if admit and schedule and job.is_finished and len(schedule.called) == 1:
        other, heir = schedule.called[0]
        is_alike = other is not record and other.share == record.share and not heir.runs_apart
        if is_alike and heir.is_runnable(rows.ready_at) and admit(other, heir, rows.now):
            heir.lease(token(), rows.now, rows.now + seconds)
            rows.put(row := other.to_row(rows.now))
            return Finished(True, frees_work=bool(outcome.tasks), successor=Lease.of(row, other, heir))
    if job.rules or outcome.tasks or not job.is_finished:
        frees_work = job.state is PENDING or bool(job.review or job.rules or outcome.tasks)
        return Finished(True, job.state is DEAD, has_died and not record.is_erased, frees_work)
    return _ENDED


def end_report(lease: Lease, rows: Rows) -> None:
    """Note that the death of the job in `lease` has been reported."""
    row = rows.get(lease.row.key)
    if row and (job := (record := Record.read(row)).job(lease.job)):
        job.end_report()
        rows.put(record.to_row(rows.now))
