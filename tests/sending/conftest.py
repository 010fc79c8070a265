import ssl
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.sending.subscriber import Subscriber
from webhook_guard import RetryPolicy, Sender


@pytest.fixture
def new_subscriber():
    made = []

    def new(**options):
        made.append(Subscriber(**options))
        return made[-1]

    yield new
    for subscriber in made:
        subscriber.close()


@pytest.fixture
def subscriber(new_subscriber):
    return new_subscriber()


@pytest.fixture
def new_sender(clock, tmp_path):
    """Senders that share one SQLite file unless told otherwise, and retry after 60 s and 600 s."""
    made = []
    defaults = {
        "encryption_key": "k" * 32,
        "store": f"sqlite:///{tmp_path}/store.db",
        "retry": RetryPolicy([60, 600], jitter=0),
        "worker": False,
        "allow_http": True,
        "allow_networks": ["127.0.0.1/32"],
        "clock": clock,
    }

    def new(**options):
        made.append(Sender(**{name: value for name, value in (defaults | options).items() if value is not ...}))
        return made[-1]

    yield new
    for sender in made:
        sender.stop(0)
        sender.close()


@pytest.fixture
def sender(new_sender):
    return new_sender()


@pytest.fixture
def stored_sender(new_sender, store_url):
    """A sender on each kind of store."""
    return new_sender(store=store_url)


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """A certificate for `localhost` alone: its file, a server's context, and a client's context that trusts it."""
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.now(UTC),
    )
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path_factory.mktemp("tls") / "localhost.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(path)
    return SimpleNamespace(path=path, server=server, client=ssl.create_default_context(cafile=path))
