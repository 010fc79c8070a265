"""With a key, a dump shows no personal data; and no mistake with a key loses anything."""

import json
import signal
import tracemalloc

import pytest
from click.testing import CliRunner

from tests.connections import transaction
from tests.jobs.rig import python
from tests.privacy.shop import MARKER, NEW, OLD, WRONG
from tests.stores.dumps import holds
from webhook_guard import ConfigError, StoreUnavailable, WebhookGuard
from webhook_guard.cli import main
from webhook_guard.stores import Body, open_store

sqlite_only = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


def kinds(guard):
    return [problem.kind for problem in guard.problems()]


def assert_is_whole(shop, prefix=""):
    entry = shop.inbox.get(f"{prefix}fail")
    assert (entry.payload["to"], entry.params["who"], entry.headers["X-To"]) == (MARKER,) * 3
    assert f"no account for {MARKER}" in entry.attempts[0].traceback
    assert [step.result for step in entry.jobs[0].steps] == [MARKER * 500, f"Dear {MARKER}"]
    assert shop.post(f"{prefix}reply").json == {"to": MARKER}


@pytest.mark.parametrize("key", [None, NEW], ids=["no key", "a key"])
def test_a_dump_shows_the_marker_only_without_a_key(new_shop, store_url, key):
    shop = new_shop(key)
    shop.fill()
    assert holds(store_url, MARKER) == (key is None)
    assert shop.inbox.rejections()[0].params == {"who": MARKER}
    assert [each.params for each in shop.guard.problems() if each.kind == "refused"] == [{"who": MARKER}]
    assert_is_whole(shop)
    assert shop.inbox.count(search=MARKER) == shop.inbox.count(params={"who": MARKER}) == 4
    assert shop.inbox.count(search="no account") == 1


@pytest.mark.parametrize("encrypts", [False, True])
def test_a_senders_dump_shows_the_marker_only_without_encrypt_bodies(new_sender, store_url, subscriber, encrypts):
    sender = new_sender(store=store_url, encrypt_bodies=encrypts)
    sender.subscribe(subscriber.url)
    subscriber.answer = (500, {"X-Why": MARKER}, MARKER.encode())
    sender.send("a", MARKER, id="m1")
    if not store_url.startswith("redis"):
        with transaction(store_url, "sqlite3" if store_url.startswith("sqlite") else "psycopg") as db:
            db.call(lambda connection: sender.send("a", MARKER, connection=connection), None)
    sender.drain()
    assert holds(store_url, MARKER) != encrypts
    assert {request.json["data"] for request in subscriber.requests} == {MARKER}
    assert sender.outbox.get("m1").attempts[0].response == MARKER

    assert new_sender(store=store_url, encryption_key=[NEW, "k" * 32], encrypt_bodies=True).reencrypt() >= 2
    assert not holds(store_url, MARKER)
    assert new_sender(store=store_url, encryption_key=NEW).outbox.get("m1").payload["data"] == MARKER
    with pytest.raises(StoreUnavailable, match="encrypted with another key"):
        sender.send("a", MARKER)


def test_a_body_that_is_moved_to_another_row_cannot_be_read(new_shop, store_url):
    shop, store = new_shop(NEW), open_store(store_url)
    shop.post("a", "later"), shop.post("b", "later", "bob")
    [a], [b] = (store.bodies([store.get([shop.inbox.get(id).ref])[0].body]) for id in "ab")
    assert store.replace_body(b, Body(b.id, a.meta, a.data))
    store.close()
    for read in lambda: shop.inbox.get("b"), lambda: shop.inbox.count(search="nobody"):
        with pytest.raises(StoreUnavailable, match="damaged or moved"):
            read()
    shop.guard.drain()
    assert (shop.ran, kinds(shop.guard), shop.guard.health().ok) == (["a"], ["store"], False)


@pytest.mark.parametrize("key", [None, WRONG])
def test_a_missing_or_wrong_key_is_refused_and_loses_nothing(new_shop, key):
    right, wrong = new_shop(NEW), new_shop(key)
    right.post("a", "later")
    assert wrong.post("b").status_code == 503
    with pytest.raises(StoreUnavailable, match="the inbox is encrypted"):
        wrong.guard.drain()
    [problem] = wrong.guard.problems()
    assert (problem.kind, "encryption_key" in problem.summary, wrong.guard.health().ok) == ("store", True, False)
    right.guard.drain()
    assert [(each.number, each.outcome) for each in right.inbox.get("a").attempts] == [(1, "succeeded")]


@pytest.mark.parametrize(("before", "during"), [(None, NEW), (OLD, [NEW, OLD])])
def test_a_rolling_deploy_turns_encryption_on_or_changes_the_key(new_shop, store_url, clock, before, during):
    old = new_shop(before)
    old.fill("1")
    new = new_shop(during)
    new.fill("2")
    new.post("waits", "later", "bob")

    assert old.post("1late").status_code == old.post("2reply").status_code == 200
    clock.advance(10)
    old.guard.drain()
    assert ("waits" in old.ran, "2fail" in old.ran, "store" in kinds(old.guard)) == (False, False, True)
    with pytest.raises(StoreUnavailable, match="a key that this process lacks"):
        old.inbox.erase(search="nobody")
    clock.advance(5)
    new.guard.drain()
    assert [each.number for each in new.inbox.get("waits").attempts] == [1]

    counts = []
    assert new.guard.reencrypt(progress=counts.append) == counts[-1] == 5
    assert new.guard.reencrypt() == 0
    assert not holds(store_url, MARKER)
    assert old.post("refused").status_code == 503
    last = new_shop(NEW)
    assert_is_whole(last, "1"), assert_is_whole(last, "2")
    assert "store" not in kinds(last.guard)


def test_a_process_with_no_key_finishes_an_attempt_on_a_row_that_another_has_sealed(new_shop):
    old, shops = new_shop(), []
    old.post("first")
    shops += old, new_shop(NEW)

    def second(event):
        raise ValueError(MARKER)

    for shop in shops:
        shop.endpoint.on("reply", background=True)(second)
    old.during = lambda event: shops[1].guard.drain()
    assert old.post("a").status_code == 200
    inline, background = shops[1].inbox.get("a").jobs
    assert (inline.state, background.attempts[0].error) == ("succeeded", f"ValueError: {MARKER}")


@sqlite_only
def test_dropping_the_old_key_too_early_is_a_problem_and_holds_up_nothing_else(new_shop):
    new_shop(OLD).post("a", "later")
    new_shop([NEW, OLD]).post("b", "later", "bob")
    early = new_shop(NEW)
    assert kinds(early.guard) == ["store"]
    early.guard.drain()
    assert (early.ran, early.inbox.list(id="a")[0].attempts) == (["b"], [])
    with pytest.raises(StoreUnavailable, match="list the old key"):
        early.guard.reencrypt()


@sqlite_only
def test_a_process_that_is_behind_stops_using_the_old_key_once_it_is_retired(new_shop):
    behind, ahead = new_shop([OLD, NEW]), new_shop([NEW, OLD])
    behind.post("a")
    ahead.guard.reencrypt()
    behind.fill()
    assert_is_whole(new_shop(NEW))
    with pytest.raises(ConfigError, match="cannot be used again"):
        behind.guard.reencrypt()


@sqlite_only
def test_two_reencryptions_at_once_under_different_keys_lock_nobody_out(new_shop):
    one, other, turns = new_shop([OLD, NEW]), new_shop([NEW, OLD]), [True]
    one.fill()
    with pytest.raises(ConfigError, match="another reencrypt"):
        one.guard.reencrypt(progress=lambda done: turns and turns.pop() and other.guard.reencrypt())
    other.guard.reencrypt()
    assert_is_whole(new_shop(NEW))


@sqlite_only
def test_one_mistyped_key_locks_nobody_out(new_shop):
    new_shop(OLD).post("a")
    new_shop([WRONG, OLD]).post("b", "later")
    right = new_shop([NEW, OLD])
    assert (right.post("c").status_code, kinds(right.guard)) == (200, ["store"])
    assert right.inbox.erase("b") == 1
    right.guard.reencrypt()
    assert kinds(right.guard) == []


REENCRYPT = """
import os, signal, sys
from tests.privacy.shop import NEW
from webhook_guard import WebhookGuard

WebhookGuard(sys.argv[1], encryption_key=NEW).reencrypt(progress=lambda count: os.kill(os.getpid(), signal.SIGKILL))
"""


@pytest.mark.slow
def test_reencrypt_survives_a_kill_while_events_arrive_in_flat_memory(new_shop, store_url):
    old, filler = new_shop(), "x" * 20_000
    for number in range(600):
        old.endpoint.ingest({"id": f"e{number}", "type": "none", "to": MARKER, "filler": filler}, {"who": "a"})
    assert python(REENCRYPT, store_url).wait(120) == -signal.SIGKILL
    assert old.post("meanwhile").status_code == 200
    new = new_shop(NEW)
    arrivals = iter([old, new])
    tracemalloc.start()
    count = new.guard.reencrypt(progress=lambda count: (shop := next(arrivals, None)) and shop.post(f"at {count}"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 40_000_000) == (102, True)
    assert not holds(store_url, MARKER)
    assert new.inbox.count(search=MARKER) == new.inbox.count()


@sqlite_only
def test_the_command_reads_with_the_key_and_says_so_without(new_shop, store_url, tmp_path, monkeypatch):
    def run(*arguments, key=""):
        return CliRunner().invoke(main, arguments, env={"WEBHOOK_GUARD_ENCRYPTION_KEY": key})

    new_shop().fill()
    (tmp_path / "keyed.py").write_text(
        f"from webhook_guard import WebhookGuard\nguard = WebhookGuard({store_url!r}, encryption_key={NEW!r})"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert json.loads(run("reencrypt", "keyed:guard", "--json").stdout) == {"reencrypted": 4}
    shown = run("events", "show", "fail", "--store", store_url, key=NEW).output
    assert f"Step look up {MARKER}" in shown
    assert "(encrypted" in run("events", "list", "--store", store_url, "--json").output
    refused = run("events", "list", "--store", store_url, "--search", "nobody")
    assert (refused.exit_code, "a key that this process lacks" in refused.output) == (1, True)


@sqlite_only
def test_a_store_whose_key_is_lost_takes_a_new_one_once_its_keyring_is_deleted(new_shop, store_url):
    new_shop(OLD).fill()
    store = open_store(store_url)
    store.write([(row, None) for row in store.get(["keyring:inbox"])], {})
    store.close()
    shop = new_shop(NEW)
    assert (shop.post("new").status_code, shop.post("later", "later").json) == (200, {"status": "duplicate"})


def test_a_guard_takes_no_key_from_the_environment_and_refuses_a_blank_one(monkeypatch):
    monkeypatch.setenv("WEBHOOK_GUARD_ENCRYPTION_KEY", NEW)
    with pytest.raises(ConfigError, match="needs an encryption_key"):
        WebhookGuard("memory://").reencrypt()
    with pytest.raises(ConfigError, match="at least 32"):
        WebhookGuard(encryption_key="")
