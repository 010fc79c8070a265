"""The demo, as a program."""

import os
import re
import shlex
import subprocess
import sys

import httpx
import pytest

from tests.dashboard.hosting import links, text
from tests.scripts import EXAMPLES, output_of
from tests.servers import Process, wait_until


@pytest.fixture(autouse=True)
def a_host_whose_disk_does_not_last(monkeypatch):
    monkeypatch.setenv("DYNO", "web.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")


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
            assert "The old warehouse" in text(client.get(re.search(r"Portal: +(\S+)", demo.output)[1]))
        listing = shlex.split(re.search(r"Command: +(.*)", demo.output)[1])
        assert "invoice.paid" in subprocess.check_output(listing, cwd=tmp_path, text=True)
        assert demo.stop() == 0
        assert "Traceback" not in demo.output
    assert list(tmp_path.iterdir()) == []
