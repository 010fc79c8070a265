import ipaddress
import os
import signal
import socket
from contextlib import contextmanager

import pytest
from hypothesis import HealthCheck, settings

from tests import servers
from webhook_guard.stores.sqlite_files import EPHEMERAL_HOSTS

pytest.register_assert_rewrite("tests.providers.contract")

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fuzz", settings.get_profile("quick"), derandomize=False, max_examples=20_000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# What the tests start is thrown away, so it may use the default SQLite file even where they run in Kubernetes.
for variable in EPHEMERAL_HOSTS:
    os.environ.pop(variable, None)

# Hundreds of programs are started, and each would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A shell's background job ignores Ctrl-C, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def loopback_only():
    """A test that tries to look up or reach anything but this machine fails before a packet is sent."""

    def check(host):
        if host not in (None, "", "localhost") and not _is_loopback(host):
            pytest.fail(f"a test tried to reach {host}")

    def getaddrinfo(host, *args, real=socket.getaddrinfo, **options):
        check(host)
        return real(host, *args, **options)

    def connect(self, address, real=socket.socket.connect):
        if isinstance(address, tuple):
            check(address[0])
        return real(self, address)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", getaddrinfo)
        patch.setattr(socket.socket, "connect", connect)
        patch.delenv("WEBHOOK_GUARD_STORE", raising=False)
        yield


def _is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@contextmanager
def installed():
    """Skips the test if a program is missing; in CI that is a failure."""
    try:
        yield
    except servers.MissingProgram as missing:
        (pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip)(str(missing))


@pytest.fixture(scope="session")
def postgres():
    with installed(), servers.Postgres("fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with installed(), servers.PgBouncer(postgres) as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with installed(), servers.Redis() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def store_url(request, tmp_path):
    """An empty store of each kind. Parametrise it indirectly for "memory" or "pgbouncer"."""
    if request.param == "memory":
        return "memory://"
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue(request.param).fresh_url()


class Clock:
    def __init__(self, now=1_800_000_000.0):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


@pytest.fixture
def clock():
    return Clock()
