"""Erasing entries, without harming the others that share their body. All of this blocks."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from webhook_guard.joblog.search import Reader, Search, read_bodies
from webhook_guard.joblog.selections import PAGE, Part, Selection, pages_of, positions_in_use, spellings, with_bodies
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.executions import FRESH_FOR
from webhook_guard.jobs.records import STATUSES, Record
from webhook_guard.jobs.scheduling import Schedule, change_record
from webhook_guard.jobs.states import RUNNING
from webhook_guard.stores import Query, Row, Store


def erase(engine: Engine, reader: Reader, selection: Selection, is_search_alone: bool, dry_run: bool) -> Iterator[int]:
    """Erase the selected records a page at a time, and yield how many each page had.

    Where the searched text is not in what an entry is about, only that text goes, and the work stays. A search that
    `is_search_alone` finds every copy of the text, and any other choice must look for the batches that repeat it.
    """
    shared: dict[str | None, Row] = {}
    earliest: dict[tuple[str, str], float] = {}
    safe_at = 0.0  # When every job that had a lease, but had not started, will have seen that it is erased.
    for rows in selection.candidates():
        matches = selection.matching(rows)
        for record, _ in matches:
            earliest[record.row.queue, record.params_hash] = record.row.at
        matches = [match for match in matches if match.record.row.body or match.part is Part.ATTEMPTS]
        if dry_run:
            yield len(matches)
            continue
        _check_separable(engine, selection, [record for record, part in matches if part is Part.OWN])
        changes = {Part.OWN: _erase} | dict.fromkeys((Part.ENVELOPE, Part.ATTEMPTS), partial(_scrub, selection.search))
        edits = [change_record(record, changes[part]) for record, part in matches]
        changed = [record for record in engine.commit(edits).result() if record] if edits else []
        if any(job.state is RUNNING for record in changed if record.is_erased for job in record.jobs):
            safe_at = time.monotonic() + FRESH_FOR
        shared |= still_shared(engine.store, [record.row for record, part in matches if part is not Part.ATTEMPTS])
        if edits:
            engine.wake()
        yield len(changed)
    trim_batches(engine.store, reader, shared.values())
    for (queue, params_hash), since in () if dry_run or is_search_alone else earliest.items():
        if queue in reader.batching_queues():
            trim_batches(engine.store, reader, _with_strays(engine, reader, queue, params_hash, since))
    time.sleep(max(safe_at - time.monotonic(), 0))


def still_shared(store: Store, rows: Sequence[Row]) -> dict[str | None, Row]:
    """Return one of these rows for each of their bodies that is still stored."""
    by_body = {row.body: row for row in rows}
    return {body.id: by_body[body.id] for body in read_bodies(store, [id for id in by_body if id])}


def trim_batches(store: Store, reader: Reader, sharers: Iterable[Row]) -> None:
    """Leave in the batches of these rows only the items that entries refer to."""
    for row in sharers:
        while bodies := store.bodies([row.body or ""]):
            contents = reader.read(row, bodies[0])
            trimmed = contents.only(positions_in_use(store, contents, row))
            if trimmed is None or store.replace_body(contents.body, trimmed):
                break


def _with_strays(engine: Engine, reader: Reader, queue: str, params_hash: str, since: float) -> Iterator[Row]:
    """Yield a row of each batch since then that holds an item with no entry, which may be a copy of an erased one."""
    query = Query(engine.kind, spellings(STATUSES), queue, after=(since - 60, ""), limit=PAGE)
    last = None  # A large batch spans many pages.
    for rows in pages_of(engine.store, query):
        records = [Record.read(row) for row in rows if row.body != last]
        for body, sharers in with_bodies(engine.store, [each for each in records if each.params_hash == params_hash]):
            if body.refs < len(reader.read(sharers[0].row, body).payloads):
                yield sharers[0].row
        last = rows[-1].body


def _check_separable(engine: Engine, selection: Selection, records: Sequence[Record]) -> None:
    """Only a shared body is opened, so an entry whose key is lost can still be erased."""
    for body, sharers in with_bodies(engine.store.inner, records):
        # In a batch that cannot be split, a search finds every item, though the text may be in only one.
        if len(sharers) < body.refs or (selection.search and len(sharers) > 1):
            for contents, _ in selection.with_contents(sharers):
                contents.check_separable()


def _erase(record: Record, schedule: Schedule) -> Record | None:
    was_erased, record.is_erased = record.is_erased, True
    return None if was_erased else record


def _scrub(search: Search | None, record: Record, schedule: Schedule) -> Record | None:
    assert search is not None
    for job in record.jobs:
        job.forget(search.is_in)
    return record
