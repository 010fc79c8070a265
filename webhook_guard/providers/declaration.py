"""The attributes that describe a vendor's scheme, and what verifying and signing share."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from types import EllipsisType
from typing import Any, ClassVar

from webhook_guard.errors import ConfigError, Duration, seconds
from webhook_guard.providers.keyring import Keyring
from webhook_guard.providers.request import DEFAULT_MAX_BODY_SIZE, AnyHeaders, Request, normalise_headers
from webhook_guard.providers.seals import RecentSeals
from webhook_guard.providers.sources import Source, finder, places
from webhook_guard.providers.template import Template
from webhook_guard.replies import Reply
from webhook_guard.signatures import SECONDS, Algorithm, Header, Hmac, Key, Message, SignatureHeader, TimeFormat

_DEDUPE = ("id", "id+body", "body", "payload", None)


class Declaration(ABC):
    # By default the class's name in snake case.
    name: str = ""
    algorithm: Algorithm = Hmac("sha256")
    # None if the signature is not in a header: then override `authenticate` and `attach`.
    signature: SignatureHeader | None = None
    signed: str = "{body}"
    # A signed header, or a path in the payload. Leave it out if the signature header carries the time.
    timestamp: Header | str | None = None
    time_format: TimeFormat = SECONDS
    tolerance: float | None = None

    event_type: Source = None
    event_subtype: Source = None
    event_id: Source = None
    # What to deduplicate on: "id"; "id+body"; "body", where it is unique to one event; "payload"; or None.
    dedupe: str | None = "id"
    # "payload" compares two events' payloads, apart from `per_attempt`, provided that they hold an id or this time.
    event_time: Source = None
    # The top-level fields that change when the vendor resends.
    per_attempt: ClassVar[Sequence[str]] = ()
    # Values that must also be equal for two events with one weak id to be the same event.
    id_qualifiers: ClassVar[Sequence[Source]] = ()
    # The path of the list that holds a batch; "" for a top-level array.
    batch: str | None = None

    # Whether the body is read as JSON whatever is declared. If not, it may also be a form, or have no payload.
    json_only: bool = True
    methods: ClassVar[Sequence[str]] = ("POST",)
    max_body_size: int = DEFAULT_MAX_BODY_SIZE
    resends: bool = True
    # The success reply, where the vendor requires a particular one.
    acknowledgement: Reply | None = None
    # Whether verifying may wait for the network, and so must leave the event loop.
    blocks: bool = False
    # Whether the key may be left out, because `authenticate` has its own source of keys.
    key_is_optional: bool = False

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub("(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()

    def __init__(
        self,
        key: Any = ...,
        /,
        *,
        secret: Any = ...,
        public_key: Any = ...,
        tolerance: Duration | EllipsisType | None = ...,
        event_type: Source = None,
        event_id: Source = None,
    ) -> None:
        if not isinstance(self.signature, SignatureHeader | None):
            raise ConfigError(f"signature must be a SignatureHeader or a TaggedHeader, not {self.signature!r}")
        if tolerance is not ...:
            self.tolerance = None if tolerance is None else seconds(tolerance, "tolerance")
        if self.tolerance is not None and not self.is_timed:
            raise ConfigError(f"{self.name} has no signed timestamp, so tolerance would check nothing")
        if event_type is not None:
            self.event_type, self.event_subtype = event_type, None
        if event_id is not None:
            self.event_id, self.dedupe = event_id, "id"
        if self.dedupe not in _DEDUPE:
            raise ConfigError(f"dedupe must be one of {_DEDUPE}, not {self.dedupe!r}")
        self._template = Template(self.signed)
        self._check_declaration()

        # The vendor's header is what is signed, whatever the user deduplicates on.
        ids = (*places(type(self).event_id), *places(self.event_id))
        self._id_header = next((id for id in ids if isinstance(id, Header)), None)
        if "id" in self._template.fields and self._id_header is None:
            raise ConfigError("signed= holds {id}, so event_id must be a Header")
        self._find_type = finder(self._declared("event_type"), "event_type")
        self._find_subtype = self.event_subtype and finder(self._declared("event_subtype"), "event_subtype")
        self._find_id = finder(self._declared("event_id"), "event_id")
        self._find_time = finder(self._declared("event_time"), "event_time")
        self._qualifiers = [finder(source, "id_qualifiers") for source in self.id_qualifiers if event_id is None]
        self._hidden_headers = self.signature.names if self.signature else ()
        self._seals = RecentSeals()
        self._signing_key: Key | None = None

        material = next((given for given in (key, secret, public_key) if given is not ...), None)
        fetches = material is None and self.key_is_optional
        self.keyring = Keyring.empty() if fetches else Keyring(material, self.load_key)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} provider>"

    def request(
        self,
        body: bytes,
        headers: AnyHeaders,
        url: str | None,
        method: str,
        now: float | datetime | None,
        params: Mapping[str, str],
    ) -> Request:
        if not isinstance(body, bytes):
            if not isinstance(body, str | bytearray | memoryview):
                raise ConfigError(f"the signature covers the raw body: pass bytes, not {type(body).__name__}")
            body = body.encode() if isinstance(body, str) else bytes(body)
        if url is None and self.signs_url:
            raise ConfigError(f"{self.name} signs the URL: pass url=")
        query = url.partition("#")[0].partition("?")[2] if url else ""
        moment = time.time() if now is None else unix_time(now)
        return Request(
            body, normalise_headers(headers), moment, method.upper(), url, query, self.max_body_size, "", params
        )

    def message(self, request: Request) -> Message:
        """The signed bytes."""
        return self._template.render(request, self._id_header)

    def load_key(self, material: Any) -> Key:
        return self.algorithm.verifying_key(material)

    def load_signing_key(self, material: Any) -> Key:
        return self.algorithm.signing_key(material)

    @property
    def is_timed(self) -> bool:
        return self.timestamp is not None or bool(self.signature and self.signature.timestamp_tag)

    @property
    def signs_url(self) -> bool:
        return "url" in self._template.fields

    def _declared(self, attribute: str) -> Any:
        """An attribute as it was written, so that a function in a class body is not bound as a method."""
        return vars(self)[attribute] if attribute in vars(self) else getattr(type(self), attribute)

    @abstractmethod
    def _check_declaration(self) -> None: ...


def unix_time(now: float | datetime | None) -> float:
    return time.time() if now is None else now.timestamp() if isinstance(now, datetime) else now
