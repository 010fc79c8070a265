import json
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pytest
import standardwebhooks

from tests.cli.support import ESCAPED, HOSTILE, KEY, make_sender, sqlite_only, write_app

WITH_KEY = {"WEBHOOK_GUARD_ENCRYPTION_KEY": KEY}


@pytest.fixture
def sender(store_url, receiver):
    """One message, dead for each of two subscriptions."""
    write_app(f"sender = make_sender({store_url!r})")
    with closing(make_sender(store_url)) as sender:
        sender.subscribe(f"{receiver.url}/a?token=hunter2", tenant="acme", headers={"X-Key": "hunter2"})
        sender.subscribe(f"{receiver.url}/b", ["invoice.*"], tenant="acme")
        receiver.answer = 500, {}, HOSTILE.encode()
        sender.send("invoice.paid", {"total": 42}, tenant="acme", id="msg_1")
        sender.drain()
        yield sender


@pytest.fixture
def deliveries(run, sender, store_url):
    return lambda *arguments, **options: run("deliveries", *arguments, "--store", store_url, **options)


@pytest.fixture
def subscriptions(run, sender, store_url):
    return lambda *arguments, **options: run("subscriptions", *arguments, "--store", store_url, **options)


@pytest.fixture
def id(sender):
    """Of the subscription that has a token, and takes every type."""
    return sender.subscriptions()[-1].id


def test_list_show_replay_and_prune(deliveries, sender, receiver):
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


def test_tenant_search_erase_and_discard(deliveries, sender, receiver, typed):
    sender.subscribe(receiver.url, tenant="globex")
    sender.send("invoice.paid", {"name": "Zoë"}, tenant="globex", id="msg_1")
    assert [each["tenant"] for each in json.loads(deliveries("list", "--search", "ZOË", "--json").stdout)] == ["globex"]
    listed = deliveries("list", "--tenant", "acme").stdout
    assert (listed.count("acme"), listed.count("globex")) == (2, 0)

    assert "Discard 2 deliveries (tenant: acme" in deliveries("discard", "--tenant", "acme", input=typed("y")).stderr
    assert deliveries("erase", "msg_1", "--tenant", "acme", "--yes").stdout == "Erased 2 deliveries.\n"
    deliveries("erase", "--tenant", "", "--yes", status=2)
    assert [(each.tenant, each.status, each.is_erased) for each in sender.outbox.list()] == [
        ("globex", "pending", False),
        *[("acme", "discarded", True)] * 2,
    ]


@sqlite_only
def test_resend(deliveries, sender, receiver):
    assert "try `replay`" in deliveries("resend", "msg_1", status=1).stderr
    receiver.answer = 200, {}, b""
    deliveries("replay", "msg_1")
    sender.drain()
    assert deliveries("resend", sender.outbox.list()[0].ref).stdout == "Queued 1 delivery.\n"
    assert sender.drain() == 1


@sqlite_only
def test_an_unknown_subscription_fails(deliveries, subscriptions):
    for verb in ("replay", "discard", "erase"):
        assert "no subscription sub_typo" in deliveries(verb, "--subscription", "sub_typo", status=1).stderr
    for verb in ("show", "enable", "disable", "rotate", "test", "remove"):
        assert "no subscription sub_typo" in subscriptions(verb, "sub_typo", status=1).stderr


def test_disable_and_enable(deliveries, subscriptions, sender, id, typed):
    subscriptions("disable", id, "--reason", "unpaid bill")
    assert f"subscriptions enable {id}" in deliveries("replay", "--subscription", id).stderr
    assert "waiting for its subscription to be enabled" in deliveries("list").stdout
    shown = subscriptions("show", id).stdout
    for expected in ("disabled", "unpaid bill", "acme", "0 pending, 1 held, 0 dead"):
        assert expected in shown
    assert subscriptions("enable", f" {id}\n").stdout == f"Enabled {id}, and queued 1 delivery.\n"
    assert sender.drain() == 1

    subscriptions("disable", id)
    sender.send("order.shipped", {}, tenant="acme", id="msg_2")
    assert "Discard 1 delivery" in subscriptions("enable", id, "--discard-held", status=1).stderr
    assert not sender.subscription(id).enabled
    subscriptions("enable", id, "--discard-held", input=typed("y"))
    assert sender.outbox.get("msg_2").status == "discarded"


@sqlite_only
def test_show_keeps_secrets_back(subscriptions, sender, id):
    for options in ([], ["--json"]):
        shown = subscriptions("show", id, *options, env=WITH_KEY).stdout
        assert "hunter2" not in shown
        assert sender.subscription(id).secret not in shown
    assert subscriptions("show", id, "--full-urls", "--json", env=WITH_KEY).stdout.count("hunter2") == 1


@sqlite_only
def test_rotate_and_test(run, subscriptions, sender, receiver, id):
    old = sender.subscription(id).secret
    assert "WEBHOOK_GUARD_ENCRYPTION_KEY" in subscriptions("rotate", id, status=1).stderr
    subscriptions("rotate", id, env={"WEBHOOK_GUARD_ENCRYPTION_KEY": "w" * 32}, status=1)
    new = subscriptions("rotate", id, env=WITH_KEY).stdout.strip()
    assert sender.subscription(id).secret == new != old

    assert ESCAPED in run("subscriptions", "test", "shop:sender", id, status=1).stdout
    receiver.answer = 200, {}, b""
    assert "HTTP 200" in run("subscriptions", "test", "shop:sender", id, "--type", "ping", "-d", '{"a": 1}').stdout
    request = receiver.requests[-1]
    for secret in (old, new):
        message = standardwebhooks.Webhook(secret).verify(request.body, dict(request.headers))
        assert (message["type"], message["data"]) == ("ping", {"a": 1})
    assert "not JSON" in run("subscriptions", "test", "shop:sender", id, "-d", "{", status=2).stderr
    assert sender.outbox.count() == 2


def test_remove(deliveries, subscriptions, sender, id, typed):
    question = subscriptions("remove", id, input=typed("n"), status=1).stderr
    assert "discard 1 delivery?" in question
    assert "hunter2" not in question
    assert len(sender.subscriptions()) == 2
    assert subscriptions("remove", id, "--yes").stdout == f"Removed {id}, and discarded 1 delivery.\n"
    assert id not in subscriptions("list").stdout
    assert [each.status for each in sender.outbox.list(endpoint=id)] == ["discarded"]
    assert deliveries("erase", "--subscription", id, "--yes").stdout == "Erased 1 delivery.\n"


@sqlite_only
def test_subscriptions_are_listed_without_secrets(subscriptions, sender):
    def listing(*options, **more):
        return subscriptions("list", *options, **more).stdout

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
    assert '"secret"' not in as_json
    assert older.url in listing("--full-urls", env=WITH_KEY)
    assert "WEBHOOK_GUARD_ENCRYPTION_KEY" in subscriptions("list", "--full-urls", status=1).stderr
    assert listing("--tenant", "other", "--json") == "[]\n"


@sqlite_only
def test_a_store_needs_neither_the_encryption_key_nor_aiohttp(sender, store_url):
    code = "import sys; sys.modules['aiohttp'] = None; from webhook_guard.cli import main; main()"
    for command, expected in (("deliveries replay msg_1", "Queued 2"), ("subscriptions list", "acme")):
        arguments = [sys.executable, "-c", code, *command.split(), "--store", store_url]
        assert expected in subprocess.check_output(arguments, text=True)


@sqlite_only
def test_resend_and_replay_keep_to_a_tenant(deliveries, sender, receiver):
    sender.subscribe(receiver.url, tenant="globex")
    sender.send("invoice.paid", {}, tenant="globex", id="msg_1")
    receiver.answer = 200, {}, b""
    assert deliveries("replay", "msg_1", "--tenant", "acme").stdout == "Queued 2 deliveries.\n"
    assert sender.drain() == 3
    assert deliveries("resend", "msg_1", "--tenant", "globex").stdout == "Queued 1 delivery.\n"
    assert [each.tenant for each in sender.outbox.list("pending")] == ["globex"]


@sqlite_only
def test_a_pause_is_named(deliveries, subscriptions, sender, receiver, id):
    assert "paused" not in subscriptions("show", id).stdout
    receiver.answer = 429, {"Retry-After": "600"}, b""
    sender.send("order.paid", {}, tenant="acme")
    sender.drain()
    assert "paused until" in subscriptions("show", id).stdout
    assert f"{id} is paused until" in deliveries("replay", "msg_1").stderr
