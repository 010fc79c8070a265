"""Requests a second through real servers."""

import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import events
from benchmarks.backlog import counting_guard, post
from benchmarks.load import App, Wrk
from benchmarks.measuring import KINDS, elapsed, scaled, settings, stores, take_turns, timed
from benchmarks.results import Result, scenario
from tests import servers

SDK, LEAN = "FastAPI + SDK", "FastAPI lean"
IN_THREAD, ON_LOOP = f"{LEAN} + INSERT in a thread", f"{LEAN} + INSERT on the loop"
FLASK_SDK, FLASK_LEAN = "Flask + SDK + INSERT", "Flask lean + INSERT"
ours = partial(App, "ours")
lean = partial(App, "fastapi_peer", verify="lean")


def race(mine: dict[str, App], peers: dict[str, App], targets: dict | None = None, **load) -> Iterator[Result]:
    """Yield our first app's rate beside each peer's, and the others' beside the fastest. `targets` are by peer."""
    with ExitStack() as stack:
        apps = {name: stack.enter_context(app) for name, app in (mine | peers).items()}
        rates = take_turns({name: partial(app.rate, **load) for name, app in apps.items()})
    (first, *others), fastest = mine, max(peers, key=rates.get)
    for peer in peers:
        yield Result(first, "/s", rates[first], peer, rates[peer], (targets or {}).get(peer))
    for work in others:
        yield Result(work, "/s", rates[work], fastest, rates[fastest])


def sqlite_peers(fresh, **options) -> dict[str, App]:
    """Return the lean view with its INSERT in each of the two places."""
    places = {IN_THREAD: "in_thread", ON_LOOP: "on_loop"}
    return {name: lean(record=record, store=fresh(), **options) for name, record in places.items()}


def flask_peers(fresh) -> dict[str, App]:
    """Return the Flask view with each of the two checks."""
    checks = {FLASK_SDK: "with_sdk", FLASK_LEAN: "lean"}
    return {name: App("flask_peer", wsgi=True, verify=verify, store=fresh()) for name, verify in checks.items()}


@scenario("default_settings.asgi")
def default_asgi():
    with stores("SQLite") as fresh:
        mine = {"Default settings, ASGI": ours(store=fresh(), worker=True)}
        mine["Default settings, ASGI, `def` handler"] = ours(store=fresh(), worker=True, handler="def")
        yield from race(mine, sqlite_peers(fresh), {ON_LOOP: 1.5})


@scenario("default_settings.wsgi")
def default_wsgi():
    with stores("SQLite") as fresh:
        mine = {"Default settings, WSGI": ours(store=fresh(), worker=True, wsgi=True, handler="def")}
        yield from race(mine, flask_peers(fresh), {FLASK_LEAN: 0.9})


@scenario("default_settings.connections", (1, 256))
def default_connections(count):
    with stores("SQLite") as fresh:
        mine = {f"Default settings, {_connections(count)}": ours(store=fresh(), worker=True)}
        yield from race(mine, {ON_LOOP: lean(record="on_loop", store=fresh())}, connections=count, seconds=1)


@scenario("default_settings.depends")
def depends():
    with stores("SQLite") as fresh:
        mine = {"Default settings, two `Depends`": ours(store=fresh(), worker=True, handler="depends")}
        yield from race(mine, sqlite_peers(fresh, has_depends=True))


@scenario("encryption")
def encryption():
    with stores("SQLite") as fresh:
        mine = {"Default settings with `encryption_key`": ours(store=fresh(), worker=True, encryption_key="k" * 32)}
        yield from race(mine, {"without it": ours(store=fresh(), worker=True)}, {"without it": 0.9})


@scenario("slow_disk", (1, 8, 64))
def slow_disk(count):
    with stores("SQLite") as fresh, tempfile.TemporaryDirectory() as folder:
        library, source = f"{folder}/slow_disk.so", Path(__file__).with_name("slow_disk.c")
        subprocess.run([servers.program("cc", "gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
        mine = {f"A 1 ms sync, {_connections(count)}": ours(store=fresh(), worker=True, preload=library)}
        targets = {ON_LOOP: {1: 0.8, 8: 2.5, 64: 5}[count]}
        for row in race(mine, sqlite_peers(fresh, preload=library), targets, connections=count, seconds=1):
            assert row.peer < 1000, "the disk was not slowed"
            yield row


@scenario("acknowledgement", KINDS)
def acknowledgement(kind):
    peer, record = {
        "SQLite": (ON_LOOP, "on_loop"),
        "PostgreSQL": (f"{LEAN} + asyncpg", "with_asyncpg"),
        "Redis": (f"{LEAN} + `SET NX`", "with_set_nx"),
    }[kind]
    with stores(kind) as fresh:
        mine = {f"Acknowledgement, {kind}": ours(store=fresh(), background=True)}
        mine[f"Acknowledgement, {kind}, worker running"] = ours(store=fresh(), background=True, worker=True)
        yield from race(mine, {peer: lean(record=record, store=fresh())}, {peer: 2})


@scenario("acknowledgement.wsgi")
def acknowledgement_wsgi():
    with stores("SQLite") as fresh:
        mine = {"Acknowledgement, SQLite, WSGI": ours(store=fresh(), background=True, wsgi=True)}
        yield from race(mine, {FLASK_LEAN: flask_peers(fresh)[FLASK_LEAN]}, seconds=1)


@scenario("acknowledgement.delay")
def delay():
    with stores("SQLite") as fresh, ours(store=fresh(), background=True, worker=True, handler="timed") as app:
        new_body = events.bodies(1024)
        for _ in range(scaled(200)):
            app.deliver(new_body())
            time.sleep(0.005)
        yield Result("From arrival to the start of a background handler", "ms", app.stats()["delay"] * 1000)


@scenario("no_store.asgi")
def no_store():
    peers = {LEAN: lean(), "Starlette + standardwebhooks": App("starlette_peer", sign=events.standard)}
    yield from race({"ASGI, no store": ours()}, peers, {LEAN: 1.4})


@scenario("no_store.others")
def no_store_others():
    mine = {
        "ASGI, no store, `def` handler": ours(handler="def"),
        "ASGI, no store, `forward=True`": ours(handler="view"),
    }
    yield from race(mine, {LEAN: lean()}, seconds=1)
    flask = App("flask_peer", wsgi=True, verify="lean")
    yield from race({"WSGI, no store": ours(wsgi=True, handler="def")}, {"Flask lean": flask}, seconds=1)
    mine = {"ASGI, no store, 1 KB form": ours(sign=events.form, scheme="form")}
    yield from race(mine, {"FastAPI + hmac": App("fastapi_form", sign=events.form)}, shape="form", seconds=1)


@scenario("forgeries")
def forgeries():
    new_body = events.bodies(1024)
    forged = [events.forged(new_body()) for _ in range(1000)]
    with stores("SQLite") as fresh, ours(store=fresh(), worker=True) as app:

        def beside_a_flood() -> float:
            with Wrk(app.port, forged, 64, settings.seconds + 30):
                return app.rate()

        def flood() -> float:
            with Wrk(app.port, forged, 64, 1) as load:
                answered, seconds, refused = load.finish()
            assert refused == answered
            return answered / seconds

        rates = take_turns({"alone": app.rate, "beside": beside_a_flood, "flood": flood})
    yield Result("Forgeries refused and logged", "/s", rates["flood"])
    work = "Genuine events beside 64 connections of forgeries"
    yield Result(work, "/s", rates["beside"], "alone", rates["alone"])


@scenario("sizes.usual")
def sizes():
    for label, size, connections in (("200 B", 200, 64), ("30 KB", 30_000, 64), ("1 MB", 1_000_000, 4)):
        with stores("SQLite") as fresh:
            mine = {f"Default settings, {label}": ours(store=fresh())}
            yield from race(mine, sqlite_peers(fresh), size=size, connections=connections, seconds=1)


@scenario("sizes.largest")
def largest():
    new_body = events.bodies(20_000_000)
    with stores("SQLite") as fresh, ours(store=fresh()) as mine, sqlite_peers(fresh)[IN_THREAD] as peer:
        times = take_turns({app: lambda app=app: elapsed(partial(app.deliver, new_body())) for app in (mine, peer)})
        yield Result("Default settings, 20 MB", "ms", times[mine] * 1000, IN_THREAD, times[peer] * 1000)
        stalls = take_turns({app: partial(_longest_stall, app, new_body) for app in (mine, peer)})
        yield Result("Longest wait of another request meanwhile", "ms", stalls[mine], IN_THREAD, stalls[peer])


@scenario("no_server", ("no_store", "inline", "background", "serial"))
def no_server(mode):
    """The middleware and the store alone, which is the steadiest figure to tune by."""
    new_body, count = events.bodies(1024), scaled(5000)
    rules = {"serial": "id"} if mode == "serial" else {}

    def cost() -> float:
        url, is_background = None if mode == "no_store" else fresh(), mode in ("background", "serial")
        guard, _ = counting_guard(url, background=is_background, **rules)
        post(guard, [events.stripe(new_body())])
        requests, started = [events.stripe(new_body()) for _ in range(count)], time.process_time()
        timed(partial(post, guard, requests, at_once=64))
        used = time.process_time() - started
        guard.close()
        return used / count * 1e6

    with stores("SQLite") as fresh:
        work = f"Processor time for a request with no server, {mode.replace('_', ' ')}"
        yield Result(work, "µs", take_turns({mode: cost})[mode])


def _connections(count: int) -> str:
    return f"{count} connection{'s' * (count > 1)}"


def _longest_stall(app: App, new_large_body) -> float:
    upload = threading.Thread(target=app.call, args=("POST", "/hook", *app.sign(new_large_body())))
    upload.start()
    return max(app.waits(upload.is_alive))
