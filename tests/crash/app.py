"""The application under test: for uvicorn, gunicorn or Celery, or a standalone worker when run as a module."""

import asyncio
import os
import sqlite3
import threading
import time
from contextlib import closing

from tests.jobs.rig import endpoint_of
from webhook_guard import ASGIMiddleware, RetryPolicy, WebhookGuard, WSGIMiddleware

guard = WebhookGuard(
    retry=RetryPolicy([0.1] * 100), lease=float(os.environ["CRASH_LEASE"]), worker=os.environ["CRASH_WORKER"] == "web"
)
endpoint = endpoint_of(guard)
one_writer = threading.Lock()  # SQLite's own waiting is by sleeping.


def apply_effect(event):
    with one_writer, closing(sqlite3.connect(os.environ["CRASH_EFFECTS"], timeout=60)) as db, db:
        db.execute("PRAGMA synchronous = OFF")  # Processes die here, but not the machine.
        db.execute("BEGIN IMMEDIATE")
        db.execute("INSERT INTO runs VALUES (?, ?)", (event.id, event.once(db)))
    time.sleep(0.005)  # Done but not settled: the worst moment to die.


endpoint.on("inline", name="inline")(apply_effect)
endpoint.on("background", name="background", background=True)(apply_effect)


def wsgi_pid(environ, start_response):
    start_response("200 OK", [])
    return [b"%d" % os.getpid()]


async def asgi_pid(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"%d" % os.getpid()})


wsgi, asgi = WSGIMiddleware(wsgi_pid, guard), ASGIMiddleware(asgi_pid, guard)

if os.environ["CRASH_WORKER"] == "celery":
    from celery import Celery

    from webhook_guard.integrations.celery import run_on_celery

    celery = Celery(broker=os.environ["CRASH_BROKER"])
    run_on_celery(guard, celery, sweep=0.2)

guard.inbox.counts()  # So that `gunicorn --preload` forks after the store has been used.

if __name__ == "__main__":
    print("working", flush=True)
    asyncio.run(guard.work(asyncio.Event()))
