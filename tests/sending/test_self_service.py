"""What a customer's own page needs: recovering, paging, their own secret, and errors that name their field."""

from datetime import timedelta

import pytest

from webhook_guard import ConfigError, NotFound, RetryPolicy

HOUR, WEEK = 3600, timedelta(days=7)
SECRET = "whsec_" + "c2VjcmV0" * 4


def drained(sender, subscriber, clock):
    subscriber.answer, subscriber.requests = 204, []
    for _ in range(8):
        sender.drain()
        clock.advance(1)
    return [request.json["data"] for request in subscriber.requests]


@pytest.mark.parametrize("kind", ["plain", "ordered", "rate", "disabled"])
def test_recover_sends_the_dead_and_the_waiting_oldest_first(new_sender, store_url, subscriber, clock, kind):
    hasty = new_sender(store=store_url, retry=RetryPolicy([]))
    sender = new_sender(store=store_url, retry=RetryPolicy([100 * HOUR]), per_subscription=1)
    acme = sender.tenant("acme")
    id = acme.subscribe(subscriber.url, ordered=kind == "ordered", rate=1 if kind == "rate" else None).id
    for data, worker, answer in [
        ("old", hasty, 500),
        (0, hasty, 500),
        ("had", hasty, 204),
        (1, hasty, 500),
        (2, sender, 500),
    ]:
        subscriber.answer = answer
        acme.send("a", data)
        worker.drain()
        clock.advance(HOUR)
    if kind == "disabled":
        acme.disable(id)
    with pytest.raises(NotFound):
        sender.tenant("globex").recover(id, since=WEEK)

    assert acme.recover(id, since=timedelta(hours=4.5)) == (2 if kind == "disabled" else 3)
    if kind == "disabled":
        assert (sender.drain(), acme.outbox.count(status="held")) == (0, 3)
        acme.enable(id)
    assert drained(sender, subscriber, clock) == [0, 1, 2]
    assert sender.recover(id, since=WEEK, until=timedelta(hours=2.5), include_succeeded=True) == 3
    assert drained(sender, subscriber, clock) == ["old", 0, "had"]


def test_recover_keeps_the_order_across_pages_and_leaves_the_rest(new_sender, subscriber, clock, monkeypatch):
    monkeypatch.setattr("webhook_guard.joblog.selections.PAGE", 3)
    sender, subscriber.answer = new_sender(retry=RetryPolicy([]), per_subscription=1), 500
    id, other = sender.subscribe(subscriber.url).id, sender.subscribe(subscriber.url).id
    ids = [sender.send("a", number) for number in range(10)]
    sender.drain()
    sender.outbox.erase(ids[0])
    assert sender.recover(id, since=WEEK) == 9
    assert drained(sender, subscriber, clock) == list(range(1, 10))
    assert sender.outbox.count(status="dead", endpoint=other) == 9


@pytest.mark.parametrize("options", [{"since": None}, {"since": 3600}, {"since": WEEK, "include_succeeded": "no"}])
def test_recover_refuses_an_unclear_request(sender, subscriber, options):
    with pytest.raises(ConfigError):
        sender.recover(sender.subscribe(subscriber.url).id, **options)


def test_subscriptions_come_in_pages(stored_sender, subscriber):
    acme = stored_sender.tenant("acme")
    ids = [acme.subscribe(subscriber.url).id for _ in range(5)][::-1]
    for lister in (stored_sender, acme):
        assert [each.id for each in lister.subscriptions(limit=2, before=ids[1])] == ids[2:4]
        assert lister.subscriptions(before=ids[-1]) == []
    with pytest.raises(NotFound):
        stored_sender.tenant("globex").subscriptions(before=ids[0])


def test_rotating_takes_a_secret_and_says_when_the_old_one_expires(sender, subscriber, clock):
    made = sender.subscribe(subscriber.url)
    rotated = sender.rotate(made.id, HOUR, secret=SECRET)
    assert (made.old_secret_expires_at, rotated.secret) == (None, SECRET)
    assert sender.subscriptions()[0].old_secret_expires_at.timestamp() == clock() + HOUR
    for secret in (SECRET, "short"):
        with pytest.raises(ConfigError) as refusal:
            sender.rotate(made.id, secret=secret)
        assert refusal.value.field == "secret"
    clock.advance(HOUR)
    assert sender.subscription(made.id).old_secret_expires_at is None


def test_a_second_rotation_is_refused_in_a_customers_words(sender, subscriber):
    id = sender.rotate(sender.subscribe(subscriber.url, scheme="hmac").id).id
    with pytest.raises(ConfigError) as refusal:
        sender.rotate(id)
    assert (refusal.value.field, "grace" in str(refusal.value)) == ("secret", False)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("url", "ftp://127.0.0.1/"),
        ("url", "https://127.0.0.2/"),
        ("types", ["a.b,c.d"]),
        ("types", "a.b c.d"),
        ("headers", {"Host": "a"}),
        ("rate", 0),
        ("version", "2026-01"),
        ("description", "a" * 1001),
    ],
)
def test_an_error_names_its_field_and_none_of_our_settings(sender, subscriber, field, value):
    id, given = sender.subscribe(subscriber.url).id, {"url": subscriber.url, field: value}
    for change in (lambda: sender.subscribe(**given), lambda: sender.update(id, **given)):
        with pytest.raises(ConfigError) as refusal:
            change()
        assert (refusal.value.field, "allow_" in str(refusal.value)) == (field, False)
