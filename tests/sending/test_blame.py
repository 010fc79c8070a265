"""A fault of ours costs a subscriber nothing, and a subscriber's fault is not taken for ours."""

import ssl
from contextlib import closing

import pytest

from tests.sending.proxy import Proxy
from webhook_guard.sending.http import dialer

DAY = 86_400
TENANTS = [f"tenant-{number}" for number in range(10)]


def refusal(status, *headers):
    return "\r\n".join([f"HTTP/1.1 {status} No", *headers, "Content-Length: 0", "Connection: close", "", ""]).encode()


@pytest.fixture(params=["https", "http"])
def subscriber(request, new_subscriber, tls):
    subscriber = new_subscriber(tls=tls.server if request.param == "https" else None)
    subscriber.url = subscriber.url.replace("127.0.0.1", "localhost")
    return subscriber


@pytest.fixture
def proxy(subscriber):
    with closing(Proxy(subscriber.port)) as proxy:
        yield proxy


@pytest.fixture
def new_process(new_sender, proxy, tls):
    """Each of these senders knows only what the store tells it."""
    options = {"proxy": f"http://{proxy.address}", "ssl_context": tls.client}
    return lambda **more: new_sender(**options, **more)


def send_to_each(sender, tenants):
    for tenant in tenants:
        sender.send("a", 1, tenant=tenant)


def failures(sender):
    return sum(attempt.outcome == "failed" for entry in sender.outbox.list() for attempt in entry.attempts)


def statuses(sender):
    return {entry.status for entry in sender.outbox.list()}


@pytest.mark.parametrize("status", [403, 407])
@pytest.mark.slow
def test_a_proxy_that_refuses_everybody_is_our_fault_until_it_is_mended(
    new_process, store_url, proxy, subscriber, clock, status
):
    sender, proxy.refusal = new_process(store=store_url), refusal(status)
    for tenant in TENANTS:
        sender.subscribe(subscriber.url, tenant=tenant)
    send_to_each(sender, TENANTS)
    sender.drain()
    assert failures(sender) == 4  # Until the fifth tenant, it looked like theirs.

    for _ in range(3):
        clock.advance(2 * DAY)
        new_process(store=store_url).drain()
    assert (failures(sender), statuses(sender)) == (4, {"pending"})
    assert all(each.enabled for each in sender.subscriptions())
    health = new_process(store=store_url).health()
    assert not health.ok and any("proxy" in reason for reason in health.reasons)

    proxy.refusal = None
    new_process(store=store_url).drain()
    assert (len(subscriber.requests), statuses(sender)) == (10, {"succeeded"})
    assert new_process(store=store_url).health().ok


@pytest.mark.parametrize("subscriptions", [1, 2])
def test_the_first_tenants_to_be_refused_are_cleared_of_blame(new_process, proxy, subscriber, clock, subscriptions):
    sender, proxy.refusal = new_process(), refusal(403)
    for tenant in TENANTS[:5]:
        for _ in range(subscriptions):
            sender.subscribe(subscriber.url, tenant=tenant)
        send_to_each(sender, [tenant])
        sender.drain()
    clock.advance(6 * DAY)
    new_process().drain()
    proxy.refusal, subscriber.answer = None, 503
    new_process().drain()
    assert len(subscriber.requests) == 5 * subscriptions
    assert all(each.enabled for each in sender.subscriptions())


@pytest.mark.parametrize("tenants", [TENANTS[:1] * 12, TENANTS[:4] * 3], ids=["one tenant", "four tenants"])
def test_few_tenants_with_many_refused_subscriptions_bear_their_own_failures(new_process, proxy, subscriber, tenants):
    sender, proxy.refusal = new_process(), refusal(403)
    for number, tenant in enumerate(tenants):
        sender.subscribe(subscriber.url.replace("localhost", f"host-{number}.localhost"), tenant=tenant)
    send_to_each(sender, set(tenants))
    sender.drain()
    assert failures(sender) == 12
    assert sender.health().ok and new_process().health().ok


def test_refusals_with_a_post_getting_through_between_them_do_not_add_up(new_process, proxy, subscriber):
    sender = new_process()
    for tenant in TENANTS:
        sender.subscribe(subscriber.url, tenant=tenant)
    for proxy.refusal, tenants in [(refusal(403), TENANTS[:4]), (None, TENANTS[4:5]), (refusal(403), TENANTS[5:9])]:
        send_to_each(sender, tenants)
        new_process().drain()
    assert (failures(sender), len(subscriber.requests), sender.health().ok) == (8, 1, True)


def test_a_407_with_no_challenge_is_that_deliverys_failure(new_process, proxy, subscriber, clock):
    sender, proxy.refusal = new_process(), refusal(407)
    sender.subscribe(subscriber.url, tenant="acme")
    id = sender.send("a", 1, tenant="acme")
    for wait in (0, 60, 600):
        clock.advance(wait)
        assert (sender.drain(), sender.drain(), sender.health().ok) == (1, 0, True)
    entry = sender.outbox.get(id)
    assert (entry.status, len(proxy.heads)) == ("dead", 3)
    assert all("not allowed" in attempt.error for attempt in entry.attempts)


def test_a_407_that_asks_for_credentials_is_our_fault_at_once(new_process, proxy, subscriber):
    sender, proxy.refusal = new_process(), refusal(407, "Proxy-Authenticate: Basic")
    sender.subscribe(subscriber.url)
    sender.send("a", 1)
    sender.drain()
    assert (failures(sender), statuses(sender), sender.health().ok) == (0, {"pending"}, False)


@pytest.mark.parametrize("subscriber", ["https"], indirect=True)
def test_an_image_with_no_root_certificates_spends_no_attempt(
    new_sender, subscriber, tls, clock, tmp_path, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "missing"))
    monkeypatch.setattr(dialer, "_default_tls", ssl.create_default_context)  # The real one is cached.
    sender = new_sender()
    id, message = sender.subscribe(subscriber.url).id, sender.send("a", 1)
    for _ in range(4):
        sender = new_sender()
        sender.drain()
        assert any("no root certificates" in reason for reason in sender.health().reasons)
        clock.advance(2 * DAY)
    assert (failures(sender), sender.subscription(id).enabled) == (0, True)
    assert "on our side" in sender.test(id).error

    new_sender(ssl_context=tls.client).drain()
    assert subscriber.ids == [message]
