"""Calling one handler: in a thread or on the loop, inside the `around` contexts, within its timeout."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from webhook_guard.concurrency import LoopRunner, Promise, Runner, ThreadPool, awaited, drive, within
from webhook_guard.events import Event
from webhook_guard.jobs.hooks import check_callable
from webhook_guard.jobs.leases import Lease
from webhook_guard.jobs.outcomes import FAILED, SUCCEEDED, SUCCESS, JobError, Outcome, outcome_of
from webhook_guard.receiving.handlers import Handler
from webhook_guard.replies import as_reply

Around = Callable[[Event], Any]


def as_around(factory: Any) -> Around:
    check_callable(factory, "around hook", "event")
    if inspect.isgeneratorfunction(factory):
        return contextmanager(factory)
    return asynccontextmanager(factory) if inspect.isasyncgenfunction(factory) else factory


def outcome_of_result(result: Any) -> Outcome:
    reply = as_reply(result)
    if reply is None:
        return SUCCESS
    if 200 <= reply.status < 300:
        return Outcome(SUCCEEDED, reply=reply)
    return Outcome(FAILED, JobError(f"answered with status {reply.status}"), reply)


async def invoke(
    handler: Handler, event: Event, arounds: Sequence[Around], runner: Runner, pool: ThreadPool, lease: Lease | None
) -> Outcome:
    """Raises what the handler or a context raised, unless that happened in a thread."""
    if handler.validate:
        event.payload = handler.validate(event.payload)
    contexts = [around(event) for around in arounds] if arounds else []
    if handler.is_async:
        call = _in_contexts(contexts, partial(handler.function, event)) if contexts else handler.function(event)
        return outcome_of_result(await runner.on_loop(_timed(handler, call)))

    if contexts and (outer := [context for context in contexts if not hasattr(context, "__enter__")]):
        inner = [context for context in contexts if hasattr(context, "__enter__")]

        async def raising() -> Outcome:
            outcome = await _in_thread(handler, event, inner, LoopRunner.current(), pool, lease, is_whole=False)
            if outcome.error and not outcome.reply:
                raise outcome.error
            return outcome

        return await runner.on_loop(_in_contexts(outer, raising)) or SUCCESS
    return await _in_thread(handler, event, contexts, runner, pool, lease)


async def _in_thread(
    handler: Handler,
    event: Event,
    contexts: list[Any],
    runner: Runner,
    pool: ThreadPool,
    lease: Lease | None,
    is_whole: bool = True,
) -> Outcome:
    """`is_whole`: whether the thread's outcome stands if the caller is cancelled. Async contexts roll back then."""
    if lease:
        lease.watch(handler.timeout)
    promise = runner.start(_call, handler, event, contexts, runner.in_threads, pool=pool)
    if lease and is_whole:
        lease.detached = promise
    elif lease:
        ended: Promise[Any] = Promise()
        lease.detached = ended
        promise.then(partial(ended.keep, None))
    return await runner.wait(promise)


def _call(handler: Handler, event: Event, contexts: list[Any], runner: Runner) -> Outcome:
    try:
        if not contexts:
            return _call_bare(handler, event, runner)
        with ExitStack() as stack:
            for context in contexts:
                stack.enter_context(context)
            return _call_bare(handler, event, runner)
        return SUCCESS  # A context swallowed the exception.
    except Exception as error:
        return outcome_of(error)
    except asyncio.CancelledError as error:  # Nothing can cancel a thread.
        return outcome_of(_stray_cancellation(handler, error))


def _call_bare(handler: Handler, event: Event, runner: Runner) -> Outcome:
    result = handler.function(event)
    if result is not None and inspect.isawaitable(result):  # An async function behind a plain decorator.
        result = drive(runner.on_loop(_timed(handler, awaited(result))))
    return outcome_of_result(result)


async def _in_contexts(contexts: list[Any], call: Callable[[], Any]) -> Any:
    async with AsyncExitStack() as stack:
        for context in contexts:
            if hasattr(context, "__aenter__"):
                await stack.enter_async_context(context)
            else:
                stack.enter_context(context)
        return await call()


async def _timed(handler: Handler, call: Coroutine[Any, Any, Any]) -> Any:
    def too_slow() -> Exception:
        return TimeoutError(f"{handler.name} ran past its timeout of {handler.timeout:g} s")

    try:
        return await (call if handler.timeout is None else within(handler.timeout, call, too_slow))
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and not task.cancelling():  # Nobody cancelled us: the handler awaited something that was cancelled.
            raise _stray_cancellation(handler, error) from error
        raise


def _stray_cancellation(handler: Handler, cause: BaseException) -> Exception:
    error = RuntimeError(f"{handler.name} let a CancelledError escape")
    error.__cause__ = cause
    return error
