"""A task is queued if and only if the attempt that deferred it succeeds."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from fastapi import Depends
from pydantic import BaseModel

from tests.jobs.rig import Faulty, down, endpoint_of, post
from tests.ordering.support import DAY, LIMIT, LINE, RETRY, App
from webhook_guard import ConfigError, Discard, Event, Limit, Reply, RetryLater, Router, WebhookGuard, providers
from webhook_guard.stores import open_store
from webhook_guard.testing import WebhookKit

THREAD = ThreadPoolExecutor(1)


def with_task(app, after=0, background=False, **settings):
    """The handler defers the task, and then does as `app.script` says."""

    @app.endpoint.task(**settings)
    def task(event):
        app.calls.append((event.handler, event.id))

    @app.endpoint.on("paid", background=background)
    def parent(event):
        event.defer(task, after=after)
        step = app.script[event.id].pop(0) if app.script[event.id] else None
        if isinstance(step, Exception):
            raise step
        return step

    return app


@pytest.mark.parametrize("protocol", ["wsgi", "asgi"])
@pytest.mark.parametrize("background", [False, True])
def test_a_task_runs_once_after_its_handler(new_app, protocol, background):
    app = with_task(new_app(), background=background)
    for _ in range(2):
        assert post(app.guard, "a", protocol=protocol)[0] == 200
        assert app.inbox.get("a").status == "pending"
    assert app.drain() == ["a"]
    assert (app.job("a", "task").deferred_by, app.inbox.get("a").status) == ("parent", "succeeded")
    app.inbox.rerun("parent")
    assert app.drain() == []


@pytest.mark.parametrize(
    "ending", [RuntimeError(), Discard(), RetryLater(), Reply(400, json={"error": "no"})], ids=repr
)
def test_an_attempt_that_does_not_succeed_queues_nothing(app, ending):
    with_task(app).script["a"].append(ending)
    post(app.guard, "a")
    assert (app.drain(), [job.handler for job in app.inbox.get("a").jobs]) == ([], ["parent"])


@pytest.mark.parametrize("protocol", ["wsgi", "asgi"])
def test_the_answer_is_503_if_the_task_is_not_on_disk(clock, protocol):
    store = Faulty(open_store("memory://"))
    app = App(store, clock)
    task = app.endpoint.task(name="task")(lambda event: None)

    @app.endpoint.on("paid")
    def parent(event):
        event.defer(task)
        store.faults["write"] = down
        return Reply(json={"text": "On it"})

    assert post(app.guard, "a", protocol=protocol) == (503, "store_unavailable")
    store.faults.clear()


def test_a_task_that_waits_outlasts_pruning_replays_and_discards_and_is_no_problem(new_app):
    app = with_task(new_app(), after=timedelta(days=10)).handler("other")
    app.fail("a", 2)
    app.script["a"].insert(0, None)
    post(app.guard, "a")
    app.drain(RETRY)
    assert app.job("a", "other").state == "dead"
    app.fail("a", 2)
    assert app.inbox.replay(status="dead") == 1
    app.drain(), app.drain(RETRY)
    assert app.inbox.discard(status="dead") == 1
    app.calls.clear()
    assert (app.drain(9 * DAY), app.guard.problems()) == ([], [])
    assert app.job("a", "task").waiting_for == "the time that it was deferred to"
    assert app.drain(DAY) == ["a"]


def test_a_waiting_task_can_be_hurried_by_name_discarded_or_erased(app):
    with_task(app, after=DAY).post("a", "b", "c")
    assert app.inbox.replay("a") == 0
    assert app.inbox.replay("a", handler="task") == app.inbox.discard("b") == app.inbox.erase("c") == 1
    assert (app.drain(), app.drain(DAY)) == (["a"], [])


def test_tasks_keep_to_their_line_and_their_limit(new_app):
    app = with_task(new_app(), serial="key", limit=Limit(rate=1, per=60))
    app.post("a1", "a2", "b1")
    assert [app.job(id, "task").waiting_for for id in ("a1", "a2", "b1")] == [None, LINE, LIMIT]
    assert [app.drain(61) for _ in range(3)] == [["a1"], ["b1"], ["a2"]]


def test_a_task_that_waits_holds_no_line(app):
    task = app.endpoint.task(name="task", serial="key")(lambda event: app.calls.append(("task", event.id)))
    app.endpoint.on("paid", name="parent")(lambda event: event.defer(task, event.payload["after"]))
    app.post("a1", after=DAY)
    app.post("a2", after=0)
    assert (app.drain(), app.drain(DAY)) == (["a2"], ["a1"])


def test_a_newer_event_replaces_a_latest_task_that_waits(app):
    with_task(app, after=3600, latest="key", version="v").post("a1", v=1)
    app.clock.advance(1800)
    app.post("a2", v=2)
    assert (app.drain(1801), app.drain(1800)) == ([], ["a2"])


def test_a_task_is_no_sign_that_a_new_handler_was_missed(new_app):
    old, new = with_task(new_app()), with_task(new_app()).handler("added", background=True)
    new.drain()
    old.post("a")
    new.drain()
    assert (sorted(new.calls), new.guard.problems()) == ([("added", "a"), ("task", "a")], [])


def test_a_waiting_task_whose_code_has_gone_is_a_problem(app):
    store = open_store("memory://")
    old = with_task(App(store, app.clock), after=7 * DAY)
    old.post("a")
    old.drain()
    new = App(store, app.clock).handler("parent")
    new.drain(600)
    assert [(each.kind, each.handler) for each in new.guard.problems()] == [("unclaimed", "task")]


class Invoice(BaseModel):
    id: str


def test_a_routers_task_has_a_handlers_parameters(app):
    router, seen = Router("billing"), []

    @router.task
    async def remind(event: Event, invoice: Invoice, mailer=Depends(lambda: "mailer")):
        seen.append((event.handler, invoice, mailer, await event.astep("a", int, "1")))

    router.on("paid", name="parent")(lambda event: event.defer(remind))
    app.guard.include(router)
    app.post("a")
    app.drain()
    assert seen == [("billing.remind", Invoice(id="a"), "mailer", 1)]


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda event, task: event.step("a", event.defer, task), "inside a step"),
        (lambda event, task: event.step("a", lambda: THREAD.submit(event.defer, task).result()), "inside a step"),
        (lambda event, task: event.defer(task, 1_800_000_060), "not a time"),
        (lambda event, task: event.defer(print), "print is no task"),
        (lambda event, task: (event.defer(task, 1), event.defer(task, 2)), "two times"),
        (lambda event, task: event.defer(task, -1), "after must be"),
    ],
)
def test_a_mistake_in_deferring_fails_the_attempt(app, mistake, advice):
    task = app.endpoint.task(name="task")(lambda event: None)
    app.endpoint.on("paid", name="parent")(lambda event: mistake(event, task))
    assert post(app.guard, "a")[0] == 500
    assert advice in app.job("a").attempts[0].error


def test_a_task_cannot_defer_itself_or_be_backfilled(app):
    @app.endpoint.task
    def poll(event):
        event.defer(poll, after=60)

    app.endpoint.on("paid", name="parent")(lambda event: event.defer(poll))
    app.post("a")
    app.drain()
    assert "raise RetryLater" in app.job("a", "poll").attempts[0].error
    with pytest.raises(ConfigError, match="is a task"):
        app.inbox.backfill("poll")
    with pytest.raises(ConfigError, match="both a handler and a task"):
        app.endpoint.on("sent")(poll)


def test_tasks_need_a_store():
    guard = WebhookGuard(None)
    endpoint = endpoint_of(guard)
    with pytest.raises(ConfigError, match="needs a store"):
        endpoint.task(lambda event: None)
    endpoint.on("paid")(lambda event: event.defer(print))
    with pytest.raises(ConfigError, match="defer needs a store"):
        WebhookKit(guard).deliver(endpoint, "paid")


@pytest.mark.parametrize("background", [False, True])
def test_stress_crashes_between_steps_and_after_a_task(app, background):
    effects = []

    def work(event):
        for name in "abcdefgh":
            effects.append(f"before {name}")
            event.step(name, effects.append, (event.handler, name))

    task = app.endpoint.task(name="task")(work)
    app.endpoint.on("paid", name="parent", background=background)(lambda event: (work(event), event.defer(task)))
    kit = WebhookKit(app.guard)
    result = kit.stress(app.endpoint, "paid")
    assert [each for each in effects if isinstance(each, tuple)] == [
        (h, s) for h in ("parent", "task") for s in "abcdefgh"
    ]
    assert [call.outcome for call in result.calls] == (["interrupted"] * 8 + ["succeeded"] * 2) * 2
    assert [entry.status for entry in kit.inbox.list()] == ["succeeded"]


def test_stress_finds_a_task_that_a_crash_would_lose(app, tmp_path):
    task = app.endpoint.task(name="task")(lambda event: None)

    @app.endpoint.on("paid")
    def parent(event):
        with sqlite3.connect(tmp_path / "app.db") as db:
            if event.once(db):
                event.defer(task)

    with pytest.raises(AssertionError, match="parent deferred task before the crash and not after it"):
        WebhookKit(app.guard).stress(app.endpoint, "paid")


@pytest.mark.parametrize("background", [False, True])
def test_stress_ends_where_each_copy_is_a_new_event(app, background):
    endpoint, done = app.guard.endpoint("/keyless", providers.Slack("secret")), []
    task = endpoint.task(name="task")(lambda event: event.step("a", done.append, 1))
    endpoint.on("*", name="parent", background=background)(lambda event: event.defer(task))
    result = WebhookKit(app.guard).stress(endpoint, "/deploy")
    assert (len(result.replies), len(done)) == (5, 5 if background else 2)


def test_stress_finds_steps_that_a_crash_would_lose(app, tmp_path):
    @app.endpoint.on("paid")
    def handle(event):
        with sqlite3.connect(tmp_path / "app.db") as db:
            is_first = event.once(db)
        if is_first:
            event.step("mail", int), event.step("ship", int)

    with pytest.raises(AssertionError, match="took the step mail before the crash and not after it"):
        WebhookKit(app.guard).stress(app.endpoint, "paid")


def test_a_task_that_died_while_its_code_was_gone_keeps_its_time(clock):
    store = open_store("memory://")
    old = with_task(App(store, clock), after=7 * DAY)
    old.post("a")
    old.drain()
    App(store, clock).handler("parent").drain(4 * DAY)
    assert old.inbox.replay(status="dead") == 1
    assert (old.drain(DAY), old.drain(2 * DAY)) == ([], ["a"])
