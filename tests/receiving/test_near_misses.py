"""The warning for an event that only a slip keeps from its handler."""

import pytest

from tests.receiving.clients import SECRET
from webhook_guard import providers


@pytest.fixture
def warned(caplog):
    return lambda: [each.getMessage() for each in caplog.records if getattr(each, "action", None) == "near_miss"]


@pytest.mark.parametrize(
    ("pattern", "type", "is_near"),
    [
        ("invoice.paid", "invoice.payed", True),
        ("invoice.piad", "invoice.paid", True),
        ("INVOICE_PAID", "invoice.paid", True),
        ("invoices.*", "invoice.payment_failed", True),
        ("*.payment_faild", "invoice.payment_failed", True),
        ("invoice", "invoice.paid", True),
        ("invoice.paid", "invoice.paid", False),
        ("invoice.paid", "invoice.sent", False),
        ("invoice.*", "invoice_payment.paid", False),
        ("issues.opened", "issues.reopened", False),
        ("customer.subscription.created", "customer.subscription.updated", False),
    ],
)
def test_a_near_miss_is_warned_of_once(endpoint, client, warned, pattern, type, is_near):
    endpoint.on(pattern)(print)
    for id in ("evt_1", "evt_2"):
        client.deliver(id, type)
    assert warned() == [f'/h: no handler matches the type "{type}", but there is one for "{pattern}"'] * is_near


def test_an_event_with_no_type(endpoint, client, warned):
    endpoint.on("invoice.paid")(print)
    client.post(b'{"id": "evt_1"}')
    assert warned() == ['/h: an event has no type, so only a handler for "*" would run']


def test_a_near_miss_behind_a_handled_item_of_a_batch(guard, client, warned):
    provider = providers.HubSpot(SECRET)
    guard.endpoint("/b", provider, public_url="https://example.com/b").on("deal.creation", "deal.deleton")(print)
    items = [{"subscriptionType": f"deal.{word}", "eventId": word} for word in ("creation", "deletion", "merge")]
    signed = provider.sign(items, url="https://example.com/b", now=client.clock())
    client.request("/b", signed.body, signed.headers)
    assert warned() == ['/b: no handler matches the type "deal.deletion", but there is one for "deal.deleton"']


def test_types_can_neither_forge_nor_flood_the_log(make_guard, serve, stripe, warned):
    guard = make_guard(None)
    guard.endpoint("/h", stripe).on("invoices.*")(print)
    client = serve(guard)
    client.deliver("evt_1", "invoice.\n\x1b[2J" + "x" * 10_000)
    for number in range(1030):
        client.deliver("evt_1", f"invoice.{number}")
    assert len(warned()) == 1024
    assert warned()[0].isprintable() and len(warned()[0]) < 300
