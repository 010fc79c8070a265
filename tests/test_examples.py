"""The examples, as programs on real servers, with requests signed by the vendors' own packages."""

import base64
import json
import os
import re
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from subprocess import run

import httpx
import pytest
import standardwebhooks
import stripe

from tests.dashboard.hosting import links, text
from tests.servers import Process, free_port, wait_until

EXAMPLES = Path(__file__).parent.parent / "examples"
STRIPE_SECRET = "whsec_for_the_stripe_example"
STANDARD_SECRET = f"whsec_{base64.b64encode(b'for the standard example').decode()}"


def stripe_headers(body):
    now = int(time.time())
    return {
        "Stripe-Signature": f"t={now},v1={stripe.WebhookSignature._compute_signature(f'{now}.{body}', STRIPE_SECRET)}"
    }


def standard_headers(body):
    now = datetime.now(UTC)
    signature = standardwebhooks.Webhook(STANDARD_SECRET).sign("msg_1", now, body)
    return {"webhook-id": "msg_1", "webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signature}


@pytest.mark.parametrize("name", ["flask_app", "starlette_app", "fastapi_app"])
def test_an_app_handles_each_authentic_event_once(name, tmp_path):
    port = free_port()
    if name == "flask_app":
        server = ["gunicorn", "--pythonpath", EXAMPLES, "--bind", f"127.0.0.1:{port}", "--workers", 2]
    else:
        server = ["uvicorn", "--app-dir", EXAMPLES, "--port", port]
    secrets = {"STRIPE_WEBHOOK_SECRET": STRIPE_SECRET, "STANDARD_WEBHOOK_SECRET": STANDARD_SECRET}
    invoice = {"id": "evt_1", "type": "invoice.paid", "data": {"object": {"id": "in_7"}}}
    user = {"type": "user.created", "data": {"id": "user_7"}}
    with (
        Process([sys.executable, "-m", *server, f"{name}:app"], port, cwd=tmp_path, env=os.environ | secrets) as app,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        for path, event, sign in [("stripe", invoice, stripe_headers), ("standard", user, standard_headers)]:
            body = json.dumps(event)
            answers = [
                client.post(f"/webhooks/{path}", content=content, headers=sign(body)).json()
                for content in (body.replace("_7", "_8"), body, body)
            ]
            assert answers == [{"error": "bad_signature"}, {"status": "handled"}, {"status": "duplicate"}]
        assert "untouched" in client.get("/").text
        assert re.findall(r"(?:fulfilling|syncing).*", app.output) == [
            "fulfilling invoice 'in_7'",
            "syncing user 'user_7'",
        ]


def output_of(script, folder):
    """It must succeed, and leave nothing behind."""
    environment = os.environ | {"TMPDIR": str(folder)}
    result = run(
        [sys.executable, EXAMPLES / script], cwd=folder, env=environment, capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    assert list(folder.iterdir()) == []
    return result.stdout


def test_send_and_receive(tmp_path):
    assert output_of("send_and_receive.py", tmp_path).splitlines() == [
        "received invoice.paid: {'total': 100}",
        "delivery succeeded: HTTP 200",
    ]


def test_the_demo_shows_what_happened_to_each_request(tmp_path):
    output = output_of("demo.py", tmp_path)
    assert re.findall(r"^  (\w+) .* -> (.*)", output, re.MULTILINE) == [
        ("genuine", "200 handled"),
        ("duplicate", "200 duplicate"),
        ("tampered", "401 bad_signature"),
        ("stale", "401 stale_timestamp"),
        ("oversized", "413 body_too_large"),
    ]
    assert output.count("fulfilling") == 1
    assert "Handler runs: 1" in output


def test_the_demo_stays_up_with_a_failure_to_replay(tmp_path):
    command = [sys.executable, EXAMPLES / "demo.py", "--serve"]
    with Process(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}) as demo:
        wait_until(lambda: "Ctrl-C" in demo.output or demo.process.poll() is not None, "the demo")
        origin, path, password = re.search(r"Dashboard: (http://[\d.:]+)(\S+)\nPassword: +(\S+)", demo.output).groups()
        with httpx.Client(base_url=origin, auth=("me", password), trust_env=False, follow_redirects=True) as client:
            assert client.get(path, auth=("me", "wrong")).status_code == 401
            assert "bad_signature" in client.get(f"{path}/refused").text
            assert "order.shipped" in client.get(f"{path}/deliveries").text
            dead = wait_until(lambda: links(client.get(f"{path}/events?status=dead"), "/show"), "a dead event")[0]
            client.post(links(client.get(dead), "/replay")[0], headers={"Origin": origin})
            wait_until(lambda: "Attempt 3: succeeded" in text(client.get(dead)), "the replay")
        assert demo.stop() == 0
        assert "Traceback" not in demo.output
    assert list(tmp_path.iterdir()) == []
