"""Requests a second through real servers."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from benchmarks import events
from benchmarks.load import App, Wrk
from benchmarks.results import Result, elapsed, settings, stores, take_turns

SDK, LEAN = "FastAPI + SDK", "FastAPI lean"


def race(ours: dict[str, App], peers: dict[str, App], targets: dict | None = None, **load) -> Iterator[Result]:
    """`targets` maps (our row, peer) to a ratio, or to None for a figure with no target. By default: every pair."""
    with ExitStack() as stack:
        apps = {name: stack.enter_context(app) for name, app in (ours | peers).items()}
        rates = take_turns({name: partial(app.rate, **load) for name, app in apps.items()})
    for (work, peer), target in (targets or {(work, peer): None for work in ours for peer in peers}).items():
        yield Result(work, "/s", rates[work], peer, rates[peer], target)


def no_store() -> Iterator[Result]:
    plain, threaded, view = "ASGI, no store", "ASGI, no store, `def` handler", "ASGI, no store, `forward=True`"
    standard, floor = "Starlette + standardwebhooks", "middleware that does nothing"
    yield from race(
        {plain: App("ours"), threaded: App("ours", handler="def"), view: App("ours", handler="view")},
        {
            SDK: App("fastapi_peer", verify="with_sdk"),
            LEAN: App("fastapi_peer", verify="lean"),
            standard: App("starlette_peer", sign=events.standard),
            floor: App("unchecked"),
        },
        {(plain, SDK): 4.5, (plain, LEAN): 2, (plain, standard): 1.4, (plain, floor): None}
        | {(threaded, SDK): 3.5, (threaded, LEAN): None, (view, SDK): None, (view, LEAN): None},
    )
    work, peer = "WSGI, no store", "Flask + SDK"
    yield from race(
        {work: App("ours", wsgi=True, handler="def")}, {peer: App("flask_peer", wsgi=True)}, {(work, peer): 2}
    )


def default_settings() -> Iterator[Result]:
    sdk, lean = f"{SDK} + INSERT in a thread", f"{LEAN} + INSERT in a thread"
    with stores("SQLite") as fresh:

        def peers() -> dict[str, App]:
            peer = partial(App, "fastapi_peer", record="in_thread")
            return {sdk: peer(verify="with_sdk", store=fresh()), lean: peer(verify="lean", store=fresh())}

        def ours(**options) -> App:
            return App("ours", store=fresh(), worker=True, **options)

        work, threaded = "Default settings, ASGI", "Default settings, ASGI, `def` handler"
        targets = {(work, sdk): 4, (work, lean): None, (threaded, sdk): None}
        yield from race({work: ours(), threaded: ours(handler="def")}, peers(), targets)
        work = "Default settings, 1 connection"
        yield from race({work: ours()}, peers(), {(work, sdk): 1.2, (work, lean): None}, connections=1)
        yield from race({"Default settings, 256 connections": ours()}, {sdk: peers()[sdk]}, connections=256)
        flask = {"Flask + SDK + INSERT": App("flask_peer", wsgi=True, store=fresh())}
        yield from race({"Default settings, WSGI": ours(wsgi=True, handler="def")}, flask)


def acknowledgement() -> Iterator[Result]:
    lean = partial(App, "fastapi_peer", verify="lean")
    for kind, rivals in (
        ("SQLite", {"INSERT on the loop": ("on_loop", 2.5)}),
        ("PostgreSQL", {"asyncpg": ("with_asyncpg", 3)}),
        ("Redis", {"`SET NX`": ("with_set_nx", 3), "Celery `.delay`": ("with_celery", 5)}),
    ):
        with stores(kind) as fresh:
            work, busy = f"Acknowledgement, {kind}", f"Acknowledgement, {kind}, worker running"
            ours = {name: App("ours", store=fresh(), background=True, worker=name is busy) for name in (work, busy)}
            peers = {f"{LEAN} + {name}": lean(record=record, store=fresh()) for name, (record, _) in rivals.items()}
            targets = {(work, f"{LEAN} + {name}"): target for name, (_, target) in rivals.items()}
            yield from race(ours, peers, targets | {(busy, next(iter(peers))): None})
    with stores("SQLite") as fresh:
        work, peer = "Acknowledgement, SQLite, WSGI", "Flask + SDK + INSERT"
        ours = {work: App("ours", store=fresh(), background=True, wsgi=True)}
        yield from race(ours, {peer: App("flask_peer", wsgi=True, store=fresh())}, {(work, peer): 2})
        with App("ours", store=fresh(), background=True, worker=True, handler="timed") as app:
            new_body = events.bodies(1024)
            for _ in range(200):
                app.deliver(new_body())
                time.sleep(0.005)
            yield Result("From arrival to the start of a background handler", "ms", app.stats()["delay"] * 1000)


def sizes() -> Iterator[Result]:
    with stores("SQLite") as fresh:

        def contenders() -> tuple[App, dict[str, App]]:
            peer = partial(App, "fastapi_peer", record="in_thread")
            peers = {f"{SDK} + INSERT": peer(verify="with_sdk", store=fresh())}
            return App("ours", store=fresh()), peers | {f"{LEAN} + INSERT": peer(verify="lean", store=fresh())}

        for label, size, connections in (("200 B", 200, 64), ("30 KB", 30_000, 64), ("1 MB", 1_000_000, 4)):
            ours, peers = contenders()
            yield from race({f"Default settings, {label}": ours}, peers, size=size, connections=connections)

        new_body, (ours, peers) = events.bodies(20_000_000), contenders()
        peer_name, peer = peers.popitem()
        with ours, peer:
            times = take_turns({app: lambda app=app: elapsed(partial(app.deliver, new_body())) for app in (ours, peer)})
            yield Result("Default settings, 20 MB", "ms", times[ours] * 1000, peer_name, times[peer] * 1000)
            stalls = take_turns({app: partial(_longest_stall, app, new_body) for app in (ours, peer)})
            yield Result("Longest wait of another request meanwhile", "ms", stalls[ours], peer_name, stalls[peer])

    ours = {"ASGI, no store, 1 KB form": App("ours", sign=events.form, scheme="form")}
    yield from race(ours, {"FastAPI + hmac": App("fastapi_form", sign=events.form)}, shape="form")


def _longest_stall(app: App, new_large_body) -> float:
    request, new_body, waits = app.sign(new_large_body()), events.bodies(1024), [0.0]
    upload = threading.Thread(target=app.call, args=("POST", "/hook", *request))
    upload.start()
    while upload.is_alive():
        waits.append(elapsed(partial(app.deliver, new_body())))
    return max(waits) * 1000


def forgeries() -> Iterator[Result]:
    new_body = events.bodies(1024)
    with stores("SQLite") as fresh, App("ours", store=fresh(), worker=True) as app:

        def beside_a_flood() -> float:
            with Wrk(app.port, [events.forged(new_body()) for _ in range(1000)], 64, settings.seconds + 30):
                return app.rate()

        def flood() -> float:
            with Wrk(app.port, [events.forged(new_body()) for _ in range(1000)], 64) as load:
                answered, seconds, refused = load.finish()
            assert refused == answered
            return answered / seconds

        rates = take_turns({"alone": app.rate, "beside": beside_a_flood, "flood": flood})
    yield Result("Forgeries refused and logged", "/s", rates["flood"])
    yield Result("Genuine events beside 64 connections of forgeries", "/s", rates["beside"], "alone", rates["alone"])
