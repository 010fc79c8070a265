"""The life of a lease: taking it, keeping it while the job runs, and settling it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from threading import Lock
from typing import Any, Protocol

from webhook_guard.concurrency import BLOCKING, PerProcess, Promise, Runner, ThreadPool, drive, start_thread
from webhook_guard.errors import StoreUnavailable
from webhook_guard.jobs.leases import Lease, Renewal, Settlement
from webhook_guard.jobs.outcomes import FAILED, INTERRUPTED, LOST, RELEASED, JobError, Outcome, outcome_of
from webhook_guard.jobs.retry import RetryPolicy
from webhook_guard.jobs.states import RUNNING, Job, Record
from webhook_guard.log import logger
from webhook_guard.stores import Body, Row, Store
from webhook_guard.stores.commits import Edit, GroupCommit
from webhook_guard.stores.protocol import token

_LATE_WORK = ThreadPool(4, "late")


class Work(Protocol):
    """What the jobs of one box are: handling events, or delivering messages."""

    box: str

    def accepts(self, queue: str) -> bool: ...

    def policy(self, row: Row, name: str) -> RetryPolicy: ...

    def plan(self, queue: str, type: str, now: float) -> list[Job]:
        """The jobs for a replayed record that has none."""

    def prepare(self, leases: Sequence[Lease]) -> None:
        """Load what these jobs need besides their bodies. This may block."""

    def perform(self, lease: Lease, runner: Runner, state: Mapping[str, Any]) -> Awaitable[Outcome]: ...

    async def mourn(self, lease: Lease, error: BaseException, runner: Runner) -> None:
        """Tell the user that the job is dead."""

    async def rest(self) -> None:
        """Close what `perform` opened on this event loop."""


class _Process:
    def __init__(self, store: Store) -> None:
        self.commits = GroupCommit(store)
        self.held: dict[str, Lease] = {}
        self.is_open = False
        self.opening = ThreadPool(1, "open")
        self.attempt_to_open: Promise[None] | None = None
        self.keeper = Lock()  # Held while the keeper's thread lives.


class Engine:
    def __init__(self, store: Store, work: Work, lease: float, clock: Callable[[], float]) -> None:
        self.store = store
        self.work = work
        self.lease_seconds = lease
        self.clock = clock
        # Called, in any thread, after a commit that gave workers something to do.
        self.listeners: list[Callable[[], None]] = []
        self._process = PerProcess(lambda: _Process(store))
        self._last_stamp = 0.0

    def now(self) -> float:
        return self.clock() + self.store.skew()

    def stamp(self, now: float) -> float:
        """`now`, nudged past the previous stamp so that records sort in the order that they came."""
        self._last_stamp = now = self._last_stamp + 1e-6 if now <= self._last_stamp < now + 1 else now
        return now

    def wake(self) -> None:
        for listener in tuple(self.listeners):
            listener()

    # The store.

    @property
    def is_open(self) -> bool:
        return self._process().is_open

    @property
    def is_committing(self) -> bool:
        return self._process().commits.busy

    async def open(self, runner: Runner) -> None:
        """Reach the store once, so that `now` follows its clock. Callers share one try."""
        process = self._process()
        if process.is_open:
            return
        if process.attempt_to_open is None or process.attempt_to_open.done:
            process.attempt_to_open = process.opening.submit(self._open, process)
        await runner.wait(process.attempt_to_open)

    def _open(self, process: _Process) -> None:
        self.store.open()
        process.is_open = True
        logger.info("the %s is kept in %s", self.work.box, self.store.location, extra={"action": "open"})

    def commit(self, edits: Sequence[Edit], body: Body | None = None) -> Promise[None]:
        process = self._process()
        promise = process.commits.submit(edits, body)
        if not process.keeper.locked():
            self._start_keeper(process)
        return promise

    # Taking a lease. These two change `job`, and run inside an edit or a claim.

    def take(self, row: Row, record: Record, job: Job, now: float, *, outside_schedule: bool = False) -> Lease:
        job.lease(token(), now, now + self.lease_seconds, outside_schedule=outside_schedule)
        return self.lease_of(row, record, job)

    def recover(self, row: Row, record: Record, job: Job, now: float) -> Lease | None:
        """End an attempt whose lease has run out. Returns a lease to mourn with, if that was the job's last."""
        if job.state != RUNNING or job.due is None or job.due > now:
            return None
        if job.token in self._process().held:  # It is running here, and only its renewal is late.
            job.due = now + self.lease_seconds
            return None
        lease = self.lease_of(row, record, job)
        return lease if job.settle(Outcome(LOST, lease_lost()), None, lease.policy, now) else None

    def lease_of(self, row: Row, record: Record, job: Job) -> Lease:
        policy = self.work.policy(row, job.name)
        return Lease(row, record, job.name, job.token or "", job.attempts, policy, job.due or 0.0)

    def hold(self, leases: Sequence[Lease]) -> None:
        """Renew these committed leases until each is settled."""
        process = self._process()
        for lease in leases:
            process.held[lease.token] = lease
        if not process.keeper.locked():
            self._start_keeper(process)

    # Running.

    async def run(self, lease: Lease, perform: Callable[[], Awaitable[Outcome]], runner: Runner) -> Outcome:
        """Make the attempt and start to settle it. `conclude` waits for that."""
        if lease.until <= self.now() and not await self._confirm(lease, runner):
            outcome = Outcome(RELEASED)
            self.settle(lease, outcome)
            return outcome
        lease.has_begun = True
        started = time.perf_counter()
        try:
            outcome = await perform()
        except Exception as error:
            logger.exception("a job of %s failed outside its handler", lease.row.key)
            outcome = outcome_of(error)
        except BaseException as error:
            self.abandon(lease, error, started)
            raise
        self.settle(lease, outcome, time.perf_counter() - started)
        return outcome

    def abandon(self, lease: Lease, cause: BaseException, started: float) -> None:
        """Settle an attempt whose caller is being cancelled, once nothing of it is still running."""
        interrupted = Outcome(INTERRUPTED if isinstance(cause, asyncio.CancelledError) else FAILED, cause)
        if lease.detached:
            lease.detached.then(partial(self._settle_unattended, lease, interrupted, started))
        else:
            self._settle_unattended(lease, interrupted, started)

    def release(self, leases: Sequence[Lease]) -> None:
        """Give back the leases whose jobs have not begun."""
        for lease in leases:
            if not lease.has_begun and not lease.settlement:
                self.settle(lease, Outcome(RELEASED))
                self._conclude_later(lease)

    def settle(self, lease: Lease, outcome: Outcome, duration: float = 0.0) -> None:
        self._write_settlement(lease, Settlement(lease, outcome, duration, self.now()))

    async def conclude(self, lease: Lease, runner: Runner) -> None:
        """Wait for the settlement and report a death. If the store is down, the keeper goes on trying."""
        settlement = lease.settlement
        assert settlement is not None
        try:
            await runner.wait(settlement.written)
        except StoreUnavailable:
            return
        except asyncio.CancelledError:
            self._conclude_later(lease)
            raise
        if settlement.died:
            settlement.died = False
            await self.work.mourn(lease, settlement.outcome.error or lease_lost(), runner)

    def _write_settlement(self, lease: Lease, settlement: Settlement) -> None:
        settlement.written = written = self.commit((settlement,))
        lease.settlement = settlement
        written.then(partial(Engine._settled, self, lease, settlement, written))

    def _settled(self, lease: Lease, settlement: Settlement, written: Promise[None]) -> None:
        if isinstance(written.error, StoreUnavailable):
            return
        self._process().held.pop(lease.token, None)
        if settlement.retries:
            self.wake()
        elif not settlement.is_held and lease.has_begun:
            logger.warning("%s outlasted its lease on %s, so its result was ignored", lease.name, lease.row.key)

    def _settle_unattended(self, lease: Lease, otherwise: Outcome, started: float) -> None:
        finished = lease.detached and not lease.detached.error and lease.detached.result()
        self.settle(lease, finished or otherwise, time.perf_counter() - started)
        self._conclude_later(lease)

    def _conclude_later(self, lease: Lease) -> None:
        def conclude() -> None:
            if lease.settlement and lease.settlement.died:
                _LATE_WORK.submit(drive, self.conclude(lease, BLOCKING))

        assert lease.settlement is not None
        lease.settlement.written.then(conclude)

    async def _confirm(self, lease: Lease, runner: Runner) -> bool:
        """After a pause, the job may be someone else's by now."""
        renewal = Renewal(lease, self.now() + self.lease_seconds)
        try:
            await runner.wait(self.commit((renewal,)))
        except StoreUnavailable:
            return False
        return renewal.is_held

    # The keeper is a thread that waits for nothing, so leases outlive a blocked event loop or a hung store.

    def _start_keeper(self, process: _Process) -> None:
        if process.keeper.acquire(blocking=False):
            start_thread(partial(self._keep, process), "leases")

    def _keep(self, process: _Process) -> None:
        try:
            while process.held or process.commits.busy:
                time.sleep(min(self.lease_seconds / 6, 0.5))
                process.commits.expire()
                self._tend(list(process.held.values()))
        finally:
            process.keeper.release()
            if process.held or process.commits.busy:
                self._start_keeper(process)

    def _tend(self, leases: list[Lease]) -> None:
        now = self.now()
        for lease in leases:
            if settlement := lease.settlement:
                if settlement.written.done and settlement.written.error:
                    self._write_settlement(lease, settlement)
                    self._conclude_later(lease)
                continue
            if lease.overdue_at and lease.overdue_at < time.monotonic():
                lease.overdue_at = None
                logger.error("%s is past its timeout on %s, and keeps its lease", lease.name, lease.row.key)
            if lease.until - now < self.lease_seconds * 2 / 3 and not lease.renewing:
                lease.renewing = True
                renewal = Renewal(lease, now + self.lease_seconds)
                written = self.commit((renewal,))
                written.then(partial(_renewed, lease, renewal, written))


def _renewed(lease: Lease, renewal: Renewal, written: Promise[None]) -> None:
    if written.error:
        lease.renewing = False
    elif renewal.is_held and renewal.row:
        lease.row, lease.until, lease.renewing = renewal.row, renewal.until, False


def lease_lost() -> JobError:
    return JobError("the attempt did not finish: its process died or stalled, or its request was cut off")
