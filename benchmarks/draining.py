"""Jobs a second from a full queue, beside the usual queues. Each job parses a 1 KB event."""

import asyncio
import json
import logging
import os
import sys
import time
from collections.abc import Iterator
from functools import partial

from benchmarks import events
from benchmarks.backlog import counting_guard, fill
from benchmarks.results import Result, elapsed, stores, take_turns
from tests import servers

JOBS = 20_000


def drain() -> Iterator[Result]:
    logging.getLogger("procrastinate").setLevel(logging.ERROR)
    for kind, peers in (
        ("SQLite", {"huey": (_huey, 3)}),
        ("PostgreSQL", {"pgqueuer, batch 100": (_pgqueuer, 1.2), "procrastinate": (_procrastinate, 20)}),
        ("Redis", {"Celery, solo pool": (_celery, 6)}),
    ):
        with stores(kind) as fresh:
            contenders = {"async": _ours, "def": partial(_ours, is_async=False)}
            contenders |= {name: run for name, (run, _) in peers.items()}
            rates = take_turns({name: lambda run=run: run(fresh()) for name, run in contenders.items()})
        for peer, (_, target) in peers.items():
            yield Result(f"Worker drain, {kind}", "/s", rates["async"], peer, rates[peer], target)
        peer = next(iter(peers))
        yield Result(f"Worker drain, {kind}, `def` handler", "/s", rates["def"], peer, rates[peer])


def _bodies(count: int) -> list[bytes]:
    new_body = events.bodies(1024)
    return [new_body() for _ in range(count)]


def _ours(url: str, is_async: bool = True) -> float:
    fill(url, JOBS)
    guard, seen = counting_guard(url, is_async)
    seconds = elapsed(guard.drain)
    assert len(seen) == JOBS == guard.inbox.counts()["succeeded"]
    guard.close()
    return JOBS / seconds


def _huey(url: str, count: int = 3000) -> float:
    from huey import SqliteHuey

    queue, seen = SqliteHuey(filename=url.removeprefix("sqlite:///"), fsync=True, results=False), []
    task = queue.task(name="handle")(lambda body: seen.append(json.loads(body)["type"]))
    for body in _bodies(count):
        task(body)
    started = time.perf_counter()
    while job := queue.dequeue():  # Its consumer's loop, without the polling.
        queue.execute(job)
    assert len(seen) == count
    return count / (time.perf_counter() - started)


def _pgqueuer(url: str) -> float:
    import asyncpg
    from pgqueuer import AsyncpgDriver, Queries, QueueManager
    from pgqueuer.domain.types import QueueExecutionMode

    async def run() -> float:
        connection, seen = await asyncpg.connect(url), []
        queries = Queries(AsyncpgDriver(connection))
        await queries.install()
        await queries.enqueue(["handle"] * JOBS, _bodies(JOBS), [0] * JOBS)
        await connection.execute("ANALYZE")
        manager = QueueManager(queries)

        @manager.entrypoint("handle")
        async def handle(job) -> None:
            seen.append(json.loads(job.payload)["type"])

        started = time.perf_counter()
        await manager.run(batch_size=100, mode=QueueExecutionMode.drain)
        seconds = time.perf_counter() - started
        await connection.close()
        assert len(seen) == JOBS
        return JOBS / seconds

    return asyncio.run(run())


def _procrastinate(url: str, count: int = 1000) -> float:
    import procrastinate

    app, seen = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url)), []

    @app.task(name="handle")
    async def handle(body: str) -> None:
        seen.append(json.loads(body)["type"])

    async def run() -> float:
        async with app.open_async():
            await app.schema_manager.apply_schema_async()
            await handle.batch_defer_async(*({"body": body.decode()} for body in _bodies(count)))
            started = time.perf_counter()
            await app.run_worker_async(wait=False, concurrency=16, install_signal_handlers=False)
            assert len(seen) == count
            return count / (time.perf_counter() - started)

    return asyncio.run(run())


def _celery(url: str, count: int = 2000) -> float:
    from benchmarks.celery_app import connect

    app = connect(url)
    for body in _bodies(count):
        app.send_task("handle", [body.decode(), count])
    app.close()
    command = [sys.executable, "-m", "celery", "-A", "benchmarks.celery_app", "worker", "--pool", "solo"]
    with servers.Process(
        [*command, "--without-mingle", "--without-gossip"], env={**os.environ, "BROKER": url}
    ) as worker:
        servers.wait_until(lambda: "rate " in worker.output)
        return float(worker.output.split("rate ")[1].split()[0])
