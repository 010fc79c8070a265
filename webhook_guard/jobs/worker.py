"""The worker: it keeps a bounded number of jobs running on one event loop."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

from webhook_guard.concurrency import LoopRunner, Promise, ThreadPool, give_way
from webhook_guard.errors import StoreUnavailable
from webhook_guard.jobs.claims import Claimer, Haul
from webhook_guard.jobs.engine import Engine, lease_lost
from webhook_guard.jobs.leases import Lease
from webhook_guard.jobs.outcomes import FAILURES, SUCCEEDED
from webhook_guard.log import logger

POLL = 0.5
_LONGEST_BACKOFF = 5.0
# Jobs this quick earn their queue a larger next claim, so fast work goes in batches and slow work is not hoarded.
_QUICK = 0.05
_MAX_AHEAD = 1024
_SECONDS_AHEAD = 0.25
_MAX_BYTES_AHEAD = 16 * 1024 * 1024
_LONGEST_HOARD = 2.0
_SLUGGISH = 1.0
_JOBS_PER_PAUSE = 16
_is_suspect = attrgetter("is_suspect")


class Worker:
    """With a `cutoff` it runs what was due by then and ends; without one it runs until stopped."""

    def __init__(
        self,
        engine: Engine,
        concurrency: int,
        per_queue: int | None,
        state: Mapping[str, Any],
        tidy: Callable[[], object],
        cutoff: float | None = None,
    ) -> None:
        self.attempts = 0
        self._engine = engine
        self._concurrency = concurrency
        self._per_queue = per_queue
        self._state = state
        self._tidy = tidy
        self._is_draining = cutoff is not None
        self._claimer = Claimer(engine, cutoff)
        self._claiming = ThreadPool(1, "claim")
        self._runner = LoopRunner.current()
        self._alarm = asyncio.Event()
        self._is_woken = self._is_stopping = False
        self._grace: float | None = None

        self._tasks: set[asyncio.Task[None]] = set()
        self._ready: dict[str, deque[list[Lease]]] = {}
        self._running: Counter[str] = Counter()
        self._quick: Counter[str] = Counter()
        self._sluggish: set[str] = set()
        self._ready_count = self._running_count = self._quick_count = self._suspects = self._low_water = 0
        self._most_ahead = _MAX_AHEAD
        self._claimed_at = self._counting_since = 0.0
        self._wants_room = False

    def wake(self) -> None:
        """Look for work now. Any thread may call this."""
        if not self._is_woken:
            self._is_woken = True
            with suppress(RuntimeError):  # The loop has closed.
                self._runner.loop.call_soon_threadsafe(self._alarm.set)

    def stop(self, grace: float | None) -> None:
        """Take no more jobs, and give the running ones `grace` seconds. Any thread may call this."""
        self._grace, self._is_stopping, self._is_woken = grace, True, False
        self.wake()

    async def run(self) -> None:
        self._engine.listeners.append(self.wake)
        try:
            await self._claim_until_done()
            self._give_back()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=self._grace)
        finally:
            self._is_stopping = True
            self._engine.listeners.remove(self.wake)
            self._give_back()
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=1)
            await self._engine.work.rest()
        with suppress(StoreUnavailable):
            await self._runner.wait(self._engine.commit(()))

    async def _claim_until_done(self) -> None:
        backoff = 0.0
        while not self._is_stopping:
            self._alarm.clear()
            self._is_woken = False
            if self._ready_count and time.monotonic() - self._claimed_at > _LONGEST_HOARD:
                self._give_back()
            if not self._has_room():
                self._wants_room = True
                await self._sleep(POLL)
                continue
            try:
                was_idle = not self._tasks
                haul = await self._claim()
            except Exception as error:
                if self._is_draining:
                    raise
                if not backoff:
                    logger.error("the worker is waiting: %s", error, exc_info=not isinstance(error, StoreUnavailable))
                backoff = min(backoff * 2 or 0.1, _LONGEST_BACKOFF)
                if self._engine.is_open:
                    self._tidy()  # The store may only be full.
                await self._sleep(backoff)
                continue
            backoff = 0.0
            self._accept(haul)
            if haul.progressed:
                continue
            if self._is_draining and was_idle:
                return
            self._tidy()
            self._wants_room = haul.left_some or self._is_draining
            if not (self._is_draining and not self._tasks):
                await self._sleep(min(POLL, haul.next_due - self._engine.now()) if haul.next_due else POLL)

    async def _sleep(self, seconds: float) -> None:
        timer = self._runner.loop.call_later(max(seconds, 0.002), self._alarm.set)
        try:
            await self._alarm.wait()
        finally:
            timer.cancel()
            self._wants_room = False

    def _has_room(self) -> bool:
        if self._ready_count:
            # With a limit for each queue, what is ready may all be waiting for one slow subscriber.
            return self._room() > 0 and (
                self._ready_count <= self._low_water or self._running_count < self._concurrency
            )
        return self._room() > 0

    def _room(self) -> int:
        ahead = min(2 * self._quick_count, self._most_ahead)
        return self._concurrency + ahead - self._running_count - self._ready_count

    def _limit(self, queue: str) -> int:
        return self._concurrency if self._per_queue is None else 1 if queue in self._sluggish else self._per_queue

    async def _claim(self) -> Haul:
        await self._engine.open(self._runner)
        rooms = {
            queue: self._limit(queue) + 2 * self._quick[queue] - self._running[queue] - len(self._ready.get(queue, ()))
            for queue in {*self._running, *self._ready, *self._quick, *self._sluggish}
        }
        now = time.monotonic()
        pace = self._quick_count / max(now - self._counting_since, 1e-3)
        self._most_ahead = min(self._most_ahead, int(pace * _SECONDS_AHEAD) + self._concurrency)
        room, self._quick, self._quick_count, self._counting_since = self._room(), Counter(), 0, now
        promise = self._claiming.submit(self._claimer.claim, room, rooms, self._limit(""), not self._suspects)
        try:
            return await self._runner.wait(promise)
        except asyncio.CancelledError:
            promise.then(partial(self._abandon, promise))
            raise

    def _abandon(self, promise: Promise[Haul]) -> None:
        for claim in () if promise.error else promise.result().claims:
            self._engine.release(claim)

    def _accept(self, haul: Haul) -> None:
        for lease in haul.deaths:
            self._spawn(self._engine.work.mourn(lease, lease_lost(), self._runner), self._mourned)
        if not haul.claims:
            return
        if not self._ready_count or self._per_queue is None:
            self._claimed_at = time.monotonic()
        size = 1
        for claim in haul.claims:
            self._ready.setdefault(claim[0].row.queue, deque()).append(claim)
            self._suspects += any(map(_is_suspect, claim))
            size += len(claim[0].body.data) if claim[0].body and not claim[0].record.position else 0
        self._ready_count += len(haul.claims)
        self._low_water = len(haul.claims) // 2
        self._most_ahead = min(_MAX_AHEAD, _MAX_BYTES_AHEAD * len(haul.claims) // size)
        self._start_ready()

    def _start_ready(self) -> None:
        for queue, claims in list(self._ready.items()):
            while claims and self._running_count < self._concurrency and self._running[queue] < self._limit(queue):
                self._ready_count -= 1
                self._running_count += 1
                self._running[queue] += 1
                claim = claims.popleft()
                # A task that is cancelled before it starts runs no `finally`, so this is a callback.
                self._spawn(self._run_claim(claim), partial(self._finished, claim))
            if not claims:
                del self._ready[queue]
            if self._running_count == self._concurrency:
                return

    def _spawn(self, coroutine: Any, finished: Callable[[asyncio.Task[None]], None]) -> None:
        task = self._runner.loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(finished)

    async def _run_claim(self, claim: list[Lease]) -> None:
        engine, runner, queue = self._engine, self._runner, claim[0].row.queue
        started = time.monotonic()
        failed = False
        for lease in claim:
            self.attempts += 1
            try:
                outcome = await engine.run(lease, partial(engine.work.perform, lease, runner, self._state), runner)
            except SystemExit:  # It has been settled as a failure, and must not end the loop.
                logger.error("%s called sys.exit()", lease.name)
                continue
            failed |= outcome.kind in FAILURES
            # The next handler may crash the process, and a suspect must be clear before another is taken.
            if outcome.kind != SUCCEEDED or lease is not claim[-1] or lease.is_suspect:
                await engine.conclude(lease, runner)
            else:
                lease.subject = lease.body = None  # Freed now, or the garbage collector would walk every payload.
        elapsed = time.monotonic() - started
        if elapsed < _QUICK:
            self._quick[queue] += 1
            self._quick_count += 1
        if failed and elapsed > _SLUGGISH and self._per_queue:
            self._sluggish.add(queue)
        elif self._sluggish:
            self._sluggish.discard(queue)

    def _finished(self, claim: list[Lease], task: asyncio.Task[None]) -> None:
        queue = claim[0].row.queue
        self._tasks.discard(task)
        self._forget(claim)
        self._running_count -= 1
        if self._ready_count % _JOBS_PER_PAUSE == _JOBS_PER_PAUSE - 1:
            give_way()
        self._running[queue] -= 1
        if not self._running[queue]:
            del self._running[queue]
        if self._ready and not self._is_stopping:
            self._start_ready()
        if self._wants_room and self._has_room():
            self._alarm.set()

    def _mourned(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if self._is_draining:  # It may be all that the drain is waiting for.
            self._alarm.set()

    def _forget(self, claim: list[Lease]) -> None:
        self._engine.release(claim)
        if self._suspects:
            self._suspects -= any(map(_is_suspect, claim))

    def _give_back(self) -> None:
        for claims in self._ready.values():
            for claim in claims:
                self._forget(claim)
        self._ready.clear()
        self._ready_count = 0
