"""Encrypting subscriptions' secrets, URLs and headers at rest."""

import os
from collections.abc import Sequence
from hashlib import sha256

from cryptography.exceptions import InvalidTag

from webhook_guard.errors import ConfigError
from webhook_guard.signatures import BASE64
from webhook_guard.signatures.keys import refuse_quoted, secret_bytes

_SHORTEST_KEY = 32
_NONCE = 12


class Vault:
    """AES-256-GCM. The first key encrypts and any may decrypt. A secret opens only for the owner it was sealed for."""

    def __init__(self, keys: str | bytes | Sequence[str | bytes] | None) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        if keys is None:
            keys = os.environ.get("WEBHOOK_GUARD_ENCRYPTION_KEY", "")
        if isinstance(keys, str):
            # Split first, a quoted list would give keys with one mark each, which would pass for other keys.
            refuse_quoted(keys, "encryption_key (or WEBHOOK_GUARD_ENCRYPTION_KEY)")
            keys = [key for key in keys.split(",") if key.strip()]
        materials = [secret_bytes(key) for key in (keys if isinstance(keys, list | tuple) else [keys])]
        if not materials or any(len(material) < _SHORTEST_KEY for material in materials):
            raise ConfigError(
                f"encryption_key (or WEBHOOK_GUARD_ENCRYPTION_KEY) must be at least {_SHORTEST_KEY} random characters, "
                "and a comma separates keys; `webhook-guard keygen encryption` makes one"
            )
        self._ciphers = [AESGCM(sha256(b"webhook_guard vault " + material).digest()) for material in materials]

    def seal(self, secret: str, owner: str) -> str:
        """Encrypt `secret` so that it opens only for `owner`."""
        nonce = os.urandom(_NONCE)
        return BASE64.encode(nonce + self._ciphers[0].encrypt(nonce, secret.encode(), owner.encode()))

    def open(self, sealed: str, owner: str) -> str:
        """Decrypt what `seal` made, or raise `ConfigError` if no key fits."""
        raw = BASE64.decode(sealed)
        for cipher in self._ciphers:
            try:
                return cipher.decrypt(raw[:_NONCE], raw[_NONCE:], owner.encode()).decode()
            except InvalidTag:
                continue
        raise ConfigError(f"no encryption key opens the secret of {owner}; list the old key after the new one")
