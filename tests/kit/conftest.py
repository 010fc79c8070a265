import asyncio

import pytest

from webhook_guard import (
    WebhookGuard,
    providers,
)
from webhook_guard.testing import WebhookKit


class Awaiting:
    """The kit's async methods under the plain names."""

    def __init__(self, kit):
        self.kit = kit

    def __getattr__(self, name):
        if name not in ("deliver", "resend", "stress", "drain"):
            return getattr(self.kit, name)
        return lambda *args, **options: asyncio.run(getattr(self.kit, f"a{name}")(*args, **options))


@pytest.fixture(params=["sync", "async"])
def kit_for(request):
    wrap = Awaiting if request.param == "async" else lambda kit: kit
    return lambda *args, **options: wrap(WebhookKit(*args, **options))


@pytest.fixture
def guard(tmp_path):
    return WebhookGuard(f"sqlite:///{tmp_path}/real.db", worker=False)


@pytest.fixture
def stripe(guard):
    return guard.endpoint("/stripe", providers.Stripe("whsec_real"))
