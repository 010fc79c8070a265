"""Recording an event, and what a resend of it does."""

from collections.abc import Sequence

from msgspec.structs import replace

from webhook_guard.events import Event
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.leases import Lease
from webhook_guard.jobs.outcomes import Outcome
from webhook_guard.jobs.states import BACKGROUND, DEAD, PENDING, REQUEST_ONLY, RUNNING, UNHANDLED, Job, Record, new_row
from webhook_guard.providers.request import Request
from webhook_guard.receiving.endpoints import Endpoint
from webhook_guard.replies import Reply
from webhook_guard.stores import Row
from webhook_guard.stores.commits import Edit
from webhook_guard.stores.protocol import make_key


def key_of(endpoint: Endpoint, request: Request, position: int, event: Event) -> tuple[str, bool]:
    """The event's key in the store, and whether a duplicate will have the same one."""
    identity: Sequence[object] | None = None
    name, find = event.id, endpoint.find_dedupe_key
    if find and (chosen := find(event, request.headers)):
        name, identity = chosen, ()
    elif not find or endpoint.provider.dedupe in ("body", "payload"):
        identity = endpoint.provider.identity(event, request, position)
    if identity is None:
        return make_key(name, None), False
    return make_key(name, (endpoint.name, sorted(request.params.items()) if request.params else [], *identity)), True


class Arrival(Edit):
    """Inserts the event with its inline jobs already leased, or applies the rules for a resend."""

    __slots__ = ("_engine", "_new", "_now", "deaths", "event", "is_new", "leases", "plan", "reply", "verdict")

    def __init__(
        self,
        engine: Engine,
        key: str,
        event: Event,
        position: int,
        body: str,
        plan: list[Job],
        now: float,
    ) -> None:
        self.key, self.row, self.event = key, None, event
        self._engine, self.plan, self._now = engine, plan, now
        self._new = position, body, engine.stamp(now)

    def apply(self, row: Row | None) -> Row | None:
        self.leases: list[Lease] = []
        self.deaths: tuple[Lease, ...] = ()
        self.reply: Reply | None = None
        self.is_new = row is None
        # What has come of the event, apart from the jobs that this request is to run.
        self.verdict = "duplicate"
        if row is not None:
            return self._resend(row)

        event, (position, body, at) = self.event, self._new
        record = Record.new(event.id, event.type, position, list(map(replace, self.plan)))
        row = new_row(self.key, "inbox", event.endpoint, record, at, body)
        if not record.jobs:
            self.verdict = "unhandled"
        self._start(row, record)
        return record.written_to(row)

    def _start(self, row: Row, record: Record) -> None:
        for job in record.jobs:
            if job.mode == BACKGROUND:
                self.verdict = "queued"
            else:
                self.leases.append(self._engine.take(row, record, job, self._now))

    def _resend(self, row: Row) -> Row:
        engine, now, record = self._engine, self._now, Record.read(row)
        if not record.jobs:
            record.jobs = list(map(replace, self.plan))
            if not record.jobs:
                self.verdict = "unhandled"
            elif record.type != self.event.type:
                # A handler must not be given the stored event, of another type, that shares this key. If that one is
                # being replayed, the worker has yet to decide whether it has jobs.
                self.verdict = "displaces" if row.status == UNHANDLED else "in_progress"
            else:
                self._start(row, record)
                return record.written_to(row)
            return row

        is_busy = False
        for job in record.jobs:
            if job.mode == BACKGROUND:
                if job.state == DEAD:
                    job.revive(now)
                    self.verdict = "queued"
                continue
            self.reply = self.reply or job.stored_reply()
            if death := engine.recover(row, record, job, now):
                self.deaths += (death,)
            is_busy |= job.state == RUNNING
            if job.state in (PENDING, DEAD):
                self.leases.append(engine.take(row, record, job, now, outside_schedule=True))
        changed = self.leases or self.verdict == "queued"
        if is_busy:
            self.verdict = "in_progress"
        return record.written_to(row) if changed else row


def unreadable_row(engine: Engine, request: Request, body: str, outcome: Outcome) -> tuple[Row, Lease]:
    """An authentic body that does not parse is kept as a dead record, once however often it is resent."""
    now, job = engine.now(), Job("(parse)", REQUEST_ONLY)
    record = Record(None, "", 0, [job])
    key = make_key("malformed", (request.endpoint, sorted(request.params.items()), request.fingerprint()))
    row = new_row(key, "inbox", request.endpoint, record, engine.stamp(now), body)
    lease = engine.take(row, record, job, now)
    job.settle(outcome, None, lease.policy, now)
    return record.written_to(row), lease
