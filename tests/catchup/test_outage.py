"""Catch-up with the played vendors, from end to end."""

import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial

import httpx
import pytest
from werkzeug.exceptions import NotFound
from werkzeug.test import Client

from tests.catchup.vendors import PlayedGitHub, PlayedPaddle, PlayedStripe
from tests.jobs.rig import ROOT, Faulty, down
from tests.servers import free_port, wait_until
from webhook_guard import WebhookGuard, WSGIMiddleware, catchup, providers
from webhook_guard.stores import open_store

pytestmark = pytest.mark.slow

HOUR, SECRET = 3600, "whsec_played"


def test_three_days_down_with_kills_and_late_resends(store_url, tmp_path, clock):
    port, apps = free_port(), []

    def advance(seconds):
        clock.advance(seconds)
        (tmp_path / "next").write_text(repr(clock()))
        (tmp_path / "next").replace(tmp_path / "clock")

    def deliver(path, body, headers):
        try:
            return http.post(f"http://127.0.0.1:{port}{path}", content=body, headers=headers).status_code
        except httpx.TransportError:
            return 502

    def start():
        arguments = map(str, (tmp_path, store_url, port, stripe.url, github.url))
        apps.append(subprocess.Popen([sys.executable, "-m", "tests.catchup.outage_app", *arguments], cwd=ROOT))

    def kill(*_):
        apps[-1].kill()
        apps[-1].wait()

    def make_events(hour):
        made.extend([stripe.create()["id"], github.create()])
        subscription = {"id": f"sub_{hour % 5}", "object": "subscription", "status": "active", "quantity": hour}
        stripe.create("customer.subscription.updated", subscription)
        newest[subscription["id"]] = hour

    def rows(table):
        return sorted(database.execute(f"SELECT * FROM {table}"))

    with ExitStack() as stack:
        http = stack.enter_context(httpx.Client(trust_env=False))
        stripe = stack.enter_context(PlayedStripe(clock, deliver=partial(deliver, "/stripe"), page_size=20))
        github = stack.enter_context(PlayedGitHub(clock, deliver=partial(deliver, "/github"), page_size=20))
        database = stack.enter_context(closing(sqlite3.connect(tmp_path / "app.db", timeout=30)))
        database.executescript("CREATE TABLE effects (id); CREATE TABLE states (id PRIMARY KEY, quantity)")
        stack.callback(kill)
        made, newest = [], {}

        advance(0)
        start()
        wait_until(lambda: deliver("/stripe", b"", {}) == 401)
        advance(10)
        make_events(0)
        kill()
        for hour in range(1, 72):
            advance(HOUR)
            make_events(hour)

        for vendor, after in (stripe, 5), (github, 2):  # Each is killed while it lists.
            advance(120)
            vendor.answer_with(kill, after=after)
            start()
            wait_until(lambda: apps[-1].poll() is not None)
        advance(120)
        start()
        wait_until(lambda: deliver("/stripe", b"", {}) == 401)
        guard = stack.enter_context(closing(WebhookGuard(store_url, worker=False, clock=clock)))

        def is_done():
            counts = guard.inbox.counts()
            if counts["running"]:
                advance(1)
            return len(rows("effects")) >= len(made) and not (counts["pending"] or counts["running"])

        wait_until(is_done)
        for row in reversed(stripe.rows):
            assert stripe.send(row["event"]["id"]) == 200
        for guid in made[1::2]:
            github.redeliver(guid)
        wait_until(is_done)

        assert rows("effects") == sorted((id,) for id in made)
        assert dict(rows("states")) == newest
        assert guard.problems() == []


@pytest.fixture
def shop(clock):
    guard, seen = WebhookGuard(store := Faulty(open_store("memory://")), worker=False, clock=clock), []
    guard.on("*", name="note", background=True)(lambda event: seen.append((event.id, event.source)))
    client = Client(WSGIMiddleware(NotFound(), guard))
    with closing(guard):
        yield guard, store, seen, lambda body, headers: client.post("/hook", data=body, headers=headers).status_code


def test_paddle(shop, clock):
    guard, _, seen, deliver = shop
    with PlayedPaddle(clock, deliver=deliver) as paddle:
        source = catchup.Paddle(paddle.key, destination_id=paddle.destination_id, base_url=paddle.url)
        guard.endpoint("/hook", providers.Paddle(SECRET)).catch_up(source)
        guard.drain()
        sent, lost = paddle.create()["event_id"], paddle.create(send=False)["event_id"]
        clock.advance(HOUR)
        guard.drain()
        assert paddle.send(lost) == 200
        guard.drain()
    assert seen == [(sent, "request"), (lost, "catch-up")]


def test_a_stripe_event_in_another_version_arrives_signed(shop, clock):
    guard, _, seen, deliver = shop
    with PlayedStripe(clock, deliver=deliver, api_version="2024-06-20") as stripe:
        source = catchup.Stripe(stripe.key, endpoint_id=stripe.endpoint_id, base_url=stripe.url)
        guard.endpoint("/hook", providers.Stripe(SECRET)).catch_up(source)
        guard.drain()
        stripe.create(), stripe.create(send=False)
        clock.advance(HOUR)
        guard.drain()
    assert ([source for _, source in seen], stripe.resent) == (["request"] * 2, [seen[1][0]])


def test_a_catch_up_ends_the_problem_of_what_was_turned_away(shop, clock, monkeypatch):
    guard, store, seen, deliver = shop
    monkeypatch.setattr("webhook_guard.receiving.intake.DEADLINE", 0)
    monkeypatch.setattr(providers.GitHub, "waits_for", 0)
    with PlayedGitHub(clock, deliver=deliver) as github:
        source = catchup.GitHub(github.key, repository=github.repository, hook_id=github.hook_id, base_url=github.url)
        guard.endpoint("/hook", providers.GitHub(SECRET)).catch_up(source)
        guard.drain()
        clock.advance(1)
        store.faults |= {"write": down, "transaction": down}
        guid = github.create()
        store.faults.clear()
        assert [each.kind for each in guard.problems()] == ["turned_away"]
        clock.advance(HOUR)
        guard.drain()
    assert (seen, guard.problems()) == ([(guid, "request")], [])
