"""What each form does, and what the pages then say."""

import logging
import re

import pytest

from tests.dashboard.hosting import links, serving, text
from tests.jobs.rig import Faulty, down
from tests.portal.product import PATH, Customer, new_sender
from webhook_guard import ConfigError, Sender
from webhook_guard.stores import open_store


@pytest.fixture
def protocol():
    return "wsgi"


@pytest.fixture
def acme(sender):
    return sender.tenant("acme")


@pytest.mark.parametrize(
    ("field", "typed", "error"),
    [
        ("url", "example.com", "The URL must start with"),
        ("url", "https://10.0.0.1/hooks", "10.0.0.1 is not a public address."),
        ("types", "", "Choose at least one type"),
        ("types", "invoice.payed", "No event type matches"),
        ("headers", "Authorization Bearer x", "Write each header once"),
        ("headers", "Host: example.com", "The header Host is reserved"),
        ("rate", "0,5", "Enter a number"),
        ("version", "1999", "Version must be one of"),
        ("description", "x" * 1001, "Description holds at most"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_shown_beside_its_field_with_all_that_was_typed(enter, acme, field, typed, error):
    page = enter().post("endpoints/new", **{"url": "https://example.com/kept", "types": "*", field: typed})
    assert page.status_code == 422
    assert re.search(f'id="{field}-help"><p class="error" role="alert">{error}', page.text)
    assert (typed if field in ("url", "description") else "example.com/kept") in page.text
    assert acme.subscriptions() == []


def test_saving_a_form_as_it_was_shown_changes_nothing(enter, acme):
    settings = {
        "types": ["invoice.*"],
        "description": "d" * 900,
        "rate": 0.00002,
        "ordered": True,
        "version": "2026-01",
    }
    made, customer = (
        acme.subscribe("https://example.com/" + "p" * 900, headers={"X-A": "1", "X-B": "2"}, **settings),
        enter(),
    )
    form = customer.get(f"endpoints/edit?id={made.id}").text
    fields = dict(
        re.findall(r'name="(url|rate)"[^>]* value="([^"]*)"', form)
        + re.findall(r'name="(description)"[^>]*>([^<]*)', form)
    )
    fields |= {
        "types": re.findall(r'name="types" value="([^"]*)" checked', form),
        "ordered": "on",
        "version": "2026-01",
    }
    customer.post(f"endpoints/edit?id={made.id}", **fields)
    assert acme.subscription(made.id) == made
    customer.post(f"endpoints/edit?id={made.id}", **fields, removed="X-A", headers="x-b: 3\r\n\r\nX-C:4:5\r\n")
    assert acme.subscription(made.id).headers == {"x-b": "3", "X-C": "4:5"}


def test_a_double_click_or_a_limit_adds_no_endpoint(enter, acme):
    customer = enter()
    pages = [customer.post("endpoints/new", url=f"https://example.com/{name}", types="*") for name in "aabcd"]
    assert [page.status_code for page in pages] == [200, 200, 200, 200, 409]
    assert pages[0].text == pages[1].text
    assert len(acme.subscriptions()) == 3
    assert links(customer.get("endpoints"), "/new") == []


def test_a_double_click_rotates_once_and_a_leak_ends_the_old_secret(enter, acme):
    made, customer = acme.subscribe("https://example.com/hooks"), enter()
    page = customer.get(f"endpoints/show?id={made.id}")
    assert made.secret not in page.text
    first, second = customer.press(page, "rotate"), customer.press(page, "rotate")
    assert made.secret != acme.subscription(made.id).secret in first.text
    assert (first.text, "The old secret also signs until" in text(first)) == (second.text, True)
    customer.press(second, "rotate", now="on")
    assert acme.subscription(made.id).old_secret_expires_at is None


def test_a_leak_that_is_reported_from_a_stale_tab_ends_the_old_secret(enter, acme):
    made, customer = acme.subscribe("https://example.com/hooks"), enter()
    stale = customer.get(f"endpoints/show?id={made.id}")
    acme.rotate(made.id)
    customer.press(stale, "rotate", now="on")
    assert acme.subscription(made.id).old_secret_expires_at is None


def test_a_stale_form_undoes_nothing(enter, acme):
    made, customer = acme.subscribe("https://example.com/hooks", ["account.closed"]), enter()
    stale = customer.get(f"endpoints/edit?id={made.id}")
    acme.update(made.id, types=["*"])
    assert "was not saved" in text(customer.press(stale, "edit", url=made.url, types="account.closed"))
    assert list(acme.subscription(made.id).types) == ["*"]


def test_a_form_says_that_it_was_not_taken_once_its_session_has_ended(enter, acme):
    made, customer = acme.subscribe("https://example.com/hooks"), enter()
    acme.end_portal_sessions()
    assert "Nothing was changed" in text(customer.post(f"endpoints/pause?id={made.id}"))


def test_an_endpoint_that_is_added_while_its_tenant_is_deleted_does_not_stay(enter, acme, monkeypatch):
    customer, subscribe = enter(), type(acme).subscribe
    monkeypatch.setattr(type(acme), "subscribe", lambda self, **given: acme.delete() or subscribe(self, **given))
    assert customer.post("endpoints/new", url="https://example.com/hooks", types="*").status_code == 403
    assert acme.subscriptions() == []


def test_what_died_in_a_long_pause_is_named_and_recovered(enter, acme, sender, subscriber, clock):
    acme.disable(id := acme.subscribe(subscriber.url).id)
    acme.send("account.closed", {})
    for _ in range(5):
        sender.drain(), clock.advance(8 * 86_400)
    customer = enter()
    assert "To get the 1 event that it missed" in text(customer.post(f"endpoints/resume?id={id}"))
    assert "To get the 1 event that it missed" in text(customer.post(f"endpoints/recover?id={id}", hours="168"))
    assert "1 event will be sent again" in text(customer.post(f"endpoints/recover?id={id}", hours="all"))
    assert sender.drain() == len(subscriber.requests) == 1


def test_a_delivery_to_a_deleted_endpoint_is_not_said_to_be_on_its_way(enter, acme, sender, subscriber):
    id, customer, subscriber.answer = acme.subscribe(subscriber.url).id, enter(), 500
    acme.send("account.closed", {}), sender.drain()
    page = customer.get(links(customer.get("deliveries"), "/deliveries/show")[0])
    acme.unsubscribe(id)
    assert "It was not sent again" in text(customer.press(page, "send"))


def test_pausing_holds_and_resuming_sends_and_each_change_is_logged(enter, acme, sender, subscriber, caplog):
    caplog.set_level(logging.INFO, "webhook_guard")
    id, customer = acme.subscribe(subscriber.url).id, enter()
    customer.post(f"endpoints/pause?id={id}")
    acme.send("account.closed", {})
    sender.drain()
    assert "1 event is held" in text(customer.get(f"endpoints/show?id={id}"))
    customer.post(f"endpoints/resume?id={id}")
    assert sender.drain() == len(subscriber.requests) == 1
    assert "The endpoint was deleted" in text(customer.post(f"endpoints/delete?id={id}"))
    assert "A deleted endpoint" in text(customer.get("deliveries"))
    changes = [
        (each.tenant, each.actor, each.change) for each in caplog.records if getattr(each, "action", "") == "portal"
    ]
    assert changes == [("acme", "ann@example.com", change) for change in ("paused", "resumed", "deleted")]


@pytest.mark.parametrize("store", ["sqlite", "postgres", "redis"], indirect=True)
def test_many_are_filtered_paged_counted_and_retried(enter, acme, sender, subscriber, clock):
    id, customer, subscriber.answer = acme.subscribe(subscriber.url).id, enter(), 500

    def fail(count, note):
        for _ in range(count):
            acme.send("account.closed", note)
        sender.drain(), clock.advance(601), sender.drain()

    fail(52, "early")
    assert re.search("never got 52 events.* Failing All events 52", text(customer.get("endpoints")))
    first = customer.get(f"deliveries?status=dead&endpoint={id}&search=EARLY")
    assert [len(links(page, "/deliveries/show")) for page in (first, customer.get(links(first, "before=")[0]))] == [
        50,
        2,
    ]
    question = customer.get(links(first, "/retry")[0])
    assert "Retry 52 failed deliveries?" in text(question)
    fail(1, "early, though it came after the question")
    assert "52 deliveries will be sent again" in text(customer.press(question, "retry"))
    assert acme.outbox.count(status="dead") == 1


def test_a_second_press_sends_nothing_a_third_time(enter, acme, sender, subscriber):
    acme.subscribe(subscriber.url)
    customer = enter()
    acme.send("account.closed", {}), sender.drain()
    page = customer.get(links(customer.get("deliveries"), "/deliveries/show")[0])
    for _ in range(2):
        customer.press(page, "send"), sender.drain()
    assert len(subscriber.requests) == 2


@pytest.mark.parametrize(("route", "most"), [("example", 30), ("recover", 10)])
def test_tests_and_bulk_actions_are_limited_for_each_tenant(enter, sender, subscriber, clock, route, most):
    def press(tenant, times):
        customer, [made] = enter(tenant), sender.tenant(tenant).subscriptions()
        return [customer.post(f"endpoints/{route}?id={made.id}", hours="1").status_code for _ in range(times)]

    for tenant in "acme", "globex":
        sender.tenant(tenant).subscribe(subscriber.url)
    assert (press("acme", most + 1), press("globex", 1)) == ([200] * most + [429], [200])
    clock.advance(600)
    assert press("acme", 1) == [200]


def test_the_events_page_has_each_types_fields_and_example(enter):
    page = text(enter().get("events?version=2026-01"))
    assert "invoice.paid An invoice was paid in full. Data total integer In cents. due date or null (optional)" in page
    assert "lines[].sku string" in page
    assert '"total": 4200' in page


@pytest.mark.parametrize(
    ("address", "status"),
    [
        ("deliveries?status=x", 400),
        ("deliveries?since=x", 400),
        ("deliveries/show", 404),
        ("endpoints/show?id=%00", 404),
        ("x", 404),
    ],
)
def test_an_address_that_makes_no_sense_gets_a_page(enter, address, status):
    assert enter().get(address).status_code == status


def test_our_own_faults_are_logged_and_not_described(caplog):
    store = Faulty(open_store("memory://"))
    id = new_sender(store, worker=False).tenant("acme").subscribe("https://example.com").id
    sender = Sender("another key" * 4, store, worker=False)
    sender.portal(PATH)
    with serving("wsgi", sender) as client:
        customer = Customer(client, sender.tenant("acme").portal_link("ann"))
        wrong_key = customer.get(f"endpoints/show?id={id}")
        assert customer.post("endpoints/new", description="x" * 300_000).status_code == 413
        assert "Your session has ended" in client.get(PATH).text
        store.faults["get"] = down
        outage = customer.get("endpoints")
    assert (wrong_key.status_code, outage.status_code) == (500, 503)
    assert all("Something went wrong on our side" in text(page) for page in (wrong_key, outage))
    assert "no encryption key opens" in caplog.text


@pytest.mark.parametrize(
    ("stylesheet", "markup", "source"),
    [
        (
            "https://cdn.example.com/a.css",
            'rel="stylesheet" href="https://cdn.example.com/a.css"',
            "'self' https://cdn.example.com;",
        ),
        (":root { --accent: teal }", ":root { --accent: teal }</style>", "'self';"),
    ],
)
def test_an_app_adds_its_own_styles(stylesheet, markup, source):
    sender = new_sender("memory://", {"stylesheet": stylesheet}, worker=False)
    with serving("wsgi", sender) as client:
        page = Customer(client, sender.tenant("acme").portal_link("ann")).get("endpoints")
    assert markup in page.text
    assert re.search(f"style-src 'sha256-[^']+' {source}", page.headers["content-security-policy"])


@pytest.mark.parametrize("url", ["https://example.com", f"https://example.com{PATH}/"])
def test_a_link_is_under_the_public_url(url):
    link = new_sender("memory://", {"public_url": url}, worker=False).tenant("acme").portal_link("ann")
    assert link.startswith(f"https://example.com{PATH}/enter?token=")


@pytest.mark.parametrize(
    "settings",
    [
        {"return_url": "javascript:x"},
        {"return_url": "//example.com"},
        {"public_url": "/x"},
        {"stylesheet": "a{}</style>"},
    ],
)
def test_a_bad_setting_is_refused(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        new_sender("memory://", settings)
