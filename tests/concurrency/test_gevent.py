"""Flask and Django under gevent, whenever it patches."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import product

import httpx
import pytest

from tests.jobs.rig import ROOT, signed
from tests.servers import Process, free_port, wait_until
from webhook_guard import WebhookGuard

APP = "tests.concurrency.gevent_app"
GUNICORN = f"gunicorn --bind 127.0.0.1:{{port}} --no-control-socket --worker-class gevent {APP}:app"
ANSWERS = {"inline": "handled", "background": "queued"}
# By when gevent patches: the value of PATCH, and the command.
SERVERS = {
    "before the import": ("", GUNICORN),
    "before a preload": ("first", f"{GUNICORN} --preload"),
    "after a preload": ("", f"{GUNICORN} --preload"),
    "after the import": ("last", APP),
}


@pytest.mark.parametrize(
    ("framework", "patched", "store_url"),
    [
        ("django", "before the import", "sqlite"),
        ("django", "before a preload", "redis"),
        ("django", "after a preload", "postgres"),
        ("django", "after the import", "sqlite"),
        ("flask", "before the import", "postgres"),
        ("flask", "before a preload", "sqlite"),
        ("flask", "after a preload", "sqlite"),
        ("flask", "after the import", "postgres"),
    ],
    indirect=["store_url"],
)
@pytest.mark.slow
def test_pages_are_served_while_every_kind_of_handler_runs(framework, patched, store_url, tmp_path):
    port, (patch, command) = free_port(), SERVERS[patched]
    settings = {"FRAMEWORK": framework, "PATCH": patch, "PORT": str(port), "WEBHOOK_GUARD_STORE": store_url}
    environment = os.environ | settings | {"PYTHONPATH": str(ROOT)}
    events = [(f"{mode}-{type}-{n}", type, mode) for type, mode, n in product(["def", "async"], ANSWERS, range(3))]

    def send(id, type, mode):
        body, headers = signed(id, type)
        return client.post(f"/{mode}", content=body, headers=headers).json()

    with (
        ThreadPoolExecutor(len(events)) as pool,
        Process([sys.executable, "-m", *command.format(port=port).split()], port, cwd=tmp_path, env=environment) as web,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False) as client,
        closing(WebhookGuard(store_url, worker=False)) as guard,
        ExitStack() as stack,
    ):
        stack.callback(lambda: print(web.output))  # Shown if the test fails.
        answers = [pool.submit(send, *event) for event in events]
        wait_until(lambda: all((tmp_path / f"{id}.began").exists() for id, *_ in events), timeout=30)
        assert client.get("/").text == "page"
        for id, *_ in events:
            (tmp_path / f"{id}.open").touch()
        assert [each.result() for each in answers] == [{"status": ANSWERS[mode]} for *_, mode in events]
        wait_until(lambda: all(guard.inbox.get(id).status != "running" for id, *_ in events), timeout=30)
        assert {attempt.outcome for id, *_ in events for attempt in guard.inbox.get(id).attempts} == {"succeeded"}
        assert send(*events[0]) == {"status": "duplicate"}
        assert client.get("/").text == "page"
        if patch != "last":
            assert web.stop() == 0
        assert "Traceback" not in web.output
