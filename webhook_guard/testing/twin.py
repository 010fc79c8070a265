"""A private guard with the handlers and hooks of the user's, and its own keys, store and clock.

The user's guard is only read. What the twin trusts, no other guard does.
"""

import copy
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from webhook_guard.concurrency import Pool
from webhook_guard.errors import ConfigError
from webhook_guard.guard import WebhookGuard
from webhook_guard.hooks import Observer
from webhook_guard.integrations.apps import in_flask_context
from webhook_guard.providers import Provider
from webhook_guard.providers.keyring import Keyring
from webhook_guard.receiving.endpoints import Endpoint
from webhook_guard.receiving.pipeline import Pipeline
from webhook_guard.receiving.receiver import receiver_of
from webhook_guard.signatures import Key
from webhook_guard.testing.faults import CrashableEngine

HOST = "testserver"


class Target(NamedTuple):
    """Where an event goes. `url` is the vendor's spelling, and `path` the app's."""

    provider: Provider
    keys: Sequence[Key]
    path: str
    url: str


class _Tenants(Keyring):
    """The user's lookup still decides which tenants exist, but each has the throwaway key."""

    def __init__(self, real: Keyring, keys: Sequence[Key]) -> None:
        self.fixed = None
        self._real = real
        self._keys = keys

    async def look_up(self, params: Mapping[str, str], call: Callable[..., Awaitable[Any]]) -> Sequence[Key]:
        return self._keys if await self._real.look_up(params, call) else ()


class TestGuard:
    """The twin of `original`, on the test's `clock`. Its `def` functions run in `pool`, and its jobs in `app`."""

    __test__ = False

    def __init__(
        self, original: WebhookGuard, app: Any, clock: Callable[[], float], pool: Pool, observer: Observer
    ) -> None:
        self.original = receiver_of(original)
        self._app, self._clock, self._pool, self._observer = app, clock, pool, observer
        self._keys: dict[str, Sequence[Key]] = {}
        self._endpoints: list[Endpoint] = []
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget every event, and keep the throwaway keys."""
        theirs = self.original
        self.guard = WebhookGuard(
            # A store would hide from the test that a guard with none runs duplicates again.
            None if theirs.store is None else "memory://",
            retry=theirs.retry,
            worker=False,
            concurrency=theirs.concurrency,
            lease=theirs.lease_seconds,
            retention=theirs.retention,
            clock=self._clock,
            explain=theirs.explain,
        )
        self.receiver = receiver_of(self.guard)
        self.receiver.engine_type = CrashableEngine
        self.surroundings = ours = self.receiver.surroundings
        ours.request_pool = ours.worker_pool = ours.lookup_pool = lambda share: self._pool
        ours.observer, ours.cuts_lookups_off = self._observer, False
        for endpoint in self._endpoints:
            self.receiver.add_endpoint(endpoint)

    def target(self, where: Endpoint | str, params: Mapping[str, object]) -> Target:
        """Return where an event for this endpoint, name or path goes."""
        path, _, query = self._path(where, params).partition("?")
        path = unquote(path)
        site, found = self.original.routes.match(path) or (None, {})
        if not isinstance(site, Pipeline):
            paths = ", ".join(endpoint.path for endpoint in self.original.endpoints.values())
            raise ConfigError(f"the guard has no endpoint at {path!r}; it has: {paths or 'none'}")
        endpoint = self.receiver.endpoints.get(site.endpoint.name) or self._add(site.endpoint)
        url = endpoint.url(found, query) or f"https://{HOST}{quote(path)}" + (f"?{query}" if query else "")
        return Target(endpoint.provider, self._keys[endpoint.name], path, url)

    def refresh(self) -> None:
        """Take up the hooks and the app that the user's guard has by now."""
        theirs, ours = self.original, self.receiver
        ours.error_hooks.functions = theirs.error_hooks.functions
        ours.dead_hooks.functions = theirs.dead_hooks.functions
        ours.problem_hooks.functions = theirs.problem_hooks.functions
        ours.arounds, ours.schema = theirs.arounds, theirs.schema
        self.surroundings.app = self._app if hasattr(self._app, "user_middleware") else theirs.surroundings.app
        self.surroundings.scopes = scopes = dict(theirs.surroundings.scopes)
        # An app factory may have given the guard other Flask apps than the test's.
        if "flask" in scopes and hasattr(self._app, "app_context"):
            scopes["flask"] = in_flask_context(self._app)

    def _path(self, where: Endpoint | str, params: Mapping[str, object]) -> str:
        if not isinstance(where, Endpoint | str):
            raise ConfigError(f"deliver to an endpoint, its name or a path, not to {type(where).__name__}")
        endpoint = self.original.endpoints.get(where) if isinstance(where, str) else where
        if endpoint is None:
            if params:
                raise ConfigError("params= goes with an endpoint or its name; a path already holds its parameters")
            return str(where)
        if set(params) != set(endpoint.parameters):
            raise ConfigError(f"params= for {endpoint.path} must hold exactly {endpoint.parameters}")
        return endpoint.path.format_map({name: quote(str(value)) for name, value in params.items()})

    def _add(self, original: Endpoint) -> Endpoint:
        """Copy an endpoint on first use, since an RSA key is slow to make. The copy shares the original's handlers."""
        if original.forward and self._app is None:
            raise ConfigError(f"{original.path} has forward=True, so the kit needs the app: WebhookKit(guard, app)")
        endpoint = copy.copy(original)
        endpoint.provider = provider = original.provider.with_throwaway_key()
        self._keys[endpoint.name] = keys = provider.keyring.get({})
        if original.provider.keyring.fixed is None:
            provider.keyring = _Tenants(original.provider.keyring, keys)
        self._endpoints.append(endpoint)
        self.receiver.add_endpoint(endpoint)
        return endpoint
