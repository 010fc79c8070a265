"""Flask: what `guard.init_app(app)` does."""

from contextvars import ContextVar
from typing import Any

from webhook_guard.errors import ConfigError
from webhook_guard.events import Event
from webhook_guard.middleware.host import Host
from webhook_guard.middleware.wsgi import WSGIMiddleware
from webhook_guard.receiving.invoking import Around

_serving: ContextVar[Any] = ContextVar("serving")


class _AppContext:
    """An app factory may give one guard several apps: a request uses its own, and the worker the latest."""

    def __init__(self, app: Any) -> None:
        self.app = app

    def __call__(self, event: Event) -> Any:
        return _serving.get(self.app).app_context()


class _FlaskMiddleware(WSGIMiddleware):
    flask: Any

    def answer(self, *arguments: Any) -> Any:
        token = _serving.set(self.flask)
        try:
            return super().answer(*arguments)
        finally:
            _serving.reset(token)


def init_app(app: Any, guard: Host, arounds: list[Around]) -> None:
    if not hasattr(app, "wsgi_app"):
        raise ConfigError("init_app takes a Flask app; wrap any other in ASGIMiddleware or WSGIMiddleware")
    app.wsgi_app = middleware = _FlaskMiddleware(app.wsgi_app, guard)
    middleware.flask = app
    # Outermost, so that the user's own `around` hooks have the context too.
    arounds[:] = [_AppContext(app), *(around for around in arounds if not isinstance(around, _AppContext))]
