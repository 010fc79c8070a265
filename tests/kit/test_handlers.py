"""What a test learns of its handlers: outcomes, retries, duplicates and crashes."""

import asyncio
import json
import sqlite3
import threading
from contextlib import closing

import pydantic
import pytest

from webhook_guard import (
    Discard,
    Event,
    Reply,
    RetryLater,
    RetryPolicy,
    WebhookGuard,
    providers,
)
from webhook_guard.testing import WebhookKit


def test_the_reply_and_each_handlers_outcome(kit_for, guard):
    slack = guard.endpoint("/slack", providers.Slack("secret"))

    @slack.on("/deploy")
    async def answer(event):
        return Reply(json={"text": event.payload["text"], "from": event.headers["X-Extra"], **event.state})

    @guard.on("*")
    def ignore(event):
        raise Discard("not ours")

    result = kit_for(guard, state={"db": 1}).deliver(slack, "/deploy", {"text": "live"}, headers={"X-Extra": "me"})
    assert result.json == {"text": "live", "from": "me", "db": 1}
    assert [(call.handler, call.outcome) for call in result.calls] == [("answer", "succeeded"), ("ignore", "discarded")]


class Invoice(pydantic.BaseModel):
    total: int


def test_a_model(kit_for, guard, stripe):
    @stripe.on("*")
    def typed(event: Event[Invoice]):
        pass

    kit = kit_for(guard)
    assert kit.deliver(stripe, "invoice.paid", {"total": "5"}).calls[0].event.payload == Invoice(total=5)
    with pytest.raises(Exception, match="total: Field required"):
        kit.deliver(stripe, "invoice.paid")


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("error", [KeyError("total"), pytest.fail.Exception("wrong")])
def test_a_handlers_exception_is_raised(kit_for, guard, stripe, background, error):
    @stripe.on("*", background=background)
    def broken(event):
        raise error

    kit = kit_for(guard)
    with pytest.raises(type(error)) as raised:
        kit.deliver(stripe, "invoice.paid")
        kit.drain()
    assert raised.value is error


def test_retries_follow_the_clock_and_reach_the_hooks(kit_for, guard, stripe):
    seen = []
    guard.on_error(lambda event, error: seen.append(event.attempt))
    guard.on_dead(lambda event, error: seen.append("dead"))
    stripe.on("*", retry=RetryPolicy([60, 600], jitter=0))(lambda event: 1 / 0)
    kit = kit_for(guard, raise_errors=False)

    result = kit.deliver(stripe, "invoice.paid")
    assert (result.status, type(result.calls[0].error)) == (500, ZeroDivisionError)
    kit.advance(59)
    assert kit.drain().calls == []
    waits = []
    while wait := kit.advance():
        waits.append(wait)
        kit.drain()
    assert (waits, seen, kit.inbox.counts()["dead"]) == ([1, 600], [1, 2, 3, "dead"], 1)


def test_background_jobs_wait_for_drain(kit_for, guard, stripe):
    @stripe.on("*", background=True)
    def patient(event):
        if event.attempt == 1:
            raise RetryLater(after=30)

    kit = kit_for(guard)
    assert kit.deliver(stripe).json == {"status": "queued"}
    assert [call.outcome for call in kit.drain().calls] == ["deferred"]
    assert kit.advance() == 30
    assert [call.outcome for call in kit.drain().calls] == ["succeeded"]


@pytest.mark.parametrize("background", [False, True])
def test_stress_tells_a_careless_handler_from_a_careful_one(kit_for, guard, stripe, tmp_path, background):
    effects = []

    @stripe.on("*", background=background)
    async def careless(event):
        effects.append("careless")

    @stripe.on("*", background=background)
    def careful(event):
        with closing(sqlite3.connect(tmp_path / "shop.db")) as db, db:
            db.execute("BEGIN IMMEDIATE")
            if event.once(db):
                effects.append("careful")

    kit = kit_for(guard)
    result = kit.stress(stripe, "invoice.paid")
    assert effects == ["careless", "careful", "careless"]
    words = [word for reply in result.replies for word in json.loads(reply.body).values()]
    if background:
        assert sorted(words) == ["duplicate"] * 4 + ["queued"]
    else:
        assert words == ["in_progress", "in_progress", "handled", "handled", "duplicate"]
    [job, _] = kit.inbox.list()[0].jobs
    assert [attempt.outcome for attempt in job.attempts] == ["lost", "succeeded"]


def test_without_a_store_copies_really_overlap(kit_for):
    guard, together = WebhookGuard(store=None), threading.Barrier(3, timeout=10)
    arrivals = iter(range(9))

    @guard.endpoint("/hook", providers.HMAC("secret")).on("*")
    def meet(event):
        if next(arrivals) < 3:
            together.wait()

    assert kit_for(guard).stress("/hook").ran == ["meet"] * 5


def test_handlers_run_in_the_tests_own_thread_or_loop(guard, stripe):
    places = []
    stripe.on("sync")(lambda event: places.append(threading.current_thread()))
    kit = WebhookKit(guard)
    kit.deliver(stripe, "sync")

    @stripe.on("async")
    async def on_loop(event):
        places.append(asyncio.get_running_loop())

    async def test():
        results = await asyncio.gather(*(kit.adeliver(stripe, "async", id=n) for n in range(2)))
        assert [[call.event.id for call in result.calls] for result in results] == [["0"], ["1"]]
        assert places == [threading.current_thread(), *[asyncio.get_running_loop()] * 2]

    asyncio.run(test())
