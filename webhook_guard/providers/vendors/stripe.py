from typing import Any, Literal, TypeAlias, Unpack, overload

from webhook_guard.errors import ConfigError, Discard
from webhook_guard.events import Event
from webhook_guard.providers.base import Provider
from webhook_guard.providers.options import Keys, Options
from webhook_guard.providers.request import Request
from webhook_guard.providers.sources import as_text, dig
from webhook_guard.providers.subjects import LifeCycle, Subject, Version, resource, whole_number
from webhook_guard.replies import Reply
from webhook_guard.signatures import RFC3339, SECONDS, TaggedHeader

Livemode: TypeAlias = bool | Literal["any"] | None

# `created` has whole seconds. Within one, an object's creation comes first and its deletion last, but an authorization
# is created after its request. Stores hold these fractions, so none may be lowered.
_FRACTIONS = {
    "created": 0,
    "issuing_authorization.created": 0.3,
    "issuing_authorization.updated": 0.4,
    "deleted": 0.5,
    "detached": 0.5,
}
# Stripe's objects share their words for states, and agree on this order.
_STATUS = LifeCycle(
    "data.object.status",
    "draft incomplete not_started",
    "*",
    "in_transit requires_capture submitted uncollectible *under_review",
    "accepted closed complete completed consumed delivered lost paid posted released succeeded verified won "
    "prevented warning_closed",
    "canceled expired failed incomplete_expired returned reversed void",
)
# These only grow, as when a charge is captured and then refunded in parts.
_TOTALS = ("captured", "refunded", "amount_captured", "amount_paid", "amount_refunded", "amount_reversed")
# The objects of which an account has one, and those that are named by what they belong to.
_SETTINGS = ("balance", "balance_settings", "tax.settings")
_OWNERS = ("subscription", "parent.subscription_details.subscription", "customer", "customer_account")


def _connected_account(event: Event) -> Any:
    return dig(event.payload, "context" if dig(event.payload, "object") == "v2.core.event" else "account")


def _account_and_mode(event: Event) -> str:
    """Ids that the user chooses, such as a coupon's, can recur in another account or mode."""
    return f"{_connected_account(event) or ''}{'(test)' if dig(event.payload, 'livemode') is False else ''}"


def _owner(event: Event) -> str | None:
    """Name an object that has no id, such as a cash balance or an upcoming invoice."""
    if dig(event.data, "object") in _SETTINGS:
        return "account"
    owner = next(filter(None, (as_text(dig(event.data, path)) for path in _OWNERS)), None)
    alert = as_text(dig(event.data, "alert.id"))
    return "@".join(filter(None, (alert, owner))) if dig(event.data, "object") else None


def _moment(event: Event) -> float | None:
    created, type = dig(event.payload, "created"), str(dig(event.payload, "type"))
    if isinstance(created, str):  # A thin event's time has milliseconds.
        return RFC3339.parse(created)
    fraction = _FRACTIONS.get(type, _FRACTIONS.get(type.rpartition(".")[2], 0.25))
    return created + fraction if isinstance(created, int) else None


def _total(event: Event) -> int:
    return sum(whole_number(dig(event.data, name)) for name in _TOTALS)


class Stripe(Provider):
    """Stripe's snapshot and thin events. The key is the whole `whsec_` text, not decoded.

    livemode: True takes only live events and False only test events; the others are recorded as discarded. "any" takes
        both. Connect sends connected accounts' test events to live endpoints too, so until this is set such an event
        is kept as dead and reaches no handler.
    """

    signature = TaggedHeader("Stripe-Signature", timestamp_tag="t")
    signed = "{timestamp}.{body}"
    tolerance = 300
    event_type = "type"
    event_id = "id"
    event_time = "created"
    event_time_format = SECONDS
    data = "data.object"
    subject = Subject(
        ("data.object.object", "related_object.type", resource("type")),
        ("data.object.id", "related_object.id", _owner),
        within=_account_and_mode,
    )
    version = Version(_moment, _STATUS, _total, width=12)
    # The thin events that name no object.
    subjectless = (
        "v1.account.application.*", "v1.account.external_account.*", "v1.billing.meter.no_meter_found",
        "v1.billing_portal.session.*", "v1.customer.source.*", "v1.entitlements.*", "v1.invoice.upcoming",
        "v1.payment_attempt_record_entry.*", "v1.reserve.*_changed", "v1.source.*.*", "v2.core.account_link.*",
    )  # fmt: skip

    @overload
    def __init__(self, secret: Keys, /, *, livemode: Livemode = None, **options: Unpack[Options]) -> None: ...
    @overload
    def __init__(self, *, secret: Keys, livemode: Livemode = None, **options: Unpack[Options]) -> None: ...
    def __init__(self, secret: Any = None, *, livemode: Livemode = None, **options: Unpack[Options]) -> None:
        if not isinstance(livemode, bool | None) and livemode != "any":
            raise ConfigError(f'livemode must be True, False or "any", not {livemode!r}')
        self.livemode = livemode
        super().__init__(secret, **options)

    def admit(self, event: Event) -> None:
        is_live = event.payload.get("livemode") if isinstance(event.payload, dict) else None
        if self.livemode is None and is_live is False and _connected_account(event):
            raise ConfigError(
                "this is a connected account's test event, which Stripe also sends to live endpoints: "
                'pass livemode=True, False or "any" to Stripe() to say which events you want'
            )
        if isinstance(self.livemode, bool) and is_live is (not self.livemode):
            raise Discard(f"this is a {'live' if is_live else 'test'} event, and Stripe() has livemode={self.livemode}")

    def is_interactive(self, request: Request) -> bool:
        """Say whether a cardholder waits for Issuing's real-time authorization."""
        return bool(dig(request.document, "type") == "issuing_authorization.request")

    def reply(self, value: Any, request: Request) -> Reply | None:
        """Send a decision, which Stripe reads only if it names an API version."""
        reply = super().reply(value, request) if isinstance(value, dict) else None
        version = as_text(dig(request.document, "api_version"))
        return Reply(json=value, headers={"Stripe-Version": version}) if reply and version else reply
