"""`Provider`: one description of a vendor's scheme, which both verifies and signs."""

import copy
import json
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from types import EllipsisType
from typing import Any, ClassVar, Self

from webhook_guard.errors import ConfigError, Duration, Rejected, seconds
from webhook_guard.events import EMPTY, Event, Headers
from webhook_guard.providers.keyring import Keyring
from webhook_guard.providers.payloads import read_json
from webhook_guard.providers.request import (
    DEFAULT_MAX_BODY_SIZE,
    AnyHeaders,
    Request,
    SignedRequest,
    normalise_headers,
)
from webhook_guard.providers.seals import RecentSeals
from webhook_guard.providers.sources import Source, as_text, dig, finder, place, planted
from webhook_guard.providers.template import Template
from webhook_guard.replies import Reply
from webhook_guard.signatures import SECONDS, Algorithm, Header, Hmac, Key, Message, SignatureHeader, TimeFormat
from webhook_guard.signatures.timestamps import check_time

MAX_BATCH = 100_000
PARSE_ERRORS = (ValueError, RecursionError)


class Provider:
    """Subclass this and set the attributes; override a step only for a quirk that they cannot express.

    A request goes through `greet`, `screen`, `authenticate`, `parse`, `check`, `answer` and `split`.
    `sign` goes through `compose`, `serialise` and `attach`.
    """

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
    # What to deduplicate on: "id"; "id+body"; "body", where it is unique to one event; or None.
    dedupe: str | None = "id"
    # Values that must also be equal for two events with one weak id to be the same event.
    id_qualifiers: ClassVar[Sequence[Source]] = ()
    # The path of the list that holds a batch; "" for a top-level array.
    batch: str | None = None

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
        if tolerance is not ...:
            self.tolerance = None if tolerance is None else seconds(tolerance, "tolerance")
        if self.tolerance is not None and not self.is_timed:
            raise ConfigError(f"{self.name} has no signed timestamp, so tolerance would check nothing")
        if event_type is not None:
            self.event_type, self.event_subtype = event_type, None
        if event_id is not None:
            self.event_id, self.dedupe = event_id, "id"
        self._template = Template(self.signed)
        self._check_declaration()

        # The vendor's header is what is signed, whatever the user deduplicates on.
        self._id_header = next((id for id in (type(self).event_id, self.event_id) if isinstance(id, Header)), None)
        if "id" in self._template.fields and self._id_header is None:
            raise ConfigError("signed= holds {id}, so event_id must be a Header")
        self._find_type = finder(self._declared("event_type"), "event_type")
        self._find_subtype = self.event_subtype and finder(self._declared("event_subtype"), "event_subtype")
        self._find_id = finder(self._declared("event_id"), "event_id")
        self._qualifiers = [finder(source, "id_qualifiers") for source in self.id_qualifiers if event_id is None]
        self._hidden_headers = self.signature.names if self.signature else ()
        self._seals = RecentSeals()
        self._signing_key: Key | None = None

        material = next((given for given in (key, secret, public_key) if given is not ...), None)
        fetches = material is None and self.key_is_optional
        self.keyring = Keyring.empty() if fetches else Keyring(material, self.load_key)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} provider>"

    # What users call.

    def verify(
        self,
        body: bytes,
        headers: AnyHeaders,
        *,
        url: str | None = None,
        method: str = "POST",
        now: float | datetime | None = None,
        params: Mapping[str, str] = EMPTY,
    ) -> list[Event]:
        """The events of an authentic request; none for a handshake. Raises `Rejected` for any other."""
        received = self.examine(self.request(body, headers, url, method, now, params))
        return [] if isinstance(received, Reply) else received

    def handshake(
        self,
        body: bytes,
        headers: AnyHeaders,
        *,
        url: str | None = None,
        method: str = "POST",
        now: float | datetime | None = None,
        params: Mapping[str, str] = EMPTY,
    ) -> Reply | None:
        """The reply to a vendor's check of the endpoint, or None for a delivery. Raises as `verify` does."""
        received = self.examine(self.request(body, headers, url, method, now, params))
        return received if isinstance(received, Reply) else None

    def sign(
        self,
        payload: Any,
        *,
        type: str | None = None,
        id: str | None = None,
        url: str | None = None,
        now: float | datetime | None = None,
        private_key: Any = None,
    ) -> SignedRequest:
        """A request as the vendor would send it. Bytes and text are the body as they are; a list of keys all sign."""
        if private_key is not None:
            materials = private_key if isinstance(private_key, list | tuple) else [private_key]
            keys = [self.load_signing_key(material) for material in materials]
        elif self._signing_key or self.keyring.fixed:
            keys = [self._signing_key or (self.keyring.fixed or ())[0]]
        else:
            raise ConfigError("this provider has no fixed key to sign with: pass private_key=")
        return self.sign_with(keys, payload, type, id, url, _unix_time(now))

    def sign_with(
        self, keys: Sequence[Key], payload: Any, type: str | None, id: str | None, url: str | None, now: float
    ) -> SignedRequest:
        headers = {"Content-Type": "application/json"}
        timestamp = self.time_format.format(now)
        if id is None and self._id_header:
            id = str(uuid.uuid4())
        payload = payload.encode() if isinstance(payload, str) else payload
        payload = place(self.timestamp, timestamp, self.compose(payload, type, id, headers), headers)
        body = payload if isinstance(payload, bytes) else self.serialise(payload, headers)
        request = self.request(body, headers, url, "POST", now, EMPTY)
        request.timestamp = str(timestamp)
        headers.update(self.attach(request, keys))
        return SignedRequest(request.body, headers, request.url)

    def with_throwaway_key(self) -> Self:
        """A copy that trusts only a fresh key, and signs with it. This provider is unchanged."""
        private, public = self.algorithm.generate()
        twin = copy.copy(self)
        twin.keyring = Keyring(public, twin.load_key)
        twin._signing_key = twin.load_signing_key(private)
        twin._seals = RecentSeals()
        return twin

    # The steps of verifying.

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
        moment = time.time() if now is None else _unix_time(now)
        return Request(
            body, normalise_headers(headers), moment, method.upper(), url, query, self.max_body_size, "", params
        )

    def examine(self, request: Request) -> list[Event] | Reply:
        keys = self.keyring.get(request.params)
        if self.is_greeting(request) and (greeting := self.greet(request, keys)):
            return greeting
        self.screen(request)
        return self.open(request, keys)

    def is_greeting(self, request: Request) -> bool:
        """Whether this may be an unsigned handshake. The body has not been read."""
        return False

    def greet(self, request: Request, keys: Sequence[Key]) -> Reply | None:
        """The answer to an unsigned handshake, or None to treat the request as a delivery."""
        return None

    def screen(self, request: Request) -> None:
        """The checks that need no body and no key."""
        if request.method not in self.methods:
            raise Rejected("method_not_allowed")
        if self.signature is not None:
            request.signatures, request.timestamp = self.signature.read(request.headers)
        if isinstance(self.timestamp, Header):
            request.timestamp = self.timestamp.find(request.headers)
        elif request.timestamp is None:
            return
        check_time(request.timestamp, self.time_format, request.now, self.tolerance)

    def open(self, request: Request, keys: Sequence[Key]) -> list[Event] | Reply:
        key_index = self.authenticate(request, keys)
        try:
            request.document = self.parse(request)
            self.check(request)
            reply = self.answer(request, keys[key_index] if key_index < len(keys) else None)
            payloads = () if reply else self.split(request.document)
        except PARSE_ERRORS as error:
            # Only JSON's messages are known to quote nothing from the body.
            detail = str(error) if isinstance(error, json.JSONDecodeError) else type(error).__name__
            raise Rejected("malformed_payload", f"the body is authentic but does not parse: {detail}") from error
        if seal := self.seal(request):
            self._seals.check(seal, request.fingerprint())
        return reply or [self._event(request, payload, key_index) for payload in payloads]

    def authenticate(self, request: Request, keys: Sequence[Key]) -> int:
        """The index of the key that signed the request. Raises `Rejected` if none did."""
        return self.match(keys, self.message(request), request.signatures)

    def match(self, keys: Sequence[Key], message: Message, signatures: Sequence[bytes]) -> int:
        for index, key in enumerate(keys):
            if key.matches(message, signatures):
                return index
        raise Rejected("bad_signature", "no key matches the signature")

    def message(self, request: Request) -> Message:
        """The signed bytes."""
        return self._template.render(request, self._id_header)

    def parse(self, request: Request) -> Any:
        """The body as data; raises ValueError. It runs again on the stored body, without the signature headers."""
        return read_json(request)

    def check(self, request: Request) -> None:
        """The checks on the authentic `request.document`, such as whose account it is for."""
        if isinstance(self.timestamp, str):
            check_time(as_text(dig(request.document, self.timestamp)), self.time_format, request.now, self.tolerance)

    def answer(self, request: Request, key: Key | None) -> Reply | None:
        """The answer to a signed handshake, or None for a delivery."""
        return None

    def split(self, document: Any) -> Sequence[Any]:
        """One payload for each event. A document that is not the expected batch is one event."""
        items = None if self.batch is None else dig(document, self.batch)
        if not isinstance(items, list):
            return (document,)
        if len(items) > MAX_BATCH:
            raise Rejected("body_too_large", f"the batch has more than {MAX_BATCH} items")
        return items

    def seal(self, request: Request) -> str | None:
        """Where the signature does not bind the body: its signed nonce, which is then good for one body only."""
        return None

    def _event(self, request: Request, payload: Any, key_index: int) -> Event:
        headers = request.headers
        event = self.blank_event(request, payload, key_index)
        event.type = self._find_type(event, headers) or ""
        if self._find_subtype and event.type and (subtype := self._find_subtype(event, headers)):
            event.type += f".{subtype}"
        event.id = self._find_id(event, headers)
        return event

    def blank_event(self, request: Request, payload: Any, key_index: int) -> Event:
        headers = Headers(request.headers, self._hidden_headers)
        endpoint, params, now = request.endpoint, request.params, request.now
        return Event(None, "", payload, request.body, headers, self.name, endpoint, params, now, key_index, 1, EMPTY)

    # What the guard asks about an authentic request.

    def identity(self, event: Event, request: Request, position: int) -> Sequence[object] | None:
        """What equal events share beside their id, or None if a duplicate cannot be told from a new event."""
        if self.dedupe is None or (event.id is None and self.dedupe != "body"):
            return None
        if self.dedupe != "id":
            return (request.fingerprint(), position)
        return [find(event, request.headers) for find in self._qualifiers] if self._qualifiers else ()

    def is_interactive(self, request: Request) -> bool:
        """Whether a person is waiting for the reply, so that a late retry would be wrong."""
        return False

    def acknowledge(self, request: Request) -> Reply | None:
        return self.acknowledgement

    def refuse(self, rejection: Rejected) -> Reply | None:
        """The reply to a refused request, where the vendor requires a particular one."""
        return None

    # The steps of signing.

    def compose(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        """Put the type and the id where the vendor has them, and return the document."""
        if self.batch and isinstance(dig(payload, self.batch), list):
            return planted(payload, self.batch, self._label_all(dig(payload, self.batch), type, id, headers))
        if self.batch is not None and isinstance(payload, dict | list):
            items = payload if isinstance(payload, list) else [payload]
            return planted({}, self.batch, self._label_all(items, type, id, headers))
        return self.label(payload, type, id, headers)

    def label(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        if type is not None:
            if self.event_subtype is not None and "." in type:
                type, subtype = type.split(".", 1)
                payload = place(self._declared("event_subtype"), subtype, payload, headers)
            payload = place(self._declared("event_type"), type, payload, headers)
        if id is not None:
            payload = place(self._id_header, id, payload, headers)
            payload = place(self._declared("event_id"), id, payload, headers)
        return payload

    def serialise(self, document: Any, headers: dict[str, str]) -> bytes:
        return json.dumps(document, separators=(",", ":")).encode()

    def attach(self, request: Request, keys: Sequence[Key]) -> dict[str, str]:
        """The headers that sign the request. This may also replace `request.body` or `request.url`."""
        assert self.signature is not None
        message = self.message(request)
        return self.signature.write([key.sign(message) for key in keys], request.timestamp or "")

    def _label_all(self, items: list[Any], type: str | None, id: str | None, headers: dict[str, str]) -> list[Any]:
        return [self.label(item, type, f"{id}-{n}" if id and n else id, headers) for n, item in enumerate(items)]

    # The declaration.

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

    def _check_declaration(self) -> None:
        if self.signature is None and type(self).authenticate is Provider.authenticate:
            raise ConfigError(f"{type(self).__name__} declares no signature header")
        if type(self).message is not Provider.message or type(self).authenticate is not Provider.authenticate:
            return
        fields = self._template.fields
        time_is_outside_body = self.is_timed and not isinstance(self.timestamp, str)
        if "body" not in fields:
            raise ConfigError("signed= must hold {body}")
        if time_is_outside_body and "timestamp" not in fields:
            raise ConfigError(
                "the timestamp header is not signed, so anyone could change it: put {timestamp} in signed="
            )
        if "timestamp" in fields and not time_is_outside_body:
            raise ConfigError("signed= holds {timestamp}, but no timestamp header is declared")


def _unix_time(now: float | datetime | None) -> float:
    return time.time() if now is None else now.timestamp() if isinstance(now, datetime) else now
