"""A result that one thread produces and a thread or an event loop waits for.

`concurrent.futures.Future` does this at five times the cost, which shows at one or two per request.
"""

from collections.abc import Callable
from threading import Lock
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Promise(Generic[T]):
    """The first `keep` or `fail` wins. It needs no lock because a list's `append` and `pop` are atomic."""

    __slots__ = ("_callbacks", "_results", "done")

    def __init__(self) -> None:
        self._results: list[tuple[Any, BaseException | None]] = []
        self._callbacks: list[Callable[[], object]] = []
        self.done = False

    @property
    def error(self) -> BaseException | None:
        return self._results[0][1]

    def keep(self, value: T) -> None:
        self._results.append((value, None))
        self._notify()

    def fail(self, error: BaseException) -> None:
        self._results.append((None, error))
        self._notify()

    def then(self, callback: Callable[[], object]) -> None:
        """Call back once there is a result, in whichever thread has it first."""
        self._callbacks.append(callback)
        if self.done:
            self._notify()

    def result(self) -> T:
        """Block until there is a result."""
        if not self._results:
            arrived = Lock()
            arrived.acquire()
            self.then(arrived.release)
            arrived.acquire()
        value, error = self._results[0]
        if error is not None:
            raise error
        return value  # type: ignore[no-any-return]

    def _notify(self) -> None:
        self.done = True
        while self._callbacks:
            try:
                callback = self._callbacks.pop(0)
            except IndexError:
                return
            callback()
