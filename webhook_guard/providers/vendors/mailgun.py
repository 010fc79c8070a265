import secrets
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from webhook_guard.errors import Rejected
from webhook_guard.events import Event
from webhook_guard.providers.base import Provider
from webhook_guard.providers.forms import FORM, MULTIPART
from webhook_guard.providers.identities import Identity
from webhook_guard.providers.payloads import PARSE_ERRORS, digest, opens_json, read_json, write_form
from webhook_guard.providers.request import Request
from webhook_guard.providers.sources import as_text, dig, planted
from webhook_guard.providers.unverified import skim_form
from webhook_guard.signatures import HEX, Key
from webhook_guard.signatures.timestamps import check_time

_SIGNATURE_FIELDS = ("timestamp", "token", "signature", "parent-signature")


def _day(event: Event) -> float | None:
    moment = dig(event.payload, "event-data.timestamp")
    return moment // 86400 if isinstance(moment, int | float) else None


def _inbound(event: Event) -> str | None:
    """An email's headers arrive as form fields, so whoever wrote it must not choose the type or the dedupe key."""
    return "inbound" if any(dig(event.payload, name) is not None for name in ("body-plain", "body-mime")) else None


def _field(document: Any, name: str) -> str:
    """A part of the signature block: nested in JSON, at the top of a form."""
    block = dig(document, "signature")
    value = dig(block if isinstance(block, dict) else document, name)
    if isinstance(value, list) and value:  # An email's own header can repeat a form field. Mailgun's is the last.
        value = value[-1]
    return as_text(value) or ""


def _nonce(document: Any) -> bytes:
    return (_field(document, "timestamp") + _field(document, "token")).encode("utf-8", "replace")


class Mailgun(Provider):
    """Mailgun's events and inbound routes. The secret is the webhook signing key.

    Only a time and a token are signed, so each token is accepted with only the first body that comes with it.
    """

    # Retries last eight hours, and may keep the first timestamp.
    tolerance = 9 * 3600
    json_only = False
    signature_fields = ("signature", "token", "timestamp")
    event_type = (_inbound, "event-data.event", "event")
    event_subtype = "event-data.severity"
    event_id = "event-data.id"
    # An id is unique only within a day.
    id_qualifiers = (_day,)
    data = "event-data"
    # An inbound email has up to 25 MB, which a form makes larger.
    max_body_size = 32 * 1024 * 1024
    max_unverified_size = 2 * 1024 * 1024

    @property
    def is_timed(self) -> bool:
        """True, since the signature block holds a time."""
        return True

    def authenticate(self, request: Request, keys: Sequence[Key]) -> int:
        """Check the signature block. A form may hold a whole email, so the rest of it is not read until that holds."""
        if request.media_type not in (FORM, MULTIPART) or opens_json(request.body[:1024]):
            index = self._match_block(self.parse_unverified(request), keys, request.now)
        else:
            index = self._match_block(skim_form(request, _SIGNATURE_FIELDS), keys, request.now)
            if opens_json(request.body):
                raise Rejected("malformed_signature", "the form does not parse")
            request.is_authentic = True
            try:
                request.document, request.is_parsed = self.parse(request), True
            except PARSE_ERRORS:
                # It is not kept as dead, since whoever captures one block could then fill the store.
                raise Rejected("malformed_signature", "the form does not parse") from None
            # The seal is taken from the whole form, whose block must therefore be good too.
            self._match_block(request.document, keys, request.now)
        # A resent multipart form may have a new boundary.
        request.use_fingerprint(digest(request.document))
        return index

    def _match_block(self, document: Any, keys: Sequence[Key], now: float) -> int:
        if not _field(document, "signature") or not _field(document, "token"):
            raise Rejected("missing_signature", "the body holds no signature and token")
        check_time(_field(document, "timestamp"), self.time_format, now, self.tolerance)
        try:
            signatures = [HEX.decode(_field(document, name)) for name in ("signature", "parent-signature")]
        except ValueError:
            raise Rejected("malformed_signature", "the signature is not hex") from None
        return self.match(keys, [_nonce(document)], signatures)

    def seal(self, request: Request) -> str:
        """Return a hash of the signed time and token."""
        return sha256(_nonce(request.document)).hexdigest()

    def identity(self, event: Event, request: Request, position: int) -> Identity:
        """Key an event on its id and day, and an inbound email on its token."""
        if event.id is None or (self.event_id is Mailgun.event_id and _inbound(event)):
            return (self.seal(request),)
        return super().identity(event, request, position)

    def attach(self, request: Request, keys: Sequence[Key]) -> dict[str, str]:
        """Put a signature block into the body."""
        headers: dict[str, str] = {}
        block = {"timestamp": request.timestamp, "token": secrets.token_hex(25)}
        block["signature"] = keys[0].sign([_nonce(block)]).hex()
        if not opens_json(request.body):
            request.body += b"&" + write_form(block, headers)
        else:
            request.body = self.serialise(planted(read_json(request), "signature", block), headers)
        return headers
