"""The filters that choose entries, and reading the entries that they choose a page at a time."""

import heapq
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum, auto
from itertools import chain, islice
from typing import NamedTuple, TypeAlias, TypedDict

from webhook_guard.errors import ConfigError
from webhook_guard.joblog.entries import Status
from webhook_guard.joblog.search import Contents, Reader, Search, Sieve, read_bodies, sift
from webhook_guard.jobs import steps
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.records import (
    PENDING_STATUSES,
    PRUNED,
    STATUSES,
    Record,
    delivery_label,
    stored_statuses,
    tenant_column,
)
from webhook_guard.jobs.states import DISCARDED, PENDING, SUCCEEDED, State
from webhook_guard.log import printable
from webhook_guard.stores import Body, Query, Row, Store
from webhook_guard.stores.keys import NAME_END

# A datetime, Unix time, or a timedelta before now.
Moment: TypeAlias = datetime | timedelta | float
PAGE = 500
ALL_TIME = (-sys.float_info.max, sys.float_info.max)
# A search reads this many pages in order, which finds common text at once, before it sifts the whole store.
_PAGES_BEFORE_SIFTING = 4
# Sifting costs about this many times less for each row than reading in order does.
_SIFTING_GAIN = 5
_FEW_YEARS = 1e8
# The entries of one batch were recorded within moments of each other. These are the spans that are tried.
_BATCH_SPANS = (0.01, 2.0, 120.0)


class EntryFilters(TypedDict, total=False):
    """An entry is chosen if it passes every filter that is given.

    status, type, endpoint, tenant: these must be equal. For a delivery, `endpoint` is its subscription's id.
    since, until: when it was first recorded, as a datetime, Unix time, or a timedelta before now.
    search: its ref, or text that it holds, in any letter case: in its id, headers, path parameters or own payload,
        in its steps, errors, replies or responses, or in its batch's envelope.
    whole: whether `search` takes only whole matches, so that "cus_12" does not find "cus_123".
    params: path parameters that its request had, such as {"shop": "acme"}. A pruned or erased entry has none.
    """

    status: Status | None
    type: str | None
    endpoint: str | None
    tenant: str | None
    since: Moment | None
    until: Moment | None
    search: str | None
    whole: bool
    params: Mapping[str, str] | None


class Filters(EntryFilters, total=False):
    """`EntryFilters`, and one more.

    handler: it has a job for this handler, in the state `status` if that is given. Replaying and discarding then leave
        its other jobs alone.
    """

    handler: str | None


class Part(Enum):
    """The part of an entry in which a search has found its text."""

    OWN = auto()  # What the entry is about: its id, headers, path parameters, payload or steps.
    ENVELOPE = auto()  # What its batch holds beside the payloads of entries.
    ATTEMPTS = auto()  # Its errors, replies and responses.


class Match(NamedTuple):
    """A chosen record."""

    record: Record
    part: Part = Part.OWN


class Selection:
    """The records with this `id` or ref, if one is given, that pass `filters`."""

    def __init__(self, engine: Engine, reader: Reader, id: str | None, filters: Filters) -> None:
        if unknown := filters.keys() - Filters.__optional_keys__:
            raise TypeError(f"there is no filter named {min(unknown)}")
        self._engine = engine
        self._reader = reader
        self.id = None if id is None else str(id)
        text = "" if filters.get("search") is None else str(filters["search"]).strip("\ufeff").strip()
        self.search = Search(text, bool(filters.get("whole"))) if text else None
        self._sieve = Sieve(self.search.text) if self.search else None
        params = filters.get("params")
        if params is not None and not (isinstance(params, Mapping) and params):
            raise ConfigError('params must name at least one path parameter, as in {"shop": "acme"}')
        self._params = {name: str(value) for name, value in (params or {}).items()}
        self.reads_bodies = bool(self.search or self._params)
        status, endpoint, type = filters.get("status"), filters.get("endpoint"), filters.get("type")
        tenant, since, until = filters.get("tenant"), filters.get("since"), filters.get("until")
        self.handler, self.state = filters.get("handler"), status and _checked(status)
        self.reads_records = self.reads_bodies or bool(self.handler)
        self.query = Query(
            engine.kind,
            _statuses(self.state, is_of_one_job=bool(self.handler)),
            queue=endpoint and printable(endpoint),
            type=type and printable(type),
            tenant=None if tenant is None else tenant_column(tenant),
            after=None if since is None else (unix_time(since, self._engine.now()), ""),
            before=None if until is None else (unix_time(until, self._engine.now()), ""),
            limit=PAGE,
        )

    def only(self, statuses: Sequence[str]) -> "Selection":
        """Leave out records with any other status, and return the selection."""
        wanted = spellings(statuses)
        self.query = self.query._replace(statuses=[status for status in self.query.statuses if status in wanted])
        return self

    def count(self) -> int:
        """Return how many records are chosen."""
        return sum(map(len, self.pages())) if self.id is not None or self.reads_records else self._count(self.query)

    def pages(self, *, oldest_first: bool = False) -> Iterator[list[Record]]:
        """Yield the chosen records. A page may be empty, so that a long search can show progress."""
        for rows in self.candidates(oldest_first=oldest_first):
            yield [match.record for match in self.matching(rows)]

    def candidates(self, *, oldest_first: bool = False) -> Iterator[Sequence[Row]]:
        """Yield the rows that pass every filter but `params` and `search`, and that may hold the searched text."""
        query = self.query._replace(oldest_first=oldest_first)
        if self.id is None:
            yield from self._sifted(query, self._sieve) if self._sieve else pages_of(self._engine.store, query)
        else:
            yield from _in_pages(_in_order(query, [row for row in self._named(self.id) if query.matches(row)]))

    def matching(self, rows: Sequence[Row]) -> list[Match]:
        """Return the records of those rows that have the wanted path parameters and hold the searched text."""
        records = [Record.read(row) for row in rows]
        if name := self.handler:
            records = [each for each in records if (job := each.job(name)) and self.state in (None, PRUNED, job.state)]
        if wanted := self._params.items():
            bodies = {each.body.id for each, _ in self.with_contents(records) if wanted <= each.params.items()}
            records = [record for record in records if record.row.body in bodies]
        if not (search := self.search) or not self._sieve:
            return [Match(record) for record in records]
        found = {each.row.key: Part.ATTEMPTS for each in records if search.is_in([job.texts for job in each.jobs])}
        found |= {each.row.key: Part.OWN for each in records if search.is_in(self.steps_of(each))}
        encoding = self._reader.encoding_queues()
        for body, sharers in with_bodies(self._engine.store, records):
            if sharers[0].row.queue in encoding or self._sieve.passes_body(body):
                parts = self._found_in(self._reader.read(sharers[0].row, body), sharers, search)
                found |= {key: part for key, part in parts.items() if found.get(key) is not Part.OWN}
        named = (
            each for each in records if search.is_in(each.id or each.row.key) or search.text == each.row.key.casefold()
        )
        found |= {record.row.key: Part.OWN for record in named}
        return [Match(record, found[record.row.key]) for record in records if record.row.key in found]

    def _found_in(self, contents: Contents, sharers: Sequence[Record], search: Search) -> dict[str, Part]:
        whole_body = [] if contents.is_batch else [contents.payload(0), contents.text()]
        if search.is_in([dict(contents.headers), dict(contents.params), whole_body]):
            return {each.row.key: Part.OWN for each in sharers}
        if not contents.is_batch:
            return {}
        searches = {search, search.as_parsed()} if search.is_in(contents.text()) else {search}
        hits = {position for position, item in contents.payloads.items() if any(each.is_in(item) for each in searches)}
        if own := {each.row.key: Part.OWN for each in sharers if each.position in hits}:
            return own
        # An item has no entry if it repeated an earlier event, or has outlived its own.
        is_stray = bool(hits - positions_in_use(self._engine.store, contents, sharers[0].row)) if hits else False
        is_in_envelope = is_stray or (not hits and search.is_in(contents.text()))
        return {each.row.key: Part.ENVELOPE for each in sharers if is_in_envelope}

    def concerns(self, queue: str, params: Mapping[str, str], texts: object) -> bool:
        """Say whether something that is no entry, such as a refusal, passes the filters for place and text."""
        is_there = self.query.queue in (None, queue) and self._params.items() <= params.items()
        return is_there and (self.search is None or self.search.is_in([dict(params), texts]))

    def steps_of(self, record: Record) -> list[tuple[str, str]]:
        """Return the name and the result of each of a record's steps."""
        store = self._engine.store
        return [(each.name, each.result) for job in record.jobs if job.steps for each in steps.read(store, job)]

    def with_contents(self, records: Sequence[Record]) -> Iterator[tuple[Contents, list[Record]]]:
        """Yield each body that these records refer to, with the records that share it."""
        for body, sharers in with_bodies(self._engine.store, records):
            yield self._reader.read(sharers[0].row, body), sharers

    def _sifted(self, query: Query, sieve: Sieve) -> Iterator[Sequence[Row]]:
        store = self._engine.store
        for _ in range(_PAGES_BEFORE_SIFTING):
            if not (page := store.find(query)):
                return
            yield page
            query = query.past(page[-1])
        everything, encoding = Query(query.kind, spellings(STATUSES)), self._reader.encoding_queues()
        is_unfiltered = self.query._replace(limit=everything.limit) == everything
        is_worthwhile = is_unfiltered or self._count(query) * _SIFTING_GAIN > self._count(everything)
        rows = (yield from sift(store, query, sieve)) if is_worthwhile else None
        if rows is None:
            yield from pages_of(store, query)
            return
        unsifted = (pages_of(store, query._replace(queue=each)) for each in encoding if query.queue in (None, each))
        streams = [
            _in_order(query, [row for row in rows if row.queue not in encoding]),
            *map(chain.from_iterable, unsifted),
        ]
        yield from _in_pages(heapq.merge(*streams, key=_place, reverse=not query.oldest_first))

    def _count(self, query: Query) -> int:
        span = (query.after[0] if query.after else ALL_TIME[0], query.before[0] if query.before else ALL_TIME[1])
        return self._engine.store.count(query, span)[0]

    def _named(self, id: str) -> list[Row]:
        store, tenant = self._engine.store, self.query.tenant
        rows = store.get([printable(id, 300)]) if NAME_END in id else []
        # Other tenants may use the same id, and their rows are never read.
        name = printable(id) if tenant is None else delivery_label(tenant, printable(id))
        return rows or [row for row in store.named(self.query.kind, name) if Record.read(row).id == id]


def spellings(statuses: Sequence[str]) -> list[str]:
    """Return every way in which the store writes these statuses."""
    return [spelling for status in statuses for spelling in stored_statuses(status)]


def pages_of(store: Store, query: Query) -> Iterator[Sequence[Row]]:
    """Yield all the rows that match a query, `query.limit` at a time."""
    while rows := store.find(query):
        yield rows
        query = query.past(rows[-1])


def with_bodies(store: Store, records: Sequence[Record]) -> Iterator[tuple[Body, list[Record]]]:
    """Yield each body that these records refer to, with the records that share it."""
    sharers: dict[str, list[Record]] = {}
    for record in records:
        if record.row.body:
            sharers.setdefault(record.row.body, []).append(record)
    return ((body, sharers[body.id]) for body in read_bodies(store, sharers))


def positions_in_use(store: Store, contents: Contents, sharer: Row) -> set[int]:
    """Return the positions in a batch that some entry refers to. If that cannot be told for sure, return them all."""
    for span in _BATCH_SPANS if contents.body.refs < len(contents.payloads) else ():
        after, before = (sharer.at - span, ""), (sharer.at + span, "")
        query = Query(sharer.kind, spellings(STATUSES), sharer.queue, after=after, before=before, limit=PAGE)
        rows = chain.from_iterable(pages_of(store, query))
        positions = {Record.read(row).position for row in rows if row.body == contents.body.id}
        if len(positions) == contents.body.refs:
            return positions
    return set(contents.payloads)


def _statuses(status: str | None, is_of_one_job: bool) -> list[str]:
    """Return the stored statuses to look among. A worse job of the same entry may hide one job's state."""
    if not (is_of_one_job and status in list(State)):
        return spellings([status] if status else STATUSES)
    return (
        list(PENDING_STATUSES)
        if status == PENDING
        else spellings(STATUSES[: STATUSES.index(DISCARDED if status == SUCCEEDED else str(status)) + 1])
    )


def _place(row: Row) -> tuple[float, str]:
    return row.at, row.key


def _in_order(query: Query, rows: Iterable[Row]) -> Iterator[Row]:
    return iter(sorted(rows, key=_place, reverse=not query.oldest_first))


def _in_pages(rows: Iterable[Row]) -> Iterator[Sequence[Row]]:
    rows = iter(rows)
    while page := list(islice(rows, PAGE)):
        yield page


def _checked(status: str) -> str:
    if not isinstance(status, str) or status.strip().lower() not in STATUSES:
        raise ConfigError(f"status must be one of {', '.join(STATUSES)}, not {status!r}")
    return status.strip().lower()


def unix_time(moment: Moment, now: float) -> float:
    """Return a moment that a user has given as Unix time."""
    if isinstance(moment, timedelta):
        return now - moment.total_seconds()
    if isinstance(moment, datetime):
        return moment.timestamp()
    # A number of seconds would be read as a day near 1970, and so would choose everything.
    if not isinstance(moment, int | float) or 0 < abs(moment) < _FEW_YEARS < now / 10:
        raise ConfigError(f"since and until take a timedelta before now, a datetime or Unix time, not {moment!r}")
    return float(moment)


def rows_of(store: Store, query: Query) -> Iterator[Row]:
    """Yield all the rows that match a query, which are read a page at a time."""
    return chain.from_iterable(pages_of(store, query._replace(limit=PAGE)))
