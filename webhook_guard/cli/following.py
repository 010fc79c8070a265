"""Noticing what is new in a ledger, by reading its newest entries again and again."""

from collections.abc import Iterator, Mapping
from typing import Any

from webhook_guard.jobs.entries import Entry
from webhook_guard.jobs.ledger import Ledger

# Every arrival is seen, but a change only while its entry is among this many of the newest that match.
WATCHED = 200


def changes(ledger: Ledger, filters: Mapping[str, Any], backlog: int) -> Iterator[list[Entry]]:
    """The last `backlog` entries; then, at each step, those that have come or changed. Oldest first."""
    entries = ledger.list(limit=WATCHED, **filters)
    yield entries[:backlog][::-1]
    while True:
        seen = {entry.ref: _stage(entry) for entry in entries}
        newest = entries[0].received_at if entries else None
        page = entries = ledger.list(limit=WATCHED, **filters)
        while len(page) == WATCHED and filters.get("id") is None and (not newest or page[-1].received_at > newest):
            page = ledger.list(limit=WATCHED, before=page[-1].ref, **filters)
            entries = entries + page
        yield [entry for entry in reversed(entries) if seen.get(entry.ref) != _stage(entry)]


def _stage(entry: Entry) -> tuple[object, ...]:
    return entry.status, *((attempt.number, attempt.outcome) for attempt in entry.attempts)
