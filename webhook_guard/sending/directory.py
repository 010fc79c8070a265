"""Finding, adding and changing subscriptions. All of this blocks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from types import EllipsisType
from typing import TypeAlias

from msgspec.structs import replace

from webhook_guard.errors import ConfigError, NotFound
from webhook_guard.joblog.retention import DAY
from webhook_guard.joblog.selections import PAGE, pages_of
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.records import PRUNED, Record
from webhook_guard.jobs.states import SUCCEEDED
from webhook_guard.log import printable
from webhook_guard.sending import subscriptions
from webhook_guard.sending.reviews import amend, deliveries_of, sweep_page
from webhook_guard.sending.settings import check_flag
from webhook_guard.sending.subscriptions import ACTIVE, DISABLED, KIND, UNSEALED, Stored, Sweep
from webhook_guard.stores import Query, Row
from webhook_guard.stores.edits import insert
from webhook_guard.stores.keys import token
from webhook_guard.vault import Vault

# One tenant, no tenant, or any.
Whose: TypeAlias = str | EllipsisType | None
PLAIN_SWEEP = Sweep("")
_REVIVED_FOR = 7 * DAY
_ALL = Query(KIND, (ACTIVE, DISABLED), limit=PAGE)


class Directory:
    """The subscriptions in a store. It needs no encryption key.

    held_for: how long a disabled subscription's deliveries are held.
    tenant: if this is given, no other tenant's subscriptions exist.
    """

    def __init__(self, engine: Callable[[], Engine], held_for: float, tenant: Whose = ...) -> None:
        self._get_engine = engine
        self._held_for = held_for
        self._tenant = tenant

    def get(self, id: str) -> tuple[Row, Stored]:
        """Return a subscription's row and document, or raise `NotFound`."""
        for row, stored in _readable(self._engine.store.get([printable(str(id).strip())])):
            if self._tenant in (..., stored.tenant):
                return row, stored
        raise _not_found(id)

    def list(self, tenant: Whose = ..., before: str | None = None) -> Iterator[tuple[Row, Stored]]:
        """Yield one tenant's subscriptions, or all, newest first. With `before`, start after the one with that id."""
        store, query = self._engine.store, _ALL if before is None else _ALL.past(self.get(before)[0])
        if tenant is ... and self._tenant is ...:
            return _readable(chain.from_iterable(pages_of(store, query)))
        if tenant is not ... and self._tenant not in (..., tenant):
            return iter(())
        rows = store.named(KIND, subscriptions.label_of(self._tenant if tenant is ... else tenant))  # type: ignore[arg-type]
        return _readable(sorted(filter(query.matches, rows), key=lambda row: (row.at, row.key), reverse=True))

    def add(self, tenant: str | None, describe: Callable[[str], Stored]) -> tuple[Row, Stored]:
        """Add the subscription that `describe` makes from a new id."""
        engine = self._engine
        row = subscriptions.new_row(tenant, engine.stamp(engine.now()))
        stored = describe(row.key)
        return engine.commit([insert(stored.to_row(row))]).result()[0], stored

    def amend(self, id: str, change: Callable[[Stored], Stored], sweep: Sweep = PLAIN_SWEEP) -> tuple[Row, Stored]:
        """Change a subscription, and apply that to its waiting deliveries. If this is cut off, a worker finishes."""
        row, stored = self.get(id)
        if stored.sweep:
            self._sweep(row)
        [result] = self._engine.commit([amend(row.key, partial(amended, change, sweep))]).result()
        if result is None or result[1].is_removed:
            raise _not_found(id)
        self._sweep(result[0])
        return result[0], result[2]

    def disable(self, id: str, reason: str) -> None:
        """Hold a subscription's deliveries."""
        self.amend(id, lambda stored: replace(stored, disabled_reason=reason, failing_since=None, tripped_at=None))

    def enable(self, id: str, discard_held: bool) -> None:
        """Make a subscription's deliveries again. Unless they are discarded, send the held and the lately dead."""
        change = partial(replace, disabled_reason=None, failing_since=None, tripped_at=None, paused_until=0.0)
        row, stored = self.get(id)
        if check_flag(discard_held, "discard_held") or not stored.disabled_reason:
            self.amend(id, change, Sweep("", discards_held=discard_held))
        else:
            self.amend(id, change, Sweep("", revives_since=self._last_success(row, stored)))

    def remove(self, id: str) -> None:
        """Delete a subscription, and discard its unfinished and dead deliveries."""
        self.amend(id, lambda stored: Stored("", [], stored.tenant, stored.scheme, [], target="", is_removed=True))

    @property
    def _engine(self) -> Engine:
        return self._get_engine().opened()

    def _last_success(self, row: Row, stored: Stored) -> float:
        """Return when a delivery last succeeded, or a week ago if none has since."""
        engine = self._engine
        since = engine.now() - _REVIVED_FOR
        query = deliveries_of(row, stored, [SUCCEEDED.value, PRUNED])._replace(after=(since - _REVIVED_FOR, ""))
        jobs = (job for each in engine.store.find(query) for job in Record.read(each).jobs)
        return max([since, *(job.log[-1].started for job in jobs if job.state is SUCCEEDED)])

    def _sweep(self, row: Row | None) -> None:
        while row:
            row = sweep_page(self._engine, row, self._held_for)


def amended(change: Callable[[Stored], Stored], sweep: Sweep, stored: Stored) -> Stored:
    """Return a changed document, with a sweep like this one if the change bears on waiting deliveries."""
    if stored.is_removed:
        return stored
    new = change(stored)
    before, after = ((bool(each.disabled_reason), each.is_removed, each.rate, each.ordered) for each in (stored, new))
    # Each delivery meets a new pause when it is claimed, but one that already waits cannot see a pause end early.
    if before == after and new.paused_until >= stored.paused_until and new.target == stored.target:
        return new
    unfinished = stored.sweep or sweep
    hastens, since = unfinished.hastens or new.target != stored.target, sweep.revives_since or unfinished.revives_since
    return replace(new, sweep=Sweep(token(), None, sweep.discards_held, hastens, since))


def seal_urls(engine: Engine, vault: Vault) -> None:
    """Encrypt the URLs that stored format 1 kept in the clear, unless the vault's key is not that of their secrets."""

    def seal(id: str, stored: Stored) -> Stored:
        with suppress(ConfigError):
            vault.open(stored.secrets[0][0], id)
            return stored.with_target(vault, id, *stored.open_target(vault, id))
        return stored

    for rows in pages_of(engine.store, _ALL._replace(type=UNSEALED)):
        engine.commit([amend(row.key, partial(seal, row.key)) for row in rows]).result()


def _readable(rows: Iterable[Row]) -> Iterator[tuple[Row, Stored]]:
    for row in rows:
        if row.kind == KIND and (stored := subscriptions.read(row)) and not stored.is_removed:
            yield row, stored


def _not_found(id: str) -> NotFound:
    return NotFound(f"there is no subscription {printable(str(id))}")
