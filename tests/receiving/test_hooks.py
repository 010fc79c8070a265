import threading
from contextlib import asynccontextmanager, contextmanager

import pytest

from tests.receiving.scripts import script, states


def plain(log, name):
    @contextmanager
    def around(event):
        log.append(f"enter {name} {event.attempt}")
        try:
            yield
        except ValueError:
            log.append(f"roll back {name}")
            raise
        log.append(f"commit {name}")

    return around


def awaiting(log, name):
    @asynccontextmanager
    async def around(event):
        with plain(log, name)(event):
            yield

    return around


@pytest.mark.parametrize("kinds", [(plain, plain), (awaiting, awaiting), (awaiting, plain)])
def test_around_hooks_nest_round_each_attempt(guard, endpoint, client, clock, either, kinds):
    log = []
    for kind, name in zip(kinds, "ab", strict=True):
        guard.around(kind(log, name))

    @endpoint.on("*")
    @either
    def fail_once(event):
        log.append("run")
        if event.attempt == 1:
            raise ValueError

    assert client.deliver().status == 500
    assert log == ["enter a 1", "enter b 1", "run", "roll back b", "roll back a"]
    clock.advance(60)
    guard.drain()
    assert log[5:] == ["enter a 2", "enter b 2", "run", "commit b", "commit a"]


def test_a_plain_context_is_entered_in_the_handlers_thread(guard, endpoint, client, either):
    local = threading.local()
    guard.around(awaiting([], "outer"))

    @guard.around
    def bind(event):
        local.event = event
        yield

    endpoint.on("*")(either(lambda event: local.event))
    assert client.deliver().said == (200, "handled")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_context_that_fails_to_commit_fails_the_attempt(guard, endpoint, client, alarms, either, is_async):
    def commit(event):
        yield
        raise OSError

    async def acommit(event):
        yield
        raise OSError

    guard.around(acommit if is_async else commit)
    endpoint.on("*")(either(lambda event: None))
    assert client.deliver().said == (500, "handler_failed")
    assert (alarms, states(guard)) == ([("error", 1, OSError)], ["pending"])


def test_hooks_get_the_event_and_the_exception_and_cannot_break_anything(guard, endpoint, client, clock, either):
    error, calls = ValueError(), []
    script(endpoint, error)
    for register in (guard.on_error, guard.on_dead):
        register(either(lambda event, error: 1 / 0))
        hook = either(lambda event, error, kind=register.__name__: calls.append((kind, event.payload["id"], error)))
        assert register(hook) is hook
    assert client.deliver().said == (500, "handler_failed")
    for wait in (60, 300):
        clock.advance(wait)
        guard.drain()
    assert calls == [("on_error", "evt_1", error)] * 3 + [("on_dead", "evt_1", error)]
