"""What `guard.inbox` and `sender.outbox` show."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from json import loads
from typing import Any, Literal, NamedTuple, Self, TypeAlias, cast

from webhook_guard.events import EventSource
from webhook_guard.jobs.gates import Gate
from webhook_guard.jobs.outcomes import FAILURES
from webhook_guard.jobs.records import AND_PENDING, INBOX, OUTBOX, Record, tenant_of
from webhook_guard.jobs.states import DEAD, DISCARDED, HELD, PENDING, FinishedStep, Job, Review

JobState: TypeAlias = Literal["pending", "running", "held", "succeeded", "discarded", "dead"]
Status: TypeAlias = JobState | Literal["unhandled", "pruned"]


_SEALED = "(encrypted with a key that this process lacks)"


class Kind(NamedTuple):
    """The words for the inbox or the outbox, and for what it holds. A queue is an endpoint or a subscription."""

    name: str
    singular: str
    plural: str
    queue: str
    arrived: str
    owner: str

    @property
    def example(self) -> str:
        """How a command names the object that has it."""
        return f"app:{self.owner}"

    def counted(self, number: int) -> str:
        """Return a number of entries in words, as in "3 events"."""
        return f"{number:,} {self.singular if number == 1 else self.plural}"


EVENTS = Kind(INBOX, "event", "events", "endpoint", "received", "guard")
DELIVERIES = Kind(OUTBOX, "delivery", "deliveries", "subscription", "queued", "sender")
KINDS = {INBOX: EVENTS, OUTBOX: DELIVERIES}


def utc(unix_time: float) -> datetime:
    """Return Unix time as a datetime in UTC."""
    return datetime.fromtimestamp(min(unix_time, 253_402_300_799), UTC)


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try of one job.

    outcome: running, succeeded, discarded, failed, fatal, deferred, lost, interrupted or released.
    duration: in seconds, or None if the attempt did not reach its end.
    status, response: for a delivery, the subscriber's HTTP status and the start of its response.
    request_headers: what a delivery was sent with. Signatures and the subscription's own headers show by name only.
    response_headers: those of a response that was a failure.
    """

    handler: str
    number: int
    started_at: datetime
    outcome: str
    duration: float | None = None
    error: str | None = None
    traceback: str | None = None
    status: int | None = None
    response: str | None = None
    request_headers: Mapping[str, str] = field(default_factory=dict, hash=False)
    response_headers: Mapping[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class Step:
    """A step that a handler has finished, with the `result` that a retry or a replay gets."""

    name: str
    finished_at: datetime
    result: Any = field(repr=False)


@dataclass(frozen=True, slots=True)
class JobEntry:
    """The work of one handler on one event, or of one delivery.

    next_attempt_at: when a pending job may next run. It is None while the job waits for other jobs.
    waiting_for: what keeps a pending or held job from running now, in words.
    reason: why a job is dead or discarded. For one that `latest` skipped, it names the newer event.
    blocked_by: for a job that waits in a line, the `ref` of the entry at its head.
    holds_up: for the job at the head of a line, how many wait behind it.
    steps: those that it has finished, oldest first.
    deferred_by: for a task, the handler that deferred it.
    """

    handler: str
    state: JobState
    next_attempt_at: datetime | None
    attempts: list[Attempt]
    waiting_for: str | None = None
    reason: str | None = None
    blocked_by: str | None = None
    holds_up: int = 0
    steps: list[Step] = field(default_factory=list)
    deferred_by: str | None = None

    @classmethod
    def of(
        cls, job: Job, now: float, has_handler: bool, lines: Mapping[str, Gate], steps: Sequence[FinishedStep]
    ) -> Self:
        """Describe a stored job. `lines` has its line by key, if it is in one."""
        attempts = [
            Attempt(
                *(job.name, each.number, utc(each.started), each.ending.value, each.duration),
                *(each.error or (_SEALED if job.sealed and each.ending in FAILURES else None), each.traceback),
                *(each.status, each.response),
                *(each.request_headers or {}, each.response_headers or {}),
            )
            for each in job.log
        ]
        due = job.next_look if job.state is PENDING else None
        reason = job.log[-1].error if job.log and job.state in (DEAD, DISCARDED) else None
        waiting_for = _waiting_for(job, now, has_handler)
        place = job.rules.line if job.rules else None
        line = (lines.get(place.gate) if place and place.has_joined else None) or Gate()
        is_head = bool(place and place.is_through)
        in_line = (None, line.waiting) if is_head else (line.holders[0].key if line.holders else None, 0)
        done = [Step(each.name, utc(each.at), loads(each.result)) for each in steps]
        next_at = None if due is None else utc(due)
        return cls(job.name, job.state.value, next_at, attempts, waiting_for, reason, *in_line, done, job.deferred_by)


def _waiting_for(job: Job, now: float, has_handler: bool) -> str | None:
    if job.state is not PENDING:
        return "its subscription to be enabled" if job.state is HELD else None
    line, limit = (job.rules.line, job.rules.limit) if job.rules else (None, None)
    is_due = (job.next_look or job.due or now) <= now
    if job.review is Review.PLAN:
        return "a worker of the newest release"
    if not has_handler:
        return "a worker that has this handler"
    if line and line.ticket is not None:
        return "earlier jobs with the same key"
    if limit and limit.has_joined and (limit.ticket is not None or not is_due):
        return "the end of a pause" if limit.quota.not_before > now else "room under its limit"
    if is_due:
        return None
    if job.is_waiting_task and job.review:
        return "the time that it was deferred to"
    return "its debounce" if job.rules and job.rules.debounce and not job.attempts else "its next attempt"


@dataclass
class Entry:
    """An event, or a message's delivery to one subscription. Only `get` gives its body, payload, headers and params.

    id: the vendor's or the message's id, or `ref` where there is none.
    ref: names this entry alone, even where ids repeat.
    status: the state of its worst job, and "discarded" in place of "succeeded" if a person or an erasure gave up on
        any; "unhandled" if it has none; "pruned" once only its dedupe key is kept.
    endpoint: the endpoint's name, or the subscription's id.
    position: its place among the entries that share its body, from 0.
    tenant: the tenant of a delivery.
    source: how an event came: "request", "ingest" or "catch-up".
    key_index: which key of a rotation list verified the event.
    """

    id: str
    ref: str
    type: str
    status: Status
    endpoint: str
    received_at: datetime
    jobs: list[JobEntry]
    position: int
    tenant: str | None = None
    is_erased: bool = False
    source: EventSource = "request"
    body: bytes | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    params: Mapping[str, str] = field(default_factory=dict)
    key_index: int | None = None
    _parse: Callable[[], Any] | None = field(default=None, repr=False, compare=False)
    _text: Callable[[], str] = field(default=str, repr=False, compare=False)  # The body, inflated and decoded.

    @classmethod
    def of(cls, record: Record, jobs: list[JobEntry]) -> Self:
        """Describe a stored record."""
        row = record.row
        status = cast(Status, "dead" if record.is_damaged else row.status.removesuffix(AND_PENDING))
        place = (row.queue, utc(row.at), jobs, record.position, tenant_of(row.tenant) if row.kind == OUTBOX else None)
        return cls(record.id or row.key, row.key, record.type, status, *place, record.is_erased, record.source)

    @cached_property
    def payload(self) -> Any:
        """The entry's own payload, or None if it does not parse. It is parsed on first use."""
        return self._parse and self._parse()

    @property
    def attempts(self) -> list[Attempt]:
        """The attempts of all its jobs, oldest first."""
        return sorted((each for job in self.jobs for each in job.attempts), key=lambda each: each.started_at)

    @property
    def _error(self) -> str | None:
        """Why its worst job is dead or has yet to succeed. Another job's earlier failure is beside the point."""
        jobs = sorted(
            (job for job in self.jobs if job.state not in ("succeeded", "discarded")),
            key=lambda job: job.state != "dead",
        )
        return next((each.error for job in jobs for each in reversed(job.attempts) if each.error), None)

    @property
    def subscription(self) -> str:
        """The id of a delivery's subscription."""
        return self.endpoint
