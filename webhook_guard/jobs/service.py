"""What the guard and the sender share: a store, an engine, and the ways to run their worker."""

import asyncio
import atexit
import os
import sys
import time
import weakref
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from contextvars import Context
from inspect import isasyncgenfunction
from threading import Lock
from typing import Any, TypeVar

from webhook_guard.concurrency import BLOCKING, LoopRunner, PerProcess, Promise, ThreadPool, drive, shared_loop
from webhook_guard.errors import ConfigError, Duration, positive, seconds
from webhook_guard.events import EMPTY
from webhook_guard.jobs.engine import Engine, Work
from webhook_guard.jobs.ledger import Ledger
from webhook_guard.jobs.worker import Worker
from webhook_guard.log import logger
from webhook_guard.stores import Store

Setup = TypeVar("Setup", bound=Callable[[], AbstractAsyncContextManager[Any] | AsyncIterator[Any]])

GRACE = 20.0
_PRUNE_EVERY = 300.0
_PRUNING = ThreadPool(1, "prune")


class _Shift:
    """The worker of one process."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.loop: asyncio.AbstractEventLoop | None = None
        self.worker: Worker | None = None
        self.task: asyncio.Task[None] | None = None
        self.ended: Promise[None] = Promise()
        self.grace: list[float | None] = []  # Holds a value once the worker has been asked to stop.


class Service:
    ledger: Ledger

    def __init__(
        self,
        store: Store | None,
        work: Work,
        *,
        worker: bool,
        concurrency: int,
        per_queue: int | None,
        lease: Duration,
        clock: Callable[[], float],
    ) -> None:
        if not callable(clock):
            raise ConfigError(f"clock must be a function that returns Unix time, not {clock!r}")
        lease = seconds(lease, "lease")
        self.store = store
        self.clock = clock
        self.concurrency = positive(concurrency, "concurrency")
        self.has_worker = bool(worker) and store is not None
        self.state: Mapping[str, Any] = EMPTY
        self._engine = None if store is None else Engine(store, work, lease, clock)
        self._per_queue = per_queue
        self._shift = PerProcess(_Shift)
        self._setup: Callable[[], Any] | None = None
        self._pruned_at = float("-inf")
        # The process whose worker is running. Middleware compares this on every request.
        self.working_in = 0

    @property
    def engine(self) -> Engine:
        if not self._engine:
            raise ConfigError("this needs a store, and store=None was given")
        return self._engine

    def worker_setup(self, setup: Setup) -> Setup:
        """Decorate an async generator that wraps a standalone worker's life. What it yields is `event.state`."""
        self._setup = asynccontextmanager(setup) if isasyncgenfunction(setup) else setup
        return setup

    def drain(self) -> int:
        """Run the jobs that are due now, and return how many attempts that took."""
        return drive(BLOCKING.on_loop(self.adrain()))

    async def adrain(self) -> int:
        """`drain`, on the running event loop."""
        runner = LoopRunner.current()
        await self.engine.open(runner)
        worker = self._new_worker(self.engine.now())
        await runner.loop.create_task(worker.run(), context=Context())
        if pruning := self._prune_if_due():
            await runner.wait(pruning)
        return worker.attempts

    def start(self) -> None:
        """Start this process's worker, on the running event loop if there is one. Middleware does this by itself."""
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            loop = shared_loop()
        self.start_on(loop)

    def start_on(self, loop: asyncio.AbstractEventLoop) -> None:
        shift = self._shift()
        with shift.lock:
            if not self._engine or (shift.loop and not shift.loop.is_closed() and not shift.ended.done):
                return
            if (uwsgi := sys.modules.get("uwsgi")) and not getattr(uwsgi, "has_threads", True):
                logger.warning("uWSGI stalls the worker's threads unless it is run with --enable-threads")
            shift.loop, shift.worker, shift.ended, shift.grace = loop, None, Promise(), []
            self.working_in = os.getpid()
            _working.add(self)
            loop.call_soon_threadsafe(self._begin_shift, shift, context=Context())

    async def work(self, stop: asyncio.Event) -> None:
        """Be a standalone worker until `stop` is set, then finish the running jobs."""
        await self.engine.open(LoopRunner.current())
        async with AsyncExitStack() as stack:
            if self._setup:
                self.state = await stack.enter_async_context(self._setup()) or EMPTY
            self.start()
            await stop.wait()
            await self.astop(None)

    def stop(self, grace: Duration | None = GRACE) -> None:
        """Stop this process's worker. Jobs still running after `grace` are interrupted and run again later."""
        ended, loop = self._ask_to_stop(grace), self._shift().loop
        # On the worker's own loop this cannot wait, and on a loop that is not running there is nothing to wait for.
        while loop and loop.is_running() and loop is not asyncio._get_running_loop() and not ended.done:
            time.sleep(0.005)

    async def astop(self, grace: Duration | None = GRACE) -> None:
        ended, loop = self._ask_to_stop(grace), self._shift().loop
        if loop and loop.is_running():
            await LoopRunner.current().wait(ended)

    def close(self) -> None:
        """Stop the worker and drop the store's connections. Using the object again reopens them."""
        self.stop()
        if self.store:
            self.store.close()

    def _new_worker(self, cutoff: float | None) -> Worker:
        tidy = self._prune_if_due if cutoff is None else tuple
        return Worker(self.engine, self.concurrency, self._per_queue, self.state, tidy, cutoff)

    def _begin_shift(self, shift: _Shift) -> None:
        ended = shift.ended

        def end(task: asyncio.Task[None]) -> None:
            self.working_in = 0
            ended.keep(None)
            if not task.cancelled() and task.exception():
                logger.error("the worker has stopped", exc_info=task.exception())

        with shift.lock:
            shift.worker = self._new_worker(None)
            if shift.grace:
                shift.worker.stop(shift.grace[0])
        shift.task = asyncio.create_task(shift.worker.run())
        shift.task.add_done_callback(end)

    def _ask_to_stop(self, grace: Duration | None) -> Promise[None]:
        shift = self._shift()
        with shift.lock:
            shift.grace = [None if grace is None else seconds(grace, "grace", allow_zero=True)]
            if shift.worker:
                shift.worker.stop(shift.grace[0])
            return shift.ended

    def _prune_if_due(self) -> Promise[None] | None:
        if abs(self.clock() - self._pruned_at) < _PRUNE_EVERY:
            return None
        self._pruned_at = self.clock()
        return _PRUNING.submit(self._prune)

    def _prune(self) -> None:
        try:
            self.ledger.prune()
        except Exception as error:
            logger.warning("pruning will be tried again later: %s", error)


_working: weakref.WeakSet[Service] = weakref.WeakSet()


@atexit.register
def _stop_workers() -> None:
    """A courtesy, since WSGI has no shutdown event. When it does not run, leases recover the jobs."""
    services = [service for service in _working if service.working_in == os.getpid()]
    with suppress(RuntimeError):
        endings = [(service._ask_to_stop(GRACE), service._shift().loop) for service in services]
        deadline = time.monotonic() + GRACE + 2
        while time.monotonic() < deadline and any(loop and loop.is_running() and not end.done for end, loop in endings):
            time.sleep(0.01)
