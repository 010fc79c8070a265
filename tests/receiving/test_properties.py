"""The fixtures last for all of a test's examples, so each example leaves nothing that another depends on."""

import gzip
import json
from itertools import count, pairwise

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.receiving.clients import PASSED_THROUGH, SECRET, mac
from tests.receiving.scripts import script
from webhook_guard import providers

LIMIT = 300
ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=20)  # Lone surrogates too.
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | ANY_TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["id", "type"]) | ANY_TEXT, inner),
    max_leaves=8,
)
BODIES = st.binary(max_size=2 * LIMIT) | JSON.map(lambda value: json.dumps(value).encode())
LATIN_1 = st.text(st.characters(max_codepoint=255), max_size=30)
SEGMENT = st.text(st.characters(codec="utf-8", exclude_characters="/\n"), min_size=1, max_size=10)


@st.composite
def chunkings(draw, bodies=BODIES):
    body = draw(bodies)
    cuts = sorted(draw(st.lists(st.integers(0, len(body)), max_size=8)))
    return [body[start:end] for start, end in pairwise([0, *cuts, len(body)])]


@given(chunks=chunkings(), is_chunked=st.booleans())
def test_any_body_in_any_chunking_reaches_the_handler_and_the_view(unstored, chunks, is_chunked):
    client, bodies = unstored
    bodies.clear()
    body = b"".join(chunks)
    headers = {"X-Signature": mac(body), "Content-Type": "application/octet-stream"}
    response = client.request("/h", chunks, headers, length=None if is_chunked else ...)
    if len(body) > LIMIT:
        assert (response.said, bodies) == ((413, "body_too_large"), [])
    else:
        assert (response.status, response.body, bodies) == (PASSED_THROUGH, body, [body])


@pytest.fixture
def unstored(make_guard, serve):
    guard, bodies = make_guard(None), []
    endpoint = guard.endpoint("/h", providers.HMAC(SECRET), max_body_size=LIMIT, forward=True)
    endpoint.on("*")(lambda event: bodies.append(event.body))
    return serve(guard), bodies


TENANTS = count()


@pytest.fixture
def stored(guard, stripe):
    return script(guard.endpoint("/h/{tenant}", stripe, background=True)).events


@given(id=ANY_TEXT.filter(str.strip), type=ANY_TEXT.filter(str.strip), data=JSON, tenant=SEGMENT, note=LATIN_1)
def test_any_event_comes_back_from_the_store_as_it_went_in_and_only_once(
    guard, client, stored, id, type, data, tenant, note
):
    stored.clear()
    payload, tenant = {"id": id, "type": type, "data": data}, f"{next(TENANTS)}-{tenant}"
    body = json.dumps(payload).encode()
    answers = [client.post(body, f"/h/{tenant}", headers={"X-Note": f"<{note}>"}).said for _ in range(2)]
    assert (answers, guard.drain()) == ([(200, "queued"), (200, "duplicate")], 1)
    [event] = stored
    assert (event.id, event.type, event.body, event.payload) == (id, type, body, json.loads(body))
    assert (event.params, event.headers["x-note"]) == ({"tenant": tenant}, f"<{note}>")


PRESETS = {
    "stripe": providers.Stripe(SECRET),
    "github": providers.GitHub(SECRET),
    "slack": providers.Slack(SECRET),
    "standard": providers.StandardWebhooks(SECRET),
    "mailgun": providers.Mailgun(SECRET),
    "adyen": providers.Adyen("ab" * 32),
    "twilio": providers.Twilio(SECRET),
    "meta": providers.Meta(SECRET, verify_token="open-sesame"),
    "tenants": providers.HMAC(lambda params: {"acme": SECRET}[params["tenant"]], timestamp_header="X-Time"),
}
NOW, ZEROS = "1800000000", "0" * 64
# Well formed, so that examples get past the first checks.
FORGED = {
    "stripe-signature": f"t={NOW},v1={ZEROS}",
    "x-hub-signature-256": f"sha256={ZEROS}",
    "x-slack-signature": f"v0={ZEROS}",
    "x-slack-request-timestamp": NOW,
    "webhook-id": "msg_1",
    "webhook-timestamp": NOW,
    "webhook-signature": f"v1,{'A' * 43}=",
    "x-twilio-signature": f"{'A' * 27}=",
    "x-signature": ZEROS,
    "x-time": NOW,
}
HEADERS = st.lists(
    st.tuples(st.sampled_from([*FORGED, "content-type", "content-encoding", "transfer-encoding", "expect"]), LATIN_1)
    | st.tuples(
        st.just("content-type"),
        st.sampled_from(["application/x-www-form-urlencoded", "multipart/form-data; boundary=a"]),
    )
    | st.just(("content-encoding", "gzip"))
    | st.tuples(LATIN_1, LATIN_1),
    max_size=4,
)
NESTED = st.builds(
    lambda inner: json.dumps({"signature": inner, "notificationItems": [{"NotificationRequestItem": inner}]}).encode(),
    JSON | st.dictionaries(st.sampled_from(["timestamp", "token", "signature", "additionalData"]), JSON | st.just(NOW)),
)
PATHS = st.builds("/{}/{}".format, st.sampled_from(list(PRESETS)), st.just("acme") | SEGMENT)


@pytest.fixture
def presets(guard):
    for name, provider in PRESETS.items():
        path = f"/{name}/{{tenant}}"
        guard.endpoint(path, provider, public_url=f"https://shop.test{path}", max_body_size=LIMIT)


@given(
    path=st.one_of(PATHS, PATHS.map("/{}/\n".format), st.text(max_size=20)),
    chunks=chunkings(BODIES | NESTED | BODIES.map(gzip.compress)),
    is_forged=st.booleans(),
    headers=HEADERS,
    method=st.sampled_from(["POST", "POST", "POST", "GET", "PUT"]),
    query=LATIN_1 | LATIN_1.map("hub.mode=subscribe&hub.challenge=1&hub.verify_token={}".format),
    length=st.sampled_from([..., ..., None]) | st.sampled_from([..., -1, 0, 5, 10**30]) | LATIN_1,
)
@example(path="/slack/a", chunks=[b"ssl_check=1"], is_forged=False, headers=[], method="POST", query="", length=...)
def test_a_stranger_causes_no_500_and_reaches_no_handler(
    guard, presets, client, seen, caplog, path, chunks, is_forged, headers, method, query, length
):
    caplog.clear()
    headers = [*(FORGED.items() if is_forged else ()), *headers]
    response = client.request(path, chunks, headers, method=method, query=query, length=length)
    is_slacks_unsigned_check = "slack" in path and b"ssl_check" in b"".join(chunks) and response[::2] == (200, b"")
    assert 400 <= response.status < 500 or is_slacks_unsigned_check
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []
    assert seen == guard.inbox.list() == []
