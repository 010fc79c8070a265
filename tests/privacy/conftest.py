import pytest

from tests.privacy.shop import Shop
from tests.sending.conftest import new_sender, new_subscriber, subscriber  # noqa: F401


@pytest.fixture
def new_shop(store_url, clock):
    made = []

    def new(key=None, **options):
        made.append(Shop(store_url, clock, key, **options))
        return made[-1]

    yield new
    for shop in made:
        shop.guard.close()


@pytest.fixture(autouse=True)
def without_waits(monkeypatch):
    """Each write reads the keyring, and no job starts during an erasure."""
    for name in ("jobs.keyring.TRUSTED_FOR", "joblog.erasure.FRESH_FOR", "sending.deletion.FRESH_FOR"):
        monkeypatch.setattr(f"webhook_guard.{name}", 0)
