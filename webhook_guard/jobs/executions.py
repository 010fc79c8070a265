"""An execution: the one owner of an attempt, from its lease to the record of its outcome."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from webhook_guard.concurrency import Promise, Runner, isolated
from webhook_guard.errors import Interrupted, StoreUnavailable
from webhook_guard.jobs import leases
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.gates import MOST_SLACK
from webhook_guard.jobs.leases import Finished, Lease
from webhook_guard.jobs.outcomes import LOSS, RELEASE, Ending, Outcome, outcome_of
from webhook_guard.jobs.records import Record
from webhook_guard.jobs.retry import RetryPolicy
from webhook_guard.jobs.rules import Place
from webhook_guard.jobs.states import Job
from webhook_guard.log import logger
from webhook_guard.stores import Body, Row
from webhook_guard.stores.edits import Edit, Rows
from webhook_guard.stores.protocol import MissingKey

# An attempt starts within this long of a look at its row. So whoever erases the row need wait no longer than this.
FRESH_FOR = 0.5
_MOST_BEGINNINGS = 3
_PAUSE = 0.25
# A job that this process lacks the key to is given back, for long enough that it does not hold up the others.
_LEFT_TO_OTHERS = Outcome(Ending.RELEASED, after=5.0)


class Execution(ABC):
    """One attempt of one job. A subclass holds its subject, an event or a delivery, and does the work.

    An execution of a stored job is first given its lease with `own`. One with no lease, as in a guard with no store,
    runs in the same way and records nothing. `run` then makes the attempt, or `abandon` gives it up. Either ends in one
    `_finish` edit, and the heartbeat keeps the lease until that is `_committed`.
    """

    policy: RetryPolicy
    needs_body = False  # Whether `load` has yet to be called.
    is_overdue = False  # Whether it is past its timeout, in a thread that cannot be stopped.
    is_dead = False  # Whether the outcome has been recorded, and has left the job dead.
    is_recorded = False  # Whether the outcome is known to be on disk.
    deadline: float | None = None  # After this time, by this machine's clock, the attempt is not to begin.
    recorded_at = 0.0  # When its outcome was sent to the store, by the monotonic clock.
    _admit: leases.Admit | None = None
    _engine: Engine
    _row: Row  # As it was last seen, at the monotonic time `_seen_at`.
    _seen_at: float
    _until: float  # When the lease ends.
    _lease: Lease | None = None
    _started: float | None = None
    _detached: Promise[Outcome] | Promise[Outcome | None] | None = None
    _overdue_at: float | None = None
    _renewal: Promise[list[tuple[Row, float] | None]] | None = None
    _finish: Edit[Finished] | None = None
    _committed: Promise[list[Finished]] | None = None

    # What a subclass supplies.

    def load(self, body: Body | None) -> None:
        """Take the stored body, which is None if it is gone."""
        raise NotImplementedError

    def limit(self, stored_limit: Place | None) -> Place | None:
        """Return the limit that the attempt must pass, given the one that its job has."""
        return stored_limit

    @abstractmethod
    def perform(self, runner: Runner) -> Coroutine[Any, Any, Outcome]:
        """Do the work. This raises only if the attempt is cancelled."""

    @abstractmethod
    async def notify_dead(self, error: BaseException, runner: Runner) -> None:
        """Tell the user that the job is dead."""

    # What a subclass calls.

    def detach(self, work: Promise[Outcome] | Promise[Outcome | None], timeout: float | None = None) -> None:
        """Keep the lease until work that cannot be cancelled, such as a thread, ends with its outcome or with None.

        If it is still running after `timeout`, that is reported.
        """
        self._detached, self._overdue_at = work, timeout and time.monotonic() + timeout

    async def confirm(self, runner: Runner) -> None:
        """Raise `Interrupted` if the job has been erased, or its lease lost. A fresh look at its row is trusted."""
        if self._lease and (time.monotonic() - self._seen_at >= FRESH_FOR or self._until <= self._engine.now()):
            await self.amend(lambda rows, job: None, runner)

    async def amend(self, change: Callable[[Rows, Job], None], runner: Runner) -> None:
        """Commit a change to the running job, or raise as `confirm` does. An outage is waited out for a lease."""
        assert self._lease is not None
        engine, key, renewed = self._engine, self._lease.row.key, None
        amend = partial(leases.amend, self._lease, engine.lease_seconds, change)
        give_up_at = time.monotonic() + engine.lease_seconds
        while (asked_at := time.monotonic()) < give_up_at:
            with suppress(StoreUnavailable):
                [renewed] = await runner.wait(engine.commit([Edit(key, amend, self._row)]))
                break
            await runner.sleep(_PAUSE)
        else:
            raise StoreUnavailable(f"{engine.store.location} has not taken a step's result")
        if not renewed:
            raise Interrupted("the job was erased, or its lease ran out, so no further step was started")
        (self._row, self._until), self._seen_at = renewed, asked_at

    # The life of an attempt.

    def own(self, engine: Engine, lease: Lease, asked_at: float = 0.0) -> None:
        """Take a lease that has been committed, and keep it alive. It was asked for at `asked_at`, a monotonic time."""
        self._engine, self._lease, self._seen_at = engine, lease, asked_at
        self._row, self._until = lease.row, lease.until
        if lease.token:
            engine.hold(lease.token, self)

    def hand_on(self, admit: leases.Admit) -> bool:
        """Have the next job of its line leased with its outcome, and return True, if it is in a line.

        Whoever asks for this must take the lease from `successor`.
        """
        if self._lease and self._lease.gates and not self._lease.limit:
            self._admit = admit
        return self._admit is not None

    def successor(self, take: Callable[[Lease], object]) -> None:
        """Call `take` with the lease that `hand_on` asked for, if there is one, at once or when it is committed."""
        self._admit, committed = None, self._committed

        def pass_on() -> None:
            if committed and not committed.exception and (lease := committed.result()[0].successor):
                take(lease)

        if committed:
            committed.add_done_callback(pass_on)

    async def run(self, runner: Runner) -> Outcome:
        """Make the attempt, and start to record its outcome."""
        try:
            lease = self._lease
            is_ready = not lease or self._is_ready(lease) or await self._get_ready(lease, runner)
            if not is_ready or (self.deadline is not None and self._engine.is_past(self.deadline)):
                outcome = RELEASE
            else:
                self._started = time.perf_counter()
                outcome = await isolated(self.perform(runner))
        except MissingKey:
            outcome = _LEFT_TO_OTHERS
        except Exception as error:
            logger.exception("a job failed outside its handler")
            outcome = outcome_of(error)
        except BaseException as error:
            is_cancelled = isinstance(error, asyncio.CancelledError)
            self.abandon(Outcome(Ending.INTERRUPTED if is_cancelled else Ending.FAILED, error))
            raise
        self._record(outcome)
        return outcome

    async def wait_committed(self, outcome: Outcome, runner: Runner) -> None:
        """Wait until the outcome is recorded, and report a death. If the store is down, the heartbeat retries."""
        if self._committed:
            try:
                [finished] = await runner.wait(self._committed)
            except StoreUnavailable:
                return
            self.is_recorded, self.is_dead = finished.was_held, finished.is_dead
            if finished.has_died:
                await self.report_death(outcome.error or LOSS.error, runner)

    async def report_death(self, error: BaseException | None, runner: Runner) -> None:
        """Call `notify_dead`, and record that it was called. Until then, a worker will see to it after the lease."""
        assert self._lease is not None
        assert error is not None
        with suppress(StoreUnavailable):
            await self._load(self._lease, runner)
            await isolated(self.notify_dead(error, runner))
            await runner.wait(self._engine.commit([Edit(self._lease.row.key, partial(leases.end_report, self._lease))]))

    def abandon(self, outcome: Outcome = RELEASE) -> None:
        """Give the job up, since nobody will wait for it any longer. Work that is detached is first let finish."""
        if not self._lease or not self._lease.token or self._finish:
            return
        if (work := self._detached) is None:
            return self._record(outcome if self._started else RELEASE)
        if not work.done:
            self._renew(self._lease, is_excused=True)
        work.add_done_callback(lambda: self._record((not work.exception and work.result()) or outcome))

    def heartbeat(self, now: float) -> None:
        """Renew the lease if it is time to, or try again to record the outcome. The heartbeat's thread calls this."""
        lease = self._lease
        assert lease is not None
        if self._committed:
            if self._finish and self._committed.done and self._committed.exception:
                self._commit(self._finish, is_retry=True)
            return
        if self._overdue_at and self._overdue_at < time.monotonic() and not self.is_overdue:
            self.is_overdue = True
            logger.error("%s is past its timeout on %s, and keeps its lease", lease.job, lease.row.key)
            self._renew(lease)
        elif self._until - now < self._engine.lease_seconds * 2 / 3 and not (self._renewal and not self._renewal.done):
            self._renew(lease)

    def _is_ready(self, lease: Lease) -> bool:
        """Say whether the attempt can be made without asking the store."""
        is_fresh = time.monotonic() - self._seen_at < FRESH_FOR
        return is_fresh and not (self.needs_body or lease.is_sealed or self._must_begin(lease))

    def _must_begin(self, lease: Lease) -> bool:
        return bool(lease.limit or self.limit(None)) or self._until <= self._engine.now()

    async def _get_ready(self, lease: Lease, runner: Runner) -> bool:
        """Say whether the attempt may be made. A limit may hold it back, and it may be erased or another's by now."""
        try:
            await self._load(lease, runner)
            if lease.is_sealed:
                raise MissingKey(lease.row.key)
            if self._must_begin(lease):
                return await self._begin(lease, runner)
            if self._is_ready(lease):
                return True
            records = map(Record.read, await runner.block(self._engine.store.get, [lease.row.key]))
        except MissingKey:
            raise
        except StoreUnavailable:
            return False
        return any(each.leased_with(lease.token) and not each.is_erased for each in records)

    async def _begin(self, lease: Lease, runner: Runner) -> bool:
        engine, limit = self._engine, self.limit(lease.limit)
        begin = partial(leases.begin, lease, engine.lease_seconds, self.limit)
        locks = [*lease.gates, limit.gate] if limit else lease.gates
        for _ in range(_MOST_BEGINNINGS):
            [begun] = await runner.wait(engine.commit([Edit(lease.row.key, begin, self._row, locks)]))
            if begun:
                self._row, self._until = begun
            # If the commit stalled, the start that the gate has noted is too early, and others would follow too soon.
            if not begun or engine.now() - (self._until - engine.lease_seconds) < MOST_SLACK:
                break
        if not begun:
            engine.held.pop(lease.token, None)
            self._lease = None
        engine.wake()  # The limit may have let the next job through.
        return begun is not None

    async def _load(self, lease: Lease, runner: Runner) -> None:
        if self.needs_body:
            bodies = await runner.block(self._engine.store.bodies, [lease.row.body]) if lease.row.body else []
            self.load(bodies[0] if bodies else None)

    def _renew(self, lease: Lease, is_excused: bool = False) -> None:
        renew = partial(leases.renew, lease, self._engine.lease_seconds, is_excused, self.is_overdue)
        locks = lease.gates if self.is_overdue else ()
        self._renewal = renewal = self._engine.commit([Edit(lease.row.key, renew, self._row, locks)])

        def note() -> None:
            if not renewal.exception and (renewed := renewal.result()[0]):
                self._row, self._until = renewed

        renewal.add_done_callback(note)

    def _record(self, outcome: Outcome) -> None:
        if (lease := self._lease) and not self._finish:
            if self._admit:
                self.recorded_at = time.monotonic()
            duration = time.perf_counter() - self._started if self._started else 0.0
            finish = partial(
                leases.finish, lease, outcome, duration, self.policy, self._engine.lease_seconds, self._admit
            )
            locks = lease.gates
            if outcome.tasks:
                locks = [*locks, *(gate for task in outcome.tasks if task.rules for gate in task.rules.gates)]
            self._finish = Edit(lease.row.key, finish, self._row, locks)
            self._commit(self._finish)

    def _commit(self, finish: Edit[Finished], is_retry: bool = False) -> None:
        assert self._lease is not None
        self._committed = committed = self._engine.finish(finish, self._lease.job)
        committed.add_done_callback(partial(Execution._on_committed, self, committed, is_retry))

    def _on_committed(self, committed: Promise[list[Finished]], is_retry: bool) -> None:
        lease, error = self._lease, committed.exception
        if lease is None or isinstance(error, StoreUnavailable):
            return
        self._engine.held.pop(lease.token, None)
        if error:
            logger.error("the outcome of %s on %s cannot be recorded", lease.job, lease.row.key, exc_info=error)
        elif (finished := committed.result()[0]).frees_work:
            self._engine.wake()
        elif not finished.was_held and self._started and not is_retry:  # The first try may have gone through.
            logger.warning("%s outlasted its lease on %s, so its result was ignored", lease.job, lease.row.key)


async def run_all(executions: Sequence[Execution], runner: Runner, *, wait: bool = True) -> list[Outcome]:
    """Run executions one after another, and return their outcomes. Every attempt goes through here.

    With `wait=False` this returns without waiting for a last success to be recorded.
    """
    outcomes: list[Outcome] = []
    unrecorded: list[tuple[Execution, Outcome]] = []
    try:
        for execution in executions:
            # A handler may crash the process, which must not undo the other handlers of its event.
            if unrecorded and _are_of_one_record(unrecorded[-1][0], execution):
                await Execution.wait_committed(*unrecorded.pop(), runner)
            outcomes.append(outcome := await execution.run(runner))
            if execution._committed:
                unrecorded.append((execution, outcome))
    except BaseException:
        for execution in executions[len(outcomes) :]:
            execution.abandon()
        raise
    for execution, outcome in unrecorded:
        if wait or outcome.ending is not Ending.SUCCEEDED:
            await execution.wait_committed(outcome, runner)
    return outcomes


def _are_of_one_record(first: Execution, second: Execution) -> bool:
    return bool(first._lease and second._lease and first._lease.row.key == second._lease.row.key)
