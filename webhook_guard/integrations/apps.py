"""What `init_app` does to a Flask, FastAPI or Starlette app, and how Django is noticed."""

import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from functools import partial
from inspect import signature
from typing import Any

from webhook_guard.errors import ConfigError
from webhook_guard.middleware.asgi import ASGIMiddleware
from webhook_guard.middleware.lifespan import lifespan
from webhook_guard.middleware.wsgi import WSGIMiddleware
from webhook_guard.receiving.receiver import Receiver
from webhook_guard.service import Service, runtime_of

# An app factory may give one guard several Flask apps. A request uses its own, and the worker the latest.
_serving: ContextVar[Any] = ContextVar("serving")
_WITHOUT_INIT_APP = (
    "Django takes the settings MIDDLEWARE and WEBHOOK_GUARD. Wrap any other, as in "
    "app = WSGIMiddleware(app, guard) or app = ASGIMiddleware(app, guard)"
)


class _FlaskMiddleware(WSGIMiddleware):
    flask: Any

    def answer(self, *arguments: Any) -> Any:
        token = _serving.set(self.flask)
        try:
            return super().answer(*arguments)
        finally:
            _serving.reset(token)


def add_to(app: Any, service: Service) -> None:
    """Put a guard's or a sender's middleware into an app, and make that the app that its jobs run in."""
    runtime = runtime_of(service)
    if hasattr(app, "wsgi_app") and hasattr(app, "extensions"):
        runtime.surroundings.scopes["flask"] = in_flask_context(app)
        app.extensions.setdefault("webhook_guard", []).append(service)
        app.wsgi_app = middleware = _FlaskMiddleware(app.wsgi_app, service)
        middleware.flask = app
    elif _takes_asgi_middleware(app):
        runtime.lifespan = partial(lifespan, app)
        app.add_middleware(ASGIMiddleware, guard=service)
        if hasattr(app, "dependency_overrides") and isinstance(runtime, Receiver):
            _solve_lifespan_dependencies(app.router, runtime)
    else:
        kind = type(app)
        given = f"the class {app.__name__}" if isinstance(app, type) else f"{kind.__module__}.{kind.__name__}"
        raise ConfigError(f"init_app takes a Flask, FastAPI or Starlette app, not {given}. {_WITHOUT_INIT_APP}")
    runtime.surroundings.app = app


def in_flask_context(app: Any) -> Any:
    """Return a scope that enters the context of the Flask app that is serving, or else of `app`."""
    return lambda: _serving.get(app).app_context()


def serving_flask() -> Any:
    """Return the Flask app whose guard is answering this request, or None."""
    return _serving.get(None)


def watch_for_django(service: Service) -> None:
    """Give a service's functions Django's scope wherever Django is set up, since a job may meet no middleware."""
    runtime_of(service).surroundings.scopes["django"] = _django_scope


def has_django() -> bool:
    """Say whether Django has been set up in this process."""
    registry = getattr(sys.modules.get("django.apps"), "apps", None)
    return registry is not None and bool(registry.ready)


def _django_scope() -> Any:
    if not has_django():
        return None
    from webhook_guard.integrations.django import CleanSlate

    return CleanSlate()


def _solve_lifespan_dependencies(router: Any, receiver: Receiver) -> None:
    """FastAPI starts only the lifespan dependencies that its router has, so lend it the handlers' while it starts."""
    inner = router.lifespan_context

    @asynccontextmanager
    async def lifespan(app: Any) -> AsyncIterator[Any]:
        handlers = (each for endpoint in receiver.endpoints.values() for each in endpoint.handlers)
        injected = filter(None, (each.parameters.dependencies for each in handlers if each.parameters))
        async with AsyncExitStack() as stack:
            own = len(router.dependencies)
            router.dependencies += [each for dependencies in injected for each in dependencies.lifespan]
            try:
                state = await stack.enter_async_context(inner(app))
            finally:
                del router.dependencies[own:]
            yield state

    router.lifespan_context = lifespan


def _takes_asgi_middleware(app: Any) -> bool:
    """Say whether an app's `add_middleware` is like Starlette's. Falcon's takes middleware of another kind."""
    try:
        signature(app.add_middleware).bind(ASGIMiddleware, guard=None)
    except (AttributeError, TypeError):
        return False
    return True
