"""Starting and stopping a guard's or a sender's worker with an ASGI app."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, MutableMapping
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

from webhook_guard.concurrency import LoopRunner
from webhook_guard.errors import WebhookGuardError
from webhook_guard.jobs.worker import end_graces
from webhook_guard.service import Service, runtime_of

ASGIMessage = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[ASGIMessage]]
Send = Callable[[ASGIMessage], Awaitable[None]]
App = Callable[[Any, Any, Any], Awaitable[None]]

_OURS = "webhook_guard.drain"  # Marks a lifespan that no server has begun.


class LifespanMiddleware:
    """Runs the worker of `service` for as long as `app` lives, and gives its jobs the app's lifespan state."""

    def __init__(self, app: App, service: Service) -> None:
        self.app = app
        self.service = service
        self._runtime = runtime = runtime_of(service)
        if runtime.lifespan is None:
            runtime.lifespan = partial(lifespan, self)

    async def __call__(self, scope: ASGIMessage, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            with self._runtime.in_app():
                return await self._lifespan(scope, receive, send)
        if self._runtime.needs_starting:
            self._start_late(scope)
        await self.app(scope, receive, send)

    def _app_of(self, scope: ASGIMessage) -> Any:
        """Return the Starlette app, whether this middleware is inside it or round it."""
        return self.app if hasattr(self.app, "user_middleware") else scope.get("app")

    def _start(self, scope: ASGIMessage) -> None:
        surroundings = self._runtime.surroundings
        surroundings.app = self._app_of(scope) or surroundings.app
        if self._runtime.has_worker and _OURS not in scope:
            self._runtime.start(LoopRunner.current().loop)

    def _start_late(self, scope: ASGIMessage) -> None:
        """Start the worker at a request, since no lifespan reaches a mounted app."""
        surroundings = self._runtime.surroundings
        surroundings.state = _lifespan_state(scope.get("state") or {}) or surroundings.state
        self._runtime.app_loop = asyncio.get_running_loop()
        self._start(scope)

    async def _lifespan(self, scope: ASGIMessage, receive: Receive, send: Send) -> None:
        app_takes_part = False

        async def watch_receive() -> ASGIMessage:
            nonlocal app_takes_part
            app_takes_part = True
            message = await receive()
            if message["type"] == "lifespan.shutdown" and _OURS not in scope:
                with _hurried_by_ctrl_c():
                    await self.service.astop()  # First, while the app's own resources are still there for handlers.
            return message

        async def watch_send(message: ASGIMessage) -> None:
            if message["type"] == "lifespan.startup.complete":
                self._runtime.surroundings.state = dict(scope.get("state") or {})
                try:
                    self._start(scope)
                except Exception as error:
                    message = {"type": "lifespan.startup.failed", "message": str(error)}
            await send(message)

        try:
            await self.app(scope, watch_receive, watch_send)
        except Exception:
            if app_takes_part:
                raise
        if not app_takes_part:  # As with Django, which raises on any lifespan scope.
            for _ in ("startup", "shutdown"):
                message = await watch_receive()
                await watch_send({"type": f"{message['type']}.complete"})


@contextmanager
def _hurried_by_ctrl_c() -> Iterator[None]:
    """Let Ctrl-C end the wait for running jobs. A server that has begun the lifespan's shutdown no longer acts on it.

    SIGTERM is left alone, since a reloader or a process manager sends it to a server that is already stopping.
    """
    servers_handler: Any = signal.getsignal(signal.SIGINT)

    def hurry(*arguments: Any) -> None:
        end_graces()
        servers_handler(*arguments)

    with ExitStack() as undo:
        if callable(servers_handler):
            with suppress(ValueError):  # Only the main thread has signals.
                undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, hurry))
        yield


def _lifespan_state(request_state: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the lifespan state that a request's state was copied from, if it can be found.

    The copy will not do, since outer middleware adds its visitor to it. ASGI has no way to ask for the original, but
    the outer app's lifespan is waiting in a task of this loop, with its scope at hand.
    """
    if not request_state:
        return None
    for task in asyncio.all_tasks():
        waiting: Any = task.get_coro()
        while frame := getattr(waiting, "cr_frame", None):
            scope = frame.f_locals.get("scope") if "scope" in frame.f_code.co_varnames else None
            state = scope.get("state") if isinstance(scope, dict) and scope.get("type") == "lifespan" else None
            if state and state.keys() <= request_state.keys() and any(request_state[k] is state[k] for k in state):
                return dict(state)
            waiting = waiting.cr_await
    return None


@asynccontextmanager
async def lifespan(app: Any, name: str = "the app") -> AsyncIterator[dict[str, Any]]:
    """Be inside the lifespan of `app`, if it has one, as a server would, and give its state. No worker is started."""
    events, answers = asyncio.Queue[Any](), asyncio.Queue[Any]()
    state: dict[str, Any] = {}
    scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": state, _OURS: True}

    async def run() -> None:
        failure = None
        try:
            await app(scope, events.get, answers.put)
        except (Exception, SystemExit) as error:
            # An app that has no lifespan, such as Django's, raises before it reads anything.
            if events.empty():
                failure = {"type": "lifespan.failed", "message": f"{type(error).__name__}: {error}"}
        answers.put_nowait(failure)

    async def step(stage: str) -> None:
        events.put_nowait({"type": f"lifespan.{stage}"})
        answer = None if task.done() and answers.empty() else await answers.get()
        if answer and answer["type"].endswith(".failed"):
            if task.done() and not answers.empty():  # What it raised is shorter than the traceback that it sent.
                answer = answers.get_nowait() or answer
            raise WebhookGuardError(f"the {stage} of {name} failed: {answer.get('message', '')}")

    task = asyncio.create_task(run())
    await step("startup")
    try:
        yield state
    finally:
        await step("shutdown")
