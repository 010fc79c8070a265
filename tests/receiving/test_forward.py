"""`forward=True`: the app's own view as the handler."""

import json

import pytest

from tests.connections import django_defaults  # noqa: F401
from tests.receiving.clients import PATIENCE, SECRET, Batched, mac, post_batch, stripe_body
from tests.receiving.frameworks import SITES
from tests.receiving.scripts import Gate, Script, script, states
from webhook_guard import ConfigError, Rejected, providers, verified_event, verified_events

pytestmark = pytest.mark.usefixtures("django_defaults")


@pytest.fixture(params=SITES)
def framework(request):
    return request.param


@pytest.fixture
def protocol(framework):
    return SITES[framework][0]


@pytest.fixture
def site(framework, connect):
    return lambda guard, view: connect(SITES[framework][1](guard, view))


def running(handler):
    """A view that passes its event to a script, whose steps are statuses or exceptions."""
    return lambda request, form: (handler(verified_event(request)), "from the view")


@pytest.mark.parametrize("store", ["memory://", None])
@pytest.mark.parametrize("length", [..., None], ids=["declared", "chunked"])
def test_the_view_gets_the_event_and_still_has_its_form(make_guard, site, store, length):
    guard = make_guard(store)
    guard.endpoint("/h", providers.HMAC(SECRET), forward=True)
    client = site(guard, lambda request, form: (201, json.dumps([form, verified_event(request).payload])))
    headers = {"X-Signature": mac(b"text=caf%C3%A9"), "Content-Type": "application/x-www-form-urlencoded"}
    response = client.request("/h", [b"text=c", b"af%C3%A9"], headers, length=length)
    assert (response.status, response.json) == (201, [{"text": "café"}] * 2)


def test_neither_forgeries_nor_duplicates_reach_the_view(guard, site, stripe):
    guard.endpoint("/h", stripe, forward=True)
    client = site(guard, running(view := Gate(200)))
    assert client.post(stripe_body(), secret="another").said == (401, "bad_signature")
    first = client.meanwhile(client.deliver)
    view.wait_for_a_caller()
    assert client.deliver().said == (503, "in_progress")
    view.open()
    assert first.result(PATIENCE)[::2] == client.deliver()[::2] == (200, b"from the view")
    assert [(event.id, event.body) for event in view.events] == [("evt_1", stripe_body())]


@pytest.mark.parametrize("root", ["", "/api"])
@pytest.mark.parametrize("path", ["/h", "/h/", "//h", "/h\n"])
def test_near_spellings_are_verified_and_not_redirected(guard, site, stripe, path, root):
    guard.endpoint("/h", stripe, forward=True)
    client = site(guard, lambda request, form: (200, "reached"))
    assert client.request(path, root=root).status == 401
    assert client.post(stripe_body(), path, root=root)[::2] == (200, b"reached")


def test_an_endpoint_named_with_its_mount_point(guard, site, stripe):
    guard.endpoint("/api/h", stripe, forward=True)
    client = site(guard, lambda request, form: (200, "reached"))
    assert client.post(stripe_body(), "/h/", root="/api")[::2] == (200, b"reached")


@pytest.mark.parametrize(("failure", "status"), [(ValueError("private"), 500), (409, 409), (302, 302)])
def test_only_a_resend_reruns_a_failed_view(guard, site, stripe, clock, alarms, caplog, failure, status):
    endpoint = guard.endpoint("/h", stripe, forward=True)
    handler, view = script(endpoint), Script(failure, 200)
    client = site(guard, running(view))
    response = client.deliver()
    assert (response.status, b"private" in response.body) == (status, False)
    assert [kind for kind, *_ in alarms] == ["error", "dead"]
    assert "only a resend" in caplog.text
    clock.advance(1000)
    assert (guard.inbox.replay("evt_1"), guard.drain()) == (0, 0)
    assert client.deliver().status == 200
    assert (handler.attempts, view.attempts, states(guard)) == ([1], [1, 2], ["succeeded"] * 2)
    assert len({event.idempotency_key for event in view.events}) == 1


def test_a_path_with_no_view_is_a_failure(guard, site, stripe):
    guard.endpoint("/elsewhere", stripe, forward=True)
    assert site(guard, None).deliver(path="/elsewhere").status == 404
    assert states(guard) == ["dead"]


def test_a_batchs_view_gets_the_items_still_to_do(guard, site):
    def view(request, form):
        events = verified_events(request)
        if len(events) > 1:
            with pytest.raises(ConfigError, match="verified_events"):
                verified_event(request)
        return 200, "".join(event.id for event in events)

    guard.endpoint("/h", Batched(SECRET, event_id="id"), forward=True)
    client = site(guard, view)
    answers = [post_batch(client, *({"id": id} for id in ids)).body for ids in ("ab", "bcad", "ae")]
    assert answers == [b"ab", b"cd", b"e"]


@pytest.mark.parametrize("accessor", [verified_event, verified_events])
def test_a_request_that_was_not_verified_has_no_event(guard, site, accessor):
    def view(request, form):
        with pytest.raises(Rejected):
            accessor(request)
        return 200, "refused"

    assert site(guard, view).post(stripe_body(), headers={"webhook_guard.events": "[]"}).body == b"refused"
