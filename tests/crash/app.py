"""The application under test: for uvicorn, gunicorn or Celery, or a standalone worker when run as a module."""

import os
import sqlite3
import threading
import time
from contextlib import closing, contextmanager

from tests.crash.audit import LIMIT
from tests.jobs.rig import endpoint_of
from webhook_guard import ASGIMiddleware, Limit, RetryPolicy, WebhookGuard, WSGIMiddleware

guard = WebhookGuard(
    retry=RetryPolicy([0.1] * 100), lease=float(os.environ["CRASH_LEASE"]), worker=os.environ["CRASH_WORKER"] == "web"
)
endpoint = endpoint_of(guard)
one_writer = threading.Lock()  # SQLite's own waiting is by sleeping.


@contextmanager
def transaction():
    with one_writer, closing(sqlite3.connect(os.environ["CRASH_EFFECTS"], timeout=60)) as db, db:
        db.execute("PRAGMA synchronous = OFF")  # Processes die here, but not the machine.
        db.execute("BEGIN IMMEDIATE")
        yield db


def apply_effect(event):
    with transaction() as db:
        db.execute("INSERT INTO runs VALUES (?, ?, ?)", (event.id, event.attempt, event.once(db)))
    time.sleep(0.005)  # Done but not recorded: the worst moment to die.


def apply_and_time(event):
    if event.payload["fails"] and event.attempt == 1:
        raise RuntimeError("this first attempt is meant to fail")
    started = time.monotonic()
    apply_effect(event)
    time.sleep(0.02)
    with transaction() as db:
        db.execute("INSERT INTO spans VALUES (?, ?, ?, ?)", (event.id, event.attempt, started, time.monotonic()))


def note(event, what):
    with transaction() as db:
        db.execute("INSERT INTO steps VALUES (?, ?, ?)", (event.id, event.attempt, what))
    return what * 1000  # Large enough that steps move to pages.


@endpoint.task
def unwanted(event):
    note(event, "unwanted")


follow_up = endpoint.task(name="follow_up")(apply_effect)


def take_steps(event):
    """Its event's effect is its task's."""
    for name in "abc":
        event.step(name, note, event, f"call {name}")
        note(event, f"past {name}")
        if name == "b" and event.payload["fails"] and event.attempt == 1:
            event.defer(unwanted)
            raise RuntimeError("this first attempt is meant to fail")
    event.defer(follow_up)


endpoint.on("inline steps", name="inline steps")(take_steps)
endpoint.on("background steps", name="background steps", background=True)(take_steps)
endpoint.on("inline", name="inline")(apply_effect)
endpoint.on("background", name="background", background=True)(apply_effect)
endpoint.on("serial", name="serial", serial="key")(apply_and_time)
endpoint.on("latest", name="latest", latest="key", version="version")(apply_and_time)
endpoint.on("limited", name="limited", limit=Limit(LIMIT))(apply_and_time)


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
    guard.start()
    print("working", flush=True)
    threading.Event().wait()
