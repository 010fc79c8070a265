"""What happens as things grow: memory, batches, and the rate of writes."""

import http.client
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from benchmarks import events
from benchmarks.backlog import commits, post
from benchmarks.load import App
from benchmarks.measuring import KINDS, scaled, stores, take_turns, timed
from benchmarks.results import Result, scenario
from webhook_guard import WebhookGuard, providers
from webhook_guard.stores import open_store

LIMIT = 32  # MB, as apps.py sets it.


@scenario("memory")
def memory():
    with stores("SQLite") as fresh:
        with App("ours", store=fresh()) as app:
            app.deliver(events.bodies(1024)())
            before, chunk = app.memory("VmHWM"), b" " * 2**20
            with suppress(OSError, http.client.HTTPException):
                app.call("POST", "/hook", (chunk for _ in range(1024)), events.stripe(b"")[1])
            growth = app.memory("VmHWM") - before
            yield Result(f"Peak memory, a refused 1 GB upload, limit {LIMIT} MB", "MB", growth)

        with App("ours", store=fresh()) as app:
            app.deliver(events.bodies(1024)())
            before = app.memory("VmHWM")
            app.deliver(events.bodies(1024)() + b" " * 20 * 2**20)  # Padding, so that the parsed value is small.
            yield Result("Peak memory, an accepted 20 MB body", "MB", app.memory("VmHWM") - before)

        with App("ours", store=fresh(), worker=True) as app:
            count = scaled(100_000)
            while app.taken() < count // 4:
                app.rate()
            before, goal = app.memory(), app.taken() + count
            while app.taken() < goal:
                app.rate()
            yield Result(f"Memory gained over {count:,} more events", "MB", app.memory() - before)


@scenario("batches")
def batches():
    provider = providers.SendGrid(providers.SendGrid.algorithm.generate()[1]).with_throwaway_key()
    with stores("SQLite") as fresh:

        def milliseconds(items: int, background: bool) -> float:
            guard, seen = WebhookGuard(fresh(), worker=False), []

            @guard.endpoint("/hook", provider, background=background).on("*")
            async def handle(event) -> None:
                seen.append(event.id)

            body, headers, _ = provider.sign([{"email": "a@shop.test"}] * items, type="open", id="e")
            guard.inbox.counts()
            seconds = timed(lambda: (post(guard, [(body, headers)]), guard.drain()))
            assert len(set(seen)) == items
            return seconds * 1000

        count = scaled(10_000, 10)
        for mode in ("inline", "background"):
            times = take_turns({n: partial(milliseconds, n, mode == "background") for n in (count // 10, count)})
            yield Result(f"A batch of {count:,} items, {mode}", "ms", times[count])
            yield Result(f"… against one of {count // 10:,}, {mode}", "x", times[count] / times[count // 10])


@scenario("ceilings", KINDS)
def ceilings(kind):
    """An inline event's two writes, with no server and no handler."""

    def rate() -> float:
        def record_and_finish(commit) -> None:
            changes, bodies = commit
            assert not store.write(changes, bodies)
            assert not store.write([(row, row.changed("succeeded", row.doc)) for _, row in changes], {})

        store, count = open_store(fresh()), scaled(30_000)
        work = list(commits(count, 100, "pending", 1024, 0))
        store.open()
        with ThreadPoolExecutor(2) as pool:
            seconds = timed(lambda: list(pool.map(record_and_finish, work)))
        store.close()
        return count / seconds

    with stores(kind) as fresh:
        yield Result(f"The store alone, {kind}", "/s", take_turns({kind: rate})[kind])
