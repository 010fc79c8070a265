"""Deliveries a second to a subscriber on loopback that does as little as possible."""

import asyncio
import json
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import requests

from benchmarks import events
from benchmarks.load import App
from benchmarks.measuring import elapsed, microseconds, scaled, stores, take_turns, timed
from benchmarks.results import Result, scenario
from tests.servers import wait_until
from webhook_guard import Sender

PEER = "bare `requests`, 64 threads"
ASYNC_PEER = "bare aiohttp, 64 tasks"


class Rig:
    """A subscriber's server, and senders that post to it from stores of their own."""

    def __init__(self, receiver: App, fresh: Callable[[], str]) -> None:
        self.url, self.data = f"http://127.0.0.1:{receiver.port}", events.invoice(950)
        self._receiver, self._fresh = receiver, fresh

    def received(self) -> int:
        """Return how many posts have arrived."""
        return self._receiver.stats()["handled"]

    def sender(self, subscriptions: int = 0, **settings) -> Sender:
        """Return a new sender whose subscriptions want the type "paid"."""
        sender = Sender("k" * 32, self._fresh(), worker=False, allow_http=True, allow_networks=["127.0.0.1"])
        for number in range(subscriptions):
            sender.subscribe(f"{self.url}/{number}", ["paid"], **settings)
        return sender

    def send(self, sender: Sender, count: int, type: str = "paid") -> float:
        """Send from 50 tasks, and return the messages a second."""
        unsent = iter(range(count))

        async def some() -> None:
            for _ in unsent:
                await sender.asend(type, self.data)

        async def all_of_them() -> None:
            await asyncio.gather(*(some() for _ in range(50)))

        return count / elapsed(lambda: asyncio.run(all_of_them()))

    def deliver(self, sender: Sender, count: int) -> float:
        """Make all that a sender has queued, and return the deliveries a second."""
        before, seconds = self.received(), timed(sender.drain)
        assert self.received() - before == count == sender.outbox.counts()["succeeded"]
        sender.close()
        return count / seconds

    def bare(self) -> float:
        """Return the peer's posts a second."""
        local, body, count = threading.local(), json.dumps(self.data), scaled(3000)

        def post(_: int) -> None:
            local.session = getattr(local, "session", None) or requests.Session()
            local.session.trust_env = False
            local.session.post(self.url, data=body).raise_for_status()

        with ThreadPoolExecutor(64) as pool:
            return count / elapsed(lambda: list(pool.map(post, range(count))))

    def bare_async(self) -> float:
        """Return aiohttp's posts a second."""
        import aiohttp

        body, count = json.dumps(self.data), scaled(10_000)
        unsent = iter(range(count))

        async def some(session: aiohttp.ClientSession) -> None:
            for _ in unsent:
                async with session.post(self.url, data=body, raise_for_status=True) as response:
                    await response.read()

        async def all_of_them() -> None:
            async with aiohttp.ClientSession() as session:
                await asyncio.gather(*(some(session) for _ in range(64)))

        return count / elapsed(lambda: asyncio.run(all_of_them()))


@contextmanager
def new_rig() -> Iterator[Rig]:
    """Start a subscriber's server."""
    with stores("SQLite") as fresh, App("receiver") as receiver:
        yield Rig(receiver, fresh)


@scenario("delivery.one")
def delivery():
    def ours() -> float:
        sender = rig.sender(1)
        sent.append(rig.send(sender, count))
        return rig.deliver(sender, count)

    count, sent = scaled(10_000), []
    with new_rig() as rig:
        rates = take_turns({"ours": ours, PEER: rig.bare, ASYNC_PEER: rig.bare_async})
        for peer, target in ((PEER, 3), (ASYNC_PEER, None)):
            yield Result("Durable, signed, logged delivery", "/s", rates["ours"], peer, rates[peer], target)
        yield Result("`asend()` from 50 tasks", "/s", statistics.median(sent))
        sender, few = rig.sender(1, ordered=True), scaled(1000)
        rig.send(sender, few)
        yield Result("Delivery to one `ordered` subscription", "/s", rig.deliver(sender, few))
        send = partial(rig.sender(1).send, "paid", rig.data)
        yield Result("`send()` from one thread", "/s", few / elapsed(lambda: [send() for _ in range(few)]))


@scenario("delivery.fan_out")
def fan_out():
    def ours() -> float:
        sender = rig.sender(count)
        sent.append(elapsed(lambda: [sender.send("paid", rig.data) for _ in range(10)]) * 100)
        return rig.deliver(sender, count * 10)

    count, sent = scaled(1000), []
    with new_rig() as rig:
        rates = take_turns({"ours": ours, "bare": rig.bare})
    yield Result(f"Delivery to {count:,} subscriptions", "/s", rates["ours"], PEER, rates["bare"])
    yield Result(f"`send()` to {count:,} subscriptions", "ms", statistics.median(sent))


@scenario("delivery.hang")
def hang():
    def healthy(beside_a_hang: bool) -> float:
        sender = rig.sender(99)
        if beside_a_hang:
            sender.subscribe(f"{rig.url}/hang", ["stuck"])
            rig.send(sender, backlog, "stuck")
        rig.send(sender, messages)
        goal = rig.received() + 99 * messages
        seconds = timed(lambda: (sender.start(), wait_until(lambda: rig.received() >= goal, "the deliveries")))
        sender.stop(0)
        return 99 * messages / seconds

    backlog, messages = scaled(10_000), scaled(50)
    with new_rig() as rig:
        rates = take_turns({hangs: partial(healthy, hangs) for hangs in (True, False)})
    work = f"99 subscribers beside one that hangs with a backlog of {backlog:,}"
    yield Result(work, "/s", rates[True], "without it", rates[False])


@scenario("quiet.customer")
def quiet_customer():
    def delay() -> float:
        before = rig.received()
        return elapsed(lambda: (quiet.send("paid", rig.data), wait_until(lambda: rig.received() > before, "a post")))

    backlog = scaled(50_000, 50)
    with new_rig() as rig:
        sender = rig.sender()
        busy, quiet = sender.tenant("busy"), sender.tenant("quiet")
        quiet.subscribe(f"{rig.url}/quiet")
        for _ in range(50):  # Enough to fill every slot.
            busy.subscribe(f"{rig.url}/hang")
        rig.send(busy, backlog // 50)
        sender.start()
        worst = max(time.sleep(0.5) or delay() for _ in range(5))
        sender.stop(0)
    work = f"A quiet tenant's delivery beside {backlog:,} that hang arrives within"
    yield Result(work, "ms", worst * 1000)


@scenario("tenants")
def tenants():
    def one_of(count: int):
        """Give `count` tenants four subscriptions and a message each, and one of them a log to read."""

        def join(number: int) -> None:
            tenant = sender.tenant(f"shop-{number}")
            for each in range(4):
                tenant.subscribe(f"{rig.url}/{number}/{each}")
            for _ in range(1 if number else 25):
                tenant.send("paid", rig.data)

        sender = rig.sender()
        join(0)  # Its log is the oldest, so that a scan from the newest would pass all the others.
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(join, range(1, count)))
        assert len(sender.tenant("shop-0").outbox.list()) == 100
        return sender.tenant("shop-0")

    count = scaled(5000)
    with new_rig() as rig:
        both = one_of(count), one_of(10)
        for work, call in (
            ("One tenant's log", lambda tenant: tenant.outbox.list()),
            ("One tenant's `send()`", lambda tenant: tenant.send("paid", rig.data)),
        ):
            many, few = take_turns({each: microseconds(partial(call, each), 0.1) for each in both}, 9).values()
            work += f", with {count * 4:,} subscriptions over {count:,} tenants"
            yield Result(work, "ms", many / 1000, "ten tenants", few / 1000)
