import json
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.cli.support import ESCAPED, HOSTILE
from webhook_guard import RetryPolicy, Sender

KEY = "k" * 32


@pytest.fixture
def sender(store_url, receiver):
    """One message, dead for each of two subscriptions."""
    options = {"worker": False, "retry": RetryPolicy([]), "allow_http": True, "allow_networks": ["127.0.0.1/32"]}
    with closing(Sender(KEY, store_url, **options)) as sender:
        sender.subscribe(f"{receiver.url}/a?token=hunter2", tenant="acme")
        sender.subscribe(f"{receiver.url}/b", ["invoice.*"], tenant="acme")
        receiver.answer = 500, {}, HOSTILE.encode()
        sender.send("invoice.paid", {"total": 42}, tenant="acme", id="msg_1")
        sender.drain()
        yield sender


def test_list_show_replay_and_prune(run, sender, receiver, store_url):
    def deliveries(*arguments, **options):
        return run("deliveries", *arguments, "--store", store_url, **options)

    first, second = json.loads(deliveries("list", "--json").stdout)
    assert (first["id"], first["type"], first["status"]) == ("msg_1", "invoice.paid", "dead")
    assert second["ref"] in deliveries("show", "msg_1", status=1).stderr
    shown = deliveries("show", "msg_1", "--subscription", first["subscription"]).stdout
    assert "HTTP 500" in shown
    assert '"total": 42' in shown
    assert ESCAPED in shown

    receiver.answer = 200, {}, b""
    assert deliveries("replay", first["ref"]).stdout == "Queued 1 delivery.\n"
    assert sender.drain() == 1
    assert deliveries("prune", "--older-than", "0").stdout == "Pruned 1 delivery.\n"
    assert [each["status"] for each in json.loads(deliveries("list", "--json").stdout)] == ["pruned", "dead"]


def test_subscriptions_are_listed_without_secrets(run, sender, store_url):
    def listing(*options):
        return run("subscriptions", "list", "--store", store_url, *options).stdout

    newer, older = sender.subscriptions()
    sender.disable(newer.id, HOSTILE)
    table, as_json = listing(), listing("--json")
    assert [(each["id"], each["status"]) for each in json.loads(as_json)] == [
        (newer.id, "disabled"),
        (older.id, "active"),
    ]
    assert older.id in table
    assert ESCAPED in table
    assert "hunter2" not in table + as_json
    assert urlsplit(older.url).path not in table + as_json
    assert "secret" not in as_json
    assert older.url in listing("--full-urls")
    assert listing("--tenant", "other", "--json") == "[]\n"


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_a_store_needs_neither_the_encryption_key_nor_aiohttp(sender, store_url):
    code = "import sys; sys.modules['aiohttp'] = None; from webhook_guard.cli import main; main()"
    for command, expected in (("deliveries replay msg_1", "Queued 2"), ("subscriptions list", "acme")):
        arguments = [sys.executable, "-c", code, *command.split(), "--store", store_url]
        assert expected in subprocess.check_output(arguments, text=True)
