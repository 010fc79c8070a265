"""Webhooks done right: only authentic events reach a handler, none is lost, and a duplicate does not run twice."""

from webhook_guard import providers
from webhook_guard.errors import (
    ConfigError,
    Discard,
    InvalidURL,
    Rejected,
    RetryLater,
    StoreUnavailable,
    WebhookGuardError,
)
from webhook_guard.events import Event
from webhook_guard.replies import Reply
from webhook_guard.signatures import Header

__all__ = [
    "ConfigError",
    "Discard",
    "Event",
    "Header",
    "InvalidURL",
    "Rejected",
    "Reply",
    "RetryLater",
    "StoreUnavailable",
    "WebhookGuardError",
    "providers",
]
