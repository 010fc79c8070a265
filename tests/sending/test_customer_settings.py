"""What a customer types into a subscription."""

import enum
import itertools
from decimal import Decimal
from fractions import Fraction
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

from webhook_guard import ConfigError
from webhook_guard.sending.settings import check_description, check_headers, check_rate, check_tenant, check_types

headers = partial(check_headers, reserved={"x-signature"})
CHECKS = [check_types, headers, check_description, check_rate, check_tenant]


def short(value):
    return getattr(value, "__name__", None) or ("headers" if value is headers else type(value).__name__)


@pytest.mark.parametrize(
    ("check", "typed", "clean"),
    [
        (check_types, "invoice.*", ["invoice.*"]),
        (check_types, ("\ufeffa.b ", "*\r\n", "a.b"), ["a.b", "*"]),
        (check_types, (f"{number:200}".replace(" ", "0") for number in range(500)), [f"{n:0200}" for n in range(500)]),
        (headers, None, {}),
        (
            headers,
            {" Authorization": "Bearer a b\r\n", "X_Key": SecretStr("k")},
            {"Authorization": "Bearer a b", "X_Key": "k"},
        ),
        (headers, {"A": "x" * 8191}, {"A": "x" * 8191}),
        (check_description, None, ""),
        (check_description, " 山田\u3000太郎\r\n👩\u200d👧\n", "山田\u3000太郎\n👩\u200d👧"),
        *((check_rate, rate, 0.5) for rate in (0.5, Decimal("0.5"), Fraction(1, 2))),
        *((check_rate, rate, rate) for rate in (None, 5, 1 / 86400)),
        *((check_tenant, tenant, tenant) for tenant in (None, "", "acme ", "ACME", "a\0b")),
        (check_tenant, enum.Enum("Tenant", {"one": "acme"}, type=str).one, "acme"),
    ],
    ids=short,
)
def test_ordinary_input_is_cleaned(check, typed, clean):
    assert check(typed) == clean


@pytest.mark.parametrize(
    ("check", "typed", "why"),
    [
        *((check_types, it, "1 to 500") for it in ([], ["a"] * 501, itertools.repeat("a"))),
        *((check_types, it, "text") for it in (None, 5, b"a", {"a": 1}, [None], [["a"]])),
        *((check_types, [it], "1 to 200") for it in (" ", "a" * 201)),
        *((check_types, [it], "one line") for it in ("a\nb", "a\0", "\ud800", "a\u200b")),
        *((headers, it, "map names") for it in ("A: hunter2", [("A", "hunter2")])),
        *((headers, {"A": f"hunter2{it}B: c"}, "one line") for it in ("\r\n", "\n", "\r", "\0", "\x85", "\u2028")),
        *((headers, {it: "v"}, "name") for it in ("A: hunter2", "A\r\nhunter2", "", "é", "A:", 5, "hunter2" * 15)),
        *(
            (headers, {"A": it}, "value of the header A")
            for it in (None, 5, b"hunter2", "", "hunter2é", "hunter2" * 2000)
        ),
        (headers, {"A": "hunter2", "a ": "hunter2"}, "twice"),
        (headers, {f"A{number}": "v" for number in range(21)}, "at most 20"),
        (headers, {"A": "x" * 5000, "B": "x" * 5000}, "8192 characters in all"),
        *((check_description, it, "description") for it in ("x" * 1001, "a\0b", "\x1b[2J", "\udc00", 5, b"a")),
        *((check_rate, it, "rate must be") for it in (0, -1, float("nan"), float("inf"), 1e-320, 10**5000, True, "5")),
        *((check_rate, it, "rate must be") for it in (Decimal("sNaN"), 1j, [5])),
        *((check_tenant, it, "tenant") for it in (5, b"acme", ..., "x" * 1001)),
    ],
    ids=short,
)
def test_bad_input_is_refused_with_its_cause_and_no_secret(check, typed, why):
    with pytest.raises(ConfigError, match=why) as refusal:
        check(typed)
    assert "hunter2" not in str(refusal.value)


def test_our_headers_cannot_be_replaced_in_any_spelling():
    ours = "Host Content-Length Transfer-Encoding Connection Keep-Alive TE Trailer Upgrade Expect Proxy-Authorization"
    for name in f"{ours} Content-Type Content-Encoding User-Agent Webhook-Id Webhook-Other X-Signature".split():
        for spelling in (name, name.upper(), f" {name.lower()}\n", name.replace("-", "_")):
            with pytest.raises(ConfigError, match="reserved"):
                headers({spelling: "v"})


@settings(max_examples=max(200, settings().max_examples))
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.binary() | st.text(st.characters()),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=4,
    )
)
def test_any_value_is_refused_in_a_short_line_or_is_clean_afterwards(value):
    for check in CHECKS:
        try:
            clean = check(value)
        except ConfigError as error:
            assert str(error).isprintable() and len(str(error)) < 250
        else:
            assert check(clean) == clean
