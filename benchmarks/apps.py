"""The apps under load: ours, and what users would write instead. Each reads the payload and counts it.

`BENCH_APP` holds the name of a function, here or as `module:name`, and its arguments, as JSON.
`GET /stats` reports the count.
"""

import asyncio
import hmac
import json
import logging
import os
import sqlite3
import statistics
import threading
import time
from pkgutil import resolve_name
from typing import Annotated

import fastapi
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from benchmarks.events import SECRET, invoice
from webhook_guard import WebhookGuard, providers, verified_event

handled = []
delays = []
OK = {"status": "ok"}


def create():
    name, options = json.loads(os.environ["BENCH_APP"])
    return (globals().get(name) or resolve_name(name))(**options)


def use(payload):
    payload["id"], payload["type"]
    handled.append(None)


def stats():
    return {"handled": len(handled), "delay": statistics.median(delays) if delays else None}


def new_fastapi():
    app = fastapi.FastAPI()
    app.get("/stats")(stats)
    return app


def new_flask():
    import flask

    app = flask.Flask(__name__)
    app.get("/stats")(stats)
    return app


async def get_settings():
    return OK


async def get_session():
    yield OK


Settings = Annotated[dict, fastapi.Depends(get_settings)]
Session = Annotated[dict, fastapi.Depends(get_session)]


def ours(
    store=None,
    wsgi=False,
    handler="async",
    background=False,
    worker=False,
    scheme="stripe",
    searchable=False,
    **settings,
):
    logging.getLogger("webhook_guard").addHandler(logging.FileHandler(os.devnull))
    guard = WebhookGuard(store, worker=worker, **settings)
    provider = providers.HMAC(SECRET) if scheme == "form" else providers.Stripe(SECRET)
    endpoint = guard.endpoint("/hook", provider, background=background, forward=handler == "view", max_body_size=2**25)
    app = new_flask() if wsgi else new_fastapi()

    def plain(event):
        use(event.payload)

    async def coroutine(event):
        use(event.payload)

    async def depends(event, settings: Settings, session: Session):
        use(event.payload)

    async def timed(event):
        use(event.payload)
        delays.append(time.time() - event.received_at.timestamp())

    async def view(request: fastapi.Request):
        use(verified_event(request).payload)
        return OK

    if handler == "view":
        app.post("/hook")(view)
    else:
        handlers = {"def": plain, "async": coroutine, "depends": depends, "timed": timed}
        endpoint.on("invoice.paid", name="handle")(handlers[handler])
    if searchable:
        app.get("/search")(lambda text: len(guard.inbox.list(search=text)))
    guard.init_app(app)
    return app


def every_preset(store):
    from tests import presets

    logging.getLogger("webhook_guard").addHandler(logging.FileHandler(os.devnull))
    app, guard = new_fastapi(), WebhookGuard(store)
    for name in presets.NAMES:  # Its key is pinned, so none is fetched.
        guard.endpoint(f"/{name}", presets.make(name).with_throwaway_key(), public_url=f"https://shop.test/{name}")
    guard.on("*", name="handle")(handled.append)
    guard.init_app(app)
    return app


def with_sdk():
    from stripe import Webhook

    return lambda body, headers: Webhook.construct_event(body, headers["stripe-signature"], SECRET)


def lean():
    from stripe import WebhookSignature

    def verify(body, headers):
        WebhookSignature.verify_header(body.decode(), headers["stripe-signature"], SECRET, 300)
        return json.loads(body)

    return verify


def sqlite_insert(url):
    lock, db = threading.Lock(), sqlite3.connect(url.removeprefix("sqlite:///"), check_same_thread=False)
    db.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE events (id TEXT PRIMARY KEY, body)"
    )

    def insert(id, body):
        with lock, db:
            db.execute("INSERT OR IGNORE INTO events VALUES (?, ?)", (id, body))

    return insert


def on_loop(url):
    insert = sqlite_insert(url)

    async def record(id, body):
        insert(id, body)

    return record


def in_thread(url):
    insert = sqlite_insert(url)
    return lambda id, body: asyncio.to_thread(insert, id, body)


def with_asyncpg(url):
    import asyncpg

    async def connect():
        pool = await asyncpg.create_pool(url)
        await pool.execute("CREATE TABLE events (id text PRIMARY KEY, body bytea)")
        return pool

    pools = []

    async def record(id, body):
        if not pools:
            pools.append(asyncio.create_task(connect()))
        await (await pools[0]).execute("INSERT INTO events VALUES ($1, $2) ON CONFLICT DO NOTHING", id, body)

    return record


def with_set_nx(url):
    import redis.asyncio

    client = redis.asyncio.from_url(url)
    return lambda id, body: client.set(id, body, nx=True)


def fastapi_peer(verify, record=None, store=None, has_depends=False):
    app, check, save = new_fastapi(), globals()[verify](), record and globals()[record](store)

    async def hook(request: fastapi.Request):
        body = await request.body()
        event = check(body, request.headers)
        if save:
            await save(event["id"], body)
        use(event)
        return OK

    async def depends(request: fastapi.Request, settings: Settings, session: Session):
        return await hook(request)

    app.post("/hook")(depends if has_depends else hook)
    return app


def fastapi_form():
    app = new_fastapi()

    @app.post("/hook")
    async def hook(request: fastapi.Request):
        expected = hmac.digest(SECRET.encode(), await request.body(), "sha256").hex()
        if not hmac.compare_digest(expected, request.headers["x-signature"]):
            raise fastapi.HTTPException(401)
        use(await request.form())
        return OK

    return app


def flask_peer(verify, store=None, wsgi=True):
    import flask

    app, check, insert = new_flask(), globals()[verify](), store and sqlite_insert(store)

    @app.post("/hook")
    def hook():
        body = flask.request.get_data()
        event = check(body, flask.request.headers)
        if insert:
            insert(event["id"], body)
        use(event)
        return OK

    return app


def starlette_peer():
    import standardwebhooks

    webhook = standardwebhooks.Webhook(SECRET)

    async def hook(request):
        use(webhook.verify(await request.body(), request.headers))
        return JSONResponse(OK)

    return Starlette(routes=[Route("/hook", hook, methods=["POST"]), Route("/stats", lambda _: JSONResponse(stats()))])


def stripe_api(count):
    """As much of Stripe's API as catch-up reads, with `count` events."""
    event = json.dumps({**invoice(1024), "api_version": "2025-01-27", "livemode": True}, separators=(",", ":"))

    async def endpoint(request):
        return JSONResponse({"enabled_events": ["*"], "api_version": None, "application": None})

    async def page(request):
        # An id ends with its place in the list, and begins at random, as the acknowledged ones do.
        first = int(request.query_params.get("starting_after", "_0").rpartition("_")[2]) + 1
        ids = (f"evt_{os.urandom(9).hex()}_{number}" for number in range(first, min(first + 100, count + 1)))
        data = ",".join(event.replace("@id@", id) for id in ids)
        return Response(f'{{"has_more":{json.dumps(first + 100 <= count)},"data":[{data}]}}')

    return Starlette(routes=[Route("/v1/webhook_endpoints/{id}", endpoint), Route("/v1/events", page)])


def receiver():
    """As little as a subscriber can do. One at /hang never answers."""

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return
        while (await receive()).get("more_body"):
            pass
        if scope["path"] == "/hang":
            await receive()
            return
        body = json.dumps(stats()).encode() if scope["path"] == "/stats" else handled.append(None) or b""
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(body))]})
        await send({"type": "http.response.body", "body": body})

    return app
