"""A finished step is not called again."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from tests.jobs.rig import Faulty, down, endpoint_of, outcomes, post, reply_lost
from tests.ordering.support import DAY, LEASE, RETRY, App
from webhook_guard import ConfigError, Event, WebhookGuard
from webhook_guard.stores import Query, open_store


class Effects(list):
    def do(self, name, result=None):
        self.append(name)
        return result

    async def ado(self, name, result=None):
        await asyncio.sleep(0)
        return self.do(name, result)


@pytest.fixture
def effects():
    return Effects()


def pages(app):
    return app.guard._runtime.store.find(Query("steps", ["steps"], limit=10_000))


@pytest.mark.parametrize("protocol", ["wsgi", "asgi"])
@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_retry_goes_on_from_the_step_that_failed(new_app, effects, protocol, background, is_async):
    app, seen = new_app(), []

    def update_crm(attempt):
        effects.do("crm")
        if attempt == 1:
            raise ConnectionError

    def plain(event):
        seen.append(event.step("ship", effects.do, "ship", result={"tracking": ("T", 1)}))
        event.step("crm", update_crm, event.attempt)

    async def awaiting(event):
        seen.append(await event.astep("ship", effects.ado, "ship", result={"tracking": ("T", 1)}))
        await event.astep("crm", update_crm, event.attempt)

    app.endpoint.on("paid", background=background)(awaiting if is_async else plain)
    post(app.guard, "a", protocol=protocol)
    app.drain()
    app.drain(RETRY)
    assert effects == ["ship", "crm", "crm"]
    assert seen == [{"tracking": ["T", 1]}] * 2
    job = app.job("a")
    assert (job.state, [(step.name, step.result) for step in job.steps]) == (
        "succeeded",
        [("ship", seen[0]), ("crm", None)],
    )


@dataclass
class Parcel:
    sent: date
    price: Decimal


@pytest.mark.parametrize("store", [None, "memory://"])
def test_a_result_is_plain_json_the_first_time_too(store):
    guard, seen = WebhookGuard(store, worker=False), []
    endpoint_of(guard).on("paid")(lambda event: seen.append(event.step("a", Parcel, date(2027, 1, 2), Decimal("1.50"))))
    assert post(guard, "a") == (200, "handled")
    assert seen == [{"sent": "2027-01-02", "price": "1.50"}]


def test_an_event_that_was_made_by_hand_just_calls_its_steps():
    event = Event("a", "paid", {})
    assert event.step("a", divmod, 7, 2) == asyncio.run(event.astep("a", divmod, 7, 2)) == [3, 1]


@pytest.mark.parametrize("is_hidden", [False, True])
def test_step_refuses_an_async_function(app, effects, is_hidden):
    function = (lambda name: effects.ado(name)) if is_hidden else effects.ado
    app.endpoint.on("paid", name="h")(lambda event: event.step("a", function, "a"))
    assert post(app.guard, "a")[0] == 500
    assert "use `await event.astep" in app.job("a").attempts[0].error
    assert (effects, app.job("a").steps) == ([], [])


def test_gathered_steps_are_recorded_though_a_sibling_has_raised(new_app, effects):
    app, has_raised = new_app(), threading.Event()

    async def fail(attempt):
        has_raised.set()
        if attempt == 1:
            raise ConnectionError

    async def slow():
        for _ in range(50):
            await asyncio.sleep(0)
        effects.do("slow")

    @app.endpoint.on("paid", background=True)
    async def handle(event):
        in_thread = event.astep("thread", lambda: has_raised.wait() and effects.do("thread"))
        await asyncio.gather(in_thread, event.astep("slow", slow), event.astep("fail", fail, event.attempt))

    app.post("a")
    app.drain()
    app.drain(RETRY)
    assert (sorted(effects), app.states("a")) == (["slow", "thread"], ["succeeded"])


def test_a_name_that_is_used_twice_kills_the_job_even_if_that_is_caught(app, effects):
    @app.endpoint.on("paid")
    def handle(event):
        for name in "aab":
            with suppress(Exception):
                event.step(name, effects.do, name)

    post(app.guard, "a")
    assert (effects, app.states("a")) == (["a"], ["dead"])
    assert "'a' was used twice" in app.job("a").reason


@pytest.mark.parametrize(
    ("result", "reason"), [(object(), "cannot be stored"), ("x" * 1024 * 1024, "1 MiB")], ids=range(2)
)
def test_a_result_that_cannot_be_kept_kills_the_job_and_replays_as_none(app, effects, result, reason):
    seen = []
    app.endpoint.on("paid", name="h")(lambda event: seen.append(event.step("a", effects.do, "a", result)))
    post(app.guard, "a")
    assert reason in app.job("a").reason
    app.inbox.replay("a")
    app.drain()
    assert (effects, seen, app.states("a")) == (["a"], [None], ["succeeded"])


def test_a_job_has_at_most_a_thousand_steps_and_its_row_stays_small(app, effects):
    app.endpoint.on("paid", name="h")(lambda event: [event.step(f"s{n}", effects.do, n, n) for n in range(1001)])
    post(app.guard, "a")
    app.inbox.replay("a")
    app.drain()
    job = app.job("a")
    assert effects == [step.result for step in job.steps] == list(range(1000))
    assert "at most 1,000 steps" in job.reason
    assert len(app.guard._runtime.store.get([app.inbox.get("a").ref])[0].doc) < 6000


def test_a_job_that_has_been_erased_starts_no_further_step(new_app, effects):
    app = new_app()

    @app.endpoint.on("paid", background=True)
    def handle(event):
        event.step("a", effects.do, "a", "private")
        app.inbox.erase("a")
        with suppress(Exception):
            event.step("b", effects.do, "b")
        effects.do("the rest")

    app.post("a")
    app.drain()
    assert (effects, app.states("a"), app.job("a").steps) == (["a"], ["discarded"], [])


def test_a_job_that_has_lost_its_lease_starts_no_further_step(new_app, effects):
    app, other = new_app(), new_app()

    def handle(event):
        event.step("a", effects.do, "a")
        if event.attempt == 1:
            other.drain(LEASE + 1)
        event.step("b", effects.do, f"b of attempt {event.attempt}")

    for each in app, other:
        each.endpoint.on("paid", name="h")(handle)
    assert post(app.guard, "a") == (503, "in_progress")
    assert (effects, outcomes(app.guard, "a")) == (["a", "b of attempt 2"], ["lost", "succeeded"])


@pytest.mark.parametrize("fault", [down, reply_lost])
def test_a_short_outage_does_not_repeat_a_step(clock, effects, fault):
    store = Faulty(open_store("memory://"))
    app = App(store, clock)

    def once(real, *arguments):
        del store.faults["write"]
        fault(real, *arguments)

    app.endpoint.on("paid", name="h")(lambda e: e.step("a", lambda: effects.do("a", store.faults.update(write=once))))
    assert post(app.guard, "a") == (200, "handled")
    assert (effects, len(app.job("a").steps)) == (["a"], 1)


def test_crashes_do_not_kill_a_job_that_makes_progress(app, effects):
    app.endpoint.on("paid", name="h", background=True)(
        lambda e: [e.step(name, effects.do, name) for name in "abcdefgh"]
    )
    app.post("a")
    for _ in range(8):
        app.crash()
        app.clock.advance(LEASE + 1)
    app.drain()
    assert ("".join(effects), app.states("a")) == ("abcdefgh", ["succeeded"])


@pytest.mark.parametrize("ending", ["erase", "prune", "rerun"])
def test_results_are_searched_and_go_with_the_body(new_app, ending):
    app, results = new_app(), {"first": "ada@example.com", "large": "x" * 5000, "last": "Zoë"}
    app.endpoint.on("paid", name="h")(lambda e: [e.step(name, str, result) for name, result in results.items()])
    app.post("a")
    assert [app.inbox.count(search=text) for text in ("ADA@example.com", "zoë", "nobody")] == [1, 1, 0]
    assert pages(app)
    app.clock.advance(8 * DAY)
    end = {"erase": {"search": "ada@example.com"}, "prune": {}, "rerun": {"handler": "h"}}[ending]
    assert getattr(app.inbox, ending)(**end) == 1
    assert (pages(app), app.job("a").steps) == ([], [])


def test_a_step_is_refused_in_a_hook(app):
    seen = []

    @app.guard.on_error
    def hook(event, error):
        with pytest.raises(ConfigError, match="not in a hook"):
            event.step("a", print)
        seen.append(event.handler)

    app.handler().fail("a")
    post(app.guard, "a")
    assert seen == ["sync"]


def test_rerun_forgets_steps_and_keeps_the_idempotency_key(new_app, effects):
    app = new_app().handler("other")
    app.endpoint.on("paid", name="h")(lambda event: event.step("a", effects.do, event.idempotency_key))
    app.post("a", "b")
    assert app.inbox.rerun("h", "a") == 1
    assert app.inbox.rerun("h", "a") == 0
    assert app.drain() == []
    assert effects == [effects[0], effects[1], effects[0]]
    assert outcomes(app.guard, "a") == ["succeeded"] * 3
    app.inbox.erase("a")
    assert app.inbox.rerun("h", type="paid") == 1


def test_rerun_keeps_to_order_and_to_the_newest_version(app):
    app.handler(latest="key", version="v")
    for version in 1, 2:
        app.post(f"a{version}", v=version)
        app.drain()
    assert app.inbox.rerun("sync") == 2
    assert app.drain() == ["a2"]


def test_mistakes_in_running_work_again_name_the_cure(app):
    app.handler()
    with pytest.raises(ConfigError, match=r"use rerun\(handler\)"):
        app.inbox.replay(status="succeeded")
    with pytest.raises(ConfigError, match="the app has: sync"):
        app.inbox.rerun("synch")
    with pytest.raises(ConfigError, match="None or blank"):
        app.inbox.rerun("sync", None)


def test_a_drain_starts_no_job_after_its_timeout(new_app):
    app = new_app(concurrency=1).handler(background=True).handler("second", background=True)
    app.post("a", "b", "c")
    app.script["a"].append(lambda: app.clock.advance(5))
    assert app.guard.drain(timeout=5) == 1
    assert app.guard.drain(timeout=0) == 0
    assert app.guard.drain() == 5
    assert {attempt.number for id in "abc" for attempt in app.inbox.get(id).attempts} == {1}


def test_a_step_that_outlasts_the_timeout_keeps_its_job_until_it_is_recorded(new_app, effects):
    app, is_cancelled = new_app(), threading.Event()

    @app.endpoint.on("paid", background=True, timeout=0.01)
    async def handle(event):
        try:
            await event.astep("charge", lambda: is_cancelled.wait() and effects.do("charge", app.states("a")))
        except asyncio.CancelledError:
            asyncio.get_running_loop().call_later(0.05, is_cancelled.set)
            raise

    app.post("a")
    app.drain()
    assert [step.result for step in app.job("a").steps] == [["running"]]
    app.drain(RETRY)
    assert effects == ["charge"]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("slip", [lambda step: None, asyncio.ensure_future], ids=["bare", "task"])
def test_a_step_that_is_not_awaited_is_no_success(app, effects, slip):
    @app.endpoint.on("paid")
    async def handle(event):
        slip(event.astep("a", effects.ado, "a"))

    post(app.guard, "a", protocol="asgi")
    assert (effects, app.job("a").reason) == ([], "the step 'a' was never awaited, so it has not run")


def test_rerun_takes_only_whole_matches(app):
    app.handler().post("in_1", "in_12")
    assert app.inbox.rerun("sync", search="in_1") == 1
