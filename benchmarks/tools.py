"""The test kit, the command and the dashboard."""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx

from benchmarks import events
from benchmarks.backlog import counting_guard, fill
from benchmarks.measuring import elapsed, microseconds, milliseconds, scaled, stores, take_turns, timed
from benchmarks.results import Result, scenario
from webhook_guard import WebhookGuard, WSGIMiddleware, providers
from webhook_guard.testing import WebhookKit

ROUNDS = 9
PASSWORD = "only the benchmarks use this"
COMMAND = Path(sys.executable).with_name("webhook-guard")


def dashboard_of(guard: WebhookGuard) -> Callable[..., object]:
    """Give a guard a dashboard, and return a function that gets a page of it."""
    guard.dashboard("/_webhooks", password=PASSWORD)
    client = httpx.Client(transport=httpx.WSGITransport(WSGIMiddleware(None, guard)), auth=("", PASSWORD))
    return lambda path="": client.get(f"http://app/_webhooks{path}").raise_for_status()


@scenario("kit")
def kit():
    logging.getLogger("webhook_guard").setLevel(logging.ERROR)
    guard, payload = WebhookGuard("memory://"), {"data": events.invoice(1024)["data"]}
    endpoint = guard.endpoint("/hook", providers.Stripe(events.SECRET))
    endpoint.on("*", name="handle")(lambda event: None)
    ordered = WebhookGuard("memory://")
    ordered.endpoint("/hook", providers.Stripe(events.SECRET)).on("*", name="handle", latest=True)(lambda event: None)
    four = [("invoice.updated", payload)] * 4

    def deliver(kit: WebhookKit) -> None:
        assert kit.deliver(endpoint, "invoice.paid", payload).status == 200

    calls = {
        "a new kit and its first delivery": lambda: deliver(WebhookKit(guard)),
        "each further delivery": partial(deliver, WebhookKit(guard)),
        "`stress()`": partial(WebhookKit(guard).stress, endpoint, "invoice.paid", payload),
        "`every_order()` of four events, with `latest`": lambda: list(WebhookKit(ordered).every_order("/hook", four)),
    }
    for work, time in take_turns({work: microseconds(call) for work, call in calls.items()}, 5).items():
        yield Result(f"Test kit: {work}", "ms", time / 1000)


@scenario("start_up")
def start_up():
    work = "from webhook_guard import providers; providers.Stripe('secret')"
    probe = f"import time; t = time.perf_counter(); {work}; print(time.perf_counter() - t)"
    with _compiled() as run:
        command = partial(run, [COMMAND, "--help"])
        times = take_turns(
            {"import": lambda: float(run([sys.executable, "-c", probe])), "help": partial(elapsed, command)}, ROUNDS
        )
    yield Result("`import webhook_guard`, then one preset", "ms", times["import"] * 1000)
    yield Result("`webhook-guard --help`", "ms", times["help"] * 1000)


@scenario("operating")
def operating():
    count = scaled(20_000)
    with stores("SQLite") as fresh:
        url = fresh()
        fill(url, count, "dead")
        guard, _ = counting_guard(url)
        guard.on("*", name="added")(lambda event: None)
        inbox = guard.inbox
        for work, call in (
            ("`backfill()`", partial(inbox.backfill, "added")),
            ("`discard()`", inbox.discard),
            ("`erase(search=…)`", partial(inbox.erase, search="in_1")),
        ):
            done = []
            seconds = timed(lambda call=call, done=done: done.append(call()))
            assert done == [count]
            yield Result(f"{work} of {count:,} events", "/s", count / seconds)


@scenario("command")
def command():
    count = scaled(20_000)
    with _filled_store(count) as (url, id), _compiled() as run:
        for work, arguments in (
            ("events list", ["events", "list"]),
            ("events list --search", ["events", "list", "--search", "in_absent"]),
            ("events show", ["events", "show", id]),
            ("events erase --dry-run", ["events", "erase", "--type", "invoice.paid", "--dry-run"]),
            ("health", ["health"]),
        ):
            call = partial(run, [COMMAND, *arguments, "--store", url], stderr=subprocess.STDOUT)
            yield Result(f"`webhook-guard {work}`, {count:,} stored", "ms", milliseconds(call))


@scenario("dashboard")
def dashboard():
    count = scaled(20_000)
    with _filled_store(count) as (url, _):
        page = dashboard_of(counting_guard(url)[0])
        for work, path in (("overview", ""), ("list", "/events"), ("search with no match", "/events?search=in_absent")):
            yield Result(f"The dashboard's {work}, {count:,} stored", "ms", milliseconds(partial(page, path)))


@contextmanager
def _filled_store(count: int) -> Iterator[tuple[str, str]]:
    """Give a store's URL, and the id of one of its events."""
    with stores("SQLite") as fresh:
        url = fresh()
        fill(url, count, "succeeded", age=3600)
        yield url, counting_guard(url)[0].inbox.list(limit=1)[0].id


@contextmanager
def _compiled() -> Iterator[Callable[..., bytes]]:
    """Give a function that runs a command with compiled bytecode, as an installed package has."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        yield partial(subprocess.check_output, env=environment)
