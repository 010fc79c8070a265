"""The cipher and the keys with which a guard or a sender encrypts what it stores."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import copy
from hashlib import sha256
from typing import TypeAlias

from cryptography.exceptions import InvalidTag

from webhook_guard.errors import ConfigError
from webhook_guard.signatures import BASE64
from webhook_guard.signatures.keys import refuse_quoted, secret_bytes

# One key, or while it is being changed several, newest first.
EncryptionKeys: TypeAlias = str | bytes | Sequence[str | bytes]

_SHORTEST_KEY = 32
NONCE_SIZE = 12


class Vault:
    """AES-256-GCM. The first key encrypts and any may decrypt. Data opens only for the owner it was sealed for.

    `ids` tell the keys apart, and say nothing else of them.
    """

    def __init__(self, keys: EncryptionKeys | None) -> None:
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
        self.ids = [sha256(b"webhook_guard key id " + material).hexdigest()[:8] for material in materials]

    def without(self, ids: Collection[str]) -> "Vault | None":
        """Return the vault without some keys, or None if none is left."""
        kept = copy(self)
        kept.ids = [id for id in self.ids if id not in ids]
        kept._ciphers = [cipher for id, cipher in zip(self.ids, self._ciphers, strict=True) if id not in ids]
        return kept if kept.ids else None

    def encrypt(self, data: bytes, owner: str) -> bytes:
        """Encrypt `data` so that it opens only for `owner`. The result starts with its nonce."""
        nonce = os.urandom(NONCE_SIZE)
        return nonce + self._ciphers[0].encrypt(nonce, data, owner.encode())

    def decrypt(self, raw: bytes, owner: str) -> bytes | None:
        """Undo `encrypt`, or return None if no key fits."""
        for cipher in self._ciphers:
            with suppress(InvalidTag, ValueError):
                return cipher.decrypt(raw[:NONCE_SIZE], memoryview(raw)[NONCE_SIZE:], owner.encode())
        return None

    def seal(self, secret: str, owner: str) -> str:
        """Do as `encrypt`, from text to text."""
        return BASE64.encode(self.encrypt(secret.encode(), owner))

    def open(self, sealed: str, owner: str) -> str:
        """Undo `seal`, or raise `ConfigError` if no key fits."""
        if (secret := self.decrypt(BASE64.decode(sealed), owner)) is None:
            raise ConfigError(f"no encryption key opens the secret of {owner}; list the old key after the new one")
        return secret.decode()
