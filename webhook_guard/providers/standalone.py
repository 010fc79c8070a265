"""The methods of `Provider` that a program calls by itself, with no guard: they turn plain arguments into a request.

`Provider` takes each public function here as a method, so `self` is the provider.
"""

import copy
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from webhook_guard.errors import ConfigError, Discard
from webhook_guard.events import EMPTY, Event
from webhook_guard.log import logger
from webhook_guard.providers.keyring import Keyring
from webhook_guard.providers.request import AnyHeaders, Request, SignedRequest, unix_time
from webhook_guard.providers.seals import RecentSeals
from webhook_guard.replies import Reply

if TYPE_CHECKING:
    from webhook_guard.providers.base import Provider

P = TypeVar("P", bound="Provider")


def verify(
    self: "Provider",
    body: bytes,
    headers: AnyHeaders,
    *,
    url: str | None = None,
    method: str = "POST",
    now: float | datetime | None = None,
    params: Mapping[str, str] = EMPTY,
) -> list[Event]:
    """Return the events of an authentic request, and none for a handshake. Raise `Rejected` for any other.

    body, headers: the raw bytes, and the headers as a mapping or as pairs.
    url, method: as the vendor requested them. The URL is needed only where it is signed.
    now: the time to check the signed one against.
    params: the path's parameters, for a key lookup.
    """
    received = _examine_alone(self, self.request(body, headers, url, method, now, params))
    return [] if isinstance(received, Reply) else [event for event in received if _is_admitted(self, event)]


def handshake(
    self: "Provider",
    body: bytes,
    headers: AnyHeaders,
    *,
    url: str | None = None,
    method: str = "POST",
    now: float | datetime | None = None,
    params: Mapping[str, str] = EMPTY,
) -> Reply | None:
    """Return the reply to a vendor's check of the endpoint, or None for a delivery. Otherwise it is as `verify`."""
    received = _examine_alone(self, self.request(body, headers, url, method, now, params))
    return received if isinstance(received, Reply) else None


def explain(
    self: "Provider",
    body: bytes,
    headers: AnyHeaders,
    *,
    url: str | None = None,
    method: str = "POST",
    now: float | datetime | None = None,
    params: Mapping[str, str] = EMPTY,
) -> str:
    """Say why `verify` refuses these arguments, as far as that can be proved. Never show it to the caller."""
    from webhook_guard.providers.explaining import explain

    return explain(self, self.request(body, headers, url, method, now, params))


def sign(
    self: "Provider",
    payload: Any,
    *,
    type: str | None = None,
    id: str | None = None,
    url: str | None = None,
    now: float | datetime | None = None,
    private_key: Any = None,
) -> SignedRequest:
    """Make a request as the vendor would send it.

    payload: data, or a list for a batch. Bytes and text are the body as they are.
    type, id: put where the vendor has them.
    url, now: where and when the request is sent.
    private_key: the key to sign with, or a list of keys that all sign. By default it is the provider's secret.
    """
    if private_key is not None:
        materials = private_key if isinstance(private_key, list | tuple) else [private_key]
        keys = [self.load_signing_key(material) for material in materials]
    elif self.signing_key:
        keys = [self.signing_key]
    elif self.keyring.fixed:
        keys = [self.keyring.fixed[0]]
    else:
        raise ConfigError("this provider has no fixed key to sign with: pass private_key=")
    signed = self.sign_with(keys, payload, type, id, url, unix_time(now))
    return signed._replace(headers={**self.sample_headers, **signed.headers})


def with_throwaway_key(self: P) -> P:
    """Return a copy that trusts only a fresh key, and signs with it. This provider is unchanged."""
    private, public = self.algorithm.generate()
    other = copy.copy(self)
    other.keyring = Keyring(public, other.load_key)
    other.signing_key = other.load_signing_key(private)
    other.seals = RecentSeals()
    return other


def request(
    self: "Provider",
    body: bytes,
    headers: AnyHeaders,
    url: str | None,
    method: str,
    now: float | datetime | None,
    params: Mapping[str, str],
) -> Request:
    """Make a request from the arguments of `verify`."""
    if url is None and self.signs_url:
        raise ConfigError(f"{self.name} signs the URL: pass url=")
    return Request.of(body, headers, url, method, now, self.max_body_size, params)


def _examine_alone(self: "Provider", request: Request) -> list[Event] | Reply:
    received = self.examine(request, self.keyring.fixed or self.keyring.get(request.params))
    if request.is_authentic and (seal := self.seal(request)):
        self.seals.check(seal, request.fingerprint())
    return received


def _is_admitted(self: "Provider", event: Event) -> bool:
    try:
        self.admit(event)
    except (Discard, ConfigError) as reason:
        logger.warning("an authentic %s event was left out: %s", self.name, reason)
        return False
    return True
