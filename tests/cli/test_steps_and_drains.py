"""A drain's time limit, running one event again, and how steps and tasks are shown."""

import logging
import sys

import pytest
from werkzeug.test import Client

from tests.cli.support import post, write_app
from webhook_guard import WSGIMiddleware
from webhook_guard.log import logger

PASSWORD = "p" * 16
APP = f"""
time, ran = [1_800_000_000.0], []
guard = WebhookGuard("sqlite:///store.db", worker=False, concurrency=1, clock=lambda: time[0])
guard.dashboard("/_webhooks", password="{PASSWORD}")
stripe = guard.endpoint("/stripe", STRIPE)

@stripe.on("slow", background=True)
def take_a_minute(event):
    time[0] += 60

@stripe.on("paid")
def fulfil(event):
    ran.append(event.id)

@stripe.task()
def remind(event): ...

@stripe.task()
def ask_for_review(event): ...

@stripe.on("ordered")
def ship(event):
    event.step("reserve", lambda: "shelf_7")
    event.step("label", lambda: "parcel_9")
    event.defer(remind, after=3600)
    event.defer(ask_for_review, after=7200)
"""


@pytest.fixture
def shop(folder, monkeypatch):
    write_app(APP)
    sys.path.insert(0, str(folder))
    shop, level = __import__("shop"), logger.level
    monkeypatch.setattr(logger, "handlers", [logging.NullHandler()])  # Or `worker` would set up the root logger.
    yield shop
    logger.setLevel(level)
    shop.guard.close()


@pytest.mark.parametrize(("options", "left"), [([], 0), (["--timeout", "90s"], 2)])
def test_a_drain_starts_no_job_after_its_timeout(run, shop, options, left):
    for number in range(4):
        post(shop.guard, f"evt_{number}", "slow")
    run("worker", "shop:guard", "--drain", *options)
    assert shop.guard.inbox.count(status="pending") == left
    assert shop.guard.inbox.count(status="succeeded") == 4 - left


@pytest.mark.parametrize(
    ("options", "message"), [(["--timeout", "90s"], "goes with --drain"), (["--drain", "--timeout", "90"], "a unit")]
)
def test_a_timeout_needs_a_drain_and_a_unit(run, options, message):
    assert message in run("worker", "shop:guard", *options, status=2).stderr


def test_rerun_with_an_id_runs_that_event_alone(run, shop):
    for id in ("evt_1", "evt_2", "evt_3"):
        post(shop.guard, id, "paid")
    assert run("events", "rerun", "shop:guard", "fulfil", "--id", "evt_2", "--yes").stdout == "Queued 1 event.\n"
    run("worker", "shop:guard", "--drain")
    assert shop.ran == ["evt_1", "evt_2", "evt_3", "evt_2"]


def test_show_has_each_step_and_each_waiting_task(run, shop):
    post(shop.guard, "evt_1", "ordered")
    shown = run("events", "show", "shop:guard", "evt_1").stdout
    assert 'Step reserve  2027-01-15 08:00:00  "shelf_7"' in shown
    assert 'Step label  2027-01-15 08:00:00  "parcel_9"' in shown
    assert "remind: pending, next attempt at 2027-01-15 09:00:00 UTC" in shown
    assert "ask_for_review: pending, next attempt at 2027-01-15 10:00:00 UTC" in shown
    assert shown.count("A task, deferred by ship.") == 2


def test_the_dashboard_has_each_step_and_each_waiting_task(shop):
    post(shop.guard, "evt_1", "ordered")
    client, query = Client(WSGIMiddleware(None, shop.guard)), {"ref": shop.guard.inbox.get("evt_1").ref}
    page = client.get("/_webhooks/events/show", query_string=query, auth=("anyone", PASSWORD)).text
    steps = ("<b>reserve</b>", "shelf_7", "<b>label</b>", "parcel_9")
    tasks = ("remind", "09:00:00", "ask_for_review", "10:00:00")
    assert [text for text in steps + tasks if text not in page] == []
    assert page.count("A task, deferred by <code>ship</code>.") == 2
