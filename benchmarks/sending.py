"""Deliveries a second to a subscriber on loopback that does as little as possible."""

import asyncio
import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import requests

from benchmarks import events
from benchmarks.load import App
from benchmarks.results import Result, elapsed, stores, take_turns
from webhook_guard import Sender

MESSAGES = 10_000
PEER = "bare `requests`, 64 threads"


def delivery() -> Iterator[Result]:
    data = events.invoice(950)
    with stores("SQLite") as fresh, App("receiver") as receiver:
        url = f"http://127.0.0.1:{receiver.port}"

        def new_sender(subscriptions: int, **options) -> Sender:
            sender = Sender("k" * 32, fresh(), worker=False, allow_http=True, allow_networks=["127.0.0.1"], **options)
            for number in range(subscriptions):
                sender.subscribe(f"{url}/{number}", ["paid"])
            return sender

        def send_many(sender: Sender, count: int, type: str = "paid") -> float:
            async def some(count: int) -> None:
                for _ in range(count):
                    await sender.asend(type, data)

            async def all_of_them() -> None:
                await asyncio.gather(*(some(count // 50) for _ in range(50)))

            return count / elapsed(lambda: asyncio.run(all_of_them()))

        def delivered(sender: Sender, count: int) -> float:
            before = receiver.stats()["handled"]
            seconds = elapsed(sender.drain)
            assert receiver.stats()["handled"] - before == count == sender.outbox.counts()["succeeded"]
            sender.close()
            return count / seconds

        def ours() -> float:
            sender = new_sender(1)
            sent.append(send_many(sender, MESSAGES))
            return delivered(sender, MESSAGES)

        def bare(count: int = 3000) -> float:
            local, body = threading.local(), json.dumps(data)

            def post(_: int) -> None:
                local.session = getattr(local, "session", None) or requests.Session()
                local.session.trust_env = False
                local.session.post(url, data=body).raise_for_status()

            with ThreadPoolExecutor(64) as pool:
                return count / elapsed(lambda: list(pool.map(post, range(count))))

        def fan_out() -> float:
            sender = new_sender(1000)
            fanned.append(elapsed(lambda: [sender.send("paid", data) for _ in range(10)]) * 100)
            return delivered(sender, 10_000)

        def healthy(beside_a_hang: bool) -> float:
            sender = new_sender(99)
            if beside_a_hang:
                sender.subscribe(f"{url}/hang", ["stuck"])
                send_many(sender, 10_000, "stuck")
            send_many(sender, 100)
            goal, started = receiver.stats()["handled"] + 9900, time.perf_counter()
            sender.start()
            while receiver.stats()["handled"] < goal:
                time.sleep(0.02)
            seconds = time.perf_counter() - started
            sender.stop(0)
            return 9900 / seconds

        sent: list[float] = []
        fanned: list[float] = []
        rates = take_turns({"ours": ours, "bare": bare, "fan-out": fan_out})
        yield Result("Durable, signed, logged delivery", "/s", rates["ours"], PEER, rates["bare"], 2)
        yield Result("Delivery to 1,000 subscriptions", "/s", rates["fan-out"], PEER, rates["bare"])
        yield Result("`asend()` from 50 tasks", "/s", sorted(sent)[len(sent) // 2])
        yield Result("`send()` to 1,000 subscriptions", "ms", sorted(fanned)[len(fanned) // 2])
        sender = new_sender(1)
        yield Result(
            "`send()` from one thread", "/s", 1000 / elapsed(lambda: [sender.send("paid", data) for _ in range(1000)])
        )
        rates = take_turns({hang: partial(healthy, hang) for hang in (True, False)})
        work = "99 subscribers beside one that hangs with a backlog of 10,000"
        yield Result(work, "/s", rates[True], "without it", rates[False], 0.9)
