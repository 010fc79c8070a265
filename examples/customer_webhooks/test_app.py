"""The product as two customers use it, with a server on loopback as their endpoint."""

import threading
import time
from types import SimpleNamespace
from wsgiref.simple_server import make_server

import pytest
from app import create_app
from fastapi.testclient import TestClient
from webhooks import create_sender

from webhook_guard.testing import capture


@pytest.fixture
def broken_url():
    def answer(environ, start_response):
        start_response("500 Internal Server Error", [])
        return [b""]

    with make_server("127.0.0.1", 0, answer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/hooks"
        server.shutdown()


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setenv("ALLOW_LOCAL_URLS", "1")
    world = SimpleNamespace(now=time.time(), emails=[])
    settings = {"encryption_key": "k" * 32, "store": "memory://", "worker": False, "clock": lambda: world.now}
    world.sender = create_sender(lambda *email: world.emails.append(email), **settings)
    yield world
    world.sender.close()


def signed_in(world, user):
    client = TestClient(create_app(world.sender))
    client.auth = (user, "demo")
    return client


def test_paying_an_invoice_sends_a_message(world):
    with capture(world.sender) as sent:
        signed_in(world, "ann@example.com").post("/invoices/7/pay", json={"total": 100})
    assert [(each.type, each.tenant, each.data["total"]) for each in sent] == [("invoice.paid", "acme", 100)]


def test_each_customer_sees_only_their_own_endpoints(world):
    world.sender.tenant("acme").subscribe("https://example.com/acme")
    assert "example.com/acme" in signed_in(world, "ann@example.com").get("/settings/webhooks").text
    assert "No endpoints yet" in signed_in(world, "bob@example.com").get("/settings/webhooks").text
    assert signed_in(world, "eve@example.com").get("/settings/webhooks").status_code == 401


def test_a_customer_is_told_once_that_their_endpoint_is_failing(world, broken_url):
    world.sender.tenant("acme").subscribe(broken_url)
    signed_in(world, "ann@example.com").post("/invoices/7/pay", json={"total": 100})
    for _ in range(3):
        world.sender.drain()
        world.now += 3600
    assert [email[:2] for email in world.emails] == [("acme", "Your webhook endpoint is failing")]
