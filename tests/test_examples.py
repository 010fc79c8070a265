"""The example projects pass their own tests, and work on real servers as their READMEs say."""

import base64
import json
import os
import re
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from shutil import copytree, ignore_patterns
from subprocess import run

import httpx
import pytest
import standardwebhooks
import stripe

from tests.scripts import EXAMPLES
from tests.servers import Process, free_port, wait_until

STRIPE_SECRET = "whsec_for_the_stripe_example"
STANDARD_SECRET = f"whsec_{base64.b64encode(b'for the standard example').decode()}"


@pytest.fixture
def folder(name, tmp_path):
    return copytree(EXAMPLES / name, tmp_path / name, ignore=ignore_patterns("*.db", "*.db-*"))


def shell(folder, script):
    """Return what `run` or `Process` needs to run a script as a user with this environment active would."""
    own = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    inherited = {name: value for name, value in os.environ.items() if name != "DATABASE_URL"}
    return ["bash", "-ec", script], {"cwd": folder, "env": inherited | own}


def output_of(folder, script):
    command, options = shell(folder, script)
    result = run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("stripe_billing", "pytest -q"),
        ("github_deploy_bot", "pytest -q"),
        ("slack_approvals", "pytest -q"),
        ("shopify_django", "python manage.py makemigrations --check; python manage.py test"),
    ],
)
def test_a_project_passes_its_own_tests_and_they_leave_no_database(folder, command):
    assert re.search(r"\d+ passed|Ran [1-9]", output_of(folder, command))
    assert [file.name for file in folder.glob("*.db") if file.stat().st_size] == []


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("stripe_billing", '"credit":500'),
        ("github_deploy_bot", '"result":"deployed"'),
        ("shopify_django", "Anvil"),
        ("slack_approvals", "/expense"),
    ],
)
def test_a_projects_readme_works(folder, result):
    port = free_port()
    serve, use = re.findall(r"(?ms)^```sh\n(.*?)^```", (folder / "README.md").read_text().replace("8000", str(port)))
    send, look = use.strip().rsplit("\n", 1)
    command, options = shell(folder, serve)
    with Process(command, port, **options) as server:
        output_of(folder, send)
        wait_until(lambda: result in output_of(folder, look), "the handler")
        assert "Traceback" not in server.output


def stripe_headers(body):
    now = int(time.time())
    return {
        "Stripe-Signature": f"t={now},v1={stripe.WebhookSignature._compute_signature(f'{now}.{body}', STRIPE_SECRET)}"
    }


def standard_headers(body):
    now = datetime.now(UTC)
    signature = standardwebhooks.Webhook(STANDARD_SECRET).sign("msg_1", now, body)
    return {"webhook-id": "msg_1", "webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signature}


def test_the_starlette_app_handles_once_what_the_vendors_own_packages_sign(tmp_path):
    port = free_port()
    server = [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLES, "--port", port, "starlette_app:app"]
    secrets = {"STRIPE_WEBHOOK_SECRET": STRIPE_SECRET, "STANDARD_WEBHOOK_SECRET": STANDARD_SECRET}
    invoice = {"id": "evt_1", "type": "invoice.paid", "data": {"object": {"id": "in_7"}}}
    user = {"type": "user.created", "data": {"id": "user_7"}}
    with (
        Process(server, port, cwd=tmp_path, env=os.environ | secrets) as app,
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
