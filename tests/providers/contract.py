"""The suite that every provider inherits: subclass `ProviderContract` as `Test<Vendor>` and set `cls`."""

import json
import re
from types import MappingProxyType

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.damage import damaged
from webhook_guard import ConfigError, Rejected, providers

NOW = 1_800_000_000
URL = "https://shop.test/hooks?a=1"
# Fewer than the profile's, because each runs for every provider.
QUICK = settings(max_examples=max(25, settings().max_examples // 20))

BAD_HEADER_VALUES = [
    "",
    " ",
    "\xe9",
    b"\xe9",
    "\ud83d",
    "\x00",
    "nan",
    "-1",
    "9" * 400,
    "=",
    "v1,",
    "t=,v1=",
    "A" * 20_000,
]
BAD_BODIES = [b"", b"null", b"[]", b"{}", b"[[]]", b'"\\ud83d"', b"\xff\xfe\xe9", b"a=%ff", b"[" * 100_000, b"9" * 5000]
ODD_VALUES = [None, True, 1.5, float("nan"), 10**400, "", "\ud83d", "\xe9", [], [[]], {}, {"a": {}}]
ANY_JSON = st.recursive(
    st.sampled_from(ODD_VALUES) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)

_key_pairs = {}


class ProviderContract:
    cls = None
    # The settings that the constructor needs beside the key.
    options = MappingProxyType({})
    # What is signed. The payload's "café" must reach the event. With no type or id, the event must have none.
    payload = MappingProxyType({"note": "café"})
    type = "thing.created"
    id = "evt_1"
    # The default tolerance.
    window = None
    # The headers that `sign` writes and the signature does not cover, beside Content-Type and `sample_headers`.
    unsigned_headers = ()
    signs_url = False
    # Whether `sign` leaves a body given as bytes unchanged.
    keeps_bytes = True
    # Whether the constructor takes None, because the provider then fetches its keys.
    fetches_keys = False
    # Whether the vendor gives anything by which to know a duplicate.
    deduplicates = True

    def generate_keys(self):
        """Fresh material: (for `sign(private_key=)`, for the constructor)."""
        return self.cls.algorithm.generate()

    def make(self, key, **options):
        return self.cls(key, **{**self.options, **options})

    def sign(self, provider, private_key=None, payload=None, now=NOW):
        payload = dict(self.payload) if payload is None else payload
        return provider.sign(payload, type=self.type, id=self.id, url=URL, now=now, private_key=private_key)

    def signed_positions(self, body):
        """The offsets of the body's bytes that the signature covers."""
        return range(len(body))

    def signed_header_positions(self, name, value):
        """The same for a header. The last character of base64 has spare bits."""
        return [n for n, char in enumerate(value) if char.isalnum() and not re.fullmatch("=*", value[n + 1 :])]

    def keys(self, number=0):
        if (type(self), number) not in _key_pairs:
            _key_pairs[type(self), number] = self.generate_keys()
        return _key_pairs[type(self), number]

    def genuine(self, **options):
        """A provider, and a request that it accepts."""
        private, public = self.keys()
        provider = self.make(public, **options)
        return provider, self.sign(provider, private)

    def verify(self, provider, signed, now=NOW, **arguments):
        return provider.verify(signed.body, signed.headers, url=signed.url, now=now, **arguments)

    def refusal(self, provider, signed, **arguments):
        with pytest.raises(Rejected) as caught:
            self.verify(provider, signed, **arguments)
        assert caught.value.status == 401
        return caught.value

    def signed_headers(self, signed):
        unsigned = {"content-type", *map(str.lower, [*self.unsigned_headers, *self.cls.sample_headers])}
        return {name: value for name, value in signed.headers.items() if name.lower() not in unsigned}

    def test_is_in_the_catalogue(self):
        assert providers.get(self.cls.__name__) is providers.get(self.cls.name) is self.cls

    def test_round_trip(self):
        provider, signed = self.genuine()
        [event] = self.verify(provider, signed)
        assert (event.type, event.id, event.provider) == (self.type or "", self.id, self.cls.name)
        assert event.body == signed.body
        assert "café" in repr(event.payload)
        assert provider.handshake(signed.body, signed.headers, url=signed.url, now=NOW) is None

    def test_the_vendors_usual_headers_reach_the_event(self):
        [event] = self.verify(*self.genuine())
        assert {name: event.headers.get(name) for name in self.cls.sample_headers} == self.cls.sample_headers

    def test_header_names_in_any_case(self):
        provider, signed = self.genuine()
        headers = [(name.upper().encode(), value.encode()) for name, value in signed.headers.items()]
        assert len(self.verify(provider, signed._replace(headers=headers))) == 1

    def test_throwaway_key_is_trusted_only_by_the_copy(self):
        provider, signed = self.genuine()
        twin = provider.with_throwaway_key()
        [event] = self.verify(twin, self.sign(twin))
        assert (event.type, event.id) == (self.type or "", self.id)
        self.refusal(provider, self.sign(twin))
        self.refusal(twin, signed)

    def test_bytes_are_signed_as_they_are(self):
        private, public = self.keys()
        provider = self.make(public)
        body = b'{"a": "\\u001B",  "b":1.0}'
        if not self.keeps_bytes:
            body = self.sign(provider, private).body
        signed = self.sign(provider, private, body)
        assert signed.body == body or not self.keeps_bytes
        assert len(self.verify(provider, signed)) == 1
        if self.keeps_bytes:
            self.refusal(provider, signed._replace(body=json.dumps(json.loads(body)).encode()))

    def test_stored_request_parses_again_without_keys_or_signature_headers(self):
        provider, signed = self.genuine()
        [event] = self.verify(provider, signed)
        worker = self.make(self.keys(1)[1])
        stored = worker.request(event.body, dict(event.headers), "https://shop.test/hooks", "POST", NOW, {})
        assert list(worker.split(worker.parse(stored))) == [event.payload]

    def test_changing_any_signed_byte_of_the_body_is_refused(self):
        provider, signed = self.genuine()
        positions = self.signed_positions(signed.body)
        assert positions
        for position in positions:
            body = bytearray(signed.body)
            body[position] ^= 1
            self.refusal(provider, signed._replace(body=bytes(body)))

    def test_changing_or_dropping_a_signed_header_is_refused(self):
        provider, signed = self.genuine()
        for name, value in self.signed_headers(signed).items():
            self.refusal(provider, signed._replace(headers={**signed.headers, name: None}))
            for n in self.signed_header_positions(name, value):
                changed = value[:n] + ("2" if value[n] == "1" else "1") + value[n + 1 :]
                self.refusal(provider, signed._replace(headers={**signed.headers, name: changed}))

    def test_the_url_matters_only_where_it_is_signed(self):
        provider, signed = self.genuine()
        elsewhere = signed._replace(url=signed.url.replace("/hooks", "/other"))
        assert provider.signs_url is self.signs_url
        if self.signs_url:
            self.refusal(provider, elsewhere)
            with pytest.raises(ConfigError, match="url"):
                self.verify(provider, signed._replace(url=None))
        else:
            assert len(self.verify(provider, elsewhere)) == 1

    def test_wrong_key(self):
        _, signed = self.genuine()
        assert self.refusal(self.make(self.keys(1)[1]), signed).reason == "bad_signature"

    def test_rotation(self):
        provider = self.make([self.keys(0)[1], self.keys(1)[1]])
        for index in (0, 1):
            [event] = self.verify(provider, self.sign(provider, self.keys(index)[0]))
            assert event.key_index == index

    def test_lookup_by_tenant(self):
        _, signed = self.genuine()
        tenants = {"acme": self.keys(0)[1], "other": self.keys(1)[1], "blank": " "}
        provider = self.make(lambda params: tenants.get(params["tenant"]))
        assert len(self.verify(provider, signed, params={"tenant": "acme"})) == 1
        for tenant in ("other", "blank", "unknown"):
            self.refusal(provider, signed, params={"tenant": tenant})

    def test_window(self):
        provider, signed = self.genuine()
        assert provider.tolerance == self.window
        if self.window is None:
            return
        for side in (1, -1):
            assert self.verify(provider, signed, now=NOW + side * self.window)
            assert self.refusal(provider, signed, now=NOW + side * (self.window + 1)).reason == "stale_timestamp"
        assert self.verify(*self.genuine(tolerance=None), now=NOW + 2 * self.window)

    def test_wrong_method(self):
        with pytest.raises(Rejected) as caught:
            self.verify(*self.genuine(), method="TRACE")
        assert caught.value.status == 405

    def test_malformed_headers(self):
        provider, signed = self.genuine()
        for name, value in self.signed_headers(signed).items():
            odd_times = [value.replace(str(NOW), time) for time in ("nan", "inf", "9" * 400, f"+{NOW}", "\u0661", "")]
            for bad in [*BAD_HEADER_VALUES, *odd_times]:
                if bad != value:
                    self.refusal(provider, signed._replace(headers={**signed.headers, name: bad}))

    def test_malformed_bodies(self):
        provider, signed = self.genuine()
        for body in BAD_BODIES:
            self.refusal(provider, signed._replace(body=body))
            self.refusal(provider, signed._replace(body=body, headers={}))

    def test_a_field_of_the_wrong_type_is_refused_or_unsigned(self):
        provider, signed = self.genuine()
        if signed.body[:1] not in b"[{":
            return
        for document in with_one_value_replaced(json.loads(signed.body)):
            try:
                events = self.verify(provider, signed._replace(body=json.dumps(document).encode()))
            except Rejected as rejection:
                assert rejection.status == 401
            else:
                assert len(self.signed_positions(signed.body)) < len(signed.body)
                assert [(event.type, event.id) for event in events] == [(self.type or "", self.id)]

    def test_blank_keys(self):
        for blank in ["", "  ", b"", "whsec_", [], [None] if self.fetches_keys else None, [self.keys()[1], ""]]:
            with pytest.raises(ConfigError):
                self.make(blank)

    def test_a_pasted_key_may_end_in_a_newline(self):
        _, signed = self.genuine()
        key = self.keys()[1]
        assert self.verify(self.make(f" {key}\r\n" if isinstance(key, str) else key), signed)

    def test_no_key_or_request_text_is_shown(self):
        provider, signed = self.genuine()
        [event] = self.verify(provider, signed)
        wrong = self.refusal(self.make(self.keys(1)[1]), signed)
        odd = self.refusal(provider, signed._replace(body=b"QUOTED", headers=dict.fromkeys(signed.headers, "QUOTED")))
        shown = repr([provider, vars(provider), event, event.headers, wrong, odd])
        for hidden in (*self.keys(0), *self.keys(1), "QUOTED"):
            assert str(hidden) not in shown

    def test_any_text_round_trips(self):
        provider = self.make(self.keys()[1])

        @QUICK
        @given(st.text())
        def check(text):
            signed = self.sign(provider, self.keys()[0], {**self.payload, "extra": text})
            [event] = self.verify(provider, signed)
            assert repr(text) in repr(event.payload)

        check()

    def test_arbitrary_requests_are_only_ever_rejected(self):
        provider, signed = self.genuine()
        names = st.sampled_from([*signed.headers, "Content-Encoding", "Content-Length", "webhook-challenge"])
        values = st.sampled_from([*BAD_HEADER_VALUES, "gzip", "multipart/form-data; boundary=a"]) | st.text()

        @QUICK
        @given(
            changes=st.dictionaries(names, values, max_size=3),
            body=st.binary(max_size=40) | ANY_JSON.map(lambda value: json.dumps(value).encode()),
            method=st.sampled_from(["POST", "POST", "GET", "HEAD"]),
            query=st.sampled_from(["a=1", "challenge=\udce9", "%ff=%ff", "payload=%ff"]) | st.text(max_size=10),
        )
        def check(changes, body, method, query):
            forged = providers.SignedRequest(body, {**signed.headers, **changes}, f"https://shop.test/hooks?{query}")
            try:
                assert self.verify(provider, forged, method=method) == []
            except Rejected as rejection:
                assert rejection.status in (401, 405, 413)

        check()

    def test_a_damaged_header_is_refused_or_changes_nothing(self):
        provider, signed = self.genuine()
        [genuine], headers = self.verify(provider, signed), self.signed_headers(signed)

        @QUICK
        @given(st.fixed_dictionaries({}, optional={name: damaged(value) for name, value in headers.items()}))
        def check(changes):
            try:
                [event] = self.verify(provider, signed._replace(headers=signed.headers | changes))
            except Rejected as rejection:
                assert rejection.status == 401
            else:
                assert (event.id, event.type, event.payload) == (genuine.id, genuine.type, genuine.payload)

        check()


def with_one_value_replaced(document):
    """Copies of a JSON document, each with an odd value in one place."""
    yield from ODD_VALUES
    if isinstance(document, dict):
        for name, value in document.items():
            yield from ({**document, name: odd} for odd in with_one_value_replaced(value))
    elif isinstance(document, list) and document:
        yield from ([odd, *document[1:]] for odd in with_one_value_replaced(document[0]))
