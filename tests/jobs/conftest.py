import pytest

from webhook_guard import WebhookGuard


@pytest.fixture
def new_guard():
    """Makes guards, with no worker until one is started, and closes them afterwards."""
    guards = []

    def make(store="memory://", worker=False, **options):
        guards.append(WebhookGuard(store, worker=worker, **options))
        return guards[-1]

    yield make
    for guard in guards:
        guard.stop(0)
        guard.close()
