"""`Sender`: the front door for sending webhooks."""

import ssl
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from webhook_guard.errors import ConfigError, Duration, NotFound, require_extra, seconds
from webhook_guard.hooks import Function, check_callable
from webhook_guard.integrations import apps
from webhook_guard.joblog.log import Progress
from webhook_guard.joblog.retention import DAY, Retention
from webhook_guard.jobs.retry import DEFAULT_POLICY, RetryPolicy
from webhook_guard.sending import openapi
from webhook_guard.sending.catalogue import Catalogue
from webhook_guard.sending.http.addresses import AddressPolicy, check_proxy
from webhook_guard.sending.messages import Envelope, standard_envelope
from webhook_guard.sending.outbox import WARN_AFTER
from webhook_guard.sending.posting import Poster
from webhook_guard.sending.schemes import Factory, Schemes
from webhook_guard.sending.settings import check_header_value
from webhook_guard.sending.subscriptions import Stored
from webhook_guard.sending.tenants import BaseSender, Tenant
from webhook_guard.sending.transmitter import Transmitter
from webhook_guard.service import Service
from webhook_guard.stores import StoreSetting, open_store
from webhook_guard.vault import EncryptionKeys, Vault

if TYPE_CHECKING:
    from webhook_guard.sending.http.client import Client


class Sender(Service, BaseSender):
    """Sends webhooks. Making one opens no file, socket or thread.

    encryption_key: protects subscriptions' secrets, URLs and headers at rest. While it is being changed it is a list,
        newest first. By default it is `$WEBHOOK_GUARD_ENCRYPTION_KEY`.
    encrypt_bodies: whether it also protects messages, and subscribers' responses.
    timeout: the deadline for a whole attempt.
    allow_http, allow_networks: exceptions to "HTTPS, and public addresses only".
    concurrency, per_subscription: how many deliveries one worker has in flight, in all and to each subscription.
    disable_after: how long a subscription may do nothing but fail, or None for ever.
    warn_after: after how long of that it is a `failing` problem.
    ssl_context: for a private certificate authority or a client certificate.
    proxy: the URL of an HTTP proxy to send through.
    user_agent: the User-Agent header of each delivery.
    envelope: makes a `Message` into its body: bytes, text, or data to write as JSON.
    versions: the versions of the body, oldest first. The envelope is given a subscription's as `message.version`.
    schemes: further signature schemes by name. Each is a function from a secret to the provider that verifies it.
    clock: returns Unix time. A test can pass its own, so as not to wait for a retry.

    The other settings are those of `WebhookGuard`.
    """

    def __init__(
        self,
        encryption_key: EncryptionKeys | None = None,
        store: StoreSetting = ...,
        *,
        encrypt_bodies: bool = False,
        retry: RetryPolicy = DEFAULT_POLICY,
        worker: bool = True,
        timeout: Duration = 15,
        allow_http: bool = False,
        allow_networks: Iterable[Any] = (),
        concurrency: int = 256,
        per_subscription: int = 16,
        disable_after: Duration | None = 5 * DAY,
        warn_after: Duration = WARN_AFTER,
        ssl_context: ssl.SSLContext | None = None,
        proxy: str | None = None,
        user_agent: str = "webhook-guard",
        envelope: Envelope | None = None,
        versions: Sequence[str] | None = None,
        schemes: Mapping[str, Factory] | None = None,
        lease: Duration = 30,
        retention: Retention | Duration | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        for module in ("yarl", "aiohappyeyeballs"):
            require_extra("send", module, "Sender")
        if ssl_context is not None and not isinstance(ssl_context, ssl.SSLContext):
            raise ConfigError("ssl_context must be an ssl.SSLContext, as ssl.create_default_context(cafile=...) makes")
        if envelope is not None:
            check_callable(envelope, "envelope", "message")
        addresses = AddressPolicy(allow_http, allow_networks)
        client = (
            timeout := seconds(timeout, "timeout"),
            ssl_context,
            check_proxy(proxy),
            check_header_value(user_agent, "user_agent"),
        )
        poster = Poster(Vault(encryption_key), Schemes(schemes), partial(_connect, addresses, *client), clock)
        self._runtime = transmitter = Transmitter(
            open_store(store),
            poster,
            addresses,
            Catalogue(envelope or standard_envelope, versions),
            per_subscription,
            disable_after,
            warn_after,
            retry=retry,
            worker=worker,
            concurrency=concurrency,
            lease=lease,
            retention=retention,
            clock=clock,
            vault=poster.vault,
            encrypts=bool(encrypt_bodies),
        )
        transmitter.timeout = timeout
        super().__init__(transmitter, None)
        apps.watch_for_django(self)

    def tenant(self, name: str) -> Tenant:
        """Return the sender's methods and outbox, confined to one tenant."""
        return Tenant(self._transmitter, name)

    def event_type(self, name: str, schema: Any = None, *, description: str = "", example: Any = None) -> None:
        """Declare a type of event. Once there is one, only declared types can be sent or subscribed to.

        schema: a pydantic model, a dataclass or a `TypedDict`, which the data of each message must fit.
        example: data that fits it, which customers are shown and `test` sends.
        """
        self._catalogue.declare(name, schema, description, example)

    def openapi(self, *, title: str = "Webhooks", version: str = "1") -> dict[str, Any]:
        """Return an OpenAPI 3.1 document of the declared types. A `version` of the sender's describes that one alone.

        With an `envelope` of your own, the bodies have examples and no schema.
        """
        return openapi.document(self._catalogue, title, version)

    def reencrypt(self, *, progress: Progress = None) -> int:
        """Do as `WebhookGuard.reencrypt`. The count is of every subscription, and of the deliveries that changed."""
        count = 0
        for row, _ in self._directory.list():
            try:
                self._directory.amend(row.key, partial(self._resealed, row.key))
            except NotFound:
                continue
            count += 1
            if progress:
                progress(count)
        (store := self.outbox._engine.store).refresh()
        if not store.keyring.ids:  # It does not encrypt bodies.
            return count
        return count + super().reencrypt(progress=progress and (lambda more: progress(count + more)))

    def on_dead(self, hook: Function) -> Function:
        """Call `hook(delivery, exception)`, at least once, when a delivery has used its last attempt."""
        return self._transmitter.dead_hooks.add(hook)

    def on_disabled(self, hook: Function) -> Function:
        """Call `hook(subscription)` when a 410, or `disable_after` of failures, disables one."""
        return self._transmitter.disabled_hooks.add(hook)

    def init_app(self, app: Any) -> None:
        """Run the sender's worker, and serve its portal, in a Flask, FastAPI or Starlette app."""
        apps.add_to(app, self)

    def portal(
        self,
        path: str,
        *,
        title: str = "Webhooks",
        return_url: str | None = None,
        max_subscriptions: int = 20,
        public_url: str | None = None,
        stylesheet: str | None = None,
    ) -> None:
        """Serve, under `path`, the pages on which customers manage their own webhooks. `Tenant.portal_link` opens them.

        title: your product's name.
        return_url: the page of your app that makes the link. A session that has ended leads there.
        max_subscriptions: how many endpoints a customer may have before the portal adds no more.
        public_url: the portal's whole URL as browsers see it. Give it if the app is behind a path prefix.
        stylesheet: your own CSS, as its URL or its text.
        """
        require_extra("dashboard", "jinja2", "the portal")
        from webhook_guard.portal import Portal

        transmitter = self._transmitter
        if transmitter.portal_url is not None:
            raise ConfigError("this sender has a portal already")
        site = Portal(transmitter, path, title, return_url, max_subscriptions, public_url, stylesheet)
        transmitter.routes.add(path, site, owns_prefix=True)
        transmitter.portal_url = site.url

    def _resealed(self, id: str, stored: Stored) -> Stored:
        vault = self._vault
        secrets = [(vault.seal(vault.open(secret, id), id), end) for secret, end in stored.secrets]
        return replace(stored.with_target(vault, id, *stored.open_target(vault, id)), secrets=secrets)


def _connect(*settings: Any) -> "Client":
    from webhook_guard.sending.http.client import Client

    return Client(*settings)
