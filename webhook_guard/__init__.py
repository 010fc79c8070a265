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
from webhook_guard.guard import WebhookGuard
from webhook_guard.jobs.ledger import Retention
from webhook_guard.jobs.retry import RetryPolicy
from webhook_guard.middleware.asgi import ASGIMiddleware
from webhook_guard.middleware.wsgi import WSGIMiddleware
from webhook_guard.providers import Provider, SignedRequest
from webhook_guard.receiving.endpoints import Endpoint
from webhook_guard.receiving.exchange import verified_event, verified_events
from webhook_guard.replies import Reply
from webhook_guard.sending.sender import Sender
from webhook_guard.signatures import Header
from webhook_guard.stores import Store

__all__ = [
    "ASGIMiddleware",
    "ConfigError",
    "Discard",
    "Endpoint",
    "Event",
    "Header",
    "InvalidURL",
    "Provider",
    "Rejected",
    "Reply",
    "Retention",
    "RetryLater",
    "RetryPolicy",
    "Sender",
    "SignedRequest",
    "Store",
    "StoreUnavailable",
    "WSGIMiddleware",
    "WebhookGuard",
    "WebhookGuardError",
    "providers",
    "verified_event",
    "verified_events",
]
