"""What an attempt shows of its request and its response, all of which a customer can read."""

from contextlib import closing

import pytest

from tests.sending.proxy import Proxy
from webhook_guard.providers import HMAC, GitHub, Stripe

MARK = "[redacted]"


@pytest.fixture(params=["delivery", "test"])
def attempt(request):
    """Makes one attempt to a subscription, in either way."""

    def attempt(sender, subscription):
        if request.param == "test":
            return sender.test(subscription.id)
        id = sender.send("invoice.paid", {}, tenant=subscription.tenant)
        sender.drain()
        return sender.outbox.get(id).attempts[0]

    return attempt


def lowered(headers):
    return {name.lower(): value for name, value in headers.items()}


@pytest.mark.parametrize(
    ("scheme", "signatures"),
    [
        ("standard", ["webhook-signature"]),
        ("ed25519", ["webhook-signature"]),
        ("hmac", ["x-signature", "x-signature-next"]),
        ("stripe", ["stripe-signature"]),
        ("github", ["x-hub-signature-256"]),
    ],
)
def test_every_header_that_was_sent_shows_and_secret_ones_by_name(new_sender, subscriber, attempt, scheme, signatures):
    sender, own = new_sender(schemes={"stripe": Stripe, "github": GitHub}), {"x-env": "live", "accept": "text/plain"}
    subscription = sender.subscribe(subscriber.url, scheme=scheme, headers=own)
    sender.rotate(subscription.id)
    subscriber.answer = 200, {"X-Request-Id": "7"}, b""
    made = attempt(sender, subscription)
    assert lowered(made.request_headers) == subscriber.requests[0].headers | dict.fromkeys([*own, *signatures], MARK)
    assert (made.outcome, made.response_headers) == ("succeeded", {})


def test_a_failure_shows_the_responses_headers_and_no_secret(sender, subscriber, attempt):
    subscription = sender.subscribe(subscriber.url)
    plain = {"retry-after": "5", "access-control-allow-credentials": "true"}
    headers = plain | {"set-cookie": "a=b", "x-expected": subscription.secret}
    subscriber.answer = 401, headers, f"the secret is not {subscription.secret}".encode()
    made = attempt(sender, subscription)
    assert made.response == f"the secret is not {MARK}"
    assert made.response_headers == plain | {"set-cookie": MARK, "x-expected": MARK, "content-length": "68"}
    assert made.request_headers["webhook-id"] == subscriber.ids[0]


def test_headers_show_only_if_the_request_left(sender, subscriber, attempt):
    subscription, subscriber.answer = sender.subscribe(subscriber.url), lambda request, socket: None
    assert attempt(sender, subscription).request_headers["webhook-id"] == subscriber.ids[0]
    subscriber.close()
    made = attempt(sender, subscription)
    assert "refused" in made.error and made.request_headers == {}


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("status", [403, 407, 503])
def test_only_the_operator_hears_of_the_proxy(new_sender, subscriber, attempt, caplog, clock, scheme, status):
    caplog.set_level("INFO", "webhook_guard")
    with closing(Proxy(subscriber.port)) as proxy:
        proxy.refusal = b"HTTP/1.1 %d No\r\nServer: squid\r\nX-Squid-Error: ERR 0\r\n\r\nsquid-7: 10.0.0.5" % status
        sender = new_sender(proxy=f"http://{proxy.address}")
        made = attempt(sender, sender.subscribe(f"{scheme}://localhost:{subscriber.port}/", tenant="acme"))
    why = "it could not be reached" if status == 503 else "sending to it is not allowed"
    assert made.error == f"Cannot connect to localhost:{subscriber.port}: {why}"
    assert (made.status, made.response, made.request_headers, made.response_headers) == (None, None, {}, {})
    assert f"the proxy answered {status}" in caplog.text


def test_or_of_a_scheme_that_raises(new_sender, subscriber, attempt, caplog):
    class Broken(HMAC):
        def sign_with(self, keys, payload, type, *more):
            if type != "sample.sent":
                raise RuntimeError("vault.internal is down")
            return super().sign_with(keys, payload, type, *more)

    sender = new_sender(schemes={"broken": Broken})
    made = attempt(sender, sender.subscribe(subscriber.url, scheme="broken"))
    assert (made.error, made.traceback) == ("nothing was delivered, owing to a fault on our side", None)
    assert "RuntimeError" in caplog.text


def test_or_of_a_missing_key_or_scheme(new_sender, subscriber, caplog):
    id = new_sender(schemes={"stripe": Stripe}).subscribe(subscriber.url, scheme="stripe", tenant="acme").id
    for sender in (new_sender(), new_sender(encryption_key="x" * 32)):
        assert sender.test(id).error == "nothing was delivered, owing to a fault on our side"
        sender.send("a", 1, tenant="acme")
        sender.drain()
        acme = sender.tenant("acme")
        assert acme.problems() == [] and not any(each.error for entry in acme.outbox.list() for each in entry.attempts)
    assert "scheme must be" in caplog.text and "no encryption key" in caplog.text
