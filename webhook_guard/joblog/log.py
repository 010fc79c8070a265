"""`JobLog`: looking at the work of an inbox or an outbox, and acting on it."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import chain, islice
from types import EllipsisType
from typing import Any, TypeAlias, Unpack, cast

from webhook_guard.errors import ConfigError, Duration, positive, seconds
from webhook_guard.joblog.entries import Entry, JobEntry, Status, utc
from webhook_guard.joblog.erasure import erase
from webhook_guard.joblog.problems import Problem, waiting_in
from webhook_guard.joblog.retention import DAY, Retention, prune_gates, prune_records
from webhook_guard.joblog.search import Reader
from webhook_guard.joblog.selections import ALL_TIME, PAGE, Filters, Moment, Selection
from webhook_guard.jobs import steps
from webhook_guard.jobs.claims import lanes_of
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.gates import Gate
from webhook_guard.jobs.lanes import group_of
from webhook_guard.jobs.records import INBOX, PENDING_STATUSES, STATUSES, UNHANDLED, UNPLANNED, Record
from webhook_guard.jobs.scheduling import change_record
from webhook_guard.jobs.states import DEAD, HELD, PENDING, RUNNING, SUCCEEDED, Job
from webhook_guard.stores.edits import Edit

# It is told from time to time how many entries have been dealt with.
Progress: TypeAlias = Callable[[int], object] | None
History = list[tuple[datetime, dict[str, int]]]


class JobLog(ABC):
    """Every event or delivery, with its attempts. The methods block, so call them from a thread in async code.

    Most take an `id`, which may also be an entry's `ref`, or the keywords that `Filters` lists, or both. Those that
    change entries refuse one that is None or blank, which would otherwise widen the choice.
    """

    def __init__(self, engine: Callable[[], Engine], retention: Retention, tenant: str | None = None) -> None:
        self.retention = retention
        self._get_engine = engine
        self._reader = Reader()
        self._tenant = tenant  # If this is set, no other tenant's entries exist.

    # Looking.

    def list(
        self,
        status: Status | None = None,
        type: str | None = None,
        endpoint: str | None = None,
        since: Moment | None = None,
        limit: int = 100,
        *,
        until: Moment | None = None,
        id: str | None = None,
        before: str | None = None,
        handler: str | None = None,
        tenant: str | None = None,
        search: str | None = None,
        whole: bool = False,
        params: Mapping[str, str] | None = None,
    ) -> builtins.list[Entry]:
        """Return the newest `limit` entries that match. For the next page, pass the last entry's `ref` as `before`."""
        filters = Filters(status=status, type=type, endpoint=endpoint, handler=handler, since=since, until=until)
        selection = self._select(id, filters | Filters(tenant=tenant, search=search, whole=whole, params=params))
        if not selection.reads_records:
            selection.query = selection.query._replace(limit=min(positive(limit, "limit"), PAGE))
        if before is not None:
            anchors = [(each.row.at, each.row.key) for each in self._find(before)]
            if not anchors:
                return []
            selection.query = selection.query._replace(before=min(anchors[0], selection.query.before or anchors[0]))
        return self._show(list(islice(chain.from_iterable(selection.pages()), positive(limit, "limit"))))

    def count(self, id: str | None = None, **filters: Unpack[Filters]) -> int:
        """Return how many entries match."""
        return self._select(id, filters).count()

    def get(self, id: str) -> Entry | None:
        """Return the entry with this id or ref, with its body. Raise `ConfigError` if several have the id."""
        records = self._find(id)
        if len(records) > 1:
            refs = ", ".join(record.row.key for record in records[:5])
            raise ConfigError(f"{len(records)} entries have this id; name one by its ref: {refs}")
        if not records:
            return None
        [entry] = self._show(records)
        for contents, _ in self._select(None, {}).with_contents(records):
            entry.body, entry.headers, entry.params = contents.body.data, contents.headers, contents.params
            entry.key_index, entry._parse = contents.key_index, partial(contents.payload, entry.position)
            entry._text = contents.text
        return entry

    def counts(self) -> dict[str, int]:
        """Return how many entries have each status."""
        return {status: counts[0] for status, counts in self._counts(ALL_TIME).items()}

    def history(self, span: Duration = DAY, buckets: int = 24) -> History:
        """Cut the last `span` into `buckets`, and return the start of each with the statuses of what arrived in it."""
        edges = self._edges(span, buckets)
        return _periods(edges, self._counts(edges))

    def _census(self) -> tuple[dict[str, int], History]:
        """Return both `counts()` and `history()`, for the price of one."""
        edges = self._edges(DAY, 24)
        counts = self._counts([ALL_TIME[0], *edges, ALL_TIME[1]])
        recent = {status: each[1:-1] for status, each in counts.items()}
        return {status: sum(each) for status, each in counts.items()}, _periods(edges, recent)

    def _edges(self, span: Duration, buckets: int) -> Sequence[float]:
        width = seconds(span, "span") / positive(buckets, "buckets")
        end = (self._engine.now() // width + 1) * width
        return [end - width * n for n in range(buckets, -1, -1)]

    def backlog(self) -> tuple[int, float]:
        """Return how many entries have a pending job, and for how many seconds the most overdue job has been due."""
        engine, query = self._engine, self._select(None, {}).query
        [pending] = engine.store.count(query._replace(statuses=PENDING_STATUSES), ALL_TIME)
        return pending, overdue(engine, "" if query.tenant is None else group_of(query.tenant))

    # Acting.

    def replay(self, id: str | EllipsisType = ..., *, progress: Progress = None, **filters: Unpack[Filters]) -> int:
        """Make dead, pending and unhandled work due now, and return how many entries had any.

        Filters with no status mean the dead entries. Succeeded and discarded jobs are left alone, and so is a task
        that waits for its time, unless `handler` names it.
        """
        if str(filters.get("status")).strip().lower() == SUCCEEDED:
            again = "rerun(handler)" if self._engine.kind == INBOX else "resend(ref)"
            raise ConfigError(f"replay leaves alone what has succeeded; to do that work again, use {again}")
        selection = self._select_dead(id, filters).only([DEAD, PENDING, RUNNING, UNHANDLED])
        return self._change(selection, partial(self._replay, handler=selection.handler), progress)

    def discard(self, id: str | EllipsisType = ..., *, progress: Progress = None, **filters: Unpack[Filters]) -> int:
        """Give up on dead, pending and held work, and return how many entries had any.

        Filters with no status mean the dead entries, and then a task that waits for its time is spared. A job that is
        running is left to finish. A search takes only whole matches.
        """
        selection = self._select_dead(id, only_whole(filters)).only([DEAD, PENDING, RUNNING, HELD])

        def is_chosen(job: Job) -> bool:
            return selection.handler in (None, job.name) and not (job.is_waiting_task and selection.state == DEAD)

        def edits(records: Sequence[Record], now: float) -> builtins.list[Edit[Any]]:
            return [
                change_record(each, lambda record, _: record.discard("discarded by hand", now, is_chosen))
                for each in records
            ]

        return self._change(selection, edits, progress)

    def erase(
        self,
        id: str | EllipsisType = ...,
        *,
        dry_run: bool = False,
        progress: Progress = None,
        **filters: Unpack[Filters],
    ) -> int:
        """Remove the bodies, headers, replies and errors of the entries that match, and return how many there were.

        Their unfinished work is discarded. Their ids and dedupe keys stay, so a duplicate still does not run. A search
        takes only whole matches, and one that is only in an error, a reply, a response or a batch's envelope removes
        that text and leaves the work. With `dry_run` this only counts.
        """
        if id is ... and not filters.keys() - {"whole"}:
            raise ConfigError("erase needs an id or a filter")
        selection = self._select_to_change(id, only_whole(filters))
        is_search_alone = id is ... and filters.keys() <= {"search", "whole"}
        count = total(erase(self._engine, self._reader, selection, is_search_alone, dry_run), progress)
        if selection.reads_bodies and not dry_run:
            self._erase_notes(selection)
        return count

    def prune(self, *, progress: Progress = None) -> int:
        """Drop the bodies and keys that are past their retention, and return how many entries lost either."""
        return self._prune(self.retention, self._own_retentions(), progress)

    def _prune(self, retention: Retention, own: Mapping[str, Retention], progress: Progress) -> int:
        engine, scope = self._engine, self._select(None, {}).query
        if self._tenant is None:
            longest = max(each.keys for each in (retention, *own.values()))
            prune_gates(engine, longest)
            self._prune_notes(retention, own, longest)
        passes = [prune_records(engine, self._reader, each, scope._replace(queue=name)) for name, each in own.items()]
        return total(chain(*passes, prune_records(engine, self._reader, retention, scope, own)), progress)

    # What the inbox and the outbox supply.

    @abstractmethod
    def _replay(self, records: Sequence[Record], now: float, handler: str | None) -> Sequence[Edit[Any]]:
        """Return the edits that replay these records, or one handler's jobs. Each says whether it changed anything."""

    @abstractmethod
    def _problems(self) -> Iterable[Problem]:
        """Return the problems that the store shows, apart from `overdue`."""

    def _own_retentions(self) -> Mapping[str, Retention]:
        """Return the retention of each queue that does not have the log's."""
        return {}

    @abstractmethod
    def _prune_notes(self, retention: Retention, own: Mapping[str, Retention], longest: float) -> None:
        """Prune the rows that are not entries. `longest` is the longest retention of any dedupe key."""

    @abstractmethod
    def _erase_notes(self, selection: Selection) -> None:
        """Remove what an erasure is after from the rows that are not entries."""

    def _faults(self) -> builtins.list[str]:
        """Return what keeps every process from running jobs, in words."""
        return []

    def _has_handler(self, record: Record, job: str) -> bool:
        return True

    # The rest.

    @property
    def _engine(self) -> Engine:
        return self._get_engine().opened()

    def _select(self, id: str | None, filters: Filters) -> Selection:
        if self._tenant is None:
            return Selection(self._engine, self._reader, id, filters)
        selection = Selection(self._engine, self._reader, id, filters | Filters(tenant=self._tenant))
        return selection if filters.get("tenant") in (None, self._tenant) else selection.only([])

    def _select_to_change(self, id: str | EllipsisType, filters: Filters) -> Selection:
        params = filters.get("params")
        given = [("id", id), *filters.items(), *(params.items() if isinstance(params, Mapping) else ())]
        for name, value in given:
            if value is None or not str(value).strip("\ufeff").strip():
                raise ConfigError(f"{name} is None or blank; to choose by the other filters, leave it out")
        return self._select(None if id is ... else id, filters)

    def _select_dead(self, id: str | EllipsisType, filters: Filters) -> Selection:
        return self._select_to_change(id, Filters(status="dead") | filters if id is ... else filters)

    def _find(self, id: str) -> builtins.list[Record]:
        return list(chain.from_iterable(self._select(id, {}).pages()))

    def _counts(self, edges: Sequence[float]) -> dict[str, builtins.list[int]]:
        queries = {status: self._select(None, {"status": cast(Status, status)}).query for status in STATUSES}
        return {status: self._engine.store.count(query, edges) for status, query in queries.items()}

    def _show(self, records: Sequence[Record]) -> builtins.list[Entry]:
        engine = self._get_engine()
        places = (job.rules.line for record in records for job in record.jobs if job.rules)
        keys = list({place.gate for place in places if place and place.has_joined})
        now, lines = engine.now(), {row.key: Gate.read(row) for row in (engine.store.get(keys) if keys else ())}

        def jobs_of(record: Record) -> builtins.list[JobEntry]:
            jobs = [job for job in record.jobs if job.name != UNPLANNED]
            return [
                JobEntry.of(job, now, self._has_handler(record, job.name), lines, steps.read(engine.store, job))
                for job in jobs
            ]

        return [Entry.of(record, jobs_of(record)) for record in records]

    def _waiting_behind(self, ref: str, limit: int) -> builtins.list[Entry]:
        """Return the first entries that wait in the lines at whose head this one is."""
        lines = (job.rules.line for record in self._find(ref) for job in record.jobs if job.rules)
        return [
            each
            for line in lines
            if line and line.is_through
            for each in waiting_in(self._engine, self._show, line.gate, limit)
        ][:limit]

    def _excerpts(
        self, entries: Sequence[Entry], text: str | None, whole: bool = False
    ) -> dict[str, tuple[str, str, str]]:
        """Return by ref where each entry holds the searched text."""
        if not (text and entries):
            return {}
        selection = self._select(None, Filters(search=text, whole=whole))
        records = [Record.read(row) for row in self._engine.store.get([entry.ref for entry in entries])]
        search = selection.search
        assert search is not None
        found = {
            each.row.key: search.excerpt([selection.steps_of(each), [job.texts for job in each.jobs]])
            for each in records
        }
        for contents, sharers in selection.with_contents(records):
            for each in sharers:
                parts = (contents.payload(each.position), dict(contents.params), dict(contents.headers))
                own = next(filter(None, map(search.excerpt, parts)), None)
                found[each.row.key] = own or found[each.row.key] or search.excerpt(contents.text())
        return {ref: excerpt for ref, excerpt in found.items() if excerpt}

    def _change(
        self, selection: Selection, edits: Callable[[Sequence[Record], float], Sequence[Edit[Any]]], progress: Progress
    ) -> int:
        """Edit the records oldest first, so that they join their lines in order. Later arrivals are left alone."""
        engine, query = self._engine, selection.query
        if newest := engine.store.find(query._replace(limit=1)) if selection.id is None else None:
            selection.query = query._replace(before=(newest[0].at, f"{newest[0].key} "))

        def change(records: Sequence[Record]) -> int:
            results = engine.commit(edits(records, engine.now())).result() if records else []
            if any(results):
                engine.wake()
            return sum(map(bool, results))

        return total(map(change, selection.pages(oldest_first=True)), progress)


def overdue(engine: Engine, group: str = "") -> float:
    """Return for how many seconds the most overdue row has been due. With `group`, only that group's rows count."""
    store, now = engine.store, engine.now()
    dues = [due for _, due in lanes_of(store, engine.kind, group)] if group else [store.earliest(engine.kind)]
    return now - min([now, *(due for due in dues if due is not None)])


def only_whole(filters: Filters) -> Filters:
    """Return the filters of a change that cannot be undone, whose search takes only whole matches."""
    if not filters.get("whole", True):
        raise ConfigError("erase, discard and rerun take only whole matches; list the others, and name each by its ref")
    return filters | Filters(whole=True)


def total(counts: Iterable[int], progress: Progress) -> int:
    """Add up the counts of some pages, and tell `progress` after each."""
    so_far = 0
    for count in counts:
        so_far += count
        if progress:
            progress(so_far)
    return so_far


def _periods(edges: Sequence[float], counts: Mapping[str, Sequence[int]]) -> History:
    return [(utc(start), {status: each[n] for status, each in counts.items()}) for n, start in enumerate(edges[:-1])]
