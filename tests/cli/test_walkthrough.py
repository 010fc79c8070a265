"""docs/command.md, with its own commands and output."""

import re
import shlex
import subprocess
import sys
from contextlib import closing

from tests.cli.support import COMMAND, blocks, make_guard, make_sender, post, write_app
from tests.servers import Process, free_port

APP = """
from fastapi import FastAPI
from webhook_guard import WebhookGuard, providers

app, guard = FastAPI(), WebhookGuard()
guard.init_app(app)


@guard.endpoint("/webhooks/stripe", providers.Stripe("whsec_test")).on("invoice.paid")
def fulfil(event):
    print("paid", event.data["amount"])
"""
EVENT = '{"id": "evt_1", "type": "invoice.paid", "data": {"object": {"amount_paid": 4200}}}'
SENDING = """
$ webhook-guard send http://127.0.0.1:8000/webhooks/stripe -p stripe --secret whsec_test -d @event.json
500 Internal Server Error
{"error": "handler_failed"}
"""


def follow(session, port):
    for step in session.split("$ webhook-guard ")[1:]:
        command, *lines = step.replace(":8000", f":{port}").splitlines()
        result = subprocess.run([*COMMAND, *shlex.split(command)], capture_output=True, text=True)
        pattern = "".join("(?:.*\n)*" if line == "..." else re.escape(line) + "\n" for line in lines)
        # Times differ, and a slow machine may fit in a retry.
        pattern = re.sub(r"2026\\-01\\-31\\ [\d:]+|(?<=stripe\\ \\ )\d", r"[\\d :,-]+", pattern)
        assert re.match(pattern, result.stdout), result.stdout + result.stderr
        assert result.returncode == (1 if command.startswith("send") else 0)


def test_send_see_it_fail_read_the_traceback_fix_and_replay(folder):
    reading, replaying = blocks("console")
    (folder / "app.py").write_text(APP)
    (folder / "event.json").write_text(EVENT)
    port = free_port()
    with Process([sys.executable, "-m", "uvicorn", "app:app", "--port", port], port) as server:
        follow(SENDING, port)
        server.stop()
    follow(reading, port)
    (folder / "app.py").write_text(APP.replace('"amount"', '"amount_paid"'))
    follow(replaying, port)


def test_the_commands_of_the_other_tasks_work(run, receiver, typed):
    write_app("guard, sender = make_guard(...), make_sender(...)")
    with closing(make_guard(...)) as guard, closing(make_sender(...)) as sender:
        post(guard, "evt_1", "broken")
        id = sender.subscribe(receiver.url, tenant="acme").id
    script = "".join(blocks("sh")).replace("app:", "shop:").replace("sub_5f0c2a", id)
    commands = re.findall(r"(?m)^webhook-guard (\w+ (?:\w+ )?shop:guard(?! shop).*|\w+ \w+ shop:sender.*)", script)
    assert len(commands) >= 7
    for command in commands:
        run(*shlex.split(command.partition(" > ")[0]), input=typed("y"))
