"""One run of a catch-up: reading a window from its source, and taking in the events that are missing."""

import asyncio
import inspect
import math
import threading
import time
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from webhook_guard.catchup import CatchUpError, Resend, Source, Window
from webhook_guard.concurrency import BLOCKING, Promise, Runner, ThreadPool, shared_loop
from webhook_guard.errors import ConfigError, JobError, StoreUnavailable
from webhook_guard.hooks import await_in, call_in
from webhook_guard.joblog.entries import utc
from webhook_guard.joblog.retention import delete
from webhook_guard.joblog.selections import PAGE
from webhook_guard.jobs.executions import Execution
from webhook_guard.jobs.outcomes import RELEASE, SUCCESS, Ending, Outcome, log_without_text
from webhook_guard.jobs.retry import RetryPolicy
from webhook_guard.log import logger
from webhook_guard.receiving import checkpoints
from webhook_guard.receiving.checkpoints import Awaited, Checkpoint
from webhook_guard.receiving.ingestion import Ingestion, Vouched
from webhook_guard.stores import Row
from webhook_guard.stores.edits import insert, update

Lister = Callable[..., Any]

# Vendors list some events late. So a window ends a little before now, and begins well before the end of the last.
_LAG, OVERLAP = 60.0, 600.0
_FIRST_REMINDER = 2 * 3600.0
_MOST_BYTES = 8 * 1024 * 1024
_READERS = ThreadPool(256, "source")


class Terms(NamedTuple):
    """How a run is to go. The defaults are those of one by hand."""

    since: float | None = None  # Where the window begins, if it does not follow the checkpoint.
    is_dry: bool = False
    timeout: float | None = None
    is_unwanted: Callable[[], bool] = bool  # Whether its worker is stopping.
    progress: Callable[[int], object] = bool  # Is told of each further number of missing events.


class Reading(Execution):
    """An attempt of a source's job. Afterwards `count` says how many events were missing.

    The source is read in a thread, which is left behind if it hangs. `thread` is at first that of the run before.
    """

    policy = RetryPolicy([60, 300, 900, *[3600] * 24])
    count = 0

    def __init__(
        self,
        source: Source | Lister,
        ingestion: Ingestion,
        checkpoint: Checkpoint,
        terms: Terms,
        thread: Promise[None] | None,
    ) -> None:
        self.thread = thread
        self._source, self._ingestion, self._id, self._terms = source, ingestion, checkpoint.id, terms
        self._engine, self._is_over = ingestion.receiver.engine(), threading.Event()
        self._page: list[Vouched] = []
        self._size, self._fault = 0, ""

        self._began = now = self._engine.now()
        read_until, history = checkpoint.read_until(now), source.history if isinstance(source, Source) else None
        wanted = max(checkpoint.first_seen, read_until - OVERLAP) if terms.since is None else terms.since
        self._since = max(wanted, now - ingestion.endpoint.retention.keys, now - (history or now))
        unread = read_until if terms.since is None else terms.since
        self._gap = (unread, self._since, now) if self._since > unread else None
        self._follows_on = wanted <= read_until
        self._window = Window(utc(self._since), utc(now - _LAG), self._engine.now, self._check)

    async def perform(self, runner: Runner) -> Outcome:
        if self.thread and not self.thread.done:
            return _failure("its last run still hangs, until this process is restarted")
        self.thread, started, timeout = _READERS.submit(self._read_window), time.monotonic(), self._terms.timeout
        try:
            while not self.thread.wait(0.05):
                if self._terms.is_unwanted():
                    return RELEASE
                if max(time.monotonic() - started, self._engine.now() - self._began) > (timeout or math.inf):
                    return _failure(f"it did not finish in {timeout:g} s; run it by hand, which has no limit")
        finally:
            self._is_over.set()
        error = self.thread.exception
        if isinstance(error, CatchUpError | StoreUnavailable):
            return _failure(str(error), getattr(error, "retry_after", 0.0))
        if error:
            log_without_text(f"the catch-up of {self._ingestion.endpoint.name}", error, action="catch-up")
        return _failure(f"the source raised {type(error).__name__}") if error else SUCCESS

    async def notify_dead(self, error: BaseException, runner: Runner) -> None:
        """Do nothing: the next run begins a new schedule, and the problem stands until one succeeds."""

    def _check(self) -> None:
        if self._is_over.is_set():
            raise CatchUpError("the run was ended")

    def _read_window(self) -> None:
        self._note(is_whole=False)
        try:
            if self._window.since < self._window.until:
                self._list()
        finally:  # What was listed before a failure need not wait for the next run.
            if not self._is_over.is_set():
                self._flush()
        self._ask_again()
        if self._fault:
            raise CatchUpError(self._fault)
        self._check()
        self._note(is_whole=True)

    def _list(self) -> None:
        receiver, source, window = self._ingestion.receiver, self._source, self._window
        call = (
            partial(source.events, window)
            if isinstance(source, Source)
            else partial(source, window.since, window.until)
        )
        contexts = receiver.surroundings.contexts

        def consume() -> Any:
            listing = call()
            if inspect.isawaitable(listing) or isinstance(listing, AsyncIterable):
                return [listing]
            return self._add_all(listing)

        async def consume_async(listing: Any) -> None:
            listing = await listing if inspect.isawaitable(listing) else listing
            if not isinstance(listing, AsyncIterable):
                return await asyncio.to_thread(self._add_all, listing)
            page = []
            try:
                async for item in listing:
                    page.append(item)
                    if len(page) == PAGE:
                        page, full = [], page
                        await asyncio.to_thread(self._add_all, full)
            finally:
                await asyncio.to_thread(self._add_all, page)

        for listing in call_in(contexts(), consume, BLOCKING) or ():
            # The app's clients belong to its loop. A call by hand may be blocking that loop, and so takes another.
            is_free = receiver.app_loop and receiver.app_loop.is_running() and self._terms.timeout
            loop = (is_free and receiver.app_loop) or shared_loop()
            asyncio.run_coroutine_threadsafe(await_in(contexts(), partial(consume_async, listing)), loop).result()

    def _add_all(self, listing: Any) -> None:
        if isinstance(listing, Mapping | str | bytes) or not isinstance(listing, Iterable):
            raise CatchUpError(f"the source must yield or return payloads, and gave a {type(listing).__name__}")
        for item in listing:
            self._check()
            if isinstance(item, Resend):
                self._await(item)
                continue
            try:
                self._page.append(vouched := self._ingestion.read(item))
            except ConfigError as error:  # The others go on, but the window is not whole.
                self._fault = str(error)
                continue
            if any(not (each.type or self._ingestion.wants("")) for each in vouched.events.values()):
                self._fault = (
                    "the source gave something that has no event type, and so is not as the vendor would post it"
                )
            self._size += len(vouched.request.body)
            if len(self._page) >= PAGE or self._size > _MOST_BYTES:
                self._flush()

    def _flush(self) -> None:
        page, self._page, self._size = self._page, [], 0
        missing = self._ingestion.missing(page) if page else []
        if self._terms.is_dry:
            self._count(sum(len(each.events) for each in missing))
        else:
            self._count(sum(each.is_new for each in self._ingestion.record(missing)) if missing else 0)

    def _count(self, more: int) -> None:
        self.count += more
        self._terms.progress(more)

    # Events that only the vendor can deliver.

    def _await(self, resend: Resend) -> None:
        if self._ingestion.wants(resend.type) and not self._has_arrived(resend):
            self._count(1)
            if not self._terms.is_dry:
                self._engine.commit(
                    [insert(Awaited(resend, self._engine.stamp(self._began)).to_row(self._id))]
                ).result()

    def _ask_again(self) -> None:
        """Ask for each awaited event at once, and then after waits that double."""
        store, now, source = self._engine.store, self._engine.now(), self._source
        if self._terms.is_dry or not isinstance(source, Source):
            return
        for row, each in checkpoints.awaited(store, self._id):
            age = now - each.found_at
            if self._has_arrived(each.resend) or age > self._ingestion.endpoint.retention.keys:
                delete(store, [row])
            elif each.asked_at is None or (
                now - each.asked_at >= max(_FIRST_REMINDER, each.asked_at - each.found_at)
                and age < (source.history or now)
            ):
                self._check()
                try:
                    source.resend(each.resend.handle, self._window)
                except CatchUpError as error:
                    if error.retry_after:
                        raise
                    # One that the vendor refuses must not hold up the rest. It stays a problem, and is asked for again.
                    logger.error("%s was not resent: %s", each.resend.id, error, extra={"action": "catch-up"})
                each.asked_at = now
                store.write([(row, each.to_row(self._id))], {})

    def _has_arrived(self, resend: Resend) -> bool:
        ingestion = self._ingestion
        return checkpoints.has_arrived(self._engine.store, ingestion.endpoint.name, ingestion.params, resend.id)

    def _note(self, is_whole: bool) -> None:
        def moved(row: Row | None) -> Row | None:
            if row is None:
                return None
            checkpoint = Checkpoint.read(row)
            checkpoint.tried_at = self._began
            if is_whole and checkpoint.gap and self._since <= checkpoint.gap[0]:
                checkpoint.gap = None
            if is_whole and (gap := self._gap):
                checkpoint.gap = (min(gap[0], (checkpoint.gap or gap)[0]), *gap[1:])
            if is_whole and self._follows_on:
                checkpoint.before = checkpoint.read_until(self._engine.now())
                checkpoint.until = max(checkpoint.before, self._began - _LAG)
            return checkpoint.to_row()

        if not self._terms.is_dry:
            self._engine.commit([update(checkpoints.checkpoint_key(self._id), None, moved)]).result()


def _failure(reason: str, wait: float = 0.0) -> Outcome:
    logger.error("a catch-up failed: %s", reason, extra={"action": "catch-up"})
    return Outcome(Ending.FAILED, JobError(reason), after=wait)
