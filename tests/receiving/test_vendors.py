"""Batches, seals, interactive requests and handshakes, through the guard."""

import hmac
import json
from base64 import b64encode

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.receiving.clients import SECRET, Batched, mac, post_batch
from tests.receiving.scripts import Script, script
from webhook_guard import Reply, providers


def post_mailgun(client, token="token", **event):
    timestamp = str(int(client.clock()))
    signature = {"timestamp": timestamp, "token": token, "signature": mac(f"{timestamp}{token}".encode())}
    event = {"id": "m1", "event": "delivered", "timestamp": client.clock()} | event
    return client.request("/h", json.dumps({"signature": signature, "event-data": event}).encode())


def post_slack(client, body):
    now = int(client.clock())
    headers = {"X-Slack-Request-Timestamp": str(now), "X-Slack-Signature": f"v0={mac(b'v0:%d:%s' % (now, body))}"}
    return client.request("/h", body, headers)


@pytest.fixture
def batches(guard):
    return guard.endpoint("/h", Batched(SECRET, event_id="id"))


@pytest.mark.parametrize("background", [False, True])
def test_each_item_is_deduplicated_by_itself(guard, batches, client, background):
    handler = script(batches, background=background)
    assert post_batch(client, {"id": "a"}, {"id": "b"}, {"id": "a"}).status == 200
    assert post_batch(client, {"id": "b"}, {"id": "c"}).status == 200
    assert post_batch(client, {"id": "c"}, {"id": "a"}).said == (200, "duplicate")
    assert post_batch(client).status == 200
    guard.drain()
    assert sorted((event.id, event.payload) for event in handler.events) == [(id, {"id": id}) for id in "abc"]
    assert guard.inbox.get("c").payload == {"id": "c"}


def test_an_unhandled_item_does_not_use_up_a_key_that_a_later_one_shares(batches, client):
    handler = batches.on("paid")(Script())
    items = [{"id": "order", "type": type, "n": n} for n, type in enumerate(["created", "paid", "paid", "sent"])]
    assert [post_batch(client, *items).said for _ in range(2)] == [(200, "handled"), (200, "duplicate")]
    assert [event.payload["n"] for event in handler.events] == [1]


def test_a_batchs_body_is_stored_once(make_guard, serve, tmp_path):
    guard = make_guard(f"sqlite:///{tmp_path}/store.db")
    script(guard.endpoint("/h", Batched(SECRET, event_id="id")))
    post_batch(serve(guard), {"id": "first", "padding": "x" * 100_000}, *({"id": n} for n in range(200)))
    assert guard.inbox.counts()["succeeded"] == 201
    guard.close()
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 2_000_000


def test_a_resend_of_a_batch_runs_only_the_item_that_failed(batches, client):
    handler = script(batches, None, ValueError(), None)
    items = [{"id": id} for id in "abc"]
    assert [post_batch(client, *items).said for _ in range(2)] == [(500, "handler_failed"), (200, "handled")]
    assert [event.payload["id"] for event in handler.events] == ["a", "b", "c", "b"]


@pytest.mark.parametrize("failure", [ValueError(), Reply(500)])
def test_a_batch_without_keys_is_accepted_and_retried_by_the_worker(guard, batches, client, clock, failure):
    handler = script(batches, None, failure, None)
    assert post_batch(client, {"n": 1}, {"n": 2}, {"n": 1}).status == 200
    clock.advance(60)
    assert guard.drain() == 1
    assert [event.payload["n"] for event in handler.events] == [1, 2, 1, 2]


@pytest.mark.parametrize("store", ["memory://", None])
def test_a_mailgun_signature_is_good_for_one_body(make_guard, serve, store):
    guard = make_guard(store)
    handler, client = script(guard.endpoint("/h", providers.Mailgun(SECRET))), serve(guard)
    assert post_mailgun(client).said == (200, "handled")
    assert post_mailgun(client, id="forged").said == (401, "bad_signature")
    assert post_mailgun(client).said == (200, "duplicate" if store else "handled")
    assert {event.id for event in handler.events} == {"m1"}


@pytest.fixture
def after_a_forgery(make_guard, serve, tmp_path):
    """A guard and its client. It has refused a signature that another guard first saw with a different body."""
    guards = [make_guard(f"sqlite:///{tmp_path}/store.db") for _ in range(2)]
    for guard in guards:
        script(guard.endpoint("/h", providers.Mailgun(SECRET)), ValueError(), None)
    one, two = map(serve, guards)
    assert post_mailgun(one).status == 500
    assert post_mailgun(two, id="forged").said == (401, "bad_signature")
    return guards[1], two


def test_a_seal_holds_in_another_process(after_a_forgery):
    guard, _ = after_a_forgery
    assert [entry.id for entry in guard.inbox.list()] == ["m1"]


def test_a_forgery_does_not_shut_out_the_genuine_body(after_a_forgery):
    _, client = after_a_forgery
    assert [post_mailgun(client).status for _ in range(2)] == [500, 200]


def test_a_mailgun_id_may_come_again_on_another_day(guard, client, clock, seen):
    guard.endpoint("/h", providers.Mailgun(SECRET))
    assert [post_mailgun(client, token).said[1] for token in "ab"] == ["handled", "duplicate"]
    clock.advance(86_400)
    assert post_mailgun(client, "c").said == (200, "handled")


@pytest.mark.parametrize("name", ["mailgun", "adyen"])
def test_a_body_that_hides_its_signature_and_does_not_parse_is_401(guard, client, name):
    guard.endpoint("/h", providers.get(name)("ab" * 32))
    assert client.request("/h", b'{"signature": ', {"Content-Type": "application/json"}).status == 401
    assert guard.inbox.list() == []


def test_a_slack_command_shows_only_what_the_handler_says(guard, client):
    script(guard.endpoint("/h", providers.Slack(SECRET)), None, Reply(json={"text": "done"}))
    assert post_slack(client, b"command=%2Fdeploy")[::2] == (200, b"")
    assert post_slack(client, b"command=%2Fdeploy").json == {"text": "done"}


def test_a_failed_interaction_is_dead_and_not_run_later(guard, client, clock, alarms):
    key = Ed25519PrivateKey.generate()
    handler = script(
        guard.endpoint("/h", providers.Discord(key.public_key().public_bytes_raw().hex())), OSError(), None
    )

    def interact(**fields):
        body, now = json.dumps(fields).encode(), str(int(clock()))
        headers = {"X-Signature-Timestamp": now, "X-Signature-Ed25519": key.sign(now.encode() + body).hex()}
        return client.request("/h", body, headers)

    assert interact(type=1).json == {"type": 1}
    assert interact(type=2, id="i1", data={"name": "deploy"}).said == (500, "handler_failed")
    clock.advance(1000)
    assert (guard.drain(), guard.inbox.get("i1").status, alarms[-1][0]) == (0, "dead", "dead")
    assert (guard.inbox.replay("i1"), guard.drain(), handler.attempts) == (1, 1, [1, 2])


def test_a_signed_handshake_needs_its_signature_and_reaches_no_handler(guard, client, seen):
    guard.endpoint("/h", providers.Slack(SECRET))
    body = b'{"type": "url_verification", "challenge": "abc"}'
    assert client.request("/h", body).said == (401, "missing_signature")
    assert post_slack(client, body).json == {"challenge": "abc"}
    assert seen == guard.inbox.list() == []


def test_an_unsigned_handshake_comes_before_the_method_check(guard, client, seen):
    guard.endpoint("/h", providers.Meta(SECRET, verify_token="open-sesame"))
    query = "hub.mode=subscribe&hub.challenge=%3Cb%3E&hub.verify_token="
    response = client.request("/h", method="GET", query=f"{query}open-sesame")
    assert (response.status, response.body) == (200, b"<b>")
    assert response.headers["content-type"].startswith("text/plain")
    assert client.request("/h", method="GET", query=f"{query}guess").status == 403
    assert client.request("/h", method="GET").said == (405, "method_not_allowed")
    assert seen == guard.inbox.list() == []


def test_a_vendor_gets_the_replies_that_it_requires(guard, client):
    guard.endpoint("/h", providers.Xero(SECRET))
    body = b'{"events": [{"eventCategory": "INVOICE"}]}'
    signature = b64encode(hmac.digest(SECRET.encode(), body, "sha256")).decode()
    assert client.request("/h", body, {"X-Xero-Signature": signature})[::2] == (200, b"")
    assert client.request("/h", body + b" ", {"X-Xero-Signature": signature})[::2] == (401, b"")
