"""Putting all that an inbox or an outbox has stored under its first key. All of this blocks."""

from collections.abc import Iterator, Sequence

from webhook_guard.errors import ConfigError
from webhook_guard.joblog.search import read_bodies
from webhook_guard.joblog.selections import PAGE, pages_of, spellings
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.keyring import SealedStore
from webhook_guard.jobs.records import STATUSES, Record
from webhook_guard.jobs.sealing import MARK, PRIVATE, RECORDS, mark_of, open_body, seal_body, seal_row
from webhook_guard.stores import Query, Row
from webhook_guard.stores.protocol import Change
from webhook_guard.vault import Vault


def reencrypt(engine: Engine) -> Iterator[int]:
    """Go through the rows a page at a time, and yield how many entries of each page had to be changed.

    It may be cut off and run again, and then passes over what it has done.
    """
    store = engine.store
    store.refresh()
    if not (vault := store.sealer):
        raise ConfigError(store.lack or "reencrypt needs an encryption_key")
    if store.vault and store.vault.ids[0] != vault.ids[0]:
        raise ConfigError("the first encryption key has been replaced before, and cannot be used again; make a new one")
    yield from _one_pass(store, vault, engine.kind)
    store.retire_other_keys(vault.ids[0])
    yield from _one_pass(store, vault, engine.kind)  # For what other processes wrote meanwhile.
    store.refresh()
    if len(store.keyring.ids) > 1:
        raise ConfigError(
            "another process has begun to encrypt with another key; give all the same first key, and try again"
        )


def _one_pass(store: SealedStore, vault: Vault, box: str) -> Iterator[int]:
    for kind, statuses in (dict.fromkeys(RECORDS[box], spellings(STATUSES)) | PRIVATE[box]).items():
        for rows in pages_of(store.inner, Query(kind, statuses, limit=PAGE)):
            keys, bodies = _reseal_rows(store, vault, rows, kind in RECORDS[box]), _reseal_bodies(store, vault, rows)
            yield sum(row.key in keys or row.body in bodies for row in rows) if kind == box else 0


def _reseal_rows(store: SealedStore, vault: Vault, rows: Sequence[Row], are_records: bool) -> set[str]:
    def is_stale(row: Row) -> bool:
        if not are_records:
            return not row.doc.startswith(mark_of(vault))
        sealed = [each for job in Record.read(row).jobs for each in job.sealed] if MARK in row.doc else []
        return seal_row(vault, row) is not row or not all(each.startswith(mark_of(vault)) for each in sealed)

    changed = set()
    while stale := store.opened([row for row in rows if is_stale(row)]):
        for job in (job for row in stale for job in Record.read(row).jobs) if are_records else ():
            job.require_open()
        changes: list[Change] = [(row, row.changed(row.status, row.doc, row.due, row.lane)) for row in stale]
        refused = store.inner.write(store.sealed_write(changes, {})[0], {})
        rows = [row for row in refused.values() if row]  # These have changed meanwhile, and are tried again.
        changed |= {row.key for row in stale}
    return changed


def _reseal_bodies(store: SealedStore, vault: Vault, rows: Sequence[Row]) -> set[str]:
    changed = set()
    for body in read_bodies(store.inner, {row.body for row in rows if row.body}):
        stale = [body]
        while stale and not stale[0].meta.startswith(mark_of(vault)):
            is_done = store.inner.replace_body(stale[0], seal_body(vault, open_body(vault, stale[0])))
            stale = [] if is_done else store.inner.bodies([body.id])
            changed.add(body.id)
    return changed
