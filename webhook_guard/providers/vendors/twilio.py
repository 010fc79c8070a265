import json
import re
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any

from webhook_guard.errors import ConfigError, Rejected
from webhook_guard.events import Event
from webhook_guard.providers.base import Provider
from webhook_guard.providers.forms import FORM, as_form, form_fields
from webhook_guard.providers.identities import Identity
from webhook_guard.providers.payloads import digest, opens_json, write_form
from webhook_guard.providers.request import Request
from webhook_guard.providers.sources import as_text, dig, place
from webhook_guard.providers.subjects import LifeCycle
from webhook_guard.replies import Reply
from webhook_guard.signatures import BASE64, Hmac, Key, SecretKey, Signable, SignatureHeader

_URL = re.compile(
    r"(?P<scheme>[^/]*//)(?:[^/?#]*@)?(?P<host>[^/?#]*?)(?P<port>:\d+)?(?P<rest>[/?][^#]*)?(?:#.*)?", re.S
)
_HASHES = {"HMAC_SHA1": "sha1", "HMAC_SHA256": "sha256"}
_LIVE_CALL = ("queued", "ringing", "in-progress")
_CALL_ONLY = ("initiated", "ringing", "in-progress", "completed", "busy", "no-answer")
# Callbacks about a call's media, which may also repeat the call's own status.
_MEDIA_STATUSES = {"transcription": "TranscriptionStatus", "recording": "RecordingStatus"}
_MEDIA_EVENTS = ("TranscriptionEvent", "StreamEvent")
_FINISHED_MEDIA = ("completed", "failed", "absent")
_EMPTY_TWIML = Reply(body="<Response/>")


def _spellings(url: str) -> Iterator[str]:
    """Twilio signs without credentials or fragment, and is inconsistent about the port and about escaping `'`."""
    parts = _URL.fullmatch(url)
    if parts is None:
        raise ConfigError("Twilio signs the whole URL, from https:// on")
    scheme, host, port, rest = parts.groups("")
    usual_port = ":443" if scheme.lower() == "https://" else ":80"
    for path in dict.fromkeys([rest, rest.replace("'", "%27"), rest.replace("%27", "'")]):
        for each in (port, "" if port else usual_port):
            yield f"{scheme}{host}{each}{path}"


def _hash(request: Request) -> str:
    settings = request.headers.get("x-twilio-webhooks-signature-settings", "")
    named = re.search(r"(?:^|,)\s*ALGORITHM=([^,]*)", settings.upper())
    if named and named[1].strip() not in _HASHES:
        raise Rejected("malformed_signature", "the signature settings name an unknown algorithm")
    return _HASHES[named[1].strip()] if named else "sha1"


def _media_type(event: Event) -> str | None:
    """Return a type such as `recording.completed`, which cannot be taken for the call's `completed`."""
    statuses = ((kind, dig(event.payload, field)) for kind, field in _MEDIA_STATUSES.items())
    return next((f"{kind}.{status}" for kind, status in statuses if status), None)


def _is_pre_action(document: Any) -> bool:
    """Conversations asks with `onMessageAdd` before it acts, and tells with `onMessageAdded` afterwards."""
    return re.fullmatch(r"on\w+(Add|Update|Remove)", str(dig(document, "EventType"))) is not None


_MESSAGE = LifeCycle(
    ("MessageStatus", "SmsStatus"), "accepted", "scheduled", "queued", "sending receiving", "sent", "*", "read"
)


def _message_stage(event: Event) -> int | None:
    """A message's callbacks have no time, but its status never goes back."""
    return _MESSAGE(event) if dig(event.payload, "MessageStatus") or dig(event.payload, "SmsStatus") else None


def _subject(event: Event) -> str | None:
    """Name what a callback is about. Each SID begins with two letters for its kind."""
    payload = event.payload
    if _media_type(event) or dig(payload, "TranscriptionEvent"):
        names = ["TranscriptionSid", "RecordingSid"]
    elif dig(payload, "StatusCallbackEvent"):
        names = ["ConferenceSid", "RoomSid", "CallSid"]
    else:
        names = ["StreamSid", "MessageSid", "CallSid"]
    return next(filter(None, (as_text(dig(payload, name)) for name in names)), None)


class Twilio(Provider):
    """Twilio's forms, GET requests and Event Streams. The endpoint needs `public_url`, since the URL is signed.

    The secret is the auth token or a shared key. The type is the status of a message or a call, the name of an event,
    or `recording.<status>` or `transcription.<status>`.
    """

    algorithm = Hmac("sha1")
    signature = SignatureHeader("X-Twilio-Signature", encoding=BASE64)
    signed = "{url}{body}"
    event_type = (
        "MessageStatus",
        "EventType",
        "StatusCallbackEvent",
        "SmsStatus",
        _media_type,
        *_MEDIA_EVENTS,
        "CallStatus",
        "type",
    )
    event_id = ("MessageSid", "CallSid", "id")
    data = "data"  # Only Event Streams have an envelope.
    subject = staticmethod(_subject)
    version = ("SequenceNumber", _message_stage)
    batch = ""
    methods = ("POST", "GET")
    max_unverified_size = 512 * 1024
    # By default only a failed connection is tried again.
    resends = False
    is_plain = True
    waits_for = 15

    def authenticate(self, request: Request, keys: Sequence[Key]) -> int:
        """Try each spelling of the URL, with the hash that the request names."""
        if (hash := _hash(request)) != "sha1":
            keys = [SecretKey(key.secret, hash) for key in keys if isinstance(key, SecretKey)]
        return self.match_any(keys, self._messages(request), request.signatures)

    def parse(self, request: Request) -> Any:
        """Read a GET request's query, JSON or a form."""
        if request.method == "GET":
            return as_form(form_fields(request.query.encode()))
        content = request.content()
        if opens_json(content):
            return json.loads(content)
        # A field repeated with the same value is signed only once.
        return as_form(list(dict.fromkeys(form_fields(content, is_verified=request.is_authentic))))

    def identity(self, event: Event, request: Request, position: int) -> Identity:
        """Key a callback on its fields where they can come only once, and otherwise on Twilio's idempotency token."""
        is_finished = any(dig(event.payload, field) in _FINISHED_MEDIA for field in _MEDIA_STATUSES.values())
        if is_finished and self.event_id is Twilio.event_id:
            return (digest(event.payload), request.query if request.method == "POST" else "")
        return self.message_or_call_identity(event, request, position)

    def message_or_call_identity(self, event: Event, request: Request, position: int) -> Identity:
        """Do as `identity`, for a callback that is not about a finished recording or transcription."""
        payload = event.payload
        if self.event_id is not Twilio.event_id or isinstance(request.document, list):
            return super().identity(event, request, position)
        # A <Redirect> brings the same message or call back, with another query.
        query = request.query if request.method == "POST" else digest(payload)
        status = dig(payload, "MessageStatus") or dig(payload, "SmsStatus")
        if event.id and status:
            return (status, query)
        if event.id and dig(payload, "CallStatus") not in (None, *_LIVE_CALL):
            return (digest(payload), query)
        # Anything else can be new with the same fields, as when a caller presses 1 twice.
        token = request.headers.get("i-twilio-idempotency-token")
        return (token, digest(payload), query) if token else None

    def is_interactive(self, request: Request) -> bool:
        """Say whether this is a live call, an incoming message or a change that Conversations has yet to make."""
        document = request.document
        is_callback = any(dig(document, name) for name in ("CallbackSource", *_MEDIA_STATUSES.values(), *_MEDIA_EVENTS))
        is_call = dig(document, "CallStatus") in _LIVE_CALL and not is_callback
        return is_call or dig(document, "SmsStatus") == "received" or _is_pre_action(document)

    def reply(self, value: Any, request: Request) -> Reply | None:
        """Send data to Conversations, and TwiML to the rest. Twilio says or sends plain text as it is."""
        if _is_pre_action(request.document):
            return super().reply(value, request) if isinstance(value, dict | str) else None
        return self.markup(value) or (Reply(body=value) if isinstance(value, str) else None)

    def acknowledge(self, request: Request) -> Reply | None:
        """Return empty TwiML for messages and calls, and an empty body for the rest."""
        # A message or call reports an error for a reply that is not TwiML, and Conversations acts on JSON.
        wants_twiml = dig(request.document, "SmsStatus") or dig(request.document, "CallSid")
        return _EMPTY_TWIML if wants_twiml else Reply()

    def compose(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        """Send a dict as a form, and a list as an Event Streams batch."""
        if isinstance(payload, bytes) and not opens_json(payload):
            headers["Content-Type"] = FORM
        if isinstance(payload, list):
            return self.label_all(payload, type, id, headers)
        if isinstance(payload, bytes):
            return payload
        if not isinstance(payload, dict):
            raise ConfigError("Twilio sends a form or JSON: pass a dict, a list or bytes")
        kind, _, status = (type or "").partition(".")
        if kind in _MEDIA_STATUSES:
            labels = _given(**{_MEDIA_STATUSES[kind]: status or "completed"}, CallSid=id)
        elif "CallSid" in payload or type in _CALL_ONLY:
            labels = _given(CallStatus=type, CallSid=id)
        else:
            labels = _given(SmsStatus=type, MessageStatus=None if type == "received" else type, MessageSid=id)
        # Where the user has said that the type or the id is elsewhere, it goes there too.
        payload = place(vars(self).get("event_type") if type else None, type, payload, headers)
        payload = place(vars(self).get("event_id") if id else None, id, payload, headers)
        return write_form({**payload, **labels}, headers)

    def label(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        """Label one CloudEvent of an Event Streams batch. Forms do not come here."""
        return {**payload, **_given(type=type, id=id)} if isinstance(payload, dict) else payload

    def attach(self, request: Request, keys: Sequence[Key]) -> dict[str, str]:
        """Sign the request, and add the hash of a JSON body to its URL."""
        if opens_json(request.body):
            separator = "&" if request.query else ""
            request.query += f"{separator}bodySHA256={sha256(request.body).hexdigest()}"
            request.url = f"{re.split('[?#]', request.url or '')[0]}?{request.query}"
        return super().attach(request, keys)

    def message(self, request: Request) -> Signable:
        """Return the signed bytes for the usual spelling of the URL."""
        return next(self._messages(request))

    def _messages(self, request: Request) -> Iterator[Signable]:
        fields = self._signed_fields(request)
        return ([url.encode("utf-8", "replace"), fields] for url in _spellings(request.url or ""))

    def _signed_fields(self, request: Request) -> bytes:
        """What follows the URL. A body that is not a form is bound by a hash in the query."""
        if request.method == "GET":
            if request.body:
                raise Rejected("bad_signature", "the signature does not cover the body of a GET request")
            return b""
        if "bodySHA256" in request.query and (claimed := request.arguments.get("bodySHA256")) is not None:
            if claimed.lower() != sha256(request.body).hexdigest():
                raise Rejected("bad_signature", "the body does not match bodySHA256")
            return b""
        document = self.parse_unverified(request)
        if opens_json(request.content()):
            raise Rejected("bad_signature", "a JSON body needs bodySHA256 in the URL")
        form = sorted(document.items())
        pairs = (
            name + value for name, values in form for value in ([values] if isinstance(values, str) else sorted(values))
        )
        return "".join(pairs).encode()


def _given(**fields: str | None) -> dict[str, str]:
    return {name: value for name, value in fields.items() if value is not None}
