"""A new customer's first day, in headless Chromium."""

import os
import sys
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect
from standardwebhooks import Webhook

from tests.dashboard.hosting import https_proxy, navigate, press
from tests.jobs.rig import ROOT
from tests.portal.product import new_sender
from tests.servers import Process, free_port, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(params=["fastapi", "flask", "django", "replicas"])
def site(request, tmp_path, new_subscriber):
    """The product's address, its sender, and the customer's server with its URL."""
    with ExitStack() as stack:

        def start(framework, **environment):
            command = [sys.executable, "-m", "tests.portal.product", framework, port := free_port()]
            stack.enter_context(Process(command, port, cwd=ROOT, env=os.environ | environment))
            return port

        if request.param == "replicas":
            store, tls, port = (
                request.getfixturevalue("postgres").fresh_url(),
                request.getfixturevalue("tls"),
                free_port(),
            )
            root, server = f"https://127.0.0.1:{port}/ops", new_subscriber(tls=tls.server)
            settings = {"WEBHOOK_GUARD_STORE": store, "PUBLIC_ROOT": root, "AUTHORITY": str(tls.path)}
            stack.enter_context(
                https_proxy(tmp_path, start("fastapi", **settings), start("flask", **settings), port=port)
            )
            url = f"https://localhost:{server.port}"
        else:
            store, server = f"sqlite:///{tmp_path}/store.db", new_subscriber()
            root, url = (
                f"http://127.0.0.1:{start(request.param, WEBHOOK_GUARD_STORE=store)}",
                server.url.removesuffix("/hooks"),
            )
        sender = new_sender(store, worker=False, encrypt_bodies=True)
        stack.callback(sender.close)
        yield root, sender, server, url


@pytest.fixture
def page(browser):
    with browser.new_context(ignore_https_errors=True) as context:
        yield context.new_page()


def test_a_customer_adds_an_endpoint_mends_it_recovers_and_rotates(page, site):
    root, sender, server, url = site
    acme, complaints = sender.tenant("acme"), []
    page.on("console", lambda message: complaints.append(message.text))
    server.answer = lambda request, socket: 204 if request.path == "/hooks" else (404, {}, b"No such page")

    page.goto(f"{root}/settings")
    assert "token" not in page.url
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["secure"]) == (True, "Lax", root.startswith("https"))
    expect(page.locator("nav")).to_have_css("display", "flex")  # The policy admits the style sheet.
    navigate(page.get_by_role("link", name="Add an endpoint"))
    page.get_by_label("URL").fill(f"{url}/hoks")
    page.get_by_label("invoice.paid").check()
    press(page, "Add endpoint")
    secret = page.get_by_label("Signing secret").input_value()

    press(page, "Send example")
    expect(page.locator("#tested")).to_contain_text("Your server answered 404.")
    assert Webhook(secret).verify(server.requests[0].body, server.requests[0].headers)["data"] == {"total": 4200}

    id = acme.send("invoice.paid", {"total": 7})
    wait_until(lambda: [each for each in acme.outbox.get(id).attempts if each.status], "the failure")
    navigate(page.get_by_role("link", name="Deliveries"))
    navigate(page.get_by_role("link", name="invoice.paid"))
    expect(page.locator(".timeline")).to_contain_text("No such page")
    expect(page.locator("dl")).to_contain_text("Next retry")
    press(page, "Send again")
    wait_until(lambda: acme.outbox.get(id).status == "dead", "the last attempt")

    navigate(page.get_by_role("link", name=f"{url}/hoks"))
    expect(page.locator(".warning")).to_contain_text("Every delivery has failed")
    navigate(page.get_by_role("link", name="Edit"))
    page.get_by_label("URL").fill(f"{url}/hooks")
    press(page, "Save", "Recover")
    expect(page.get_by_role("status")).to_contain_text("1 event will be sent again")
    wait_until(lambda: acme.outbox.get(id).status == "succeeded", "the recovery")

    press(page, "Rotate…", "Rotate it")
    rotated = page.get_by_label("Signing secret").input_value()
    press(page, "Send example")
    expect(page.locator("#tested")).to_contain_text("The example was delivered")
    assert secret != rotated
    assert all(
        Webhook(each).verify(server.requests[-1].body, server.requests[-1].headers) for each in (secret, rotated)
    )
    assert complaints == []


@pytest.mark.parametrize("protocol", ["asgi"])
def test_the_keyboard_alone_will_do_and_nothing_overflows_a_phone(page, client, sender, subscriber):
    def go_to(name):
        for _ in range(40):
            page.keyboard.press("Tab")
            label = page.evaluate("e => (e = document.activeElement).labels?.[0]?.innerText ?? e.innerText")
            if label.strip().startswith(name):
                return expect(page.locator(":focus")).to_have_css("outline-style", "solid")
        raise AssertionError(f"Tab does not reach {name}")

    def enter(name):
        go_to(name)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{client.base_url}{sender.tenant('acme').portal_link('ann')}")
    enter("Add an endpoint")
    enter("Add endpoint")
    expect(page.locator(":focus")).to_have_accessible_description(
        "Enter the URL that is to get the events. Where we post. It must be reachable from the internet."
    )
    page.keyboard.type(subscriber.url + "/" + "long" * 100)
    go_to("All events")
    page.keyboard.press("Space")
    enter("Add endpoint")
    enter("Send example")
    go_to("Pause")
    page.keyboard.press("Enter")
    enter("Pause it")
    sender.tenant("acme").send("invoice.paid", {"total": 1})
    for name in "Resume", "Deliveries", "invoice.paid", "Deliveries", "Retry many", "Events", "Endpoints":
        enter(name)
    assert len(subscriber.requests) == 1
