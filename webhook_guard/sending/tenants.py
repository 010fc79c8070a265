"""The methods that send messages and manage subscriptions, for a whole sender or for one of its tenants."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import EllipsisType
from typing import Any

from msgspec.structs import replace

from webhook_guard import transactions
from webhook_guard.concurrency import BLOCKING, LoopRunner, Runner, drive
from webhook_guard.errors import ConfigError, Duration, positive, seconds
from webhook_guard.joblog.entries import Attempt, utc
from webhook_guard.joblog.problems import Problem, listed
from webhook_guard.joblog.retention import DAY
from webhook_guard.joblog.selections import Moment
from webhook_guard.log import printable
from webhook_guard.sending import expiring, sessions, settings
from webhook_guard.sending.catalogue import TEST_TYPE
from webhook_guard.sending.deletion import delete_tenant
from webhook_guard.sending.directory import Directory
from webhook_guard.sending.messages import DELIVER, Message, check_type, compose
from webhook_guard.sending.outbox import Outbox
from webhook_guard.sending.schemes import MAX_LIVE_SECRETS, STANDARD
from webhook_guard.sending.subscriptions import Stored, Subscription
from webhook_guard.sending.transmitter import Transmitter
from webhook_guard.stores import Row


class BaseSender:
    """What `Sender` and `Tenant` can both do. A method that is given an unknown subscription raises `NotFound`.

    What a customer has typed is checked before anything changes. A fault in it raises a `ConfigError`, whose message
    can be shown to them, and whose `field` names the argument at fault.
    """

    def __init__(self, transmitter: Transmitter, tenant: str | None) -> None:
        engine, retention = transmitter.engine, transmitter.retention
        self.outbox = Outbox(engine, retention, tenant, transmitter.warn_after)
        self._transmitter = transmitter
        self._catalogue = transmitter.catalogue
        self._vault, self._schemes = transmitter.poster.vault, transmitter.poster.schemes
        self._directory = Directory(engine, retention.bodies, ... if tenant is None else tenant)
        self._confined_to = tenant

    # Messages.

    def send(
        self, type: str, data: Any, *, tenant: str | None = None, id: str | None = None, connection: Any = None
    ) -> str:
        """Queue a message for the tenant's matching subscriptions, and return its id once that is durable.

        id: makes the call safe to repeat, since a tenant's second message with one id is ignored.
        connection: the message is written in this connection's transaction, and sent only if that commits.
        """
        message, join = self._compose(type, data, tenant, id), partial(_run_blocking, connection)
        drive(self._transmitter.queue(message, id is not None, None if connection is None else join, BLOCKING))
        return message.id

    async def asend(
        self, type: str, data: Any, *, tenant: str | None = None, id: str | None = None, connection: Any = None
    ) -> str:
        """Do as `send`, from async code. A `connection` is then an async one."""
        message, join = self._compose(type, data, tenant, id), partial(transactions.arun, connection)
        await self._transmitter.queue(
            message, id is not None, None if connection is None else join, LoopRunner.current()
        )
        return message.id

    def test(self, id: str, type: str = TEST_TYPE, data: Any = None) -> Attempt:
        """Post one message to this subscription alone, now, and return what came of it.

        It is not stored or retried, and a disabled subscription gets it too. If it passes, that ends a run of failures.
        With no `data`, a declared type sends its example.
        """
        return drive(self._test(id, type, data, BLOCKING))

    async def atest(self, id: str, type: str = TEST_TYPE, data: Any = None) -> Attempt:
        """Do as `test`, from async code."""
        return await self._test(id, type, data, LoopRunner.current())

    def recover(self, id: str, *, since: Moment, until: Moment | None = None, include_succeeded: bool = False) -> int:
        """Make a subscription's dead deliveries, and those that wait to retry, due now, oldest first. Return how many.

        since, until: when they were first sent, as a timedelta before now, a datetime or Unix time.
        include_succeeded: also repeat those that succeeded, if their bodies are still kept.

        Its order, rate and pause still apply. If it is disabled, they are held until it is enabled.
        """
        return self.outbox._recover(self._directory.get(id)[0].key, since, until, include_succeeded)

    # Subscriptions.

    def subscribe(
        self,
        url: str,
        types: Iterable[str] = ("*",),
        tenant: str | None = None,
        *,
        scheme: str = STANDARD,
        secret: str | None = None,
        headers: Mapping[str, str] | None = None,
        rate: float | None = None,
        ordered: bool = False,
        description: str = "",
        version: str | None = None,
    ) -> Subscription:
        """Add a subscription to `url` for the tenant's messages whose type matches one of `types`.

        scheme: "standard", "ed25519", "hmac", or one of the sender's own `schemes`.
        secret: an existing secret to sign with. By default a new one is made.
        headers: sent with each delivery. They cannot replace the sender's own.
        rate: the most deliveries a second.
        ordered: make its deliveries one at a time, in the order sent.
        description: any text that the customer wants kept with it.
        version: one of the sender's `versions`. By default it is the last.
        """
        tenant = self._tenant(tenant)
        with settings.field("scheme"):
            blank = Stored("", [], tenant, self._schemes.check(scheme), [])
        secret, version = self._secret(blank.scheme, secret), self._catalogue.newest if version is None else version
        change = self._change(blank, url, types, headers, rate, ordered, description, version)

        def describe(id: str) -> Stored:
            return change(id, replace(blank, secrets=[(self._vault.seal(secret, id), None)]))

        return self._with_secret(*self._directory.add(tenant, describe))

    def update(
        self,
        id: str,
        *,
        url: str | EllipsisType = ...,
        types: Iterable[str] | EllipsisType = ...,
        headers: Mapping[str, str] | EllipsisType | None = ...,
        rate: float | EllipsisType | None = ...,
        ordered: bool | EllipsisType = ...,
        description: str | EllipsisType = ...,
        version: str | EllipsisType = ...,
    ) -> Subscription:
        """Change the settings that are given. The id, the secret, the log and the waiting deliveries stay."""
        row, stored = self._directory.get(id)
        self._with_secret(row, stored)  # A process with the wrong key must not encrypt anything with it.
        change = self._change(stored, url, types, headers, rate, ordered, description, version)
        return self._with_secret(*self._directory.amend(row.key, partial(change, row.key)))

    def subscription(self, id: str) -> Subscription:
        """Return one subscription, with its secret."""
        return self._with_secret(*self._directory.get(id))

    def subscriptions(
        self, tenant: str | EllipsisType | None = ..., limit: int | None = None, *, before: str | None = None
    ) -> list[Subscription]:
        """Return one tenant's subscriptions, or all, newest first and without their secrets.

        before: the id of the last subscription of the previous page.
        """
        found = self._directory.list(tenant if tenant is ... else settings.check_tenant(tenant), before)
        return [self._listed(row, stored) for row, stored in islice(found, limit and positive(limit, "limit"))]

    def rotate(self, id: str, grace: Duration = DAY, *, secret: str | None = None) -> Subscription:
        """Give a subscription a new secret, or this one. The old one also signs until `grace` is over."""
        row, stored = self._directory.get(id)
        present = self._vault.open(stored.secrets[0][0], row.key)
        now = self._transmitter.clock()
        fresh = self._vault.seal(self._secret(stored.scheme, secret, present), row.key)
        until, is_single = now + seconds(grace, "grace", allow_zero=True), self._schemes.is_single(stored.scheme)

        def change(stored: Stored) -> Stored:
            old = [(secret, last) for secret, end in stored.secrets if (last := min(until, end or until)) > now]
            with settings.field("secret"):
                if len(old) > 1 and is_single:
                    refusal = ConfigError("there is room for one rotation at a time: wait until the old secret expires")
                    refusal.add_note("grace=0 ends the old secrets at once")
                    raise refusal
            return replace(stored, secrets=[(fresh, None), *old][:MAX_LIVE_SECRETS])

        return self._with_secret(*self._directory.amend(row.key, change))

    def disable(self, id: str, reason: str = "disabled by hand") -> None:
        """Hold a subscription's deliveries, waiting and new, until it is enabled."""
        self._directory.disable(id, printable(str(reason or "").strip(), 1000) or "disabled by hand")

    def enable(self, id: str, *, discard_held: bool = False) -> None:
        """Make a subscription's deliveries again.

        Those that were held are sent, after those that died in the last week and since its last successful delivery.
        With `discard_held`, none of either is.
        """
        self._directory.enable(id, discard_held)

    def unsubscribe(self, id: str) -> None:
        """Delete a subscription and its secrets. Its unfinished and dead deliveries are discarded."""
        self._directory.remove(id)

    def _tenant(self, given: str | None) -> str | None:
        given = settings.check_tenant(given)
        if self._confined_to is not None and given not in (None, self._confined_to):
            raise ConfigError("a tenant's methods take no other tenant")
        return given if self._confined_to is None else self._confined_to

    def _compose(self, type: str, data: Any, tenant: str | None, id: str | None) -> Message:
        message = compose(type, data, self._tenant(tenant), id, self._transmitter.clock())
        self._catalogue.check(message.type, data)
        return message

    def _secret(self, scheme: str, given: str | None, present: str | None = None) -> str:
        if given is None:
            return self._schemes.new_secret(scheme)
        with settings.field("secret"):
            if (secret := self._schemes.check_secret(scheme, given)) == present:
                raise ConfigError("the new secret must differ from the present one")
            return secret

    async def _test(self, id: str, type: str, data: Any, runner: Runner) -> Attempt:
        row, stored = await runner.block(self._directory.get, id)
        transmitter, catalogue = self._transmitter, self._catalogue
        message = compose(type, catalogue.test_data(check_type(type), data), stored.tenant, None, transmitter.clock())
        message = catalogue.write(message, catalogue.version_for(row.key, stored))
        at, started = utc(transmitter.clock()), time.perf_counter()
        outcome = await runner.on_loop(transmitter.poster.post_once(row.key, stored, message))
        if outcome.error is None and stored.failing_since is not None:
            await runner.block(self._directory.amend, row.key, partial(_passed_test, stored.target))
        answer = (outcome.describe()[0], None, outcome.status, outcome.response)
        headers = (outcome.request_headers or {}, outcome.response_headers or {})
        return Attempt(DELIVER, 1, at, outcome.ending.value, time.perf_counter() - started, *answer, *headers)

    def _change(
        self,
        present: Stored,
        url: Any,
        types: Any,
        headers: Any,
        rate: Any,
        ordered: Any,
        description: Any,
        version: Any,
    ) -> Callable[[str, Stored], Stored]:
        """Check the settings that are not `...`, and return what applies them to a subscription's id and document."""
        checks: dict[str, tuple[Any, Callable[[Any], Any]]] = {
            "url": (url, self._transmitter.addresses.check_url),
            "headers": (headers, partial(settings.check_headers, reserved=self._schemes.header_names(present.scheme))),
            "types": (types, partial(self._catalogue.check_patterns, kept=present.types)),
            "rate": (rate, settings.check_rate),
            "ordered": (ordered, partial(settings.check_flag, setting="ordered")),
            "description": (description, settings.check_description),
            "version": (version, partial(self._catalogue.check_version, kept=present.version)),
        }
        given = {}
        for name, (value, check) in checks.items():
            if value is not ...:
                with settings.field(name):
                    given[name] = check(value)
        if given.get("version") in self._catalogue.versions:
            given["previous_version"] = self._catalogue.before(given["version"])
        new_url, new_headers = given.pop("url", None), given.pop("headers", None)

        def change(id: str, stored: Stored) -> Stored:
            old = stored.open_target(self._vault, id)
            new = (new_url or old[0], old[1] if new_headers is None else new_headers)
            if new != old:  # What was known of the old address says nothing of the new one.
                stored = replace(stored.with_target(self._vault, id, *new), failing_since=None, paused_until=0.0)
            return replace(stored, **given)

        return change

    def _listed(self, row: Row, stored: Stored) -> Subscription:
        with suppress(ConfigError):
            return self._shown(row, stored, stored.open_target(self._vault, row.key))
        return self._shown(row, stored, None)

    def _with_secret(self, row: Row, stored: Stored) -> Subscription:
        secret = self._schemes.subscribers_key(stored.scheme, self._vault.open(stored.secrets[0][0], row.key))
        return self._shown(row, stored, stored.open_target(self._vault, row.key), secret)

    def _shown(
        self, row: Row, stored: Stored, target: tuple[str, dict[str, str]] | None, secret: str = ""
    ) -> Subscription:
        return stored.shown(row, target, secret, self._transmitter.clock(), self._catalogue.oldest)


class Tenant(BaseSender):
    """A sender's methods and outbox, confined to the tenant `name`. To it, other tenants' things do not exist."""

    def __init__(self, transmitter: Transmitter, name: str) -> None:
        if (checked := settings.check_tenant(name)) is None:
            raise ConfigError("a tenant's name must be text, not None")
        super().__init__(transmitter, checked)
        self.name = checked

    def problems(self) -> list[Problem]:
        """Return what is wrong with this tenant's subscriptions and deliveries, worst first. This blocks."""
        return listed(self.outbox._problems())

    def portal_link(self, actor: str, read_only: bool = False, expires: Duration = 300) -> str:
        """Return a link that opens the portal for this tenant, once, within `expires`. This blocks.

        actor: who is going in, for the log of changes.
        read_only: whether they may only look, and then at no secret and no URL past its origin.
        """
        if (url := self._transmitter.portal_url) is None:
            raise ConfigError("this sender has no portal; add one with sender.portal(path)")
        who, read_only = settings.check_text(actor, "actor", 1, 320), settings.check_flag(read_only, "read_only")
        token = sessions.invite(
            self.outbox._engine, sessions.Session(self.name, who, read_only), seconds(expires, "expires")
        )
        return f"{url}/{sessions.ENTRANCE}?token={token}"

    def end_portal_sessions(self) -> None:
        """End all of this tenant's sessions in the portal, and its links that have not been used. This blocks."""
        expiring.end(self.outbox._engine, self.name, ("link", "session"))

    def delete(self) -> None:
        """Remove all of this tenant: its subscriptions, deliveries, messages, problems and portal sessions.

        Nothing is sent to it afterwards. This blocks, and if it is cut off, call it again.
        """
        delete_tenant(self.outbox._engine, self.name, max(self.outbox.retention.keys, DAY))


def _passed_test(target: str | None, stored: Stored) -> Stored:
    return replace(stored, failing_since=None) if stored.target == target else stored


async def _run_blocking(connection: Any, work: Callable[[str], transactions.Steps[Any]]) -> Any:
    return transactions.run(connection, work)
