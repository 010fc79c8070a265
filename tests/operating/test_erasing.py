import gzip
import json
import threading

import pytest

from tests.operating.conftest import Hook
from tests.receiving.clients import SECRET
from tests.receiving.scripts import Gate, script
from tests.stores.dumps import holds
from webhook_guard import ConfigError, Limit, Reply, RetryPolicy

EMAIL = "ann@example.com"


def test_erasing_leaves_no_copy_and_a_duplicate_still_does_not_run(guard, post, store_url):
    endpoint, ran = guard.endpoint("/h", Hook(SECRET, event_id="id")), []

    @endpoint.on("*")
    def answer(event):
        ran.append(event.id)
        if event.type == "bad":
            raise ValueError(event.payload["to"])
        return Reply(json={"status": event.payload["to"]})

    endpoint.on("*", name="later", latest="to", limit=Limit(rate=1, key="to"))(lambda event: ran.append("later"))
    events = [
        {"id": "a", "to": EMAIL},
        {"id": "b", "type": "bad", "to": EMAIL},
        {"id": "c", "type": "bad", "to": "bob"},
    ]
    for event in events:
        post(event, x_to=event["to"])
    assert holds(store_url, EMAIL)

    assert guard.inbox.erase(search=EMAIL.upper(), dry_run=True) == 2
    assert holds(store_url, EMAIL)
    assert (guard.inbox.erase(search=EMAIL), guard.inbox.erase(search=EMAIL), guard.inbox.erase("a")) == (2, 0, 0)

    assert not holds(store_url, EMAIL)
    entry = guard.inbox.get("b")
    assert (entry.is_erased, entry.status, entry.body, entry.payload, entry.headers) == (
        True,
        "discarded",
        None,
        None,
        {},
    )
    assert [post(event) for event in events[:2]] == ["duplicate"] * 2
    assert (guard.inbox.replay("b"), guard.drain(), ran) == (0, 1, ["a", "b", "c", "later"])


def test_the_other_items_of_a_batch_keep_their_payloads_and_run(guard, endpoint, post, store_url):
    handler = script(endpoint)
    items = [{"id": "a", "to": "al"}, {"id": "b", "to": EMAIL}, {"id": "c", "to": "carol"}, {"id": "d", "n": 2**70}]
    post(gzip.compress(json.dumps(items).encode()), content_encoding="gzip")
    post([items[1], {"id": "e"}])  # A second copy, which no entry refers to.

    assert (guard.inbox.erase(search=EMAIL), guard.inbox.erase("c")) == (2, 1)  # "b", and the batch of "e".

    assert not holds(store_url, EMAIL)
    assert not holds(store_url, "carol")
    assert not any(entry.body.startswith(b"\x1f\x8b") for entry in map(guard.inbox.get, "ade"))
    guard.drain()
    assert sorted((event.payload for event in handler.events), key=str) == [items[0], items[3], {"id": "e"}]


def test_an_attempt_that_was_running_records_nothing(guard, endpoint, post, store_url):
    gate = script(endpoint, ValueError(EMAIL), cls=Gate)
    post({"id": "a", "to": EMAIL})
    draining = threading.Thread(target=guard.drain)
    draining.start()
    gate.wait_for_a_caller()
    assert guard.inbox.erase("a") == 1
    gate.open()
    draining.join()
    assert (holds(store_url, EMAIL), guard.inbox.get("a").status) == (False, "discarded")


def test_an_erased_event_that_had_no_handler_keeps_its_key(guard, endpoint, post):
    post({"id": "a"})
    assert guard.inbox.erase(status="unhandled") == 1
    handler = script(endpoint)
    assert (post({"id": "a"}), guard.inbox.replay("a"), guard.drain(), handler.events) == ("duplicate", 0, 0, [])


@pytest.mark.parametrize("store_url", ["memory"], indirect=True)
@pytest.mark.parametrize(
    "filters", [{}, {"search": " "}, {"search": None}, {"id": ""}, {"status": "dead", "search": ""}]
)
def test_erasing_everything_by_mistake_is_refused(guard, endpoint, post, filters):
    post({"id": "a"})
    with pytest.raises(ConfigError, match=r"needs an id or a filter|is None or blank"):
        guard.inbox.erase(**filters)
    assert guard.inbox.get("a").body


def test_pruning_leaves_only_the_key_and_the_outcomes(guard, post, store_url, clock):
    script(guard.endpoint("/h", Hook(SECRET, event_id="id")), ValueError(EMAIL), Reply(json={"status": EMAIL}))
    assert [post({"id": "a", "to": EMAIL}) for _ in range(2)] == ["handler_failed", EMAIL]
    clock.advance(8 * 86_400)

    assert guard.inbox.prune() == 1

    assert not holds(store_url, EMAIL)
    assert [attempt.outcome for attempt in guard.inbox.get("a").attempts] == ["failed", "succeeded"]
    assert post({"id": "a", "to": EMAIL}) == "duplicate"


def test_erasing_can_keep_to_one_tenant(guard, post):
    guard.endpoint("/t/{shop}", Hook(SECRET, event_id="id"))
    for shop in ("acme", "globex"):
        post({"id": shop, "email": EMAIL}, f"/t/{shop}")

    assert guard.inbox.count(params={"shop": "acme"}) == 1
    assert guard.inbox.erase(search=EMAIL, params={"shop": "acme"}) == 1
    assert [entry.id for entry in guard.inbox.list(search=EMAIL)] == ["globex"]
    assert guard.inbox.list(params={"shop": "acme"}) == []


@pytest.mark.parametrize(
    "filters", [{"params": {}}, {"params": []}, {"since": 3600}, {"since": -3600}, {"since": "7d"}]
)
def test_a_filter_that_would_choose_everything_by_mistake_is_refused(guard, endpoint, post, filters):
    post({"id": "a"})
    with pytest.raises(ConfigError):
        guard.inbox.erase(**filters)
    assert not guard.inbox.get("a").is_erased


in_memory = pytest.mark.parametrize("store_url", ["memory"], indirect=True)


class Wrapped(Hook):
    batch = "events"


@in_memory
@pytest.mark.parametrize("method", ["erase", "discard", "replay", "backfill"])
@pytest.mark.parametrize(
    "filters",
    [{"search": None}, {"search": "\ufeff "}, {"id": None}, {"type": ""}, {"since": None}, {"params": {"shop": None}}],
    ids=str,
)
def test_a_filter_that_is_none_or_blank_changes_nothing(guard, post, method, filters):
    guard.endpoint("/t/{shop}", Hook(SECRET, event_id="id"), background=True).on("*", name="file")(print)
    post({"id": "a"}, "/t/acme")
    with pytest.raises(ConfigError, match="is None or blank"):
        chosen = {"status": "pending", "params": {"shop": "acme"}} | filters
        getattr(guard.inbox, method)(*["file"] * (method == "backfill"), **chosen)
    assert guard.inbox.get("a").status == "pending"


@in_memory
@pytest.mark.parametrize(
    ("search", "text", "is_whole"),
    [
        ("ada@example.com", "Mail ADA@example.com.", True),
        ("ada@example.com", "<ada@example.com>, _ada@example.com", True),
        ("ada@example.com", "https://shop.test/?to=%22ada%40example.com%22", True),
        ("ada@example.com", json.dumps({"note": "line\nada@example.com"}), True),
        ("ada@example.com", "nada@example.com", False),
        ("ada@example.com", "请联系ada@example.com谢谢", True),
        ("王伟", "王伟明", False),
        ("ada@example.com", "x.ada@example.com x+ada@example.com x-ada@example.com x_ada@example.com", False),
        ("ada@example.com", "ada@example.com.au", False),
        ("ada@example.com", "éada@example.com", False),
        ("cus_12", "cus_123 cus_12_b", False),
        ("cus_12", "?id=cus_12%33", False),
        ("jos", json.dumps({"name": "josé"}), False),
        ("josé@example.com", json.dumps(json.dumps({"to": "josé@example.com"})), True),
        ("@acme.com", "ada@acme.com", True),
        ("@acme.com", "ada@acme.com.au", False),
    ],
)
def test_only_whole_matches_are_erased_or_discarded(guard, endpoint, post, search, text, is_whole):
    script(endpoint)
    post({"id": "a", "text": text})
    inbox = guard.inbox
    assert inbox.count(search=search) == 1
    assert inbox.count(search=search, whole=True) == len(inbox.list(search=search, whole=True)) == is_whole
    assert inbox.discard(status="pending", search=search) == is_whole
    assert inbox.erase(search=search) == inbox.get("a").is_erased == is_whole


@pytest.mark.parametrize("repeated", ["before", "after"])
@pytest.mark.parametrize("choice", [{"id": "a"}, {"search": EMAIL, "type": "bounce"}], ids=str)
def test_a_batch_that_repeats_an_erased_event_does_not_keep_it(guard, endpoint, post, store_url, repeated, choice):
    handler, item = script(endpoint), {"id": "a", "type": "bounce", "to": EMAIL}
    post([item])
    if repeated == "before":
        post([item, {"id": "b"}])
    assert guard.inbox.erase(**choice) == 1
    if repeated == "after":
        post([item, {"id": "b"}])
    assert not holds(store_url, EMAIL)
    guard.drain()
    assert [event.payload for event in handler.events] == [{"id": "b"}]


def test_a_number_as_it_was_sent_chooses_only_its_own_item_of_a_batch(guard, endpoint, post):
    script(endpoint)
    post(b'[{"id": "a", "price": 19.90}, {"id": "b", "price": 119.9}, {"id": "c"}]')
    assert [entry.id for entry in guard.inbox.list(search="19.90")] == ["a"]
    assert guard.inbox.discard(search="19.90", status="pending") == 1


def test_a_dead_event_does_not_keep_its_pruned_neighbour(guard, endpoint, post, store_url, clock):
    endpoint.on("bad", name="fail", retry=RetryPolicy([]))(lambda event: 1 / 0)
    endpoint.on("good", name="pass")(lambda event: None)
    post([{"id": "a", "type": "good", "to": EMAIL}, {"id": "b", "type": "bad"}])
    guard.drain()
    clock.advance(8 * 86_400)
    guard.inbox.prune()
    assert not holds(store_url, EMAIL)
    assert guard.inbox.get("b").payload == {"id": "b", "type": "bad"}


@pytest.mark.parametrize("items", [1, 2])
def test_text_in_a_batchs_envelope_goes_and_the_work_stays(guard, post, store_url, items):
    handler = script(guard.endpoint("/h", Wrapped(SECRET, event_id="id"), background=True))
    post({"owner": EMAIL, "events": [{"id": f"e{n}"} for n in range(items)]})
    assert guard.inbox.count(search=EMAIL) == guard.inbox.erase(search=EMAIL) == items
    assert (holds(store_url, EMAIL), guard.inbox.count(search=EMAIL)) == (False, 0)
    guard.drain()
    assert len(handler.events) == items


def test_text_in_an_error_or_a_reply_goes_and_the_work_stays(guard, post, store_url, clock):
    handler = script(
        guard.endpoint("/h", Hook(SECRET, event_id="id")), ValueError(EMAIL), Reply(json={"status": EMAIL})
    )
    assert [post({"id": id}) for id in "ab"] == ["handler_failed", EMAIL]
    assert guard.inbox.count(search=EMAIL) == guard.inbox.erase(search=EMAIL) == 2
    assert (holds(store_url, EMAIL), guard.inbox.count(search=EMAIL)) == (False, 0)
    clock.advance(60)
    guard.drain()
    assert [event.payload for event in handler.events] == [{"id": "a"}, {"id": "b"}, {"id": "a"}]
