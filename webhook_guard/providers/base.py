"""`Provider`: one description of a vendor's scheme, which both verifies and signs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from webhook_guard.errors import ConfigError, Rejected
from webhook_guard.events import EMPTY, Event, Headers
from webhook_guard.providers.payloads import digest, read_any, read_json
from webhook_guard.providers.request import AnyHeaders, Request
from webhook_guard.providers.signing import Signer
from webhook_guard.providers.sources import as_text, dig
from webhook_guard.replies import Reply
from webhook_guard.signatures import Header, Key, Message
from webhook_guard.signatures.timestamps import check_time

MAX_BATCH = 100_000
PARSE_ERRORS = (ValueError, RecursionError)


def within_limit(batch: list[Any]) -> list[Any]:
    if len(batch) > MAX_BATCH:
        raise Rejected("body_too_large", f"the batch has more than {MAX_BATCH} items")
    return batch


class Provider(Signer):
    """Subclass this and set the attributes of `Declaration`; override a step only for a quirk that they cannot express.

    A request goes through `greet`, `screen`, `authenticate`, `parse`, `check`, `answer` and `split`.
    """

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

    def explain(
        self,
        body: bytes,
        headers: AnyHeaders,
        *,
        url: str | None = None,
        method: str = "POST",
        now: float | datetime | None = None,
        params: Mapping[str, str] = EMPTY,
    ) -> str:
        """Why `verify` refuses this request, as far as that can be proved. It is for you, never for the caller."""
        from webhook_guard.providers.explaining import explain

        return explain(self, self.request(body, headers, url, method, now, params))

    # The steps of verifying.

    def examine(self, request: Request) -> list[Event] | Reply:
        keys = self.keyring.fixed or self.keyring.get(request.params)
        if self.is_greeting(request) and (greeting := self.greet(request, keys)):
            return greeting
        self.screen(request)
        received = self.open(request, keys)
        self.check_seal(request)
        return received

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
            if not request.is_parsed:
                request.document = self.parse(request)
            self.check(request)
            reply = self.answer(request, keys[key_index] if key_index < len(keys) else None)
            payloads = () if reply else self.split(request.document)
        except PARSE_ERRORS as error:
            # Only JSON's messages are known to quote nothing from the body.
            detail = str(error) if isinstance(error, json.JSONDecodeError) else type(error).__name__
            raise Rejected("malformed_payload", f"the body is authentic but does not parse: {detail}") from error
        return reply or self.events(request, payloads, key_index)

    def events(self, request: Request, payloads: Iterable[Any], key_index: int) -> list[Event]:
        events, headers = [], request.headers
        for payload in payloads:
            event = self.blank_event(request, payload, key_index)
            event.type = self._find_type(event, headers) or ""
            if self._find_subtype and event.type and (subtype := self._find_subtype(event, headers)):
                event.type += f".{subtype}"
            event.id = self._find_id(event, headers)
            events.append(event)
        return events

    def authenticate(self, request: Request, keys: Sequence[Key]) -> int:
        """The index of the key that signed the request. Raises `Rejected` if none did."""
        return self.match(keys, self.message(request), request.signatures)

    def match(self, keys: Sequence[Key], message: Message, signatures: Sequence[bytes]) -> int:
        for index, key in enumerate(keys):
            if key.matches(message, signatures):
                return index
        raise Rejected("bad_signature", "no key matches the signature")

    def match_any(self, keys: Sequence[Key], messages: Iterable[Message], signatures: Sequence[bytes]) -> int:
        """`match` for a vendor that signs one of several spellings of a request."""
        for message in messages:
            for index, key in enumerate(keys):
                if key.matches(message, signatures):
                    return index
        raise Rejected("bad_signature", "no key matches the signature; is the URL the one that the vendor has?")

    def parse(self, request: Request) -> Any:
        """The body as data; raises ValueError. It runs again on the stored body, without the signature headers."""
        return read_json(request) if self.json_only else read_any(request)

    def parse_unverified(self, request: Request) -> Any:
        """`parse` for `authenticate`, where the signature is in the body or covers its parsed form."""
        try:
            request.document, request.is_parsed = self.parse(request), True
        except PARSE_ERRORS:
            raise Rejected("malformed_signature", "the body does not parse, so it cannot be verified") from None
        return request.document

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
        return within_limit(items) if isinstance(items, list) else (document,)

    def seal(self, request: Request) -> str | None:
        """Where the signature does not bind the body: its signed nonce, which is then good for one body only."""
        return None

    def check_seal(self, request: Request) -> None:
        """For want of a store, against this process's memory."""
        if seal := self.seal(request):
            self._seals.check(seal, request.fingerprint())

    def blank_event(self, request: Request, payload: Any, key_index: int) -> Event:
        headers = Headers(request.headers, self._hidden_headers)
        endpoint, params, now = request.endpoint, request.params, request.now
        return Event(None, "", payload, request.body, headers, self.name, endpoint, params, now, key_index)

    # What the guard asks about an authentic request.

    def identity(self, event: Event, request: Request, position: int) -> Sequence[object] | None:
        """What equal events share beside their id, or None if a duplicate cannot be told from a new event."""
        if self.dedupe == "payload":
            if not isinstance(event.payload, dict) or not (event.id or self._find_time(event, request.headers)):
                return None
            return (digest({name: value for name, value in event.payload.items() if name not in self.per_attempt}),)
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

    def diagnose(self, request: Request, keys: Sequence[Key]) -> str:
        """What `explain` adds to the detail of a refusal. It never raises, fetches or changes anything."""
        from webhook_guard.providers.explaining import diagnose

        return diagnose(self, request, keys).cause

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
