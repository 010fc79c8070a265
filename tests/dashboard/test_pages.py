import html
import json
import re
import socket

import pytest

from tests.dashboard.hosting import MARKUP, PASSWORD, SECRET, Shop, ids, links, post_body, post_event, serving, text
from webhook_guard import providers


def test_find_a_failure_read_it_and_replay_it(client, shop):
    post_event(client, "evt_good")
    post_event(client, "evt_bad", problem="no stock", lines=[{"sku": "é1"}])
    overview = client.get("/_webhooks")
    assert "1 succeeded 1 dead 0 pending" in text(overview)
    assert ids(overview) == ["evt_bad", "evt_good"]

    dead = client.get(links(overview, "status=dead")[0])
    [address] = links(dead, "/show")
    page = client.get(address)
    for expected in ("Attempt 1: failed", "Traceback", "in fulfil", "ValueError: no stock", '"sku": "é1"'):
        assert expected in text(page)

    shop.is_fixed = True
    assert "Queued to run again" in text(client.post(links(page, "/replay")[0]))
    shop.guard.drain()
    page = client.get(address)
    assert "Attempt 2: succeeded" in text(page)
    assert not links(page, "/replay") and not links(page, "/discard")
    assert shop.fulfilled == ["evt_good", "evt_bad"]


def test_filters(client, clock):
    post_event(client, "evt_old", problem="x")  # At 2027-01-15 08:00.
    clock.advance(7200)
    post_event(client, "evt_void", "invoice.voided")
    post_event(client, "evt_other", "ping", path="/other/acme")
    for query, expected in [
        ({"status": " Dead "}, ["evt_old"]),
        ({"type": "invoice.voided", "status": "", "since": ""}, ["evt_void"]),
        ({"endpoint": "/other/{tenant}"}, ["evt_other"]),
        ({"search": " VOID "}, ["evt_void"]),
        ({"search": "acme", "status": "unhandled"}, ["evt_other"]),
        ({"id": " evt_void\n"}, ["evt_void"]),
        ({"since": "2027-01-15T09:00"}, ["evt_other", "evt_void"]),
        ({"until": "2027-01-15T11:00+02:00"}, ["evt_old"]),
        ({"id": "evt_void", "status": "dead"}, []),
        *(({name: "\x00'%_"}, []) for name in ("id", "type", "endpoint", "before", "search", "tenant")),
    ]:
        page = client.get("/_webhooks/events", params=query)
        assert (page.status_code, ids(page)) == (200, expected)


def test_paging_keeps_the_filter_and_the_total_and_shows_each_once(client, clock):
    post_event(client, "evt_unwanted", "ping")
    for n in range(56):
        clock.advance(n == 2)  # Those round the end of the first page are a microsecond apart.
        post_event(client, f"evt_{n}")
    for query in ("type=invoice.paid", "search=PAID", "search=paid&since=2027-01-15T08:00"):
        first = client.get(f"/_webhooks/events?{query}")
        second = client.get(links(first, "before=")[0])
        assert ids(first) + ids(second) == [f"evt_{n}" for n in reversed(range(56))]
        assert "56 events" in text(first) and "56 events" in text(second)
        assert not links(second, "before=")


def test_a_search_that_fits_a_page_is_not_run_again_for_its_total(client, shop):
    reads = []

    class Counting(providers.HMAC):
        def split(self, document):
            reads.extend([document] if document else [])
            return [document]

    shop.guard.endpoint("/counted", Counting(SECRET, event_id="id"))
    for n in range(5):
        post_event(client, f"evt_{n}", path="/counted", invoice=f"in_{n}")
    reads.clear()
    page = client.get("/_webhooks/events?search=IN_3")
    assert (ids(page), "1 event " in text(page)) == (["evt_3"], True)
    assert len(reads) == 2  # Once to find it, and once to show the match.


def test_a_bar_of_the_chart_leads_to_its_events(client, clock):
    post_event(client, "evt_early")
    clock.advance(3 * 3600)
    post_event(client, "evt_late")
    post_event(client, "evt_dead", problem="x")
    overview = client.get("/_webhooks")
    assert "3 in the last 24 hours busiest hour: 2" in text(overview)
    assert [ids(client.get(bar)) for bar in links(overview, "since=")] == [["evt_early"], ["evt_late"], ["evt_dead"]]


def test_awkward_ids_can_be_opened(client):
    awkward = ["a/../b//c", "a+b=c", "with space&#?", "cut \ud83d", "nul \x00", "x" * 5000]
    for n, id in enumerate(awkward):
        post_event(client, id, number=n)
    pages = [client.get(address) for address in reversed(links(client.get("/_webhooks/events"), "/show"))]
    assert [re.search(r'"number": (\d)', text(page))[1] for page in pages] == list("012345")


def test_others_text_stays_text(client):
    post_event(client, MARKUP, f"invoice.{MARKUP}", headers={"X-Note": MARKUP}, problem=MARKUP, note="a\u202eb")
    client.post("/hooks", headers={"X-Signature": MARKUP})
    listing = client.get("/_webhooks/events")
    event = client.get(links(listing, "/show")[0])
    echoes = [client.get("/_webhooks/events", params={name: MARKUP}) for name in ("type", "status", "since")]
    for route in ("events", "events/confirm-replay", "refused", "subscriptions"):
        echoes.append(client.get(f"/_webhooks/{route}", params={"search": MARKUP}))
    for page in [client.get("/_webhooks"), client.get("/_webhooks/refused"), listing, event, *echoes]:
        assert "<img" not in page.text and "<script" not in page.text
    assert text(event).count(MARKUP) >= 5
    assert r"a\u202eb" in text(event)


def test_a_large_event_makes_small_pages_and_a_whole_download(client):
    body = json.dumps({"id": "evt_1", "type": "t" * 500_000, "items": ["<b>"] * 300_000}).encode()
    post_body(client, body, headers={"Content-Type": "text/html"})
    page = client.get("/_webhooks/events/show?ref=evt_1")
    assert "Only the start is shown" in text(page)
    assert len(page.content) < 150_000
    assert len(client.get("/_webhooks/events").content) < 20_000
    download = client.get(links(page, "/body")[0])
    assert download.content == body
    assert download.headers["content-type"] == "application/octet-stream"
    assert download.headers["content-disposition"].startswith("attachment")


def test_a_large_body_is_parsed_only_to_show_what_its_start_does_not(client, shop):
    batches = []

    class Batching(providers.HMAC):
        def split(self, document):
            batches.extend([document] if document else [])
            return document

    shop.guard.endpoint("/batches", Batching(SECRET, event_id="id"))
    post_body(client, json.dumps([{"id": "first", "note": "x" * 2_000_000}, {"id": "last"}]).encode(), "/batches")
    batches.clear()

    page = client.get("/_webhooks/events/show?ref=first")
    assert '[{"id": "first"' in text(page) and "user-agent" in text(page)
    assert len(client.get(links(page, "/body")[0]).content) > 2_000_000
    assert batches == []
    assert '{ "id": "last" }' in text(client.get("/_webhooks/events/show?ref=last"))
    assert len(shop.guard.inbox.get("first").payload["note"]) == 2_000_000


def test_each_item_of_a_batch_keeps_its_own_spelling_of_a_number(client, shop):
    class Batching(providers.HMAC):
        def split(self, document):
            return document

    shop.guard.endpoint("/batches", Batching(SECRET, event_id="id"))
    totals = ["19.90", "19.9", "19.900"]
    items = [f'{{"id": "evt_{n}", "name": "Zo\\u00eb", "total": {total}}}' for n, total in enumerate(totals)]
    post_body(client, f"[{','.join(items)}]".encode(), "/batches")
    for n, total in enumerate(totals):
        assert f'"Zoë", "total": {total} }}' in text(client.get(f"/_webhooks/events/show?ref=evt_{n}"))


@pytest.mark.parametrize(
    ("content_type", "body", "shown"),
    [
        ("text/xml", b"<a>\r\n\t\xff\x00</a>", "<a> \ufffd\\x00</a>"),
        ("application/x-www-form-urlencoded", b"text=a+b", '"text": "a b"'),
        (
            "multipart/form-data; boundary=b",
            b'--b\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\nabc\r\n--b--\r\n',
            '"f": "(3 bytes)"',
        ),
        ("application/json", b'{"broken', '{"broken'),
        ("application/json", b"[" * 900 + b"]" * 900, "[ [ ["),
        ("text/plain", b"", "The body is empty"),
    ],
    ids=["binary", "form", "upload", "broken", "deep", "empty"],
)
def test_any_body_can_be_read(client, content_type, body, shown):
    post_body(client, body, headers={"Content-Type": content_type})
    [address] = links(client.get("/_webhooks/events"), "/show")
    assert shown in text(client.get(address))


def test_a_pruned_event_says_so(client, shop, clock):
    post_event(client, "evt_1")
    clock.advance(8 * 86_400)
    shop.guard.inbox.prune()
    assert "The body has been pruned" in text(client.get("/_webhooks/events/show?ref=evt_1"))
    assert client.get("/_webhooks/events/body?ref=evt_1").status_code == 404


@pytest.mark.parametrize("setting", [["asgi", "memory"]])
def test_refusals_are_counted_exactly_past_any_cap(shop, clock):
    with serving("asgi", shop.guard) as client:
        client.auth = ("", PASSWORD)
        for _ in range(2):
            client.post("/other/acme", content=b"a stranger's words")
        post_event(client, "evt_1", problem="no stock")
        for _ in range(1360):
            clock.advance(1)
            client.post("/hooks", headers={"X-Signature": "00" * 32})
        overview, page = client.get("/_webhooks"), client.get("/_webhooks/refused")
        assert "/hooks has refused 1,360 signed requests since 2027-01-15 08:00 UTC" in text(overview)
        [incident] = links(overview, "/refused?")  # Requests with no signature are no problem.
        assert "refused 1,360 signed requests" in text(client.get(incident))
        for expected in ("1,362 refused requests", "1,360 /hooks 2027-01-15 08:00:01 2027-01-15 08:22:40"):
            assert expected in text(page)
        assert "Failed handlers are not listed" in text(page)
        assert "stranger" not in page.text and "handler_failed" not in page.text
        for address in (*links(page, "reason=missing"), "/_webhooks/refused?search=x-SIGNATURE"):
            shown = text(client.get(address))
            assert "2 refused requests" in shown and "bad_signature" not in shown
        clock.advance(2 * 86_400)
        assert "has refused" not in text(client.get("/_webhooks"))


def test_an_incident_that_has_outgrown_its_records_is_not_counted_short(client, monkeypatch):
    for _ in range(3):
        client.post("/hooks")
    assert "Clear Endpoint Reason 3 refused" in text(client.get("/_webhooks/refused?since=2027-01-15"))
    monkeypatch.setattr("webhook_guard.dashboard.views.KEPT", 2)
    assert "At least 2 refused requests" in text(client.get("/_webhooks/refused?since=2027-01-15"))


def test_the_overview_shows_all_that_needs_a_person(client, shop, sender, clock):
    post_event(client, "evt_good")
    assert "Nothing needs attention" in text(client.get("/_webhooks"))
    post_event(client, "evt_1", problem="no stock")
    post_event(client, "evt_2", problem="no stock")
    shop.guard.inbox.replay("evt_2")
    sender.subscribe(str(client.base_url))
    sender.disable(sender.subscribe(str(client.base_url)).id)
    sender.send("order.shipped", {})
    sender.drain()
    clock.advance(600)
    concerns = re.findall(r'<li class="(\w+)">.*?<a href="([^"]*)">', client.get("/_webhooks").text, re.DOTALL)
    # A subscription that a person has disabled is no problem, and nor is one that has only just begun to fail.
    assert [kind for kind, _ in concerns] == ["overdue", "dead", "dead"]
    assert [client.get(html.unescape(address)).text.count('class="lead"') for _, address in concerns] == [1] * 3


def test_ordinary_writing_is_shown_as_written(client):
    words = "山田\u3000太郎 می\u200cخواهم 👨\u200d👩\u200d👧 a\u00a0b"  # noqa: RUF001
    post_event(client, "evt_1", problem=words, controls="\x7f\x9b\u202e\u2066")
    page = client.get("/_webhooks/events/show?ref=evt_1").text
    assert f"ValueError: {words}</div>" in page and f"&#34;{words}&#34;" in page
    assert r"\x7f\x9b\u202e\u2066" in page
    assert words in client.get("/_webhooks/events").text


def test_a_download_is_named_after_its_event(client):
    for id, name in [("evt_1", "evt_1.json"), ('../"a"\r\nb.exe', "a-b-exe.json"), ("山田", "event.json")]:
        post_event(client, id)
        address = links(client.get("/_webhooks/events"), "/show")[0].replace("/show", "/body")
        assert client.get(address).headers["content-disposition"] == f'attachment; filename="{name}"'


def test_filters_offer_the_known_values(client, shop, sender):
    shop.guard.endpoint("/quiet", providers.HMAC(SECRET)).on("never.seen")(shop.fulfil)
    post_event(client, "evt_1", "ping")
    subscription = sender.subscribe(str(client.base_url), ["order.shipped", "user.*"], "acme")
    for route, offered in [
        ("events?status=dead", ["never.seen", "ping", "/hooks", "/other/{tenant}", "/quiet", "fulfil"]),
        ("deliveries", ["order.shipped", subscription.id, "acme"]),
    ]:
        assert re.findall(r'<option value="([^"]+)">(?=<)', client.get(f"/_webhooks/{route}").text) == offered


def test_an_event_shows_which_key_verified_it(client, shop):
    shop.guard.endpoint("/rotating", providers.HMAC(["the-newer-secret-of-two", SECRET], event_id="id"))
    post_event(client, "evt_old", path="/rotating")
    post_event(client, "evt_new")
    assert "key_index 1" in text(client.get("/_webhooks/events/show?ref=evt_old"))
    assert "key_index 0" in text(client.get("/_webhooks/events/show?ref=evt_new"))


def test_mistakes_get_a_page_that_explains(client):
    for address, status, message in [
        ("events?status=sleepy", 400, "status must be one of"),
        ("events?since=yesterday", 400, "since must be a time"),
        ("events/show", 400, "no ref="),
        ("events/show?ref=evt_none", 404, "no such event"),
        ("nowhere", 404, "no such page"),
        ("subscriptions/show?id=sub_typo", 404, "no such subscription"),
        ("subscriptions?health=sleepy", 400, "health must be one of"),
        ("events/confirm-replay?status=succeeded", 200, "set the status to dead, pending or unhandled"),
        ("deliveries/confirm-replay?status=succeeded", 200, "open it and press Send again"),
        ("events/confirm-erase", 200, "first search for the person"),
        ("events/confirm-discard", 200, "No dead event matches"),
        ("events?done=replay&changed=%3Cb%3E&at=99999999999&since=0001-01-01&until=9999-12-31", 200, "Nothing matches"),
        ("refused?skip=-1", 200, "No refused requests"),
    ]:
        page = client.get(f"/_webhooks/{address}")
        assert (page.status_code, message in text(page)) == (status, True), address


@pytest.mark.parametrize("mount", ["/api", "/café"])
def test_links_keep_the_mount_prefix(protocol, mount):
    guard = Shop().guard
    guard.dashboard("/admin/hooks/", password=PASSWORD)
    with serving(protocol, guard, mount) as client:
        client.auth = ("", PASSWORD)
        post_event(client, "evt_1", path=f"{mount}/hooks")
        assert {client.get(url).status_code for url in links(client.get(f"{mount}/admin/hooks"))} == {200}


@pytest.fixture
def closed_port():
    """A port that refuses connections. It is held, so that no other program can come to listen on it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.mark.parametrize(
    "url",
    ["sqlite:///{folder}/no/such.db", "postgresql://u:hunter2@127.0.0.1:{port}/d", "redis://:hunter2@127.0.0.1:{port}"],
)
def test_an_unreachable_store_is_a_503_page(protocol, url, closed_port, tmp_path, caplog):
    guard = Shop(url.format(folder=tmp_path, port=closed_port)).guard
    guard.dashboard("/_webhooks", password=PASSWORD)
    with serving(protocol, guard) as client:
        for route in ("", "refused"):
            page = client.get(f"/_webhooks/{route}", auth=("", PASSWORD))
            assert page.status_code == 503
            assert "The store cannot be used" in text(page)
            assert "hunter2" not in page.text + caplog.text


def test_credentials_of_a_webhook_are_not_shown(client):
    post_event(client, "evt_1", path="/other/acme", headers={"Cookie": "session=hunter2", "X-Note": "plain"})
    shown = text(client.get("/_webhooks/events/show?ref=evt_1"))
    assert "x-note plain" in shown and "{tenant} acme" in shown
    assert not any(hidden in shown for hidden in ("hunter2", "authorization", "x-signature", SECRET))
