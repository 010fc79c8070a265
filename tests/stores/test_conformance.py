import pytest

from tests.stores.conformance import StoreContract
from webhook_guard.stores import open_store


@pytest.mark.parametrize("store_url", ["memory", "sqlite", "postgres", "pgbouncer", "redis"], indirect=True)
class TestBuiltInStores(StoreContract):
    @pytest.fixture
    def store(self, store_url):
        store = open_store(store_url)
        yield store
        store.close()
