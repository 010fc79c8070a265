"""In headless Chromium, which alone can say whether the policy, the forms and the layout work."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import installed
from tests.dashboard.hosting import MARKUP, PASSWORD, post_event
from tests.servers import program

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    with installed():
        chromium = program("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def page(browser, client):
    credentials = {"username": "anyone", "password": PASSWORD}
    with browser.new_context(base_url=str(client.base_url), http_credentials=credentials) as context:
        yield context.new_page()


def test_log_in_filter_open_and_replay(page, client, shop):
    post_event(client, "evt_good")
    post_event(client, "evt_bad", f"invoice.{MARKUP}", headers={"X-Note": MARKUP}, problem=MARKUP)
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))

    page.goto("/_webhooks")
    expect(page.locator("nav")).to_have_css("display", "flex")  # The policy admits the style sheet.
    page.get_by_role("link", name="Events", exact=True).click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("Status").select_option("dead")
    page.get_by_role("button", name="Filter").click()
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
    assert complaints == []


def test_replay_all_asks_first(page, client, shop):
    for id in ("evt_1", "evt_2"):
        post_event(client, id, problem="no stock")
    page.goto("/_webhooks/events")
    expect(page.get_by_role("button", name="Replay them")).to_be_hidden()
    page.get_by_text("Replay all dead").click()
    page.get_by_role("button", name="Replay them").click()
    expect(page.get_by_role("status")).to_contain_text("2 events queued")
    assert shop.guard.inbox.counts()["pending"] == 2


def test_pages_fit_a_phone(page, client):
    post_event(client, "evt_1", f"invoice.{'x' * 300}", headers={"X-Note": "y" * 300}, problem="z" * 300)
    client.post("/hooks")
    page.set_viewport_size({"width": 360, "height": 740})
    for route in ("", "events", "events/show?ref=evt_1", "refused"):
        page.goto(f"/_webhooks/{route}")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, route
