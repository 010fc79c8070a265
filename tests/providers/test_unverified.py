"""What a stranger can make a provider do before it has verified anything."""

import json
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from itertools import islice
from urllib.parse import urlencode

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests import presets
from tests.providers.contract import NOW, URL
from tests.providers.forgeries import CODINGS, CONTENT_TYPES, JSON, MULTIPART, PART, SHAPES
from tests.providers.vendor import FORM, SECRET, base64_mac, dumps, hex_mac
from webhook_guard import Rejected, providers
from webhook_guard.providers import Provider

KIB, MIB = 1024, 1024 * 1024
# Any other preset hashes the raw body, and reads none of it until the hash matches.
MAY_PARSE_FIRST = [
    name
    for name, cls in providers.catalogue().items()
    if cls.authenticate is not Provider.authenticate or cls.message is not Provider.message
]
# These cannot be verified without inflating, which stops at their `max_unverified_size`.
SIGN_BEFORE_COMPRESSING = {"stream_chat"}
BLOCK = {"timestamp": str(NOW), "token": "t" * 50, "signature": hex_mac(NOW, "t" * 50)}


def forged(name):
    """A provider, and a well-formed request that another key signed."""
    suite = presets.suite(name)
    return suite.make(suite.keys(1)[1]), suite.genuine()[1]


def refusal(provider, body, headers, url=URL, method="POST"):
    with pytest.raises(Rejected) as caught:
        provider.verify(body, headers, url=url, method=method, now=NOW)
    return caught.value


@contextmanager
def at_most(*, calls, memory):
    """Function calls stand in for time, which would depend on the machine."""
    made = 0

    def count(frame, event, argument):
        nonlocal made
        made += event in ("call", "c_call")

    tracemalloc.start()
    sys.setprofile(count)
    try:
        yield
    finally:
        sys.setprofile(None)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert made < calls
    assert peak < memory


def test_the_presets_that_parse_first_are_found():
    assert {"adyen", "alipay", "apple_app_store", "aws_sns", "gitea", "mailgun", "twilio"} <= set(MAY_PARSE_FIRST)


@pytest.mark.parametrize("name", MAY_PARSE_FIRST)
def test_a_forged_body_is_refused_cheaply(name):
    provider, signed = forged(name)
    inflated = 4 * provider.max_unverified_size if name in SIGN_BEFORE_COMPRESSING else 0
    copies = 20 if name == "plivo" else 12  # It builds its message in steps, and one emoji widens each fourfold.
    for content_type in CONTENT_TYPES:  # The first use imports the parsers.
        refusal(provider, signed.body, {**signed.headers, "Content-Type": content_type}, signed.url)

    @settings(max_examples=max(30, settings().max_examples // 10), deadline=None)
    @given(
        shape=st.sampled_from(list(SHAPES)),
        size=st.sampled_from([8000, 250 * KIB, 3 * MIB]),
        content_type=st.sampled_from(CONTENT_TYPES),
        coding=st.sampled_from([None, None, None, *CODINGS]),
    )
    @example(shape="part headers", size=250 * KIB, content_type="multipart/form-data; boundary=b", coding=None)
    @example(shape="folded header", size=250 * KIB, content_type="multipart/form-data; boundary=b", coding=None)
    @example(shape="escaped string", size=250 * KIB, content_type="application/json", coding=None)
    def check(shape, size, content_type, coding):
        body = CODINGS.get(coding, bytes)(SHAPES[shape](size))
        headers = {**signed.headers, "Content-Type": content_type, "Content-Encoding": coding}
        with at_most(calls=20_000 + min(len(body), 256 * KIB), memory=MIB + inflated + copies * len(body)):
            assert refusal(provider, body, headers, signed.url).status in (401, 413)

    check()


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_under_every_content_type(shape):
    provider, body = providers.Mailgun(SECRET), SHAPES[shape](400 * KIB)
    for content_type in CONTENT_TYPES:
        refusal(provider, b"", {"Content-Type": content_type})
        with at_most(calls=400 * KIB, memory=12 * len(body)):
            assert refusal(provider, body, {"Content-Type": content_type}).status == 401


@pytest.mark.parametrize("coding", CODINGS)
def test_nothing_is_inflated_to_find_its_signature(coding):
    body = CODINGS[coding](dumps({"signature": BLOCK}))
    assert "compressed" in refusal(providers.Mailgun(SECRET), body, {"Content-Encoding": coding}).detail


@pytest.mark.parametrize(
    ("value", "limit"),
    [
        ("[" + "0," * 20_000 + "0]", "more than 20000 values"),
        ("[" * 100 + "]" * 100, "more than 100 deep"),
        ("9" * 501, "more than 500 digits"),
        ('"' + "a" * 2 * MIB + '"', "at most 2097152 bytes"),
    ],
    ids=["values", "depth", "digits", "size"],
)
def test_a_refusal_names_the_limit(value, limit):
    body = f'{{"signature": {json.dumps(BLOCK)}, "a": {value}}}'.encode()
    assert limit in refusal(providers.Mailgun(SECRET), body, {"Content-Type": JSON}).detail


@pytest.mark.parametrize("unit", ['{"a":[1]},', "[", "9", "\\", '"', "\0", "%"])
def test_the_largest_sns_message_passes_whatever_it_holds(unit):
    provider, message = presets.make("aws_sns").with_throwaway_key(), unit * (256 * KIB // len(unit))
    [event] = provider.verify(*provider.sign({"Message": message})[:2])
    assert event.data == message


def test_the_largest_inbound_email_passes_in_either_kind_of_form():
    text = "a" * 24 * MIB + "é"
    [event] = providers.Mailgun(SECRET).verify(
        f"body-mime={text[:-1]}%C3%A9&{urlencode(BLOCK)}".encode(), FORM, now=NOW
    )
    assert event.payload["body-mime"] == text

    fields = {**{f"X-Header-{n}": "1" for n in range(500)}, **BLOCK, "body-mime": text}
    body = b"".join(PART.replace(b'"a"', dumps(name)) + f"\r\n{value}\r\n".encode() for name, value in fields.items())
    [event] = providers.Mailgun(SECRET).verify(body + b"--b--\r\n", {"Content-Type": MULTIPART}, now=NOW)
    assert event.payload == fields


def test_a_large_form_is_verified_as_a_small_one_is():
    provider, fields = providers.Twilio(SECRET), {"Body": "é\\x41 %41\\\n" * 10_000}
    signature = base64_mac(URL, "Body", fields["Body"], hash="sha1")
    body = urlencode(fields, safe="\\é").encode()
    assert provider.verify(body, {"X-Twilio-Signature": signature}, url=URL)[0].payload == fields


def test_an_escaped_name_cannot_give_a_captured_signature_a_new_seal():
    body = f"{urlencode(BLOCK)}&%74oken=another".encode()
    assert refusal(providers.Mailgun(SECRET), body, FORM).reason == "bad_signature"


def test_a_header_repeated_very_often_is_joined():
    headers = [("X-Signature", hex_mac(b"{}")), *[("Via", "a" * 100)] * 100_000]
    [event] = providers.HMAC(SECRET).verify(b"{}", headers)
    assert event.headers["via"] == ", ".join(["a" * 100] * 100_000)


@pytest.mark.parametrize("name", presets.NAMES)
def test_long_lists_in_headers_and_queries_are_refused_cheaply(name):
    provider, signed = forged(name)
    refusal(provider, *signed)
    for unit in (",v1=a", " v1,a", ";a", ", a=()"):
        for header, value in signed.headers.items():
            with at_most(calls=3000, memory=MIB):
                refusal(provider, signed.body, {**signed.headers, header: value + unit * 1200}, signed.url)
    for query in ("a&" * 30_000, "payload=" + "%" * 60_000):
        with at_most(calls=3000, memory=MIB):
            refusal(provider, b"", signed.headers, f"{URL}&bodySHA256=&{query}", "GET")
            refusal(provider, signed.body, signed.headers, f"{URL}&bodySHA256=&{query}")


def test_a_covered_header_is_not_parsed_at_length():
    provider, signed = forged("http_message_signatures")
    covered = signed.headers["Signature-Input"].replace('"@method"', '"list";key="a"')
    headers = {**signed.headers, "Signature-Input": covered, "List": "a," * 30_000 + "a"}
    assert "structured header" in refusal(provider, signed.body, headers).detail


def test_large_bodies_take_turns_and_a_long_line_is_refused():
    entered, go_on, readers = threading.Event(), threading.Event(), []

    class Stuck(providers.Mailgun):
        def parse(self, request):
            readers.append(request)
            entered.set()
            go_on.wait(30)
            return super().parse(request)

    large, ordinary = dumps({"a": "a" * MIB}), dumps({"signature": BLOCK, "a": "a" * 20 * KIB})
    with ThreadPoolExecutor(8) as pool:
        first = pool.submit(refusal, Stuck(SECRET), large, {})
        assert entered.wait(30)
        crowd = [pool.submit(refusal, Stuck(SECRET), large, {}) for _ in range(7)]
        try:
            assert [each.result().status for each in islice(as_completed(crowd, 30), 3)] == [503] * 3
            assert len(readers) == 1
            assert providers.Mailgun(SECRET).verify(ordinary, {}, now=NOW)
        finally:
            go_on.set()
    assert sorted(each.result().status for each in [first, *crowd]) == [401] * 5 + [503] * 3
