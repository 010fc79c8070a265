"""`sender.outbox`: every delivery, with its attempts."""

import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from webhook_guard.errors import ConfigError
from webhook_guard.joblog.log import JobLog, Progress
from webhook_guard.joblog.problems import Problem
from webhook_guard.joblog.retention import Retention
from webhook_guard.joblog.selections import Filters, Moment, Selection
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.records import Record
from webhook_guard.jobs.states import DEAD, PENDING, SUCCEEDED
from webhook_guard.sending import egress, expiring, problems
from webhook_guard.sending.reviews import review
from webhook_guard.sending.settings import check_flag
from webhook_guard.stores.edits import Edit

WARN_AFTER = 3600.0


class Outbox(JobLog):
    """One entry for each message and subscription that wanted it."""

    def __init__(
        self,
        engine: Callable[[], Engine],
        retention: Retention,
        tenant: str | None = None,
        warn_after: float = WARN_AFTER,
    ) -> None:
        super().__init__(engine, retention, tenant)
        self._warn_after = warn_after

    def resend(self, ref: str) -> int:
        """Send a delivery that has succeeded once more, and return how many were queued.

        A message's id stands for all its deliveries, unless several tenants have used it. One that has been pruned or
        erased has no body to send.
        """
        if len({record.row.tenant for record in self._find(str(ref))}) > 1:
            raise ConfigError("several tenants have a message with this id; name the tenant, or a delivery's ref")

        def edits(records: Sequence[Record], now: float) -> Sequence[Edit[Any]]:
            return [review(each.row, self.retention.bodies, partial(_resend, now)) for each in records]

        return self._change(self._select_to_change(ref, {}).only([SUCCEEDED]), edits, None)

    def _recover(
        self, subscription: str, since: Moment, until: Moment | None, include_succeeded: bool, progress: Progress = None
    ) -> int:
        """Do as `Sender.recover`, for a subscription that is known to exist."""
        if since is None:
            raise ConfigError("since must say how far back to go: a timedelta before now, a datetime or Unix time")
        states = [DEAD, PENDING, *([SUCCEEDED] if check_flag(include_succeeded, "include_succeeded") else [])]
        engine, held_for = self._engine, self.retention.bodies

        def edits(records: Sequence[Record], now: float) -> Sequence[Edit[Any]]:
            # Each falls due a moment after the one before, so that they go out in the order sent.
            recover = partial(_recover, include_succeeded)
            return [review(each.row, held_for, partial(recover, engine.stamp(now) - 1)) for each in records]

        filters: Filters = {"endpoint": subscription, "since": since, "until": until}
        return self._change(self._select(None, filters).only(states), edits, progress)

    def _replay(self, records: Sequence[Record], now: float, handler: str | None) -> Sequence[Edit[Any]]:
        return [review(each.row, self.retention.bodies, partial(_replay, now)) for each in records]

    def _prune_notes(self, retention: Retention, own: Mapping[str, Retention], longest: float) -> None:
        expiring.prune(self._engine)

    def _erase_notes(self, selection: Selection) -> None:
        expiring.forget_tests(self._engine, selection)

    def _problems(self) -> Iterable[Problem]:
        return problems.find(self._engine, self._show, self._warn_after, self._tenant)

    def _faults(self) -> builtins.list[str]:
        return [egress.FAULT] if egress.read(self._engine).blocks_everybody(self._engine.now()) else []


def _replay(now: float, record: Record) -> bool:
    return sum(job.replay(now) for job in record.jobs) > 0


def _recover(include_succeeded: bool, due: float, record: Record) -> bool:
    if not record.row.body:
        return False
    [job] = record.jobs
    if job.state is DEAD or (include_succeeded and job.state is SUCCEEDED):
        job.rules = None  # So that it joins its line by when it was sent, and not at the back.
        job.repeat(due)
        return True
    return job.state is PENDING and job.attempts > 0 and job.replay(due)


def _resend(now: float, record: Record) -> bool:
    jobs = [job for job in record.jobs if job.state is SUCCEEDED] if record.row.body else []
    for job in jobs:
        job.repeat(now)
    return bool(jobs)
