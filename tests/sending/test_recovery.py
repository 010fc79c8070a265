"""What happens once a subscriber is mended: a passing test, a new URL, enabling, and a fresh connection."""

import pytest

from webhook_guard import RetryPolicy
from webhook_guard.service import runtime_of

DAY = 86_400


def posted(subscriber):
    return [request.json["data"] for request in subscriber.requests]


def statuses(sender):
    return {sender.outbox.get(entry.ref).payload["data"]: entry.status for entry in sender.outbox.list()}


@pytest.fixture
def deliver(subscriber, clock):
    """Send a message, and have the subscriber give this answer to every attempt that is due."""

    def deliver(sender, data, answer):
        subscriber.answer = answer
        sender.send("a", data)
        sender.drain()
        clock.advance(1)

    return deliver


@pytest.fixture
def impatient(new_sender, store_url):
    """A sender on each kind of store, whose deliveries have one attempt and go out one at a time."""
    return new_sender(store=store_url, retry=RetryPolicy([]), per_subscription=1)


@pytest.mark.parametrize(("answer", "stays_enabled"), [(204, True), (500, False)])
def test_only_a_passing_test_ends_a_run_of_failures(impatient, subscriber, deliver, clock, answer, stays_enabled):
    id = impatient.subscribe(subscriber.url).id
    deliver(impatient, "first", 500)
    subscriber.answer = answer
    assert impatient.test(id).status == answer
    clock.advance(5 * DAY)
    deliver(impatient, "second", 503)
    assert impatient.subscription(id).enabled is stays_enabled


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("answer", [500, (429, {"Retry-After": "3600"}, b"")], ids=["failing", "paused"])
def test_a_new_url_makes_waiting_deliveries_due(stored_sender, subscriber, new_subscriber, deliver, ordered, answer):
    sender, mended = stored_sender, new_subscriber()
    id = sender.subscribe(subscriber.url, ordered=ordered).id
    for number in range(3):
        deliver(sender, number, answer)
    sender.update(id, url=subscriber.url, description="the same address")
    assert sender.drain() == 0
    sender.update(id, url=mended.url)
    assert sender.drain() == 3
    assert (posted(mended) if ordered else sorted(posted(mended))) == [0, 1, 2]


@pytest.mark.parametrize("ordered", [False, True])
def test_enabling_sends_the_lately_dead_in_order_and_ahead_of_the_held(impatient, subscriber, deliver, clock, ordered):
    id = impatient.subscribe(subscriber.url, ordered=ordered).id
    deliver(impatient, "before the last success", 500)
    deliver(impatient, "the last success", 204)
    for number in range(4):
        deliver(impatient, number, 500)
        clock.advance(1.7 * DAY if number < 3 else 0)
    assert not impatient.subscription(id).enabled
    deliver(impatient, 4, 204)
    assert [statuses(impatient)[number] for number in range(5)] == ["dead", "dead", "dead", "held", "held"]

    assert impatient.test(id).status == 204  # This is not a delivery, so it moves no mark.
    subscriber.requests.clear()
    impatient.enable(id)
    impatient.send("a", 5)
    impatient.drain()
    assert posted(subscriber) == [0, 1, 2, 3, 4, 5]
    assert statuses(impatient)["before the last success"] == "dead"


def test_enabling_leaves_what_died_over_a_week_ago_or_at_another_subscription(impatient, subscriber, deliver, clock):
    id = impatient.subscribe(subscriber.url).id
    deliver(impatient, "old", 500)
    clock.advance(4 * DAY)
    other = impatient.subscribe(f"{subscriber.url}/other").id
    deliver(impatient, "recent", 500)
    impatient.disable(id)
    clock.advance(4 * DAY)
    subscriber.answer, subscriber.requests = 204, []
    impatient.enable(id)
    impatient.drain()
    assert (posted(subscriber), subscriber.requests[0].path) == (["recent"], "/hooks")
    assert impatient.outbox.count(status="dead", endpoint=other) == 1


@pytest.mark.parametrize("is_disabled", [True, False])
def test_the_dead_stay_dead_with_discard_held_or_if_it_was_not_disabled(impatient, subscriber, deliver, is_disabled):
    id = impatient.subscribe(subscriber.url).id
    deliver(impatient, "dead", 500)
    if is_disabled:
        impatient.disable(id)
    impatient.enable(id, discard_held=is_disabled)
    assert (impatient.drain(), statuses(impatient)) == (0, {"dead": "dead"})


def test_a_hang_up_on_a_kept_connection_is_logged_and_retried_at_once_for_free(impatient, subscriber):
    id = impatient.subscribe(subscriber.url, ordered=True).id
    subscriber.answer = lambda *_: None if len(subscriber.requests) == 2 else 204
    first, second = impatient.send("a", 1), impatient.send("a", 2)
    impatient.drain()
    assert (subscriber.ids, subscriber.connections) == ([first, second, second], 2)
    attempts = impatient.outbox.get(second).attempts
    assert [attempt.outcome for attempt in attempts] == ["interrupted", "succeeded"]
    assert "kept connection" in attempts[0].error
    assert impatient.subscription(id).failing_since is None


def test_a_subscriber_that_always_hangs_up_gets_one_free_post_and_no_more(impatient, subscriber):
    impatient.subscribe(subscriber.url, ordered=True)
    subscriber.answer = lambda request, _: 204 if request.json["data"] == 1 else None
    impatient.send("a", 1)
    second = impatient.send("a", 2)
    impatient.drain()
    entry = impatient.outbox.get(second)
    assert (entry.status, [attempt.outcome for attempt in entry.attempts]) == ("dead", ["interrupted", "failed"])
    assert posted(subscriber) == [1, 2, 2]


@pytest.mark.parametrize("change", ["ordered", "enabled"])
@pytest.mark.slow
def test_a_message_sent_while_a_long_backlog_is_put_in_line_arrives_last(
    new_sender, subscriber, clock, monkeypatch, change
):
    sender, other = new_sender(), new_sender()
    id = sender.subscribe(subscriber.url).id
    sender.disable(id)
    for number in range(1500):
        sender.send("a", number)
    clock.advance(1)
    store, sent = runtime_of(sender).store, []

    def find(query, real=store.find):
        """Once the first page of the backlog has been seen to, another process sends and works."""
        if query.after and query.oldest_first and not sent:
            sent.append(other.send("a", "last"))
            other.drain()
        return real(query)

    steps = {"ordered": lambda: sender.update(id, ordered=True), "enabled": lambda: sender.enable(id)}
    if change == "enabled":
        steps["ordered"]()
    monkeypatch.setattr(store, "find", find)
    steps[change]()
    assert sent
    sender.enable(id)
    sender.drain()
    assert posted(subscriber) == [*range(1500), "last"]
