"""How the worker starts, how much it takes on, and how it stops."""

import asyncio
import itertools
import threading
from contextlib import asynccontextmanager
from contextvars import ContextVar
from unittest.mock import Mock

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from tests.jobs.rig import PATH, endpoint_of, outcomes, output_of, post, python, signed
from tests.servers import wait_until
from webhook_guard import ASGIMiddleware, RetryPolicy
from webhook_guard.jobs.worker import Worker
from webhook_guard.service import runtime_of


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_concurrency_is_reached_but_not_passed_and_requests_are_still_answered(store_url, new_guard, kind):
    guard, gate = new_guard(store_url, worker=True, concurrency=3), threading.Event()
    running, peaks = set(), []

    def hold(event):
        running.add(event.id)
        peaks.append(len(running))
        gate.wait(60)
        running.remove(event.id)

    async def hold_async(event):
        await asyncio.to_thread(hold, event)

    endpoint = endpoint_of(guard)
    endpoint.on("slow", name="hold", background=True)(hold if kind == "def" else hold_async)
    endpoint.on("quick", name="quick")(lambda event: None)
    assert [post(guard, str(n), "slow") for n in range(30)] == [(200, "queued")] * 30
    wait_until(lambda: len(running) == 3)
    assert post(guard, "inline", "quick") == (200, "handled")
    assert guard.inbox.counts()["pending"] == 27  # Left for other workers.
    gate.set()
    wait_until(lambda: guard.inbox.counts()["succeeded"] == 31)
    assert (max(peaks), len(peaks)) == (3, 30)


def test_new_jobs_retries_and_replays_do_not_wait_for_a_poll(new_guard, monkeypatch):
    monkeypatch.setattr("webhook_guard.jobs.worker.POLL", 3600)
    guard = new_guard(worker=True, retry=RetryPolicy([0.2]), concurrency=1)

    @endpoint_of(guard, background=True).on("*")
    def fail_twice(event):
        assert event.attempt > 2

    for id in "abc":
        post(guard, id)
    wait_until(lambda: guard.inbox.counts()["dead"] == 3)
    assert guard.inbox.replay() == 3
    wait_until(lambda: guard.inbox.counts()["succeeded"] == 3)


@pytest.mark.parametrize("server", ["postgres", "redis"])
def test_a_separate_worker_hears_of_work_without_a_poll(new_guard, monkeypatch, request, server):
    monkeypatch.setattr("webhook_guard.jobs.worker.POLL", 3600)
    url, ran, ids = request.getfixturevalue(server).fresh_url(), [], map(str, itertools.count())
    web, worker = new_guard(url, worker=False), new_guard(url, worker=False)
    for guard in (web, worker):
        endpoint_of(guard).on("*", name="note", background=True)(lambda event: ran.append(event.id))
    worker.start()
    wait_until(lambda: post(web, next(ids)) and len(ran) > 3)  # At first it may not be listening yet.
    wait_until(lambda: len(ran) == web.inbox.count())
    post(web, "last")
    wait_until(lambda: "last" in ran)
    assert len(ran) == len(set(ran))


def test_a_dozing_worker_still_keeps_a_retrys_time(new_guard, monkeypatch, redis):
    monkeypatch.setattr("webhook_guard.jobs.worker._DOZE_AFTER", -3600)
    monkeypatch.setattr("webhook_guard.jobs.worker._LONGEST_DOZE", 3600)
    guard = new_guard(redis.fresh_url(), worker=True, retry=RetryPolicy([0.05]))
    endpoint_of(guard).on("*", name="once_more", background=True)(lambda event: 1 / (event.attempt - 1))
    post(guard, "1")
    wait_until(lambda: outcomes(guard, "1") == ["failed", "succeeded"])


@pytest.fixture
def flowing(monkeypatch):
    """Every job counts as quick, so that a worker which has run one is handed the next by its request."""
    monkeypatch.setattr("webhook_guard.jobs.slots._QUICK", 3600)
    monkeypatch.setattr("webhook_guard.jobs.slots._SECONDS_AHEAD", 0)


@pytest.mark.parametrize("protocol", ["wsgi", "asgi"])
def test_a_job_that_is_handed_on_runs_once_as_if_claimed(store_url, new_guard, flowing, monkeypatch, protocol):
    guard, seen, request = new_guard(store_url, worker=False), [], ContextVar("request", default=None)
    endpoint_of(guard).on("*", name="note", background=True)(
        lambda event: seen.append((event.id, event.payload["id"], event.attempt, request.get()))
    )
    guard.start()
    post(guard, "first")
    wait_until(lambda: runtime_of(guard).engine().offers and seen and guard.inbox.counts()["succeeded"])
    offers, ids = runtime_of(guard).engine().offers, map(str, itertools.count())
    monkeypatch.setattr(offers, "take", take := Mock(wraps=offers.take))
    request.set("mine")
    wait_until(lambda: post(guard, next(ids), protocol=protocol) == (200, "queued") and take.call_count > 2)
    sent = ["first", *map(str, range(int(next(ids))))]
    assert post(guard, sent[-1]) == (200, "duplicate")
    wait_until(lambda: guard.inbox.counts()["succeeded"] == len(sent))
    assert sorted(seen) == sorted((id, id, 1, None) for id in sent)


def test_a_job_that_is_handed_to_a_worker_as_it_stops_is_given_back(store_url, new_guard, flowing, monkeypatch):
    guard = new_guard(store_url, worker=False)
    endpoint_of(guard).on("*", name="note", background=True)(lambda event: None)
    guard.start()
    offers = wait_until(lambda: runtime_of(guard).engine().offers)
    monkeypatch.setattr(offers, "wants", lambda record, now: guard.stop() or True)
    assert post(guard, "1") == (200, "queued")
    wait_until(lambda: guard.inbox.counts()["pending"] == 1)
    assert (guard.drain(), outcomes(guard, "1")) == (1, ["succeeded"])


def test_a_new_job_is_not_handed_past_a_backlog(new_guard, clock, flowing):
    guard, order, gates = new_guard(concurrency=1, clock=clock), [], {"0": threading.Event(), "1": threading.Event()}

    @endpoint_of(guard).on("*", background=True)
    def note(event):
        order.append(event.id)
        if event.id in gates:
            gates[event.id].wait(60)

    for id in "012":
        post(guard, id)
        clock.advance(1)
    guard.start()
    gates["0"].set()
    wait_until(lambda: "1" in order)
    post(guard, "new")
    gates["1"].set()
    wait_until(lambda: len(order) == 4)
    assert order == ["0", "1", "2", "new"]


def test_lifespan_finishes_running_jobs_before_the_app_shuts_down(store_url, new_guard):
    guard, steps, stopping = new_guard(store_url, worker=True, concurrency=1), [], threading.Event()

    @asynccontextmanager
    async def lifespan(app):
        yield {"loop": asyncio.get_running_loop()}
        steps.append("shutdown")

    @endpoint_of(guard, background=True).on("*")
    async def handle(event):
        steps.append(event.state["loop"] is asyncio.get_running_loop())
        await asyncio.to_thread(stopping.wait, 60)
        steps.append("finished")

    async def app(scope, receive, send):
        async def watch():
            message = await receive()
            if message["type"] == "lifespan.shutdown":
                asyncio.get_running_loop().call_soon(stopping.set)
            return message

        await ASGIMiddleware(Starlette(lifespan=lifespan), guard)(scope, watch, send)

    with TestClient(app) as client:
        for body, headers in signed("a"), signed("b"):
            client.post(PATH, content=body, headers=headers)
        wait_until(lambda: steps)
    assert steps == [True, "finished", "shutdown"]
    assert (outcomes(guard, "a"), outcomes(guard, "b")) == (["succeeded"], [])


EXITS_MID_JOB = """
import atexit, sys, threading
from tests.jobs.rig import endpoint_of, post
from webhook_guard import WebhookGuard

guard, began, exiting = WebhookGuard(sys.argv[1]), threading.Event(), threading.Event()
endpoint_of(guard, background=True).on("*", name="handle")(lambda event: began.set() or exiting.wait(60))
post(guard, "a")
began.wait(60)
atexit.register(exiting.set)
"""


def test_a_wsgi_process_finishes_its_running_jobs_as_it_exits(store_url, new_guard):
    output_of(python(EXITS_MID_JOB, store_url))
    assert outcomes(new_guard(store_url), "a") == ["succeeded"]


def test_a_job_cut_off_by_a_stop_runs_again_at_no_cost(new_guard):
    guard, began = new_guard(worker=True, retry=RetryPolicy([])), threading.Event()

    @endpoint_of(guard, background=True).on("*")
    async def handle(event):
        began.set()
        await asyncio.sleep(3600 if event.attempt == 1 else 0)

    post(guard, "a")
    assert began.wait(60)
    guard.stop(0)
    assert guard.drain() == 1
    assert outcomes(guard, "a") == ["interrupted", "succeeded"]


def test_a_thread_that_outlives_a_stop_keeps_its_job(new_guard):
    guard, began, gate = new_guard(worker=True), threading.Event(), threading.Event()
    endpoint_of(guard, background=True).on("*", name="handle")(lambda event: began.set() or gate.wait(60))
    post(guard, "a")
    assert began.wait(60)
    guard.stop(0)
    assert guard.drain() == 0
    gate.set()
    wait_until(lambda: outcomes(guard, "a") == ["succeeded"])


def test_a_stop_gives_back_the_jobs_that_were_claimed_ahead(new_guard):
    guard, calls = new_guard(concurrency=2, retry=RetryPolicy([])), []

    @endpoint_of(guard, background=True).on("*")
    async def handle(event):
        calls.append(event.id)
        if len(calls) == 30:
            guard.stop()

    for n in range(100):
        post(guard, str(n))
    guard.start()
    wait_until(lambda: len(calls) >= 30)
    guard.stop()
    assert guard.inbox.counts()["running"] == 0
    guard.drain()
    assert [[attempt.outcome for attempt in entry.attempts] for entry in guard.inbox.list()] == [["succeeded"]] * 100


def test_a_standalone_worker_lives_inside_its_setup(new_guard):
    guard, steps = new_guard(), []

    @guard.worker_setup
    async def setup():
        yield {"stop": stop}
        steps.append("teardown")

    @endpoint_of(guard, background=True).on("*")
    async def handle(event):
        event.state["stop"].set()
        await asyncio.sleep(0.01)
        steps.append("finished")

    async def work():
        async with runtime_of(guard).standalone():
            guard.start()
            await stop.wait()
            await guard.astop()

    post(guard, "a")
    stop = asyncio.Event()
    asyncio.run(work())
    assert steps == ["finished", "teardown"]
    assert outcomes(guard, "a") == ["succeeded"]


def test_a_drain_runs_what_is_due_on_its_own_endpoints(store_url, new_guard, clock):
    guard, other = (new_guard(store_url, retry=RetryPolicy([60], jitter=0), clock=clock) for _ in range(2))
    endpoint_of(other, "/other", background=True).on("*", name="handle")(lambda event: None)

    @endpoint_of(guard, background=True).on("*")
    def handle(event):
        assert event.attempt == 2

    post(other, "theirs", path="/other")
    for n in range(40):
        post(guard, str(n))
    assert [guard.drain(), guard.drain()] == [40, 0]
    clock.advance(60)
    assert guard.drain() == 40
    assert [entry.id for entry in guard.inbox.list("pending")] == ["theirs"]


USES_A_THREAD_AT_EXIT = """
import asyncio, atexit, sys, threading
from tests.jobs.rig import endpoint_of, post
from webhook_guard import WebhookGuard

guard, began, exiting = WebhookGuard(sys.argv[1]), threading.Event(), threading.Event()

@endpoint_of(guard, background=True).on("*")
async def handle(event):
    began.set()
    while not exiting.is_set():
        await asyncio.sleep(0.01)
    print(await asyncio.to_thread(str, "finished"))

post(guard, "a")
began.wait(60)
atexit.register(exiting.set)
"""


def test_a_job_may_call_to_thread_while_its_process_exits(tmp_path, new_guard):
    url = f"sqlite:///{tmp_path}/store.db"
    assert output_of(python(USES_A_THREAD_AT_EXIT, url)) == "finished"
    assert outcomes(new_guard(url), "a") == ["succeeded"]


USES_DJANGOS_ORM_THREAD = """
import atexit, sys, threading
from asgiref.sync import sync_to_async
from django.conf import settings
from tests.jobs.rig import endpoint_of, post
from webhook_guard import WebhookGuard
from webhook_guard.integrations.django import manage_connections

settings.configure()
manage_connections(guard := WebhookGuard(sys.argv[1]))
began, exiting = threading.Semaphore(0), threading.Event()

@endpoint_of(guard, background=True).on("*")
async def handle(event):
    await sync_to_async(lambda: began.release() or exiting.wait(60))()

for id in "ab":
    post(guard, id)
    assert began.acquire(timeout=30)
atexit.register(exiting.set)
"""


def test_an_async_django_handler_waits_for_no_others_query_and_finishes_at_exit(tmp_path, new_guard):
    output_of(python(USES_DJANGOS_ORM_THREAD, url := f"sqlite:///{tmp_path}/store.db"))
    assert [outcomes(new_guard(url), id) for id in "ab"] == [["succeeded"]] * 2


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


RAISED = [
    SystemExit(0),
    KeyboardInterrupt(),
    asyncio.CancelledError(),
    GeneratorExit(),
    StopIteration(),
    StopAsyncIteration(),
    MemoryError(),
    BaseException(),
    BaseExceptionGroup("several", [SystemExit()]),
    Unprintable(),
]


@pytest.mark.parametrize("error", RAISED, ids=lambda error: type(error).__name__)
@pytest.mark.parametrize("kind", ["def", "async def", "a task", "a thread"])
def test_whatever_a_handler_raises_is_one_failed_attempt(new_guard, kind, error):
    if kind == "a thread" and isinstance(error, StopIteration):
        pytest.skip("asyncio itself never answers such a call before Python 3.12")
    if kind in ("a task", "a thread") and isinstance(error, GeneratorExit):
        pytest.skip("asyncio closes whatever awaits such a call, so no hook can run")
    guard, errors = new_guard(worker=True, retry=RetryPolicy([])), []
    guard.on_error(lambda event, error: errors.append(event.id))

    def handle(event):
        if event.id == "a":
            raise error

    async def handle_async(event):
        handle(event)

    async def in_a_task(event):
        await asyncio.create_task(handle_async(event))

    async def in_a_thread(event):
        await asyncio.to_thread(handle, event)

    handlers = {"def": handle, "async def": handle_async, "a task": in_a_task, "a thread": in_a_thread}
    endpoint_of(guard, background=True).on("*", name="handle")(handlers[kind])
    for id, outcome in ("a", "failed"), ("b", "succeeded"):
        post(guard, id)
        wait_until(lambda id=id: outcomes(guard, id) not in ([], ["running"]), timeout=10)
        assert outcomes(guard, id) == [outcome]
    assert errors == ["a"]


def test_a_worker_that_dies_is_logged_and_started_again(new_guard, monkeypatch, caplog):
    async def die(worker):
        monkeypatch.setattr(Worker, "_claim", claim)
        raise SystemExit

    claim = Worker._claim
    monkeypatch.setattr(Worker, "_claim", die)
    monkeypatch.setattr("webhook_guard.jobs.worker._RESTART_AFTER", 0)
    guard = new_guard(worker=True)
    endpoint_of(guard, background=True).on("*", name="handle")(lambda event: None)
    post(guard, "a")
    wait_until(lambda: outcomes(guard, "a") == ["succeeded"])
    assert "the worker has died" in caplog.text


def test_an_event_with_a_dead_job_and_a_pending_one_is_in_the_backlog(store_url, new_guard, clock):
    guard = new_guard(store_url, clock=clock)
    endpoint = endpoint_of(guard, background=True)
    endpoint.on("*", name="dies", retry=RetryPolicy([]))(lambda event: 1 / 0)
    endpoint.on("*", name="waits", retry=RetryPolicy([60], jitter=0))(lambda event: 1 / 0)
    post(guard, "a")
    guard.drain()
    clock.advance(100)
    assert (guard.inbox.get("a").status, guard.inbox.backlog()) == ("dead", (1, pytest.approx(40)))
