import pytest

from tests.dashboard.conftest import browser  # noqa: F401
from tests.dashboard.hosting import serving
from tests.portal.product import Customer, new_sender
from tests.sending.conftest import new_subscriber, subscriber, tls  # noqa: F401


@pytest.fixture(params=["asgi", "wsgi"])
def protocol(request):
    return request.param


@pytest.fixture
def store(request, tmp_path):
    kind = getattr(request, "param", "memory")
    local = {"memory": "memory://", "sqlite": f"sqlite:///{tmp_path}/store.db"}
    return local.get(kind) or request.getfixturevalue(kind).fresh_url()


@pytest.fixture
def sender(store, clock):
    sender = new_sender(store, clock=clock, worker=False)
    yield sender
    sender.close()


@pytest.fixture
def client(protocol, sender):
    with serving(protocol, sender) as client:
        yield client


@pytest.fixture
def enter(client, sender):
    return lambda tenant="acme", **options: Customer(
        client, sender.tenant(tenant).portal_link("ann@example.com", **options)
    )
