"""`WebhookGuard`: the front door for receiving webhooks. It holds no logic of its own."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from webhook_guard.concurrency import LoopRunner
from webhook_guard.errors import Duration, require_extra
from webhook_guard.events import Event
from webhook_guard.integrations import apps
from webhook_guard.joblog.log import Progress
from webhook_guard.joblog.retention import Retention
from webhook_guard.joblog.selections import Moment
from webhook_guard.jobs.retry import DEFAULT_POLICY, RetryPolicy
from webhook_guard.jobs.worker import GRACE
from webhook_guard.providers import Provider
from webhook_guard.receiving.attempts import as_around
from webhook_guard.receiving.endpoints import Endpoint
from webhook_guard.receiving.handlers import Handler, Registrar
from webhook_guard.receiving.receiver import Receiver
from webhook_guard.service import Service
from webhook_guard.stores import StoreSetting, open_store
from webhook_guard.vault import EncryptionKeys, Vault

AroundHook = TypeVar("AroundHook", bound=Callable[[Event[Any]], Any])
ErrorHook = TypeVar("ErrorHook", bound=Callable[[Event[Any], Any], Any])


class WebhookGuard(Service, Registrar):
    """Receives webhooks. Making one opens no file, socket or thread.

    store: a URL or a `Store`, or None for no deduplication and no retries. If it is left out, it is
        `$WEBHOOK_GUARD_STORE`, or else `sqlite:///webhook-guard.db`.
    encryption_key: encrypts bodies, headers, path parameters, replies, errors and steps at rest. While it is being
        changed it is a list, newest first.
    retry: the policy of handlers that have none of their own.
    worker: whether retries and background jobs run inside the web process.
    concurrency: how many events one worker handles at once.
    lease: how soon the jobs of a dead process are taken over.
    retention: how long finished events keep their body, or a `Retention`.
    clock: gives Unix time. Tests may pass their own.
    explain: whether to log the likely cause of each refused signature, at a cost for each.
    """

    def __init__(
        self,
        store: StoreSetting | None = ...,
        *,
        encryption_key: EncryptionKeys | None = None,
        retry: RetryPolicy = DEFAULT_POLICY,
        worker: bool = True,
        concurrency: int = 16,
        lease: Duration = 30,
        retention: Retention | Duration | None = None,
        clock: Callable[[], float] = time.time,
        explain: bool = False,
    ) -> None:
        self._runtime = self._receiver = Receiver(
            None if store is None else open_store(store),
            retry=retry,
            worker=worker,
            concurrency=concurrency,
            lease=lease,
            retention=retention,
            clock=clock,
            vault=None if encryption_key is None else Vault(encryption_key),
            encrypts=encryption_key is not None,
            explain=explain,
        )
        self.inbox = self._receiver.log
        apps.watch_for_django(self)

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
        expect_every: Duration | None = None,
        retention: Retention | Duration | None = None,
    ) -> Endpoint:
        """Guard `path`, which may hold `{parameters}`, with the scheme and keys of `provider`.

        max_body_size: in bytes. By default it is 5 MiB, or the vendor's cap where that is larger.
        body_timeout: how long the whole body may take to arrive.
        background: answer once the event is recorded, and leave its handlers to the worker.
        forward: pass the verified request on to the app's own view.
        dedupe_key: gives what makes two events the same, in place of the vendor's id.
        public_url: this endpoint's URL as the vendor has it, for schemes that sign the URL.
        require_https: refuse a request that the server reports as plain HTTP.
        name: what identifies the endpoint in the store. By default it is the path.
        expect_every: accepting nothing for this long is a `silent` problem.
        retention: changes the guard's, for this endpoint.
        """
        endpoint = Endpoint(
            self._receiver.registry,
            path,
            provider,
            max_body_size=max_body_size,
            body_timeout=body_timeout,
            background=background,
            forward=forward,
            dedupe_key=dedupe_key,
            public_url=public_url,
            require_https=require_https,
            name=name,
            expect_every=expect_every,
            retention=Retention.of(retention, self._receiver.retention),
        )
        self._receiver.add_endpoint(endpoint)
        return endpoint

    def around(self, factory: AroundHook) -> AroundHook:
        """Enter `factory(event)`, a sync or async context manager, round each attempt."""
        self._receiver.arounds.append(as_around(factory))
        return factory

    def on_error(self, hook: ErrorHook) -> ErrorHook:
        """Call `hook(event, exception)` after each failed attempt."""
        return self._receiver.error_hooks.add(hook)

    def on_dead(self, hook: ErrorHook) -> ErrorHook:
        """Call `hook(event, exception)`, at least once, when a job has used its last attempt."""
        return self._receiver.dead_hooks.add(hook)

    def catch_up(
        self, since: Moment | None = None, dry_run: bool = False, *, force: bool = False, progress: Progress = None
    ) -> int:
        """Read every endpoint's sources now, and return how many events were missing. This blocks.

        since: where to begin, in place of the end of the last run: a datetime, or a timedelta before now.
        dry_run: only count them.
        force: go before the endpoint's first stored event, though other code may have handled those.
        """
        return self.inbox._catch_up(since, dry_run, force, progress)

    def init_app(self, app: Any) -> None:
        """Guard a Flask, FastAPI or Starlette app, and run handlers inside it."""
        apps.add_to(app, self)

    def dashboard(
        self,
        path: str,
        *,
        password: str | None = None,
        authorize: Callable[[Any], Any] | None = None,
        sender: Service | None = None,
    ) -> None:
        """Serve the dashboard under `path`.

        password: the password for HTTP Basic, of at least 16 characters.
        authorize: is given the request, and admits it by returning True. With a password too, both must pass.
        sender: a `Sender` whose deliveries and subscriptions are shown too.
        """
        require_extra("dashboard", "jinja2", "the dashboard")
        from webhook_guard.dashboard import Dashboard

        site = Dashboard(path, self._receiver, sender, password=password, authorize=authorize)
        self._receiver.routes.add(path, site, owns_prefix=True)

    async def astop(self, grace: Duration | None = GRACE) -> None:
        """Do as `stop`, from async code."""
        await super().astop(grace)
        await LoopRunner.current().block(self._receiver.rejections.flush)

    def close(self) -> None:
        """Stop the worker and drop the store's connections. Using the guard again reopens them."""
        self._receiver.rejections.close()
        super().close()

    def _add(self, handler: Handler) -> None:
        self._receiver.registry.add_handler(handler)
