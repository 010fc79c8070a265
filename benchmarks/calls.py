"""What one call costs, with no server."""

import json
import sys
import threading
from functools import partial
from pathlib import Path

import webhook_guard
from benchmarks import events
from benchmarks.backlog import counting_guard, fill, post
from benchmarks.measuring import microseconds, scaled, stores, take_turns
from benchmarks.results import Result, scenario
from webhook_guard import ASGIMiddleware, WebhookGuard, WSGIMiddleware, providers

ROUNDS = 9


@scenario("python_calls")
def python_calls():
    """Unlike a time, this count hardly varies, so it shows a cost that grows by a call or two."""
    package, count, calls = f"{Path(webhook_guard.__file__).parent}/", scaled(3000), []

    def note(frame, event, argument):
        if event == "call" and frame.f_code.co_filename.startswith(package):  # Resuming a coroutine counts too.
            calls.append(None)

    def each(work) -> float:
        calls.clear()
        sys.setprofile(note)
        work()
        sys.setprofile(None)
        return len(calls) / count

    threading.setprofile(note)
    with stores("SQLite") as fresh:
        guard, seen = counting_guard(fresh(), background=False)
        post(guard, events.about(1, 1))
        inline = each(partial(post, guard, events.about(count, 1), at_once=64))
        guard.close()
        fill(url := fresh(), count)
        guard, drained = counting_guard(url)
        job = each(guard.drain)
        guard.close()
    threading.setprofile(None)
    assert len(seen) - 1 == len(drained) == count
    yield Result("Python calls in the library for an inline event, under load", "calls", inline)
    yield Result("Python calls in the library for a job of a backlog", "calls", job)


@scenario("verify")
def verify():
    import standardwebhooks
    import stripe

    for label, size in (("1 KB", 1024), ("1 MB", 1_000_000)):
        body, headers = events.stripe(events.bodies(size)())
        _, standard_headers = events.standard(body)
        ours, header = providers.Stripe(events.SECRET), headers["Stripe-Signature"]
        assert ours.verify(body, headers)[0].type == "invoice.paid"

        def lean(body=body, header=header):
            stripe.WebhookSignature.verify_header(body.decode(), header, events.SECRET, 300)
            return json.loads(body)

        calls = {
            "ours": partial(ours.verify, body, headers),
            "Stripe SDK": partial(stripe.Webhook.construct_event, body, header, events.SECRET),
            "Stripe lean": lean,
            "standardwebhooks": partial(standardwebhooks.Webhook(events.SECRET).verify, body, standard_headers),
        }
        times = take_turns({name: microseconds(call) for name, call in calls.items()}, ROUNDS)
        for peer in list(calls)[1:]:
            yield Result(f"`verify()`, {label}", "µs", times["ours"], peer, times[peer])


@scenario("other_routes")
def other_routes():
    guard = WebhookGuard("memory://")
    for number in range(50):
        guard.endpoint(f"/api/hooks/v{number}" + "/{tenant}" * (number % 2), providers.Stripe(events.SECRET))
    guard.start()

    async def asgi(scope, receive, send):
        pass

    def wsgi(environ, start_response):
        return []

    def drive(app, scope={"type": "http", "path": "/api/orders/1234", "root_path": ""}):  # noqa: B006
        for _ in app(scope, None, None).__await__():
            pass

    environ = {"PATH_INFO": "/api/orders/1234", "SCRIPT_NAME": ""}
    for name, bare, guarded in (
        ("ASGI", partial(drive, asgi), partial(drive, ASGIMiddleware(asgi, guard))),
        ("WSGI", partial(wsgi, environ, None), partial(WSGIMiddleware(wsgi, guard), environ, None)),
    ):
        times = take_turns({"bare": microseconds(bare), "guarded": microseconds(guarded)}, ROUNDS)
        yield Result(f"Added to another route, {name}, 50 endpoints", "µs", times["guarded"] - times["bare"])
    guard.close()
