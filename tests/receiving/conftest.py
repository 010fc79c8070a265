import asyncio
from contextlib import ExitStack, closing
from functools import wraps

import pytest

from tests.receiving.clients import CLIENTS, SECRET
from webhook_guard import RetryPolicy, WebhookGuard, providers


@pytest.fixture(params=CLIENTS)
def protocol(request):
    return request.param


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_guard(clock, cleanup):
    """With no worker, so that jobs run when a test calls `drain`."""

    def make(store="memory://", **options):
        options = {"worker": False, "clock": clock, "retry": RetryPolicy([60, 300], jitter=0)} | options
        return cleanup.enter_context(closing(WebhookGuard(store, **options)))

    return make


@pytest.fixture
def connect(protocol, clock, cleanup):
    """A client of an app that already has its middleware."""
    return lambda app: cleanup.enter_context(closing(CLIENTS[protocol](app, clock)))


@pytest.fixture
def serve(protocol, connect):
    """A client of a guard, in front of an app that answers anything with 418 and the request's body."""
    return lambda guard: connect(CLIENTS[protocol].middleware(CLIENTS[protocol].plain_app, guard))


@pytest.fixture
def guard(make_guard):
    return make_guard()


@pytest.fixture
def client(serve, guard):
    return serve(guard)


@pytest.fixture
def stripe():
    return providers.Stripe(SECRET)


@pytest.fixture
def endpoint(guard, stripe):
    return guard.endpoint("/h", stripe)


@pytest.fixture
def seen(guard):
    """The events that reach a handler, at any endpoint."""
    events = []
    guard.on("*", name="record")(events.append)
    return events


@pytest.fixture
def alarms(guard):
    """("error" or "dead", the attempt, the exception's class) for each call of a hook."""
    calls = []
    guard.on_error(lambda event, error: calls.append(("error", event.attempt, type(error))))
    guard.on_dead(lambda event, error: calls.append(("dead", event.attempt, type(error))))
    return calls


@pytest.fixture(params=["def", "async def"])
def either(request):
    """A decorator that runs a test once with a plain function and once with an async one."""

    def make_async(function):
        @wraps(function)
        async def wrapper(*args):
            await asyncio.sleep(0)
            return function(*args)

        return wrapper

    return make_async if request.param == "async def" else lambda function: function
