"""Jobs a second from a full queue, beside the usual queues. Each job parses a 1 KB event."""

import asyncio
import json
import logging
import os
import sys
import time
from functools import partial

from benchmarks import events
from benchmarks.backlog import counting_guard, drain_rate, fill
from benchmarks.measuring import KINDS, scaled, stores, take_turns
from benchmarks.results import Result, scenario
from tests import servers

JOBS = 20_000


@scenario("drain", KINDS)
def drain(kind):
    peer, run, target = {
        "SQLite": ("huey", _huey, 1.8),
        "PostgreSQL": ("pgqueuer, batch 100", _pgqueuer, 1.05),
        "Redis": ("Celery, solo pool", _celery, None),
    }[kind]
    with stores(kind) as fresh:
        contenders = {"async": _ours, "def": partial(_ours, is_async=False), peer: run}
        rates = take_turns({name: lambda run=run: run(fresh()) for name, run in contenders.items()})
    yield Result(f"Worker drain, {kind}", "/s", rates["async"], peer, rates[peer], target)
    yield Result(f"Worker drain, {kind}, `def` handler", "/s", rates["def"], peer, rates[peer])


def _bodies(count: int) -> list[bytes]:
    new_body = events.bodies(1024)
    return [new_body() for _ in range(count)]


def _ours(url: str, is_async: bool = True) -> float:
    fill(url, scaled(JOBS))
    return drain_rate(*counting_guard(url, is_async), scaled(JOBS))


def _huey(url: str) -> float:
    from huey import SqliteHuey

    count = scaled(3000)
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

    count = scaled(JOBS)

    async def run() -> float:
        connection, seen = await asyncpg.connect(url), []
        queries = Queries(AsyncpgDriver(connection))
        await queries.install()
        await queries.enqueue(["handle"] * count, _bodies(count), [0] * count)
        await connection.execute("ANALYZE")
        manager = QueueManager(queries)

        @manager.entrypoint("handle")
        async def handle(job) -> None:
            seen.append(json.loads(job.payload)["type"])

        started = time.perf_counter()
        await manager.run(batch_size=100, mode=QueueExecutionMode.drain)
        seconds = time.perf_counter() - started
        await connection.close()
        assert len(seen) == count
        return count / seconds

    return asyncio.run(run())


def procrastinate_rate(url: str, count: int, locks: int) -> float:
    """Return procrastinate's jobs a second, when the jobs take `locks` locks in turn."""
    import procrastinate

    logging.getLogger("procrastinate").setLevel(logging.ERROR)
    app, seen, done = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url)), [], asyncio.Event()

    @app.task(name="handle")
    async def handle(body: str) -> None:
        seen.append(json.loads(body)["type"])
        if len(seen) == count:
            done.set()

    async def run() -> float:
        async with app.open_async():
            await app.schema_manager.apply_schema_async()
            jobs = [
                handle.configure(lock=str(n % locks)).make_new_job(body=body.decode())
                for n, body in enumerate(_bodies(count))
            ]
            await app.job_manager.batch_defer_jobs_async(jobs)
            await app.connector.execute_query_async("ANALYZE")
            # With more slots than locks it would find nothing to fetch, and sleep until its next poll.
            options = {"concurrency": min(16, locks), "fetch_job_polling_interval": 0.01}
            started = time.perf_counter()
            worker = asyncio.create_task(app.run_worker_async(install_signal_handlers=False, **options))
            await done.wait()
            seconds = time.perf_counter() - started
            worker.cancel()
            await asyncio.wait([worker])
            return count / seconds

    return asyncio.run(run())


def _celery(url: str) -> float:
    from benchmarks.celery_app import connect

    app, count = connect(url), scaled(2000)
    for body in _bodies(count):
        app.send_task("handle", [body.decode(), count])
    app.close()
    command = [sys.executable, "-m", "celery", "-A", "benchmarks.celery_app", "worker", "--pool", "solo"]
    with servers.Process(
        [*command, "--without-mingle", "--without-gossip"], env={**os.environ, "BROKER": url}
    ) as worker:
        servers.wait_until(lambda: "rate " in worker.output)
        return float(worker.output.split("rate ")[1].split()[0])
