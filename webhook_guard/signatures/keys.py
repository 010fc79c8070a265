"""Reading keys as people paste them. No error here repeats the key."""

import json
import re
from collections.abc import Mapping
from typing import Any

from webhook_guard.errors import ConfigError
from webhook_guard.signatures.encodings import BASE64URL

_PEM = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----([^-]*)-----END")
# What pasting leaves around a value.
STRAY = "\ufeff \t\r\n\xa0"
_QUOTED = re.compile(r"""[\ufeff\s]*+\\?["'`“”„«‘’].*["'`“”»‘’][\ufeff\s]*""", re.DOTALL)  # noqa: RUF001
_PRIVATE = "this is a private key; a receiver needs the public one"


def clean(material: Any) -> str:
    """Return key text without the whitespace and byte-order mark that pasting and key files add."""
    if hasattr(material, "get_secret_value"):  # pydantic's SecretStr
        material = material.get_secret_value()
    if isinstance(material, bytes):
        material = material.decode("utf-8", "surrogateescape")
    if not isinstance(material, str):
        raise ConfigError(f"a secret or key must be text or bytes, not {type(material).__name__}; is its variable set?")
    text = material.strip(STRAY)
    if not text.strip():
        raise ConfigError("a secret or key is blank")
    return text


def refuse_quoted(material: Any, setting: str = "the secret") -> None:
    """Raise `ConfigError` for text in quotation marks, which some readers of env files leave on a value.

    They may be part of a secret, so they are not dropped. Bytes pass, and are the way to give such a secret.
    """
    text = material.get_secret_value() if hasattr(material, "get_secret_value") else material
    if isinstance(text, str) and _QUOTED.fullmatch(text):
        raise ConfigError(
            f"{setting} has quotation marks round it, perhaps from an env file: remove them "
            "(a secret that really has them can be given as bytes)"
        )


def credential(material: Any, setting: str) -> str:
    """Return the clean text of a setting that goes to a vendor, or is compared with what the vendor sends."""
    refuse_quoted(material, setting)
    return clean(material)


def secret_bytes(material: Any) -> bytes:
    """Return a shared secret as the bytes that key the HMAC or the cipher."""
    refuse_quoted(material)
    if isinstance(material, bytes) and not material.decode("utf-8", "surrogateescape").strip(STRAY).isprintable():
        return material  # Random bytes may well end in 0x20.
    try:
        return clean(material).encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise ConfigError("a secret is not valid text") from None


def load_public_key(material: Any) -> Any:
    """Return a `cryptography` public key from PEM, DER, a certificate, raw hex or base64, or a JWK."""
    if hasattr(material, "private_bytes"):
        raise ConfigError(_PRIVATE)
    if hasattr(material, "public_bytes"):
        return material.public_key() if hasattr(material, "public_key") else material
    try:
        if isinstance(material, Mapping):
            return _from_jwk(material)
        if _is_binary(material):
            return _public_from_bytes(material)
        text = clean(material).strip("\"'")  # Unlike a secret, a public key cannot have them.
        if "PRIVATE KEY" in text or text.startswith("whsk_"):
            raise ConfigError(_PRIVATE)
        return _from_jwk(json.loads(text)) if text.startswith("{") else _public_from_bytes(_unwrap(text))
    except ConfigError:
        raise
    except Exception:  # Damaged DER raises several kinds of error, with no common base.
        raise ConfigError(
            "not a public key: expected PEM, a certificate, base64 DER, raw hex or base64, or JWK"
        ) from None


def load_private_key(material: Any) -> Any:
    """Return a `cryptography` private key from unencrypted PEM, DER or a raw Ed25519 seed."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_der_private_key

    if hasattr(material, "private_bytes"):
        return material
    try:
        raw = material if _is_binary(material) else _unwrap(clean(material))
        if len(raw) in (32, 64):  # Svix follows the seed with the public key.
            return Ed25519PrivateKey.from_private_bytes(raw[:32])
        return load_der_private_key(raw, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ConfigError("not a private key: expected unencrypted PEM, base64 DER or a raw Ed25519 seed") from None


def _is_binary(material: Any) -> bool:
    return isinstance(material, bytes) and not material.removeprefix(b"\xef\xbb\xbf").isascii()


def _unwrap(text: str) -> bytes:
    text = text.replace("\\n", "").replace("\\r", "").strip("\"'")
    blocks = [content for label, content in _PEM.findall(text) if label != "EC PARAMETERS"]
    text = "".join((blocks[0] if blocks else text).split()).removeprefix("whpk_").removeprefix("whsk_")
    raw = bytes.fromhex(text) if re.fullmatch("([0-9a-fA-F]{2})+", text) else BASE64URL.decode(text)
    # A PEM file is often put in base64 once more, to fit in an environment variable.
    return _unwrap(raw.decode()) if raw.startswith(b"-----BEGIN") else raw


def _public_from_bytes(raw: bytes) -> Any:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519

    if len(raw) == 32:
        return ed25519.Ed25519PublicKey.from_public_bytes(raw)
    if curve := {33: ec.SECP256R1(), 65: ec.SECP256R1(), 49: ec.SECP384R1(), 97: ec.SECP384R1()}.get(len(raw)):
        return ec.EllipticCurvePublicKey.from_encoded_point(curve, raw)
    try:
        return serialization.load_der_public_key(raw)
    except (ValueError, UnsupportedAlgorithm):
        from cryptography import x509

    try:
        return x509.load_der_x509_certificate(raw).public_key()
    except ValueError:
        serialization.load_der_private_key(raw, None)  # This raises unless it is a private key.
        raise ConfigError(_PRIVATE) from None


def _from_jwk(jwk: Mapping[str, Any]) -> Any:
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

    def number(name: str) -> int:
        return int.from_bytes(BASE64URL.decode(str(jwk[name])))

    if "d" in jwk:
        raise ConfigError(_PRIVATE)
    if jwk["kty"] == "RSA":
        return rsa.RSAPublicNumbers(number("e"), number("n")).public_key()
    if jwk["crv"] == "Ed25519":
        return ed25519.Ed25519PublicKey.from_public_bytes(BASE64URL.decode(str(jwk["x"])))
    curves = {"P-256": ec.SECP256R1(), "P-384": ec.SECP384R1(), "P-521": ec.SECP521R1(), "secp256k1": ec.SECP256K1()}
    return ec.EllipticCurvePublicNumbers(number("x"), number("y"), curves[jwk["crv"]]).public_key()
