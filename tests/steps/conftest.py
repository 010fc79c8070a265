import pytest

from tests.ordering.support import App, stored_apps  # noqa: F401


@pytest.fixture
def app(clock):
    app = App("memory://", clock)
    yield app
    app.guard.close()
