"""What happens as things grow: memory, batches, the rate of writes, and a million stored events."""

import asyncio
import http.client
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import httpx
import psycopg

from benchmarks import events
from benchmarks.backlog import commits, counting_guard, fill
from benchmarks.load import App
from benchmarks.results import Result, elapsed, settings, stores, take_turns
from webhook_guard import ASGIMiddleware, WebhookGuard, WSGIMiddleware, providers
from webhook_guard.stores import open_store

LIMIT = 32  # MB, as apps.py sets it.
DAY = 86_400


def memory() -> Iterator[Result]:
    with stores("SQLite") as fresh:
        with App("ours", store=fresh()) as app:
            app.deliver(events.bodies(1024)())
            before, chunk = app.memory("VmHWM"), b" " * 2**20
            with suppress(OSError, http.client.HTTPException):
                app.call("POST", "/hook", (chunk for _ in range(1024)), events.stripe(b"")[1])
            growth = app.memory("VmHWM") - before
            yield Result(f"Peak memory, a refused 1 GB upload, limit {LIMIT} MB", "MB", growth, target=LIMIT + 2)

        with App("ours", store=fresh()) as app:
            app.deliver(events.bodies(1024)())
            before = app.memory("VmHWM")
            app.deliver(events.bodies(1024)() + b" " * 20 * 2**20)  # Padding, so that the parsed value is small.
            yield Result("Peak memory, an accepted 20 MB body", "MB", app.memory("VmHWM") - before, target=60)

        with App("ours", store=fresh(), worker=True) as app:
            while app.taken() < 50_000:
                app.rate()
            before = app.memory()
            while app.taken() < 250_000:
                app.rate()
            yield Result("Memory gained over 200,000 more events", "MB", app.memory() - before)


def batches() -> Iterator[Result]:
    provider = providers.SendGrid(providers.SendGrid.algorithm.generate()[1]).with_throwaway_key()
    with stores("SQLite") as fresh:

        def milliseconds(items: int, background: bool) -> float:
            guard, seen = WebhookGuard(fresh(), worker=False), []

            @guard.endpoint("/hook", provider, background=background).on("*")
            async def handle(event) -> None:
                seen.append(event.id)

            async def post() -> None:
                async with httpx.AsyncClient(transport=httpx.ASGITransport(ASGIMiddleware(None, guard))) as client:
                    (await client.post("http://app/hook", content=body, headers=headers)).raise_for_status()

            body, headers, _ = provider.sign([{"email": "a@shop.test"}] * items, type="open", id="e")
            guard.inbox.counts()
            seconds = elapsed(lambda: (asyncio.run(post()), guard.drain()))
            assert len(set(seen)) == items
            return seconds * 1000

        for mode in ("inline", "background"):
            times = take_turns({n: partial(milliseconds, n, mode == "background") for n in (1000, 10_000)}, 5)
            yield Result(f"A batch of 10,000 items, {mode}", "ms", times[10_000])
            yield Result("… against one of 1,000", "x", times[10_000] / times[1000], target=12)


def ceilings() -> Iterator[Result]:
    """An inline event's two writes, with no server and no handler."""

    def rate(fresh, count: int = 30_000) -> float:
        def record_and_settle(commit) -> None:
            rows, bodies = commit
            assert not store.write(rows, (), bodies)
            assert not store.write((), [(row.changed("succeeded", None, row.doc), row.version) for row in rows], {})

        store, work = open_store(fresh()), list(commits(count, 100, "pending", 1024, 0))
        store.open()
        with ThreadPoolExecutor(2) as pool:
            seconds = elapsed(lambda: list(pool.map(record_and_settle, work)))
        store.close()
        return count / seconds

    for kind in ("SQLite", "PostgreSQL", "Redis"):
        with stores(kind) as fresh:
            yield Result(f"The store alone, {kind}", "/s", take_turns({kind: partial(rate, fresh)})[kind])


def large_stores() -> Iterator[Result]:
    count = f"{settings.stored:,}"
    for kind in ("SQLite", "PostgreSQL", "Redis"):
        with stores(kind) as fresh:
            full = fresh()
            fill(full, settings.stored - 20_000, "succeeded", 200, age=DAY / 2)
            if kind == "SQLite":
                with App("ours", store=full) as old, App("ours", store=fresh()) as new:
                    rates = take_turns({old: old.rate, new: new.rate})
                yield Result(f"Default settings, {count} stored", "/s", rates[old], "empty store", rates[new], 0.75)
            fill(full, 10_000, "succeeded", 200, age=8 * DAY)
            fill(full, 10_000, "dead", 200)
            if kind == "PostgreSQL":
                with psycopg.connect(full, autocommit=True) as connection:
                    connection.execute("VACUUM ANALYZE")  # As autovacuum would have, had they come over a day.
            yield from _looking(kind, count, full)

            fill(full, settings.stored, "pending", 200)
            small = fresh()
            fill(small, 20_000 * (settings.rounds + 1), "pending", 200)
            rates = take_turns({url: partial(_claiming, url) for url in (full, small)})
            work = f"Worker, {kind}, {count} finished and {count} waiting"
            yield Result(work, "/s", rates[full], "a small store", rates[small], 0.75)
            if kind == "SQLite":
                with App("ours", store=full, background=True, worker=True, handler="def") as app:
                    app.stats()
                    time.sleep(2)
                    before = app.memory()
                    time.sleep(10)
                    yield Result(f"Memory gained in 10 s at a backlog of {count}", "MB", app.memory() - before)


def _looking(kind: str, count: str, url: str) -> Iterator[Result]:
    guard, _ = counting_guard(url)
    guard.dashboard("/_webhooks", password="bench")
    client = httpx.Client(transport=httpx.WSGITransport(WSGIMiddleware(None, guard)), auth=("", "bench"))
    inbox = guard.inbox
    id = inbox.list(limit=1)[0].id
    for work, call in (
        ("`list()`", inbox.list),
        ("`get(id)`", partial(inbox.get, id)),
        ("`list(type=…)` with no match", partial(inbox.list, type="absent")),
        ("the dashboard's first page", lambda: client.get("http://app/_webhooks").raise_for_status()),
    ):
        yield Result(f"{kind}, {count} stored: {work}", "ms", take_turns({0: partial(elapsed, call)})[0] * 1000)
    for work, call in (("replay", inbox.replay), ("prune", inbox.prune)):
        started = time.perf_counter()
        assert call() == 10_000
        yield Result(f"{kind}, {count} stored: {work}", "/s", 10_000 / (time.perf_counter() - started))
    guard.close()


def _claiming(url: str, jobs: int = 15_000) -> float:
    guard, seen = counting_guard(url)
    started = time.perf_counter()
    guard.start()
    while len(seen) < jobs:
        time.sleep(0.01)
    rate = len(seen) / (time.perf_counter() - started)
    guard.close()
    return rate
