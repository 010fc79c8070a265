import json
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

from webhook_guard.errors import ConfigError, Rejected
from webhook_guard.events import Event
from webhook_guard.providers.base import Provider
from webhook_guard.providers.identities import Identity
from webhook_guard.providers.payloads import opens_json
from webhook_guard.providers.request import Request
from webhook_guard.providers.sources import as_text, dig, planted
from webhook_guard.providers.subjects import Subject, Version, created_first
from webhook_guard.replies import Reply
from webhook_guard.signatures import BASE64, Hmac, Key, SignatureHeader

_HEADER = SignatureHeader("HmacSignature", encoding=BASE64)
_ITEM = "NotificationRequestItem"
_ITEM_SIGNATURE = "additionalData.hmacSignature"
_SIGNED_FIELDS = (
    "pspReference",
    "originalReference",
    "merchantAccountCode",
    "merchantReference",
    "amount.value",
    "amount.currency",
    "eventCode",
    "success",
)
# Where a platform webhook has its business object: the current platforms, and the classic ones.
_PLATFORM_DATA = ("data", "content")
# Where the objects have their id that have it neither in `id` nor in a field with their own name.
_IDS = {
    "balance": "balanceAccountId",
    "balanceAccountSweep": "sweep.id",
    "cardorder": "cardOrderItemId",
    "merchant": "merchantId",
    "token": "storedPaymentMethodId",
}
# The classic platforms' other events tell of one check or one payout, and so replace nothing.
_CLASSIC_STATES = (
    "ACCOUNT_CREATED", "ACCOUNT_UPDATED",
    "ACCOUNT_HOLDER_CREATED", "ACCOUNT_HOLDER_UPDATED", "ACCOUNT_HOLDER_STATUS_CHANGE",
)  # fmt: skip
_PLATFORM_TYPES = ("balancePlatform.", "merchant.", "paymentMethod.", "recurring.", "terminal")


def _unwrapped(item: Any) -> Any:
    return dig(item, _ITEM) or item


def _signed_text(item: Any) -> bytes:
    """Raises ValueError for an item that Adyen would not send."""
    values = [dig(item, path) for path in _SIGNED_FIELDS]
    if not all(type(value) in (str, int, type(None)) for value in values):
        raise ValueError("a signed field is not text")
    texts = ["" if value is None else str(value) for value in values]
    # Colons are not escaped, so a reference that holds some could otherwise be read as the amount or the type.
    *_, amount, currency, code, success = texts
    if ":" in amount + currency + code or not code.strip() or success not in ("true", "false"):
        raise ValueError("the amount, eventCode or success is not valid")
    return ":".join(texts).encode()


def _subject(event: Event) -> str | None:
    """Name a standard item's payment, or the object in a platform's webhook."""
    payload = event.payload
    if dig(payload, "eventCode"):
        reference = as_text(dig(payload, "originalReference")) or as_text(dig(payload, "pspReference"))
        return reference and f"payment:{reference}"
    if type := as_text(dig(payload, "eventType")):
        kind = "accountHolder" if type.startswith("ACCOUNT_HOLDER_") else "account"
        return Subject(f"content.{kind}Code", kind=kind)(event) if type.startswith("ACCOUNT_") else None
    kind = str(dig(payload, "type")).rpartition(".")[0]
    name = kind.rpartition(".")[2]
    return Subject(("data.id", f"data.{_IDS.get(name, f'{name}.id')}"), kind=kind)(event)


def _time(event: Event) -> Any:
    """Return a platform's signed time. A standard item's is not signed, and the item replaces no other."""
    payload = event.payload
    if type := dig(payload, "eventType"):
        return dig(payload, "eventDate") if type in _CLASSIC_STATES else None
    return None if dig(payload, "eventCode") else dig(payload, "timestamp") or dig(payload, "createdAt")


class Adyen(Provider):
    """Adyen's standard webhooks, in which each item signs eight of its fields, and platform ones, which sign the body.

    The secret is the hex HMAC key. The type is an item's `eventCode`, or a platform's `type` or `eventType`.
    """

    algorithm = Hmac("sha256", decode=bytes.fromhex)
    batch = "notificationItems"
    signature_fields = (_ITEM_SIGNATURE,)
    event_type = ("eventCode", "type", "eventType")
    event_id = "pspReference"
    id_qualifiers = (
        "eventCode",
        "success",
        "merchantAccountCode",
        "amount.value",
        "originalReference",
        "merchantReference",
    )
    data = _PLATFORM_DATA
    subject = staticmethod(_subject)
    version = ("data.sequenceNumber", Version(_time, created_first(event_type)))
    subjectless = (
        "*.balance.*", "*.cardorder.*", "*.notificationOfChange", "*.relayed",
        # Standard items, and most events of the classic platforms.
        *(f"{letter}*" for letter in ascii_uppercase),
    )  # fmt: skip
    event_time = ("timestamp", "createdAt")
    acknowledgement = Reply(body="[accepted]")
    punishes_errors = True  # A failing event holds back those behind it.
    waits_for = 10

    def authenticate(self, request: Request, keys: Sequence[Key]) -> int:
        """Check the signature in the header if there is one, and otherwise that of every item."""
        if _HEADER.find(request.headers):
            index = self.match(keys, [request.body], _HEADER.read(request.headers)[0])
            # An item's signature covers text that is not JSON, and must not pass for a body's.
            if not opens_json(request.body):
                raise Rejected("bad_signature", "a body signed in the header must be JSON")
            return index
        # Items are unwrapped one by one, so that a forgery is refused at its first.
        items = super().split(self.parse_unverified(request)) or [None]
        return max(self._match_item(_unwrapped(item), keys) for item in items)

    def _match_item(self, item: Any, keys: Sequence[Key]) -> int:
        signature = dig(item, _ITEM_SIGNATURE)
        if not isinstance(signature, str):
            raise Rejected("missing_signature", "no HmacSignature header, and not every item has an hmacSignature")
        if any(name in item for name in _PLATFORM_DATA):
            raise Rejected("malformed_signature", "an item has an unsigned field that would become event.data")
        try:
            return self.match(keys, [_signed_text(item)], [BASE64.decode(signature)])
        except ValueError:
            raise Rejected("malformed_signature", "an item's signature or signed fields cannot be read") from None

    def split(self, document: Any) -> Sequence[Any]:
        """Return the items without their wrappers."""
        return [_unwrapped(item) for item in super().split(document)]

    def join(self, payload: Any) -> Any:
        return super().join({_ITEM: payload})

    def identity(self, event: Event, request: Request, position: int) -> Identity:
        """Key a standard item on its signed fields, and a platform's webhook on its body."""
        # A stored request has lost its signature header, so the header's absence alone does not show an item.
        is_item = dig(event.payload, _ITEM_SIGNATURE) is not None and not _HEADER.find(request.headers)
        if is_item or (event.id is not None and self.event_id is not Adyen.event_id):
            return super().identity(event, request, position)
        # With neither a reference nor a time, two real events can have the same body.
        is_unique = event.id or self.fields.time(event, request.headers)
        return (request.fingerprint(), position) if is_unique else None

    def is_interactive(self, request: Request) -> bool:
        """Say whether a cardholder waits for a relayed authorisation or authentication."""
        is_platform = _HEADER.find(request.headers) is not None
        return is_platform and str(dig(request.document, "type")).endswith(".relayed")

    def compose(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        """Send a platform's payload as it is, and any other as a batch of standard items."""
        if isinstance(payload, dict) and "eventType" in payload:
            return {**payload, "eventType": type or payload["eventType"], **({"pspReference": id} if id else {})}
        if isinstance(payload, dict) and (type or str(payload.get("type"))).startswith(_PLATFORM_TYPES):
            return {**payload, "type": type or payload["type"]}
        return super().compose(payload, type, id, headers)

    def label(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        """Wrap one standard item, which by default is a successful authorisation."""
        if not isinstance(payload, dict):
            return payload
        item = {"eventCode": "AUTHORISATION", "success": "true", **payload.get(_ITEM, payload)}
        item["success"] = str(item["success"]).lower()
        return {_ITEM: super().label(item, type, id, headers)}

    def attach(self, request: Request, keys: Sequence[Key]) -> dict[str, str]:
        """Sign each item of a batch, or else the whole body."""
        if not opens_json(request.body):
            raise ConfigError("Adyen signs only a JSON object")
        document = json.loads(request.body) if b'"notificationItems"' in request.body else None
        if not isinstance(dig(document, "notificationItems"), list):
            return _HEADER.write([keys[0].sign([request.body])], "")
        items = []
        for item in self.split(document):
            try:
                signature = BASE64.encode(keys[0].sign([_signed_text(item)]))
            except ValueError as error:
                raise ConfigError(f"Adyen would not send this item: {error}") from None
            items.append({_ITEM: planted(item, _ITEM_SIGNATURE, signature)})
        request.body = self.serialise({"live": "false", **planted(document, "notificationItems", items)}, {})
        return {}
