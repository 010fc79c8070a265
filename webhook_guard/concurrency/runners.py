"""The two ways to wait. Shared logic is a coroutine that awaits only its runner.

Under ASGI the runner suspends it on the event loop. Under WSGI the runner blocks, so the coroutine never suspends and
`drive` runs it to the end with no loop at all.
"""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from threading import local
from typing import Any, TypeVar

from webhook_guard.concurrency.coroutines import within
from webhook_guard.concurrency.loops import shared_loop
from webhook_guard.concurrency.promises import Promise
from webhook_guard.concurrency.threads import Pool, ThreadPool, give_way
from webhook_guard.errors import ConfigError

T = TypeVar("T")

# For our own blocking work. Users' code has other pools, so it cannot starve this one.
_CHORES = ThreadPool(32, "chore")
_latest = local()
_MOMENT = 0.02


class Runner(ABC):
    """How a coroutine waits: on an event loop, or by blocking its thread."""

    # The runner for code inside a function that this one has started.
    in_threads: "Runner"

    @abstractmethod
    def wait(self, promise: Promise[T]) -> Awaitable[T]:
        """Wait for a promise's result."""

    @abstractmethod
    def start(self, function: Callable[..., T], *args: Any, pool: Pool = _CHORES) -> Promise[T]:
        """Start a blocking function where it cannot stall an event loop."""

    @abstractmethod
    def on_loop(self, coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        """Run something that needs an event loop."""

    @abstractmethod
    async def stand_aside(self) -> None:
        """Let more important work go first, for a moment."""

    async def within(self, seconds: float, promise: Promise[T]) -> T:
        """Wait for a promise's result, or raise `TimeoutError` after `seconds`."""
        if not promise.wait(max(seconds, 0)):
            raise TimeoutError
        return promise.result()

    async def sleep(self, seconds: float) -> None:
        """Wait for this long."""
        with suppress(TimeoutError):
            await self.within(seconds, Promise())

    def start_apart(self, function: Callable[..., T], *args: Any, pool: Pool) -> Promise[T]:
        """Start a blocking function in another thread, so that the wait for it can be given up."""
        return pool.submit(function, *args)

    async def block(self, function: Callable[..., T], *args: Any) -> T:
        """Run a blocking function, and wait for its result."""
        return await self.wait(self.start(function, *args))

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a user's function, `def` or `async def`."""
        result = function(*args) if is_async(function) else await self.block(function, *args)
        return await self.on_loop(awaited(result)) if inspect.isawaitable(result) else result


class LoopRunner(Runner):
    """Waits on `loop`. Results that arrive while the loop is busy share one wake-up."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.in_threads = _BlockingRunner(lambda: loop)
        self._arrived: deque[tuple[asyncio.Future[Any], Promise[Any]]] = deque()
        self._waking = False

    @staticmethod
    def current() -> "LoopRunner":
        """Return the runner of the running loop."""
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            raise ConfigError("webhook_guard runs on asyncio; trio is not supported") from None
        runner: LoopRunner | None = getattr(_latest, "runner", None)
        if runner is None or runner.loop is not loop:
            runner = _latest.runner = LoopRunner(loop)
        return runner

    def wait(self, promise: Promise[T]) -> Awaitable[T]:
        if promise.done:
            return BLOCKING.wait(promise)
        future = self.loop.create_future()
        promise.add_done_callback(partial(LoopRunner._arrive, self, future, promise))
        return future

    def start(self, function: Callable[..., T], *args: Any, pool: Pool = _CHORES) -> Promise[T]:
        return pool.submit(function, *args)

    def on_loop(self, coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        return coroutine

    async def within(self, seconds: float, promise: Promise[T]) -> T:
        return await within(seconds, awaited(self.wait(promise)), TimeoutError)

    async def stand_aside(self) -> None:
        await asyncio.sleep(_MOMENT)

    def _arrive(self, future: asyncio.Future[T], promise: Promise[T]) -> None:
        self._arrived.append((future, promise))
        if not self._waking:
            self._waking = True
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                self.loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._waking = False
        while self._arrived:
            future, promise = self._arrived.popleft()
            if future.done():
                continue
            try:
                future.set_result(promise.result())
            except BaseException as error:  # A future refuses StopIteration, as a coroutine does.
                future.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)


class _BlockingRunner(Runner):
    def __init__(self, loop: Callable[[], asyncio.AbstractEventLoop]) -> None:
        self._loop = loop
        self.in_threads = self

    async def wait(self, promise: Promise[T]) -> T:
        return promise.result()

    def start(self, function: Callable[..., T], *args: Any, pool: Pool = _CHORES) -> Promise[T]:
        promise: Promise[T] = Promise()
        try:
            promise.set_result(function(*args))
        except Exception as error:
            promise.set_exception(error)
        return promise

    async def stand_aside(self) -> None:
        give_way()  # Any longer would keep this thread from other requests.

    async def on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        promise: Promise[T] = Promise()

        async def run() -> None:
            try:
                promise.set_result(await coroutine)
            except BaseException as error:  # The waiting thread raises it; SystemExit here would end the loop.
                promise.set_exception(error)

        running = asyncio.run_coroutine_threadsafe(run(), self._loop())
        try:
            return promise.result()
        finally:
            if not promise.done:
                running.cancel()


BLOCKING: Runner = _BlockingRunner(shared_loop)


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that was given `BLOCKING`."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    raise RuntimeError("a coroutine awaited something other than its runner")


def is_async(function: Callable[..., Any]) -> bool:
    """Say whether a function, a partial or a callable object is `async def`."""
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def awaited(awaitable: Awaitable[T]) -> T:
    """Make any awaitable into a coroutine."""
    return await awaitable
