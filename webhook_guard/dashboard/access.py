"""Who may see the dashboard."""

from base64 import b64decode
from collections.abc import Callable
from hashlib import sha256
from hmac import compare_digest
from typing import Any

from webhook_guard.concurrency import Runner
from webhook_guard.errors import ConfigError
from webhook_guard.hooks import check_callable
from webhook_guard.integrations import apps
from webhook_guard.log import logger
from webhook_guard.receiving.exchange import Exchange

SHORTEST_PASSWORD = 16
# The Starlette middleware that says who is asking, and what each adds to the scope.
_IDENTIFYING = {"SessionMiddleware": "session", "AuthenticationMiddleware": "user"}


class Access:
    """Decides who is let in. Given both a password and `authorize`, a request must satisfy both."""

    def __init__(self, password: str | None, authorize: Callable[[Any], Any] | None) -> None:
        if not isinstance(password, str | None):
            raise ConfigError(f"the dashboard's password must be text, not {type(password).__name__}")
        if password and 0 < len(password.strip()) < SHORTEST_PASSWORD:
            raise ConfigError(
                f"the dashboard's password needs at least {SHORTEST_PASSWORD} characters, since guesses are not "
                "limited; make one with `openssl rand -hex 16`"
            )
        self._password = _digest(password) if password and password.strip() else None
        self._authorize = authorize
        if authorize is not None:
            check_callable(authorize, "authorize hook", "request")
        elif self._password is None:
            raise ConfigError("the dashboard needs a password= that is not blank, or authorize=")

    def has_password(self, exchange: Exchange) -> bool:
        """Say whether the request has the password, or none is needed."""
        if self._password is None:
            return True
        scheme, _, credentials = exchange.headers.get("authorization", "").partition(" ")
        try:
            given = b64decode(credentials).decode().partition(":")[2]
        except ValueError:
            return False
        return scheme.lower() == "basic" and compare_digest(_digest(given), self._password)

    async def is_authorized(self, exchange: Exchange, runner: Runner) -> bool:
        """Say whether the `authorize` hook admits the request, or there is no hook."""
        if self._authorize is None:
            return True
        try:
            verdict = await _ask(self._authorize, exchange, runner)
        except Exception:
            logger.exception("the dashboard's authorize hook raised, so the request was refused")
            return False
        # A redirect to a login page is truthy too, and so is a method that was not called.
        if not isinstance(verdict, bool | None):
            logger.warning("the dashboard's authorize hook returned a %s; only True admits", type(verdict).__name__)
        return verdict is True


async def _ask(authorize: Callable[[Any], Any], exchange: Exchange, runner: Runner) -> Any:
    """Give the hook its framework's request. The dashboard answers before the app has found the session and user."""
    if flask := apps.serving_flask():
        return await _ask_in_flask(authorize, flask.request_context(dict(exchange.native)), runner)
    plain = _plain_request(exchange)
    if hasattr(exchange.app, "user_middleware"):
        await _identify(plain.scope, exchange.app)
    elif apps.has_django() and "session" not in exchange.native and "user" not in exchange.native:
        from webhook_guard.integrations.django import behind_middleware

        outcome = await behind_middleware(exchange, lambda request: authorize(_with_fallback(request, plain)), runner)
        # A visitor whom the middleware turned away has no user, but may have something else that the hook accepts.
        if outcome.done:
            return outcome.result()
    return await runner.call(authorize, plain)


async def _ask_in_flask(authorize: Callable[[Any], Any], context: Any, runner: Runner) -> Any:
    context.push()
    try:
        return await runner.call(authorize, context.request)
    finally:
        try:
            context.pop()
        except Exception:  # It may count on a `before_request` function, and those have not run.
            logger.exception("a teardown function raised after the dashboard's authorize hook")


async def _identify(scope: dict[str, Any], app: Any) -> None:
    """Have a Starlette app's own middleware add the session and the user to `scope`, unless it is outside us."""

    async def ignore(*arguments: Any) -> None:
        pass

    async def receive() -> dict[str, Any]:
        return {"type": "http.request"}

    chain = ignore
    for kind, args, options in reversed(app.user_middleware):
        adds = [_IDENTIFYING.get(base.__name__) for base in getattr(kind, "__mro__", ())]
        if any(key and key not in scope for key in adds):
            chain = kind(chain, *args, **options)
    scope.setdefault("app", app)
    try:
        await chain(scope, receive, ignore)
    except Exception:  # It may count on other middleware, and the hook may not need a user.
        logger.exception("the app's middleware could not say who is visiting the dashboard")


def _with_fallback(request: Any, plain: Any) -> Any:
    """Return Django's request, with the attributes that only `plain` has as well. Older hooks read its `cookies`."""
    kind = type(type(request).__name__, (type(request),), {"__getattr__": lambda self, name: getattr(plain, name)})
    both: Any = object.__new__(kind)
    both.__dict__ = vars(request)
    return both


def _plain_request(exchange: Exchange) -> Any:
    if "REQUEST_METHOD" in exchange.native:
        from werkzeug.wrappers import Request as WerkzeugRequest

        return WerkzeugRequest(dict(exchange.native))
    from starlette.requests import Request

    return Request(dict(exchange.native))


def _digest(password: str) -> bytes:
    """Return bytes of one length, so that the comparison's time says nothing."""
    return sha256(password.strip().encode(errors="surrogateescape")).digest()
