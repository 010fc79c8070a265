"""Who waits for an answer, and how a handler's value becomes one."""

import json
from types import SimpleNamespace

import pytest
from twilio.request_validator import RequestValidator
from twilio.twiml.voice_response import VoiceResponse
from werkzeug.exceptions import NotFound
from werkzeug.test import Client

from tests.presets import make
from tests.providers.vendor import delivered
from webhook_guard import Reply, WebhookGuard, WSGIMiddleware, providers
from webhook_guard.testing import WebhookKit

JSON, TEXT, XML = "application/json", "text/plain; charset=utf-8", "text/xml"
SAY = "<Response><Say>Olá</Say></Response>"
DECLARED = f'<?xml version="1.0" encoding="UTF-8"?>{SAY}'
CALL = {"CallSid": "CA1", "CallStatus": "ringing"}
WAITING = {
    "adyen": {"type": "balancePlatform.authorisation.relayed"},
    "discord": {"type": 2},
    "discord choices": {"type": 4},
    "microsoft_teams": {},
    "okta": b'{"eventType": "com.okta.oauth2.tokens.transform"}',
    "plivo": {"CallUUID": "c1"},
    "slack": b"command=%2Fdeploy",
    "stripe": {"type": "issuing_authorization.request", "api_version": "2026-01-28"},
    "telegram": {"update_id": 1, "callback_query": {"id": "1"}},
    "telnyx": b"CallSid=1",
    "twilio": CALL,
    "twilio conversations": {"EventType": "onMessageAdd"},
    "vapi": {"message": {"type": "handoff-destination-request"}},
    "vonage": {"conversation_uuid": "c1"},
}


def answer(name, value):
    delivery = delivered(name.split()[0], WAITING[name])
    assert delivery.is_interactive
    return delivery.provider.reply(value, delivery.request)


@pytest.mark.parametrize(
    ("name", "value", "media_type", "content"),
    [
        ("slack", {"text": "Done"}, JSON, {"text": "Done"}),
        ("slack", {}, JSON, {}),
        ("slack", '{"text": "Done"}', JSON, {"text": "Done"}),
        ("slack", "[ok] done", TEXT, "[ok] done"),
        ("vonage", [{"action": "talk"}], JSON, [{"action": "talk"}]),
        *[(name, {"a": 1}, JSON, {"a": 1}) for name in ("adyen", "okta", "telegram", "vapi", "twilio conversations")],
        ("discord", "Pong", JSON, {"type": 4, "data": {"content": "Pong"}}),
        ("discord", {"type": 5}, JSON, {"type": 5}),
        ("discord", json.dumps({"type": 5}, indent=2), JSON, {"type": 5}),
        ("microsoft_teams", "Hello", JSON, {"type": "message", "text": "Hello"}),
        ("twilio", SimpleNamespace(to_xml=lambda: DECLARED), XML, DECLARED),
        ("twilio", f"\n  {DECLARED}\n", XML, DECLARED),
        ("twilio", "Thanks", TEXT, "Thanks"),
        ("plivo", SimpleNamespace(to_string=lambda: SAY), XML, SAY),
        ("telnyx", SAY, XML, SAY),
    ],
)
def test_a_value_is_sent_in_the_vendors_media_type(name, value, media_type, content):
    reply = answer(name, value)
    assert (reply.status, reply.headers["content-type"]) == (200, media_type)
    assert (json.loads(reply.body) if media_type == JSON else reply.body.decode()) == content


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("slack", value) for value in (True, 200, object(), {"at": object()}, [float("nan")], "\ud83d")],
        ("discord choices", "Pong"),
        ("twilio", {"say": "Hello"}),
        ("twilio", SimpleNamespace(to_xml=lambda: '<?xml version="1.0"?><Say>Hello</Say>')),
        ("plivo", "Hello"),
        ("stripe", "approved"),
    ],
)
def test_a_value_that_the_vendor_cannot_read_gives_no_reply(name, value):
    assert answer(name, value) is None


def test_a_decision_for_stripe_names_the_api_version():
    assert answer("stripe", {"approved": True}).headers["stripe-version"] == "2026-01-28"


@pytest.mark.parametrize(
    ("name", "payload"),
    [
        ("stripe", {"type": "issuing_authorization.created"}),
        ("okta", {"eventType": "com.okta.event_hook", "data": {"events": [{}]}}),
        ("twilio", {"EventType": "onMessageAdded"}),
        ("adyen", {"type": "balancePlatform.transfer.created"}),
    ],
)
def test_nobody_waits_for_a_notice(name, payload):
    assert not delivered(name, payload).is_interactive


def test_a_reply_that_holds_markup_is_xml_by_default():
    bodies = (SAY, DECLARED.encode(), "\n<Response/>", "<Responses>", "<b>Hello</b>")
    assert [Reply(body=body).headers["content-type"] for body in bodies] == [XML, XML, XML, TEXT, TEXT]
    assert Reply(body=SAY, headers={"Content-Type": "text/html"}).headers["content-type"] == "text/html"


def test_a_challenge_is_never_echoed_as_xml():
    reply = make("dropbox").handshake(b"", {}, url="https://shop.test/?challenge=%3CResponse/%3E", method="GET")
    assert (reply.body, reply.headers["content-type"]) == (b"<Response/>", TEXT)


@pytest.mark.parametrize(
    ("payload", "type"),
    [
        ({"actions": [{"action_id": "approve"}], "view": {"callback_id": "form"}}, "block_actions.approve"),
        ({"action_id": "users", "view": {"callback_id": "form"}}, "block_suggestion.users"),
        ({"view": {"callback_id": "form.v2"}}, "view_submission.form.v2"),
        ({"view": {"callback_id": ""}}, "view_closed"),
        ({"callback_id": "new"}, "shortcut.new"),
        ({"callback_id": "old", "actions": [{"name": "yes"}]}, "interactive_message.old"),
    ],
)
def test_a_slack_interaction_is_named_as_the_app_named_it(payload, type):
    read, signed = delivered("slack", payload, type.partition(".")[0]), delivered("slack", {}, type)
    assert read.labels == signed.labels == [(type, None)]


def test_the_kind_of_a_slack_interaction_matches_all_its_names():
    guard = WebhookGuard("memory://")
    endpoint = guard.endpoint("/slack", make("slack"))
    for pattern in ("block_actions", "block_actions.approve", "block_actions.deny"):
        endpoint.on(pattern, name=pattern)(lambda event: None)
    assert WebhookKit(guard).deliver(endpoint, "block_actions.approve").ran == [
        "block_actions",
        "block_actions.approve",
    ]


def test_a_call_that_twilios_sdk_signed_is_answered_with_the_sdks_twiml():
    guard, url, twiml = WebhookGuard("memory://"), "https://shop.test/voice", VoiceResponse()
    twiml.say("Olá")
    guard.endpoint("/voice", providers.Twilio("auth token"), public_url=url).on("ringing")(lambda event: twiml)
    headers = {"X-Twilio-Signature": RequestValidator("auth token").compute_signature(url, CALL)}
    response = Client(WSGIMiddleware(NotFound(), guard)).post("/voice", data=CALL, headers=headers)
    guard.close()
    assert (response.status_code, response.content_type, response.text) == (200, XML, DECLARED)
