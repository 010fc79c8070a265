import os
import zlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from webhook_guard.events import Event
from webhook_guard.providers.base import Provider
from webhook_guard.providers.request import Request, SignedRequest
from webhook_guard.providers.sources import dig, planted
from webhook_guard.replies import Reply
from webhook_guard.signatures import Eddsa, Header, Key, SignatureHeader

_KINDS = {"2": "command", "3": "component", "4": "autocomplete", "5": "modal"}
_NUMBERS = {kind: int(number) for number, kind in _KINDS.items()}
# Discord wants a content type even on an empty reply.
_NO_CONTENT = Reply(204, headers={"Content-Type": "application/json"})


def _kind(event: Event) -> str:
    number = str(dig(event.payload, "type") or "")
    return _KINDS.get(number, number)


class _Discord(Provider):
    algorithm = Eddsa()
    signature = SignatureHeader("X-Signature-Ed25519")
    signed = "{timestamp}{body}"
    timestamp = Header("X-Signature-Timestamp")


class Discord(_Discord):
    """Interactions. The type is `command.<name>` or `autocomplete.<name>`, `component.<id>` or `modal.<id>`."""

    tolerance = 300
    event_type = staticmethod(_kind)
    event_subtype = ("data.name", "data.custom_id")
    event_id = "id"
    resends = False
    # For a handler that answers through the callback API and returns no reply.
    acknowledgement = Reply(202)

    def answer(self, request: Request, key: Key | None) -> Reply | None:
        return Reply(json={"type": 1}) if dig(request.document, "type") == 1 else None

    def is_interactive(self, request: Request) -> bool:
        return True

    def label(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        kind, _, name = (type or "").partition(".")
        if type and self.event_type is _kind and isinstance(payload, dict):
            payload, type = {**payload, "type": _NUMBERS.get(kind, kind)}, None
            if name:
                payload = planted(payload, "data.custom_id" if kind in ("component", "modal") else "data.name", name)
        return super().label(payload, type, id, headers)


class DiscordEvents(_Discord):
    """Webhook events. They have no id, but each body holds its event's time to the microsecond."""

    # Retries last ten minutes and may keep the first timestamp.
    tolerance = 900
    event_type = "event.type"
    dedupe = "body"
    acknowledgement = _NO_CONTENT

    def answer(self, request: Request, key: Key | None) -> Reply | None:
        return _NO_CONTENT if dig(request.document, "type") == 0 else None

    def sign_with(
        self, keys: Sequence[Key], payload: Any, type: str | None, id: str | None, url: str | None, now: float
    ) -> SignedRequest:
        if isinstance(payload, dict):
            payload = {"version": 1, "type": 1, **payload}
            if payload["type"] == 1 and dig(payload, "event.timestamp") is None:
                # With no place for the id, it sets the microseconds, so that another id makes another event.
                microsecond = zlib.crc32(id.encode() if id else os.urandom(8)) % 1_000_000
                moment = f"{datetime.fromtimestamp(now, UTC):%Y-%m-%dT%H:%M:%S}.{microsecond:06}"
                payload = planted(payload, "event.timestamp", moment)
        return super().sign_with(keys, payload, type, id, url, now)
