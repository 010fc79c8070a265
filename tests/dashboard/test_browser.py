"""In headless Chromium, which alone can say whether the policy, the forms and the layout work."""

from contextlib import nullcontext

import pytest
from playwright.sync_api import expect

from tests.dashboard.hosting import MARKUP, PASSWORD, https_proxy, post_event, press, serving

pytestmark = pytest.mark.slow


@pytest.fixture(params=["asgi-memory", "asgi-postgres-proxy", "wsgi-postgres-proxy"])
def setting(request):
    return request.param.split("-")


@pytest.fixture
def client(setting, shop):
    with serving(setting[0], shop.guard, stripped="/ops" if "proxy" in setting else "") as client:
        yield client


@pytest.fixture
def page(browser, client, setting, tmp_path):
    credentials, port = {"username": "anyone", "password": PASSWORD}, client.base_url.port
    with (
        https_proxy(tmp_path, port) if "proxy" in setting else nullcontext(f"http://127.0.0.1:{port}") as root,
        browser.new_context(
            base_url=f"{root}/_webhooks/", http_credentials=credentials, ignore_https_errors=True
        ) as context,
    ):
        yield context.new_page()


def test_log_in_filter_open_and_replay(page, client, shop):
    post_event(client, "evt_good")
    post_event(client, "evt_bad", f"invoice.{MARKUP}", headers={"X-Note": MARKUP}, problem=MARKUP)
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))

    page.goto("../_webhooks")
    expect(page.locator("nav")).to_have_css("display", "flex")  # The policy admits the style sheet.
    page.get_by_role("link", name="Events", exact=True).click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("Status").select_option("dead")
    page.get_by_label("Search").fill("EVT_")
    page.get_by_label("Search").press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name=f"invoice.{MARKUP}").click()

    for place in ("h1", ".headers", ".error", ".timeline pre"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    expect(page.locator(".payload")).to_contain_text(MARKUP.replace('"', r"\""))
    expect(page.locator("img, script")).to_have_count(0)

    shop.is_fixed = True
    page.get_by_role("button", name="Replay").click()
    expect(page.get_by_role("status")).to_contain_text("Queued")
    shop.guard.drain()
    page.get_by_role("link", name="Refresh").click()
    expect(page.locator("h1 .badge")).to_have_text("succeeded")
    assert shop.fulfilled == ["evt_good", "evt_bad"]
    expect(page.get_by_role("status")).not_to_contain_text("Queued")

    press(page, "Erase…", "Erase it")
    expect(page.get_by_role("status")).to_contain_text("erased")
    assert shop.guard.inbox.get("evt_bad").body is None
    assert complaints == []


def test_replay_all_takes_the_filter_that_was_typed_but_not_applied(page, client, shop):
    for n, type in enumerate(["invoice.paid", "invoice.paid", "invoice.voided"]):
        post_event(client, f"evt_{n}", type, problem="no stock")
    page.goto("events")
    page.get_by_label("Type").fill("invoice.paid")
    press(page, "Replay all…")
    expect(page.locator("dl")).to_contain_text("invoice.paid")
    assert shop.guard.inbox.count(status="dead") == 3
    press(page, "Replay 2 dead events")
    expect(page.get_by_role("status")).to_contain_text("2 events were queued")
    assert [entry.id for entry in shop.guard.inbox.list("dead")] == ["evt_2"]


def test_disable_test_and_enable_a_subscription(page, client, sender):
    id = sender.subscribe(str(client.base_url)).id
    page.goto("subscriptions")
    page.locator(".lead a").click()
    press(page, "Disable…", "Disable it")
    expect(page.locator("h1 .badge")).to_have_text("disabled")
    press(page, "Send a test")
    expect(page.get_by_role("status")).to_contain_text("404")
    press(page, "Enable…", "Enable it")
    expect(page.locator("h1 .badge")).to_have_text("active")
    assert sender.subscription(id).enabled


@pytest.mark.parametrize("setting", [["asgi", "memory"]])
def test_pages_fit_a_phone(page, client, sender):
    post_event(client, "evt_1", f"invoice.{'x' * 300}", headers={"X-Note": "y" * 300}, problem="z" * 300)
    client.post("/hooks")
    id = sender.subscribe(str(client.base_url), tenant="t" * 100, description="d" * 300).id
    message = sender.send("order.shipped", {"note": "n" * 300}, tenant="t" * 100)
    sender.drain()
    page.set_viewport_size({"width": 360, "height": 740})
    for route in (
        *("", "events", "events/show?ref=evt_1", f"events/confirm-replay?search={'z' * 200}", "refused", "deliveries"),
        *(f"deliveries/show?ref={message}", "subscriptions", f"subscriptions/show?id={id}"),
    ):
        assert page.goto(f"./{route}").status == 200
        overflowing = page.evaluate("""() => {
            document.querySelectorAll("details").forEach(each => each.open = true);
            const boxes = [...document.querySelectorAll("html, pre")];
            return boxes.filter(each => each.scrollWidth > each.clientWidth).length;
        }""")
        assert overflowing == 0, route
