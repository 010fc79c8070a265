"""An operator comes with a question, in a real browser. Each problem leads to its own work and to its cure."""

import json
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import flask
import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from tests.dashboard.hosting import MARKUP, PASSWORD, SECRET, navigate, post_body, post_event, press, serving
from tests.servers import Process, free_port
from webhook_guard import RetryPolicy, WebhookGuard, providers

pytestmark = pytest.mark.slow

DAY = 86_400
WRONG = {"X-Signature": "00" * 32}


@pytest.fixture
def setting():
    return "wsgi", "sqlite"


@pytest.fixture(scope="module")
def context(browser):
    with browser.new_context(http_credentials={"username": "anyone", "password": PASSWORD}) as context:
        context.set_default_timeout(15_000)
        yield context


@pytest.fixture(scope="module")
def tab(context):
    return context.new_page()


@pytest.fixture
def page(tab, client):
    """The overview."""
    tab.goto(str(client.base_url.join("/_webhooks/")))
    return tab


@contextmanager
def in_a_thread(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.fixture
def customer():
    """A subscriber's server, which gives its `answer` and notes the types that it has `received`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["type"])
            status, headers, body = server.answer
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.answer, server.received = (200, {}, b""), []
    with in_a_thread(server) as server.url:
        yield server


def go(page, name):
    navigate(page.get_by_role("navigation").get_by_role("link", name=name))


def follow(page, name):
    navigate(page.get_by_role("main").get_by_role("link", name=name).first)


def open_problem(page, kind, saying):
    go(page, "Overview")
    navigate(page.locator(f"#attention .{kind}").get_by_role("link", name=saying))


def open_entry(page, section, containing):
    go(page, section)
    navigate(page.locator(".lead", has=page.locator("code", has_text=containing)).get_by_role("link").first)


def search(page, section, text):
    go(page, section)
    page.get_by_label("Search").fill(text)
    press(page, "Search")


def expect_rows(page, *ids):
    expect(page.locator(".lead > code")).to_have_text(list(ids))


def expect_text(page, text, where="main"):
    expect(page.locator(where)).to_contain_text(text)


def expect_notice(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)


def expect_all_well(page):
    go(page, "Overview")
    expect_text(page, "Nothing needs attention", "#attention")


def orders(guard, **options):
    return guard.endpoint("/orders", providers.HMAC(SECRET, event_id="id"), **options)


def succeed(event):
    pass


def fail(event):
    raise ValueError(f"{event.id} has no stock")


# Each kind of problem.


def test_blocked_events_lead_to_their_blocker(page, client, shop, clock):
    orders(shop.guard).on("*", name="ship", serial="order", retry=RetryPolicy([DAY] * 3))(shop.fulfil)
    for order, waiting in (("a", 60), ("b", 4), ("c", 1)):
        post_event(client, f"evt_{order}", path="/orders", order=order, problem="no stock")
        for n in range(waiting):
            post_event(client, f"evt_{order}{n}", path="/orders", order=order)
    shop.guard.drain()
    clock.advance(301)
    page.reload()
    expect(page.locator("#attention a")).to_contain_text(["60 events wait", "4 events wait", "1 event waits"])

    open_problem(page, "blocked", "behind evt_b")
    expect_text(page, "4 events wait behind this one")
    expect_rows(page, "evt_b0", "evt_b1", "evt_b2", "evt_b3")
    navigate(page.locator(".lead > a").last)
    expect(page.get_by_role("button", name="Replay")).to_have_count(0)
    follow(page, "head of its line")
    press(page, "Replay")
    shop.guard.drain()
    follow(page, "Refresh")
    expect_notice(page, "Its last attempt did not succeed")
    press(page, "Discard…", "Discard it")
    shop.guard.drain()
    assert shop.fulfilled == ["evt_b0", "evt_b1", "evt_b2", "evt_b3"]

    shop.is_fixed = True
    for blocker in ("evt_a", "evt_c"):
        open_problem(page, "blocked", f"behind {blocker}")
        press(page, "Replay")
    shop.guard.drain()
    expect_all_well(page)


def test_dead_jobs_show_their_own_cause_and_are_cured_apart(page, client, shop):
    endpoint = orders(shop.guard)
    endpoint.on("*", name="book")(shop.fulfil)
    endpoint.on("both", name="ship")(fail)
    post_event(client, "evt_1", "both", path="/orders", problem="no ledger")
    post_event(client, "evt_2", path="/orders", problem="no ledger")
    post_event(client, "evt_elsewhere", problem="no card")

    open_problem(page, "dead", "handler ship")
    expect_rows(page, "evt_1")
    expect_text(page, "evt_1 has no stock", ".error")
    open_problem(page, "dead", "handler book")
    expect_rows(page, "evt_2", "evt_1")
    expect(page.locator(".error")).to_have_text(["ValueError: no ledger"] * 2)
    shop.is_fixed = True
    press(page, "Replay all…", "Replay 2 dead events")
    assert shop.guard.drain() == 2
    go(page, "Overview")
    expect(page.locator("#attention a")).to_have_count(2)
    expect(page.locator("#attention")).not_to_contain_text("book")


def test_a_dead_event_shows_the_cause_of_death_and_is_discarded_as_such(page, client, shop, clock):
    endpoint = orders(shop.guard, background=True)
    endpoint.on("*", name="ship")(fail)
    endpoint.on("*", name="book", retry=RetryPolicy([10, 10]))(shop.fulfil)
    post_event(client, "evt_1", path="/orders", problem="a passing fault")
    for is_fixed in (False, False, True):
        shop.is_fixed = is_fixed
        shop.guard.drain()
        clock.advance(60)
    assert shop.fulfilled == ["evt_1"]

    go(page, "Events")
    expect(page.locator(".error")).to_have_text("ValueError: evt_1 has no stock")
    press(page, "Discard all…", "Discard 1 dead event")
    expect(page.locator("tbody .badge")).to_have_text("discarded")
    expect_all_well(page)
    expect(page.locator("#events .tile.succeeded b, #events .tile.discarded b")).to_have_text(["0", "1"])


@pytest.fixture
def old_release(store, clock):
    """Its handler for /orders has another name. This yields a client of its server."""
    guard = WebhookGuard(store, worker=False, clock=clock)
    orders(guard).on("*", name="legacy", background=True)(succeed)
    guard.drain()
    clock.advance(1)
    with serving("wsgi", guard) as client:
        yield client


def test_unclaimed_jobs_are_listed_without_the_healthy_ones(page, client, shop, clock, old_release):
    for n in range(3):
        post_event(old_release, f"evt_old{n}", path="/orders")
    clock.advance(600)
    orders(shop.guard).on("*", name="ship", background=True, retry=RetryPolicy([DAY]))(fail)
    shop.guard.drain()
    for n in range(5):
        post_event(client, f"evt_new{n}", path="/orders")

    open_problem(page, "unclaimed", "3 events")
    expect_rows(page, "evt_old2", "evt_old1", "evt_old0")
    press(page, "Discard all…", "Discard 3 pending events")
    assert (shop.guard.inbox.count(status="discarded"), shop.guard.inbox.count(status="pending")) == (3, 5)
    expect_all_well(page)


@pytest.mark.parametrize(("buttons", "runs"), [(["Backfill these"], ["evt_missed"]), (["Dismiss…", "Dismiss it"], [])])
def test_missed_events_are_backfilled_or_dismissed(page, shop, clock, old_release, buttons, runs):
    post_event(old_release, "evt_earlier", path="/orders")
    clock.advance(10)
    orders(shop.guard).on("*", name="ship", background=True)(shop.fulfil)
    shop.guard.drain()
    clock.advance(10)
    post_event(old_release, "evt_missed", path="/orders")
    shop.guard.drain()

    open_problem(page, "missed", "1 event")
    expect_rows(page, "evt_missed")
    press(page, *buttons)
    expect_notice(page, "This problem is over")
    shop.guard.drain()
    assert shop.fulfilled == runs
    expect_all_well(page)


def test_refusals_are_todays_incident(page, client, shop, clock):
    for count, pause in ((40, 30 * DAY), (3, 0)):
        for _ in range(count):
            clock.advance(60)
            client.post("/hooks", headers=WRONG)
        shop.guard.drain()
        clock.advance(pause)
        shop.guard.drain()
    client.get("/hooks")
    client.post("/hooks")

    open_problem(page, "refused", "refused 3 signed requests since 2027-02-14 08:41")
    expect_text(page, "The last was at 2027-02-14 08:43", ".notice")
    expect_text(page, "Check that the secret", ".notice")
    expect(page.locator("h2").first).to_have_text("3 refused requests since 2027-02-14 08:41:00")
    expect(page.locator(".lead b")).to_have_text(["bad_signature"] * 3)
    post_event(client, "evt_1")
    expect_all_well(page)


def test_one_tenants_refusals_leave_out_the_others(page, client, shop, clock):
    shop.guard.endpoint("/shops/{shop}", providers.HMAC(lambda params: SECRET))
    for name in ["acme"] * 3 + ["globex"] * 4:
        clock.advance(60)
        client.post(f"/shops/{name}", headers=WRONG)
    open_problem(page, "refused", "shop=acme")
    expect(page.locator("tbody .tenant")).to_have_text(["shop=acme"] * 3)
    search(page, "Refused", "globex")
    expect(page.locator("h2").first).to_have_text("4 refused requests")


def test_a_refusal_says_what_happened(page, client, shop):
    def look_up(params):
        raise ConnectionError("the shops' database is down")

    orders(shop.guard, max_body_size=100)
    shop.guard.endpoint("/shops/{shop}", providers.HMAC(look_up))
    post_body(client, b"x" * 250, "/orders")
    post_event(client, "evt_1", path="/shops/acme")
    go(page, "Refused")
    expect(page.locator("table").first.locator(".lead")).to_have_count(2)
    for words in ("the body has 250 bytes, and the limit is 100 bytes", "the key lookup raised ConnectionError"):
        expect(page.locator("table").first).to_contain_text(words)


def test_a_failing_subscription_is_tested_and_its_dead_replayed(page, sender, customer, clock):
    customer.answer = 500, {}, b"out of memory"
    sender.subscribe(customer.url, tenant="acme")
    sender.subscribe(customer.url, tenant="globex")
    id = sender.send("order.shipped", {}, tenant="acme")
    sender.drain()
    clock.advance(3601)

    open_problem(page, "failing", "of acme")
    expect_rows(page, id)
    expect_text(page, "answered 500", "tbody")
    customer.answer = 200, {}, b""
    press(page, "Send a test")
    expect_notice(page, "The test succeeded")
    open_problem(page, "dead", "1 delivery")
    expect_rows(page, id)
    press(page, "Replay all…", "Replay 1 dead delivery")
    sender.drain()
    expect_all_well(page)


def test_a_disabled_subscription_is_enabled_and_sent_what_it_missed(page, sender, customer):
    sender.subscribe(customer.url)
    ids = []
    for status, type in ((500, "order.created"), (410, "order.paid"), (410, "order.shipped")):
        customer.answer = status, {}, b""
        ids.append(sender.send(type, {}))
        sender.drain()
    assert [sender.outbox.get(id).status for id in ids] == ["dead", "held", "held"]

    open_problem(page, "disabled", "410 Gone")
    expect_rows(page, *reversed(ids))
    navigate(page.locator(".tile.held"))
    expect(page.get_by_label("Status")).not_to_contain_text("unhandled")
    press(page, "Replay all…")
    expect_text(page, "Held deliveries are sent when their subscription is enabled")
    follow(page, "Go to the subscription")
    customer.answer, customer.received = (200, {}, b""), []
    press(page, "Enable…", "Enable it")
    sender.drain()
    assert sorted(customer.received) == ["order.created", "order.paid", "order.shipped"]
    expect_all_well(page)


def test_overdue_work_and_a_silent_endpoint(page, client, shop, clock):
    orders(shop.guard, expect_every=600).on("*", background=True)(succeed)
    shop.guard.drain()
    post_event(client, "evt_late", path="/orders")
    post_event(client, "evt_done")
    clock.advance(700)
    open_problem(page, "overdue", "1 event")
    expect_rows(page, "evt_late")
    open_problem(page, "silent", "/orders")
    follow(page, "last events")
    expect_rows(page, "evt_late")


def test_a_locked_store_is_named_as_the_fault(page, client, shop, store):
    post_event(client, "evt_1", problem="no stock")
    [dead] = shop.guard.problems()
    with closing(sqlite3.connect(store.removeprefix("sqlite:///"), isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        page.reload()
        expect(page.locator("#attention li").first).to_contain_text("unable to use its store")
        expect(page.locator("#attention")).not_to_contain_text("worker")
        page.goto(f"{page.url}events/problem?id={dead.id}")
        expect_text(page, "The store cannot be used")


# Searching and erasing.


def test_a_search_shows_its_matches_and_only_whole_ones_are_erased(page, client, shop):
    addresses = ["ada@example.com", "nada@example.com", "ada@example.com.au", "Ada@Example.com"]
    for n, address in enumerate(addresses):
        post_event(client, f"evt_{n}", note=f"<b>{address}</b>")
    search(page, "Events", "ada@example.com")
    expect(page.locator(".excerpt")).to_have_text([f"<b>{address}</b>" for address in reversed(addresses)])
    expect(page.locator("mark").first).to_have_text("Ada@Example.com")
    press(page, "Erase all…")
    expect_rows(page, "evt_3", "evt_0")
    press(page, "Erase 2 events")
    expect_notice(page, "2 events were erased")
    assert [entry.id for entry in shop.guard.inbox.list() if entry.is_erased] == ["evt_3", "evt_0"]


def test_a_search_finds_a_ref_an_error_and_a_number_or_says_why_not(page, client, shop, clock):
    orders(shop.guard).on("*")(fail)
    post_body(client, b'{"id": "evt_price", "type": "invoice.paid", "net": 19.9, "total": 19.90, "tax": 1E2}')
    post_body(client, b'{"id": "evt_other", "type": "invoice.paid", "total": 19.9}')
    post_event(client, "evt_dead", path="/orders")
    for text, id in ((shop.guard.inbox.get("evt_other").ref, "evt_other"), ("has no stock", "evt_dead")):
        search(page, "Events", text)
        expect_rows(page, id)
    search(page, "Events", "19.90")
    expect_rows(page, "evt_price")
    expect(page.locator("mark")).to_have_text("19.90")
    follow(page, "invoice.paid")
    expect_text(page, '"net": 19.9, "total": 19.90, "tax": 1E2', ".payload")

    search(page, "Events", "/Orders")
    follow(page, "whose endpoint is /orders")
    expect_rows(page, "evt_dead")
    clock.advance(8 * DAY)
    shop.guard.inbox.prune()
    search(page, "Events", "19.90")
    expect_rows(page)
    expect_text(page, "have been pruned, so only their ids were searched")


def test_deliveries_are_found_by_tenant_and_told_apart_by_description(page, sender, customer):
    for description in ("Warehouse", MARKUP):
        sender.subscribe(customer.url, tenant="acme", description=description)
    sender.subscribe(customer.url, tenant="globex")
    id = sender.send("order.shipped", {}, tenant="acme")
    sender.send("order.shipped", {}, tenant="globex")

    search(page, "Deliveries", "Acme")
    follow(page, "whose tenant is acme")
    expect_rows(page, id, id)
    for section in ("Deliveries", "Subscriptions"):
        go(page, section)
        for description in ("Warehouse", MARKUP):
            expect(page.locator("tbody tr", has_text=description)).to_have_count(1)
    search(page, "Deliveries", "warehouse")
    follow(page, "search the subscriptions")
    expect(page.locator(".lead")).to_contain_text("Warehouse")


def test_erasing_a_delivery_leads_to_the_messages_others(page, sender, customer):
    for _ in range(3):
        sender.subscribe(customer.url)
    id, other = sender.send("order.shipped", {"name": "Ada"}), sender.send("order.shipped", {})
    sender.drain()
    open_entry(page, "Deliveries", id)
    press(page, "Erase…", "Erase it")
    follow(page, "2 other deliveries still have the payload")
    navigate(page.locator("tbody tr", has_not_text="erased").locator(".lead > a").first)
    press(page, "Erase…")
    expect_text(page, "1 other delivery keeps the payload", ".confirm form")
    follow(page, "erase them all")
    expect_rows(page, id, id)
    press(page, "Erase 2 deliveries")
    assert {(each.id, each.is_erased) for each in sender.outbox.list()} == {(id, True), (other, False)}


def test_text_is_shown_in_its_declared_charset(page, client, sender, customer):
    sender.subscribe(customer.url)
    for charset, words in (("Shift_JIS", "山田太郎"), ("ISO-8859-1", "Zoë Müller")):
        for media_type, body in (("text/plain", words), ("application/json", f'{{"name": "{words}"}}')):
            post_body(client, body.encode(charset), headers={"Content-Type": f"{media_type}; charset={charset}"})
        search(page, "Events", words)
        expect(page.locator("mark")).to_have_text([words] * 2)
        for n in range(2):
            navigate(page.locator(".lead > a").nth(n))
            expect_text(page, words, ".payload")
            page.go_back()

        customer.answer = 500, {"Content-Type": f"text/plain; charset={charset}"}, words.encode(charset)
        id = sender.send("order.shipped", {})
        sender.drain()
        open_entry(page, "Deliveries", id)
        expect_text(page, words, ".timeline pre")


# Doing a thing once, and saying what came of it.


def test_a_delivery_that_succeeded_is_sent_again_once(page, context, sender, customer):
    sender.subscribe(customer.url)
    id = sender.send("order.shipped", {})
    sender.drain()
    open_entry(page, "Deliveries", id)
    with context.new_page() as second:
        second.goto(page.url)
        press(page, "Send again")
        expect_notice(page, "Queued to be sent again")
        sender.drain()
        page.reload()
        expect_notice(page, "It was sent again, and has succeeded")
        press(second, "Send again")
        expect_notice(second, "It had been sent again already")
    sender.drain()
    assert customer.received == ["order.shipped"] * 2


def test_a_reload_sends_no_second_test(page, sender, customer):
    id = sender.subscribe(customer.url).id
    open_entry(page, "Subscriptions", id)
    press(page, "Send a test")
    page.reload()
    expect_notice(page, "The test succeeded")
    assert customer.received == ["webhook.test"]


def test_a_second_tabs_replay_all_is_not_done_again(page, context, client, shop):
    post_event(client, "evt_1", problem="no stock")
    go(page, "Events")
    press(page, "Replay all…")
    with context.new_page() as second:
        second.goto(page.url)
        press(page, "Replay 1 dead event")
        assert shop.guard.drain() == 1
        page.reload()
        press(second, "Replay 1 dead event")
        expect_notice(second, "Nothing was done, because another tab")
        assert shop.guard.drain() == 0

        shop.is_fixed = True
        press(second, "Replay 1 dead event")
        assert shop.guard.drain() == 1


def test_a_replay_that_worked_says_so(page, client, shop):
    post_event(client, "evt_1", problem="no stock")
    open_entry(page, "Events", "evt_1")
    for is_fixed, outcome in ((False, "is dead again"), (True, "has succeeded")):
        shop.is_fixed = is_fixed
        press(page, "Replay")
        shop.guard.drain()
        follow(page, "Refresh")
        expect_notice(page, f"It was replayed, and {outcome}")


def test_a_pause_is_shown_until_it_ends(page, sender, customer, clock):
    customer.answer = 429, {"Retry-After": "120"}, b""
    subscription = sender.subscribe(customer.url)
    sender.send("order.paid", {})
    sender.drain()
    sender.send("order.shipped", {})
    sender.drain()
    open_entry(page, "Subscriptions", subscription.id)
    expect_text(page, "Asked for a pause until")
    expect_text(page, "Waiting for the end of a pause")
    clock.advance(200)
    page.reload()
    expect(page.get_by_role("main")).not_to_contain_text("pause")


# Logging in on the app's own pages.


def statuses(tab, origin):
    """Return the dashboard's answers to a stranger, a customer and a member of staff."""
    tab.context.clear_cookies()
    found = [tab.goto(f"{origin}/ops").status]
    for name in ("customer", "staff"):
        tab.goto(f"{origin}/login/{name}")
        found.append(tab.goto(f"{origin}/ops").status)
    return found


def test_djangos_staff_get_in(tab, tmp_path):
    port = free_port()
    with Process([sys.executable, Path(__file__).with_name("django_site.py"), port, tmp_path / "site.db"], port):
        assert statuses(tab, f"http://127.0.0.1:{port}") == [403, 403, 200]
        expect_all_well(tab)


def test_flask_logins_staff_get_in_and_can_act(tab, client, shop):
    flask_login = pytest.importorskip("flask_login")

    class User(flask_login.UserMixin):
        def __init__(self, id):
            self.id, self.is_staff = id, id == "staff"

    app = flask.Flask("shop")
    app.secret_key = "only for tests"
    flask_login.LoginManager(app).user_loader(User)
    app.get("/login/<name>")(lambda name: str(flask_login.login_user(User(name))))
    shop.guard.init_app(app)
    shop.guard.dashboard("/ops", authorize=lambda request: flask_login.current_user.is_staff)
    post_event(client, "evt_1", problem="no stock")
    with in_a_thread(make_server("127.0.0.1", 0, app, threaded=True)) as origin:
        assert statuses(tab, origin) == [403, 403, 200]
        open_entry(tab, "Events", "evt_1")
        press(tab, "Replay")
        expect_notice(tab, "Queued")
