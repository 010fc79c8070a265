"""Deliver signed events to a guard's handlers in tests, with no vendor, secret or network."""

from webhook_guard.testing.kit import WebhookKit
from webhook_guard.testing.results import Call, Result

__all__ = ["Call", "Result", "WebhookKit"]
