"""Schemes for senders that have no preset."""

from collections.abc import Mapping
from types import EllipsisType
from typing import Any, TypeVar

from webhook_guard.errors import ConfigError, Duration
from webhook_guard.providers.base import Provider
from webhook_guard.providers.sources import Source
from webhook_guard.signatures import SECONDS_OR_RFC3339, Algorithm, Ecdsa, Eddsa, Header, Hmac, Rsa, SignatureHeader
from webhook_guard.signatures.encodings import ENCODINGS
from webhook_guard.signatures.timestamps import TIME_FORMATS

T = TypeVar("T")


class _Generic(Provider):
    event_type: Source = ("type", "event")
    event_id: Source = "id"
    # An `id` that the user did not declare may name an order and not an event.
    dedupe: str | None = "id+body"
    json_only = False
    time_format = SECONDS_OR_RFC3339

    def __init__(
        self,
        key: Any,
        algorithm: Algorithm,
        header: str = "X-Signature",
        *,
        encoding: str = "base64",
        prefix: str = "",
        timestamp_header: str | None = None,
        timestamp_field: str | None = None,
        timestamp_format: str | None = None,
        signed: str | None = None,
        tolerance: Duration | EllipsisType | None = ...,
        event_type: Source = None,
        event_id: Source = None,
    ) -> None:
        if timestamp_header is not None and timestamp_field is not None:
            raise ConfigError("give timestamp_header or timestamp_field, not both")
        if timestamp_field is not None and not (isinstance(timestamp_field, str) and timestamp_field):
            raise ConfigError(f"timestamp_field must be a dotted JSON path, not {timestamp_field!r}")
        if not isinstance(prefix, str):
            raise ConfigError(f"prefix must be text, not {prefix!r}")
        self.algorithm = algorithm
        self.signature = SignatureHeader(header, encoding=_choose(ENCODINGS, encoding, "encoding"), prefix=prefix)
        self.timestamp = timestamp_field if timestamp_header is None else Header(timestamp_header)
        self.signed = signed if signed is not None else "{timestamp}.{body}" if timestamp_header else "{body}"
        self.tolerance = None if self.timestamp is None else 300
        if timestamp_format is not None:
            self.time_format = _choose(TIME_FORMATS, timestamp_format, "timestamp_format")
        super().__init__(key, tolerance=tolerance, event_type=event_type, event_id=event_id)


class HMAC(_Generic):
    """An HMAC in a header: by default a hex SHA-256 of the body in `X-Signature`."""

    name = "hmac"

    def __init__(
        self, secret: Any, header: str = "X-Signature", hash: str = "sha256", encoding: str = "hex", **options: Any
    ) -> None:
        super().__init__(secret, Hmac(hash), header, encoding=encoding, **options)


class Ed25519(_Generic):
    name = "ed25519"
    algorithm: Algorithm = Eddsa()

    def __init__(self, public_key: Any, header: str = "X-Signature", **options: Any) -> None:
        super().__init__(public_key, Eddsa(), header, **options)


class RSA(_Generic):
    name = "rsa"
    algorithm: Algorithm = Rsa()

    def __init__(self, public_key: Any, padding: str = "pkcs1v15", *, hash: str = "sha256", **options: Any) -> None:
        super().__init__(public_key, Rsa(hash, padding), **options)


class ECDSA(_Generic):
    name = "ecdsa"
    algorithm: Algorithm = Ecdsa()

    def __init__(self, public_key: Any, header: str = "X-Signature", *, hash: str = "sha256", **options: Any) -> None:
        super().__init__(public_key, Ecdsa(hash), header, **options)


def _choose(choices: Mapping[str, T], name: str, setting: str) -> T:
    if str(name).lower() not in choices:
        raise ConfigError(f"{setting} must be one of {', '.join(choices)}, not {name!r}")
    return choices[name.lower()]
