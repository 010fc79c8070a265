"""How deliveries are signed: by the same providers that verify them."""

import os
from collections.abc import Sequence

from webhook_guard.errors import ConfigError
from webhook_guard.providers import HMAC, Provider, StandardWebhooks
from webhook_guard.signatures import BASE64, Eddsa, Key
from webhook_guard.signatures.keys import load_private_key

STANDARD, ED25519, PLAIN_HMAC = "standard", "ed25519", "hmac"
_SPELLINGS = {"standard_webhooks": STANDARD, "standardwebhooks": STANDARD, "x_signature": PLAIN_HMAC}


def check_scheme(scheme: str) -> str:
    name = str(scheme).strip().lower().replace("-", "_")
    name = _SPELLINGS.get(name, name)
    if name not in (STANDARD, ED25519, PLAIN_HMAC):
        raise ConfigError(f"scheme must be {STANDARD!r}, {ED25519!r} or {PLAIN_HMAC!r}, not {scheme!r}")
    return name


def new_secret(scheme: str) -> str:
    """What the sender signs with."""
    if scheme == PLAIN_HMAC:
        return os.urandom(32).hex()
    return ("whsk_" if scheme == ED25519 else "whsec_") + BASE64.encode(os.urandom(32))


def subscribers_key(scheme: str, secret: str) -> str:
    """What the subscriber verifies with: the same secret, or for Ed25519 the public key."""
    if scheme != ED25519:
        return secret
    return "whpk_" + BASE64.encode(load_private_key(secret).public_key().public_bytes_raw())


class Signer:
    """`secrets` is newest first."""

    def __init__(self, scheme: str, subscription: str, secrets: Sequence[str]) -> None:
        self._is_plain = scheme == PLAIN_HMAC
        key = subscribers_key(scheme, secrets[0])
        self._providers: list[Provider] = [HMAC(key) if self._is_plain else StandardWebhooks(key)]
        if scheme == ED25519:  # The specification's v1a, and the v2a that its Python library verifies.
            self._providers.append(StandardWebhooks(key, endpoint_id=subscription))
        load = Eddsa().signing_key if scheme == ED25519 else self._providers[0].load_signing_key
        self._keys: list[Key] = [load(secret) for secret in secrets]

    def headers(self, body: bytes, id: str, now: float) -> dict[str, str]:
        keys = self._keys
        if self._is_plain:
            # Its receivers expect one signature in the header, so the old secret keeps it through the grace period.
            headers = self._sign(self._providers[0], keys[-1:], body, id, now)
            if len(keys) > 1:
                headers["X-Signature-Next"] = self._sign(self._providers[0], keys[:1], body, id, now)["X-Signature"]
            return headers | {"webhook-id": id}
        headers = self._sign(self._providers[0], keys, body, id, now)
        for provider in self._providers[1:]:
            headers["webhook-signature"] += " " + self._sign(provider, keys, body, id, now)["webhook-signature"]
        return headers

    @staticmethod
    def _sign(provider: Provider, keys: Sequence[Key], body: bytes, id: str, now: float) -> dict[str, str]:
        return provider.sign_with(keys, body, None, id, None, now).headers
