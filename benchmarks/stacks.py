"""Whole stacks that verify an event, drop a duplicate, store it, answer, and run a handler with retries.

Each function makes the app of one process. A worker of its own is a second such process, which is sent no events.
`GET /runs` gives the id and the time of each run of the handler, and `GET /stats` their number.
"""

import asyncio
import json
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import fastapi

from benchmarks.apps import lean
from benchmarks.events import SECRET
from webhook_guard import WebhookGuard, providers

RETRIES = 5
POOL = 24
runs = []


def _handle(payload: dict) -> None:
    runs.append((payload["id"], time.monotonic()))  # On Linux, all processes share this clock.


def _new_app(**options) -> fastapi.FastAPI:
    app = fastapi.FastAPI(**options)

    @app.get("/stats")
    async def stats():
        return {"handled": len(runs)}

    app.get("/runs")(lambda: fastapi.Response(json.dumps(runs)))
    return app


def _view(stack: AsyncIterator[Callable[[str, bytes], Awaitable[object]]]) -> fastapi.FastAPI:
    """Return the lean view of a stack, which starts itself and yields a function that queues a new event."""
    verify, accept = lean(), None

    @asynccontextmanager
    async def lifespan(app):
        nonlocal accept
        accept = await anext(stack)
        yield

    app = _new_app(lifespan=lifespan)

    @app.post("/hook")
    async def hook(request: fastapi.Request):
        body = await request.body()
        await accept(verify(body, request.headers)["id"], body)
        return fastapi.Response()

    return app


def ours(store, worker):
    app, guard = _new_app(), WebhookGuard(store, worker=worker)

    @guard.endpoint("/hook", providers.Stripe(SECRET), background=True).on("invoice.paid")
    async def handle(event):
        _handle(event.payload)

    guard.init_app(app)
    return app


def with_pgqueuer(store, worker, shares_commits=False):
    """pgqueuer's own `dedupe_key` is forgotten when the job ends, so the ids need a table."""
    import asyncpg
    from pgqueuer import AsyncpgDriver, DatabaseRetryEntrypointExecutor, Queries, QueueManager

    async def keep_session(connection):
        """By default the pool spends a round trip on resetting each connection that comes back."""

    async def enqueue(pool, bodies):
        async with pool.acquire() as connection, connection.transaction():
            insert = "INSERT INTO ids SELECT unnest($1::text[]) ON CONFLICT DO NOTHING RETURNING id"
            if new := [bodies[id] for (id,) in await connection.fetch(insert, list(bodies))]:
                await Queries(AsyncpgDriver(connection)).enqueue(["handle"] * len(new), new, [0] * len(new))

    async def stack():
        connection = await asyncpg.connect(store)
        manager = QueueManager(queries := Queries(AsyncpgDriver(connection)))
        if not await connection.fetchval("SELECT to_regclass('ids')"):
            await queries.install()
            await connection.execute("CREATE TABLE ids (id text PRIMARY KEY)")

        @manager.entrypoint("handle", executor_factory=DatabaseRetryEntrypointExecutor)
        async def handle(job):
            _handle(json.loads(job.payload))

        size = 1 if shares_commits else POOL
        async with (
            asyncpg.create_pool(store, min_size=size, max_size=size, reset=keep_session) as pool,
            asyncio.TaskGroup() as tasks,
        ):
            if worker:
                tasks.create_task(manager.run(batch_size=100))
            if shares_commits:
                yield _sharing(lambda bodies: enqueue(pool, bodies))
            else:
                yield lambda id, body: enqueue(pool, {id: body})

    return _view(stack())


def _sharing(write: Callable[[dict[str, bytes]], Awaitable[None]]) -> Callable[[str, bytes], Awaitable[None]]:
    """Return a function whose callers share one `write`, if they come while the one before is under way."""
    turn, bodies, commit = asyncio.Lock(), {}, None

    async def write_in_turn():
        nonlocal bodies
        async with turn:
            taken, bodies = bodies, {}
            await write(taken)

    def accept(id, body):
        nonlocal commit
        if not bodies:
            commit = asyncio.create_task(write_in_turn())
        bodies[id] = body
        return commit

    return accept


def with_huey(store, worker):
    """The ids have a file of their own, so that their writer does not wait for the consumer's lock."""
    from huey import SqliteHuey

    path = store.removeprefix("sqlite:///")
    queue = SqliteHuey(filename=path, fsync=True, results=False, timeout=60)
    handle = queue.task(name="handle", retries=RETRIES)(lambda body: _handle(json.loads(body)))

    async def stack():
        ids = sqlite3.connect(f"{path}.ids", isolation_level=None)
        ids.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
        ids.execute("CREATE TABLE IF NOT EXISTS ids (id TEXT PRIMARY KEY) WITHOUT ROWID")

        async def accept(id, body):
            if ids.execute("INSERT OR IGNORE INTO ids VALUES (?)", (id,)).rowcount:
                handle(body)

        if worker:  # More threads would only contend for the file.
            queue.create_consumer(workers=1, periodic=False, initial_delay=0.01, max_delay=0.01).start()
        yield accept

    return _view(stack())


def with_taskiq(store, worker):
    """Of taskiq's brokers for Redis, only the stream keeps a job until it has been acknowledged."""
    import redis.asyncio
    from taskiq import SimpleRetryMiddleware
    from taskiq.api import run_receiver_task
    from taskiq_redis import RedisStreamBroker

    ids = redis.asyncio.from_url(store)
    broker = RedisStreamBroker(store).with_middlewares(SimpleRetryMiddleware(default_retry_count=RETRIES))

    @broker.task("handle", retry_on_error=True)
    async def handle(text):
        _handle(json.loads(text))

    async def accept(id, body):
        if await ids.set(id, b"", nx=True, ex=7 * 86_400):
            await handle.kiq(body.decode())

    async def stack():
        await broker.startup()
        async with asyncio.TaskGroup() as tasks:
            if worker:  # Each task may take a connection, and the pool allows only 100.
                tasks.create_task(run_receiver_task(broker, validate_params=False, max_async_tasks=50))
            yield accept

    return _view(stack())
