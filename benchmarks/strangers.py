"""What unsigned requests can cost a server that has every preset and 1 GB of memory."""

import gzip
import http.client
import os
import resource
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache

from benchmarks.load import App
from benchmarks.measuring import elapsed, scaled, stores
from benchmarks.results import Result, scenario
from tests import presets

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
# Each is a media type, an opening, and what is repeated after it.
SHAPES = (
    (JSON, b"[", b"{},"),
    (JSON, b"", b"["),
    (JSON, b'{"a":', b"9"),
    (JSON, b'{"a":"', b"\\u00e9"),
    (FORM, b"", b"a=1&"),
    (FORM, b"a=", b"%41"),
    ("multipart/form-data; boundary=b", b"", b'--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n'),
)


@cache
def _body(opening: bytes, piece: bytes, size: int) -> bytes:
    return opening + piece * ((size - len(opening)) // len(piece))


def _forgeries(name: str, bomb: bytes) -> list[tuple[str, bytes, dict]]:
    """Return requests that have the preset's own headers, signed with a key that the server does not have."""
    provider, suite = presets.make(name).with_throwaway_key(), presets.suite(name)
    _, headers, url = provider.sign(dict(suite.payload), type=suite.type, url=f"https://shop.test/{name}")
    path, sizes = url.removeprefix("https://shop.test"), {provider.max_unverified_size, provider.max_body_size}
    shaped = [(_body(*shape, size), {"Content-Type": media}) for media, *shape in SHAPES for size in sizes]
    return [(path, body, headers | own) for body, own in [*shaped, (bomb, {"Content-Encoding": "gzip"})]]


def _crowd(port: int) -> Counter:
    """Send every forgery, 200 at a time, and count the statuses."""
    os.nice(19)  # Real strangers do not take the server's processor.
    bomb = gzip.compress(_body(b"[", b"{},", 75_000_000))
    requests = [each for name in presets.NAMES[: scaled(len(presets.NAMES))] for each in _forgeries(name, bomb)]
    requests += [max(_forgeries("github", bomb), key=lambda each: len(each[1]))] * scaled(200)

    def status(request: tuple) -> int | None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        with closing(connection), suppress(OSError, http.client.HTTPException):  # It may be refused part-way.
            connection.request("POST", *request)
            return connection.getresponse().status
        return None

    with ThreadPoolExecutor(200) as threads:
        return Counter(threads.map(status, requests))


def _longest_waits(app: App) -> tuple[float, float]:
    """Return another route's longest wait in milliseconds: on a connection that is kept, and on new ones."""
    resource.prlimit(app.process.pid, resource.RLIMIT_DATA, (2**30, 2**30))
    kept = http.client.HTTPConnection("127.0.0.1", app.port)

    def longest(ask) -> float:
        waits = []
        while not waits or not statuses.done():
            waits.append(elapsed(ask))
            time.sleep(0.02)
        return max(waits) * 1000

    with ProcessPoolExecutor(1) as process, ThreadPoolExecutor(2) as probes, closing(kept):
        statuses = process.submit(_crowd, app.port)
        on_kept, on_new = probes.map(
            longest, [lambda: kept.request("GET", "/stats") or kept.getresponse().read(), app.stats]
        )
    assert not statuses.result()[500] and not app.stats()["handled"], (statuses.result(), app.output[-3000:])
    return on_kept, on_new


@scenario("strangers")
def strangers():
    with stores("SQLite") as fresh, App("every_preset", store=fresh()) as app, App("new_fastapi") as bare:
        ours, theirs, work = _longest_waits(app), _longest_waits(bare), "Beside 200 strangers"
        yield Result(f"{work}: longest wait of another route", "ms", ours[0])
        yield Result(f"{work}: the same on a new connection", "ms", ours[1])
        yield Result(f"{work}: the same with no guard, where they get 404", "ms", theirs[1])
        yield Result(f"{work}: peak memory", "MB", app.memory("VmHWM"))
