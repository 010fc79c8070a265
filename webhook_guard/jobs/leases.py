"""A process's hold on a running job, and the edits that renew and end it."""

import time
from typing import Any

from msgspec import Struct

from webhook_guard.concurrency import Promise
from webhook_guard.jobs.outcomes import Outcome
from webhook_guard.jobs.retry import RetryPolicy
from webhook_guard.jobs.states import PENDING, Record
from webhook_guard.stores import Body, Row
from webhook_guard.stores.commits import Edit


class Lease(Struct, eq=False):
    row: Row  # As last seen: a guess that saves a read when the job is settled.
    record: Record
    name: str
    token: str
    attempt: int
    policy: RetryPolicy
    until: float
    is_suspect: bool = False
    body: Body | None = None
    subject: Any = None  # What the user is shown of the job: its event or its delivery.
    has_begun: bool = False
    # Work that cannot be cancelled, such as a thread. The lease is kept until it ends.
    detached: Promise[Outcome] | None = None
    overdue_at: float | None = None  # By the monotonic clock.
    renewing: bool = False
    settlement: "Settlement | None" = None

    def watch(self, timeout: float | None) -> None:
        """Have the job reported if it is still running after `timeout`."""
        self.overdue_at = timeout and time.monotonic() + timeout


class Renewal(Edit):
    __slots__ = ("is_held", "token", "until")

    def __init__(self, lease: Lease, until: float) -> None:
        super().__init__(lease.row.key, lease.row)
        self.token = lease.token
        self.until = until
        self.is_held = False

    def apply(self, row: Row | None) -> Row | None:
        record = row and Record.read(row)
        job = record and record.leased_with(self.token)
        self.is_held = bool(job)
        if not (row and record and job):
            return row
        job.due = self.until
        return record.written_to(row)


class Settlement(Edit):
    __slots__ = (
        "attempt",
        "died",
        "duration",
        "is_held",
        "name",
        "now",
        "outcome",
        "policy",
        "retries",
        "token",
        "written",
    )

    def __init__(self, lease: Lease, outcome: Outcome, duration: float, now: float) -> None:
        self.key, self.row, self.token, self.policy = lease.row.key, lease.row, lease.token, lease.policy
        self.name, self.attempt = lease.name, lease.attempt
        self.outcome = outcome
        self.duration = duration
        self.now = now
        self.is_held = self.died = self.retries = False
        self.written: Promise[None]

    def apply(self, row: Row | None) -> Row | None:
        record = row and Record.read(row)
        job = record and record.leased_with(self.token)
        if not (row and record and job):
            if not (record and self._is_in(record)):
                self.is_held = self.died = self.retries = False
            return row
        self.died = job.settle(self.outcome, self.duration, self.policy, self.now)
        self.is_held, self.retries = True, job.state == PENDING
        return record.written_to(row)

    def _is_in(self, record: Record) -> bool:
        """Whether an earlier try was written although it seemed to fail, so that what it found still stands."""
        ours = (self.name, self.attempt, self.outcome.kind, self.duration)
        return any((job.name, t.number, t.outcome, t.duration) == ours for job in record.jobs for t in job.log)
