from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import BaseModel

from tests.receiving.clients import PATIENCE, SECRET, mac, stripe_body
from tests.receiving.scripts import Gate, script
from tests.servers import wait_until
from webhook_guard import Event, providers

HANDLED, DUPLICATE = (200, "handled"), (200, "duplicate")


@pytest.mark.parametrize("id", ["evt_1", 0, "\0", "\ud83d", "a~b", "x" * 10_000], ids=lambda id: ascii(id)[:10])
def test_the_id_decides(endpoint, client, clock, seen, id):
    assert client.deliver(id).said == HANDLED
    clock.advance(3600)
    assert client.deliver(id, pending_webhooks=2).said == DUPLICATE
    assert client.deliver(f"{id}2").said == HANDLED
    assert len(seen) == 2


@pytest.mark.parametrize("id", [None, "", " ", True, {}, []])
def test_no_id_means_no_dedupe(endpoint, client, seen, id):
    assert [client.deliver(id).said for _ in range(2)] == [HANDLED] * 2
    assert seen[0].idempotency_key != seen[1].idempotency_key


def test_no_store_means_no_dedupe(make_guard, serve, stripe):
    guard = make_guard(None)
    handler, client = script(guard.endpoint("/h", stripe)), serve(guard)
    assert [client.deliver().said for _ in range(2)] == [HANDLED] * 2
    assert len({event.idempotency_key for event in handler.events}) == 1


def test_endpoints_and_parameters_keep_ids_apart(guard, endpoint, client, stripe, seen):
    guard.endpoint("/{a}/{b}", stripe)
    assert [client.deliver(path=path).said for path in ("/h", "/a/bc", "/ab/c", "/bc/a")] == [HANDLED] * 4
    assert len({event.idempotency_key for event in seen}) == 4


@pytest.mark.parametrize(("options", "other_body"), [({}, HANDLED), ({"event_id": "id"}, DUPLICATE)])
def test_an_undeclared_id_counts_only_with_the_same_body(guard, client, seen, options, other_body):
    guard.endpoint("/h", providers.HMAC(SECRET, **options))
    bodies = [stripe_body("order_1", state=state) for state in ("open", "open", "paid")]
    answers = [client.request("/h", body, {"X-Signature": mac(body)}).said for body in bodies]
    assert answers == [HANDLED, DUPLICATE, other_body]


@pytest.mark.parametrize(
    "key", [str, int, Decimal, lambda n: UUID(int=n), lambda n: b"%d" % n, lambda n: (date(2027, 1, n), False, "")]
)
def test_a_dedupe_key_replaces_the_id(guard, client, stripe, seen, key):
    guard.endpoint("/h", stripe, dedupe_key=lambda event: key(event.payload["order"]))
    answers = [client.deliver(id, order=order).said for id, order in [("a", 1), ("b", 1), ("a", 2)]]
    assert answers == [HANDLED, DUPLICATE, HANDLED]


OBJECT = object()


@pytest.mark.parametrize(
    "key",
    [
        lambda event: event.payload["absent"],
        lambda event: None,
        lambda event: "",
        lambda event: b"",
        lambda event: ("order", None),
        # Their text is an address in memory, or the same for every event.
        lambda event: OBJECT,
        lambda event: ("order", OBJECT),
        lambda event: (part for part in event.id),
    ],
)
def test_a_dedupe_key_that_gives_nothing_usable_drops_nothing(guard, client, stripe, seen, key):
    guard.endpoint("/h", stripe, dedupe_key=key)
    assert [client.deliver().said for _ in range(3)] == [HANDLED] * 3


def test_a_body_unique_to_its_event_stands_in_for_a_missing_dedupe_key(guard, client, seen):
    class Unique(providers.HMAC):
        dedupe = "body"

    guard.endpoint("/h", Unique(SECRET), dedupe_key=lambda event: None)
    answers = [client.request("/h", body, {"X-Signature": mac(body)}).said for body in (b"[1]", b"[1]", b"[2]")]
    assert answers == [HANDLED, DUPLICATE, HANDLED]


def test_an_unhandled_event_does_not_use_up_a_shared_key(guard, client, stripe):
    endpoint, events = guard.endpoint("/h", stripe, dedupe_key=lambda event: "order_1"), []
    endpoint.on("order.paid")(events.append)
    assert client.deliver("a", "order.created").said == (200, "unhandled")
    assert client.deliver("b", "order.paid").said == HANDLED
    assert [(event.id, event.type) for event in events] == [("b", "order.paid")]


def test_a_shared_key_whose_unhandled_event_is_being_replayed(make_guard, serve, stripe, tmp_path):
    guard, operator = (make_guard(f"sqlite:///{tmp_path}/store.db") for _ in range(2))
    guard.endpoint("/h", stripe, dedupe_key=lambda event: "order_1").on("order.paid")(repr)
    client = serve(guard)
    client.deliver("a", "order.created")
    assert operator.inbox.replay("a") == 1
    assert client.meanwhile(client.deliver, "b", "order.paid").result(PATIENCE).said == (503, "in_progress")
    guard.drain()
    assert client.deliver("b", "order.paid").said == HANDLED


def test_eight_copies_at_once_over_two_guards(make_guard, serve, stripe, tmp_path):
    gate, clients = Gate(), []
    for _ in range(2):
        guard = make_guard(f"sqlite:///{tmp_path}/store.db")
        guard.endpoint("/h", stripe).on("*")(gate)
        clients.append(serve(guard))
    copies = [client.meanwhile(client.deliver) for client in clients * 4]
    wait_until(lambda: sum(copy.done() for copy in copies) == 7)
    gate.open()
    responses = sorted(copy.result(PATIENCE) for copy in copies)
    assert [response.said for response in responses] == [HANDLED] + [(503, "in_progress")] * 7
    assert int(responses[-1].headers["retry-after"]) > 0
    assert [client.deliver().said for client in clients] == [DUPLICATE] * 2
    assert gate.attempts == [1]


def test_the_idempotency_key_is_one_for_each_event_and_handler(guard, endpoint, client, clock):
    flaky, other = script(endpoint, ValueError(), ValueError(), None, name="flaky"), script(endpoint)
    client.deliver()
    client.deliver()
    clock.advance(60)
    guard.drain()
    client.deliver("evt_2")
    *retries, next_event = [event.idempotency_key for event in flaky.events]
    assert retries == retries[:1] * 3
    assert len({retries[0], next_event, other.events[0].idempotency_key}) == 3


class Anything(BaseModel):
    pass


@pytest.mark.parametrize("annotation", [Event, Event[Anything]])
def test_without_a_store_the_key_is_that_of_the_payload_as_it_came(make_guard, serve, annotation):
    class ByPayload(providers.HMAC):
        dedupe = "payload"

    guard, keys = make_guard(None), []

    @guard.endpoint("/h", ByPayload(SECRET)).on("*")
    def consume(event: annotation):
        if isinstance(event.payload, dict):
            del event.payload["state"]
        keys.append(event.idempotency_key)

    client = serve(guard)
    for body in (stripe_body(state=state) for state in ("sent", "sent", "read")):
        client.request("/h", body, {"X-Signature": mac(body)})
    assert keys[0] == keys[1] != keys[2]
