"""Each kind of problem begins, is told once among several processes, and ends."""

import json
import logging
import threading
from contextlib import closing
from datetime import timedelta

import pytest
from click.testing import CliRunner
from werkzeug.exceptions import NotFound
from werkzeug.test import Client

from tests.jobs.rig import PATH, SECRET, Faulty, down, endpoint_of, output_of, post, python, signed
from tests.ordering.support import DAY, LEASE, App, stored_apps  # noqa: F401
from tests.sending.subscriber import Subscriber
from tests.servers import free_port, wait_until
from webhook_guard import (
    ConfigError,
    Limit,
    RetryPolicy,
    Sender,
    StoreUnavailable,
    WebhookGuard,
    WSGIMiddleware,
    providers,
)
from webhook_guard.cli import main
from webhook_guard.stores import open_store

MINUTES_5, HOUR = 301, 3600
NEVER = RetryPolicy([30 * DAY], jitter=0)


class Fleet:
    """Two processes that run the same code. `told` has what their hooks have heard between them."""

    def __init__(self, make):
        self.told, self.members = [], [make(), make()]
        self.services = [getattr(each, "guard", each) for each in self.members]
        for service in self.services:
            service.on_problem(self.told.append)

    def look(self):
        for service in self.services:
            service.drain()
        first, second = (service.problems() for service in self.services)
        assert [each.id for each in first] == [each.id for each in second]
        return first

    def begins(self, kind):
        [problem] = [each for each in self.look() if each.kind == kind]
        assert self._heard(kind) == [(problem.id, False)]
        assert problem.summary.endswith(".") and "UTC" in problem.summary and problem.advice.endswith(".")
        return problem

    def ends(self, problem):
        assert problem.id not in [each.id for each in self.look()]
        assert self._heard(problem.kind) == [(problem.id, False), (problem.id, True)]

    def is_quiet(self):
        return self.look() == self.told == []

    def _heard(self, kind):
        return [(each.id, each.ended_at is not None) for each in self.told if each.kind == kind]


@pytest.fixture
def subscriber():
    with closing(Subscriber()) as server:
        yield server


@pytest.fixture
def senders(store_url, clock):
    made = []

    def new_sender(**options):
        settings = {"allow_http": True, "allow_networks": ["127.0.0.1/32"], "worker": False, "clock": clock}
        made.append(Sender("k" * 32, store_url, **settings | options))
        return made[-1]

    yield lambda **options: Fleet(lambda: new_sender(**options))
    for sender in made:
        sender.close()


def ids(problem):
    return sorted(entry.id for entry in problem.entries())


def forge(guard, path=PATH, signature="ab" * 32):
    headers = {"X-Signature": signature} if signature else {}
    return Client(WSGIMiddleware(NotFound(), guard)).post(path, data=signed("x")[0], headers=headers).status_code


# The guard.


def test_dead(new_app, caplog):
    fleet = Fleet(lambda: new_app(retry=RetryPolicy([])).handler("a", background=True).handler("b", background=True))
    app = fleet.members[0]
    app.script["e1"], app.script["e2"] = ([lambda: None, RuntimeError("secret-text")] for _ in range(2))
    app.post("e1", "e2", "e3")
    problem = fleet.begins("dead")
    assert (problem.endpoint, problem.handler, problem.count, ids(problem)) == (PATH, "b", 2, ["e1", "e2"])
    assert "secret-text" not in problem.summary
    assert [each.levelno for each in caplog.records if getattr(each, "action", "") == "problem"] == [logging.ERROR]
    with pytest.raises(ConfigError, match="only a missed"):
        problem.dismiss()
    assert app.inbox.discard(handler="b") == 2
    assert app.inbox.get("e1").status == "discarded"
    fleet.ends(problem)


def test_failing_key_whose_jobs_are_replaced_before_they_can_die(new_app, clock):
    fleet = Fleet(lambda: new_app(retry=NEVER).handler(latest="key"))
    app = fleet.members[0]
    app.fail("a1"), app.fail("a2"), app.fail("b1")
    app.post("a1", "b1")
    assert fleet.is_quiet()
    clock.advance(HOUR)
    app.post("a2")
    problem = fleet.begins("failing")
    assert (problem.endpoint, problem.handler, ids(problem)) == (PATH, "sync", ["a2"])
    app.post("a3")
    clock.advance(61)
    fleet.ends(problem)


def test_failing_handler_that_hangs_in_a_thread(new_app, clock):
    fleet, may_end = Fleet(lambda: new_app().handler(serial="key", timeout=0.01)), threading.Event()
    app = fleet.members[0]
    app.script["a1"].append(lambda: may_end.wait(60))
    app.post("a1", "a2")
    draining = threading.Thread(target=app.guard.drain)
    draining.start()
    try:
        wait_until(lambda: [each.error for each in app.job("a1").attempts] == ["past its timeout, and still running"])
        clock.advance(MINUTES_5)
        found = {each.kind: ids(each) for each in fleet.members[1].guard.problems()}
        assert (found["failing"], found["blocked"]) == (["a1"], ["a2"])
    finally:
        may_end.set()
        draining.join()
    app.drain(after=60)
    assert app.states("a1", "a2") == ["succeeded"] * 2
    assert app.guard.problems() == []


@pytest.mark.parametrize("fault", ["raises", "blank", "too large"])
def test_refused_tenant_whose_key_is_out_of_reach_while_others_work(new_app, clock, fault):
    app, broken = new_app(), set()

    def look_up(params):
        if params["shop"] in broken and fault == "raises":
            raise RuntimeError("cannot decrypt")
        return "" if params["shop"] in broken else SECRET

    app.guard.endpoint("/shops/{shop}", providers.HMAC(look_up, event_id="id"), max_body_size=200)
    app.post("e0", path="/shops/acme")
    broken |= {"acme", "made-up"}
    for number in range(1, 4):
        clock.advance(60)
        for shop in sorted(broken):
            assert post(app.guard, "x", path=f"/shops/{shop}", pad="x" * 200 * (fault == "too large"))[0] >= 400
        app.post(f"e{number}", path="/shops/globex")
    [problem] = app.guard.problems()
    assert (problem.kind, problem.params, problem.count) == ("refused", {"shop": "acme"}, 3)
    broken.clear()
    app.post("e4", path="/shops/acme")
    assert app.guard.problems() == []


def test_blocked(new_app, clock):
    fleet = Fleet(lambda: new_app(retry=NEVER).handler(serial="key"))
    app = fleet.members[0]
    app.fail("a1"), app.fail("b1")
    app.post("a1", "a2", "a3", "b1")
    assert fleet.is_quiet()
    clock.advance(MINUTES_5)
    problem, head = fleet.begins("blocked"), app.inbox.get("a1")
    assert (problem.ref, problem.count, ids(problem)) == (head.ref, 2, ["a2", "a3"])
    assert (app.job("a3").blocked_by, app.job("a1").holds_up, app.job("a1").blocked_by) == (head.ref, 2, None)
    app.inbox.replay("a1")
    fleet.ends(problem)


@pytest.mark.parametrize(
    "rules",
    [{"serial": "key", "limit": Limit(rate=1, per=DAY)}, {"latest": "key", "debounce": DAY}],
    ids=["limit", "debounce"],
)
def test_waiting_for_a_limit_or_a_debounce_is_no_problem(new_app, clock, rules):
    fleet = Fleet(lambda: new_app().handler(**rules))
    fleet.members[0].post("a1", "a2", "a3")
    fleet.look()
    clock.advance(HOUR)
    assert fleet.is_quiet()


def test_unclaimed(new_app, clock):
    old, fleet = (
        new_app(retry=NEVER).handler("gone", "old", serial="key"),
        Fleet(lambda: new_app().handler("stays", "new")),
    )
    old.fail("a1")
    old.post("a1", "a2", type="old")
    old.drain()
    clock.advance(MINUTES_5 - 10)
    assert fleet.is_quiet()
    clock.advance(10)
    problem = fleet.begins("unclaimed")
    assert (problem.handler, problem.count, ids(problem)) == ("gone", 2, ["a1", "a2"])
    old.inbox.discard(status="pending", handler="gone")
    fleet.ends(problem)


@pytest.mark.parametrize("cure", ["backfill", "dismiss", "a week"])
def test_missed(new_app, clock, cure):
    old, fleet = new_app().handler("ship"), Fleet(lambda: new_app().handler("fulfil"))
    old.post("before")
    fleet.look()
    old.post("e1", "e2")
    problem = fleet.begins("missed")
    assert (problem.handler, problem.count, ids(problem)) == ("fulfil", 2, ["e1", "e2"])
    inbox = fleet.members[0].inbox
    {
        "backfill": lambda: inbox.backfill("fulfil"),
        "dismiss": problem.dismiss,
        "a week": lambda: clock.advance(7 * DAY + 1),
    }[cure]()
    fleet.ends(problem)


@pytest.mark.parametrize("rules", [{"serial": "customer"}, {"latest": "key", "version": "v"}], ids=["key", "version"])
@pytest.mark.parametrize("cure", ["an event that has it", "a day"])
def test_unordered(new_app, clock, rules, cure):
    fleet = Fleet(lambda: new_app().handler(**rules))
    app = fleet.members[0]
    app.post("a1", "a2")
    app.post("b1", type="sent")
    app.post("b2", type="sent", customer="c", v=1)
    problem = fleet.begins("unordered")
    assert (problem.handler, ids(problem)) == ("sync", ["a1", "a2"])
    clock.advance(DAY + 1) if cure == "a day" else app.post("a3", customer="c", v=1)
    fleet.ends(problem)


def test_a_type_that_the_preset_says_has_no_subject_is_not_unordered(clock):
    class Vendor(providers.HMAC):
        subject, subjectless = "customer", ("ping",)

    with closing(WebhookGuard("memory://", worker=False, clock=clock)) as guard:
        guard.endpoint(PATH, Vendor(SECRET, event_id="id")).on("*", serial=True)(lambda event: None)
        post(guard, "a", "ping")
        assert (guard.drain(), guard.problems()) == (1, [])


@pytest.mark.parametrize("accepted", ["a new event", "a duplicate"])
def test_refused(new_app, clock, accepted):
    fleet = Fleet(lambda: new_app().handler())
    first, second = fleet.services
    post(first, "e1")
    assert [forge(first), forge(second), forge(first, signature=None), forge(first, signature="?")] == [401] * 4
    assert fleet.is_quiet()
    forge(first)
    problem = fleet.begins("refused")
    assert (problem.endpoint, problem.count, "bad_signature" in problem.summary) == (PATH, 3, True)
    assert first.health().ok
    post(second, "e2") if accepted == "a new event" else post(first, "e1")
    fleet.ends(problem)


def test_an_old_incident_is_no_part_of_todays(new_app, clock):
    guard = new_app().guard
    for count, wait in (40, 30 * DAY), (3, HOUR):
        for _ in range(count):
            forge(guard)
        assert [each.count for each in guard.problems()] == [count]
        clock.advance(wait)
    clock.advance(DAY)
    assert guard.problems() == []


@pytest.fixture
def shops(store_url, clock):
    guard = WebhookGuard(store_url, worker=False, clock=clock)
    provider = providers.HMAC(lambda params: SECRET if params["shop"].startswith("shop") else None, event_id="id")
    guard.endpoint("/hook/{shop}", provider).on("*")(lambda event: None)
    with closing(guard):
        yield guard


def test_a_known_tenant_is_named_and_more_than_ten_are_one_problem(shops):
    def refuse(*names):
        for name in names * 3:
            forge(shops, f"/hook/{name}")

    refuse("shop0", "stranger")
    post(shops, "e1", path="/hook/shop1")
    assert [(each.kind, each.params) for each in shops.problems()] == [("refused", {"shop": "shop0"})]
    refuse(*(f"shop{number}" for number in range(1, 11)))
    assert [(each.params, each.count, "11 tenants" in each.summary) for each in shops.problems()] == [({}, 33, True)]
    post(shops, "e2", path="/hook/shop0")
    assert len(shops.problems()) == 10


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_forgeries_cause_no_flood_of_alerts_and_do_not_fill_the_store(shops, clock, caplog):
    caplog.set_level("CRITICAL", "webhook_guard")
    told, sizes, store = [], [], shops._runtime.store
    shops.on_problem(told.append)
    for minute in range(45):
        for number in range(3 * (12 if minute % 3 else 4)):
            forge(shops, f"/hook/shop{minute}-{number // 3}")
        shops.drain()
        for number in range(12):
            post(shops, f"e{minute}", path=f"/hook/shop{minute}-{number}")
        assert shops.health().ok
        clock.advance(60)
        with store.connections.reading() as db:
            sizes += db.execute(
                "SELECT sum(length(doc)) FROM webhook_guard_rows WHERE kind NOT IN ('inbox', 'rejections')"
            ).fetchall()[0]
    assert 0 < len(told) <= 24
    assert sizes[-1] < sizes[30] * 1.2


def test_store_and_turned_away(store_url, clock):
    store = Faulty(open_store(store_url))

    def make():
        guard, provider = (
            WebhookGuard(store, worker=False, clock=clock),
            type("Vendor", (providers.HMAC,), {"resends": False, "waits_for": 0}),
        )
        guard.endpoint(PATH, provider(SECRET, event_id="id")).on("*")(lambda event: None)
        return guard

    fleet = Fleet(make)
    first, second = fleet.services
    assert fleet.is_quiet()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("webhook_guard.receiving.intake.DEADLINE", 0)
        store.faults |= dict.fromkeys(("write", "get", "lanes"), down)
        assert post(first, "e1") == (503, "store_unavailable")
    wait_until(lambda: fleet.told)  # A process with no worker tells of its store too.
    with pytest.raises(StoreUnavailable):
        second.drain()
    assert [each.kind for each in (*fleet.told, *first.problems())] == ["store"] * 3
    store.faults.clear()
    problem = fleet.begins("turned_away")
    assert [each.ended_at is not None for each in fleet.told if each.kind == "store"] == [False, False, True, True]
    assert (problem.endpoint, problem.count) == (PATH, 1)
    clock.advance(DAY + 1)
    fleet.ends(problem)
    first.close(), second.close()


def test_worker(store_url, clock):
    with closing(WebhookGuard(store_url, clock=clock)) as guard:
        told = []
        guard.on_problem(told.append)
        guard.start()
        guard.stop()
        guard.drain()
        assert [each.kind for each in (*told, *guard.problems())] == ["worker", "worker"]
        guard.start()
        clock.advance(61)
        wait_until(lambda: told[-1].ended_at)
        assert (len(told), guard.problems()) == (2, [])


def test_overdue(new_app, clock):
    fleet, other = Fleet(lambda: new_app().handler()), new_app(path="/other").handler(background=True)
    other.post("e1", path="/other")
    other.drain()
    other.post("e2", path="/other")
    clock.advance(MINUTES_5)
    problem = fleet.begins("overdue")
    assert (problem.count, ids(problem), other.guard.health().ok) == (1, ["e2"], False)
    other.drain()
    fleet.ends(problem)


def test_silent(store_url, clock):
    def make():
        guard = WebhookGuard(store_url, worker=False, clock=clock)
        endpoint_of(guard, expect_every=timedelta(hours=6))
        endpoint_of(guard, "/busy")
        return guard

    fleet = Fleet(make)
    first, second = fleet.services
    for _ in range(2):
        assert fleet.is_quiet()
        clock.advance(5 * HOUR)
        post(second, f"e{clock.now}")
    clock.advance(6 * HOUR + 1)
    post(first, "elsewhere", path="/busy")
    problem = fleet.begins("silent")
    assert (problem.endpoint, "every 6 hours" in problem.summary) == (PATH, True)
    post(first, "last")
    fleet.ends(problem)
    first.close(), second.close()


# The sender.


def test_failing_then_disabled(senders, subscriber, clock):
    fleet, subscriber.answer = senders(retry=NEVER, warn_after=600), 500
    sender = fleet.services[0]
    acme, globex = sender.tenant("acme"), sender.tenant("globex")
    id = acme.subscribe(f"{subscriber.url}/token-in-path").id
    globex.disable(globex.subscribe(subscriber.url).id)
    acme.send("a", 1, id="m1")
    assert fleet.is_quiet()
    clock.advance(601)
    failing = fleet.begins("failing")
    assert (failing.tenant, failing.subscription, failing.count, ids(failing)) == ("acme", id, 1, ["m1"])
    assert "token-in-path" not in failing.summary
    assert (acme.problems(), globex.problems()) == ([failing], [])

    subscriber.answer = 410
    acme.send("a", 2, id="m2")
    disabled = fleet.begins("disabled")
    assert (disabled.count, ids(disabled)) == (2, ["m1", "m2"])
    fleet.ends(failing)
    subscriber.answer = 200
    acme.enable(id)
    fleet.ends(disabled)


def test_dead_and_blocked_deliveries(senders, subscriber, clock):
    fleet, subscriber.answer = senders(retry=RetryPolicy([600], jitter=0)), 500
    acme = fleet.services[0].tenant("acme")
    id = acme.subscribe(subscriber.url, ordered=True).id
    acme.send("a", 1, id="m1"), acme.send("a", 2, id="m2")
    assert fleet.is_quiet()
    clock.advance(MINUTES_5)
    blocked = fleet.begins("blocked")
    assert (blocked.subscription, ids(blocked), acme.problems()) == (id, ["m2"], [blocked])
    clock.advance(MINUTES_5)
    dead = fleet.begins("dead")
    assert (dead.tenant, ids(dead), acme.problems()) == ("acme", ["m1"], [dead])
    fleet.ends(blocked)
    acme.unsubscribe(id)
    fleet.ends(dead)


def test_egress(senders, subscriber):
    broken, sound = senders(proxy=f"http://127.0.0.1:{free_port()}"), senders()
    sender = broken.services[0]
    sender.subscribe(subscriber.url, tenant="acme")
    sender.send("a", 1, tenant="acme", id="m1")
    problem = broken.begins("egress")
    assert (ids(problem), sound.services[0].problems(), sender.tenant("acme").problems()) == (["m1"], [problem], [])
    sound.look()
    assert [(each.id, each.ended_at is not None) for each in sound.told] == [(problem.id, True)]


# Telling.


def dying(new_app, *ids):
    app = new_app(retry=RetryPolicy([])).handler(background=True)
    for id in ids:
        app.fail(id)
        app.post(id)
    return app


def test_a_hook_that_raises_is_called_again_and_the_others_are_not(new_app):
    app, steady, calls = dying(new_app, "e1"), [], []
    app.guard.on_problem(steady.append)

    @app.guard.on_problem
    async def flaky(problem):
        calls.append(problem.ended_at is not None)
        if len(calls) in (1, 2, 4):
            raise RuntimeError("the pager is down")

    app.drain()
    app.inbox.discard("e1")  # Its beginning is still told.
    for _ in range(5):
        app.drain()
    assert (calls, [each.ended_at is not None for each in steady]) == ([False, False, False, True, True], [False, True])


CRASH_IN_HOOK = """
import os, sys
from tests.jobs.rig import endpoint_of
from webhook_guard import WebhookGuard
guard = WebhookGuard(sys.argv[1], worker=False, clock=lambda: float(sys.argv[2]))
endpoint_of(guard).on("*", name="sync")(print)
guard.on_problem(lambda problem: (print(problem.kind, flush=True), os._exit(0)))
guard.drain()
"""


def test_a_crash_in_the_hook_is_made_up_for(new_app, store_url, clock):
    app, told = dying(new_app, "e1"), []
    app.drain()  # It has no hook yet, so one that is deployed later still hears.
    assert output_of(python(CRASH_IN_HOOK, store_url, clock.now)) == "dead"
    app.guard.on_problem(told.append)
    app.drain()
    assert told == []
    app.drain(LEASE + 1), app.drain(LEASE + 1)
    assert [each.kind for each in told] == ["dead"]


def test_processes_that_look_at_once_tell_once(new_app):
    dying(new_app, "e1").drain()
    apps, told = [dying(new_app) for _ in range(4)], []
    threads = [threading.Thread(target=app.guard.drain) for app in apps if app.guard.on_problem(told.append)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert len(told) == 1


def test_a_worker_looks_every_minute(new_app, clock):
    app, told = dying(new_app), []
    app.guard.on_problem(told.append)
    app.guard.start()
    app.fail("e1")
    app.post("e1")
    wait_until(lambda: app.inbox.count(status="dead"))
    clock.advance(61)
    assert [each.kind for each in wait_until(lambda: told)] == ["dead"]


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_past_a_hundred_one_counts_the_rest_and_the_hook_hears_of_each(senders, subscriber):
    fleet, subscriber.answer = senders(), 410
    sender = fleet.services[0]
    for _ in range(103):
        sender.subscribe(subscriber.url)
    sender.send("a", 1)
    *worst, rest = fleet.look()
    assert (len(worst), rest.kind, rest.count, len(rest.entries()), len(fleet.told)) == (100, "disabled", 3, 3, 103)


@pytest.mark.slow
def test_a_healthy_app_has_no_problem_through_a_deploy_and_a_day(new_app, clock):
    def release(*more):
        app = new_app().handler("ledger", serial="key").handler("audit", background=True)
        for name in more:
            app.handler(name, latest="key", limit=Limit(rate=10))
        app.guard.on_problem(told.append)
        return app

    told = []
    old, new = release(), release("sync")
    for turn in range(48):
        running = [old] if turn < 20 else [old, new] if turn < 26 else [new]
        for number, app in enumerate(running):
            running[0].fail(f"a{turn}-{number}", turn % 5 == 0)
            app.post(f"a{turn}-{number}")
        forge(running[0].guard)
        for _ in range(4):
            for app in running:
                app.drain(11)
                assert app.guard.problems() == []
        clock.advance(0 if 19 <= turn < 26 else 2000)
    assert (told, new.inbox.count(status="pending")) == ([], 0)


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_the_command(new_app, store_url):
    def run(*arguments):
        return CliRunner().invoke(main, ["problems", "--store", store_url, *arguments], catch_exceptions=False)

    app = dying(new_app)
    app.drain()
    assert (run().exit_code, run().stdout) == (0, "There are no problems.\n")
    app.fail("e1")
    app.post("e1")
    app.drain()
    [problem] = app.guard.problems()
    assert (run().exit_code, problem.summary in " ".join(run().stdout.split())) == (1, True)
    assert [(each["id"], each["handler"]) for each in json.loads(run("--json").stdout)] == [(problem.id, "sync")]
