"""The signature algorithms. An algorithm turns key material into a `Key`, which signs or verifies.

The asymmetric modules of `cryptography` are imported on use: most apps need only HMAC.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from hmac import compare_digest
from typing import Any, Protocol, TypeAlias

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, hmac

from webhook_guard.errors import ConfigError, Rejected
from webhook_guard.signatures import keys

# The signed bytes in pieces, so that a large body is not copied to put a timestamp before it.
Signable: TypeAlias = Sequence[bytes]

HASHES: dict[str, Callable[[], hashes.HashAlgorithm]] = {
    "sha1": hashes.SHA1,
    "sha256": hashes.SHA256,
    "sha384": hashes.SHA384,
    "sha512": hashes.SHA512,
}
MAX_PUBLIC_KEY_SIGNATURES = 8


class Key(Protocol):
    """A loaded secret or key, ready to verify or to sign."""

    def matches(self, message: Signable, signatures: Sequence[bytes]) -> bool:
        """Say whether this key made any of the signatures of the message."""

    def sign(self, message: Signable) -> bytes:
        """Return the message's signature."""


class Algorithm(Protocol):
    """A way to sign, which turns the key material that users give into keys."""

    name: str

    def verifying_key(self, material: Any) -> Key:
        """Load a secret or a public key, or raise `ConfigError`."""

    def signing_key(self, material: Any) -> Key:
        """Load a secret or a private key, or raise `ConfigError`."""

    def generate(self) -> tuple[Any, Any]:
        """Return fresh material for `signing_key` and for `verifying_key`."""


class SecretKey:
    """An HMAC key, set up once and copied for each message. `given` is the secret before any decoding."""

    __slots__ = ("_keyed", "given", "secret")

    def __init__(self, secret: bytes, hash: str = "sha256", given: bytes = b"") -> None:
        if not secret:
            raise ConfigError("a secret is blank")
        self.secret = secret
        self.given = given or secret
        self._keyed = hmac.HMAC(secret, HASHES[hash]())

    def sign(self, message: Signable) -> bytes:
        """Return the message's HMAC."""
        mac = self._keyed.copy()
        for piece in message:
            mac.update(piece)
        return mac.finalize()

    def matches(self, message: Signable, signatures: Sequence[bytes]) -> bool:
        """Say whether any of the signatures is the message's HMAC, comparing in constant time."""
        expected = self.sign(message)
        for signature in signatures:  # noqa: SIM110 (a generator costs more than the comparison)
            if compare_digest(expected, signature):
                return True
        return False


class Hmac:
    """HMAC with a shared secret.

    hash: "sha1", "sha256", "sha384" or "sha512".
    decode: turns the secret into the real key, for a vendor whose secrets are hex or base64.
    """

    def __init__(self, hash: str = "sha256", decode: Callable[[str], bytes] | None = None) -> None:
        self.hash = _hash_name(hash)
        self.decode = decode
        self.name = f"HMAC-{self.hash.upper()}"

    def verifying_key(self, material: Any) -> SecretKey:
        """Load a secret, or raise `ConfigError`."""
        secret = keys.secret_bytes(material)
        if secret == b"whsec_":
            raise ConfigError("a secret holds only its prefix")
        if secret.startswith(b"-----BEGIN"):
            raise ConfigError("this scheme takes a shared secret, not a PEM key")
        try:
            return SecretKey(self.decode(secret.decode()) if self.decode else secret, self.hash, secret)
        except ValueError:
            raise ConfigError("the secret does not decode as this vendor's secrets do; was it copied whole?") from None

    signing_key = verifying_key

    def generate(self) -> tuple[Any, Any]:
        """Return a fresh secret twice, for signing and for verifying."""
        secret = os.urandom(32).hex()  # Also valid base64, so that it suits any `decode`.
        return secret, secret


class AsymmetricKey:
    """A public or private key with its algorithm's settings. `key` is the `cryptography` object."""

    __slots__ = ("_options", "_readable", "key")

    def __init__(self, key: Any, options: tuple[Any, ...], readable: Callable[[Any, bytes], bytes | None]) -> None:
        self.key = key
        self._options = options
        self._readable = readable

    def sign(self, message: Signable) -> bytes:
        """Return the message's signature. Only a private key can do this."""
        if not hasattr(self.key, "sign"):
            raise ConfigError("this scheme signs with a private key: pass private_key=")
        return self.key.sign(b"".join(message), *self._options)  # type: ignore[no-any-return]

    def matches(self, message: Signable, signatures: Sequence[bytes]) -> bool:
        """Say whether any of the signatures is good. Each is costly to check, so too many are refused."""
        candidates = [readable for signature in signatures if (readable := self._readable(self.key, signature))]
        if len(candidates) > MAX_PUBLIC_KEY_SIGNATURES:
            raise Rejected("malformed_signature", f"more than {MAX_PUBLIC_KEY_SIGNATURES} signatures")
        signed = b"".join(message)
        for signature in candidates:
            try:
                self.key.verify(signature, signed, *self._options)
            except InvalidSignature:
                continue
            return True
        return False


class Asymmetric(ABC):
    """What the public-key algorithms share."""

    name: str

    def verifying_key(self, material: Any) -> AsymmetricKey:
        """Load a public key, or raise `ConfigError`."""
        key = keys.load_public_key(material)
        self._check(key)
        return AsymmetricKey(key, self._options(signing=False), self._readable)

    def signing_key(self, material: Any) -> AsymmetricKey:
        """Load a private key, or raise `ConfigError`."""
        key = keys.load_private_key(material)
        self._check(key.public_key())
        return AsymmetricKey(key, self._options(signing=True), self._readable)

    def generate(self) -> tuple[Any, Any]:
        """Return a fresh private key and its public key."""
        private = self._generate()
        return private, private.public_key()

    def _require(self, key: Any, kind: type) -> None:
        if not isinstance(key, kind):
            raise ConfigError(f"{self.name} cannot use a key of type {type(key).__name__}")

    def _readable(self, key: Any, signature: bytes) -> bytes | None:
        """Return the signature as `cryptography` takes it, or None if it cannot be this key's."""
        return signature

    def _options(self, signing: bool) -> tuple[Any, ...]:
        return ()

    @abstractmethod
    def _check(self, public_key: Any) -> None: ...

    @abstractmethod
    def _generate(self) -> Any: ...


class Eddsa(Asymmetric):
    """Ed25519 signatures."""

    name = "Ed25519"

    def _check(self, public_key: Any) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        self._require(public_key, Ed25519PublicKey)
        # A placeholder of zeros is a point of small order, for which anyone can make signatures.
        if not any(public_key.public_bytes_raw()[1:31]):
            raise ConfigError("this Ed25519 key is a placeholder that would accept forged signatures")

    def _readable(self, key: Any, signature: bytes) -> bytes | None:
        return signature if len(signature) == 64 else None

    def _generate(self) -> Any:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        return Ed25519PrivateKey.generate()


class Rsa(Asymmetric):
    """RSA signatures, with a key of at least 2048 bits.

    hash: "sha1", "sha256", "sha384" or "sha512".
    padding: "pkcs1v15" or "pss".
    """

    def __init__(self, hash: str = "sha256", padding: str = "pkcs1v15") -> None:
        self.hash = _hash_name(hash)
        self.padding = str(padding).lower()
        if self.padding not in ("pkcs1v15", "pss"):
            raise ConfigError(f"padding must be 'pkcs1v15' or 'pss', not {padding!r}")
        family = "RSA-PSS" if self.padding == "pss" else "RSA"
        self.name = f"{family}-{self.hash.upper()}"

    def _check(self, public_key: Any) -> None:
        from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

        self._require(public_key, RSAPublicKey)
        if public_key.key_size < 2048:
            raise ConfigError(f"an RSA key needs at least 2048 bits; this one has {public_key.key_size}")

    def _options(self, signing: bool) -> tuple[Any, ...]:
        from cryptography.hazmat.primitives.asymmetric.padding import MGF1, PSS, PKCS1v15

        digest = HASHES[self.hash]()
        if self.padding == "pss":
            return PSS(MGF1(digest), PSS.DIGEST_LENGTH if signing else PSS.AUTO), digest
        return PKCS1v15(), digest

    def _generate(self) -> Any:
        from cryptography.hazmat.primitives.asymmetric import rsa

        return rsa.generate_private_key(65537, 2048)


class Ecdsa(Asymmetric):
    """ECDSA with the named hash. It signs in DER, and also verifies the fixed-width `r + s` of WebCrypto and JOSE."""

    def __init__(self, hash: str = "sha256") -> None:
        self.hash = _hash_name(hash)
        self.name = f"ECDSA-{self.hash.upper()}"

    def _check(self, public_key: Any) -> None:
        from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

        self._require(public_key, EllipticCurvePublicKey)

    def _options(self, signing: bool) -> tuple[Any, ...]:
        from cryptography.hazmat.primitives.asymmetric import ec

        return (ec.ECDSA(HASHES[self.hash]()),)

    def _readable(self, key: Any, signature: bytes) -> bytes | None:
        width = (key.key_size + 7) // 8
        if len(signature) != 2 * width:
            return signature
        from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

        return encode_dss_signature(int.from_bytes(signature[:width]), int.from_bytes(signature[width:]))

    def _generate(self) -> Any:
        from cryptography.hazmat.primitives.asymmetric import ec

        return ec.generate_private_key(ec.SECP256R1())


def _hash_name(hash: str) -> str:
    name = str(hash).lower().replace("-", "")
    if name not in HASHES:
        raise ConfigError(f"hash must be one of {', '.join(HASHES)}, not {hash!r}")
    return name
