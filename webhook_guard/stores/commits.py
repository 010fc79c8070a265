"""Group commit: one writer takes whatever queued while the last commit ran. There is no timer."""

import time
from collections import deque
from collections.abc import Sequence
from threading import Lock

from msgspec import Struct
from msgspec.structs import replace

from webhook_guard.concurrency import Promise, ThreadPool
from webhook_guard.errors import StoreUnavailable
from webhook_guard.stores.protocol import Body, Row, Store, Update

DEADLINE = 5.0
_DEADLINE_PER_EDIT = 0.001
_MAX_EDITS = 1000
_MAX_BYTES = 8 * 1024 * 1024


class Edit:
    """A change to one row. `row` is a guess at its value (None: absent) and, after the commit, its real value."""

    __slots__ = ("key", "row")

    def __init__(self, key: str, row: Row | None) -> None:
        self.key = key
        self.row = row

    def apply(self, row: Row | None) -> Row | None:
        """The new value, or `row` itself for no change. It runs again if the guess was wrong; the last run counts."""
        raise NotImplementedError


class Insert(Edit):
    """Add a row unless its key is taken."""

    __slots__ = ("new",)

    def __init__(self, new: Row) -> None:
        super().__init__(new.key, None)
        self.new = new

    def apply(self, row: Row | None) -> Row | None:
        return row or self.new


class _Request(Struct):
    edits: Sequence[Edit]
    body: Body | None
    promise: Promise[None]
    deadline: float


class GroupCommit:
    """Belongs to one process."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue: deque[_Request] = deque()
        self._taking = Lock()
        self._writing: list[_Request] = []
        self._writer = ThreadPool(1, "commit")
        self._summoned = False

    @property
    def busy(self) -> bool:
        return bool(self._queue or self._writing)

    def submit(self, edits: Sequence[Edit], body: Body | None = None) -> Promise[None]:
        """The promise is kept once the edits, and all submitted before them, are durable."""
        promise: Promise[None] = Promise()
        self._queue.append(
            _Request(edits, body, promise, time.monotonic() + DEADLINE + len(edits) * _DEADLINE_PER_EDIT)
        )
        if not self._summoned:
            self._summoned = True
            self._writer.submit(self._write_all)
        return promise

    def expire(self) -> None:
        """Fail what has waited too long, as when the store hangs. Such a write may still happen."""
        now = time.monotonic()
        for request in [*self._writing, *self._queue.copy()]:
            if request.deadline < now and not request.promise.done:
                request.promise.fail(StoreUnavailable(f"{self._store.location} did not commit in {DEADLINE:g} s"))
        with self._taking:  # Or their bodies would pile up for as long as the store hangs.
            while self._queue and self._queue[0].promise.done:
                self._queue.popleft()

    def _write_all(self) -> None:
        self._summoned = False
        while self._queue:
            self._writing = batch = []
            edits = size = 0
            with self._taking:
                while self._queue and edits < _MAX_EDITS and size < _MAX_BYTES:
                    request = self._queue.popleft()
                    if not request.promise.done:
                        batch.append(request)
                        edits += len(request.edits)
                        size += len(request.body.data) if request.body else 0
            self._commit(batch)
        self._writing = []

    def _commit(self, batch: list[_Request]) -> None:
        """Each request is answered as soon as its own rows are in, so a later round cannot fail it."""
        chains: dict[str, list[Edit]] = {}
        for request in batch:
            for edit in request.edits:
                chains.setdefault(edit.key, []).append(edit)
        bodies = {request.body.id: request.body for request in batch if request.body}
        guesses = {key: chain[0].row for key, chain in chains.items()}
        are_read = False
        try:
            while batch:
                guesses = self._round(chains, guesses, are_read, bodies)
                are_read = True
                unfinished = []
                for request in batch:
                    if guesses and (not request.edits or any(edit.key in guesses for edit in request.edits)):
                        unfinished.append(request)
                    else:
                        request.promise.keep(None)
                batch = unfinished
        except Exception as error:
            for request in batch:
                if len(batch) == 1 or isinstance(error, StoreUnavailable):
                    request.promise.fail(error)
                else:  # One bad row must not fail its neighbours.
                    self._commit([replace(request, edits=[edit for edit in request.edits if edit.key in guesses])])

    def _round(
        self, chains: dict[str, list[Edit]], guesses: dict[str, Row | None], are_read: bool, bodies: dict[str, Body]
    ) -> dict[str, Row | None]:
        """Apply the edits to the guesses and write the results. Returns the true value of each wrong guess."""
        inserts: list[Row] = []
        updates: list[Update] = []
        unconfirmed: list[str] = []
        results = {}
        for key, guess in guesses.items():
            row = guess
            for edit in chains[key]:
                row = edit.apply(row)
            results[key] = row
            if row is None or row is guess:
                if not are_read:
                    unconfirmed.append(key)
            elif guess is None:
                inserts.append(row)
            else:
                updates.append((row, guess.version))

        wrong: dict[str, Row | None] = dict.fromkeys(unconfirmed)
        if unconfirmed:
            wrong.update((row.key, row) for row in self._store.get(unconfirmed))
        if inserts or updates:
            wrong.update(self._store.write(inserts, updates, bodies))
        for key, row in results.items():
            if key not in wrong:
                for edit in chains[key]:
                    edit.row = row
        return wrong
