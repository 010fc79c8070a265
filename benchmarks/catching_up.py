"""Recovering events from a vendor's API on loopback, beside acknowledging as many."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from benchmarks import events
from benchmarks.load import App
from benchmarks.measuring import elapsed, memory_of, scaled, stores, take_turns
from benchmarks.results import Result, scenario
from webhook_guard import WebhookGuard, catchup, providers


@scenario("catch_up")
def catch_up():
    def recover(count: int) -> tuple[float, float]:
        # A new process, whose peak memory is the catch-up's alone.
        spawn = multiprocessing.get_context("spawn")
        with App("stripe_api", count=count) as api, ProcessPoolExecutor(1, spawn) as pool:
            return pool.submit(_recover, fresh(), api.port, count).result()

    count = scaled(100_000, 10)
    with stores("SQLite") as fresh:
        (rate, peak), (_, small_peak) = recover(count), recover(count // 10)
        with App("ours", store=fresh(), background=True) as app:
            acknowledged = take_turns({app: app.rate})[app]
    work = f"Catch-up of {count:,} events"
    yield Result(work, "/s", rate, "our acknowledgement", acknowledged, 1)
    yield Result(f"{work}: peak memory", "MB", peak, "a tenth as many", small_peak, 0.8)


def _recover(url: str, port: int, count: int) -> tuple[float, float]:
    """Return the events a second, and the peak memory."""
    now = events.CREATED - 5
    guard = WebhookGuard(url, worker=False, clock=lambda: now)
    endpoint = guard.endpoint("/hook", providers.Stripe(events.SECRET))
    endpoint.on("*", name="handle")(lambda event: None)
    endpoint.catch_up(catchup.Stripe("sk_bench", endpoint_id="we_1", base_url=f"http://127.0.0.1:{port}"))
    guard.drain()  # A source is read from when it was first seen.
    now += 600
    seconds, peak = elapsed(guard.catch_up), memory_of(field="VmHWM")
    assert guard.inbox.count() == count
    guard.close()
    return count / seconds, peak
