"""A tenant neither sees nor changes anything of another's, and pays for nobody else's rows."""

import asyncio
import re
import sqlite3
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.connections import transaction
from webhook_guard import ConfigError, NotFound, RetryPolicy, Tenant
from webhook_guard.service import runtime_of

NAMES = ("acme", "globex")
# Each is given a tenant, its subscriber's URL, and a subscription's id, a delivery's ref or id, and a tenant's name.
CALLS = {
    "send": lambda me, url, id, ref, name: me.send("a", me.name, tenant=name, id="shared"),
    "asend": lambda me, url, id, ref, name: asyncio.run(me.asend("a", me.name, tenant=name)),
    "test": lambda me, url, id, ref, name: me.test(id, data=me.name),
    "atest": lambda me, url, id, ref, name: asyncio.run(me.atest(id, data=me.name)),
    "subscribe": lambda me, url, id, ref, name: me.subscribe(url, tenant=name),
    "update": lambda me, url, id, ref, name: me.update(id, url=f"{url}?new", ordered=True),
    "subscription": lambda me, url, id, ref, name: me.subscription(id),
    "subscriptions": lambda me, url, id, ref, name: (me.subscriptions(), me.subscriptions(name)),
    "rotate": lambda me, url, id, ref, name: me.rotate(id),
    "recover": lambda me, url, id, ref, name: me.recover(id, since=0, include_succeeded=True),
    "disable": lambda me, url, id, ref, name: me.disable(id),
    "enable": lambda me, url, id, ref, name: me.enable(id, discard_held=name is None),
    "unsubscribe": lambda me, url, id, ref, name: me.unsubscribe(id),
    "list": lambda me, url, id, ref, name: [me.outbox.list(**it) for it in (*filters(id, ref, name), {"before": ref})],
    "count": lambda me, url, id, ref, name: [me.outbox.count(**it) for it in filters(id, ref, name)],
    "get": lambda me, url, id, ref, name: me.outbox.get(ref),
    "counts": lambda me, url, id, ref, name: me.outbox.counts(),
    "history": lambda me, url, id, ref, name: me.outbox.history(3600, 2),
    "backlog": lambda me, url, id, ref, name: me.outbox.backlog(),
    "replay": lambda me, url, id, ref, name: [me.outbox.replay(**it) for it in filters(id, ref, name)],
    "discard": lambda me, url, id, ref, name: [me.outbox.discard(**it) for it in filters(id, ref, name)],
    "erase": lambda me, url, id, ref, name: [me.outbox.erase(**it) for it in filters(id, ref, name)],
    "resend": lambda me, url, id, ref, name: me.outbox.resend(ref),
    "problems": lambda me, url, id, ref, name: [(each.kind, each.tenant, each.entries()) for each in me.problems()],
    "end_portal_sessions": lambda me, url, id, ref, name: me.end_portal_sessions(),
    "portal_link": lambda me, url, id, ref, name: me.portal_link(name),
    "prune": lambda me, url, id, ref, name: me.outbox.prune(),
}


def filters(id, ref, name):
    return {"id": ref}, {"endpoint": id}, {"tenant": name, "type": "a"}, {"search": name or "e"}, {"status": "pending"}


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except ConfigError as error:
        return error


def test_the_calls_cover_every_method(sender):
    tenant = sender.tenant("acme")
    assert isinstance(tenant, Tenant)
    public = {name for it in (tenant, tenant.outbox) for name in dir(it) if name[0] != "_"}
    assert public == {*CALLS, "delete", "name", "outbox", "retention"}


@settings(max_examples=max(8, settings().max_examples // 200))
@given(st.permutations(list(CALLS)), st.randoms(use_true_random=False))
def test_two_tenants_are_apart_through_every_method(new_sender, subscriber, clock, order, random):
    sender = new_sender(store="memory://", retry=RetryPolicy([]))
    subscriber.requests.clear()
    subscriber.answer = lambda request, socket: 500 if "failing" in request.path else 200
    tenants = [sender.tenant(name) for name in NAMES]
    for tenant in tenants:  # Each has succeeded, dead, held and pending deliveries, under an id that both use.
        *_, off = (tenant.subscribe(f"{subscriber.url}/{tenant.name}/{end}") for end in ("ok", "failing", "off"))
        tenant.disable(off.id)
        tenant.send("a", tenant.name, id="shared")
    sender.drain()
    for tenant in tenants:
        tenant.send("a", tenant.name)
    clock.advance(8 * 86_400)  # So that there is something to prune.

    def belongings(name):
        entries = [sender.outbox.get(entry.ref) for entry in sender.outbox.list() if entry.tenant == name]
        return [sender.subscription(it.id) for it in sender.subscriptions() if it.tenant == name], entries

    for method in order:
        me, other = random.sample(tenants, 2)
        url, before = f"{subscriber.url}/{me.name}", belongings(other.name)
        ids, refs = [it.id for it in before[0]], [text for it in before[1] for text in (it.ref, it.id)]
        refs = [ref for ref in refs if ref != "shared"]
        theirs = random.choice(ids or ["sub_0"]), random.choice(refs or ["0~0"])
        for name in (other.name, None):
            result = outcome(CALLS[method], me, url, *theirs, name)
            if isinstance(result, Exception):  # The same as for what does not exist.
                unknown = outcome(CALLS[method], me, url, "sub_0", "0~0", name and "nobody")
                assert repr(result).replace(theirs[0], "sub_0") == repr(unknown)
            else:
                assert not [text for text in (other.name, *ids, *refs) if text in repr(result)]
        subscriptions, entries = belongings(me.name)
        mine = random.choice([it.id for it in subscriptions] or ["sub_0"])
        ref = random.choice(["shared", *(it.ref for it in entries)])
        result = outcome(CALLS[method], me, url, mine, ref, random.choice([me.name, None]))
        assert not [text for text in (other.name, *ids, *refs) if text in repr(result)]
        assert belongings(other.name) == before

        entries = belongings(me.name)[1]
        tally = Counter(entry.status for entry in entries)
        assert +Counter(me.outbox.counts()) == tally and me.outbox.backlog()[0] == tally["pending"]
        assert me.outbox.count() == len(entries) and me.outbox.count(tenant=other.name) == 0
        if random.random() < 0.1:
            sender.drain()
    assert all(request.path.split("/")[2].startswith(request.json["data"]) for request in subscriber.requests)
    sender.close()


def test_anothers_things_do_not_exist_on_any_store(stored_sender, subscriber):
    acme, globex = map(stored_sender.tenant, NAMES)
    ids = [globex.subscribe(subscriber.url).id, stored_sender.subscribe(subscriber.url).id]
    for sender in (globex, stored_sender):
        sender.send("a", 1, id="shared")
    for id, entry in zip(ids, stored_sender.outbox.list()[::-1], strict=True):
        for method in (acme.subscription, acme.update, acme.test, acme.rotate, acme.disable, acme.unsubscribe):
            with pytest.raises(NotFound, match=f"^there is no subscription {re.escape(id)}$"):
                method(id)
        assert [acme.outbox.get(it) for it in (entry.ref, entry.id)] == [None, None]
        assert [acme.outbox.replay(it) for it in (entry.ref, entry.id)] == [0, 0]
    assert (acme.subscriptions(), acme.outbox.list(), acme.outbox.backlog()) == ([], [], (0, 0))
    assert not any(sum(counts.values()) for _, counts in acme.outbox.history())
    assert [entry.tenant for entry in stored_sender.outbox.list(tenant="globex")] == ["globex"]
    assert globex.outbox.get("shared").subscription == ids[0]


@pytest.mark.parametrize("name", [None, 5, b"acme"])
def test_a_missing_name_never_means_every_tenant(sender, name):
    with pytest.raises(ConfigError):
        sender.tenant(name)


def add_tenants(sender, url, numbers):
    for number in numbers:
        sender.subscribe(url, tenant=str(number))
        sender.send("statement", number, tenant=str(number), id="statement-2027-01")


def use(tenant):
    """It leaves the tenant with as many rows as it had."""
    tenant.send("statement", 1, id="statement-2027-01")
    tenant.send("unwanted", 1)
    assert len(tenant.outbox.list()) == len(tenant.subscriptions()) == tenant.outbox.counts()["pending"] == 1
    assert tenant.outbox.get("statement-2027-01").tenant == tenant.name


def test_a_tenant_reads_no_more_rows_when_there_are_others(stored_sender, subscriber, monkeypatch):
    acme, store, rows, counts = stored_sender.tenant("acme"), runtime_of(stored_sender).store, [], []
    for name in ("get", "named", "find", "due"):
        read = getattr(store, name)
        monkeypatch.setattr(store, name, lambda *it, read=read: (rows.extend(found := read(*it)), found)[1])
    acme.subscribe(subscriber.url, "statement")
    acme.send("statement", 1, id="statement-2027-01")
    for others in (range(2), range(2, 40)):
        add_tenants(stored_sender, subscriber.url, others)
        rows.clear()
        use(acme)
        counts.append(len(rows))
    assert 0 < counts[0] == counts[1]


def test_nor_does_sqlite_take_more_steps_for_it(new_sender, subscriber, monkeypatch, tmp_path):
    steps, counts = [], []

    def connect(*arguments, real=sqlite3.connect, **options):
        db = real(*arguments, **options)
        db.set_progress_handler(lambda: steps.append(1), 1)
        return db

    monkeypatch.setattr(sqlite3, "connect", connect)
    sender, unopened = new_sender(), new_sender()
    acme = sender.tenant("acme")
    acme.subscribe(subscriber.url, "statement")
    acme.send("statement", 1, id="statement-2027-01")
    for others in (range(2), range(2, 200)):
        add_tenants(sender, subscriber.url, others)
        use(acme)
        steps.clear()
        use(acme)
        with transaction(f"sqlite:///{tmp_path}/store.db", "sqlite3") as db:
            unopened.send("statement", 1, tenant="acme", id="statement-2027-01", connection=db.connection)
        counts.append(len(steps))
    assert 0 < counts[1] < counts[0] + 100


def test_resend_refuses_an_id_that_several_tenants_have_used(sender, subscriber):
    for name in ("acme", "globex"):
        sender.tenant(name).subscribe(subscriber.url)
        sender.tenant(name).send("a", {}, id="invoice-1")
    sender.drain()

    with pytest.raises(ConfigError, match="several tenants"):
        sender.outbox.resend("invoice-1")
    assert sender.tenant("acme").outbox.resend("invoice-1") == 1
