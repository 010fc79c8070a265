"""Jobs made of steps whose results are stored, beside DBOS's workflows. A step does no work of its own."""

import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

from benchmarks import events
from benchmarks.backlog import post
from benchmarks.measuring import elapsed, scaled, stores, take_turns, timed
from benchmarks.results import Result, scenario
from webhook_guard import WebhookGuard, providers

KINDS = ("PostgreSQL", "SQLite")
THREADS = (1, 4, 8)


@scenario("steps.rate", KINDS)
def rate(kind):
    with stores(kind) as fresh, _dbos(fresh()) as dbos:
        ours = {
            "`astep`": lambda: _ours(fresh(), 3, scaled(2000), is_async=True),
            "`step`": lambda: _ours(fresh(), 3, scaled(2000)),
        }
        times = take_turns(ours | {count: partial(dbos, 3, scaled(160), count) for count in THREADS})
    best = min(map(times.get, THREADS))
    for name in ours:
        yield Result(f"Jobs of three steps, {kind}, {name}", "/s", 1 / times[name], "DBOS at its best", 1 / best, 3)


@scenario("steps.lone", KINDS)
def lone(kind):
    """What a step adds is the difference from a job that has none."""

    def ours(steps: int, jobs: int) -> float:
        return _ours(fresh(), steps, jobs, is_lone=True)

    jobs, many = scaled(100), scaled(1000)
    with stores(kind) as fresh, _dbos(fresh()) as dbos:
        cases = [(ours, 0, jobs), (dbos, 0, jobs), (ours, 3, jobs), (dbos, 3, jobs), (ours, 10, scaled(50))]
        times = take_turns({(run, steps): partial(run, steps, n) for run, steps, n in [*cases, (ours, many, 1)]})
    added = {(run, steps): (time - times[run, 0]) / steps * 1000 for (run, steps), time in times.items() if steps}
    yield Result(f"A lone step, {kind}", "ms", added[ours, 3], "DBOS", added[dbos, 3], 1)
    yield Result(f"A step in a job of {many:,}, {kind}", "ms", added[ours, many], "in a job of 10", added[ours, 10])


def _ours(url: str, steps: int, jobs: int, is_async: bool = False, is_lone: bool = False) -> float:
    """Return the seconds for each job. They include storing its event, as DBOS's include storing its input."""
    guard, results, new_body = WebhookGuard(url, worker=False), [], events.bodies(1024)

    async def echo(number):
        return number

    async def coroutine(event):
        results.append([await event.astep(f"step {number}", echo, number) for number in range(steps)])

    def plain(event):
        results.append([event.step(f"step {number}", int, number) for number in range(steps)])

    def run(requests: list[events.Signed]) -> None:
        post(guard, requests, at_once=1 if is_lone else 64)
        if not is_lone:
            guard.drain()

    endpoint = guard.endpoint("/hook", providers.Stripe(events.SECRET), background=not is_lone)
    endpoint.on("*", name="handle")(coroutine if is_async else plain)
    run([events.stripe(new_body())])
    seconds = timed(partial(run, [events.stripe(new_body()) for _ in range(jobs)]))
    guard.close()
    assert results == [list(range(steps))] * (jobs + 1)
    return seconds / jobs


@contextmanager
def _dbos(url: str) -> Iterator[Callable[..., float]]:
    """Give a function that returns the seconds for each workflow. They are called directly: a queue is slower."""
    from dbos import DBOS

    if url.startswith("sqlite"):  # DBOS would keep the rollback journal, which syncs more often for the same safety.
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database:
            database.execute("PRAGMA journal_mode=WAL")
    quiet = {"log_level": "WARNING", "enable_otlp": False}
    DBOS(config={"name": "bench", "system_database_url": url, "db_engine_kwargs": {"pool_pre_ping": False}, **quiet})
    body = events.bodies(1024)().decode()

    @DBOS.step()
    def echo(number):
        return number

    @DBOS.workflow()
    def handle(steps, body):
        return [echo(number) for number in range(steps)]

    def seconds_each(steps: int, jobs: int, threads: int = 1) -> float:
        with ThreadPoolExecutor(threads) as pool:
            results = []
            seconds = elapsed(lambda: results.extend(pool.map(handle, [steps] * jobs, [body] * jobs)))
        assert results == [list(range(steps))] * jobs
        return seconds / jobs

    DBOS.launch()
    try:
        seconds_each(3, 16, max(THREADS))
        yield seconds_each
    finally:
        DBOS.destroy()
