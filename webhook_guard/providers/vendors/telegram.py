import re
from typing import Any

from webhook_guard.errors import ConfigError
from webhook_guard.events import Event
from webhook_guard.providers.carriers import InHeader
from webhook_guard.providers.request import Request
from webhook_guard.providers.shared_token import SharedToken
from webhook_guard.providers.sources import dig
from webhook_guard.providers.subjects import Subject
from webhook_guard.signatures import Key

# A person waits for the answer to each of these, and it is worthless after some seconds.
_QUERIES = ("callback_query", "inline_query", "shipping_query", "pre_checkout_query")
_KINDS = (
    "message", "edited_message", "channel_post", "edited_channel_post", *_QUERIES,
    "business_connection", "business_message", "edited_business_message", "deleted_business_messages",
    "message_reaction", "message_reaction_count", "chosen_inline_result", "purchased_paid_media",
    "poll", "poll_answer", "my_chat_member", "chat_member", "chat_join_request", "chat_boost", "removed_chat_boost",
)  # fmt: skip


def _kind(event: Event) -> str | None:
    """An update has its id and one other field, whose name says what it is."""
    return next((name for name in event.payload if name != "update_id"), None) if type(event.payload) is dict else None


def _chat(event: Event) -> str | None:
    return Subject(f"{_kind(event)}.chat.id", kind="chat")(event)


class Telegram(SharedToken):
    """Telegram signs nothing. The secret is the `secret_token` given to `setWebhook`, and not the bot's token."""

    carriers = (InHeader("X-Telegram-Bot-Api-Secret-Token"),)
    event_type = (_kind,)
    event_id = "update_id"
    # Each bot counts its own updates, and starts again at random after an idle week. So the id is no version either.
    dedupe = "payload"
    data = _KINDS
    subject = (_chat, Subject("callback_query.message.chat.id", kind="chat"))
    punishes_errors = True  # A failing update holds back its chat's later ones.

    def load_key(self, material: Any) -> Key:
        """Read one secret, and refuse a bot's token. Telegram allows no colon in a `secret_token`."""
        key = super().load_key(material)
        if re.fullmatch(rb"\d+:[\w-]+", key.sign(())):
            raise ConfigError("this looks like the bot's token: give the secret_token that you passed to setWebhook")
        return key

    def is_interactive(self, request: Request) -> bool:
        """Say whether the update is a callback, inline, shipping or pre-checkout query."""
        return any(dig(request.document, kind) is not None for kind in _QUERIES)

    def label(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        """Put the payload under the type's name, unless it is already a whole update. An id is a number."""
        if type and isinstance(payload, dict) and "update_id" not in payload and type not in payload:
            payload = {type: payload}
        payload = super().label(payload, type, id, headers)
        if isinstance(payload, dict) and id and id.isdecimal() and payload.get("update_id") == id:
            return {**payload, "update_id": int(id)}
        return payload
