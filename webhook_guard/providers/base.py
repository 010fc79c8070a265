"""`Provider`: one description of a vendor's scheme, which both verifies and signs."""

import json
import re
import sys
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from types import EllipsisType
from typing import Any, ClassVar, Unpack, overload

from webhook_guard.errors import Duration, Rejected, seconds
from webhook_guard.events import EMPTY, Event, Headers
from webhook_guard.providers import standalone
from webhook_guard.providers.batches import unwrap, wrap
from webhook_guard.providers.declarations import check_declaration
from webhook_guard.providers.identities import Identity, identify
from webhook_guard.providers.keyring import Keyring
from webhook_guard.providers.matching import match, match_any
from webhook_guard.providers.options import Keys, Options
from webhook_guard.providers.payloads import PARSE_ERRORS, as_data, read_any, read_json
from webhook_guard.providers.request import DEFAULT_MAX_BODY_SIZE, Request, SignedRequest
from webhook_guard.providers.seals import RecentSeals
from webhook_guard.providers.sources import Fields, Source, as_text, declared, dig, fill, place, planted
from webhook_guard.providers.template import Template
from webhook_guard.providers.unverified import read_unverified
from webhook_guard.replies import Reply
from webhook_guard.signatures import Algorithm, Header, Hmac, Key, Signable, SignatureHeader
from webhook_guard.signatures.timestamps import RFC3339, SECONDS, TimeFormat, check_time

_RESPONSE = re.compile(r"\s*+(?:<\?xml\s[^>]*>\s*+(?:<!--.*?-->\s*+)*+)?<Response[\s/>]", re.DOTALL)


class Provider:
    """A vendor's signature scheme, and the way to read its events.

    To describe a vendor, subclass this and set the attributes. Override a step only for a quirk that they cannot
    express. `examine` takes a request through the steps of verifying, and `sign_with` through those of signing.

    key: a secret or a public key, a list of them for rotation, or a function from the path's parameters to either.
        It may also be given as `secret` or `public_key`.
    tolerance: how far the signed time may be from now. None turns the check off.
    event_type, event_id: where to find these, in place of where the vendor has them.
    """

    # How a request is signed. `name` is by default the class's name in snake case.
    name: str = ""
    algorithm: Algorithm = Hmac("sha256")
    signature: SignatureHeader | None = None  # If it is not in a header, override `authenticate` and `attach`.
    signed: str = "{body}"
    timestamp: Header | str | None = None  # Leave it out if the signature header carries the time.
    time_format: TimeFormat = SECONDS
    tolerance: float | None = None
    blocks: bool = False  # Whether verifying may wait for the network, and so must leave the event loop.
    key_is_optional: bool = False  # Whether `authenticate` has its own source of keys.
    blanked_fields: Sequence[str] = ()  # The paths in a payload that `authenticate` blanks. `ingest` does the same.
    greets_without_key: bool = False  # Whether the handshake comes before a key lookup can know the key.
    signature_fields: ClassVar[Sequence[str]] = ()  # Paths in a payload that `attach` writes. An export omits them.
    credential_fields: ClassVar[Sequence[str]] = ()  # Paths in a payload that hold a secret. An export blanks them.

    # How its events are read.
    json_only: bool = True  # If not, the body may also be a form, or have no payload.
    is_plain: bool = False  # With its own `parse`: whether that reads only JSON or a form, so a search can skim.
    batch: str | None = None  # The path of the list that holds a batch; "" for a top-level array.
    event_type: Source = None
    event_subtype: Source = None
    event_id: Source = None
    data: str | tuple[str, ...] | None = None  # The path of the business object, which is `event.data`.
    subject: Source = None  # Names the object that an event is about, its kind included.
    version: Source = None  # A signed number or time that says which of two events about one object is newer.
    subjectless: ClassVar[Sequence[str]] = ()  # Patterns of the types that may have no subject, or no version.
    ids_return: bool = False  # Whether a deleted object can come back with its id, so that a deletion is not final.
    event_time: Source = None  # The event's own time. The test kit fills it in, so each event is later than the last.
    event_time_format: TimeFormat = RFC3339

    # What makes two events the same. `identities` describes the rules.
    dedupe: str | None = "id"
    id_qualifiers: ClassVar[Sequence[Source]] = ()  # With "id": further values that must be equal.
    per_attempt: ClassVar[Sequence[str]] = ()  # With "payload": the top-level fields that change on a resend.

    # How the vendor behaves.
    methods: ClassVar[Sequence[str]] = ("POST",)
    max_body_size: int = DEFAULT_MAX_BODY_SIZE
    max_unverified_size: int = 1024 * 1024  # The largest body that `parse_unverified` reads by default.
    resends: bool = True  # If not, a failed event is answered 200, and the worker retries it.
    punishes_errors: bool = False  # Whether errors make it hold back events or end the hook. It then hears of none.
    waits_for: float = 5.0  # How many seconds it waits for an answer.
    acknowledgement: Reply | None = None  # The success reply, where the vendor requires a particular one.
    sample_headers: ClassVar[Mapping[str, str]] = {}  # Unsigned headers that it always sends, and `sign` adds.

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub("(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()

    @overload
    def __init__(self, key: Keys, /, **options: Unpack[Options]) -> None: ...
    @overload
    def __init__(self, /, *, secret: Keys, **options: Unpack[Options]) -> None: ...
    @overload
    def __init__(self, /, *, public_key: Keys, **options: Unpack[Options]) -> None: ...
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
        if event_type is not None:
            self.event_type, self.event_subtype = event_type, None
        if event_id is not None:
            self.event_id, self.dedupe = event_id, "id"
        self.fields = Fields(self, has_own_id=event_id is not None)
        self.seals = RecentSeals()
        self._template = Template(self.signed)
        self.signing_key: Key | None = None  # Only a copy with a throwaway key has one.
        check_declaration(self, self._template, Provider)
        self.hidden_headers: tuple[str, ...] = self.signature.names if self.signature else ()
        material = next((given for given in (key, secret, public_key) if given is not ...), None)
        if material is None and self.key_is_optional:
            self.keyring = Keyring.empty()
        else:
            self.keyring = Keyring(material, self.load_key, may_find_none=self.greets_without_key)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} provider>"

    # What users call.

    verify = standalone.verify
    handshake = standalone.handshake
    explain = standalone.explain
    sign = standalone.sign
    with_throwaway_key = standalone.with_throwaway_key

    # The sequence of verifying. The guard, `verify` and `explain` all go through it.

    def examine(self, request: Request, keys: Sequence[Key]) -> list[Event] | Reply:
        """Return a request's events, or the reply to a handshake. Raise `Rejected` unless one of `keys` signed it."""
        if not request.is_screened and self.is_greeting(request) and (greeting := self.greet(request, keys)):
            return greeting
        try:
            key_index = self.prove(request, keys)
            reply = self.answer(request, keys[key_index] if key_index < len(keys) else None)
            return reply or self.events(request, self.split(request.document), key_index)
        except Exception as error:
            if isinstance(error, Rejected) or not request.is_authentic:
                raise
            # Only JSON's messages are known to quote nothing from the body.
            detail = str(error) if isinstance(error, json.JSONDecodeError) else type(error).__name__
            raise Rejected("malformed_payload", f"the body is authentic but does not parse: {detail}") from error

    def prove(self, request: Request, keys: Sequence[Key]) -> int:
        """Make every check, leave the parsed body in `request.document`, and return the index of the key."""
        if not request.is_screened:
            self.screen(request)
        key_index = self.authenticate(request, keys)
        request.is_authentic = True
        if not request.is_parsed:
            request.document = self.parse(request)
        self.check(request)
        return key_index

    def screen_early(self, request: Request) -> None:
        """Refuse what the headers alone condemn, so that its body need not be read."""
        if not self.is_greeting(request):
            self.screen(request)
            request.is_screened = True

    # Its steps, in order.

    def is_greeting(self, request: Request) -> bool:
        """Say whether this may be an unsigned handshake. The body may not have been read yet."""
        return False

    def greet(self, request: Request, keys: Sequence[Key]) -> Reply | None:
        """Return the answer to an unsigned handshake, or None to treat the request as a delivery."""
        return None

    def screen(self, request: Request) -> None:
        """Make the checks that need no body and no key."""
        if request.method not in self.methods:
            raise Rejected("method_not_allowed")
        if self.signature is not None:
            request.signatures, request.timestamp = self.signature.read(request.headers)
        if isinstance(self.timestamp, Header):
            request.timestamp = self.timestamp.find(request.headers)
        elif request.timestamp is None:
            return
        check_time(request.timestamp, self.time_format, request.now, self.tolerance)

    def authenticate(self, request: Request, keys: Sequence[Key]) -> int:
        """Return the index of the key that signed the request. Raise `Rejected` if none did."""
        return self.match(keys, self.message(request), request.signatures)

    def message(self, request: Request) -> Signable:
        """Return the signed bytes, in pieces."""
        return self._template.render(request, self.fields.id_header)

    def parse(self, request: Request) -> Any:
        """Return the body as data, or raise ValueError. It runs again on the stored body, without the signature."""
        return read_json(request) if self.json_only else read_any(request)

    def check(self, request: Request) -> None:
        """Make the checks on the authentic `request.document`, such as whose account it is for."""
        if isinstance(self.timestamp, str):
            check_time(as_text(dig(request.document, self.timestamp)), self.time_format, request.now, self.tolerance)

    def answer(self, request: Request, key: Key | None) -> Reply | None:
        """Return the answer to a signed handshake, or None for a delivery."""
        return None

    def split(self, document: Any) -> Sequence[Any]:
        """Return one payload for each event. A document that is not the expected batch is one event."""
        return unwrap(document, self.batch)

    def events(self, request: Request, payloads: Iterable[Any], key_index: int) -> list[Event]:
        """Make an event of each payload, with its type and id."""
        events, headers, fields = [], request.headers, self.fields
        for payload in payloads:
            event = self.blank_event(request, payload, key_index)
            event.type, event.id = fields.type(event, headers) or "", fields.id(event, headers)
            events.append(event)
        return events

    # What the guard asks about an authentic request.

    def seal(self, request: Request) -> str | None:
        """Where the signature does not bind the body, return its nonce, which is then good for one body only."""
        return None

    def key_id(self, event: Event, request: Request) -> str | None:
        """Return the id that goes into the dedupe key: the event's own, unless a duplicate may have another."""
        return None if self.dedupe == "timed payload" and self.fields.time(event, request.headers) else event.id

    def identity(self, event: Event, request: Request, position: int) -> Identity:
        """Return what equal events share beside `key_id`. The store adds the type, where that is signed."""
        return identify(self.dedupe, self.fields, event, request, position)

    def admit(self, event: Event) -> None:
        """Keep an event from its handlers: raise `Discard` if it is unwanted, or `ConfigError` to keep it as dead."""

    def is_interactive(self, request: Request) -> bool:
        """Say whether a person is waiting for the reply, so that a late retry would be wrong."""
        return False

    def reply(self, value: Any, request: Request) -> Reply | None:
        """Return what a handler gave back as the answer to an interactive request, or None if it cannot be sent."""
        value = as_data(value)
        with suppress(TypeError, *PARSE_ERRORS):
            if isinstance(value, dict | list):
                return Reply(json=value)
            return Reply(body=value) if isinstance(value, str) else None
        return None

    def acknowledge(self, request: Request) -> Reply | None:
        """Return the reply to an accepted request, where the vendor requires a particular one."""
        return self.acknowledgement

    def refuse(self, rejection: Rejected) -> Reply | None:
        """Return the reply to a refused request, where the vendor requires a particular one."""
        return None

    # The sequence of signing, and its steps.

    def sign_with(
        self, keys: Sequence[Key], payload: Any, type: str | None, id: str | None, url: str | None, now: float
    ) -> SignedRequest:
        """Sign with keys that are already loaded. The other arguments are those of `sign`."""
        headers = {"Content-Type": "application/json"}
        timestamp = self.time_format.format(now)
        if id is None and self.fields.id_header:
            id = str(uuid.uuid4())
        payload = payload.encode() if isinstance(payload, str) else payload
        payload = place(self.timestamp, timestamp, self.compose(payload, type, id, headers), headers)
        body = payload if isinstance(payload, bytes) else self.serialise(payload, headers)
        request = self.request(body, headers, url, "POST", now, EMPTY)
        request.timestamp = str(timestamp)
        request.limit = sys.maxsize - 1  # The body is our own, and may be for an endpoint with any limit.
        headers.update(self.attach(request, keys))
        return SignedRequest(request.body, headers, request.url)

    def compose(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        """Return the document to send: the payload in the vendor's batch, with each item labelled."""
        if self.batch is None or not isinstance(payload, dict | list):
            return self.label(payload, type, id, headers)
        return wrap(payload, self.batch, lambda items: self.label_all(items, type, id, headers))

    def join(self, payload: Any) -> Any:
        """Return a batch that `split` turns into this payload alone. An exported event is sent in it."""
        return payload if self.batch is None else planted({}, self.batch, [payload])

    def label_all(self, items: list[Any], type: str | None, id: str | None, headers: dict[str, str]) -> list[Any]:
        """Label the items of a batch, with the ids `id`, `id-1` and so on."""
        return [self.label(item, type, f"{id}-{n}" if id and n else id, headers) for n, item in enumerate(items)]

    def label(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        """Put one event's type and id where the vendor has them, and return its payload."""
        return self.fields.place(payload, type, id, headers)

    def stamp(self, payload: dict[str, Any], type: str | None, moment: float) -> Any:
        """Return one event's payload with `moment` as its `event_time`, unless it has one. The test kit calls this."""
        return fill(declared(self, "event_time"), self.event_time_format.format(moment), payload)

    def serialise(self, document: Any, headers: dict[str, str]) -> bytes:
        """Return the body for a document, and set its Content-Type if it is not JSON."""
        return json.dumps(document, separators=(",", ":")).encode()

    def attach(self, request: Request, keys: Sequence[Key]) -> dict[str, str]:
        """Return the headers that sign the request. This may also replace `request.body` or `request.url`."""
        assert self.signature is not None
        message = self.message(request)
        return self.signature.write([key.sign(message) for key in keys], request.timestamp or "")

    # Tools for the steps.

    request = standalone.request
    match = staticmethod(match)
    match_any = staticmethod(match_any)

    @property
    def is_timed(self) -> bool:
        """Whether the vendor signs a time."""
        return self.timestamp is not None or bool(self.signature and self.signature.timestamp_tag)

    @property
    def signs_url(self) -> bool:
        """Whether the vendor signs the URL, which the endpoint must then be told."""
        return "url" in self._template.fields

    def load_key(self, material: Any) -> Key:
        """Read one key that verifies."""
        return self.algorithm.verifying_key(material)

    def load_signing_key(self, material: Any) -> Key:
        """Read one key that signs."""
        return self.algorithm.signing_key(material)

    def parse_unverified(self, request: Request) -> Any:
        """Parse the body for `authenticate`, where the signature is in it or covers its parsed form."""
        request.document = read_unverified(request, self.parse, self.unverified_limit(request))
        request.is_parsed = True
        return request.document

    def unverified_limit(self, request: Request) -> int:
        """Return the most bytes to parse unverified. An endpoint's own `max_body_size` decides, if it has one."""
        return self.max_unverified_size if request.limit == self.max_body_size else request.limit

    @staticmethod
    def markup(value: Any) -> Reply | None:
        """Return a `<Response>` document as a reply, given its text or the object from Twilio's or Plivo's SDK."""
        write = getattr(value, "to_xml", None) or getattr(value, "to_string", None)
        text = write() if callable(write) else value
        # A verb alone, which is what `response.say()` returns, is no document.
        return Reply(body=text.strip()) if isinstance(text, str) and _RESPONSE.match(text) else None

    def blank_event(self, request: Request, payload: Any, key_index: int) -> Event:
        """Make an event that has no type or id yet."""
        return Event(
            None,
            "",
            payload,
            request.body,
            Headers(request.headers, self.hidden_headers),
            self.name,
            request.endpoint,
            request.params,
            request.now,
            key_index,
            self.fields.data,
        )
