"""A record: an event, or one delivery of a message, with its jobs. It is one row of the store."""

from collections.abc import Callable
from json import dumps, loads
from typing import Self

from msgspec import Struct, ValidationError, json
from msgspec.structs import astuple, replace

from webhook_guard.events import EventSource
from webhook_guard.jobs.lanes import LATER, Need, name_lane, share_of
from webhook_guard.jobs.outcomes import Ending
from webhook_guard.jobs.states import DEAD, DISCARDED, HELD, PENDING, RUNNING, SUCCEEDED, Job, Mode, Review, State, Try
from webhook_guard.log import logger, printable
from webhook_guard.stores import Row
from webhook_guard.stores.keys import NAME_END, digest
from webhook_guard.stores.protocol import FORMAT
from webhook_guard.upgrade import documents

INBOX, OUTBOX = "inbox", "outbox"

# A record's status is the state of its worst job, or one of these two.
UNHANDLED, PRUNED = "unhandled", "pruned"
_LONGEST = 1500
# The name of the job that stands for whichever jobs a worker will give an unhandled event that has been replayed.
UNPLANNED = "(plan)"

STATUSES = (*(state.value for state in State), UNHANDLED, PRUNED)
# The store marks a worse status that hides a pending job, so that a backlog can be counted from the index.
AND_PENDING = "+pending"
PENDING_STATUSES = (PENDING.value, DEAD + AND_PENDING, RUNNING + AND_PENDING)
_WORST_FIRST = list(State).index


class _Document(Struct, array_like=True, omit_defaults=True, gc=False):
    id: str | None
    type: str
    position: int
    jobs: list[Job]
    format: int = 1
    params_hash: str = ""
    is_erased: bool = False
    source: EventSource = "request"


_decode = json.Decoder(_Document).decode
_encode = json.Encoder().encode


class Record(Struct, gc=False):
    """A row, with its document read. Changing it changes nothing in the store until `to_row` is written."""

    row: Row
    id: str | None  # The vendor's or the message's.
    type: str
    position: int  # Which of the body's events this is.
    jobs: list[Job]
    format: int = FORMAT  # The stored format in which it was first written.
    params_hash: str = ""  # Of the path parameters, if there are any.
    is_erased: bool = False
    source: EventSource = "request"
    is_damaged: bool = False  # Whether the row's own document could not be read.

    @classmethod
    def event(
        cls,
        key: str,
        endpoint: str,
        id: str | None,
        type: str,
        at: float,
        body: str,
        position: int,
        params_hash: str = "",
    ) -> Self:
        """Make the record of an event, with no jobs yet. `body` is the id of its request's body."""
        label = None if id is None or key.partition(NAME_END)[0] == id else printable(id)
        row = Row(key, INBOX, at, endpoint, printable(type), label, params_hash or None, body)
        return cls(row, id, type, position, [], FORMAT, params_hash)

    @classmethod
    def delivery(
        cls, key: str, subscription: str, tenant: str | None, id: str, type: str, at: float, body: str, position: int
    ) -> Self:
        """Make the record of a delivery, with no job yet. `tenant` is as `tenant_column` writes it."""
        row = Row(key, OUTBOX, at, subscription, printable(type), tenant and delivery_label(tenant, id), tenant, body)
        return cls(row, id, type, position, [])

    @classmethod
    def read(cls, row: Row) -> Self:
        """Read a row. One that is damaged comes out dead, with its text in the log of its attempts."""
        try:
            try:
                record = cls(row, *astuple(_decode(row.doc)))
            except ValidationError:
                record = cls(row, *astuple(_decode(documents.record(row.doc, row.at))))
        except (ValueError, LookupError, TypeError) as error:
            logger.error("%s cannot be read, and is set aside as dead", printable(row.key), extra={"action": "damage"})
            entry = Try(1, row.at, Ending.FATAL, error=f"the stored row cannot be read: {error}", traceback=row.doc)
            job = Job("(unreadable)", Mode.REQUEST_ONLY, DEAD, is_reported=True, log=(entry,))
            return cls(row, row.label or row.key.partition(NAME_END)[0], row.type, 0, [job], 1, is_damaged=True)
        if not row.doc.isascii():
            record.id, record.type = record.id and restored(record.id), restored(record.type)
        if not record.jobs and row.status == PENDING:  # This is how format 2 asked for a plan.
            record.ask_for_plan(UNPLANNED, row.due or row.at)
        return record

    @property
    def share(self) -> str:
        """Whose work this is, when a worker shares its slots."""
        row = self.row
        return share_of(row.queue, self.params_hash) if row.kind == INBOX else share_of(row.tenant, row.queue)

    @property
    def gates(self) -> list[str]:
        """The keys of the gates that its jobs pass."""
        return [gate for job in self.jobs if job.rules for gate in job.rules.gates]

    def job(self, name: str) -> Job | None:
        """Return the job of this handler."""
        return next((job for job in self.jobs if job.name == name), None)

    def leased_with(self, token: str) -> Job | None:
        """Return the job that is running under this lease."""
        for job in self.jobs:
            if job.token == token:
                return job
        return None

    def ask_for_plan(self, name: str, now: float) -> None:
        """Add a job that the newest release is to confirm or drop."""
        self.jobs.append(Job(name, Mode.BACKGROUND, due=now, review=Review.PLAN))

    def discard(self, reason: str, now: float, is_chosen: Callable[[Job], bool] = bool) -> bool:
        """Give up on each chosen job that is neither running nor finished. Return whether there was any."""
        discarded = [job for job in self.jobs if is_chosen(job) and job.discard(reason, now)]
        for job in discarded:
            job.was_given_up = True
        return bool(discarded)

    def forget(self) -> None:
        """Drop the body, and everything else that may quote it. The caller must delete the pages of steps."""
        self.row = replace(self.row, body=None)
        for job in self.jobs:
            job.forget()
            job.steps, job.step_pages, job.sealed = (), None, ()

    def to_row(self, now: float) -> Row:
        """Return the row's next version, filed for what its jobs need at `now`."""
        row, jobs = self.row, self.jobs
        if len(jobs) == 1:
            status, due = jobs[0].state._value_, jobs[0].next_look
        else:
            status, due = self._status(), min(self._looks(), default=None)
        lane = LATER if due is None or due > now else self._lane(now)
        return row.changed(PRUNED if row.status == PRUNED else status, self.to_doc(), due, lane)

    def to_doc(self) -> str:
        """Return the row's document."""
        id, type = self.id, self.type
        if not f"{id}{type}".isascii():
            id, type = id and stored(id), stored(type)
        fields: tuple[object, ...] = (id, type, self.position, self.jobs, self.format, self.params_hash, self.is_erased)
        return _encode(fields if self.source == "request" else (*fields, self.source)).decode()

    def _status(self) -> str:
        states = [job.state for job in self.jobs]
        if not states:
            return DISCARDED.value if self.is_erased else UNHANDLED
        worst = min(states, key=_WORST_FIRST)
        if worst is SUCCEEDED and any(job.was_given_up for job in self.jobs):
            return DISCARDED.value
        return worst.value + AND_PENDING * (worst is not PENDING and PENDING in states)

    def _looks(self) -> list[float]:
        return [due for job in self.jobs if (due := job.next_look) is not None]

    def _lane(self, now: float) -> str:
        need, handlers, is_mixed = Need.RUN, [], False
        for job in self.jobs:
            if (due := job.next_look) is None or due > now:
                is_mixed |= due is not None
            elif job.state is RUNNING:  # Its lease has run out, which is seen to when the row is filed anew.
                return LATER
            elif job.review or job.state is HELD:
                need = Need.REVIEW
            elif job.state is DEAD:
                need = min(need, Need.REPORT)
            else:
                handlers.append(job.name)
                if job.runs_apart or (job.rules and job.rules.limit):
                    need = min(need, Need.RUN_APART if job.runs_apart else Need.RUN_LIMITED)
        return name_lane(self.share, need, handlers, is_mixed)


def stored_statuses(status: str) -> list[str]:
    """Return the spellings that a status has in the store."""
    return [status, status + AND_PENDING] if status in (DEAD, RUNNING) else [status]


def stored(text: str) -> str:
    """Make text fit to store. A vendor's JSON can hold half a surrogate pair, which UTF-8 cannot, but Latin-1 can."""
    return text if text.isascii() else text.encode("utf-8", "surrogatepass").decode("latin-1")


def restored(text: str) -> str:
    """Undo `stored`."""
    return text if text.isascii() else text.encode("latin-1").decode("utf-8", "surrogatepass")


def tenant_column(tenant: str) -> str:
    """Return the text that stands for a tenant. It is never empty, and never too long for an index."""
    text = dumps(tenant)
    return text if len(text) <= _LONGEST else dumps(f"{tenant[:100]}... {digest(tenant)}")


def tenant_of(column: str | None) -> str | None:
    """Undo `tenant_column`."""
    return None if column is None else str(loads(column))


def delivery_label(column: str, id: str) -> str:
    """Return the name that finds one tenant's deliveries of a message, however many other tenants use its id."""
    return f"{digest(column)}#{id}"
