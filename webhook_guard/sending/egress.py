"""Faults on our side of a delivery, in one row that all processes share.

A proxy that refuses one customer's host is that customer's trouble, and one that refuses everybody's is ours. So the
row lists the tenants that have been refused since a post last got through.
"""

from functools import partial

from msgspec import Struct, json
from msgspec.structs import replace

from webhook_guard.jobs.engine import Engine
from webhook_guard.log import printable
from webhook_guard.sending import subscriptions
from webhook_guard.stores import Row
from webhook_guard.stores.edits import Edit, Rows
from webhook_guard.stores.keys import digest

KEY = "egress"
FAULT = "the proxy has refused the hosts of five or more tenants, and has let no post through"
MOST_WAITS = 20
_ENOUGH_TENANTS = 5
_RENEW_EVERY = 60.0
# With no word of another refusal for this long, nothing is waiting for the proxy any more.
_FORGOTTEN_AFTER = 3600.0


class Egress(Struct, frozen=True, array_like=True):
    """The row's document."""

    refused: dict[str, str] = {}  # For the hash of each tenant that has been refused, one of its subscriptions.
    first_at: float = 0.0
    last_at: float = 0.0
    # Some of the subscriptions that wait for a fault of ours: since when, and why.
    waits: dict[str, tuple[float, str]] = {}

    @staticmethod
    def read(row: Row | None) -> "Egress":
        """Read the row, if there is one."""
        return json.decode(row.doc, type=Egress) if row else Egress()

    def blocks_everybody(self, now: float) -> bool:
        """Say whether so many tenants are being refused that the proxy must be at fault."""
        return len(self.refused) >= _ENOUGH_TENANTS and now - self.last_at < _FORGOTTEN_AFTER

    def save(self, rows: Rows) -> None:
        """Write the row, or delete it if all is well."""
        if self.refused or self.waits:
            rows.put(Row(KEY, KEY, 0.0).changed(KEY, json.encode(self).decode()))
        else:
            rows.delete(KEY)


def read(engine: Engine) -> Egress:
    """Return what the store says. This blocks."""
    return Egress.read(next(iter(engine.store.get([KEY])), None))


def note_refusal(tenant: str | None, subscription: str) -> Edit[bool]:
    """Return the edit that notes a refusal by the proxy. Its result says whether the fault is ours."""
    return Edit(KEY, partial(_refuse, digest(tenant or (subscription,)), subscription), locks=[KEY])


def note_fault(subscription: str, why: str) -> Edit[None]:
    """Return the edit that notes that a subscription's deliveries wait for a fault of ours."""

    def apply(rows: Rows) -> None:
        old = Egress.read(rows.get(KEY))
        if subscription in old.waits:
            return
        waits = dict(old.waits)
        if len(waits) >= MOST_WAITS:  # One whose deliveries were discarded must not keep its place for ever.
            oldest = min(waits, key=waits.__getitem__)
            if rows.now - waits[oldest][0] >= _FORGOTTEN_AFTER:
                del waits[oldest]
        if len(waits) < MOST_WAITS:
            replace(old, waits=waits | {subscription: (rows.now, printable(why, 300))}).save(rows)

    return Edit(KEY, apply)


def note_passage(subscription: str, has_answer: bool) -> Edit[None]:
    """Return the edit that notes that a post has got past our side. One that `has_answer` has got past the proxy."""

    def apply(rows: Rows) -> None:
        old = Egress.read(rows.get(KEY))
        waits = {id: wait for id, wait in old.waits.items() if id != subscription}
        new = Egress(waits=waits) if has_answer else replace(old, waits=waits)
        if new != old:
            new.save(rows)

    return Edit(KEY, apply)


def _refuse(tenant: str, subscription: str, rows: Rows) -> bool:
    old, now = Egress.read(rows.get(KEY)), rows.now
    is_known = len(old.refused) >= _ENOUGH_TENANTS
    new = Egress(old.refused if is_known else old.refused | {tenant: subscription}, old.first_at or now, now, old.waits)
    if new.refused != old.refused or now - old.last_at > _RENEW_EVERY:
        new.save(rows)
    if new.blocks_everybody(now):  # The first few refusals were blamed on their subscribers.
        blamed = {subscription} if is_known else {subscription, *new.refused.values()}
        for row in map(rows.get, blamed):
            if row and (stored := subscriptions.read(row)) and (stored.failing_since or 0) >= new.first_at - 60:
                rows.put(replace(stored, failing_since=None).to_row(row))
    return new.blocks_everybody(now)
