"""Recording an event, and what a resend of it does."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from webhook_guard.errors import Discard
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.executor import Executor
from webhook_guard.jobs.leases import Lease
from webhook_guard.jobs.records import UNPLANNED, Record
from webhook_guard.jobs.scheduling import copies, save
from webhook_guard.jobs.states import DEAD, PENDING, RUNNING, Job, Mode
from webhook_guard.replies import Reply
from webhook_guard.stores.edits import Edit, Rows
from webhook_guard.stores.keys import token


class Verdict(StrEnum):
    """What came of an event. A request with several events or handlers is answered with the first that applies."""

    HANDLER_FAILED = "handler_failed"
    IN_PROGRESS = "in_progress"
    RETRY_LATER = "retry_later"
    HANDLED = "handled"
    QUEUED = "queued"
    DISCARDED = "discarded"
    DUPLICATE = "duplicate"
    UNHANDLED = "unhandled"


class Arrival(Struct, frozen=True, gc=False):
    """What recording an event came to.

    verdict: what has come of it, apart from the jobs that this request is to run.
    leases: those jobs.
    handed_on: background jobs that are leased for this process's worker.
    deaths: jobs that were dead on arrival, and whose death this request is to report.
    objection: why they died.
    reply: the answer that a handler gave to an earlier copy.
    is_erased: whether it repeats an event that has been erased.
    """

    verdict: Verdict
    leases: Sequence[Lease] = ()
    is_new: bool = False
    deaths: Sequence[Lease] = ()
    objection: Exception | None = None
    reply: Reply | None = None
    is_erased: bool = False
    handed_on: Sequence[Lease] = ()


class Recording:
    """Inserts an event with its inline jobs already leased, or applies the rules for a resend.

    record: the event's record with its planned jobs, as it is to be if the event is new.
    objection: why the jobs must not run, if they must not. They are then discarded or dead from the start.

    If `hands_on` is set, all the jobs are in the background, and those of a new event are leased too.
    """

    __slots__ = ("_engine", "_executor", "_objection", "hands_on", "is_all_inline", "needs_payload", "record")

    def __init__(self, engine: Engine, executor: Executor, record: Record, objection: Exception | None) -> None:
        self.record, self._engine, self._executor, self._objection = record, engine, executor, objection
        inline = 0
        for job in record.jobs:
            inline += job.mode is not Mode.BACKGROUND
        # Whether a new event has jobs, and the request is to run them all.
        self.is_all_inline = 0 < inline == len(record.jobs) and not objection
        self.needs_payload = bool(inline or objection)
        self.hands_on = False

    def to_edit(self) -> Edit[Arrival]:
        """Return the edit that records the event."""
        return Edit(self.record.row.key, self._apply, None, () if self.is_all_inline else self.record.gates)

    def _apply(self, rows: Rows) -> Arrival:
        row = rows.get(self.record.row.key)
        if row is None:
            return self._start(rows, replace(self.record), is_new=True)
        record = Record.read(row)
        if record.is_erased and all(job.is_finished for job in record.jobs):
            return Arrival(Verdict.DUPLICATE, is_erased=True)
        if self.record.source != "request" and (record.jobs or record.type == self.record.type):
            return Arrival(Verdict.DUPLICATE)  # Only the vendor's resend says that an event should be tried again.
        if record.jobs and not record.job(UNPLANNED):
            return self._resend(rows, record)
        if not self.record.jobs:
            return Arrival(Verdict.UNHANDLED)
        if record.type == self.record.type:
            return self._start(rows, record, is_new=False)
        # An unhandled event of another type has this key, and gives it up. If that one is being replayed, a worker has
        # yet to decide whether it has jobs.
        if record.jobs:
            return Arrival(Verdict.IN_PROGRESS)
        return self._start(rows, replace(self.record), is_new=True)

    def _start(self, rows: Rows, record: Record, is_new: bool) -> Arrival:
        now, until = rows.now, rows.now + self._engine.lease_seconds
        record.jobs = copies(self.record.jobs)
        verdict, taken = Verdict.DUPLICATE if record.jobs else Verdict.UNHANDLED, []
        for job in record.jobs:
            if isinstance(self._objection, Discard):
                verdict, job.rules = Verdict.DISCARDED, None
                job.discard(str(self._objection), now)
            elif self._objection:
                verdict, job.rules = Verdict.UNHANDLED, None
                job.give_up(str(self._objection), now)
                job.begin_report(until)
                taken.append(job)
            elif job.mode is Mode.BACKGROUND and not (self.hands_on and is_new):
                verdict = Verdict.QUEUED
            else:
                job.lease(token(), now, until)
                taken.append(job)
        leases = self._save(rows, record, taken)
        if self._objection:
            return Arrival(verdict, (), is_new, leases, self._objection)
        if self.hands_on and is_new:
            return Arrival(Verdict.QUEUED, (), is_new, handed_on=leases)
        return Arrival(verdict, leases, is_new)

    def _resend(self, rows: Rows, record: Record) -> Arrival:
        now, engine = rows.now, self._engine
        verdict, reply, taken, is_revived = Verdict.DUPLICATE, None, [], False
        for job in () if self._objection else record.jobs:
            if job.mode is not Mode.BACKGROUND:
                reply = reply or job.stored_reply()
            if job.mode is Mode.BACKGROUND or job.rules or job.review or not self._executor.has_handler(record, job):
                if job.state is DEAD and job.mode is not Mode.REQUEST_ONLY:
                    job.revive(now)
                    is_revived = True
                elif job.state is PENDING and job.mode is not Mode.BACKGROUND:
                    verdict = Verdict.QUEUED if verdict is Verdict.DUPLICATE else verdict
                elif job.state is RUNNING and job.mode is not Mode.BACKGROUND and (job.due or 0) > now:
                    verdict = Verdict.IN_PROGRESS  # In another release's request, whose record may not be on disk yet.
                continue
            engine.recover(job, now)
            if job.state is RUNNING:
                verdict = Verdict.IN_PROGRESS
            elif job.state in (PENDING, DEAD):
                job.lease(token(), now, now + engine.lease_seconds, outside_schedule=True)
                taken.append(job)
        if is_revived and verdict is Verdict.DUPLICATE:
            verdict = Verdict.QUEUED
        return Arrival(verdict, self._save(rows, record, taken) if taken or is_revived else (), reply=reply)

    def _save(self, rows: Rows, record: Record, taken: Sequence[Job]) -> Sequence[Lease]:
        save(rows, record)
        row = taken and rows.get(record.row.key)
        return [Lease.of(row, record, job) for job in taken] if row else ()
