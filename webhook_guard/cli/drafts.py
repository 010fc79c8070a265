"""Making the request that `send` posts, with the user's bytes unchanged wherever they can be."""

import json
import time
from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import click

from webhook_guard.cli.terminal import note
from webhook_guard.errors import ConfigError, Rejected
from webhook_guard.events import Event
from webhook_guard.providers import Provider, SignedRequest
from webhook_guard.providers.request import Request, normalise_headers
from webhook_guard.providers.shared_token import TokenKey
from webhook_guard.providers.sources import made_up_id
from webhook_guard.receiving.exports import Export, Recipe

_WELL_PAST = 3600


@dataclass
class Draft:
    """An event that is yet to be signed: who signs it, where it goes, and the type and id that it should have.

    `extra_headers` are those that will be added after signing, by their lower-case names.
    """

    provider: Provider
    private_key: Any
    url: str
    type: str | None
    id: str | None
    extra_headers: dict[str, str]

    def __post_init__(self) -> None:
        self._now = time.time()
        self.types_read: list[str] = []  # Once it is signed: the types that a receiver will find.
        # It shows how a receiver would read a request, without fetching or looking up a key.
        self._twin = self.provider.with_throwaway_key()

    @property
    def sends_token(self) -> bool:
        """Whether the request carries the secret itself."""
        return isinstance(self._twin.signing_key, TokenKey)

    def tokens(self) -> list[str]:
        """Return the secrets that the request may carry, to keep them out of what is printed."""
        if not self.sends_token:
            return []
        given = [] if self.private_key is None else [self.provider.load_signing_key(self.private_key)]
        keys = [*given, *(self.provider.keyring.fixed or ())]
        return [key.given.decode(errors="replace") for key in keys if isinstance(key, TokenKey)]

    def sign(
        self, data: bytes | Export, *, complete: bool, stale: bool, tampered: bool, duplicate: bool
    ) -> SignedRequest:
        """Return the request for a body or an exported event. The flags are `send`'s options of the same names."""
        if stale:
            if self.provider.tolerance is None:
                raise click.UsageError(f"{self.provider.name} has no time window, so no request is stale")
            self._now -= self.provider.tolerance + _WELL_PAST
        time_is_in_body = isinstance(self.provider.timestamp, str)
        try:
            if isinstance(data, Export):
                payload: Any = data.recipe(self._twin, self._twin.keyring.fixed or (), self.url, self._now)
            else:
                payload = self._payload(data, complete or (stale and time_is_in_body))
                payload = self._with_dedupe_key(payload) if duplicate else payload
            signed = self._sign(self.provider, payload, self.private_key)
            self.types_read = [event.type for event in self._examine(payload)[1]]
            return self._tamper(signed, payload) if tampered else signed
        except ConfigError as error:
            raise click.UsageError(str(error).replace("private_key=", "--private-key")) from None
        except (ValueError, RecursionError) as error:
            raise click.UsageError(f"{self.provider.name} cannot sign this body: {error}") from None

    def _payload(self, data: bytes, must_rewrite: bool) -> Any:
        fault = self._fault(data)
        if not must_rewrite and not (fault and self._labels_body()):
            if fault:
                hint = "" if "malformed_payload" in fault else " With --complete, what the vendor adds is filled in."
                note(f"Note: {fault}.{hint}")
            return data
        try:
            document = json.loads(data)
        except ValueError as error:
            raise click.UsageError(
                f"the body has to be edited for these options, but it is not JSON: {error}"
            ) from None
        if remaining := self._fault(document):
            note(f"Note: {remaining}.")
        return data if remaining == fault and not must_rewrite else document

    def _labels_body(self) -> bool:
        """Say whether the type or the id goes in the body, and not only in a header."""
        if self.type is None and self.id is None:
            return False
        return bool(self._twin.compose({}, self.type, self.id, {}) != {})

    def _with_dedupe_key(self, payload: Any) -> Any:
        """Add the id or the time by which a receiver knows a duplicate, if the payload lacks it."""
        if self._has_dedupe_key(payload) is not False:
            return payload
        choices = [payload]
        with suppress(ValueError):
            document = json.loads(payload) if isinstance(payload, bytes) else payload
            choices.append(document)
            if isinstance(document, dict):
                choices.append(self.provider.stamp(document, self.type, self._now))
        given, self.id = self.id, self.id or made_up_id()
        for choice in choices:
            if self._has_dedupe_key(choice):
                note("Note: the event had no id or time by which to know a duplicate, so one was added.")
                return choice
        self.id = given
        note(f"Note: {self.provider.name} finds no id or time to know a duplicate of this event by, so both will run.")
        return payload

    def _has_dedupe_key(self, payload: Any) -> bool | None:
        """Say whether a receiver would know a duplicate of this payload. None means that it would find no event."""
        request, events = self._examine(payload)
        if not events:
            return None
        return any(self._twin.identity(event, request, position) is not None for position, event in enumerate(events))

    def _examine(self, payload: Any) -> tuple[Request, list[Event]]:
        """Return the request as a receiver would have it, and the events that it would find."""
        twin = self._twin
        request = twin.request(*self._as_received(payload), "POST", self._now, {})
        try:
            events = twin.examine(request, twin.keyring.fixed or ())
        except Rejected:
            return request, []
        return request, events if isinstance(events, list) else []

    def _as_received(self, payload: Any) -> SignedRequest:
        """Return the twin's request, with the extra headers apart from those that would replace its signature."""
        signed, hidden = self._sign(self._twin, payload), {name.lower() for name in self._twin.hidden_headers}
        extra = {name: value for name, value in self.extra_headers.items() if name not in hidden}
        return signed._replace(headers=normalise_headers(signed.headers) | extra)

    def _fault(self, payload: Any) -> str | None:
        """Say how a receiver's reading of this payload would differ from what was asked for."""
        try:
            body, headers, url = self._as_received(payload)
            events = self._twin.verify(body, headers, url=url, now=self._now)
        except Rejected as rejection:
            return f"a receiver will refuse this body ({rejection})"
        for event in events[:1]:
            if self.type is not None and not f"{event.type}.".startswith(f"{self.type}."):
                return f"a receiver will read the type as {event.type!r}, not {self.type!r}"
            if self.id is not None and event.id != self.id:
                return f"a receiver will read the id as {event.id!r}, not {self.id!r}"
        if not events and self.type is not None and isinstance(payload, bytes):
            return "a receiver will find no event in this body"
        return None

    def _tamper(self, signed: SignedRequest, payload: Any) -> SignedRequest:
        forged = self._sign(self._twin, payload)
        try:
            self._twin.verify(forged.body + b" ", forged.headers, url=forged.url, now=self._now)
        except Rejected as rejection:
            if rejection.status == 401:
                return signed._replace(body=signed.body + b" ")
        note(f"Note: {self.provider.name} does not sign every byte, so this request is signed with a wrong key.")
        return forged

    def _sign(self, provider: Provider, payload: Any, private_key: Any = None) -> SignedRequest:
        if isinstance(payload, Recipe):
            return payload.sign(provider, self.url, self._now, private_key)
        signed = provider.sign(
            payload, type=self.type, id=self.id, url=self.url, now=self._now, private_key=private_key
        )
        if not provider.json_only and signed.body.removeprefix(BOM_UTF8).lstrip().startswith(b"<"):
            signed.headers["Content-Type"] = "application/xml"
        return signed
