"""The steps of one attempt: each is called once, and its result is on disk before the handler goes on."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from json import loads
from typing import Any, NoReturn, Protocol

from webhook_guard.concurrency import BLOCKING, LoopRunner, Promise, Runner, drive, is_async
from webhook_guard.errors import ConfigError, FatalError, Interrupted
from webhook_guard.jsondata import to_json

MOST_STEPS, MOST_BYTES = 1000, 1024 * 1024
_LONGEST_NAME = 200
_NOT_FOR_STEP = "step cannot wait for an async function; use `await event.astep(...)`"

_is_in_step = ContextVar("is_in_step", default=False)


class Journal(Protocol):
    """Where an attempt's steps are kept. Results are JSON. Each method raises `Interrupted` if the job must stop."""

    async def finished_steps(self, runner: Runner) -> dict[str, str]:
        """Return by name the results that earlier attempts have recorded."""

    async def confirm(self, runner: Runner) -> None:
        """Make sure that the job is still this attempt's."""

    async def record_step(self, name: str, result: str, runner: Runner) -> None:
        """Put a result on disk."""

    def in_thread(self, call: Callable[[], Any]) -> Awaitable[Any]:
        """Call a `def` function from async code."""


class Steps:
    """Runs steps, and records them in `journal`. With none they are just called. `names` are those asked for."""

    def __init__(self, journal: Journal | None = None) -> None:
        self._fault: BaseException | None = None  # What ends the attempt, even if its handler catches it.
        self._journal = journal
        self._finished: dict[str, str] | None = None
        self._count = self._size = 0
        self.names: set[str] = set()
        self._unawaited: list[str] = []
        self._blocking = 0
        self._running: dict[str, Promise[None]] = {}
        self._shielded: set[asyncio.Task[Any]] = set()  # An event loop holds its tasks only weakly.

    def run(self, name: str, call: Callable[[], Any]) -> Any:
        """Return a step's result, from an earlier attempt or by calling it."""

        async def perform() -> Any:
            result = call()
            if inspect.iscoroutine(result):  # A lambda or a decorator has hidden it.
                result.close()
                raise ConfigError(_NOT_FOR_STEP)
            return result

        if is_async(call):
            raise ConfigError(_NOT_FOR_STEP)
        self._blocking += 1
        try:
            return drive(self._step(name, perform, BLOCKING))
        finally:
            self._blocking -= 1

    def arun(self, name: str, call: Callable[[], Any]) -> Coroutine[Any, Any, Any]:
        """Do as `run`, from async code, for a function of either kind."""
        self._unawaited.append(name)
        return self._arun(name, call)

    @property
    def is_inside(self) -> bool:
        """Whether the caller is in a step. A plain step may have threads of its own, which lack its context."""
        return _is_in_step.get() or self._blocking > 0

    def settled(self) -> Promise[Any]:
        """Promise None once no step is running. One may outlive its handler, as when a gathered sibling has raised."""
        settled: Promise[None] = Promise()

        def look() -> None:
            running = next(iter(self._running.copy().values()), None)
            running.add_done_callback(look) if running else settled.set_result(None)

        look()
        return settled

    def close(self, has_succeeded: bool) -> BaseException | None:
        """Start no further step, and return what ends the attempt in place of its handler's own outcome."""
        if has_succeeded and self._unawaited and not self._fault:
            self._fault = FatalError(f"the step {self._unawaited[0]!r} was never awaited, so it has not run")
        fault, self._fault = self._fault, self._fault or Interrupted("the step's attempt has ended")
        return fault

    async def _arun(self, name: str, call: Callable[[], Any]) -> Any:
        self._unawaited.remove(name)
        runner = LoopRunner.current()
        if is_async(call):
            return await self._step(name, call, runner)
        in_thread = self._journal.in_thread if self._journal else runner.call
        # A thread cannot be cancelled, so its result is recorded even if nobody waits for it any longer.
        self._shielded.add(task := runner.loop.create_task(self._step(name, lambda: in_thread(call), runner)))
        task.add_done_callback(self._shielded.discard)
        return await asyncio.shield(task)

    async def _step(self, name: str, perform: Callable[[], Awaitable[Any]], runner: Runner) -> Any:
        self._take_name(name)
        with self._under_way(name):
            if self._finished is None:
                finished = await self._journal.finished_steps(runner) if self._journal else {}
                if self._finished is None:  # A step that was gathered with this one may have been quicker.
                    self._finished, self._count, self._size = finished, len(finished), sum(map(len, finished.values()))
            if name in self._finished:
                return loads(self._finished[name])
            if self._count >= MOST_STEPS:
                self._kill(f"a job has at most {MOST_STEPS:,} steps, and {name!r} is one more")
            self._count += 1
            if self._journal:
                await self._journal.confirm(runner)
            result, objection = self._as_stored(name, await perform())
            if self._journal:
                await self._journal.record_step(name, result, runner)
            if objection:
                self._kill(f"{objection}. The step is recorded as done, and gives None in a replay")
            return loads(result)

    def _take_name(self, name: str) -> None:
        if self._fault:
            raise self._fault
        if not isinstance(name, str) or not name.strip() or len(name) > _LONGEST_NAME or not name.isprintable():
            raise ConfigError(f"a step's name must be 1 to {_LONGEST_NAME} printable characters")
        if name in self.names:
            self._kill(
                f"the step name {name!r} was used twice in one attempt; in a loop, add the item's id or the number of "
                "the try"
            )
        self.names.add(name)

    @contextmanager
    def _under_way(self, name: str) -> Iterator[None]:
        self._running[name], token = Promise(), _is_in_step.set(True)
        try:
            yield
        except Interrupted as error:
            self._fault = self._fault or error
            raise
        finally:
            _is_in_step.reset(token)
            self._running.pop(name).set_result(None)

    def _as_stored(self, name: str, value: Any) -> tuple[str, str | None]:
        """Return a result as JSON, or else null and the reason."""
        try:
            result = to_json(value, f"the result of the step {name!r} cannot be stored")
        except Exception as error:
            return "null", str(error)
        if self._size + len(result) > MOST_BYTES:
            return "null", f"with the step {name!r}, this job's results are more than 1 MiB"
        self._size += len(result)
        return result, None

    def _kill(self, reason: str) -> NoReturn:
        self._fault = self._fault or FatalError(reason)
        raise self._fault
