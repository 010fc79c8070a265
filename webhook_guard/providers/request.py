"""A request as a provider sees it, whichever protocol brought it."""

import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import parse_qsl

from msgspec import Struct

from webhook_guard.errors import ConfigError, Rejected
from webhook_guard.events import EMPTY
from webhook_guard.providers.content import charset_of, codings_of, inflate, is_compressed
from webhook_guard.providers.forms import check_unverified_form

DEFAULT_MAX_BODY_SIZE = 5 * 1024 * 1024

AnyHeaders: TypeAlias = Mapping[Any, Any] | Iterable[tuple[Any, Any]]


class SignedRequest(NamedTuple):
    """What `Provider.sign` makes. `url` is the one to post to, since a scheme may add to its query."""

    body: bytes
    headers: dict[str, str]
    url: str | None = None


class Request(Struct, gc=False):
    """One request on its way through a provider's steps.

    `headers` has lower-case names. `url` is the public URL with the query, if one is known. `limit` is the most bytes
    that the body may inflate to. `Provider.screen` fills in `signatures` and `timestamp`. `document` is the parsed
    body, and `is_authentic` becomes true once the signature has been checked.
    """

    body: bytes
    headers: dict[str, str]
    now: float
    method: str = "POST"
    url: str | None = None
    query: str = ""
    limit: int = DEFAULT_MAX_BODY_SIZE
    endpoint: str = ""
    params: Mapping[str, str] = EMPTY
    signatures: Sequence[bytes] = ()
    timestamp: str | None = None
    document: Any = None
    is_screened: bool = False
    is_parsed: bool = False
    is_authentic: bool = False
    _fingerprint: str = ""

    @classmethod
    def of(
        cls,
        body: bytes,
        headers: AnyHeaders,
        url: str | None,
        method: str,
        now: float | datetime | None,
        limit: int,
        params: Mapping[str, str],
    ) -> "Request":
        """Make a request from whatever types a user's framework has for its parts."""
        if not isinstance(body, bytes):
            if not isinstance(body, str | bytearray | memoryview):
                raise ConfigError(f"the signature covers the raw body: pass bytes, not {type(body).__name__}")
            body = body.encode() if isinstance(body, str) else bytes(body)
        query = url.partition("#")[0].partition("?")[2] if url else ""
        return cls(body, normalise_headers(headers), unix_time(now), method.upper(), url, query, limit, "", params)

    def __repr__(self) -> str:
        return f"<Request of {len(self.body)} bytes>"

    def fingerprint(self) -> str:
        """Return a hash of the body, taken once however many events it holds."""
        self._fingerprint = self._fingerprint or sha256(self.body).hexdigest()
        return self._fingerprint

    @property
    def is_fingerprinted(self) -> bool:
        """Whether anything has asked for the hash of the body."""
        return bool(self._fingerprint)

    def use_fingerprint(self, fingerprint: str) -> None:
        """Replace the hash of the body, for a vendor that may spell the same content differently when it resends."""
        self._fingerprint = fingerprint

    @property
    def media_type(self) -> str:
        """The declared media type, in lower case and without its parameters."""
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    @property
    def charset(self) -> str:
        """Python's name for the declared charset, which by default is UTF-8."""
        return charset_of(self.headers.get("content-type", ""))

    @property
    def codings(self) -> Sequence[str]:
        """The declared content codings, in the order in which they are undone."""
        declared = self.headers.get("content-encoding")
        return codings_of(declared) if declared else ()

    @property
    def arguments(self) -> dict[str, str]:
        """The query's parameters. A query that would be slow to read is refused."""
        try:
            check_unverified_form(self.query.encode("utf-8", "replace"))
        except ValueError:
            raise Rejected("malformed_signature", "the query has too many parameters or percent signs") from None
        return dict(parse_qsl(self.query, keep_blank_values=True))

    def content(self) -> bytes:
        """Return the body with gzip or deflate undone. Until the request is verified, a compressed body is refused."""
        content = self.body
        for coding in self.codings if "content-encoding" in self.headers else ():
            if is_compressed(content, coding):
                if not self.is_authentic:
                    raise Rejected("malformed_signature", "the body is compressed, and is not inflated until verified")
                content = inflate(content, coding, self.limit)
        return content


def unix_time(now: float | datetime | None) -> float:
    """Return a moment as Unix time. None is the present."""
    if now is None:
        return time.time()
    return now.timestamp() if isinstance(now, datetime) else now


def normalise_headers(headers: AnyHeaders) -> dict[str, str]:
    """Return lower-case names and trimmed text values, with repeats joined by commas as WSGI servers join them."""
    values: dict[str, list[str]] = {}
    for name, value in headers.items() if hasattr(headers, "items") else headers:
        if type(value) is not str:
            if value is None:
                continue
            value = value.decode("latin-1") if isinstance(value, bytes) else str(value)
        name = name.decode("latin-1") if isinstance(name, bytes) else name
        values.setdefault(name.lower(), []).append(value.strip(" \t\r\n"))
    return {name: ", ".join(repeats) for name, repeats in values.items()}
