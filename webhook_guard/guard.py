"""`WebhookGuard`: the front door. It wires the parts together and holds no logic of its own."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from webhook_guard.errors import ConfigError, Duration, StoreUnavailable, positive, require_extra
from webhook_guard.events import Event
from webhook_guard.jobs.hooks import Function
from webhook_guard.jobs.ledger import Retention
from webhook_guard.jobs.retry import DEFAULT_POLICY, RetryPolicy, check_policy
from webhook_guard.jobs.service import Service
from webhook_guard.providers import Provider
from webhook_guard.receiving.dispatch import Dispatcher
from webhook_guard.receiving.endpoints import Endpoint, Registrar
from webhook_guard.receiving.handlers import Handler
from webhook_guard.receiving.inbox import Inbox
from webhook_guard.receiving.invoking import as_around
from webhook_guard.receiving.pipeline import Pipeline
from webhook_guard.receiving.routing import Router
from webhook_guard.stores import StoreSetting, open_store


class WebhookGuard(Service, Registrar):
    """Receives webhooks. Making one opens no file, socket or thread.

    store: a URL or a `Store`; None for no deduplication and no retries. Left out: `$WEBHOOK_GUARD_STORE`, else
        `sqlite:///webhook-guard.db`.
    retry: the policy of handlers that have none of their own.
    worker: whether retries and background jobs run inside the web process.
    concurrency: how many events one worker handles at once.
    lease: how soon the jobs of a dead process are taken over.
    retention: how long finished events keep their body, or a `Retention`.
    explain: whether to log the likely cause of each refused signature, at a cost for each.
    """

    def __init__(
        self,
        store: StoreSetting | None = ...,
        *,
        retry: RetryPolicy = DEFAULT_POLICY,
        worker: bool = True,
        concurrency: int = 16,
        lease: Duration = 30,
        retention: Retention | Duration | None = None,
        clock: Callable[[], float] = time.time,
        explain: bool = False,
    ) -> None:
        self.dispatcher = Dispatcher(check_policy(retry), positive(concurrency, "concurrency"))
        opened = None if store is None else open_store(store)
        super().__init__(
            opened, self.dispatcher, worker=worker, concurrency=concurrency, per_queue=None, lease=lease, clock=clock
        )
        self.inbox = self.ledger = Inbox(lambda: self.engine, Retention.of(retention), self.dispatcher)
        self.router = Router()
        self.explain = explain
        self.has_store = opened is not None
        self.handlers = []  # Those for every endpoint.

    @property
    def endpoints(self) -> list[Endpoint]:
        return list(self.dispatcher.endpoints.values())

    def endpoint(
        self,
        path: str,
        provider: Provider,
        *,
        max_body_size: int | None = None,
        body_timeout: Duration = 30,
        background: bool = False,
        forward: bool = False,
        dedupe_key: Callable[[Event], Any] | None = None,
        public_url: str | None = None,
        require_https: bool = False,
        name: str | None = None,
    ) -> Endpoint:
        """Guard `path`, which may hold `{parameters}`.

        max_body_size: in bytes; by default 5 MiB, or the vendor's cap where that is larger.
        background: answer once the event is recorded, and leave its handlers to the worker.
        forward: pass the verified request on to the app's own view.
        dedupe_key: what makes two events the same, in place of the vendor's id.
        public_url: this endpoint's URL as the vendor has it, for schemes that sign the URL.
        name: what identifies the endpoint in the store; by default its path.
        """
        endpoint = Endpoint(
            path,
            provider,
            has_store=self.has_store,
            max_body_size=max_body_size,
            body_timeout=body_timeout,
            background=background,
            forward=forward,
            dedupe_key=dedupe_key,
            public_url=public_url,
            require_https=require_https,
            name=name,
        )
        for handler in self.handlers:
            endpoint.add_handler(handler)
        self.add_endpoint(endpoint)
        return endpoint

    def add_endpoint(self, endpoint: Endpoint) -> None:
        if endpoint.name in self.dispatcher.endpoints:
            raise ConfigError(f"there is already an endpoint named {endpoint.name}")
        refused = self.inbox.refused if self._engine else None
        self.router.add(
            endpoint.path, Pipeline(endpoint, self.dispatcher, self._engine, refused, self.clock, self.explain)
        )
        self.dispatcher.endpoints[endpoint.name] = endpoint

    def add_handler(self, handler: Handler) -> None:
        for registrar in (self, *self.endpoints):
            registrar.check_handler(handler)
        for endpoint in self.endpoints:
            endpoint.add_handler(handler)
        self.handlers.append(handler)

    def around(self, factory: Function) -> Function:
        """Enter `factory(event)`, a sync or async context manager, round each attempt."""
        self.dispatcher.arounds.append(as_around(factory))
        return factory

    def on_error(self, hook: Function) -> Function:
        """Call `hook(event, exception)` after each failed attempt."""
        return self.dispatcher.error_hooks.add(hook)

    def on_dead(self, hook: Function) -> Function:
        """Call `hook(event, exception)` when a job has used its last attempt."""
        return self.dispatcher.dead_hooks.add(hook)

    def init_app(self, app: Any) -> None:
        """Guard a Flask app, and give each attempt an app context."""
        from webhook_guard.integrations.flask import init_app

        init_app(app, self, self.dispatcher.arounds)

    def dashboard(
        self,
        path: str,
        *,
        password: str | None = None,
        authorize: Callable[[Any], Any] | None = None,
        sender: Service | None = None,
    ) -> None:
        """Serve the dashboard under `path`, behind HTTP Basic with `password`, or for whoever `authorize` allows."""
        require_extra("dashboard", "jinja2", "the dashboard")
        from webhook_guard.dashboard import Dashboard

        site = Dashboard(path, self, self.inbox, sender, password=password, authorize=authorize)
        self.router.add(path, site, owns_prefix=True)

    def close(self) -> None:
        if self.store:
            with suppress(StoreUnavailable):
                self.inbox.refused.write()
        super().close()
