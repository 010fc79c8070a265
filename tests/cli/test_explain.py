import hmac
import json

import pytest

from tests.cli.support import ESCAPED, HOSTILE
from webhook_guard import providers

BODY = b'{\n  "id": "evt_1",\n\n  "type": "paid"\n}'
AT = 1_700_000_000
SIGNATURE = f"Stripe-Signature: t={AT},v1=" + hmac.new(b"whsec_test", b"%d.%b" % (AT, BODY), "sha256").hexdigest()
HEAD = f"POST /hook HTTP/1.1\nHost: example.com\n{SIGNATURE}\nContent-Length: {len(BODY)}\n\n".encode()
CHUNKED = f"{SIGNATURE}\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
STRIPE = ("-p", "stripe", "--secret", "whsec_test")


@pytest.mark.parametrize(
    "capture",
    [
        HEAD.replace(b"\n", b"\r\n") + BODY,
        HEAD + BODY + b"\n",
        b"\xef\xbb\xbf\r\n" + (HEAD + BODY + b"\n").replace(b"\n", b"\r\n"),
        SIGNATURE.lower().encode() + b"\n\n" + BODY,
        CHUNKED + b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY),
        CHUNKED + BODY,
    ],
)
def test_a_capture_as_people_save_it(run, capture):
    assert run("explain", "-", *STRIPE, "--at", AT, input=capture).output == "The request verifies.\n  paid  evt_1\n"


def test_the_parts_may_be_given_apart(run):
    result = run("explain", *STRIPE, "-d", "@-", "-H", SIGNATURE, "--at", "2023-11-14 22:13", "--json", input=BODY)
    assert json.loads(result.stdout)["events"] == [{"id": "evt_1", "type": "paid"}]


def test_it_says_why_a_request_is_refused(run):
    wrong_key = run("explain", "-", "-p", "stripe", "--secret", "whsec_other", "--at", AT, input=HEAD + BODY, status=1)
    assert "key is probably wrong" in wrong_key.stdout
    assert "whsec_other" not in wrong_key.output
    old = run("explain", "-", *STRIPE, input=HEAD + BODY, status=1)
    assert "stale_timestamp" in old.stdout
    assert "--at" in old.stderr
    cut = run("explain", "-", *STRIPE, "--at", AT, "--json", input=HEAD + BODY[:-5], status=1)
    assert json.loads(cut.stdout)["reason"] == "bad_signature"
    assert "Content-Length" in cut.stderr


def test_the_url_comes_from_the_capture_and_event_text_is_escaped(run):
    signed = providers.Square("s").sign({}, type=HOSTILE, url="https://example.com/hook?a=1")
    headers = "".join(f"{name}: {value}\n" for name, value in signed.headers.items())
    capture = f"POST /hook?a=1 HTTP/1.1\nHost: example.com\n{headers}\n".encode() + signed.body
    command = ("explain", "-", "-p", "square", "--secret", "s")
    assert ESCAPED in run(*command, input=capture).stdout
    run(*command, "--url", "https://example.org/other", input=capture, status=1)


def test_a_public_key_file(run, folder):
    run("keygen", "ecdsa", "--out", "key")
    provider = providers.ECDSA((folder / "key.pub").read_text())
    signature = provider.sign(BODY, private_key=(folder / "key").read_text()).headers["X-Signature"]
    command = ("explain", "-p", "ecdsa", "-d", "@-", "-H", f"X-Signature: {signature}", "--public-key")
    run(*command, "key.pub", input=BODY)
    assert "private key" in run(*command, "key", input=BODY, status=2).stderr


@pytest.mark.parametrize(("capture", "message"), [(BODY, "--data"), (HEAD.decode().encode("utf-16"), "UTF-8")])
def test_what_is_not_a_capture(run, capture, message):
    assert message in run("explain", "-", *STRIPE, input=capture, status=2).stderr
