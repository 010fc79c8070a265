"""Django, under either protocol."""

import asyncio
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import AsyncExitStack, ExitStack
from contextvars import copy_context
from copy import copy
from functools import cache, partial
from inspect import isawaitable
from io import BytesIO
from typing import Any, TypeVar

from asgiref.sync import (
    SyncToAsync,
    ThreadSensitiveContext,
    async_to_sync,
    iscoroutinefunction,
    markcoroutinefunction,
    sync_to_async,
)
from django.conf import settings
from django.core.handlers.asgi import ASGIRequest
from django.core.handlers.base import BaseHandler
from django.core.handlers.wsgi import WSGIRequest
from django.db import connections
from django.http import HttpResponse
from django.urls import get_urlconf, set_urlconf
from django.utils import timezone, translation
from django.utils.module_loading import import_string

from webhook_guard.concurrency import BLOCKING, LastingExecutor, LoopRunner, Pool, Promise, Runner, awaited, shared_loop
from webhook_guard.errors import ConfigError
from webhook_guard.middleware.wsgi import Environ, WSGIMiddleware
from webhook_guard.receiving.exchange import VERIFIED, Exchange, Site
from webhook_guard.receiving.routes import Match
from webhook_guard.replies import Reply
from webhook_guard.service import Service, runtime_of

T = TypeVar("T")

_REQUEST = "webhook_guard.django_request"
_VIEW = "webhook_guard_view"  # The attribute that marks a request of `behind_middleware`.
_idle_orm_threads: list[Executor] = []


class GuardMiddleware:
    """Answers the paths of what the setting `WEBHOOK_GUARD` names. Put it first in `MIDDLEWARE`."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        self._get_response = get_response
        self._is_async = iscoroutinefunction(get_response)
        self._guarded = [WSGIMiddleware(self._view, each) for each in configured_services()]
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: Any) -> Any:
        if VERIFIED in getattr(request, "scope", ()):  # An `ASGIMiddleware` round Django has forwarded it.
            return self._get_response(request)
        if hasattr(request, _VIEW):
            return self._get_response(request)
        # Only Django's test clients set this. A worker would run stored jobs outside the test's transaction.
        is_test = hasattr(request, "_dont_enforce_csrf_checks")
        # Under ASGI, Django 4.2 leaves the setting out of the request.
        root = (settings.FORCE_SCRIPT_NAME or request.META["SCRIPT_NAME"]).rstrip("/")
        answer = None
        for guarded in self._guarded:  # Each is asked, since that starts its worker.
            if found := guarded.find(request.path_info, root, request.META, starts_worker=not is_test):
                answer = answer or partial(self._answer, guarded, request, *found)
        if answer is None:
            return self._get_response(request)
        # Under ASGI this is the thread that Django gives the request's sync code, so both protocols go the same way.
        return sync_to_async(answer)() if self._is_async else answer()

    def _answer(self, guarded: WSGIMiddleware, request: Any, found: Match, root: str) -> Any:
        environ = {**request.META, "wsgi.url_scheme": request.scheme, _REQUEST: request}
        if hasattr(request, "_body"):
            environ |= {"wsgi.input": BytesIO(request.body), "wsgi.input_terminated": True}
        elif hasattr(request, "scope"):
            environ |= {"wsgi.input": request, "wsgi.input_terminated": True}
        started: list[Any] = []
        found = _RequestThread(found[0]), found[1]
        body = b"".join(guarded.answer(found, root, environ, lambda *start: started.extend(start)))
        response = HttpResponse(body, status=int(started[0][:3]))
        del response.headers["Content-Type"]  # Django's default would make a page of a reply that has no type.
        for name, value in started[1]:
            if name == "set-cookie":
                response.cookies.load(value)
            else:
                response.headers[name] = value
        return response

    def _view(self, environ: Environ, start_response: Any) -> Iterable[bytes]:
        """Pass a verified request on to the rest of Django."""
        request = environ[_REQUEST]
        request._body = environ["wsgi.input"].read()
        request._stream, request.path_info = BytesIO(request._body), environ["PATH_INFO"].encode("latin-1").decode()
        request.META |= {VERIFIED: environ[VERIFIED], "CONTENT_LENGTH": environ["CONTENT_LENGTH"]}
        response = (async_to_sync(self._get_response) if self._is_async else self._get_response)(request)
        cookies = [("Set-Cookie", cookie.OutputString()) for cookie in response.cookies.values()]
        start_response(f"{response.status_code} {response.reason_phrase}", [*response.items(), *cookies])
        return list(response)


class _RequestThread(Runner):
    """Serves `site` in the request's thread, which stays free to run what an `async def` function asks of the ORM.

    Django sends that work to this thread, so a plain wait for such a function would never end.
    """

    def __init__(self, site: Site) -> None:
        self.in_threads = self
        self._site = site

    async def serve(self, exchange: Exchange, params: Mapping[str, str], runner: Runner) -> Reply:
        return await self._site.serve(exchange, params, self)

    def wait(self, promise: Promise[T]) -> Awaitable[T]:
        return BLOCKING.wait(promise)

    def start(self, function: Callable[..., T], *args: Any, pool: object = None) -> Promise[T]:
        return BLOCKING.start(function, *args)

    def start_apart(self, function: Callable[..., T], *args: Any, pool: Pool) -> Promise[T]:
        # Only this thread sees what an open transaction, such as a test's, has written.
        is_in_transaction = any(each.in_atomic_block for each in connections.all(initialized_only=True))
        return self.start(function, *args) if is_in_transaction else pool.submit(function, *args)

    async def stand_aside(self) -> None:
        await BLOCKING.stand_aside()

    async def on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return _wait_on(shared_loop(), coroutine)


def _wait_on(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[T]) -> T:
    """Await something on `loop`, to which the app's clients are bound, and do its ORM work in this thread meanwhile.

    `async_to_sync` has no argument for the loop, but uses the one that `sync_to_async` has noted for this thread.
    """
    noted = SyncToAsync.threadlocal
    ours = {"main_event_loop": loop, "main_event_loop_pid": os.getpid(), "task_context": None}
    theirs = {name: getattr(noted, name, None) for name in ours}
    noted.__dict__.update(ours)
    try:
        result: T = async_to_sync(awaited)(awaitable)
    finally:
        noted.__dict__.update(theirs)
    return result


async def behind_middleware(exchange: Exchange, function: Callable[[Any], Any], runner: Runner) -> Promise[Any]:
    """Call a function with Django's request as the project's middleware hands it to a view, and give its outcome.

    The promise is left undone if some middleware answers first. Their response is dropped.
    """
    outcome: Promise[Any] = Promise()
    loop = runner.loop if isinstance(runner, LoopRunner) else shared_loop()

    def view(request: Any) -> None:
        try:
            result = function(request)
            outcome.set_result(_wait_on(loop, result) if isawaitable(result) else result)
        except Exception as error:
            outcome.set_exception(error)

    def serve() -> None:
        native = dict(exchange.native)
        if _REQUEST in native:
            request = copy(native[_REQUEST])
        else:
            request = WSGIRequest(native) if "REQUEST_METHOD" in native else ASGIRequest(native, BytesIO())
        setattr(request, _VIEW, view)
        with CleanSlate():
            _middleware_of(*settings.MIDDLEWARE).get_response(request)

    if getattr(settings, "ROOT_URLCONF", None):  # Otherwise the app has only Django's ORM.
        await runner.block(copy_context().run, serve)
    return outcome


class _Middleware(BaseHandler):  # type: ignore[misc]
    """The project's middleware round a request's own view. Django's chain leads only to views that have a URL."""

    def _get_response(self, request: Any) -> Any:
        getattr(request, _VIEW)(request)
        return HttpResponse(status=204)  # The cache middleware would keep a 200.


@cache
def _middleware_of(*setting: str) -> _Middleware:
    """Load the project's middleware. `setting` is only the cache's key, since tests override it."""
    middleware = _Middleware()
    middleware.load_middleware()
    return middleware


def configured_services() -> list[Service]:
    """Return the guard or the sender that the setting `WEBHOOK_GUARD` names, or those that it lists."""
    setting = getattr(settings, "WEBHOOK_GUARD", None)
    paths = setting if isinstance(setting, list | tuple) and setting else [setting]
    services: list[Any] = [import_string(path) if isinstance(path, str) else None for path in paths]
    if not all(isinstance(each, Service) for each in services):
        raise ConfigError(
            'WEBHOOK_GUARD must be the dotted path of a WebhookGuard, as in "shop.webhooks.guard", or a list of those '
            "of a guard and a sender"
        )
    return services


def serves(guard: Service) -> bool:
    """Say whether the settings have both `GuardMiddleware` and this guard."""
    classes = [each for each in map(import_string, settings.MIDDLEWARE) if isinstance(each, type)]
    has_middleware = any(issubclass(each, GuardMiddleware) for each in classes)
    return has_middleware and hasattr(settings, "WEBHOOK_GUARD") and guard in configured_services()


def manage_connections(guard: Service) -> None:
    """Give each handler, hook and key lookup of a guard or a sender a `CleanSlate`, even before `django.setup()`."""
    runtime_of(guard).surroundings.scopes["django"] = CleanSlate


class CleanSlate:
    """Runs a user's function with no stale connection, no tenant, and the default language, time zone and URLconf.

    Django and its tenant packages leave these on a thread until its next page replaces them. They are put back
    afterwards, since they may be a test's, or those of a request that is yet to be forwarded.

    This is entered in a `def` function's own thread. For an `async def` one, it goes to the async ORM's thread.
    Outside a request that is a thread of the function's own. Django's default is one for the whole process, which a
    single slow query would hold, which refuses work at exit, and which hangs gevent if it patches late.
    """

    is_per_thread = True

    def __init__(self) -> None:
        self._threads: set[int] = set()
        self._exit = ExitStack()
        self._async_exits: list[AsyncExitStack] = []

    def __enter__(self) -> None:
        with ExitStack() as undo:
            self._clear(undo)
            self._exit = undo.pop_all()

    def __exit__(self, *exception: object) -> None:
        self._exit.close()

    async def __aenter__(self) -> None:
        try:
            thread = _idle_orm_threads.pop()
        except IndexError:
            thread = LastingExecutor(1, "orm")
        async with AsyncExitStack() as stack:
            context, undo = await stack.enter_async_context(ThreadSensitiveContext()), ExitStack()
            SyncToAsync.context_to_thread_executor[context] = thread
            stack.callback(SyncToAsync.context_to_thread_executor.pop, context)
            stack.push_async_callback(_release, thread, undo)
            await sync_to_async(self._clear)(undo)
            self._async_exits.append(stack.pop_all())

    async def __aexit__(self, *exception: object) -> None:
        await self._async_exits.pop().aclose()

    def _clear(self, undo: ExitStack) -> None:
        """Clear the context and this thread, each only once, because an `around` hook may have set them since."""
        if not self._threads:
            _clear_context(undo)
        if threading.get_ident() not in self._threads:
            self._threads.add(threading.get_ident())
            _clear_thread(undo)


async def _release(thread: Executor, undo: ExitStack) -> None:
    await sync_to_async(undo.close)()
    _idle_orm_threads.append(thread)


def _clear_context(undo: ExitStack) -> None:
    """Clear what is kept in context variables, which follow a call from thread to thread.

    Each is overwritten. Deleting would miss another thread's value, which asgiref hides until it next changes thread.
    """
    undo.callback(_restore_language, translation.get_language())
    translation.deactivate_all()
    translation.deactivate()
    undo.enter_context(timezone.override(timezone.get_default_timezone()))
    undo.callback(set_urlconf, get_urlconf())
    set_urlconf(getattr(settings, "ROOT_URLCONF", None))
    if pgschemas := sys.modules.get("django_pgschemas.schema"):
        undo.callback(pgschemas.activate, pgschemas.get_current_schema())
        pgschemas.deactivate()


def _restore_language(language: str) -> None:
    if language != translation.get_language():  # Activating one loads its catalogue.
        translation.activate(language)


def _clear_thread(undo: ExitStack) -> None:
    """Clear what is kept on this thread and on its connections."""
    _close_stale()
    undo.callback(_close_stale)
    if multitenant := sys.modules.get("django_multitenant.utils"):
        undo.callback(multitenant.set_current_tenant, multitenant.get_current_tenant())
        multitenant.set_current_tenant(None)
    for connection in connections.all():
        if hasattr(connection, "set_schema_to_public"):  # It is django-tenants'.
            _leave_tenant(undo, connection)


def _leave_tenant(undo: ExitStack, connection: Any) -> None:
    # In an async test, calls share a connection and end in any order. The last to end puts the test's tenant back.
    earlier = vars(connection).setdefault("_webhook_guard_tenants", [])
    earlier.append((connection.tenant, connection.include_public_schema))
    undo.callback(lambda: connection.set_tenant(*earlier.pop()))
    connection.set_schema_to_public()


def _close_stale() -> None:
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:  # A transaction that is open is a test's or a caller's.
            connection.close_if_unusable_or_obsolete()
