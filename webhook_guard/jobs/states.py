"""A job's states, and every transition between them.

    pending --lease--> running --settle--> succeeded | discarded | pending | dead --revive--> pending

- A record (an event, or one delivery of a message) is one row, and its jobs are in the row's document, so a change
  to any of them is one compare-and-set.
- `due` is when a pending job may run, or when a running job's lease ends. The other states have none.
- An attempt is counted when it is leased, so a job that kills its process still runs out of attempts.
- Each lease has a fresh token. Only its holder may renew or settle the job.
- Succeeded and discarded are final.
"""

from msgspec import Struct, json

from webhook_guard.jobs.outcomes import DEFERRED, DISCARDED, FATAL, INTERRUPTED, LOST, RELEASED, SUCCEEDED, Outcome
from webhook_guard.jobs.retry import RetryPolicy
from webhook_guard.log import printable
from webhook_guard.replies import Reply
from webhook_guard.stores.protocol import NAME_END, PRUNED, Row

PENDING = "pending"
RUNNING = "running"
DEAD = "dead"
UNHANDLED = "unhandled"
# A record's status is the first of these that any of its jobs has.
JOB_STATES = (DEAD, RUNNING, PENDING, SUCCEEDED, DISCARDED)
STATUSES = (*JOB_STATES, UNHANDLED, PRUNED)

# Who may run a job.
BACKGROUND = "background"  # The worker.
INLINE = "inline"  # The request, a resend, and the worker.
NO_RETRY = "no-retry"  # The request and a resend; the worker only after a replay.
REQUEST_ONLY = "request-only"  # The request and a resend.

MAX_LOGGED_ATTEMPTS = 100
_MAX_STORED_REPLY = 1024 * 1024
_SHORTEST_DEFERRAL = 0.01


# These three are stored as JSON arrays, so the order of their fields is part of the schema.
class Try(Struct, array_like=True, omit_defaults=True, gc=False):
    number: int
    started: float
    outcome: str = RUNNING
    duration: float | None = None
    error: str | None = None
    traceback: str | None = None
    status: int | None = None
    response: str | None = None


class Job(Struct, array_like=True, gc=False):
    name: str
    mode: str
    state: str = PENDING
    due: float | None = None
    token: str | None = None
    attempts: int = 0
    spent: int = 0  # The attempts that count against the retry policy.
    since: float | None = None  # When the policy's time began.
    announced: bool = False  # Whether its death has been reported.
    resume: tuple[str, float | None] | None = None  # The state and due time to go back to after an unscheduled attempt.
    reply: tuple[int, bytes, dict[str, str]] | None = None
    log: tuple[Try, ...] = ()

    def lease(self, token: str, now: float, until: float, *, outside_schedule: bool = False) -> None:
        if outside_schedule:
            self.resume = self.state, self.due
        else:
            self.spent += 1
        self.state, self.due, self.token = RUNNING, until, token
        self.attempts += 1
        if self.since is None:
            self.since = now
        kept = self.log if len(self.log) < MAX_LOGGED_ATTEMPTS else self.log[:1] + self.log[2:]
        self.log = (*kept, Try(self.attempts, now))

    def settle(self, outcome: Outcome, duration: float | None, policy: RetryPolicy, now: float) -> bool:
        """End the running attempt. True if the job has died and nobody has been told yet."""
        resume, self.resume, self.token = self.resume, None, None
        # A job that needs a resend is in a worker's hands only after a replay, and so past its first attempt.
        is_requeued = outcome.kind in (RELEASED, INTERRUPTED) and (not self._needs_resend or self.attempts > 1)
        if is_requeued and outcome.kind == RELEASED:
            self.attempts -= 1
            self.log = self.log[:-1]
        else:
            last = self.log[-1]
            last.outcome, last.duration, last.status, last.response = (
                outcome.kind,
                duration,
                outcome.status,
                outcome.response,
            )
            if outcome.error:
                last.error, last.traceback = outcome.describe()

        if outcome.kind in (SUCCEEDED, DISCARDED):
            self.state, self.due = outcome.kind, None
            self.reply = _store_reply(outcome.reply) if outcome.reply else None
        elif resume and outcome.kind != FATAL:
            self.state, self.due = resume
            if outcome.kind == DEFERRED and self.due is not None:
                self.due = now + outcome.after
        elif is_requeued:
            self.state, self.due, self.spent = PENDING, now, self.spent - 1
        elif (wait := self._wait_after(outcome, policy, now)) is not None:
            self.state, self.due = PENDING, now + wait
        else:
            self.state, self.due = DEAD, None
        is_news = self.state == DEAD and not self.announced and not (outcome.kind == DEFERRED and self._needs_resend)
        self.announced |= is_news
        return is_news

    def revive(self, now: float) -> None:
        """Give a dead job a whole new schedule."""
        self.state, self.due, self.spent, self.since = PENDING, now, 0, None

    def replay(self, now: float) -> bool:
        """Make the job due now, if it is one that a replay may run."""
        if self.state not in (DEAD, PENDING) or self.mode == REQUEST_ONLY:
            return False
        if self.state == DEAD:
            self.revive(now)
        self.due, self.announced = now, False
        return True

    def is_suspect(self, policy: RetryPolicy) -> bool:
        """Whether it may be what kills workers, and has little left to lose by running beside another such job."""
        losses = [entry.outcome == LOST for entry in self.log[-2:]]
        return losses == [True, True] or (losses[-1:] == [True] and self.spent + 1 >= policy.attempts)

    def stored_reply(self) -> Reply | None:
        if self.reply is None:
            return None
        status, body, headers = self.reply
        return Reply(status, body, headers=headers)

    @property
    def _needs_resend(self) -> bool:
        return self.mode in (NO_RETRY, REQUEST_ONLY)

    def _wait_after(self, outcome: Outcome, policy: RetryPolicy, now: float) -> float | None:
        if outcome.kind == FATAL or self._needs_resend:
            return None
        if outcome.kind == DEFERRED and self.since is not None and now - self.since <= policy.total:
            self.spent -= 1
            return max(outcome.after, _SHORTEST_DEFERRAL)
        wait = policy.wait(self.spent)
        if wait is None:
            return None
        return 0.0 if outcome.kind == LOST else max(wait, outcome.after)  # A lost attempt has waited out its lease.


class Record(Struct, array_like=True, gc=False):
    """A row's document."""

    stored_id: str | None
    stored_type: str
    position: int  # Which of the body's events this is.
    jobs: list[Job]

    @classmethod
    def new(cls, id: str | None, type: str, position: int, jobs: list[Job]) -> "Record":
        return cls(id and stored(id), stored(type), position, jobs)

    @staticmethod
    def read(row: Row) -> "Record":
        return _read(row.doc)

    @property
    def id(self) -> str | None:
        return self.stored_id and restored(self.stored_id)

    @property
    def type(self) -> str:
        return restored(self.stored_type)

    def written_to(self, row: Row) -> Row:
        jobs, doc = self.jobs, _write(self).decode()
        if len(jobs) == 1:
            return row.changed(jobs[0].state, jobs[0].due, doc)
        status = min((job.state for job in jobs), key=JOB_STATES.index, default=UNHANDLED)
        return row.changed(status, min((job.due for job in jobs if job.due is not None), default=None), doc)

    def leased_with(self, token: str) -> Job | None:
        for job in self.jobs:
            if job.token == token:
                return job
        return None


_read = json.Decoder(Record).decode
_write = json.Encoder().encode


def stored(text: str) -> str:
    """A vendor's JSON can hold half of a surrogate pair, which UTF-8 cannot. Its bytes, read as Latin-1, can."""
    return text if text.isascii() else text.encode("utf-8", "surrogatepass").decode("latin-1")


def restored(text: str) -> str:
    return text if text.isascii() else text.encode("latin-1").decode("utf-8", "surrogatepass")


def new_row(key: str, box: str, queue: str, record: Record, at: float, body: str) -> Row:
    """The fields that never change. `record.written_to` fills in the others."""
    is_in_key = record.stored_id is None or key.partition(NAME_END)[0] == record.stored_id
    alias = None if is_in_key else printable(record.id or "")
    return Row(key, box, queue, printable(record.type), alias, at, body, "", None, "", "")


def _store_reply(reply: Reply) -> tuple[int, bytes, dict[str, str]] | None:
    if len(reply.body) > _MAX_STORED_REPLY:
        return None
    headers = {name: value for name, value in reply.headers.items() if name != "set-cookie"}
    return reply.status, reply.body, headers
