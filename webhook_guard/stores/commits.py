"""Group commit: one writer takes whatever queued while the last commit ran. There is no timer."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from msgspec import Struct

from webhook_guard.concurrency import Promise, ThreadPool
from webhook_guard.errors import StoreUnavailable
from webhook_guard.stores.edits import Edit, NeedsTransaction, Rows
from webhook_guard.stores.protocol import Body, Busy, Conflict, MissingKey, Row, Store, StoreFull

T = TypeVar("T")

DEADLINE = 5.0
_DEADLINE_PER_EDIT = 0.001
_MAX_EDITS = 1000
_MAX_BYTES = 8 * 1024 * 1024
_SET_ASIDE_FOR = 0.5


class _Request(Struct, eq=False, gc=False):
    edits: Sequence[Edit[Any]]
    bodies: Sequence[Body]
    durable: bool
    promise: Promise[list[Any]]
    deadline: float


class GroupCommit:
    """Writes one process's edits to `store`, many in each commit.

    times: returns the `now` and the `ready_at` of `Rows`.
    preload: is given the rows and the locks of each transaction, to read in bulk what its edits will ask for.

    A request that another process keeps waiting is set aside for a moment, so that it holds up no others.
    """

    def __init__(
        self, store: Store, times: Callable[[], tuple[float, float]], preload: Callable[[Rows, Collection[str]], None]
    ) -> None:
        self._store = store
        self._times = times
        self._preload = preload
        self._queue: deque[_Request] = deque()
        self._taking = threading.Lock()
        self._writing: list[_Request] = []
        self._aside: list[_Request] = []
        self._contended: set[str] = set()  # The locks that those are waiting for.
        self._retry_at = 0.0
        self._writer = ThreadPool(1, "commit")
        self._is_summoned = False

    @property
    def busy(self) -> bool:
        """Whether any edit has yet to be committed."""
        return bool(self._queue or self._writing or self._aside)

    def submit(
        self, edits: Sequence[Edit[T]], bodies: Sequence[Body] = (), durable: bool = True, patience: float | None = None
    ) -> Promise[list[T]]:
        """Queue edits, with the bodies that their new rows refer to. Their results come once they are committed.

        With no edits, the result comes once everything that was submitted before is committed. With `durable=False`,
        new rows need not be on disk by then. A change to a row that exists always is. After `patience` seconds the
        promise fails.
        """
        promise: Promise[list[T]] = Promise()
        deadline = time.monotonic() + (patience or DEADLINE) + len(edits) * _DEADLINE_PER_EDIT
        self._queue.append(_Request(edits, bodies, durable, promise, deadline))
        if not self._is_summoned:
            self._is_summoned = True
            self._writer.submit(self._write_all)
        return promise

    def expire(self) -> None:
        """Fail what has waited too long, as when the store hangs. Such a write may still happen."""
        now = time.monotonic()
        for request in [*self._writing, *self._aside, *self._queue.copy()]:
            if request.deadline < now and not request.promise.done:
                late = StoreUnavailable(f"{self._store.location} did not commit in time")
                request.promise.set_exception(late)
        with self._taking:  # Or their bodies would pile up for as long as the store hangs.
            while self._queue and self._queue[0].promise.done:
                self._queue.popleft()

    def _write_all(self) -> None:
        self._is_summoned = False
        results: dict[Edit[Any], Any] = {}
        while self._queue or self._aside:
            if batch := self._take():
                self._commit(batch, results)
            elif self._aside:
                time.sleep(0.002)
            if not self._aside:
                results = {}
        self._writing = []

    def _take(self) -> list[_Request]:
        self._writing = batch = []
        edits = size = 0
        with self._taking:
            if self._aside and time.monotonic() > self._retry_at:
                self._queue.extendleft(reversed(self._aside))
                self._aside, self._contended = [], set()
            while self._queue and edits < _MAX_EDITS and size < _MAX_BYTES:
                request = self._queue.popleft()
                if self._aside and (not request.edits or _needs_any(request, self._contended)):
                    self._aside.append(request)
                elif not request.promise.done:
                    batch.append(request)
                    edits += len(request.edits)
                    for body in request.bodies:
                        size += len(body.data)
        return batch

    def _commit(self, batch: list[_Request], results: dict[Edit[Any], Any]) -> None:
        """Commit a batch. `results` has those of the edits that are committed, which are never applied again."""
        try:
            edits = [edit for request in batch for edit in request.edits if edit not in results]
            if not [edit for edit in edits if edit.locks]:
                with suppress(NeedsTransaction):
                    self._write_on_guesses(batch, edits, results)
                    return
            self._write_in_transaction(batch, results)
        except Exception as error:
            self._recover([request for request in batch if not request.promise.done], results, error)

    def _recover(self, batch: list[_Request], results: dict[Edit[Any], Any], error: Exception) -> None:
        if isinstance(error, Busy) and (error.locks or len(batch) == 1):
            self._contended.update(error.locks)
            self._retry_at = time.monotonic() + _SET_ASIDE_FOR
            free = [each for each in batch if error.locks and each.edits and not _needs_any(each, self._contended)]
            self._aside += [request for request in batch if request not in free]
            self._commit(free, results)
        elif len(batch) > 1 and (isinstance(error, Busy | MissingKey) or not isinstance(error, StoreUnavailable)):
            middle = len(batch) // 2  # One row that is bad, or that another holds, must not fail its neighbours.
            self._commit(batch[:middle], results)
            self._commit(batch[middle:], results)
        else:
            # A full store still lets its backlog run.
            others = [request for request in batch if not request.bodies] if isinstance(error, StoreFull) else []
            if 0 < len(others) < len(batch):
                self._commit(others, results)
            for request in batch:
                request.promise.set_exception(error)

    def _write_on_guesses(self, batch: list[_Request], edits: list[Edit[Any]], results: dict[Edit[Any], Any]) -> None:
        """Apply edits to their guesses, and then again to the true value of each guess that was wrong."""
        bodies = _bodies(batch)
        guesses = {edit.key: edit.guess for edit in reversed(edits)}
        are_read = False
        while batch:
            rows = Rows(guesses, *self._times())
            outcomes = [edit.apply(rows) for edit in edits]
            changes = rows.changes()
            wrong: dict[str, Row | None] = {}
            if not are_read and len(changes) < len(guesses):  # No write will test these guesses.
                wrong = {key: None for key in guesses if key not in changes}
                wrong |= {row.key: row for row in self._store.get(list(wrong))}
            if changes:
                durable = any(request.durable for request in batch) or any(old for old, _ in changes.values())
                wrong |= self._store.write(list(changes.values()), bodies, durable, True)
            results |= zip(edits, outcomes, strict=True)
            if not wrong:
                return _answer(batch, results)
            edits = [edit for edit in edits if edit.key in wrong]
            for edit in edits:
                del results[edit]
            # Each request is answered as soon as its own rows are in, so that a later round cannot fail it.
            _answer([each for each in batch if each.edits and all(edit in results for edit in each.edits)], results)
            batch = [request for request in batch if not request.promise.done]
            guesses, are_read = wrong, True

    def _write_in_transaction(self, batch: list[_Request], results: dict[Edit[Any], Any]) -> None:
        edits = [edit for request in batch for edit in request.edits if edit not in results]
        locks = {lock for edit in edits for lock in edit.locks}
        while any(not request.promise.done for request in batch):
            with suppress(Conflict):
                with self._store.transaction(locks) as transaction:
                    rows = Rows({}, *self._times(), transaction)
                    rows.preload([*locks, *(edit.key for edit in edits)])
                    self._preload(rows, locks)
                    outcomes = [edit.apply(rows) for edit in edits]
                    if changes := rows.changes():
                        transaction.write(list(changes.values()), _bodies(batch))
                results |= zip(edits, outcomes, strict=True)
                _answer(batch, results)


def _needs_any(request: _Request, locks: set[str]) -> bool:
    return any(not locks.isdisjoint(edit.locks) for edit in request.edits)


def _bodies(batch: list[_Request]) -> dict[str, Body]:
    return {body.id: body for request in batch for body in request.bodies}


def _answer(batch: list[_Request], results: dict[Edit[Any], Any]) -> None:
    result_of = results.__getitem__
    for request in batch:
        request.promise.set_result([*map(result_of, request.edits)])
