"""A server that is stopped while a job runs says what it waits for, and Ctrl-C ends the wait."""

import signal
import sys

import httpx
import pytest

from tests.servers import Process, free_port, wait_until
from webhook_guard import providers

APP = """
import asyncio, flask, starlette.applications
from webhook_guard import WebhookGuard, providers

guard = WebhookGuard()
app = {app}
guard.init_app(app)

@guard.endpoint("/h", providers.Stripe("whsec_test"), background=True).on("*")
async def export(event):
    print("begun", flush=True)
    try:
        await asyncio.Event().wait()
    finally:
        print("cut off", flush=True)
"""
SERVERS = {"uvicorn app:app": "starlette.applications.Starlette()", "flask run": "flask.Flask('app')"}


@pytest.mark.parametrize("command", SERVERS)
def test_the_wait_is_logged_and_ctrl_c_ends_it(command, tmp_path):
    (tmp_path / "app.py").write_text(APP.format(app=SERVERS[command]))
    port, signed = free_port(), providers.Stripe("whsec_test").sign({}, type="paid", id="evt_1")
    with Process([sys.executable, "-m", *command.split(), "--port", port], port, cwd=tmp_path) as server:
        httpx.post(f"http://127.0.0.1:{port}/h", content=signed.body, headers=signed.headers, trust_env=False)
        wait_until(lambda: "begun" in server.output)
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: "waits up to 20 s for 1 running job (export). Ctrl-C" in server.output)
        server.process.send_signal(signal.SIGINT)
        server.process.wait(15)
        assert "cut off" in server.output
        assert "Traceback" not in server.output
