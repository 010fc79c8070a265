"""What the store knows of a catch-up's source, and the problems that follow from it. All of this blocks.

A source has three kinds of row: its checkpoint, the record of its recurring job, and one for each event that its vendor
has been asked to send again.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING

from msgspec import Struct, json
from msgspec.structs import replace

from webhook_guard.catchup import Resend
from webhook_guard.joblog.entries import EVENTS
from webhook_guard.joblog.problems import PATIENCE, Problem, problem, when
from webhook_guard.joblog.retention import DAY, delete
from webhook_guard.joblog.selections import rows_of
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.outcomes import FAILURES, Ending
from webhook_guard.jobs.records import INBOX, Record
from webhook_guard.log import printable
from webhook_guard.receiving import runs
from webhook_guard.stores import Query, Row, Store
from webhook_guard.stores.edits import update
from webhook_guard.stores.keys import digest

if TYPE_CHECKING:
    from webhook_guard.receiving.endpoints import Endpoint

_CHECKPOINT, _AWAITED = "checkpoint", "awaited"
_GAP_KEPT_FOR = 7 * DAY


class Checkpoint(Struct, array_like=True):
    """How far a source has been read. `id` is the same for each of the source's rows."""

    id: str
    endpoint: str
    params: dict[str, str]
    name: str
    first_seen: float
    until: float  # Every window up to this time has been read whole.
    tried_at: float
    gap: tuple[float, float, float] | None = None  # A time that has not been read, and when that was found.
    before: float = 0.0  # What `until` was before it last moved.

    def read_until(self, now: float) -> float:
        """Return `until`, unless a clock that was ahead has set it."""
        return self.until if self.until <= now else min(max(self.before, self.first_seen), now)

    @staticmethod
    def read(row: Row) -> "Checkpoint":
        """Read a checkpoint's row."""
        return json.decode(row.doc, type=Checkpoint)

    def to_row(self) -> Row:
        """Return the row's next version."""
        row = Row(checkpoint_key(self.id), _CHECKPOINT, self.first_seen, self.endpoint)
        return row.changed(_CHECKPOINT, json.encode(self).decode())


class Awaited(Struct, array_like=True):
    """An event that a source has listed and that has not arrived."""

    resend: Resend
    found_at: float
    asked_at: float | None = None

    def to_row(self, source: str) -> Row:
        """Return the row's next version."""
        row = Row(awaited_key(source, self.resend.id), _AWAITED, self.found_at, source)
        return row.changed(_AWAITED, json.encode(self).decode())


def checkpoint_key(source: str) -> str:
    """Return the key of a source's checkpoint."""
    return f"{_CHECKPOINT}:{source}"


def job_key(source: str) -> str:
    """Return the key of the record of a source's job."""
    return f"catch-up:{source}"


def awaited_key(source: str, id: str) -> str:
    """Return the key of the row that says that an event is awaited."""
    return f"{_AWAITED}:{digest((source, id))}"


def awaited(store: Store, source: str) -> Iterator[tuple[Row, Awaited]]:
    """Yield what has been awaited from a source, oldest first. Some of it may have arrived since."""
    for row in rows_of(store, Query(_AWAITED, [_AWAITED], source, oldest_first=True)):
        yield row, json.decode(row.doc, type=Awaited)


def has_arrived(store: Store, endpoint: str, params: Mapping[str, str], id: str) -> bool:
    """Say whether an endpoint has an event with this id, for this tenant."""
    rows = store.named(INBOX, printable(id))
    return any(row.queue == endpoint and (row.tenant or "") == runs.key_of(params) for row in rows)


def every(store: Store, endpoint: str | None = None) -> Iterator[Checkpoint]:
    """Yield the checkpoints of one endpoint or of all, also those of sources that have been removed."""
    return map(Checkpoint.read, rows_of(store, Query(_CHECKPOINT, [_CHECKPOINT], endpoint)))


def in_use(engine: Engine, endpoints: Mapping[str, "Endpoint"]) -> list[Checkpoint]:
    """Return the checkpoints of the sources that the app has. Where it lacks the endpoint, take those lately used."""
    return [
        each
        for each in every(engine.store)
        if (each.id in own.catch_ups if (own := endpoints.get(each.endpoint)) else engine.now() - each.tried_at < DAY)
    ]


def prune(engine: Engine, endpoints: Mapping[str, "Endpoint"], before: float) -> None:
    """Delete the rows of the sources that the app does not have, and that have not been tried since `before`."""
    store, kept = engine.store, {each.id for each in in_use(engine, endpoints)}
    for id in [each.id for each in every(store) if each.id not in kept and each.tried_at < before]:
        delete(store, [row for row, _ in awaited(store, id)] + store.get([job_key(id), checkpoint_key(id)]))


def problem_of(engine: Engine, checkpoint: Checkpoint) -> Problem | None:
    """Say what is wrong with a source, if anything is."""
    store, now = engine.store, engine.now()
    faults: list[tuple[float, str, str]] = []
    tries = [each for row in store.get([job_key(checkpoint.id)]) for each in Record.read(row).jobs[0].log]
    ended = [each for each in tries if each.ending in (*FAILURES, Ending.SUCCEEDED)]
    if ended and ended[-1].ending in FAILURES:
        *_, began = takewhile(lambda each: each.ending in FAILURES, reversed(ended))
        summary = f"Its last run failed: {ended[-1].error}. It has been read up to {when(checkpoint.until)}."
        faults.append((began.started, summary, "Mend the cause. It is tried again by itself, and skips nothing."))
    late = [
        (row, each)
        for row, each in awaited(store, checkpoint.id)
        if now - each.found_at >= PATIENCE
        and not has_arrived(store, checkpoint.endpoint, checkpoint.params, each.resend.id)
    ]
    if late:
        first = late[0][1]
        summary = (
            f"It has asked for {EVENTS.counted(len(late))} that never came, starting with {printable(first.resend.id)} "
            f"at {when(first.found_at)}."
        )
        advice = "Read the vendor's log of deliveries and this endpoint's refusals, or dismiss this to give them up."
        faults.append((first.found_at + PATIENCE, summary, advice))
    if (gap := checkpoint.gap) and now - gap[2] < _GAP_KEPT_FOR:
        summary = (
            f"The time from {when(gap[0])} to {when(gap[1])} has not been read: it is too long ago, or the source was "
            "another."
        )
        advice = (
            "Catch up by hand since then. If that cannot be done, compare your records with the vendor's, and "
            "dismiss this."
        )
        faults.append((gap[2], summary, advice))
    if not faults:
        return None
    whose = "".join(f" for {name}={printable(value, 80)}" for name, value in checkpoint.params.items())
    summary = f"Events may be missing at {checkpoint.endpoint}{whose}, by its catch-up from {checkpoint.name}."
    return problem(
        *(INBOX, "catch_up", checkpoint.id, min(faults)[0], len(late)),
        " ".join([summary, *(each[1] for each in faults)]),
        " ".join(each[2] for each in faults),
        endpoint=checkpoint.endpoint,
        params=checkpoint.params,
        _dismiss=partial(_dismiss, engine, checkpoint.id, [row for row, _ in late]) if late or gap else None,
    )


def _dismiss(engine: Engine, source: str, late: list[Row]) -> None:
    def without_gap(row: Row | None) -> Row | None:
        return row and replace(Checkpoint.read(row), gap=None).to_row()

    delete(engine.store, late)
    engine.commit([update(checkpoint_key(source), None, without_gap)]).result()
