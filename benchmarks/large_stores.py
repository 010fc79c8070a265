"""Stores that hold a million events: looking, working, searching and migrating."""

import multiprocessing
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

from benchmarks.backlog import counting_guard, fill, vacuum, worker_rate
from benchmarks.load import App
from benchmarks.measuring import KINDS, elapsed, memory_of, milliseconds, scaled, settings, stores, take_turns, timed
from benchmarks.results import Result, scenario
from benchmarks.tools import dashboard_of
from tests.upgrading import format_1
from webhook_guard.stores import open_store
from webhook_guard.upgrade.migration import migrate

DAY = 86_400
MILLION = 1_000_000


@scenario("search", ("SQLite", "PostgreSQL"))
def search(kind):
    """The search runs in the process that is receiving, as the dashboard's does."""

    def look(text: str) -> None:
        assert app.call("GET", f"/search?text={text}") == (200, b"0")

    count = scaled(MILLION)
    with stores(kind) as fresh:
        url = fresh()
        fill(url, count, "succeeded", age=DAY / 2)
        vacuum(url)
        with App("ours", store=url, background=True, searchable=True) as app, ThreadPoolExecutor(1) as pool:
            until = time.monotonic() + 1
            idle, before = app.waits(lambda: time.monotonic() < until), app.memory("VmHWM")
            seconds = timed(partial(look, "in_absent"), app.process.pid)
            yield Result(f"Search with no match, {kind}, {count:,} events of 1 KB", "s", seconds)
            yield Result(f"Search, {kind}: peak memory gained", "MB", app.memory("VmHWM") - before)
            searching = pool.submit(look, "Zo%C3%AB%20Smith")
            beside = app.waits(lambda: not searching.done())
            searching.result()
    for name, pick in (("median", statistics.median), ("longest", max)):
        yield Result(f"Search, {kind}: {name} acknowledgement meanwhile", "ms", pick(beside), "no search", pick(idle))


@scenario("migration", KINDS)
def migration(kind):
    count = scaled(MILLION)
    # A new process, whose peak memory is the migration's alone.
    with stores(kind) as fresh, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        url = fresh()
        format_1.load(url)
        format_1.fill(url, count)
        vacuum(url)
        pid = pool.submit(_ready).result()
        before = memory_of(pid, "VmHWM")
        seconds = timed(lambda: pool.submit(_migrate, url).result(), pid)
        yield Result(f"Migrating {count:,} events, {kind}", "s", seconds)
        yield Result(f"Migrating, {kind}: peak memory gained", "MB", memory_of(pid, "VmHWM") - before)
        assert counting_guard(url)[0].inbox.get(format_1.filled_event(count - 1)[0])


@scenario("large_stores", KINDS)
def large_stores(kind):
    count, few, jobs = scaled(MILLION), scaled(10_000), scaled(10_000)
    with stores(kind) as fresh:
        full = fresh()
        fill(full, count - 2 * few, "succeeded", 200, age=DAY / 2)
        if kind == "SQLite":
            with App("ours", store=full) as old, App("ours", store=fresh()) as new:
                rates = take_turns({app: partial(app.rate, seconds=1) for app in (old, new)})
            yield Result(f"Default settings, {count:,} stored", "/s", rates[old], "empty store", rates[new])
        fill(full, few, "succeeded", 200, age=8 * DAY)
        fill(full, few, "dead", 200)
        vacuum(full)
        yield from _looking(f"{kind}, {count:,} stored", full, few)

        fill(full, count, "pending", 200)
        small = fresh()
        fill(small, (jobs + 2000) * (settings.rounds + 1), "pending", 200)
        rates = take_turns({url: partial(worker_rate, url, jobs) for url in (full, small)})
        work = f"Worker, {kind}, {count:,} finished and {count:,} waiting"
        yield Result(work, "/s", rates[full], "a small store", rates[small])
        if kind == "SQLite":
            with App("ours", store=full, background=True, worker=True, handler="def") as app:
                app.stats()
                time.sleep(2)
                before, seconds = app.memory(), scaled(10)
                time.sleep(seconds)
                yield Result(f"Memory gained in {seconds} s at a backlog of {count:,}", "MB", app.memory() - before)


def _looking(label: str, url: str, few: int) -> Iterator[Result]:
    guard, _ = counting_guard(url)
    inbox, page = guard.inbox, dashboard_of(guard)
    for work, call in (
        ("`list()`", inbox.list),
        ("`get(id)`", partial(inbox.get, inbox.list(limit=1)[0].id)),
        ("`list(type=…)` with no match", partial(inbox.list, type="absent")),
        ("`health()`", guard.health),
        ("the dashboard's first page", page),
    ):
        yield Result(f"{label}: {work}", "ms", milliseconds(call))
    for work, call in (("replay", inbox.replay), ("prune", inbox.prune)):
        done = []
        seconds = elapsed(lambda call=call, done=done: done.append(call()))
        assert done == [few]
        yield Result(f"{label}: {work}", "/s", few / seconds)
    guard.close()


def _ready() -> int:
    return multiprocessing.current_process().pid


def _migrate(url: str) -> None:
    migrate(open_store(url))
