import json
import time
from threading import Thread
from urllib.parse import urlencode

import pytest
from approvals import create_app
from slack_sdk.signature import SignatureVerifier
from werkzeug import Request, Response
from werkzeug.serving import make_server

from webhook_guard.testing import WebhookKit

SLACK, SECRET = "/webhooks/slack", "for tests"
EXPENSE = {"user": "U_ASKER", "summary": "42.50 for Train tickets"}


class FakeSlack:
    """Slack's Web API and a response URL. It fails the first call of each name that is in `failing`."""

    def __init__(self):
        self.calls, self.failing = [], set()
        self.server = make_server("127.0.0.1", 0, Request.application(self.answer))
        self.url = f"http://127.0.0.1:{self.server.port}/"

    def answer(self, request):
        name = request.path.strip("/")
        if name in self.failing:
            self.failing.remove(name)
            return Response(status=503)
        self.calls.append((name, request.json))
        return Response('{"ok": true}', mimetype="application/json")

    def said(self):
        return [(name, body.get("channel"), body["text"]) for name, body in self.calls if "text" in body]


@pytest.fixture
def slack(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    fake = FakeSlack()
    Thread(target=fake.server.serve_forever, args=[0.01]).start()
    yield fake
    fake.server.shutdown()


@pytest.fixture
def app(slack, tmp_path, monkeypatch):
    monkeypatch.setenv("WEBHOOK_GUARD_STORE", "memory://")
    keys = {"SLACK_SIGNING_SECRET": SECRET, "SLACK_BOT_TOKEN": "xoxb-test", "SLACK_API_URL": slack.url}
    settings = {"APPROVALS_CHANNEL": "C1", "APPROVERS": ["U_BOSS"], "DATABASE": tmp_path / "decisions.db"}
    return create_app({**keys, **settings, "WORKER": False})  # Tasks wait for `drain`.


@pytest.fixture
def guard(app):
    [guard] = app.extensions["webhook_guard"]
    yield guard
    guard.close()


def post(app, form, secret=SECRET):
    body, now = urlencode(form), str(int(time.time()))
    signature = SignatureVerifier(secret).generate_signature(timestamp=now, body=body)
    headers = {"X-Slack-Request-Timestamp": now, "X-Slack-Signature": signature}
    return app.test_client().post(SLACK, data=body, headers=headers, content_type="application/x-www-form-urlencoded")


def interact(app, payload):
    return post(app, {"payload": json.dumps(payload)})


def command(slack, text="42.50 Train tickets"):
    return {"command": "/expense", "text": text, "user_id": "U_ASKER", "response_url": f"{slack.url}respond"}


def press(slack, action, user="U_BOSS", trigger="T1"):
    return {
        "type": "block_actions",
        "user": {"id": user},
        "trigger_id": trigger,
        "response_url": f"{slack.url}respond",
        "container": {"channel_id": "C1", "message_ts": "1.2"},
        "actions": [{"action_id": action, "value": json.dumps(EXPENSE)}],
    }


def submit(view, reason):
    state = {"values": {"reason": {"text": {"value": reason}}}}
    return {"type": "view_submission", "user": {"id": "U_BOSS"}, "view": {**view, "state": state}}


def announced(verdict):
    text = f"{verdict}: 42.50 for Train tickets"
    return [("chat.update", "C1", text), ("chat.postMessage", "U_ASKER", text)]


def test_a_command_is_answered_before_slack_is_called(app, guard, slack):
    assert (post(app, command(slack)).text, slack.calls) == ("Asking the approvers.", [])
    guard.drain()
    assert slack.said() == [
        ("chat.postMessage", "C1", "<@U_ASKER> asks for 42.50 for Train tickets"),
        ("respond", None, "The approvers have your request."),
    ]
    buttons = slack.calls[0][1]["blocks"][1]["elements"]
    assert {each["action_id"]: json.loads(each["value"]) for each in buttons} == {
        "approve": EXPENSE,
        "decline": EXPENSE,
    }


@pytest.mark.parametrize("text", ["", "lunch", "12", "-5 lunch"])
def test_a_command_that_is_refused_is_not_carried_out(app, guard, slack, text):
    assert post(app, command(slack, text)).text.startswith("Give an amount")
    guard.drain()
    assert slack.calls == []


def test_a_purpose_cannot_mention_the_channel(app, guard, slack):
    post(app, command(slack, "5 <!channel>"))
    guard.drain()
    assert slack.said()[0][2].endswith("5 for &lt;!channel&gt;")


def test_only_the_first_decision_counts(app, guard, slack):
    for trigger in ("T1", "T2"):
        response = interact(app, press(slack, "approve", trigger=trigger))
        assert (response.status_code, response.text) == (200, "")
    guard.drain()
    assert slack.said() == announced("Approved")


@pytest.mark.parametrize("action", ["approve", "decline"])
def test_only_an_approver_decides(app, guard, slack, action):
    interact(app, press(slack, action, user="U_ASKER"))
    guard.drain()
    assert [body["text"] for _, body in slack.calls] == ["Only an approver can decide this."]


def test_the_modal_stays_open_until_it_has_a_reason(app, guard, slack):
    interact(app, press(slack, "decline"))
    [(name, opened)] = slack.calls
    assert (name, opened["trigger_id"]) == ("views.open", "T1")

    refusal = interact(app, submit(opened["view"], "No")).json
    guard.drain()
    assert (refusal["response_action"], list(refusal["errors"]), slack.said()) == ("errors", ["reason"], [])

    response = interact(app, submit(opened["view"], "Over the budget"))
    guard.drain()
    assert (response.status_code, response.text, slack.said()) == (200, "", announced("Declined (Over the budget)"))


def test_a_retry_does_not_repeat_a_finished_step(guard, slack):
    kit = WebhookKit(guard, raise_errors=False)  # The kit has a clock that can be moved.
    slack.failing.add("chat.postMessage")
    kit.deliver(SLACK, "block_actions.approve", press(slack, "approve"))
    assert [call.outcome for call in kit.drain().calls] == ["failed"]
    kit.advance()
    kit.drain()
    assert slack.said() == announced("Approved")


def test_another_secret_is_refused(app, slack):
    assert post(app, command(slack), secret="another").status_code == 401
