"""Filling a store quickly, with rows as the guard writes them."""

import time
from collections.abc import Iterator

from benchmarks import events
from webhook_guard import WebhookGuard, providers
from webhook_guard.jobs.states import BACKGROUND, Job, Record, new_row
from webhook_guard.stores import Body, Row, open_store
from webhook_guard.stores.protocol import make_key, token

_META = '[{"content-type":"application/json","host":"shop.test","user-agent":"Stripe/1.0"},{},0,"POST",""]'


def fill(url: str, count: int, state: str = "pending", size: int = 1024, age: float = 60) -> None:
    store = open_store(url)
    for rows, bodies in commits(count, 5000, state, size, age):
        store.write(rows, (), bodies)
    store.close()


def commits(count: int, each: int, state: str, size: int, age: float) -> Iterator[tuple[list[Row], dict[str, Body]]]:
    new_body, start = events.bodies(size), time.time() - age
    for first in range(0, count, each):
        rows, bodies = [], {}
        for number in range(first, min(first + each, count)):
            body, at = Body(token(), _META, new_body()), start + number * 1e-5
            job = Job("handle", BACKGROUND, state, at if state == "pending" else None)
            record = Record.new(body.data[7:35].decode(), "invoice.paid", 0, [job])
            rows.append(record.written_to(new_row(make_key(record.id, ()), "inbox", "/hook", record, at, body.id)))
            bodies[body.id] = body
        yield rows, bodies


def counting_guard(url: str, is_async: bool = True) -> tuple[WebhookGuard, list]:
    guard, seen = WebhookGuard(url, worker=False), []

    def plain(event):
        seen.append(event.payload["type"] and None)

    async def coroutine(event):
        plain(event)

    endpoint = guard.endpoint("/hook", providers.Stripe(events.SECRET), background=True)
    endpoint.on("*", name="handle")(coroutine if is_async else plain)
    return guard, seen
