"""The record of each request, and what neither it nor the store may hold."""

import pytest

from tests.receiving.clients import SECRET, mac, stripe_body
from tests.receiving.scripts import script
from webhook_guard import providers


@pytest.fixture
def requests_logged(caplog):
    caplog.set_level("DEBUG", "webhook_guard")
    return lambda: [record for record in caplog.records if getattr(record, "action", None) == "request"]


def test_one_record_for_each_request(endpoint, client, requests_logged):
    script(endpoint, ValueError(), None)
    for _ in range(3):
        client.deliver()
    client.post(b"{}", secret="another")
    client.request("/other")
    records = requests_logged()
    assert [(each.levelname, each.status, each.outcome, each.reason, each.event_id) for each in records] == [
        ("WARNING", 500, "handler_failed", "handler_failed", "evt_1"),
        ("INFO", 200, "handled", None, "evt_1"),
        ("INFO", 200, "duplicate", None, "evt_1"),
        ("WARNING", 401, "bad_signature", "bad_signature", None),
    ]
    assert {(each.name, each.endpoint, each.provider) for each in records} == {("webhook_guard", "/h", "stripe")}
    assert records[1].getMessage() == "/h 200 handled: invoice.paid evt_1"


def test_the_log_has_the_exception_that_the_reply_hides(endpoint, client, caplog):
    script(endpoint, ValueError("out of stock"))
    client.deliver()
    assert "ValueError: out of stock" in caplog.text


def test_a_senders_text_cannot_forge_or_flood_the_log(endpoint, client, caplog, requests_logged):
    script(endpoint, ValueError())
    client.deliver("a\nERROR \x1b[2J%s\ud83d", "\r" + "x" * 100_000)
    assert len(requests_logged()) == 1
    assert all(message.isprintable() and len(message) < 1000 for message in caplog.messages)


CREDENTIALS = ["Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "X_Api_Key", "X-Gitlab-Token", "Proxy"]


@pytest.mark.parametrize("explain", [False, True])
def test_no_secret_reaches_the_log_or_the_store(make_guard, serve, tmp_path, caplog, requests_logged, explain):
    guard = make_guard(f"sqlite:///{tmp_path}/store.db", explain=explain)
    endpoint = guard.endpoint("/h", providers.HMAC(SECRET, header="X-Proof"))
    handler, client = script(endpoint, ValueError()), serve(guard)
    genuine, broken, forged = stripe_body(note="genuine-body"), b'{"broken-body', stripe_body(note="forged-body")
    headers = {name: f"private-{name}" for name in CREDENTIALS} | {"X-Request-Id": "request-7"}
    for body, signed, status in [(genuine, genuine, 500), (broken, broken, 400), (forged, genuine, 401)]:
        assert client.request("/h", body, headers | {"X-Proof": mac(signed)}, query="t=private-").status == status
    assert len(guard.inbox.rejections()) == 2
    shown = repr([vars(record) for record in caplog.records]) + caplog.text + repr([guard, endpoint, handler.events])
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir()).decode("latin-1")

    assert "genuine-body" in stored
    assert "request-7" in stored
    for text in (SECRET, SECRET[6:], mac(genuine), mac(broken), mac(forged), "private-", "forged-body"):
        assert text not in stored
        assert text not in shown
    assert "-body" not in shown
    assert "private-" not in repr(handler.events[0].headers)


def test_an_event_with_no_type_or_id_is_still_named(endpoint, client, caplog):
    client.post(b"{")
    assert "(parse) is dead on an event at /h, attempt 1: only a resend can run it again" in caplog.messages
