"""Schemes for senders that have no preset."""

from collections.abc import Mapping
from typing import Literal, TypeAlias, TypeVar, Unpack

from webhook_guard.errors import ConfigError
from webhook_guard.providers.base import Provider
from webhook_guard.providers.options import Keys, Options
from webhook_guard.providers.sources import Source
from webhook_guard.signatures import SECONDS_OR_RFC3339, Algorithm, Ecdsa, Eddsa, Header, Hmac, Rsa, SignatureHeader
from webhook_guard.signatures.encodings import ENCODINGS
from webhook_guard.signatures.timestamps import TIME_FORMATS

T = TypeVar("T")
HashName: TypeAlias = Literal["sha1", "sha256", "sha384", "sha512"]
EncodingName: TypeAlias = Literal["hex", "base64", "base64url"]


class _Layout(Options, total=False):
    """The settings that every generic scheme takes by keyword. `_Generic` explains them."""

    prefix: str
    timestamp_header: str | None
    timestamp_field: str | None
    timestamp_format: Literal["seconds", "milliseconds", "rfc3339"] | None
    signed: str | None


class _EncodedLayout(_Layout, total=False):
    """The same, for the schemes that also take their encoding by keyword."""

    encoding: EncodingName


class AnySender(Provider):
    """How the generic schemes read events, knowing nothing of their sender."""

    event_type: Source = ("type", "event")
    event_id: Source = "id"
    # An `id` that the user did not declare may name an order and not an event.
    dedupe: str | None = "id+body"
    json_only = False


class _Generic(AnySender):
    """A signature in one header, described by arguments and not by a subclass.

    header, prefix, encoding: where the signature is, the text before it, and how it is written.
    timestamp_header, timestamp_field: where the signed time is, if there is one: a header, or a path in the JSON.
    timestamp_format: how that time is written. By default it may be seconds or RFC 3339.
    signed: a template of the signed bytes, over {body}, {timestamp}, {id}, {url} and {method}.
    """

    time_format = SECONDS_OR_RFC3339

    def __init__(
        self,
        key: Keys,
        algorithm: Algorithm,
        header: str = "X-Signature",
        *,
        encoding: str = "base64",
        prefix: str = "",
        timestamp_header: str | None = None,
        timestamp_field: str | None = None,
        timestamp_format: str | None = None,
        signed: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        if timestamp_header is not None and timestamp_field is not None:
            raise ConfigError("give timestamp_header or timestamp_field, not both")
        if timestamp_field is not None and not (isinstance(timestamp_field, str) and timestamp_field):
            raise ConfigError(f"timestamp_field must be a dotted JSON path, not {timestamp_field!r}")
        if not isinstance(prefix, str):
            raise ConfigError(f"prefix must be text, not {prefix!r}")
        self.algorithm = algorithm
        self.signature = SignatureHeader(header, encoding=choose(ENCODINGS, encoding, "encoding"), prefix=prefix)
        self.timestamp = timestamp_field if timestamp_header is None else Header(timestamp_header)
        usual = "{timestamp}.{body}" if timestamp_header else "{body}"
        self.signed = usual if signed is None else signed
        self.tolerance = None if self.timestamp is None else 300
        if timestamp_format is not None:
            self.time_format = choose(TIME_FORMATS, timestamp_format, "timestamp_format")
        super().__init__(key, **options)


class HMAC(_Generic):
    """An HMAC in a header: by default a hex SHA-256 of the body in `X-Signature`."""

    name = "hmac"

    def __init__(
        self,
        secret: Keys,
        header: str = "X-Signature",
        hash: HashName = "sha256",
        encoding: EncodingName = "hex",
        **options: Unpack[_Layout],
    ) -> None:
        super().__init__(secret, Hmac(hash), header, encoding=encoding, **options)


class Ed25519(_Generic):
    """An Ed25519 signature in a header: by default of the body, in base64 in `X-Signature`."""

    name = "ed25519"
    algorithm: Algorithm = Eddsa()

    def __init__(self, public_key: Keys, header: str = "X-Signature", **options: Unpack[_EncodedLayout]) -> None:
        super().__init__(public_key, Eddsa(), header, **options)


class RSA(_Generic):
    """An RSA signature in a header: by default PKCS #1 v1.5 over a SHA-256 of the body, in base64 in `X-Signature`."""

    name = "rsa"
    algorithm: Algorithm = Rsa()

    def __init__(
        self,
        public_key: Keys,
        padding: Literal["pkcs1v15", "pss"] = "pkcs1v15",
        *,
        header: str = "X-Signature",
        hash: HashName = "sha256",
        **options: Unpack[_EncodedLayout],
    ) -> None:
        super().__init__(public_key, Rsa(hash, padding), header, **options)


class ECDSA(_Generic):
    """An ECDSA signature in a header: by default over a SHA-256 of the body, in base64 in `X-Signature`."""

    name = "ecdsa"
    algorithm: Algorithm = Ecdsa()

    def __init__(
        self,
        public_key: Keys,
        header: str = "X-Signature",
        *,
        hash: HashName = "sha256",
        **options: Unpack[_EncodedLayout],
    ) -> None:
        super().__init__(public_key, Ecdsa(hash), header, **options)


def choose(choices: Mapping[str, T], name: str, setting: str) -> T:
    """Return the choice with this name, in any case, or raise `ConfigError` about the setting."""
    if str(name).lower() not in choices:
        raise ConfigError(f"{setting} must be one of {', '.join(choices)}, not {name!r}")
    return choices[name.lower()]
