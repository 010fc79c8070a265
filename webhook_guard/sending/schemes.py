"""The signature schemes that a subscription can have, and their secrets. The providers that verify them also sign."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias

from webhook_guard.errors import ConfigError, Rejected
from webhook_guard.log import printable
from webhook_guard.providers import HMAC, Provider, SignedRequest, StandardWebhooks
from webhook_guard.providers.sources import planted
from webhook_guard.sending.http.redaction import is_credential
from webhook_guard.sending.settings import check_text
from webhook_guard.signatures import BASE64, Eddsa, Key

STANDARD, ED25519, PLAIN_HMAC = "standard", "ed25519", "hmac"
MIN_SECRET_LENGTH, MAX_SECRET_LENGTH = 8, 1024
MAX_LIVE_SECRETS = 4


class Signer:
    """Signs one subscription's deliveries.

    provider: describes the signature.
    keys: the keys that sign, newest first.
    """

    def __init__(self, provider: Provider, keys: Sequence[Key]) -> None:
        self._provider = provider
        self._keys = keys

    def sign(self, body: bytes, id: str, type: str, url: str, now: float) -> SignedRequest:
        """Return the request to post. A scheme may change the body or the URL, so post the ones that it holds."""
        provider = self._provider
        if isinstance(provider.timestamp, str):  # The signed time is in the body, and each attempt needs its own.
            document = json.loads(body)
            if not isinstance(document, dict):
                raise ConfigError("this scheme keeps its time in the body, which must be a JSON object")
            body = provider.serialise(planted(document, provider.timestamp, provider.time_format.format(now)), {})
        signed = provider.sign_with(self._keys, body, type, id, url, now)
        if "webhook-id" not in map(str.lower, signed.headers):
            signed.headers["webhook-id"] = id
        return signed


class PlainHmacSigner(Signer):
    """Signs `X-Signature` with the oldest key, and during a rotation `X-Signature-Next` with the newest."""

    def __init__(self, provider: Provider, keys: Sequence[Key]) -> None:
        super().__init__(provider, keys[-1:])
        self._next = Signer(provider, keys[:1]) if len(keys) > 1 else None

    def sign(self, body: bytes, id: str, type: str, url: str, now: float) -> SignedRequest:
        signed = super().sign(body, id, type, url, now)
        if self._next:
            signed.headers["X-Signature-Next"] = self._next.sign(body, id, type, url, now).headers["X-Signature"]
        return signed


class Ed25519Signer(Signer):
    """Signs the Standard Webhooks specification's v1a, and the v2a that its Python library verifies."""

    def __init__(self, public_key: str, subscription_id: str, keys: Sequence[Key]) -> None:
        super().__init__(StandardWebhooks(public_key), keys)
        self._v2a = Signer(StandardWebhooks(public_key, endpoint_id=subscription_id), keys)

    def sign(self, body: bytes, id: str, type: str, url: str, now: float) -> SignedRequest:
        signed, v2a = super().sign(body, id, type, url, now), self._v2a.sign(body, id, type, url, now)
        signed.headers["webhook-signature"] += " " + v2a.headers["webhook-signature"]
        return signed


# Makes the provider that a subscriber with this secret verifies with.
Factory: TypeAlias = Callable[[str], Provider]

_SPELLINGS = {"standard_webhooks": STANDARD, "standardwebhooks": STANDARD, "x_signature": PLAIN_HMAC}
_STANDARD_SECRET = re.compile(r"(whsec_)?[A-Za-z0-9+/]{22,}={0,2}")
_SAMPLE_ID, _SAMPLE_TIME = "msg_sample", 1_800_000_000.0


class _Scheme:
    """A scheme in which the sender and the subscriber share a secret.

    name: what subscriptions call it.
    factory: makes its provider from a secret.
    """

    def __init__(self, name: str, factory: Factory) -> None:
        self.name = name
        self._factory = factory

    def new_secret(self) -> str:
        return os.urandom(32).hex()  # Also valid base64, so that it suits a provider that decodes its secret.

    def check_secret(self, secret: str) -> str:
        self._provider(secret)
        return secret

    def subscribers_key(self, secret: str) -> str:
        return secret

    def signer(self, subscription_id: str, secrets: Sequence[str]) -> Signer:
        # Where there is no room for all, the oldest signs, so a receiver who knows nothing of a rotation keeps working.
        signing = secrets if len(secrets) <= self.capacity else secrets[-1:]
        return Signer(self._provider(signing[0]), self._keys(signing))

    @cached_property
    def capacity(self) -> int:
        """How many secrets can sign one request. Providers do not declare this, so it is found by trying."""
        for count in range(MAX_LIVE_SECRETS, 1, -1):
            secrets = [self.new_secret() for _ in range(count)]
            signer = Signer(self._provider(self.subscribers_key(secrets[0])), self._keys(secrets))
            with suppress(ConfigError):
                if all(self._verifies(secret, signer) for secret in secrets):
                    return count
        return 1

    @cached_property
    def header_names(self) -> frozenset[str]:
        signer = self.signer("sub_sample", [self.new_secret(), self.new_secret()])
        return frozenset(name.lower() for name in _sample(signer).headers)

    @cached_property
    def public_headers(self) -> frozenset[str]:
        one, other = (_sample(self.signer("sub_sample", [self.new_secret()])).headers for _ in range(2))
        alike = one.items() & other.items()  # Whatever changes with the secret is a signature.
        return frozenset(name for name, value in alike if value == _SAMPLE_ID or not is_credential(name))

    def check_signs(self) -> None:
        """Raise `ConfigError` unless a subscriber could verify what this scheme signs."""
        problem = (
            f"schemes[{self.name!r}] must make a provider that signs and verifies with the shared secret it is given"
        )
        secret = self.new_secret()
        try:
            self._factory(secret)  # This secret is a throwaway, so the factory's own error can be shown.
            works = self._verifies(secret, self.signer("sub_sample", [secret]))
        except Exception as error:
            raise ConfigError(f"{problem}: {error}") from error
        if not works:
            raise ConfigError(problem)

    def _provider(self, secret: str) -> Provider:
        try:
            return self._factory(secret)
        except Exception:  # The error may quote the secret.
            raise ConfigError(
                f"the {self.name!r} scheme cannot use this secret; was it copied whole, and without quotation marks?"
            ) from None

    def _keys(self, secrets: Sequence[str]) -> list[Key]:
        # Each comes from a provider of its own, since a factory may derive the key from the secret.
        return [self._provider(secret).keyring.get({})[0] for secret in secrets]

    def _verifies(self, secret: str, signer: Signer) -> bool:
        body, headers, url = _sample(signer)
        try:
            self._provider(self.subscribers_key(secret)).verify(body, headers, url=url, now=_SAMPLE_TIME)
        except Rejected:
            return False
        return True


class _PlainHmac(_Scheme):
    """A hex HMAC of the body in `X-Signature`."""

    def signer(self, subscription_id: str, secrets: Sequence[str]) -> Signer:
        return PlainHmacSigner(self._provider(secrets[0]), self._keys(secrets))


class _Standard(_Scheme):
    """Standard Webhooks with a shared secret."""

    def new_secret(self) -> str:
        return "whsec_" + BASE64.encode(os.urandom(32))

    def check_secret(self, secret: str) -> str:
        if not _STANDARD_SECRET.fullmatch(secret):
            raise ConfigError(f"a secret for the {self.name!r} scheme is whsec_ and then at least 16 bytes in base64")
        return super().check_secret(secret)


class _Ed25519(_Scheme):
    """Standard Webhooks with a key pair. The secret is the private key."""

    def new_secret(self) -> str:
        return "whsk_" + BASE64.encode(os.urandom(32))

    def check_secret(self, secret: str) -> str:
        if secret.startswith("whsk_"):  # Without the prefix, a public key looks just like a private one.
            with suppress(ConfigError):
                self._keys([secret])
                return secret
        raise ConfigError(f"a secret for the {self.name!r} scheme is the private key: whsk_ and then base64")

    def subscribers_key(self, secret: str) -> str:
        return "whpk_" + BASE64.encode(Eddsa().signing_key(secret).key.public_key().public_bytes_raw())

    def signer(self, subscription_id: str, secrets: Sequence[str]) -> Signer:
        return Ed25519Signer(self.subscribers_key(secrets[0]), subscription_id, self._keys(secrets))

    def _keys(self, secrets: Sequence[str]) -> list[Key]:
        return [Eddsa().signing_key(secret) for secret in secrets]


_BUILT_IN = (_Standard(STANDARD, StandardWebhooks), _Ed25519(ED25519, StandardWebhooks), _PlainHmac(PLAIN_HMAC, HMAC))


class Schemes:
    """The signature schemes that one sender knows. Each method raises `ConfigError` for a scheme that it does not.

    extra: further schemes by name. Each is a function from a secret to the provider that verifies with it.
    """

    def __init__(self, extra: Mapping[str, Factory] | None = None) -> None:
        self._schemes: dict[str, _Scheme] = {scheme.name: scheme for scheme in _BUILT_IN}
        if not isinstance(extra, Mapping | None):
            raise ConfigError("schemes must map names to functions, as in {'old': lambda secret: HMAC(secret)}")
        for given, factory in (extra or {}).items():
            name = check_text(given, "a scheme's name", 1, 64)
            if _normalised(name) in self._schemes:
                raise ConfigError(f"there is already a scheme called {name!r}")
            scheme = self._schemes[_normalised(name)] = _Scheme(name, factory)
            scheme.check_signs()

    def check(self, name: object) -> str:
        """Return the name to store for a scheme. Case, and hyphens for underscores, do not matter."""
        return self._find(name).name

    def new_secret(self, scheme: str) -> str:
        """Return a fresh secret for the sender to sign with."""
        return self._find(scheme).new_secret()

    def check_secret(self, scheme: str, secret: Any) -> str:
        """Return a customer's existing secret without the space around it, or raise an error that does not quote it."""
        return self._find(scheme).check_secret(check_text(secret, "a secret", MIN_SECRET_LENGTH, MAX_SECRET_LENGTH))

    def subscribers_key(self, scheme: str, secret: str) -> str:
        """Return what the subscriber verifies with: the same secret, or for Ed25519 the public key."""
        return self._find(scheme).subscribers_key(secret)

    def is_single(self, scheme: str) -> bool:
        """Say whether a request lacks room for several signatures, so that at most two secrets may be live."""
        return self._find(scheme).capacity < MAX_LIVE_SECRETS

    def header_names(self, scheme: str) -> frozenset[str]:
        """Return the names, in lower case, of the headers that the scheme sets, during a rotation too."""
        return self._find(scheme).header_names

    def public_headers(self, scheme: str) -> frozenset[str]:
        """Return the names, as the scheme spells them, of those of its headers whose values may be logged."""
        return self._find(scheme).public_headers

    def signer(self, scheme: str, subscription_id: str, secrets: Sequence[str]) -> Signer:
        """Return a subscription's signer, which is worth keeping. `secrets` are the live ones, newest first."""
        return self._find(scheme).signer(subscription_id, secrets)

    def _find(self, name: object) -> _Scheme:
        if isinstance(name, str) and (scheme := self._schemes.get(_normalised(name))):
            return scheme
        known = ", ".join(repr(scheme.name) for scheme in self._schemes.values())
        shown = f"'{printable(name, 64)}'" if isinstance(name, str) else type(name).__name__
        raise ConfigError(f"scheme must be one of {known}, not {shown}")


def _sample(signer: Signer) -> SignedRequest:
    body = b'{"id":"msg_sample","type":"sample.sent","data":{}}'
    return signer.sign(body, _SAMPLE_ID, "sample.sent", "https://example.com/hooks", _SAMPLE_TIME)


def _normalised(name: str) -> str:
    name = name.strip().lower().replace("-", "_")
    return _SPELLINGS.get(name, name)
