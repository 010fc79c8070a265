"""`WebhookKit`. Each operation is one coroutine. An async test awaits it, and a plain test lends it its thread."""

import asyncio
import itertools
import math
import os
import random
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack, cast

from webhook_guard.concurrency import BLOCKING, LoopRunner, drive, is_async
from webhook_guard.errors import ConfigError, Duration, JobError, positive, seconds
from webhook_guard.guard import WebhookGuard
from webhook_guard.joblog.problems import Problem
from webhook_guard.jobs.outcomes import FAILURES, Ending
from webhook_guard.providers.request import unix_time
from webhook_guard.receiving.endpoints import Endpoint
from webhook_guard.receiving.exports import Export
from webhook_guard.receiving.inbox import Inbox
from webhook_guard.receiving.planning import VIEW
from webhook_guard.replies import Reply
from webhook_guard.service import runtime_of
from webhook_guard.testing.faults import CrashableEngine
from webhook_guard.testing.results import Call, Result
from webhook_guard.testing.threads import OwnThread
from webhook_guard.testing.transport import post_asgi, post_wsgi
from webhook_guard.testing.twin import TestGuard
from webhook_guard.testing.vendor import Post, Vendor

_COPIES = 3
# The calls of the request in hand. The worker has a context of its own, and so finds none.
_request_calls: ContextVar[list[Call]] = ContextVar("request_calls")


class Options(TypedDict, total=False):
    """The event's id, its path parameters, and headers to add to the vendor's."""

    id: str | int
    params: Mapping[str, object]
    headers: Mapping[str, str]


class WebhookKit:
    """Delivers events to a private twin of `guard`, which has its handlers and hooks. It needs no closing.

    app: the ASGI or WSGI app, which `forward=True` endpoints need. It also decides the protocol.
    state: what handlers get as `event.state`.
    now: where the clock starts. It stands still until `advance`.
    raise_errors: whether a handler's exception is raised in the test, or only listed in the result.
    """

    def __init__(
        self,
        guard: WebhookGuard,
        app: Any = None,
        *,
        state: Mapping[str, Any] | None = None,
        now: float | datetime | None = None,
        raise_errors: bool = True,
    ) -> None:
        if not isinstance(guard, WebhookGuard):
            raise ConfigError(f"the kit takes a WebhookGuard, then the app, not {type(guard).__name__}")
        if app is not None and not callable(app):
            raise ConfigError(f"the app must be an ASGI or WSGI app, not {type(app).__name__}")
        original = runtime_of(guard)
        self.now = float(int(original.clock()) if now is None else unix_time(now))
        self.raise_errors = raise_errors
        self._app, self._state = app, state
        self._vendor = Vendor()
        self._thread = OwnThread()
        self._worker_calls: list[Call] = []
        self._twin = TestGuard(guard, app, lambda: self.now, self._thread, self._observe)

    @property
    def inbox(self) -> Inbox:
        """The twin's `guard.inbox`."""
        return self._twin.guard.inbox

    def problems(self) -> list[Problem]:
        """Return the twin's `guard.problems()`."""
        return self._twin.guard.problems()

    def deliver(
        self, to: Endpoint | str, type: str | None = None, payload: Any = None, **options: Unpack[Options]
    ) -> Result:
        """Post a new event to an endpoint, its name or a path. Jobs for the worker wait for `drain`."""
        return self._deliver_now(self._compose(to, type, payload, options))

    async def adeliver(
        self, to: Endpoint | str, type: str | None = None, payload: Any = None, **options: Unpack[Options]
    ) -> Result:
        """Do as `deliver`, in an async test."""
        return await self._adeliver_now(self._compose(to, type, payload, options))

    def deliver_file(self, path: str | os.PathLike[str], *, to: Endpoint | str | None = None) -> Result:
        """Post an event from `webhook-guard events export`, signed afresh, to its own endpoint or else to `to`."""
        return self._deliver_now(self._load(path, to))

    async def adeliver_file(self, path: str | os.PathLike[str], *, to: Endpoint | str | None = None) -> Result:
        """Do as `deliver_file`, in an async test."""
        return await self._adeliver_now(self._load(path, to))

    def resend(self, earlier: Result) -> Result:
        """Post an event again, as its vendor would."""
        return self._deliver_now(self._again(earlier))

    async def aresend(self, earlier: Result) -> Result:
        """Do as `resend`, in an async test."""
        return await self._adeliver_now(self._again(earlier))

    def stress(
        self, to: Endpoint | str, type: str | None = None, payload: Any = None, **options: Unpack[Options]
    ) -> Result:
        """Post one event three times at once, crash after each step and each handler, recover, and post it once more.

        Each handler, and each task that is due, runs at least twice. A sound one has its effect once. If the run after
        a crash omits a task, or after `once` a step, that an earlier one had, this raises `AssertionError`.
        """
        stress = self._stress(self._compose(to, type, payload, options), self._is_asgi(prefers_asgi=True))
        # With no store the copies all run, and need a thread each to overlap.
        return self._checked(self._thread.run(stress) if self._has_store else drive(BLOCKING.on_loop(stress)))

    async def astress(
        self, to: Endpoint | str, type: str | None = None, payload: Any = None, **options: Unpack[Options]
    ) -> Result:
        """Do as `stress`, in an async test."""
        post = self._compose(to, type, payload, options)
        return self._checked(await self._stress(post, self._is_asgi(prefers_asgi=True)))

    def every_order(
        self, to: Endpoint | str, events: Sequence[Sequence[Any]], *, limit: int = 120, **options: Unpack[Options]
    ) -> Iterator[Result]:
        """Deliver events in every order, and yield a result after each, for the test to check and reset its state.

        Each event is `(type, payload)`. List them in the order that they happened. Each order starts with an empty
        inbox, and runs each event's jobs before the next arrives. Past `limit` orders, a seeded sample is taken.

        Events that have no time of their own happen a second apart. If the preset can tell some of them apart within
        one second, the orders are then tried again with those in the same second.
        """
        for posts in self._orders(to, events, limit, options):
            yield self._checked(self._thread.run(self._deliver_in_turn(posts, self._is_asgi(prefers_asgi=False))))

    async def aevery_order(
        self, to: Endpoint | str, events: Sequence[Sequence[Any]], *, limit: int = 120, **options: Unpack[Options]
    ) -> AsyncIterator[Result]:
        """Do as `every_order`, in an async test."""
        for posts in self._orders(to, events, limit, options):
            yield self._checked(await self._deliver_in_turn(posts, self._is_asgi(prefers_asgi=True)))

    def drain(self) -> Result:
        """Run the background jobs and retries that are due."""
        return self._checked(Result(calls=self._thread.run(self._drain())))

    async def adrain(self) -> Result:
        """Do as `drain`, in an async test."""
        return self._checked(Result(calls=await self._drain()))

    def advance(self, duration: Duration | None = None) -> float:
        """Move the clock on, by default to when the next job is due, and return by how many seconds."""
        if duration is not None:
            step = seconds(duration, "the time to advance by", allow_zero=True)
        else:
            step = max(self._twin.receiver.time_to_work() or 0.0, 0.0) if self._has_store else 0.0
        self.now += step
        return step

    @property
    def _has_store(self) -> bool:
        return self._twin.receiver.store is not None

    def _compose(self, to: Endpoint | str, type: str | None, payload: Any, options: Options) -> Post:
        if unknown := options.keys() - Options.__optional_keys__:
            raise ConfigError(f"there is no option {min(unknown)}=; an event's fields go in its payload")
        if not isinstance(type, str | None):
            raise ConfigError("the event's type comes before its payload; with no type, pass payload=")
        target, id = self._twin.target(to, options.get("params", {})), options.get("id")
        headers = dict(options.get("headers", {}))
        return self._vendor.post(target, type, payload, None if id is None else str(id), headers, self.now)

    def _load(self, path: str | os.PathLike[str], to: Endpoint | str | None) -> Post:
        try:
            export = Export.read(Path(path).expanduser().read_bytes(), os.fspath(path))
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}") from None
        endpoints = self._twin.original.endpoints
        where = to or endpoints.get(export.endpoint) or export.path
        where = endpoints.get(where, where) if isinstance(where, str) and where != export.path else where
        names = where.parameters if isinstance(where, Endpoint) else ()
        target = self._twin.target(where, {name: value for name, value in export.params.items() if name in names})
        if to is None and target.provider.name != export.provider:
            raise ConfigError(
                f"{path} is an event of {export.provider}, but {target.path} is for {target.provider.name}; "
                "name its endpoint with to="
            )
        recipe = export.recipe(target.provider, target.keys, target.url, self.now)
        signed = recipe.sign(target.provider, target.url, self.now)
        return Post(
            target, recipe.payload, recipe.type, recipe.id, signed, export.payload, recipe.headers, int(self.now)
        )

    def _again(self, earlier: Result) -> Post:
        if not isinstance(earlier, Result) or earlier.post is None:
            raise ConfigError("resend takes the result of a delivery")
        return earlier.post.again(self.now)

    def _orders(
        self, to: Endpoint | str, events: Sequence[Sequence[Any]], limit: int, options: Options
    ) -> Iterator[list[tuple[int, Post]]]:
        if "id" in options or not all(isinstance(event, tuple | list) and len(event) == 2 for event in events):
            raise ConfigError("every_order takes a list of (type, payload) pairs, and gives each event its own id")
        posts = [self._compose(to, type, payload, options) for type, payload in events]
        for timed in filter(None, (posts, self._vendor.crowd(posts, self.now))):
            for order in _some_orders(len(posts), positive(limit, "limit")):
                self._twin.start_afresh()
                yield [(index, timed[index]) for index in order]

    def _is_asgi(self, prefers_asgi: bool) -> bool:
        """Say whether to use ASGI. The app decides. With none, a plain test uses it only for what WSGI lacks."""
        if self._app is not None:
            return is_async(self._app)
        self._refresh()
        handlers = (each for endpoint in self._twin.original.endpoints.values() for each in endpoint.handlers)
        has_dependencies = any(each.parameters and each.parameters.dependencies for each in handlers)
        return prefers_asgi or has_dependencies or bool(self._twin.surroundings.state)

    def _refresh(self) -> None:
        self._twin.refresh()
        theirs = self._twin.original.surroundings
        self._twin.surroundings.state = theirs.state if self._state is None else self._state

    def _deliver_now(self, post: Post) -> Result:
        if self._is_asgi(prefers_asgi=False):
            return self._checked(self._thread.run(self._deliver(post, is_asgi=True)))
        result = Result(post=post)
        result.replies.append(self._post_wsgi(post, result.calls))
        return self._checked(result)

    async def _adeliver_now(self, post: Post) -> Result:
        return self._checked(await self._deliver(post, self._is_asgi(prefers_asgi=True)))

    async def _deliver(self, post: Post, is_asgi: bool) -> Result:
        calls: list[Call] = []
        return Result([await self._send(post, calls, is_asgi)], calls, post)

    async def _deliver_in_turn(self, posts: Sequence[tuple[int, Post]], is_asgi: bool) -> Result:
        result = Result(order=[index for index, _ in posts])
        for _, post in posts:
            result.replies.append(await self._send(post.again(self.now), result.calls, is_asgi))
            result.calls += await self._drain()
        # What waits for a debounce, a rate or a `RetryLater` runs too, but the test is told of a failure first.
        while not self._failure(result.calls) and self.advance():
            result.calls += await self._drain()
        return result

    async def _stress(self, post: Post, is_asgi: bool) -> Result:
        calls: list[Call] = []
        # Jobs that are already due must not be caught in the crash, or be taken for this event's.
        if (earlier := await self._drain()) and self._failure(earlier):
            return Result(calls=earlier)
        runtime = self._twin.receiver
        engine = cast(CrashableEngine, runtime.engine()) if self._has_store else None
        with engine.crashing() if engine else nullcontext():
            copies = asyncio.as_completed([self._send(post, calls, is_asgi) for _ in range(_COPIES)])
            replies = [await reply for reply in copies]
            calls += await self._drain_after_debounce()
            # Where each copy is a new event, each resend would be one more to crash.
            has_key = engine is not None and len({call.event._key for call in calls}) == 1
            crashes = 0
            while engine and engine.crashes != crashes:
                crashes = engine.crashes
                self.advance(2 * runtime.lease_seconds + 1)
                if has_key:
                    replies.append(await self._send(post.again(self.now), calls, is_asgi))
                calls += await self._drain()
        for _ in range(1 if has_key else 2):
            replies.append(await self._send(post.again(self.now), calls, is_asgi))
            calls += await self._drain()
        _check_nothing_is_lost(calls)
        return Result(replies, calls, post)

    async def _drain_after_debounce(self) -> list[Call]:
        endpoints = self._twin.receiver.endpoints.values()
        handlers = (each for endpoint in endpoints for each in endpoint.handlers)
        self.advance(max((each.ordering.debounce for each in handlers if each.ordering), default=0))
        return await self._drain()

    async def _send(self, post: Post, calls: list[Call], is_asgi: bool) -> Reply:
        if not is_asgi:
            return await LoopRunner.current().wait(self._thread.submit(self._post_wsgi, post, calls))
        self._refresh()
        twin, token = self._twin, _request_calls.set(calls)
        try:
            return await post_asgi(twin.guard, self._app, post, twin.surroundings.state, partial(_blame_view, calls))
        finally:
            _request_calls.reset(token)

    def _post_wsgi(self, post: Post, calls: list[Call]) -> Reply:
        self._refresh()
        token = _request_calls.set(calls)
        try:
            with self._thread.busy():
                return post_wsgi(self._twin.guard, self._app, post)
        finally:
            _request_calls.reset(token)

    async def _drain(self) -> list[Call]:
        if self._has_store:
            self._refresh()
            await self._twin.receiver.drain()
        calls, self._worker_calls = self._worker_calls, []
        return calls

    def _observe(self, kind: str, queue: str, name: str, subject: Any) -> Callable[[str, BaseException | None], None]:
        theirs = self._twin.original.surroundings.observer
        finish_theirs = theirs and theirs(kind, queue, name, subject)

        def finish(outcome: str, error: BaseException | None) -> None:
            if finish_theirs:
                finish_theirs(outcome, error)
            if kind == "attempt":
                call = Call(name, subject, outcome, error)
                if attempt := subject._attempt:
                    tasks, steps = tuple(attempt.tasks), frozenset(attempt.steps().names)
                    call = call._replace(tasks=tasks, steps=steps, has_receipt=bool(subject._receipts))
                _request_calls.get(self._worker_calls).append(call)

        return finish

    def _failure(self, calls: Sequence[Call]) -> BaseException | None:
        """Return the first error to raise in the test. One such as `pytest.fail`'s always is."""
        errors = (call.error for call in calls if call.error and call.outcome in FAILURES)
        return next((error for error in errors if self.raise_errors or not isinstance(error, Exception)), None)

    def _checked(self, result: Result) -> Result:
        if error := self._failure(result.calls):
            raise error
        return result


def _some_orders(count: int, limit: int) -> Iterator[Sequence[int]]:
    """Return every order of `count` things, or else the given order, its reverse and a seeded sample of the rest."""
    if math.factorial(count) <= limit:
        return itertools.permutations(range(count))
    chosen, shuffler = dict.fromkeys([tuple(range(count)), tuple(reversed(range(count)))]), random.Random(0)
    while len(chosen) < limit:
        chosen[tuple(shuffler.sample(range(count), count))] = None
    return itertools.islice(chosen, limit)


def _check_nothing_is_lost(calls: Sequence[Call]) -> None:
    last = {call.handler: call for call in calls if call.outcome == Ending.SUCCEEDED}
    for call in calls:
        final = last.get(call.handler, call)
        if call.outcome == Ending.SUCCEEDED and (lost := [name for name in call.tasks if name not in final.tasks]):
            raise AssertionError(
                f"{call.handler} deferred {lost[0]} before the crash and not after it, so the task is lost. "
                "Call defer on every run, and not under `if event.once(...)`"
            )
        if final.has_receipt and call.outcome == Ending.INTERRUPTED and (skipped := call.steps - final.steps):
            raise AssertionError(
                f"{call.handler} took the step {min(skipped)} before the crash and not after it, so what follows it is "
                "lost. Take steps on every run, and not under `if event.once(...)`"
            )


def _blame_view(calls: list[Call], error: Exception) -> None:
    """Give the view's call its own exception, which says more than the 500 that its framework made of it."""
    for index, call in reversed(list(enumerate(calls))):
        if call.handler == VIEW and isinstance(call.error, JobError | None):
            calls[index] = call._replace(outcome=Ending.FAILED.value, error=error)
            return
    raise error
