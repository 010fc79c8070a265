"""The README's two apps on real servers. `README_PYTHON` names another environment to run them in."""

import json
import os
import re
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import httpx
import standardwebhooks
import stripe

from tests import servers
from tests.conftest import installed
from tests.markdown import ROOT, python_blocks
from webhook_guard import providers

PYTHON = os.environ.get("README_PYTHON", sys.executable)
SECRET = "whsec_" + "c2VjcmV0" * 6
FASTAPI, *_, FLASK = python_blocks(ROOT / "README.md")
ENVIRONMENT = {
    **os.environ,
    **{f"{name}_WEBHOOK_SECRET": SECRET for name in ("STRIPE", "ORDERS", "PARTNER")},
    "PYTHONUNBUFFERED": "1",
    "PATH": f"{Path(PYTHON).parent}{os.pathsep}{os.environ['PATH']}",
}


def serve(source, folder, command):
    port = servers.free_port()
    (folder / "app.py").write_text(source)
    return servers.Process([PYTHON, "-m", *command.format(port).split()], port, cwd=folder, env=ENVIRONMENT)


def post(server, path, body, headers):
    return httpx.post(
        f"http://127.0.0.1:{server.port}/webhooks/{path}", content=body, headers=headers, timeout=60
    ).json()


def test_the_fastapi_app_handles_what_the_stripe_package_signs(tmp_path):
    body = json.dumps({"id": "evt_9", "type": "invoice.paid", "data": {"object": {"total": 5}}})
    now = int(time.time())
    headers = {"Stripe-Signature": f"t={now},v1={stripe.WebhookSignature._compute_signature(f'{now}.{body}', SECRET)}"}

    with serve(FASTAPI, tmp_path, "uvicorn app:app --port {}") as server:
        assert post(server, "stripe", body, headers) == {"status": "handled"}
        assert post(server, "stripe", body, headers) == {"status": "duplicate"}
        assert post(server, "stripe", body + " ", headers) == {"error": "bad_signature"}
        assert server.output.count("paid: evt_9 {'total': 5}") == 1


def test_the_commands_under_the_fastapi_app_work(tmp_path):
    commands = re.search(r"(?s)```sh\n(webhook-guard send.*?)```", (ROOT / "README.md").read_text())[1]

    with serve(FASTAPI, tmp_path, "uvicorn app:app --port {}") as server:
        script = commands.replace(":8000/", f":{server.port}/").replace("whsec_example", SECRET)
        printed = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=ENVIRONMENT, text=True)
        assert "paid: evt_1" in server.output

    assert "evt_1" in printed and "succeeded" in printed
    assert not set(commands) & set("\\'{@$"), "PowerShell would read these otherwise"


def test_git_sees_no_payload_with_the_line_that_the_readme_gives(tmp_path):
    (tmp_path / ".gitignore").write_text(re.search(r"`(\S+)` to `.gitignore`", (ROOT / "README.md").read_text())[1])
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    signed = providers.Stripe(SECRET).sign({}, type="invoice.paid", id="evt_1")

    with serve(FASTAPI, tmp_path, "uvicorn app:app --port {}") as server:
        assert post(server, "stripe", signed.body, signed.headers) == {"status": "handled"}
        listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=tmp_path, text=True)

    assert {name for name in listed.split() if "__pycache__" not in name} == {".gitignore", "app.py"}


def test_the_flask_app_handles_what_standardwebhooks_and_openssl_sign(tmp_path):
    body, now = '{"id": "7", "type": "order.created"}', datetime.now(UTC)
    standard = {
        "webhook-id": "msg_1",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": standardwebhooks.Webhook(SECRET).sign("msg_1", now, body),
    }
    with installed():
        openssl = [servers.program("openssl", "openssl"), "dgst", "-sha256", "-r", "-hmac", SECRET]
    digest = subprocess.check_output(openssl, input=body, text=True).split()[0]

    with serve(FLASK, tmp_path, "gunicorn app:app --bind 127.0.0.1:{}") as server:
        assert post(server, "partner", body, {"X-Signature": digest}) == {"status": "handled"}
        assert "order: 7 order.created" in server.output
        assert post(server, "orders", body, standard) == {"status": "queued"}
        servers.wait_until(lambda: "order: msg_1 order.created" in server.output)
