"""What only ASGI has: lifespan, WebSockets, cancellation, and Lambda through Mangum."""

import asyncio
import json
from base64 import b64encode
from contextlib import asynccontextmanager, closing
from inspect import signature

import pytest
from fastapi import BackgroundTasks, FastAPI, Response, WebSocket
from fastapi.responses import StreamingResponse
from mangum import Mangum
from starlette.applications import Starlette
from starlette.testclient import TestClient

from tests.receiving.clients import PATIENCE, call, http_scope, stripe_body, stripe_headers
from tests.receiving.scripts import Gate, script, states
from tests.servers import wait_until
from webhook_guard import ASGIMiddleware

BODY = stripe_body()
WHOLE = {"type": "http.request", "body": BODY}


@pytest.fixture
def protocol():
    return "asgi"


@pytest.fixture
def scope(clock):
    return http_scope("/h", stripe_headers(BODY, clock()))


def guarded(guard, **options):
    app = FastAPI(**options)
    app.add_middleware(ASGIMiddleware, guard=guard)
    return app


@asynccontextmanager
async def lifespan_of(app):
    """Yields the list of what the app has sent, once it has answered the start-up."""
    inbox, sent, answered = asyncio.Queue(), [], asyncio.Event()

    async def send(message):
        sent.append(message["type"].removeprefix("lifespan."))
        answered.set()

    inbox.put_nowait({"type": "lifespan.startup"})
    task = asyncio.create_task(app({"type": "lifespan", "state": {}}, inbox.get, send))
    await answered.wait()
    yield sent
    inbox.put_nowait({"type": "lifespan.shutdown"})
    await task


def test_handlers_have_the_lifespan_state_until_they_are_done(make_guard, stripe, clock):
    guard, log, closing_down = make_guard(worker=True), [], asyncio.Event()
    endpoint = guard.endpoint("/h", stripe)
    endpoint.on("*")(lambda event: log.append(f"inline {event.state['pool']}"))

    @endpoint.on("*", background=True)
    async def slow(event):
        log.append("begun")
        await closing_down.wait()
        log.append(f"background {event.state['pool']}")

    @asynccontextmanager
    async def lifespan(app):
        yield {"pool": "open"}
        log.append("closed")

    app = guarded(guard, lifespan=lifespan)

    async def server(scope, receive, send):
        async def watched():
            message = await receive()
            if message["type"] == "lifespan.shutdown":
                closing_down.set()
            return message

        await app(scope, watched, send)

    with TestClient(server) as client:
        client.post("/h", content=BODY, headers=stripe_headers(BODY, clock()))
        wait_until(lambda: "begun" in log)
    assert (sorted(log[:2]), log[2:]) == (["begun", "inline open"], ["background open", "closed"])
    assert states(guard) == ["succeeded"] * 2


async def raises(scope, receive, send):
    raise ValueError("only HTTP here")


async def returns(scope, receive, send):
    pass


@pytest.mark.parametrize("app", [FastAPI(), raises, returns], ids=["fastapi", "raises", "returns"])
def test_start_up_resumes_the_backlog_whether_or_not_the_app_has_a_lifespan(make_guard, serve, stripe, tmp_path, app):
    before, after = (make_guard(f"sqlite:///{tmp_path}/store.db", worker=worker) for worker in (False, True))
    *_, handler = (script(guard.endpoint("/h", stripe, background=True)) for guard in (before, after))
    client = serve(before)

    async def live():
        async with lifespan_of(ASGIMiddleware(app, after)) as sent:
            await asyncio.to_thread(wait_until, lambda: handler.events)
        return sent

    for id in "ab":  # Some hosts start and stop an app again and again.
        handler.events.clear()
        client.deliver(id)
        assert client.run(live()) == ["startup.complete", "shutdown.complete"]
        assert states(after, id) == ["succeeded"]


def test_an_app_that_fails_to_start_says_so_and_runs_no_job(make_guard, serve, stripe, tmp_path):
    before, after = (make_guard(f"sqlite:///{tmp_path}/store.db", worker=worker) for worker in (False, True))
    for guard in (before, after):
        script(guard.endpoint("/h", stripe, background=True))
    client = serve(before)
    client.deliver()

    async def live():
        with pytest.raises(ZeroDivisionError):
            async with lifespan_of(guarded(after, lifespan=lambda app: 1 / 0)) as sent:
                pass
        await after.astop()
        return sent

    assert (client.run(live()), states(after)) == (["startup.failed"], ["pending"])


def test_a_mounted_app_gets_no_lifespan_and_starts_its_worker_all_the_same(make_guard, stripe, clock):
    @asynccontextmanager
    async def lifespan(app):
        yield {"pool": "open"}

    guard, outer = make_guard(worker=True), FastAPI(lifespan=lifespan)
    handler = script(guard.endpoint("/h", stripe, background=True))
    outer.mount("/shop", guarded(guard))

    @outer.middleware("http")
    async def log_in(request, call_next):
        request.state.user = "the first visitor"
        return await call_next(request)

    with TestClient(outer) as client:
        assert client.post("/h").status_code == 404
        assert client.post("/shop/h", content=BODY, headers=stripe_headers(BODY, clock())).status_code == 200
        wait_until(lambda: states(guard) == ["succeeded"])
    assert handler.events[0].state == {"pool": "open"}


@pytest.mark.parametrize(("path", "root"), [("/api/h", "/api"), ("/h", "/api"), ("/hooks", "/h")])
def test_root_path_is_stripped_only_where_the_server_left_it_in(guard, client, stripe, scope, path, root):
    guard.endpoint(path.removeprefix("/api"), stripe)
    assert client.run(call(client.app, scope | {"path": path, "root_path": root}, [WHOLE])).said == (200, "unhandled")


def test_a_websocket_at_an_endpoints_path_is_the_apps(guard, endpoint):
    app = guarded(guard)

    @app.websocket("/h")
    async def echo(socket: WebSocket):
        await socket.accept()
        await socket.send_text(await socket.receive_text())

    with TestClient(app).websocket_connect("/h") as socket:
        socket.send_text("hello")
        assert socket.receive_text() == "hello"


def test_another_routes_stream_is_not_buffered(guard, endpoint, client):
    app, log = guarded(guard), []

    async def parts():
        for part in "ab":
            log.append(f"made {part}")
            yield part

    async def send(message):
        log.extend(message.get("body", b"").decode())

    app.post("/feed")(lambda: StreamingResponse(parts()))
    client.run(app(http_scope("/feed", {}), asyncio.Future, send))
    assert log == ["made a", "a", "made b", "b"]


def test_a_stalled_body(guard, client, stripe, scope, seen):
    guard.endpoint("/h", stripe, body_timeout=0.01)
    assert client.run(call(client.app, scope, [WHOLE | {"more_body": True}])).said == (408, "body_timeout")
    assert seen == guard.inbox.list() == []


def test_a_refusal_waits_only_so_long_for_the_rest_of_an_upload(endpoint, client):
    scope = http_scope("/h", {"Content-Length": "1000000"})
    assert client.run(call(client.app, scope, [])).said == (401, "missing_signature")


@pytest.mark.skipif("max_body_size" not in signature(Starlette).parameters, reason="this Starlette has no body limit")
def test_the_frameworks_own_limit_and_middleware_still_apply(guard, endpoint, connect, seen):
    app = guarded(guard, max_body_size=len(BODY))

    @app.middleware("http")
    async def stamp(request, call_next):
        response = await call_next(request)
        response.headers["x-stamp"] = "yes"
        return response

    client = connect(app)
    response = client.post([BODY[:5], BODY[5:]])
    assert (response.said, response.headers["x-stamp"]) == ((200, "handled"), "yes")
    assert client.post([BODY, b" "], length=None).status == 413
    assert len(seen) == 1


def cancel_during(gate, client, scope):
    """As gunicorn does when the sender hangs up. The gate is still shut afterwards."""

    async def cancel():
        request = asyncio.create_task(call(client.app, scope, [WHOLE]))
        await asyncio.to_thread(gate.wait_for_a_caller)
        request.cancel()
        await asyncio.wait([request])

    client.run(cancel())


@pytest.mark.parametrize("forward", [False, True])
def test_a_cancelled_request_keeps_its_lease_while_its_thread_runs(guard, connect, stripe, scope, forward):
    endpoint, app, gate = guard.endpoint("/h", stripe, forward=forward), guarded(guard), Gate()
    app.post("/h")(lambda: gate(None))
    if not forward:
        endpoint.on("*")(gate)
    client = connect(app)
    cancel_during(gate, client, scope)
    assert client.deliver().said == (503, "in_progress")
    gate.open()
    wait_until(lambda: states(guard) == ["succeeded"])
    assert (client.deliver().status, len(gate.events)) == (200, 1)


def test_a_request_that_is_cancelled_between_two_handlers_gives_the_second_back(guard, endpoint, client, scope):
    ran = []

    @endpoint.on("*")
    async def first(event):
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)

    endpoint.on("*", name="second")(ran.append)

    async def request():
        await asyncio.wait([asyncio.create_task(call(client.app, scope, [WHOLE]))])

    client.run(request())
    wait_until(lambda: states(guard) == ["succeeded", "pending"])
    assert guard.drain() == len(ran) == 1


def test_work_that_a_cancellation_rolled_back_is_done_again(guard, endpoint, client, scope):
    gate, committed = script(endpoint, cls=Gate), []

    @guard.around
    async def transaction(event):
        yield
        committed.append(event.attempt)

    cancel_during(gate, client, scope)
    assert client.deliver().said == (503, "in_progress")
    gate.open()
    wait_until(lambda: states(guard) != ["running"])
    assert (guard.drain(), committed) == (1, [2])


def test_a_views_background_task_does_not_delay_its_answer(guard, connect, stripe, scope):
    guard.endpoint("/h", stripe, forward=True)
    app, gate, sent = guarded(guard), Gate(), []

    @app.post("/h")
    def view(tasks: BackgroundTasks, response: Response):
        response.set_cookie("a")
        response.set_cookie("b")
        tasks.add_task(gate, None)

    async def receive():
        return WHOLE

    async def send(message):
        sent.append(message)

    client = connect(app)
    request = client.meanwhile(client.run, app(scope, receive, send))
    wait_until(lambda: len(sent) == 2)
    assert (sent[0]["status"], [name for name, _ in sent[0]["headers"]].count(b"set-cookie")) == (200, 2)
    gate.open()
    request.result(PATIENCE)
    assert len(gate.events) == 1


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_api_gateways_base64_body_through_mangum(make_guard, stripe, clock, cleanup, version):
    asyncio.set_event_loop(cleanup.enter_context(closing(asyncio.new_event_loop())))
    cleanup.callback(asyncio.set_event_loop, None)
    guard, body = make_guard(worker=True), '{"id": "evt_1", "name": "Zoë"}\r\n'.encode()
    handler = script(guard.endpoint("/h", stripe))
    request = {"version": version, "headers": stripe_headers(body, clock())}
    request |= {"body": b64encode(body).decode(), "isBase64Encoded": True}
    if version == "1.0":
        request |= {"resource": "/{proxy+}", "path": "/h", "httpMethod": "POST", "requestContext": {}}
    else:
        request["requestContext"] = {"http": {"method": "POST", "path": "/h", "sourceIp": "127.0.0.1"}}
    function = Mangum(guarded(guard))
    answers = [json.loads(function(request, None)["body"]) for _ in range(2)]
    assert answers == [{"status": "handled"}, {"status": "duplicate"}]
    assert [event.body for event in handler.events] == [body]
