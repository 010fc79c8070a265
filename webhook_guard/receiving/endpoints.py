"""An endpoint: a path, its provider, its settings and its handlers."""

from collections.abc import Callable, Mapping
from datetime import date
from enum import Enum
from numbers import Number
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit
from uuid import UUID

from webhook_guard.concurrency import is_async
from webhook_guard.errors import ConfigError, Duration, positive, seconds
from webhook_guard.events import Event
from webhook_guard.jobs.hooks import check_callable
from webhook_guard.jobs.retry import RetryPolicy
from webhook_guard.log import logger
from webhook_guard.providers import Provider
from webhook_guard.providers.sources import finder
from webhook_guard.receiving.handlers import Handler, declare
from webhook_guard.receiving.routing import parameters_of

Function = TypeVar("Function", bound=Callable[..., Any])
_CACHED_TYPES = 1024
# The text of another object may be its address in memory, which a later event's key can have too.
_KEY_PARTS = (str, int, bytes, Number, UUID, date, Enum)


class Registrar:
    handlers: list[Handler]
    has_store: bool

    def on(
        self,
        *patterns: str,
        background: bool | None = None,
        retry: RetryPolicy | None = None,
        timeout: Duration | None = 300,
        name: str | None = None,
    ) -> Callable[[Function], Function]:
        """Run the decorated function for events whose type matches a pattern: exact, or with `*` wildcards."""
        build = declare(patterns, background, retry, timeout, name)

        def register(function: Function) -> Function:
            self.add_handler(build(function))
            return function

        return register

    def add_handler(self, handler: Handler) -> None:
        raise NotImplementedError

    def check_handler(self, handler: Handler) -> None:
        self._require_store(bool(handler.background), "background=True")
        self._require_store(handler.retry is not None, "retry")
        if any(other.name == handler.name and other.function != handler.function for other in self.handlers):
            raise ConfigError(f"there is already a handler named {handler.name}; rename one, or pass name=")

    def _require_store(self, is_used: bool, feature: str) -> None:
        if is_used and not self.has_store:
            raise ConfigError(f"{feature} needs a store, and store=None was given")


class Endpoint(Registrar):
    """Made by `WebhookGuard.endpoint`, which documents the settings."""

    def __init__(
        self,
        path: str,
        provider: Provider,
        *,
        has_store: bool,
        max_body_size: int | None,
        body_timeout: Duration,
        background: bool,
        forward: bool,
        dedupe_key: Callable[[Event], Any] | None,
        public_url: str | None,
        require_https: bool,
        name: str | None,
    ) -> None:
        if not isinstance(provider, Provider):
            raise ConfigError("the second argument must be a provider with its key, as in providers.Stripe(secret)")
        self.parameters = parameters_of(path)
        self.path = path
        self.provider = provider
        self.name = path if name is None else name
        self.max_body_size = (
            provider.max_body_size if max_body_size is None else positive(max_body_size, "max_body_size")
        )
        self.body_timeout = seconds(body_timeout, "body_timeout")
        self.background = background
        self.forward = forward
        self.public_url = None if public_url is None else _check_public_url(public_url, self.parameters)
        self.require_https = require_https
        self.handlers = []
        self.has_store = has_store
        self._matching: dict[str, list[Handler]] = {}

        if not isinstance(self.name, str) or not self.name.isprintable() or not 0 < len(self.name) <= 200:
            raise ConfigError("an endpoint's name must be 1 to 200 printable characters")
        if forward and background:
            raise ConfigError("forward=True cannot be background: only a request can run the app's view")
        if provider.signs_url and public_url is None:
            raise ConfigError(
                f"{provider.name} signs the URL: set public_url to this endpoint's URL as the vendor has it"
            )
        if dedupe_key is not None:
            check_callable(dedupe_key, "dedupe_key", "event")
            if is_async(dedupe_key):
                raise ConfigError("dedupe_key must be a plain function, not an async one")
        self.find_dedupe_key = dedupe_key and finder(_flattened(dedupe_key), "dedupe_key")
        self._require_store(background, "background=True")
        self._require_store(dedupe_key is not None, "dedupe_key")

    def __repr__(self) -> str:
        return f"<Endpoint {self.path} for {self.provider.name}>"

    def add_handler(self, handler: Handler) -> None:
        self.check_handler(handler)
        self.handlers.append(handler)
        self._matching.clear()

    def matching(self, type: str) -> list[Handler]:
        """In the order registered, each function once."""
        found = self._matching.get(type)
        if found is None:
            by_name: dict[str, Handler] = {}
            for handler in self.handlers:
                if handler.matches(type, self.provider.event_subtype is not None):
                    by_name.setdefault(handler.name, handler)
            found = list(by_name.values())
            if len(self._matching) < _CACHED_TYPES and len(type) < 200:
                self._matching[type] = found
        return found

    def handler(self, name: str, type: str) -> Handler | None:
        for candidates in (self.matching(type), self.handlers):
            for handler in candidates:
                if handler.name == name:
                    return handler
        return None

    def is_background(self, handler: Handler) -> bool:
        return self.background if handler.background is None else handler.background

    def url(self, params: Mapping[str, str], query: str) -> str | None:
        url = self.public_url
        if url is None:
            return None
        for name, value in params.items():
            url = url.replace(f"{{{name}}}", quote(value, safe="!$&'()*+,;=:@", errors="replace"))
        return f"{url}?{query}" if query else url


def _flattened(dedupe_key: Callable[[Event], Any]) -> Callable[[Event], Any]:
    def find(event: Event) -> Any:
        key = dedupe_key(event)
        parts = tuple(key) if isinstance(key, tuple | list) else (key,)
        # A part that is missing would make different events equal.
        if None in parts or all(isinstance(part, str | bytes) and not part.strip() for part in parts):
            return None
        for part in parts:
            if not isinstance(part, _KEY_PARTS):
                logger.warning("dedupe_key at %s gave a %s, which is no key", event.endpoint, type(part).__name__)
                return None
        return ascii(parts) if isinstance(key, tuple | list) else key

    return find


def _check_public_url(url: str, parameters: list[str]) -> str:
    url = url.strip() if isinstance(url, str) else ""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.netloc or "?" in url or "#" in url:
        raise ConfigError("public_url is a whole URL without its query, as in https://example.com/webhooks/twilio")
    if any(f"{{{name}}}" not in url for name in parameters):
        raise ConfigError(f"public_url must hold the path's parameters: {', '.join(parameters)}")
    return url
