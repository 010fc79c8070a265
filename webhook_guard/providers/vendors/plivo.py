import re
import secrets
from collections.abc import Sequence
from typing import Any

from webhook_guard.errors import ConfigError, Rejected
from webhook_guard.events import Event
from webhook_guard.providers.base import Provider
from webhook_guard.providers.forms import FORM, form_fields
from webhook_guard.providers.identities import Identity
from webhook_guard.providers.payloads import digest, read_form, run_together, write_form
from webhook_guard.providers.request import Request
from webhook_guard.providers.sources import dig
from webhook_guard.providers.subjects import Subject
from webhook_guard.replies import Reply
from webhook_guard.signatures import BASE64, Header, Key, ListHeader, Signable

_NONCE = Header("X-Plivo-Signature-V3-Nonce")
_ASKS_FOR_XML = (None, "StartApp", "Redirect")


def _received(event: Event) -> str | None:
    return "received" if dig(event.payload, "MessageUUID") else None


class Plivo(Provider):
    """Plivo's calls and messages, by POST or GET. The secret is the auth token of the account or of its parent.

    Only the V3 signature is accepted, since V2 does not cover the fields.
    """

    signature = ListHeader("X-Plivo-Signature-V3", "X-Plivo-Signature-Ma-V3", encoding=BASE64)
    signed = "{url}{body}"
    event_type = ("Event", "Status", "CallStatus", _received)
    event_id = ("CallUUID", "MessageUUID")
    subject = (Subject("CallUUID", kind="call"), Subject("MessageUUID", kind="message"))
    methods = ("POST", "GET")
    # Whether an error status is retried depends on the product and on the URL's settings.
    resends = False
    acknowledgement = Reply(body="<Response/>")
    is_plain = True

    def message(self, request: Request) -> Signable:
        if (nonce := _NONCE.find(request.headers)) is None:
            raise Rejected("missing_signature", f"no {_NONCE.name} header")
        document = self.parse_unverified(request)
        form = "" if request.method == "GET" else run_together(document)
        try:
            arguments = sorted(form_fields(request.query.encode(), is_verified=False))
        except ValueError:
            raise Rejected("malformed_signature", "the query does not parse, so it cannot be verified") from None
        query = "&".join(f"{name}={value}" for name, value in arguments)
        url, fields = re.split("[?#]", request.url or "")[0], ".".join(filter(None, [query, form]))
        signed = f"{url}?{fields}" if fields else url
        return [f"{signed}.{nonce}".encode("utf-8", "replace")]

    def parse(self, request: Request) -> Any:
        return read_form(request)

    def identity(self, event: Event, request: Request, position: int) -> Identity:
        if self.event_id is not Plivo.event_id:
            return super().identity(event, request, position)
        if dig(event.payload, "MessageUUID") or (event.id and dig(event.payload, "Event") == "Hangup"):
            return (digest(event.payload), request.query if request.method == "POST" else "")
        # Anything else can be new with the same fields, as when a caller presses 1 twice.
        return (digest(event.payload), _NONCE.find(request.headers))

    def is_interactive(self, request: Request) -> bool:
        form = request.document
        if "CallUUID" not in form:
            return "MessageUUID" in form and "Status" not in form
        return form.get("Event") in _ASKS_FOR_XML and form.get("CallStatus") != "completed"

    def reply(self, value: Any, request: Request) -> Reply | None:
        return self.markup(value)

    def compose(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        headers["Content-Type"] = FORM
        if not isinstance(payload, dict | bytes):
            raise ConfigError("Plivo sends a form: pass a dict or bytes")
        return self.label(payload, type, id, headers)

    def label(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        # A call's events have capitals, and a message's statuses do not.
        is_message = isinstance(payload, dict) and ("MessageUUID" in payload or (type or "").islower())
        if not is_message or "CallUUID" in payload or vars(self).keys() & {"event_type", "event_id"}:
            return super().label(payload, type, id, headers)
        labels = {"Status": None if type == "received" and id else type, "MessageUUID": id}
        return payload | {name: each for name, each in labels.items() if each}

    def serialise(self, document: Any, headers: dict[str, str]) -> bytes:
        return write_form(document, headers)

    def attach(self, request: Request, keys: Sequence[Key]) -> dict[str, str]:
        nonce = request.headers[_NONCE.names[0]] = f"{secrets.randbelow(10**20):020}"
        return {**super().attach(request, keys), _NONCE.name: nonce}
