"""`guard.inbox`: every event received, with its attempts, and the requests that were refused."""

import builtins
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import EllipsisType
from typing import Any, Unpack, cast

from webhook_guard.errors import ConfigError, positive
from webhook_guard.joblog import alerts, problems
from webhook_guard.joblog.log import JobLog, Progress, only_whole
from webhook_guard.joblog.problems import Problem
from webhook_guard.joblog.retention import DAY, Retention, delete
from webhook_guard.joblog.selections import (
    ALL_TIME,
    PAGE,
    EntryFilters,
    Filters,
    Moment,
    Selection,
    pages_of,
    unix_time,
)
from webhook_guard.jobs.claims import lanes_of
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.lanes import read_lane
from webhook_guard.jobs.records import INBOX, PENDING_STATUSES, PRUNED, STATUSES, UNPLANNED, Record
from webhook_guard.jobs.scheduling import Schedule, change_record
from webhook_guard.jobs.states import PENDING, Review
from webhook_guard.receiving import checkpoints, planning
from webhook_guard.receiving.catch_ups import run_all_now
from webhook_guard.receiving.endpoints import Endpoint
from webhook_guard.receiving.handlers import Handler
from webhook_guard.receiving.intake import SEALED, SEALS
from webhook_guard.receiving.planning import MISSED
from webhook_guard.receiving.problems import DISMISSED, MISSED_FOR, UNORDERED, Finder
from webhook_guard.receiving.rejections import Rejection, RejectionCount, Rejections
from webhook_guard.receiving.stored_requests import RequestReader
from webhook_guard.stores import Query, Row
from webhook_guard.stores.edits import Edit

_SAMPLE = 1000


class Inbox(JobLog):
    """The events that a guard has received.

    endpoints: the app's, by name. It is None where a store is opened without its app.
    """

    def __init__(
        self, engine: Callable[[], Engine], retention: Retention, endpoints: Mapping[str, Endpoint] | None = None
    ) -> None:
        super().__init__(engine, retention)
        self._rejections = Rejections(engine)
        self._has_app = endpoints is not None
        self._endpoints = {} if endpoints is None else endpoints
        self._reader = RequestReader(self._endpoints)

    def backfill(
        self, handler: str, id: str | EllipsisType = ..., *, progress: Progress = None, **filters: Unpack[EntryFilters]
    ) -> int:
        """Queue a handler for the stored events that it matches and has no job for, and return how many those are.

        `handler` is its stored name. Events that have been pruned or erased have no payload, and are left out.
        """
        if not self._handler_named(handler).patterns:
            raise ConfigError(f"{handler} is a task, which no type matches; rerun the handler that defers it")

        def edits(records: Sequence[Record], now: float) -> Sequence[Edit[Any]]:
            wanted = [each for each in records if not each.job(handler) and self._is_matched(each, handler)]
            return planning.replan(
                self._engine.store, self._endpoints, wanted, partial(planning.backfill, handler), now
            )

        return self._change(
            self._select_to_change(id, cast(Filters, filters)).only([s for s in STATUSES if s != PRUNED]),
            edits,
            progress,
        )

    def rerun(
        self, handler: str, id: str | EllipsisType = ..., *, progress: Progress = None, **filters: Unpack[EntryFilters]
    ) -> int:
        """Queue a handler again where it has succeeded, and return how many events those are.

        It is for a bug that raised nothing. The handler's steps are forgotten, and its receipts and `idempotency_key`
        stay. Events that have been pruned or erased have no payload, and are left out. A search takes only whole
        matches.
        """
        self._handler_named(handler)
        selection = self._select_to_change(id, only_whole(cast(Filters, filters) | Filters(handler=handler)))
        rerun = partial(planning.rerun, handler)
        return self._change(selection, lambda records, now: [change_record(each, rerun) for each in records], progress)

    def unclaimed(self) -> dict[tuple[str, str], int]:
        """Return how many pending jobs there are for each endpoint and handler that this app does not have.

        A large backlog is sampled, so its figure is a floor.
        """
        store, pending = self._engine.store, Query(INBOX, PENDING_STATUSES, limit=_SAMPLE, oldest_first=True)
        # Those that wait for a retry or in a line are in no lane of their own, but are among the oldest.
        rows = {row.key: row for row in store.find(pending)}
        kinds = {lane.past_its_like: name for name, _ in lanes_of(store, INBOX) if (lane := read_lane(name))}
        for head in store.due(INBOX, list(kinds.values()), ALL_TIME[1], 1) if kinds and len(rows) == _SAMPLE else ():
            if self._unclaimed_in([head]):
                rows |= {row.key: row for row in store.due(INBOX, [head.lane], ALL_TIME[1], _SAMPLE)}
        return dict(Counter(self._unclaimed_in(list(rows.values()))))

    def rejections(
        self, limit: int = 100, *, endpoint: str | None = None, reason: str | None = None
    ) -> builtins.list[Rejection]:
        """Return the latest refused requests, newest first. The store keeps 1,000."""
        return self._rejections.latest(positive(limit, "limit"), endpoint, reason)

    def rejection_counts(self) -> builtins.list[RejectionCount]:
        """Return exactly how many requests each endpoint has refused for each reason, the most recent first."""
        return self._rejections.counts()

    def _own_retentions(self) -> Mapping[str, Retention]:
        return {name: each.retention for name, each in self._endpoints.items() if each.retention is not self.retention}

    def _prune_notes(self, retention: Retention, own: Mapping[str, Retention], longest: float) -> None:
        store, now = self._engine.store, self._engine.now()
        for kind, statuses, age in (
            (SEALS, [SEALED], longest),
            (MISSED, [MISSED, DISMISSED], MISSED_FOR),
            (UNORDERED, [UNORDERED], MISSED_FOR),
        ):
            for notes in pages_of(store, Query(kind, statuses, before=(now - age, ""), limit=PAGE)):
                delete(store, notes)
        if self._has_app:
            checkpoints.prune(self._engine, self._endpoints, now - longest)
        self._rejections.prune(now - retention.keys)
        # A refusal counts towards a problem for a day, however soon bodies go.
        self._rejections.forget(lambda name, at, *_: at < now - max(own.get(name, retention).bodies, DAY))

    def _erase_notes(self, selection: Selection) -> None:
        self._rejections.write()
        self._rejections.forget(lambda name, at, params, detail: selection.concerns(name, params, detail))
        alerts.forget(self._engine, lambda facts: selection.concerns(facts["endpoint"], facts["params"], ()))

    def _replay(self, records: Sequence[Record], now: float, handler: str | None) -> Sequence[Edit[Any]]:
        unhandled = [each for each in records if not each.jobs and each.row.queue in self._endpoints]
        others = [
            change_record(each, partial(_replay, handler))
            for each in records
            if each.jobs or each.row.queue not in self._endpoints
        ]
        return [*others, *planning.replan(self._engine.store, self._endpoints, unhandled, planning.replay, now)]

    def _catch_up(self, since: Moment | None, dry_run: bool, force: bool, progress: Progress) -> int:
        every = [each for endpoint in self._endpoints.values() for each in endpoint.catch_ups.values()]
        return run_all_now(
            every, None if since is None else unix_time(since, self._engine.now()), dry_run, force, progress
        )

    def _problems(self) -> Iterable[Problem]:
        engine = self._engine
        self._rejections.write()
        blocked = problems.blocked(engine, self._show, problems.blocked_lines(engine))
        return [*problems.dead(engine, self._show, None), *blocked, *Finder(engine, self._show, self._endpoints)]

    def _has_handler(self, record: Record, job: str) -> bool:
        endpoint = self._endpoints.get(record.row.queue)
        return not self._has_app or bool(endpoint and endpoint.handler(job, record.type))

    def _handler_named(self, name: str) -> Handler:
        handlers = {each.name: each for endpoint in self._endpoints.values() for each in endpoint.handlers}
        if name not in handlers:
            raise ConfigError(
                f"there is no handler named {name!r}; the app has: {', '.join(sorted(handlers)) or 'none'}"
            )
        return handlers[name]

    def _is_matched(self, record: Record, handler: str) -> bool:
        endpoint = self._endpoints.get(record.row.queue)
        return bool(endpoint and handler in endpoint.matching(record.type))

    def _unclaimed_in(self, rows: Sequence[Row]) -> builtins.list[tuple[str, str]]:
        jobs = (
            (record, job)
            for record in map(Record.read, rows)
            for job in record.jobs
            if job.state is PENDING and job.review is not Review.PLAN
        )
        return [(record.row.queue, job.name) for record, job in jobs if not self._has_handler(record, job.name)]


def _replay(handler: str | None, record: Record, schedule: Schedule) -> bool:
    if not (record.jobs or record.is_erased):  # Only a worker that has the endpoint can say which jobs it has.
        record.ask_for_plan(UNPLANNED, schedule.now)
    return (
        sum(
            job.replay(schedule.now, is_named=handler is not None) for job in record.jobs if handler in (None, job.name)
        )
        > 0
    )
