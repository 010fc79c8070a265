"""Filling a store quickly, and working through what is in it."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg
from msgspec.structs import astuple

from benchmarks import events
from benchmarks.measuring import timed
from tests.servers import wait_until
from webhook_guard import ASGIMiddleware, WebhookGuard, providers
from webhook_guard.jobs.outcomes import Ending
from webhook_guard.jobs.records import Record
from webhook_guard.jobs.states import PENDING, Job, Mode, State, Try
from webhook_guard.stores import Body, Row, open_store
from webhook_guard.stores.keys import make_key, token
from webhook_guard.stores.sql_schema import BODIES, COLUMNS, ROWS

_META = '[{"content-type":"application/json","host":"shop.test","user-agent":"Stripe/1.0"},{},0,"POST","",3]'
Commit = tuple[list[tuple[None, Row]], dict[str, Body]]


def fill(url: str, count: int, state: str = "pending", size: int = 1024, age: float = 60) -> None:
    """Add events of varied content for the endpoint /hook, as the guard would have written them."""
    store, writing = open_store(url), None
    store.open()
    write = partial(_copy, url) if url.startswith("postgresql") else store.write
    with ThreadPoolExecutor(1) as writer:  # The next rows are made while these are written.
        for changes, bodies in commits(count, 10_000, state, size, age):
            assert not (writing and writing.result())
            writing = writer.submit(write, changes, bodies)
        assert not writing.result()
    store.close()


def _copy(url: str, changes: list[tuple[None, Row]], bodies: dict[str, Body]) -> None:
    with psycopg.connect(url) as connection:
        for table, records in (
            (f"{ROWS} ({COLUMNS})", (astuple(row) for _, row in changes)),
            (f"{BODIES} (id, refs, meta, data)", ((body.id, 1, body.meta, body.data) for body in bodies.values())),
        ):
            with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for record in records:
                    copy.write_row(record)


def vacuum(url: str) -> None:
    """Do to PostgreSQL what autovacuum would have, had the events come over a day."""
    if url.startswith("postgresql"):
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")


def commits(count: int, each: int, state: str, size: int, age: float) -> Iterator[Commit]:
    """Yield the arguments of `Store.write` for `count` events, `each` at a time."""
    new_body, now, state = events.bodies(size, variants=1000), time.time(), State(state)
    log = () if state is PENDING else (Try(1, now - age, Ending.FATAL if state == "dead" else Ending.SUCCEEDED, 0.001),)
    for first in range(0, count, each):
        changes, bodies = [], {}
        for number in range(first, min(first + each, count)):
            body, at = Body(token(), _META, new_body()), now - age + number * 1e-5
            id, due = body.data[7:35].decode(), at if state is PENDING else None
            record = Record.event(make_key(id, ()), "/hook", id, "invoice.paid", at, body.id, 0)
            record.jobs = [Job("handle", Mode.BACKGROUND, state, due, None, len(log), is_reported=bool(log), log=log)]
            changes.append((None, record.to_row(now)))
            bodies[body.id] = body
        yield changes, bodies


def post(guard: WebhookGuard, requests: Iterable[events.Signed], path: str = "/hook", at_once: int = 256) -> None:
    """Give requests straight to the ASGI middleware, with no server."""
    app, unsent = ASGIMiddleware(None, guard), iter(requests)

    async def send(message: dict) -> None:
        assert 200 <= message.get("status", 200) < 300, message

    async def connection() -> None:
        for body, headers in unsent:

            async def receive(body: bytes = body) -> dict:
                return {"type": "http.request", "body": body}

            lines = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
            lines.append((b"content-length", b"%d" % len(body)))
            scope = {"type": "http", "method": "POST", "scheme": "https", "path": path, "query_string": b""}
            await app({**scope, "headers": lines}, receive, send)

    async def connections() -> None:
        await asyncio.gather(*(connection() for _ in range(at_once)))

    asyncio.run(connections())


def counting_guard(
    url: str | None, is_async: bool = True, background: bool = True, **rules
) -> tuple[WebhookGuard, list]:
    """Return a guard for /hook, and a list that grows with each call of its handler."""
    guard, seen = WebhookGuard(url, worker=False), []

    def plain(event):
        seen.append(event.payload["type"] and None)

    async def coroutine(event):
        plain(event)

    endpoint = guard.endpoint("/hook", providers.Stripe(events.SECRET), background=background)
    endpoint.on("*", name="handle", **rules)(coroutine if is_async else plain)
    return guard, seen


def drain_rate(guard: WebhookGuard, seen: list, jobs: int) -> float:
    """Return the jobs a second at which a guard empties its queue."""
    seconds = timed(guard.drain)
    assert len(seen) == jobs == guard.inbox.counts()["succeeded"]
    guard.close()
    return jobs / seconds


def worker_rate(url: str, jobs: int, **rules) -> float:
    """Return the jobs a second at which a worker runs the first `jobs` of a longer queue."""
    (guard, seen), done = counting_guard(url, **rules), []
    seconds = timed(lambda: (guard.start(), wait_until(lambda: len(seen) >= jobs, "the jobs"), done.append(len(seen))))
    guard.close()
    return done[0] / seconds
