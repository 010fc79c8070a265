"""What goes wrong in production, on request."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import Lock

from webhook_guard.concurrency import Promise
from webhook_guard.stores.protocol import Body, Row, Update
from webhook_guard.stores.sqlite import SQLiteStore


class CrashableStore(SQLiteStore):
    def __init__(self) -> None:
        super().__init__(None)
        self._is_doomed = False

    @contextmanager
    def crashing(self) -> Iterator[None]:
        """Events are recorded and jobs are leased, but how an attempt ended is never written."""
        self._is_doomed = True
        try:
            yield
        finally:
            self._is_doomed = False

    def write(
        self, inserts: Sequence[Row], updates: Sequence[Update], bodies: Mapping[str, Body]
    ) -> dict[str, Row | None]:
        return super().write(inserts, () if self._is_doomed else updates, bodies)


class Gate:
    """Holds handlers back until each of several requests has reached one or been answered, so that all overlap."""

    def __init__(self, requests: int) -> None:
        self.opened: Promise[None] = Promise()
        self._awaited = requests
        self._lock = Lock()

    def arrive(self) -> None:
        with self._lock:
            self._awaited -= 1
            is_last = self._awaited == 0
        if is_last:
            self.opened.keep(None)
