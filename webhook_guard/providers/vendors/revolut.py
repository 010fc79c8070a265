from typing import Any

from webhook_guard.events import Event
from webhook_guard.providers.base import Provider
from webhook_guard.providers.sources import dig
from webhook_guard.providers.subjects import Subject
from webhook_guard.signatures import MILLISECONDS, Header, TaggedHeader

_MERCHANT_OBJECTS = ("order", "payout", "subscription", "dispute")
# The Merchant API's events have no time. The others, such as two declined payments, can have the same body.
_HAPPEN_ONCE = (
    "ORDER_COMPLETED", "ORDER_CANCELLED", "ORDER_FAILED", "DISPUTE_WON", "DISPUTE_LOST",
    "PAYOUT_INITIATED", "PAYOUT_COMPLETED", "PAYOUT_FAILED",
    "SUBSCRIPTION_INITIATED", "SUBSCRIPTION_FINISHED", "SUBSCRIPTION_CANCELLED",
)  # fmt: skip


def _merchant_object(event: Event) -> str | None:
    kind = str(dig(event.payload, "event")).partition("_")[0].lower()
    return Subject(f"{kind}_id", kind=kind)(event) if kind in _MERCHANT_OBJECTS else None


def _happens_once(event: Event) -> str | None:
    return _merchant_object(event) if dig(event.payload, "event") in _HAPPEN_ONCE else None


class Revolut(Provider):
    """Revolut's Business and Merchant webhooks. The secret is the whole `wsk_` text."""

    signature = TaggedHeader("Revolut-Signature")
    signed = "v1.{timestamp}.{body}"
    timestamp = Header("Revolut-Request-Timestamp")
    time_format = MILLISECONDS
    tolerance = 300
    event_type = "event"
    data = "data"
    subject = (_merchant_object, "data.id")  # The Business API's ids are unique across kinds.
    version = "timestamp"
    subjectless = ("ORDER_*", "PAYOUT_*", "SUBSCRIPTION_*", "DISPUTE_*")
    event_time = ("timestamp", _happens_once)
    dedupe = "payload"

    def stamp(self, payload: dict[str, Any], type: str | None, moment: float) -> Any:
        # The Merchant API's events are in capitals, and have no time.
        return payload if str(type or payload.get("event")).isupper() else super().stamp(payload, type, moment)
