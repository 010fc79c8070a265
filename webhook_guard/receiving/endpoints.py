"""An endpoint: a path, its provider, its settings and its handlers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload
from urllib.parse import quote, urlsplit

from webhook_guard.catchup import Source
from webhook_guard.concurrency import LoopRunner, is_async
from webhook_guard.errors import ConfigError, Duration, positive, seconds
from webhook_guard.events import Event, matches_any
from webhook_guard.hooks import check_callable
from webhook_guard.joblog.retention import Retention
from webhook_guard.providers import Provider
from webhook_guard.providers.request import AnyHeaders
from webhook_guard.receiving.catch_ups import CatchUp
from webhook_guard.receiving.handlers import Handler, Registrar, check_unique
from webhook_guard.receiving.ingestion import Ingestion
from webhook_guard.receiving.keys import EventKeys
from webhook_guard.receiving.ordering import Limit, RuleMaker
from webhook_guard.receiving.releases import Release, Spec
from webhook_guard.receiving.routes import parameters_of
from webhook_guard.receiving.windows import Lister

if TYPE_CHECKING:
    from webhook_guard.receiving.receiver import Receiver

Listing = TypeVar("Listing", bound=Source | Lister)
_CACHED_TYPES = 1024


class CatchUpSettings(TypedDict, total=False):
    """The keywords of `Endpoint.catch_up`."""

    every: Duration
    params: Mapping[str, object] | None
    timeout: Duration


class Registry:
    """What the endpoints of one guard share: the handlers that are for all of them, and the names of their limits."""

    def __init__(self, has_store: bool) -> None:
        self.has_store = has_store
        self.endpoints: dict[str, Endpoint] = {}
        self.handlers: list[Handler] = []
        self._named_limits: dict[str, Limit] = {}
        self._limited: dict[str, list[Callable[..., Any]]] = {}

    def add_handler(self, handler: Handler) -> None:
        """Give a handler to every endpoint, present and future, or to none if any would refuse it."""
        self.check(handler)
        check_unique(handler, self.handlers)
        for endpoint in self.endpoints.values():
            endpoint.check(handler)
        for endpoint in self.endpoints.values():
            endpoint._add(handler)
        self.handlers.append(handler)

    def check(self, handler: Handler) -> None:
        """Raise `ConfigError` if the guard cannot keep to a handler's settings."""
        self.require_store(not handler.patterns, "a task")
        self.require_store(handler.ordering is not None, "each of serial, latest and limit")
        self.require_store(bool(handler.background), "background=True")
        self.require_store(handler.retry is not None, "retry")
        limit = handler.ordering and handler.ordering.limit
        if limit and limit.name:
            first = self._named_limits.setdefault(limit.name, limit)
            if (first.concurrency, first.rate, first.per) != (limit.concurrency, limit.rate, limit.per):
                raise ConfigError(f"two limits with one name must have the same numbers: {first} and {limit}")

    def limit_name(self, handler: Handler) -> object:
        """Return what identifies a handler's limit in the store."""
        limit = handler.ordering and handler.ordering.limit
        if not limit or limit.name:
            return limit and limit.name
        # Different functions may have one name at different endpoints.
        functions = self._limited.setdefault(handler.name, [])
        if handler.function not in functions:
            functions.append(handler.function)
        return handler.name, functions.index(handler.function)

    def require_store(self, is_used: bool, feature: str) -> None:
        """Raise `ConfigError` if a feature that needs a store is used without one."""
        if is_used and not self.has_store:
            raise ConfigError(f"{feature} needs a store, and store=None was given")


class Endpoint(Registrar):
    """A guarded path. `WebhookGuard.endpoint` makes one, and explains its settings."""

    def __init__(
        self,
        registry: Registry,
        path: str,
        provider: Provider,
        *,
        max_body_size: int | None,
        body_timeout: Duration,
        background: bool,
        forward: bool,
        dedupe_key: Callable[[Event], Any] | None,
        public_url: str | None,
        require_https: bool,
        name: str | None,
        expect_every: Duration | None,
        retention: Retention,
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
        self.retention = retention
        self.expect_every = None if expect_every is None else seconds(expect_every, "expect_every")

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
        registry.require_store(background, "background=True")
        registry.require_store(expect_every is not None, "expect_every")
        registry.require_store(dedupe_key is not None, "dedupe_key")

        self.keys = EventKeys(provider, dedupe_key, registry.has_store)
        self.handlers: list[Handler] = []
        self.rule_makers: dict[Handler, RuleMaker] = {}
        self._registry = registry
        self._matching: dict[str, dict[str, Handler]] = {}
        self._described = Release((), False)
        for handler in registry.handlers:
            self._add(handler)

    def __repr__(self) -> str:
        return f"<Endpoint {self.path} for {self.provider.name}>"

    def ingest(
        self, payload: Any, params: Mapping[str, object] | None = None, headers: AnyHeaders | None = None
    ) -> str:
        """Take an event that the app vouches for, with no signature, and leave its handlers to the worker.

        Return "queued", "duplicate", "discarded" or "unhandled" once it is stored. If a delivered copy would not be
        known as its duplicate, raise `ConfigError`.

        payload: the data that the vendor would post, or the body's bytes.
        params, headers: the path's parameters, and any headers that hold the event's id or type.
        """
        ingestion = Ingestion(self._receiver, self, params, "ingest")
        return ingestion.take(ingestion.read(payload, headers))

    async def aingest(
        self, payload: Any, params: Mapping[str, object] | None = None, headers: AnyHeaders | None = None
    ) -> str:
        """Do as `ingest`, from async code."""
        return await LoopRunner.current().block(self.ingest, payload, params, headers)

    @overload
    def catch_up(self, source: Listing, /, **settings: Unpack[CatchUpSettings]) -> Listing: ...
    @overload
    def catch_up(self, /, **settings: Unpack[CatchUpSettings]) -> Callable[[Listing], Listing]: ...
    def catch_up(
        self,
        source: Any = None,
        /,
        *,
        every: Duration = 3600,
        params: Mapping[str, object] | None = None,
        timeout: Duration = 600,
    ) -> Any:
        """Recover the events that never arrived, from a vendor's list. This is also a decorator.

        source: one from `webhook_guard.catchup`, or a function that takes `since` and `until` and yields payloads.
        every: how often a worker reads it.
        params: the path's parameters, for one tenant's source.
        timeout: how long one scheduled run may take.
        """
        if source is None:
            return partial(self.catch_up, every=every, params=params, timeout=timeout)
        added = CatchUp(Ingestion(self._receiver, self, params, "catch-up"), source, every, timeout)
        self.catch_ups[added.id] = added
        return source

    def join(self, receiver: "Receiver") -> None:
        """Become an endpoint of a guard. A copy that joins another guard leaves its sources behind."""
        self._receiver = receiver
        self.catch_ups: dict[str, CatchUp] = {}

    def check(self, handler: Handler) -> RuleMaker | None:
        """Raise `ConfigError` if the handler cannot be added. Otherwise return what would make its jobs' rules."""
        self._registry.check(handler)
        check_unique(handler, self.handlers)
        if handler.ordering is None:
            return None
        return RuleMaker(handler.ordering, self.provider, handler.name, self._registry.limit_name(handler))

    def _add(self, handler: Handler) -> None:
        if maker := self.check(handler):
            self.rule_makers[handler] = maker
        self.handlers.append(handler)
        self._matching.clear()

    @property
    def release(self) -> Release:
        """The endpoint's handlers, as other processes are told of them."""
        if len(self._described.specs) != len(self.handlers):
            makers = ((each, self.rule_makers.get(each)) for each in self.handlers)
            specs = (
                Spec(each.name, each.patterns, *(maker.hashes[:2] if maker else ("", ""))) for each, maker in makers
            )
            self._described = Release(tuple(specs), self.provider.event_subtype is not None)
        return self._described

    def matching(self, type: str) -> dict[str, Handler]:
        """Return the handlers for an event's type by name, in the order registered, and each function once."""
        found = self._matching.get(type)
        if found is None:
            found = {}
            for handler in self.handlers:
                if matches_any(handler.patterns, type, self.provider.event_subtype is not None):
                    found.setdefault(handler.name, handler)
            if len(self._matching) < _CACHED_TYPES and len(type) < 200:
                self._matching[type] = found
        return found

    def handler(self, name: str, type: str) -> Handler | None:
        """Return the handler of a stored job. A function may be registered twice, so the event's type helps choose."""
        return self.matching(type).get(name) or next((each for each in self.handlers if each.name == name), None)

    def task_for(self, function: Callable[..., Any]) -> Handler:
        """Return the task that a handler wants to defer, or raise `ConfigError`."""
        self._registry.require_store(True, "defer")
        for handler in self.handlers:
            if not handler.patterns and handler.function == function:
                return handler
        name = getattr(function, "__name__", type(function).__name__)
        raise ConfigError(f"{name} is no task of {self.name}; decorate it with the endpoint's or the guard's `task`")

    def url(self, params: Mapping[str, str], query: str) -> str | None:
        """Return the URL that the vendor signed, if the endpoint has a `public_url`."""
        url = self.public_url
        if url is None:
            return None
        for name, value in params.items():
            url = url.replace(f"{{{name}}}", quote(value, safe="!$&'()*+,;=:@", errors="replace"))
        return f"{url}?{query}" if query else url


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
