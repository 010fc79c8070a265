"""What order and fairness cost, and whether that grows with the backlog."""

import asyncio
import time
from functools import partial

from benchmarks import events
from benchmarks.backlog import counting_guard, drain_rate, post, worker_rate
from benchmarks.draining import procrastinate_rate
from benchmarks.measuring import scaled, settings, stores, take_turns
from benchmarks.results import Result, scenario
from tests.servers import wait_until
from webhook_guard import Limit, WebhookGuard, providers

KEY = "data.object.id"


@scenario("serial", ("many_keys", "one_key"))
def serial(case):
    # The peer has the shorter queue, which only helps it.
    keys, jobs, theirs, target = (1000, 6000, 2000, 7) if case == "many_keys" else (1, 1500, 400, 1.8)
    with stores("PostgreSQL") as fresh:
        mine = partial(_drained, scaled(jobs), keys, serial=KEY)
        peer = partial(procrastinate_rate, count=scaled(theirs), locks=keys)
        rates = take_turns({run: lambda run=run: run(fresh()) for run in (mine, peer)})
    work = f"`serial`, {'1,000 keys' if keys > 1 else 'one key'}, PostgreSQL"
    yield Result(work, "/s", rates[mine], "procrastinate with `lock=`", rates[peer], target)


@scenario("serial.growth", ("line", "keys"))
def growth(case):
    large = scaled(50_000 if case == "line" else 100_000, 10)
    with stores("SQLite") as fresh:
        urls = {count: fresh() for count in (large, large // 10)}
        for count, url in urls.items():
            guard, _ = counting_guard(url, serial=KEY)
            post(guard, events.about(count, 1 if case == "line" else count))
            guard.close()
        # The rounds together use about half of the smaller queue.
        jobs = large // 20 // settings.rounds
        rates = take_turns({count: partial(worker_rate, url, jobs, serial=KEY) for count, url in urls.items()})
    what = f"one key with {large:,} waiting jobs" if case == "line" else f"{large:,} keys"
    yield Result(f"`serial`, {what}", "/s", rates[large], "a tenth of the size", rates[large // 10])


@scenario("rules")
def rules():
    cases = {"`serial`": {"serial": KEY}, "`latest`": {"latest": KEY}, "a `Limit`": {"limit": Limit(4, key=KEY)}}
    with stores("SQLite") as fresh:
        # The events are of one version, so `latest` skips none of them.
        run = partial(_drained, scaled(3000), 1000)
        rates = take_turns({name: lambda rule=rule: run(fresh(), **rule) for name, rule in cases.items()})
    for name, rate in rates.items():
        yield Result(f"Worker drain, SQLite, {name} with 1,000 keys", "/s", rate)


@scenario("quiet", ("endpoint", "tenant", "key"))
def quiet(case):
    backlog, busy, started = scaled(50_000), [], []
    paths = {"endpoint": ("/a", "/b"), "tenant": ("/shops/a", "/shops/b"), "key": ("/a", "/a")}[case]
    with stores("SQLite") as fresh:
        guard = WebhookGuard(fresh(), worker=False)
        for path in ("/a", "/b", "/shops/{shop}"):
            guard.endpoint(path, providers.Stripe(events.SECRET), background=True)

        @guard.on("*", serial=KEY if case == "key" else False)
        async def handle(event) -> None:
            if event.data["id"] == "in_1":
                return started.append(time.perf_counter())
            busy.append(None)
            await asyncio.sleep(30)

        def delay() -> float:
            started.clear()
            sent = time.perf_counter()
            post(guard, [events.stripe(events.bodies(1024)())], paths[1], 1)
            return wait_until(lambda: started, "the quiet job")[0] - sent

        post(guard, events.about(backlog, 1), paths[0])
        guard.start()
        wait_until(lambda: busy, "the slow jobs")
        worst = max(time.sleep(0.2) or delay() for _ in range(5))
        guard.stop(0)
    yield Result(f"A quiet {case} beside {backlog:,} slow jobs starts within", "ms", worst * 1000)


def _drained(jobs: int, keys: int, url: str, **rules) -> float:
    guard, seen = counting_guard(url, **rules)
    post(guard, events.about(jobs, keys))
    return drain_rate(guard, seen, jobs)
