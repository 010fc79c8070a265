"""Signing a message for one subscription, posting it, and saying what came of that."""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from webhook_guard.errors import JobError, WebhookGuardError
from webhook_guard.jobs.outcomes import Ending, Outcome, log_without_text
from webhook_guard.log import logger
from webhook_guard.sending.http.errors import OUR_FAULT, Blocked, LocalFault, StaleConnection, Unanswered, for_operator
from webhook_guard.sending.http.redaction import MARK
from webhook_guard.sending.messages import Message
from webhook_guard.sending.schemes import Schemes, Signer
from webhook_guard.sending.subscriptions import Stored
from webhook_guard.vault import Vault

if TYPE_CHECKING:
    from webhook_guard.sending.http.client import Client


class _Opened(NamedTuple):
    """A subscription, decrypted. The log shows the values of `public_headers` alone."""

    url: str
    headers: dict[str, str]
    signer: Signer
    secrets: list[str]
    public_headers: frozenset[str]


class Poster:
    """Posts through a client for each event loop, which `connect` makes."""

    def __init__(
        self, vault: Vault, schemes: Schemes, connect: Callable[[], "Client"], clock: Callable[[], float]
    ) -> None:
        self.vault = vault
        self.schemes = schemes
        self._connect = connect
        self._clock = clock
        self._clients: dict[asyncio.AbstractEventLoop, Client] = {}
        self._opened = lru_cache(maxsize=4096)(self._open)

    def open(self, subscription: str, stored: Stored) -> _Opened:
        """Return what a post to a subscription needs. Raise `ConfigError` if we lack its key or its scheme."""
        now = self._clock()
        live = tuple(secret for secret, until in stored.secrets if until is None or until > now)
        return self._opened(subscription, stored.url, stored.target, stored.scheme, live)

    async def post(
        self, subscription: str, stored: Stored, id: str, type: str, body: bytes, client: "Client | None" = None
    ) -> Outcome:
        """Make one attempt. Raise a `WebhookGuardError` if the fault is ours, and so says nothing of the subscriber."""
        now, loop = self._clock(), asyncio.get_running_loop()
        url, headers, signer, secrets, public = self.open(subscription, stored)
        signed = signer.sign(body, id, type, url, now)
        url, headers = signed.url or url, headers | signed.headers
        client = client or self._clients.get(loop) or self._clients.setdefault(loop, self._connect())
        sent = client.added_headers(url, headers)
        for name, value in headers.items():
            sent[name] = value if name in public else MARK
        sent["Content-Length"] = str(len(signed.body))
        try:
            answer = await client.post(url, signed.body, headers, now, secrets)
        except JobError as error:
            ending = Ending.INTERRUPTED if isinstance(error, StaleConnection) else Ending.FAILED
            return Outcome(ending, error, request_headers=sent if isinstance(error, Unanswered) else None)
        if 200 <= answer.status < 300:
            return Outcome(Ending.SUCCEEDED, status=answer.status, response=answer.start, request_headers=sent)
        return Outcome(
            Ending.FAILED,
            (Blocked if answer.may_be_blocked else JobError)(f"answered {answer.status}"),
            after=answer.retry_after,
            status=answer.status,
            response=answer.start,
            request_headers=sent,
            response_headers=answer.headers,
        )

    async def post_once(self, subscription: str, stored: Stored, message: Message) -> Outcome:
        """Post a message on a connection of its own. A fault of ours is a failure like any other."""
        client = self._connect()
        try:
            outcome = await self.post(subscription, stored, message.id, message.type, message.body, client)
        except WebhookGuardError as error:
            logger.error("a test of %s could not be made: %s", subscription, error, extra={"action": "delivery"})
            return Outcome(Ending.FAILED, JobError(error.for_customer if isinstance(error, LocalFault) else OUR_FAULT))
        except Exception as error:
            return unforeseen(subscription, error)
        finally:
            await client.close()
        if outcome.error:
            logger.info("a test of %s: %s", subscription, for_operator(outcome.error), extra={"action": "delivery"})
        return outcome

    async def aclose(self) -> None:
        """Close this loop's client, unless it is in use. A drain may share its loop with the worker."""
        loop = asyncio.get_running_loop()
        if loop in self._clients and not self._clients[loop].in_flight:
            await self._clients.pop(loop).close()

    def _open(self, id: str, url: str, target: str | None, scheme: str, sealed: tuple[str, ...]) -> _Opened:
        secrets = [self.vault.open(secret, id) for secret in sealed]
        signer = self.schemes.signer(scheme, id, secrets)
        url, headers = Stored(url, [], None, scheme, [], target=target).open_target(self.vault, id)
        return _Opened(url, headers, signer, secrets, self.schemes.public_headers(scheme))


def unforeseen(subscription: str, error: Exception) -> Outcome:
    """Log an error such as a scheme's own, and return a failure without it, since a customer can read an attempt."""
    log_without_text(f"a post to {subscription}", error, action="delivery")
    return Outcome(Ending.FAILED, JobError(OUR_FAULT))
