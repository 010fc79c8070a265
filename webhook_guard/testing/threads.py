"""Running `def` handlers in the test's own thread, where its database transaction is."""

import asyncio
import queue
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from webhook_guard.concurrency import Promise, ThreadPool, shared_loop

T = TypeVar("T")

_OTHERS = ThreadPool(64, "kit")


class OwnThread:
    """A pool whose one thread is the test's, for as long as the test waits in `run`. At other times it uses others."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], object]] | None = None

    def submit(self, function: Callable[..., T], *args: Any) -> Promise[T]:
        """Run `function` in a copy of the caller's context."""
        if self._calls is None:
            return _OTHERS.submit(function, *args)
        promise: Promise[T] = Promise()
        self._calls.put(partial(_fulfil, promise, partial(copy_context().run, function, *args)))
        return promise

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Use other threads meanwhile, since a WSGI request may block the test's own while it waits for the loop."""
        calls, self._calls = self._calls, None
        try:
            yield
        finally:
            self._calls = calls

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the shared loop, and meanwhile make the calls that it submits."""
        calls = self._calls = queue.SimpleQueue()
        future = asyncio.run_coroutine_threadsafe(coroutine, shared_loop())
        future.add_done_callback(lambda _: calls.put(lambda: None))  # This ends the wait below.
        try:
            while not future.done():
                calls.get()()
            return future.result()
        finally:
            self._calls = None
            future.cancel()


def _fulfil(promise: Promise[T], call: Callable[[], T]) -> None:
    try:
        promise.set_result(call())
    except BaseException as error:
        promise.set_exception(error)
        if isinstance(error, KeyboardInterrupt):
            raise
