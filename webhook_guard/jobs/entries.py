"""What `guard.inbox` and `sender.outbox` show."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Self

from msgspec.structs import astuple

from webhook_guard.jobs.states import PENDING, Job, Record
from webhook_guard.stores import Row


def utc(unix_time: float) -> datetime:
    return datetime.fromtimestamp(min(unix_time, 253_402_300_799), UTC)


@dataclass(frozen=True, slots=True)
class Attempt:
    handler: str
    number: int
    started_at: datetime
    # running, succeeded, discarded, failed, fatal, deferred, lost, interrupted or released.
    outcome: str
    duration: float | None = None
    error: str | None = None
    traceback: str | None = None
    # For a delivery: the HTTP status, and the start of the response.
    status: int | None = None
    response: str | None = None


@dataclass(frozen=True, slots=True)
class JobEntry:
    handler: str
    state: str
    next_attempt_at: datetime | None
    attempts: list[Attempt]

    @classmethod
    def of(cls, job: Job) -> Self:
        attempts = [Attempt(job.name, number, utc(start), *rest) for number, start, *rest in map(astuple, job.log)]
        return cls(job.name, job.state, utc(job.due) if job.state == PENDING and job.due else None, attempts)


@dataclass
class Entry:
    """An event, or a message's delivery to one subscription. Only `get` gives its body, payload, headers and params."""

    id: str  # The vendor's or the message's id; `ref` where there is none.
    ref: str  # Names this entry alone, even where ids repeat.
    type: str
    status: str
    endpoint: str  # The endpoint's name, or the subscription's id.
    received_at: datetime
    jobs: list[JobEntry]
    position: int  # Among the entries that share its body, from 0.
    body: bytes | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    params: Mapping[str, str] = field(default_factory=dict)
    _parse: Callable[[], Any] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, row: Row, record: Record) -> Self:
        jobs = [JobEntry.of(job) for job in record.jobs]
        return cls(
            record.id or row.key, row.key, record.type, row.status, row.queue, utc(row.at), jobs, record.position
        )

    @cached_property
    def payload(self) -> Any:
        """Parsed on first use, since a large body takes a while. None if it does not parse."""
        try:
            return self._parse and self._parse()
        except Exception:  # Whatever a provider makes of the body, the entry can still be looked at.
            return None

    @property
    def attempts(self) -> list[Attempt]:
        """Of all its jobs, oldest first."""
        return sorted(
            (attempt for job in self.jobs for attempt in job.attempts), key=lambda attempt: attempt.started_at
        )

    @property
    def subscription(self) -> str:
        return self.endpoint
