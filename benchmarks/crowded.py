"""Whether what an operator looks at slows down with a million events and 100,000 tenants."""

from collections.abc import Callable
from functools import partial

import httpx
from msgspec.structs import replace

from benchmarks import events
from benchmarks.backlog import post, vacuum
from benchmarks.measuring import KINDS, elapsed, scaled, stores, take_turns
from benchmarks.results import Result, scenario
from benchmarks.tools import dashboard_of
from webhook_guard import Sender, WebhookGuard, WSGIMiddleware, providers
from webhook_guard.stores import Row, Store, open_store

ROUNDS = 9
EACH_TENANT = 10
EACH_COMMIT = 5000
Views = dict[str, Callable[[], object]]


@scenario("crowded", KINDS)
def crowded(kind):
    count = scaled(1_000_000, 100)
    with stores(kind) as fresh:
        for views_of in (_guard_views, _portal_views):  # Each fills a store, and returns what to time in it.
            large, small = views_of(fresh(), count), views_of(fresh(), count // 100)
            for name in large:
                calls = {views[name]: partial(elapsed, views[name]) for views in (large, small)}
                ours, peer = (seconds * 1000 for seconds in take_turns(calls, ROUNDS).values())
                work = f"{name}, {kind}, {count:,} events of {count // EACH_TENANT:,} tenants"
                yield Result(work, "ms", ours, "a hundredth of each", peer, 0.5, limit=300)


def _guard_views(url: str, count: int) -> Views:
    store, body = open_store(url), events.bodies(1024)()
    guard = WebhookGuard(store, worker=False)
    endpoint = guard.endpoint("/shops/{shop}", providers.Stripe(events.SECRET), expect_every=86_400)
    endpoint.on("*", name="handle")(lambda event: None)
    post(guard, [events.stripe(body)], "/shops/first")
    guard.drain()
    _multiply(store, *store.named("inbox", guard.inbox.list()[0].id), count - 1)
    vacuum(url)
    assert guard.inbox.count() == count
    return {"`problems()`": guard.problems, "The dashboard's overview": dashboard_of(guard)}


def _portal_views(url: str, count: int) -> Views:
    sender = Sender("k" * 32, store := open_store(url), worker=False)
    sender.portal("/portal")
    tenant = sender.tenant("1")
    subscription = tenant.subscribe("https://example.com/hooks")
    tenant.send("invoice.paid", events.invoice(1024))
    tenant.outbox.discard(status="pending")
    _multiply(store, *store.get([tenant.outbox.list()[0].ref]), count - 1)
    vacuum(url)
    client = httpx.Client(transport=httpx.WSGITransport(WSGIMiddleware(None, sender)), base_url="https://app")
    home = client.get(tenant.portal_link("bench"), follow_redirects=True).raise_for_status()
    assert subscription.url in home.text
    assert tenant.outbox.count() > 1
    pages = {"The portal's endpoints": home.url, "The portal's deliveries": home.url.join("deliveries")}
    return {name: lambda url=url: client.get(url).raise_for_status() for name, url in pages.items()}


def _multiply(store: Store, row: Row, count: int) -> None:
    """Add ever older copies of an event or a delivery, for many tenants. To save time, they share its body."""
    bodies, tenants = {body.id: body for body in store.bodies([row.body])}, count // EACH_TENANT + 1
    for first in range(0, count, EACH_COMMIT):
        numbers = range(first, min(first + EACH_COMMIT, count))
        rows = (replace(row, key=f"{n:07}{row.key}", at=row.at - n / 100, tenant=f'"{n % tenants}"') for n in numbers)
        assert not store.write([(None, each) for each in rows], bodies)
