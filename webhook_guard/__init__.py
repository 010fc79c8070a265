"""Webhooks done right: only authentic events reach a handler, none is lost, and a duplicate does not run twice."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from webhook_guard import catchup, providers
from webhook_guard.errors import (
    ConfigError,
    Discard,
    InvalidURL,
    NotFound,
    Rejected,
    RetryLater,
    StoreUnavailable,
    WebhookGuardError,
)
from webhook_guard.events import Event
from webhook_guard.guard import WebhookGuard
from webhook_guard.joblog.entries import Attempt, Entry, JobEntry, Status, Step
from webhook_guard.joblog.health import Health
from webhook_guard.joblog.problems import Problem
from webhook_guard.joblog.retention import Retention
from webhook_guard.jobs.retry import RetryPolicy
from webhook_guard.middleware.asgi import ASGIMiddleware
from webhook_guard.middleware.wsgi import WSGIMiddleware
from webhook_guard.providers import Provider, SignedRequest
from webhook_guard.receiving.endpoints import Endpoint
from webhook_guard.receiving.exchange import verified_event, verified_events
from webhook_guard.receiving.handlers import Router
from webhook_guard.receiving.inbox import Inbox
from webhook_guard.receiving.ordering import Limit
from webhook_guard.receiving.rejections import Rejection, RejectionCount
from webhook_guard.replies import Reply
from webhook_guard.signatures import Header
from webhook_guard.stores import Store

if TYPE_CHECKING:
    from webhook_guard.sender import Sender
    from webhook_guard.sending.deliveries import Delivery
    from webhook_guard.sending.messages import Message
    from webhook_guard.sending.outbox import Outbox
    from webhook_guard.sending.subscriptions import Subscription
    from webhook_guard.sending.tenants import Tenant
else:
    _SENDING = {
        "Delivery": "sending.deliveries",
        "Message": "sending.messages",
        "Outbox": "sending.outbox",
        "Sender": "sender",
        "Subscription": "sending.subscriptions",
        "Tenant": "sending.tenants",
    }

    def __getattr__(name: str) -> Any:
        """Import the sender on first use, so that an app that only receives does not pay for it."""
        if name not in _SENDING:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_SENDING[name]}"), name)


__all__ = [
    "ASGIMiddleware",
    "Attempt",
    "ConfigError",
    "Delivery",
    "Discard",
    "Endpoint",
    "Entry",
    "Event",
    "Header",
    "Health",
    "Inbox",
    "InvalidURL",
    "JobEntry",
    "Limit",
    "Message",
    "NotFound",
    "Outbox",
    "Problem",
    "Provider",
    "Rejected",
    "Rejection",
    "RejectionCount",
    "Reply",
    "Retention",
    "RetryLater",
    "RetryPolicy",
    "Router",
    "Sender",
    "SignedRequest",
    "Status",
    "Step",
    "Store",
    "StoreUnavailable",
    "Subscription",
    "Tenant",
    "WSGIMiddleware",
    "WebhookGuard",
    "WebhookGuardError",
    "catchup",
    "providers",
    "verified_event",
    "verified_events",
]
