"""The pytest plugin. Every run of pytest loads it, so it imports the kit only when the fixture is asked for."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from webhook_guard.testing import WebhookKit


@pytest.fixture
def webhook_kit() -> "type[WebhookKit]":
    """Call it with a WebhookGuard: `webhook_kit(guard).deliver("/webhooks/stripe", "invoice.paid")`."""
    from webhook_guard.testing import WebhookKit

    return WebhookKit
