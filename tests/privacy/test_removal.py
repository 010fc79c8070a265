"""After an erasure, a tenant's deletion or the end of retention, no row holds the marker."""

import itertools
import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.connections import transaction
from tests.jobs.rig import endpoint_of, post
from tests.privacy.shop import DAY, MARKER, Shop
from tests.stores.dumps import holds
from webhook_guard import Retention, WebhookGuard

sqlite_only = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
PEOPLE = st.sampled_from([MARKER, MARKER, "bob"])
PAUSES = st.sampled_from([0, 11, 700, 4000])
numbers = itertools.count()


@pytest.fixture(autouse=True)
def quietly(caplog):
    caplog.set_level(logging.CRITICAL, "webhook_guard")


@settings(max_examples=max(12, settings().max_examples // 200))
@given(
    history=st.lists(st.tuples(st.sampled_from(["reply", "fail", "later", "fill"]), PEOPLE, PAUSES), max_size=6),
    ending=st.sampled_from(["search", "params", "retention"]),
    under_way=st.sampled_from([None, "reply", "fail", "later"]),
)
@pytest.mark.slow
def test_nothing_of_a_person_stays_in_the_inbox(store_url, clock, history, ending, under_way):
    shop, run = Shop(store_url, clock, retention=Retention(dead=10 * DAY)), next(numbers)
    for number, (type, who, pause) in enumerate([("fill", MARKER, 0), *history]):
        shop.fill(f"{run}.{number}", who) if type == "fill" else shop.post(f"{run}.{number}", type, who)
        if pause:
            clock.advance(pause)
            shop.guard.drain()

    def erase(event=None):
        if ending != "retention" and (event is None or event.id == f"{run}.last"):
            shop.inbox.erase(**{"search": {"search": MARKER}, "params": {"params": {"who": MARKER}}}[ending])

    shop.post(f"{run}.kept", "fail", "bob")
    shop.during = erase
    shop.post(f"{run}.last", under_way) if under_way else erase()
    for pause in (0, 11, 11 * DAY, 0) if ending == "retention" else (0,):
        clock.advance(pause)
        shop.guard.drain()
    assert not holds(store_url, MARKER)
    assert (shop.inbox.get(f"{run}.kept").body is None) == (ending == "retention")
    shop.guard.close()


@settings(max_examples=max(12, settings().max_examples // 200))
@given(
    settings=st.lists(st.sampled_from([{}, {"ordered": True}, {"rate": 1}]), min_size=1, max_size=3),
    history=st.lists(st.tuples(st.sampled_from([200, 500, 410, "unsubscribe", "disable"]), PAUSES), max_size=5),
    is_under_way=st.booleans(),
)
@pytest.mark.slow
def test_nothing_of_a_deleted_tenant_stays(new_sender, subscriber, store_url, clock, settings, history, is_under_way):
    sender = new_sender(store=store_url)
    sender.on_problem(lambda problem: None)
    gone, kept = sender.tenant(MARKER), sender.tenant(f"bob {next(numbers)}")
    ids = [gone.subscribe(subscriber.url, description=MARKER, **each).id for each in settings]
    kept.disable(kept.subscribe(subscriber.url).id)
    kept.send("a", "bob")
    for step, pause in history:
        subscriber.answer = (step if isinstance(step, int) else 500, {}, MARKER.encode())
        gone.send("a", MARKER), gone.send("b", MARKER)
        if isinstance(step, str) and ids:
            getattr(gone, step)(ids.pop())
        sender.drain()
        clock.advance(pause)
        sender.drain()
    if is_under_way:
        gone.subscribe(subscriber.url, ["last"], ordered=True)
        gone.send("last", MARKER), gone.send("last", MARKER)
        subscriber.answer = lambda request, socket: gone.delete() or (500, {}, MARKER.encode())
        sender.drain()
    else:
        gone.delete()
    assert not holds(store_url, MARKER)
    assert (gone.subscriptions(), gone.problems(), kept.outbox.count()) == ([], [], 1)
    subscriber.requests.clear()
    clock.advance(4000)
    sender.drain()
    assert (subscriber.requests, sender.problems()) == ([], [])
    kept.delete()  # Or what it holds would die in a later example.
    sender.close()


@pytest.mark.parametrize("store_url", ["postgres"], indirect=True)
@pytest.mark.parametrize("ordered", [False, True])
def test_what_an_open_transaction_commits_after_a_deletion_goes_too(new_sender, subscriber, store_url, clock, ordered):
    sender = new_sender(store=store_url)
    tenant = sender.tenant(MARKER)
    tenant.subscribe(subscriber.url, ordered=ordered)
    with transaction(store_url, "psycopg") as db:
        db.call(lambda connection: tenant.send("a", MARKER, connection=connection), None)
        tenant.delete()
        clock.advance(3600)
    assert holds(store_url, MARKER)
    sender.drain()
    assert (holds(store_url, MARKER), subscriber.requests) == (False, [])


@sqlite_only
def test_a_tenant_that_comes_back_is_a_new_one(new_sender, subscriber, store_url):
    sender = new_sender(store=store_url)
    tenant = sender.tenant("acme")
    for _ in range(2):
        tenant.delete()
        tenant.subscribe(subscriber.url)
        tenant.send("a", {}, id="same")
        sender.drain()
    assert (subscriber.ids, tenant.outbox.count()) == (["same", "same"], 1)


def test_a_dead_job_is_kept_for_ever_or_for_as_long_as_the_retention_says(new_shop, clock):
    patient, strict = new_shop(), new_shop(retention=Retention(bodies=90 * DAY, dead=30 * DAY))
    patient.post("a", "fail")
    clock.advance(20 * DAY)
    patient.guard.drain()
    clock.advance(29 * DAY)
    assert strict.inbox.prune() == 0
    clock.advance(2 * DAY)
    assert (patient.inbox.prune(), patient.inbox.get("a").status) == (0, "dead")
    assert strict.inbox.prune() == 1
    entry = strict.inbox.get("a")
    assert (entry.status, entry.body, entry.jobs[0].state, entry.jobs[0].steps) == ("pruned", None, "discarded", [])
    assert (strict.post("a", "fail").json, strict.guard.problems()) == ({"status": "duplicate"}, [])


def test_a_dead_job_goes_without_taking_a_waiting_task_with_it(clock):
    guard, ran = WebhookGuard("memory://", worker=False, clock=clock, retention=Retention(dead=DAY)), []
    endpoint = endpoint_of(guard)
    task = endpoint.task(name="task")(lambda event: ran.append(event.payload["id"]))
    endpoint.on("paid", name="parent")(lambda event: event.defer(task, 5 * DAY))
    endpoint.on("paid", name="broken")(lambda event: [event.step("a", int), event.step("a", int)])
    post(guard, "a")
    for _ in range(2):
        clock.advance(3 * DAY)
        guard.drain()
    assert (ran, [job.state for job in guard.inbox.get("a").jobs]) == (["a"], ["succeeded", "discarded", "succeeded"])


def test_an_endpoint_has_a_retention_of_its_own(store_url, clock):
    guard = WebhookGuard(store_url, worker=False, clock=clock, retention=Retention(7 * DAY, 60 * DAY))
    own = {"short": DAY, "usual": None, "long": Retention(30 * DAY, 90 * DAY)}
    for name, retention in own.items():
        endpoint_of(guard, f"/{name}", retention=retention).on("paid", name="h")(lambda event: None)
        post(guard, name, path=f"/{name}")
    seen = []
    for days in 2, 6, 42, 20:
        clock.advance(days * DAY)
        guard.inbox.prune()
        seen.append([(entry := guard.inbox.get(name)) and entry.status for name in own])
    assert seen == [
        ["pruned", "succeeded", "succeeded"],
        ["pruned", "pruned", "succeeded"],
        ["pruned", "pruned", "pruned"],
        [None, None, "pruned"],
    ]
    guard.close()


def test_an_endpoint_has_what_its_retention_leaves_out_from_its_guard():
    guard = WebhookGuard("memory://", retention=Retention(bodies=DAY, dead=30 * DAY))
    own = [Retention(keys=2 * DAY), 3 * DAY, Retention(dead=None)]
    kept = [endpoint_of(guard, f"/{number}", retention=each).retention for number, each in enumerate(own)]
    assert [(each.bodies / DAY, each.keys / DAY, each.dead) for each in kept] == [
        (1, 2, 30 * DAY),
        (3, 45, 30 * DAY),
        (1, 45, None),
    ]


@sqlite_only
def test_a_catch_up_that_has_been_removed_leaves_nothing_in_the_end(new_shop, store_url, clock):
    before, after = new_shop(), new_shop()
    before.endpoint.catch_up(lambda since, until: [], params={"who": MARKER})
    before.guard.drain()
    clock.advance(46 * DAY)
    before.inbox.prune()
    assert holds(store_url, MARKER)
    after.inbox.prune()
    assert not holds(store_url, MARKER)
