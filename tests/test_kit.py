import asyncio
import json
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import fastapi
import flask
import pydantic
import pytest
from werkzeug.test import Client

from tests.presets import NAMES, key_pair, make
from webhook_guard import (
    ASGIMiddleware,
    ConfigError,
    Discard,
    Event,
    Reply,
    RetryLater,
    RetryPolicy,
    WebhookGuard,
    WSGIMiddleware,
    providers,
    verified_event,
)
from webhook_guard.testing import WebhookKit

TYPES = {
    "adyen": "CAPTURE",
    "aws_sns": "Notification",
    "discord": "command.ping",
    "dropbox": None,
    "meta": "messages",
    "paystack": "charge.success",
    "twilio": "delivered",
}
# Their vendors give nothing by which to know a duplicate.
KEYLESS = {"dropbox", "lemon_squeezy", "sentry", "supabase", "woocommerce"}


class Awaiting:
    """The kit's async methods under the plain names."""

    def __init__(self, kit):
        self.kit = kit

    def __getattr__(self, name):
        if name not in ("deliver", "resend", "stress", "drain"):
            return getattr(self.kit, name)
        return lambda *args, **options: asyncio.run(getattr(self.kit, f"a{name}")(*args, **options))


@pytest.fixture(params=["sync", "async"])
def kit_for(request):
    wrap = Awaiting if request.param == "async" else lambda kit: kit
    return lambda *args, **options: wrap(WebhookKit(*args, **options))


@pytest.fixture
def guard(tmp_path):
    return WebhookGuard(f"sqlite:///{tmp_path}/real.db", worker=False)


@pytest.fixture
def stripe(guard):
    return guard.endpoint("/stripe", providers.Stripe("whsec_real"))


def handle(event):
    pass


def endpoint_for(guard, name, key=...):
    endpoint = guard.endpoint("/hook", make(name, key), public_url="https://shop.test/v1/hook", require_https=True)
    endpoint.on("*")(handle)
    return endpoint, TYPES.get(name, "thing.created")


@pytest.mark.parametrize("name", NAMES)
def test_every_provider(kit_for, guard, name):
    (endpoint, type), kit = endpoint_for(guard, name), kit_for(guard)
    first = kit.deliver(endpoint, type, {"note": "café"})
    [call] = first.calls
    assert 200 <= first.status < 300
    assert (call.handler, call.outcome, call.event.type, call.event.provider) == (
        "handle",
        "succeeded",
        type or "",
        name,
    )

    assert kit.deliver(endpoint, type, {"note": "café"}).ran == ["handle"]
    again = ["handle"] if name in KEYLESS else []
    assert kit.resend(first).ran == again
    assert kit.deliver(endpoint, type, id="77").ran == ["handle"]
    assert kit.deliver(endpoint, type, id="77").ran == again
    kit.advance(timedelta(days=4))
    late = kit.resend(first)
    assert (late.status, late.ran) == (first.status, again)

    stressed = kit.stress(endpoint, type)
    assert stressed.status == first.status
    if name in KEYLESS:
        assert len(stressed.calls) >= 5
    else:
        assert [call.event.attempt for call in stressed.calls] == [1, 2]
        assert len({call.event.idempotency_key for call in stressed.calls}) == 1


@pytest.mark.parametrize("name", ["aws_sns", "google_pubsub", "kick", "paypal", "apple_app_store"])
def test_presets_that_have_no_key_of_the_users(guard, name):
    endpoint, type = endpoint_for(guard, name, None)
    assert WebhookKit(guard).deliver(endpoint, type).ran == ["handle"]


@pytest.mark.parametrize(
    ("name", "payload", "ids"),
    [
        ("stripe", {"id": "evt_1"}, ["evt_1"]),
        ("stripe", b'{"id": "evt_1", "type": "raw"}', ["evt_1"]),
        ("openai", {"id": "evt_1"}, ["evt_1"]),
        ("sendgrid", [{"sg_event_id": "a"}, {"sg_event_id": "b"}], ["a", "b"]),
        ("line", {"events": [{"webhookEventId": "a"}]}, ["a"]),
        ("aws_sns", {"Message": "hello", "MessageId": "a"}, ["a"]),
    ],
)
def test_a_payloads_own_ids_are_kept(guard, name, payload, ids):
    endpoint, _ = endpoint_for(guard, name)
    kit = WebhookKit(guard)
    assert [call.event.id for call in kit.deliver(endpoint, payload=payload).calls] == ids
    assert kit.deliver(endpoint, payload=payload).ran == []


def test_a_time_field_is_filled_only_where_it_is_absent(guard):
    endpoint, _ = endpoint_for(guard, "xero")
    payload = {"events": [{"resourceId": "a"}, {"eventDateUtc": "2020-01-01T00:00:00.000"}]}
    result = WebhookKit(guard, now=datetime(2030, 1, 1, tzinfo=UTC)).deliver(endpoint, "INVOICE.CREATE", payload)
    times = [call.event.payload["eventDateUtc"] for call in result.calls]
    assert times == ["2030-01-01T00:00:00.000", "2020-01-01T00:00:00.000"]
    assert payload["events"][0] == {"resourceId": "a"}


def test_an_adyen_platform_event_is_deduplicated(guard):
    (endpoint, _), kit = endpoint_for(guard, "adyen"), WebhookKit(guard)
    first = kit.deliver(endpoint, "balancePlatform.transfer.created")
    assert (first.ran, kit.resend(first).ran) == (["handle"], [])


def test_a_url_that_the_scheme_adds_to(kit_for, guard):
    endpoint_for(guard, "twilio")
    [call] = kit_for(guard).deliver("/hook?a=1%202", "com.twilio.sent", [{}]).calls
    assert call.event.type == "com.twilio.sent"


@pytest.mark.parametrize("name", ["square", "sendgrid"])
def test_tenants(kit_for, guard, name):
    async def look_up(params):
        return {"café inc": key_pair(name)[1]}[params["tenant"]]

    url = "https://shop.test/{tenant}/hook"
    endpoint = guard.endpoint("/hooks/{tenant}", make(name, look_up), public_url=url, name="tenants")
    endpoint.on("*")(handle)
    kit, params = kit_for(guard), {"tenant": "café inc"}
    results = [kit.deliver(to, params=params) for to in (endpoint, "tenants")] + [kit.deliver("/hooks/café%20inc")]
    assert [result.calls[0].event.params for result in results] == [params] * 3
    assert kit.deliver("/hooks/stranger").status == 401


def test_the_reply_and_each_handlers_outcome(kit_for, guard):
    slack = guard.endpoint("/slack", providers.Slack("secret"))

    @slack.on("/deploy")
    async def answer(event):
        return Reply(json={"text": event.payload["text"], "from": event.headers["X-Extra"], **event.state})

    @guard.on("*")
    def ignore(event):
        raise Discard("not ours")

    result = kit_for(guard, state={"db": 1}).deliver(slack, "/deploy", {"text": "live"}, headers={"X-Extra": "me"})
    assert result.json == {"text": "live", "from": "me", "db": 1}
    assert [(call.handler, call.outcome) for call in result.calls] == [("answer", "succeeded"), ("ignore", "discarded")]


class Invoice(pydantic.BaseModel):
    total: int


def test_a_model(kit_for, guard, stripe):
    @stripe.on("*")
    def typed(event: Event[Invoice]):
        pass

    kit = kit_for(guard)
    assert kit.deliver(stripe, "invoice.paid", {"total": "5"}).calls[0].event.payload == Invoice(total=5)
    with pytest.raises(Exception, match="total: Field required"):
        kit.deliver(stripe, "invoice.paid")


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("error", [KeyError("total"), pytest.fail.Exception("wrong")])
def test_a_handlers_exception_is_raised(kit_for, guard, stripe, background, error):
    @stripe.on("*", background=background)
    def broken(event):
        raise error

    kit = kit_for(guard)
    with pytest.raises(type(error)) as raised:
        kit.deliver(stripe, "invoice.paid")
        kit.drain()
    assert raised.value is error


def test_retries_follow_the_clock_and_reach_the_hooks(kit_for, guard, stripe):
    seen = []
    guard.on_error(lambda event, error: seen.append(event.attempt))
    guard.on_dead(lambda event, error: seen.append("dead"))
    stripe.on("*", retry=RetryPolicy([60, 600], jitter=0))(lambda event: 1 / 0)
    kit = kit_for(guard, raise_errors=False)

    result = kit.deliver(stripe, "invoice.paid")
    assert (result.status, type(result.calls[0].error)) == (500, ZeroDivisionError)
    kit.advance(59)
    assert kit.drain().calls == []
    waits = []
    while wait := kit.advance():
        waits.append(wait)
        kit.drain()
    assert (waits, seen, kit.inbox.counts()["dead"]) == ([1, 600], [1, 2, 3, "dead"], 1)


def test_background_jobs_wait_for_drain(kit_for, guard, stripe):
    @stripe.on("*", background=True)
    def patient(event):
        if event.attempt == 1:
            raise RetryLater(after=30)

    kit = kit_for(guard)
    assert kit.deliver(stripe).json == {"status": "queued"}
    assert [call.outcome for call in kit.drain().calls] == ["deferred"]
    assert kit.advance() == 30
    assert [call.outcome for call in kit.drain().calls] == ["succeeded"]


@pytest.mark.parametrize("background", [False, True])
def test_stress_tells_a_careless_handler_from_a_careful_one(kit_for, guard, stripe, tmp_path, background):
    effects = []

    @stripe.on("*", background=background)
    async def careless(event):
        effects.append("careless")

    @stripe.on("*", background=background)
    def careful(event):
        with closing(sqlite3.connect(tmp_path / "shop.db")) as db, db:
            db.execute("BEGIN IMMEDIATE")
            if event.once(db):
                effects.append("careful")

    kit = kit_for(guard)
    result = kit.stress(stripe, "invoice.paid")
    assert effects == ["careless", "careful", "careless"]
    words = [word for reply in result.replies for word in json.loads(reply.body).values()]
    if background:
        assert sorted(words) == ["duplicate"] * 4 + ["queued"]
    else:
        assert words == ["in_progress", "in_progress", "handled", "handled", "duplicate"]
    [job, _] = kit.inbox.list()[0].jobs
    assert [attempt.outcome for attempt in job.attempts] == ["lost", "succeeded"]


def test_without_a_store_copies_really_overlap(kit_for):
    guard, together = WebhookGuard(store=None), threading.Barrier(3, timeout=10)
    arrivals = iter(range(9))

    @guard.endpoint("/hook", providers.HMAC("secret")).on("*")
    def meet(event):
        if next(arrivals) < 3:
            together.wait()

    assert kit_for(guard).stress("/hook").ran == ["meet"] * 5


def test_handlers_run_in_the_tests_own_thread_or_loop(guard, stripe):
    places = []
    stripe.on("sync")(lambda event: places.append(threading.current_thread()))
    kit = WebhookKit(guard)
    kit.deliver(stripe, "sync")

    @stripe.on("async")
    async def on_loop(event):
        places.append(asyncio.get_running_loop())

    async def test():
        results = await asyncio.gather(*(kit.adeliver(stripe, "async", id=n) for n in range(2)))
        assert [[call.event.id for call in result.calls] for result in results] == [["0"], ["1"]]
        assert places == [threading.current_thread(), *[asyncio.get_running_loop()] * 2]

    asyncio.run(test())


def flask_app(guard, name="shop"):
    app = flask.Flask(name)
    app.testing = True
    guard.init_app(app)

    @app.post("/forward")
    def view():
        return {"half": 1 / flask.request.json["n"], "type": verified_event(flask.request).type}

    return app


def fastapi_app(guard):
    app = fastapi.FastAPI()
    app.add_middleware(ASGIMiddleware, guard=guard)

    @app.post("/forward")
    async def view(request: fastapi.Request):
        return {"half": 1 / (await request.json())["n"], "type": verified_event(request).type}

    return app


@pytest.mark.parametrize("make_app", [flask_app, fastapi_app])
def test_forwarding_to_an_app_that_is_already_guarded(kit_for, guard, make_app):
    guard.endpoint("/forward", providers.Stripe("whsec_real"), forward=True)
    kit = kit_for(guard, make_app(guard))
    assert kit.deliver("/forward", "invoice.paid", {"n": 2}).json == {"half": 0.5, "type": "invoice.paid"}
    assert kit.stress("/forward", "invoice.paid", {"n": 2}).ran == ["(view)"] * 2
    with pytest.raises(ZeroDivisionError):
        kit.deliver("/forward", "invoice.paid", {"n": 0})


@pytest.mark.parametrize("make_app", [flask_app, fastapi_app])
def test_forwarding_does_not_start_the_real_worker(make_app):
    with closing(WebhookGuard("memory://")) as guard:
        guard.endpoint("/forward", providers.Stripe("whsec_real"), forward=True)
        assert WebhookKit(guard, make_app(guard)).deliver("/forward", payload={"n": 2}).status == 200
        assert not guard.working_in


@pytest.mark.parametrize("background", [False, True])
def test_the_flask_app_context(kit_for, guard, stripe, background):
    names = []
    stripe.on("*", background=background)(lambda event: names.append(flask.current_app.name))
    first, _ = flask_app(guard, "first"), flask_app(guard, "latest")
    for kit in (kit_for(guard), kit_for(guard, first)):
        kit.deliver(stripe)
        kit.drain()
    assert names == ["latest", "first"]


def test_the_real_guard_is_untouched(guard, stripe, tmp_path):
    stripe.on("*")(handle)
    parts = (guard, guard.dispatcher, stripe, stripe.provider, stripe.provider.keyring)
    before = [repr(vars(part)) for part in parts]
    result = WebhookKit(guard).stress(stripe, "invoice.paid", id="evt_1")
    assert [repr(vars(part)) for part in parts] == before
    assert list(tmp_path.iterdir()) == []
    assert WebhookKit(guard).deliver(stripe, "invoice.paid", id="evt_1").ran == ["handle"]

    body, headers, _ = result.post.signed
    with closing(guard):
        reply = Client(WSGIMiddleware(None, guard)).post("/stripe", data=body, headers=headers)
    assert reply.json == {"error": "bad_signature"}


def test_mistakes_are_named(guard, stripe):
    guard.endpoint("/t/{tenant}", providers.Dropbox("secret"))
    guard.endpoint("/forward", providers.Stripe("secret"), forward=True)
    kit = WebhookKit(guard)
    mistakes = {
        "it has: /stripe": lambda: kit.deliver("/strype"),
        "must hold exactly": lambda: kit.deliver("/t/{tenant}"),
        "needs the app": lambda: kit.deliver("/forward"),
        "leave the type out": lambda: kit.deliver("/t/acme", "file.changed"),
        "comes before its payload": lambda: kit.deliver(stripe, {"id": 1}),
        "no option amount": lambda: kit.deliver(stripe, amount=1),
        "result of a delivery": lambda: kit.resend(kit.drain()),
        "positive": lambda: kit.advance(-1),
        "takes a WebhookGuard": lambda: WebhookKit(stripe),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ConfigError, match=message):
            mistake()


def test_the_kit_needs_no_pytest():
    code = "import sys; sys.modules['pytest'] = None; import webhook_guard.testing as t; print(t.WebhookKit.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "WebhookKit"


def test_the_fixture(tmp_path):
    (tmp_path / "test_shop.py").write_text(
        "from webhook_guard import WebhookGuard, providers\n"
        "def test_unhandled(webhook_kit):\n"
        "    guard = WebhookGuard()\n"
        "    guard.endpoint('/hook', providers.GitHub('secret'))\n"
        "    assert webhook_kit(guard).deliver('/hook', 'push').json == {'status': 'unhandled'}\n"
    )
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "webhook_guard.testing.plugin"]
    assert "1 passed" in subprocess.check_output(command, cwd=tmp_path, text=True)
