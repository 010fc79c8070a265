"""A process's worker: its loop, which claims, starts and waits, and its life from start to stop."""

import asyncio
import atexit
import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context

from webhook_guard.concurrency import LoopRunner, Promise, ThreadPool
from webhook_guard.errors import StoreUnavailable
from webhook_guard.jobs.claims import Claimer, Findings, Outlook, abandon
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.executor import Executor
from webhook_guard.jobs.offers import Offers
from webhook_guard.jobs.slots import Slots
from webhook_guard.jobs.wakeups import Listener
from webhook_guard.log import logger

POLL = 0.5
# A worker that hears of new work looks ever less often once it has had none for a while.
_DOZE_AFTER, _LONGEST_DOZE = 4.0, 10.0
_LONGEST_BACKOFF = 5.0
# While the slots are full, news of work is followed up only this often.
_BUSY_PAUSE = 0.02
GRACE = 20.0
_RESTART_AFTER = 1.0
_SILENT_WAIT = 0.5


class Worker:
    """Runs an executor's jobs on this event loop.

    It runs until it is stopped, or with `until_idle` until nothing is due. With a `cutoff`, only what was due by then
    counts, and the executor is not tended. No job starts after `deadline`, which is by this machine's clock.
    """

    def __init__(
        self,
        engine: Engine,
        executor: Executor,
        *,
        until_idle: bool = False,
        cutoff: float | None = None,
        deadline: float | None = None,
    ) -> None:
        self._engine = engine
        self._executor = executor
        self._is_drain = cutoff is not None
        self._until_idle = until_idle
        self._claimer = Claimer(engine, executor, cutoff, deadline)
        self._deadline = deadline
        self._claiming = ThreadPool(1, "claim")
        self._runner = LoopRunner.current()
        self._alarm = asyncio.Event()
        self._slots = Slots(executor.concurrency, executor.per_share, self._on_room, self._claimer)
        self._listener: Listener | None = None
        self._busy_at = time.monotonic()
        self._is_woken = False
        self._is_stopping = False
        self._grace: float | None = None

    def wake(self) -> None:
        """Look for work now. Any thread may call this."""
        if not self._is_woken:
            self._is_woken = True
            with suppress(RuntimeError):  # The loop has closed.
                self._runner.loop.call_soon_threadsafe(self._ring)

    def stop(self, grace: float | None) -> None:
        """Take no more jobs, and give the running ones `grace` seconds. The shortest grace that is given holds.

        Any thread may call this.
        """
        self._grace = min((each for each in (grace, self._grace) if each is not None), default=None)
        self._is_stopping, self._is_woken, self._slots.claimer = True, False, None
        self.wake()

    async def run(self) -> int:
        """Work, and return how many attempts were made."""
        slots, offers = self._slots, Offers(self._slots, self._claimer)
        self._engine.listeners.append(self.wake)
        self._engine.watches_clock |= not self._until_idle
        if not self._until_idle:
            self._listener = Listener(self._engine.store.inner, self._engine.kind, self.wake)
            self._engine.offers = offers
        try:
            await self._claim_until_done()
            slots.give_back()
            await self._wait_out_grace()
        finally:
            self._engine.listeners.remove(self.wake)
            if self._listener:
                self._listener.stop()
                self._engine.offers = None
            offers.close()
            slots.give_back()
            for task in slots.tasks:
                task.cancel()
            if slots.tasks:
                await asyncio.wait(slots.tasks, timeout=1)
            await self._executor.aclose()
        with suppress(StoreUnavailable):
            await self._runner.wait(self._engine.commit(()))
        return slots.attempts

    async def _wait_out_grace(self) -> None:
        began, is_told = time.monotonic(), self._until_idle
        while self._slots.tasks:
            waited, grace = time.monotonic() - began, math.inf if self._grace is None else self._grace
            if waited >= grace:
                return
            if waited >= _SILENT_WAIT and not is_told:
                is_told, limit = True, "" if self._grace is None else f" up to {grace:g} s"
                logger.warning(
                    "the worker is stopping, and waits%s for %s. Ctrl-C ends the wait; what is cut off runs again",
                    limit,
                    self._running(),
                )
            self._alarm.clear()
            await self._sleep(min(grace - waited, _SILENT_WAIT))

    def _running(self) -> str:
        claims = [claim for claim in self._slots.tasks.values() if claim]
        names = sorted({each._lease.job for claim in claims for each in claim.executions if each._lease})
        return f"{len(claims)} running job{'s' * (len(claims) > 1)} ({', '.join(names)})" if claims else "a hook"

    async def _claim_until_done(self) -> None:
        backoff = 0.0
        while not (self._is_stopping or self._engine.is_past(self._deadline)):
            was_idle = not self._slots.tasks
            try:
                found = await self._claim()
            except Exception as error:
                if self._until_idle:
                    raise
                if not backoff:
                    logger.error("the worker is waiting: %s", error, exc_info=not isinstance(error, StoreUnavailable))
                backoff = min(backoff * 2 or 0.1, _LONGEST_BACKOFF)
                await self._sleep(backoff)
                continue
            finally:
                if not (self._is_drain or self._is_stopping) and (look := self._executor.tend()):
                    self._slots.spawn(look)
            backoff = 0.0
            if found.outlook is Outlook.MORE and (self._slots.wants_more or not found.claims):
                continue
            if not self._until_idle:
                await self._sleep(self._pause(found.next_due))
            elif self._slots.tasks:
                await self._sleep(POLL)
            elif was_idle and found.outlook is Outlook.NOTHING:
                return

    def _pause(self, next_due: float | None) -> float:
        """Return how long to wait for the next look, unless there is news."""
        if self._slots.tasks or not (self._listener and self._listener.is_listening):
            self._busy_at = time.monotonic()
        pause = min(max(time.monotonic() - self._busy_at - _DOZE_AFTER, POLL), _LONGEST_DOZE)
        return pause if next_due is None else min(pause, next_due - self._engine.now())

    async def _claim(self) -> Findings:
        await self._engine.open(self._runner)
        if self._until_idle and not self._slots.tasks:  # The last outcome may let another job through.
            await self._runner.wait(self._engine.commit(()))
        self._alarm.clear()
        self._is_woken = False
        promise = self._claiming.submit(self._claimer.claim, self._slots.demand())
        try:
            found = await self._runner.wait(promise)
        except asyncio.CancelledError:
            promise.add_done_callback(lambda: None if promise.exception else abandon(promise.result().claims))
            raise
        for execution, error in found.deaths:
            self._slots.spawn(execution.report_death(error, self._runner))
        self._slots.add(found.claims)
        return found

    def _on_room(self) -> None:
        self._busy_at = time.monotonic()
        # If the last look found no work, whatever makes some will say so.
        if self._until_idle or self._is_stopping or self._claimer.waiting_since < math.inf:
            self._alarm.set()

    def _ring(self) -> None:
        self._busy_at = time.monotonic()
        if self._slots.wants_more or self._is_stopping:
            self._alarm.set()
        else:
            self._runner.loop.call_later(_BUSY_PAUSE, self._alarm.set)

    async def _sleep(self, seconds: float) -> None:
        timer = self._runner.loop.call_later(max(seconds, 0.002), self._alarm.set)
        try:
            await self._alarm.wait()
        finally:
            timer.cancel()


class Supervisor:
    """Keeps one worker, made by `new_worker`, running in the process that this belongs to."""

    def __init__(self, new_worker: Callable[[], Worker]) -> None:
        self.is_running = False
        self.is_asked_to_stop = False
        self._new_worker = new_worker
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._worker: Worker | None = None
        self._task: asyncio.Task[None] | None = None
        self._ended: Promise[None] = Promise()

    @property
    def was_started(self) -> bool:
        """Whether the worker has ever been started in this process."""
        return self._loop is not None

    @property
    def is_alive(self) -> bool:
        """Whether the worker has been started, and its loop is still there to run it."""
        return self.is_running and self._loop is not None and not self._loop.is_closed()

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        """Start the worker on `loop`, unless it is running. Any thread may call this."""
        with self._lock:
            if self.is_alive:
                return
            if (uwsgi := sys.modules.get("uwsgi")) and not getattr(uwsgi, "has_threads", True):
                logger.warning("uWSGI stalls the worker's threads unless it is run with --enable-threads")
            self._loop, self._worker, self._ended = loop, None, Promise()
            self.is_running, self.is_asked_to_stop = True, False
            _supervisors.add(self)
            loop.call_soon_threadsafe(self._create_task, self._ended, context=Context())

    def stop(self, grace: float | None) -> None:
        """Stop the worker and wait for it. On its own loop this cannot wait, and so only asks."""
        self._ask_to_stop(grace)
        try:
            while self._is_stopping():
                time.sleep(0.005)
        except KeyboardInterrupt:  # Or the wait would go on at exit.
            end_graces()
            raise

    async def astop(self, grace: float | None) -> None:
        """Stop the worker, and wait for it on the running loop."""
        self._ask_to_stop(grace)
        if self._loop and self._loop.is_running():
            await LoopRunner.current().wait(self._ended)

    def _ask_to_stop(self, grace: float | None) -> None:
        with self._lock:
            self.is_asked_to_stop = True
            if self._worker:
                self._worker.stop(grace)

    def _is_stopping(self) -> bool:
        loop = self._loop
        return bool(loop and loop.is_running() and loop is not asyncio._get_running_loop() and not self._ended.done)

    def _create_task(self, ended: Promise[None]) -> None:
        def end(task: asyncio.Task[None]) -> None:
            self.is_running = False
            ended.set_result(None)

        self._task = asyncio.create_task(self._supervise())
        self._task.add_done_callback(end)

    async def _supervise(self) -> None:
        while True:
            try:
                with self._lock:
                    if self.is_asked_to_stop:
                        return
                    self._worker = self._new_worker()
                await self._worker.run()
            except (asyncio.CancelledError, GeneratorExit):
                raise
            except BaseException:
                logger.exception("the worker has died, and will be started again")
                await asyncio.sleep(_RESTART_AFTER)


_supervisors: weakref.WeakSet[Supervisor] = weakref.WeakSet()


def end_graces() -> None:
    """Stop this process's workers with no more waiting. It takes no lock, so a signal's handler may call it."""
    for supervisor in _running_here():
        supervisor.is_asked_to_stop = True
        if worker := supervisor._worker:
            worker.stop(0)


def _running_here() -> list[Supervisor]:
    return [each for each in _supervisors if each.is_running and each._pid == os.getpid()]


@atexit.register
def _stop_workers() -> None:
    """Stop in good order, since WSGI has no shutdown event. When this does not run, leases recover the jobs."""
    running = _running_here()

    def wait(grace: float) -> None:
        for supervisor in running:
            supervisor._ask_to_stop(grace)
        deadline = time.monotonic() + grace + 2
        while time.monotonic() < deadline and any(supervisor._is_stopping() for supervisor in running):
            time.sleep(0.01)

    with suppress(RuntimeError, KeyboardInterrupt, SystemExit):
        try:
            wait(GRACE)
        except (KeyboardInterrupt, SystemExit):  # gunicorn turns Ctrl-C into the second.
            wait(0)
