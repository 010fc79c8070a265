"""The inbox's executions: giving one event to one handler or to the app's view, and reporting how that went."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from webhook_guard.concurrency import LoopRunner, Pool, Promise, Runner, awaited, is_stopping, within
from webhook_guard.errors import ConfigError, FatalError, JobError
from webhook_guard.events import EMPTY, Event
from webhook_guard.hooks import await_in, call_in, check_callable, per_thread, sentry_scope
from webhook_guard.jobs import steps
from webhook_guard.jobs.executions import Execution
from webhook_guard.jobs.leases import Lease
from webhook_guard.jobs.outcomes import FAILURES, SUCCESS, Ending, Outcome, outcome_of, users_part
from webhook_guard.jobs.records import Record
from webhook_guard.jobs.states import Job, Mode
from webhook_guard.log import logger, printable
from webhook_guard.receiving.endpoints import Endpoint
from webhook_guard.receiving.handlers import Handler
from webhook_guard.receiving.planning import VIEW, objection, plan_task
from webhook_guard.receiving.stored_requests import Batch, StoredRequest
from webhook_guard.replies import Reply, as_reply
from webhook_guard.steps import Steps
from webhook_guard.stores import Body

if TYPE_CHECKING:
    from webhook_guard.receiving.receiver import Receiver

Around = Callable[[Event], Any]


class HandlerExecution(Execution):
    """An attempt of the job `name` at `event`, whose `def` functions run in the threads of `share`.

    A request's execution is given the request's `state` and `app`. A worker's has neither, and is given only the
    outline of its event, which `recall` fills in.
    """

    _stored: Batch | Body | None = None
    _fault: Exception | None = None  # Why the stored event cannot be given to the handler.
    _is_unread = False
    _steps: Steps | None = None
    tasks: Mapping[str, Job] = EMPTY  # Those that the handler has deferred, by name.
    # Where a person waits for the answer, this makes one of what a handler returns, or gives None if it cannot.
    answer: Callable[[Any], Reply | None] | None = None

    def __init__(
        self,
        receiver: "Receiver",
        endpoint: Endpoint,
        name: str,
        event: Event,
        share: str,
        state: Mapping[str, Any] | None = None,
        app: Any = None,
    ) -> None:
        surroundings = receiver.surroundings
        self.name = name
        self._receiver, self._endpoint, self._event = receiver, endpoint, event
        self._handler = handler = endpoint.handler(name, event.type)
        self.policy = (handler and handler.retry) or receiver.retry
        self._share, self._is_inline = share, state is not None
        self._state, self._app = surroundings.state if state is None else state, app or surroundings.app

    def recall(self, lease: Lease) -> None:
        """Have the stored event read on first use. If that fails, the request's copy is used, unless it was let go."""
        self._stored, self._is_unread = self._receiver.batches.get(lease.row.body), True
        self.needs_body = self._stored is None

    def load(self, body: Body | None) -> None:
        self._stored, self.needs_body = body, False

    @property
    def event(self) -> Event:
        """The event, as this attempt's handler and hooks see it."""
        if self._is_unread:
            self._is_unread = False
            self._read()
        event, lease = self._event, self._lease
        if not event._handler:
            event._handler, event._schema = self.name, self._receiver.schema
            event.state = {**self._state} if self._state else {}
            event.attempt = (lease and lease.attempt) or 1
        return event

    def pool(self) -> Pool:
        """Return the threads that this attempt's `def` functions run in."""
        surroundings = self._receiver.surroundings
        return (surroundings.request_pool if self._is_inline else surroundings.worker_pool)(self._share)

    # What the handler's event calls. `Journal` and `RunningAttempt` explain these.

    def steps(self) -> Steps:
        return self.__dict__.setdefault("_steps", Steps(self))  # type: ignore[no-any-return]  # Threads may race.

    async def finished_steps(self, runner: Runner) -> dict[str, str]:
        job = self._lease and Record.read(self._lease.row).job(self.name)
        if not job:
            return {}
        found = await runner.block(steps.read, self._engine.store, job) if job.step_pages else job.steps
        return {each.name: each.result for each in found}

    async def record_step(self, name: str, result: str, runner: Runner) -> None:
        if self._lease:
            await self.amend(partial(steps.add, name, result), runner)
            self._engine.after_step(self._lease.row.key, self.name)

    def in_thread(self, call: Callable[[], Any]) -> Awaitable[Any]:
        return self._receiver.surroundings.call(LoopRunner.current(), self.pool(), call)

    def defer(self, task: Callable[..., Any], after: float) -> None:
        if self._steps and self._steps.is_inside:
            raise ConfigError("defer cannot be inside a step: a retry would skip the step, and so lose the task")
        job = plan_task(self._endpoint, self._event, task, after)
        if self.tasks.get(job.name, job).due != after:
            raise ConfigError(f"{job.name} runs once for an event, so it cannot be deferred to two times")
        self.tasks = {**self.tasks, job.name: job}

    # The attempt.

    def perform(self, runner: Runner) -> Coroutine[Any, Any, Outcome]:
        scope = sentry_scope()
        return _inside(scope, self._attempt(runner)) if scope else self._attempt(runner)

    async def notify_dead(self, error: BaseException, runner: Runner) -> None:
        event, receiver = self.event, self._receiver
        needs_resend = self._lease and self._lease.mode is Mode.REQUEST_ONLY
        advice = "only a resend can run it again" if needs_resend else "no attempt is left; replay it once it is fixed"
        self._log_error("is dead", "dead", JobError(advice if self._started or needs_resend else str(error)))
        if observer := receiver.surroundings.observer:
            observer("death", event.endpoint, self.name, event)("dead", error)
        await receiver.dead_hooks.fire(runner, self.pool(), event, error)

    async def _attempt(self, runner: Runner) -> Outcome:
        event, observer = self.event, self._receiver.surroundings.observer
        finish = observer and observer("attempt", event.endpoint, self.name, event)
        event._receipts, event._attempt = frozenset(), self if self._handler else None
        try:
            outcome = outcome_of_result(await self._call(event, runner), self.answer)
        except BaseException as error:
            if is_stopping(error):
                if finish:
                    finish("interrupted", error)
                if self._steps and self._handler and self._handler.is_async:
                    self.detach(self._steps.settled())
                raise
            outcome = outcome_of(error)
        fault = await self._end_steps(self._steps, outcome, runner) if self._steps else None
        if fault := event._fault or fault:
            outcome = outcome_of(fault)
        elif self.tasks and outcome.ending is Ending.SUCCEEDED:
            outcome = replace(outcome, tasks=list(self.tasks.values()))
        if finish:
            finish(outcome.ending.value, outcome.error)
        event._receipts = event._attempt = None
        if outcome.error and outcome.ending in FAILURES:
            self._log_error("failed", "attempt", outcome.error)
            await self._receiver.error_hooks.fire(runner, self.pool(), event, outcome.error)
        elif outcome is SUCCESS:  # Nothing will ask for the payload again, so it need not wait for the commit.
            del self._event
        return outcome

    async def _end_steps(self, steps: Steps, outcome: Outcome, runner: Runner) -> BaseException | None:
        """A step that is still running keeps the job's lease, or a retry would run it a second time meanwhile."""
        fault = steps.close(outcome.ending is Ending.SUCCEEDED)
        if not (settled := steps.settled()).done:
            self.detach(settled, self._handler.timeout if self._handler else None)
            await runner.wait(settled)
        return fault

    def _call(self, event: Event, runner: Runner) -> Awaitable[Any]:
        if self._fault or self._handler is None:
            raise self._fault or FatalError("only a resend can run the app's view")
        receiver = self._receiver
        contexts, arounds = receiver.surroundings.contexts(), receiver.arounds
        if arounds:
            contexts += [around(event) for around in arounds]
        return invoke(self._handler, event, contexts, self._app, runner, self.pool, self)

    def _read(self) -> None:
        assert self._lease is not None
        lease, provider, batches = self._lease, self._endpoint.provider, self._receiver.batches
        source, self._stored = batches.get(lease.row.body) or self._stored, None
        stored_request = None
        take: Callable[[int], Any]
        try:
            if source is None:
                raise FatalError("the event's body is gone")
            if isinstance(source, Batch):
                stored_request, take = source.stored_request, source.payload
            else:
                stored_request = StoredRequest(lease.row, source, provider)
                take = (items := stored_request.items()).__getitem__
                if len(items) > 1:
                    batches.add(Batch(stored_request, items))
            self._event = stored_request.event(lease, take(lease.position))
            self._fault = objection(provider, self._event)
        except (FatalError, KeyError) as error:
            if not self._event.body:
                self._event = stored_request.event(lease, None) if stored_request else self._event
                self._fault = error if isinstance(error, FatalError) else FatalError("the batch has no such item")

    def _log_error(self, verb: str, action: str, error: BaseException) -> None:
        event, is_ours = self.event, isinstance(error, JobError)
        id, type = printable(event.id or ""), printable(event.type)
        logger.error(
            "%s %s on %s at %s, attempt %d%s",
            *(self.name, verb, f"{type} {id}".strip() or "an event", event.endpoint, event.attempt),
            f": {printable(str(error), 1000)}" if is_ours else "",
            exc_info=None if is_ours else (error.__class__, error, users_part(error)),
            extra={
                "action": action,
                "endpoint": event.endpoint,
                "handler": self.name,
                "event_id": id,
                "event_type": type,
            },
        )


async def _inside(scope: AbstractContextManager[Any], attempt: Awaitable[Outcome]) -> Outcome:
    with scope:
        return await attempt


class View:
    """The app's own view. It runs once for a whole request, and its outcome is that of each event's job."""

    def __init__(self, forward: Callable[[list[Event]], Promise[Reply]]) -> None:
        self.executions: list[ViewExecution] = []
        self.outcome: Promise[Outcome | None] | None = None
        self._forward = forward

    def start(self) -> Promise[Reply]:
        """Start the view, which cannot be cancelled, and have every execution keep its lease until it ends."""
        self.outcome = outcome = Promise[Outcome | None]()
        for execution in self.executions:
            execution.detach(outcome)
        response = self._forward([execution.event for execution in self.executions])
        response.add_done_callback(
            lambda: outcome.set_result(
                outcome_of(response.exception) if response.exception else outcome_of_result(response.result())
            )
        )
        return response


class ViewExecution(HandlerExecution):
    """One event's share in a run of `view`. The first to be performed starts the view, and reports on it."""

    def __init__(
        self, view: View, receiver: "Receiver", endpoint: Endpoint, event: Event, state: Mapping[str, Any]
    ) -> None:
        super().__init__(receiver, endpoint, VIEW, event, endpoint.name, state)
        self._view = view
        view.executions.append(self)

    async def perform(self, runner: Runner) -> Outcome:
        if self._view.outcome is None:
            return await super().perform(runner)
        outcome = await runner.wait(self._view.outcome)
        assert outcome is not None
        return outcome

    def _call(self, event: Event, runner: Runner) -> Awaitable[Any]:
        return runner.wait(self._view.start())


def as_around(factory: Any) -> Around:
    """Return a function from an event to a context manager, given one or a generator function."""
    check_callable(factory, "around hook", "event")
    if inspect.isgeneratorfunction(factory):
        return contextmanager(factory)
    return asynccontextmanager(factory) if inspect.isasyncgenfunction(factory) else factory


def outcome_of_result(result: Any, answer: Callable[[Any], Reply | None] | None = None) -> Outcome:
    """Return the outcome of an attempt whose handler or view returned this. A thread gives the outcome itself."""
    if result is None or isinstance(result, Outcome):
        return result or SUCCESS
    reply = as_reply(result) or (answer and answer(result))
    if reply is None and answer:
        problem = f"it returned a {type(result).__name__}, which this vendor cannot take; return a Reply or None"
        return Outcome(Ending.FAILED, JobError(problem))
    if reply is None:
        return SUCCESS
    if 200 <= reply.status < 300:
        return Outcome(Ending.SUCCEEDED, reply=reply)
    return Outcome(Ending.FAILED, JobError(f"answered with status {reply.status}"), reply)


def invoke(
    handler: Handler,
    event: Event,
    contexts: list[Any],
    app: Any,
    runner: Runner,
    pool: Callable[[], Pool],
    execution: HandlerExecution,
) -> Awaitable[Any]:
    """Call a handler inside `contexts`, and give what `outcome_of_result` takes. This may raise what either raised.

    A `def` handler runs in `pool()`, and its sync contexts are entered in its own thread, inside any async ones.
    """
    call: Callable[[], Any] = partial(handler.function, event)
    if parameters := handler.parameters:
        call = partial(_call_with, handler.function, event, arguments := parameters.validate(event))
        if parameters.dependencies:
            contexts.append(parameters.dependencies(event, app, arguments))
    if handler.is_async:
        return runner.on_loop(_timed(handler, await_in(contexts, call) if contexts else call()))

    outer = [context for context in contexts if not hasattr(context, "__enter__")] if contexts else None
    if not outer:
        return _run_def(handler, call, contexts, runner, pool(), execution, is_whole=True)

    async def inside_outer() -> Outcome:
        inner = [context for context in contexts if hasattr(context, "__enter__")]
        # If this is cancelled the async contexts roll back, so the thread's own outcome must not stand.
        outcome = await _run_def(handler, call, inner, LoopRunner.current(), pool(), execution, is_whole=False)
        if outcome.error and not outcome.reply:
            raise outcome.error
        return outcome

    return runner.on_loop(await_in(per_thread(contexts) + outer, inside_outer))


def _run_def(
    handler: Handler,
    call: Callable[[], Any],
    contexts: list[Any],
    runner: Runner,
    pool: Pool,
    execution: HandlerExecution,
    is_whole: bool,
) -> Awaitable[Outcome]:
    """Start a `def` handler. A thread cannot be cancelled, so its execution keeps the lease until it has ended."""
    ended: Promise[Outcome | None] = Promise()

    def in_thread() -> Outcome:
        outcome = None
        try:
            outcome = outcome_of_result(
                call_in(contexts, call, runner.in_threads, partial(_timed, handler)), execution.answer
            )
        except BaseException as error:
            if is_stopping(error):
                raise
            outcome = outcome_of(_stray(handler, error) if isinstance(error, asyncio.CancelledError) else error)
        finally:
            ended.set_result(outcome if is_whole else None)
        return outcome

    execution.detach(ended, handler.timeout)
    return runner.wait(runner.start(in_thread, pool=pool))


def _call_with(function: Callable[..., Any], event: Event, arguments: dict[str, Any]) -> Any:
    return function(event, **arguments)


async def _timed(handler: Handler, call: Awaitable[Any]) -> Any:
    try:
        coroutine = call if isinstance(call, CoroutineType) else awaited(call)
        return await (coroutine if handler.timeout is None else within(handler.timeout, coroutine, handler.too_slow))
    except asyncio.CancelledError as error:
        if is_stopping(error):
            raise
        raise _stray(handler, error) from error  # The handler awaited something that was cancelled.


def _stray(handler: Handler, cause: BaseException) -> Exception:
    error = RuntimeError(f"{handler.name} let a CancelledError escape")
    error.__cause__ = cause
    return error
