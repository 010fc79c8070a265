import hmac
import json
import subprocess
from pathlib import Path

import pytest
import stripe

from tests.cli.support import ESCAPED, HOSTILE, is_inert
from tests.conftest import installed
from tests.presets import suite
from tests.servers import free_port, program
from webhook_guard import Rejected, providers

STRIPE = ("--provider", "stripe", "--secret", "whsec_test")
TOKEN = "hunter2-0123456789"
EVENT = '{\r\n  "id": "evt_1", "type": "invoice.paid", "name": "Zoë", "total": 1.10\r\n}\r\n'.encode()


@pytest.fixture(autouse=True)
def event_file(folder):
    (folder / "event.json").write_bytes(EVENT)


def stripe_accepts(request):
    return stripe.WebhookSignature.verify_header(
        request.body.decode(), request.headers["Stripe-Signature"], "whsec_test", 300
    )


@pytest.mark.parametrize("options", [(), ("--type", "invoice.paid", "--id", "evt_1")])
def test_the_file_is_signed_and_sent_as_it_is(run, receiver, options):
    assert run("send", receiver.url, *STRIPE, "--data", "@event.json", *options).output == "200 OK\nok\n"
    [request] = receiver.requests
    assert request.body == EVENT
    assert stripe_accepts(request)


def test_a_type_and_an_id_go_where_the_vendor_has_them(run, receiver):
    run("send", receiver.url, *STRIPE, "-d", "@-", "--type", "charge.failed", "--id", "evt_2", input=EVENT)
    run("send", receiver.url, "-p", "GitHub", "--secret", "s", "-d", "@event.json", "--type", "push", "--id", "d1")
    in_body, in_headers = receiver.requests
    assert json.loads(in_body.body) == {**json.loads(EVENT), "type": "charge.failed", "id": "evt_2"}
    assert stripe_accepts(in_body)
    assert in_headers.body == EVENT
    assert (in_headers.headers["X-GitHub-Event"], in_headers.headers["X-GitHub-Delivery"]) == ("push", "d1")


@pytest.mark.parametrize("name", providers.catalogue())
def test_every_provider_can_be_sent_and_tampered_with(run, receiver, name):
    cls, settings = providers.get(name), suite(name).options
    kind = cls.algorithm.name.partition("-")[0].lower()
    if kind not in ("ed25519", "ecdsa", "rsa"):
        key, option = "ab" * 32, ("--secret", "ab" * 32)
    else:
        run("keygen", kind, "--out", "key")
        key, option = Path("key.pub").read_text(), ("--private-key", "key")
    command = [
        "send",
        f"{receiver.url}/hook?a=1",
        "-p",
        name,
        *option,
        *(f"--set={k}={v}" for k, v in settings.items()),
    ]
    assert "will refuse" not in run(*command).stderr
    assert "ab" * 32 not in run(*command, "--curl").output
    run(*command, "--tampered")

    provider, (genuine, tampered) = cls(key, **settings), receiver.requests
    assert len(provider.verify(genuine.body, genuine.headers, url=genuine.url)) == 1
    with pytest.raises(Rejected) as refusal:
        provider.verify(tampered.body, tampered.headers, url=tampered.url)
    assert refusal.value.status == 401


@pytest.mark.parametrize(
    ("name", "settings"),
    [("gitlab", {}), ("postmark", {}), ("microsoft_graph", {}), ("token", {}), ("token", {"query": "token"})],
)
def test_curl_takes_a_token_from_the_environment(run, receiver, name, settings):
    with installed():
        program("curl", "curl")
    options = [f"--set={name}={value}" for name, value in settings.items()]
    result = run("send", f"{receiver.url}/h", "-p", name, "--secret", TOKEN, *options, "--curl")
    assert "hunter2" not in result.output
    assert "WEBHOOK_GUARD_SECRET" in result.stderr
    env = {"PATH": "/usr/bin:/usr/local/bin", "WEBHOOK_GUARD_SECRET": TOKEN}
    subprocess.run(["sh", "-c", result.stdout], check=True, capture_output=True, env=env)
    [request] = receiver.requests
    assert providers.get(name)(TOKEN, **settings).verify(request.body, request.headers, url=request.url)


@pytest.mark.parametrize("option", [(), ("--json",)])
@pytest.mark.parametrize("setting", ["query=token", "scheme=basic"])
def test_a_token_that_the_server_echoes_is_not_printed(run, receiver, setting, option):
    command = ("send", f"{receiver.url}/h", "-p", "token", "--secret", "hunter2 & Zoë", "--set", setting, *option)
    run(*command)
    [request] = receiver.requests
    basic = request.headers.get("Authorization", "")
    receiver.answer = 307, {"Location": request.url}, f"moved: {request.url} {basic} hunter2 & Zoë".encode()
    output = run(*command, status=1).output
    assert "moved: " in output
    assert "hunter2" not in output
    assert not basic or basic.split()[1] not in output


def test_explain_does_not_print_a_token(run):
    for given in (f"Bearer {TOKEN}", f"Bearer {TOKEN}x", f"Token {TOKEN}", TOKEN):
        options = ("-p", "token", "--secret", TOKEN, "-d", "{}", "-H", f"Authorization: {given}")
        assert "hunter2" not in run("explain", *options, status=int(given != f"Bearer {TOKEN}")).output


def test_a_standard_webhooks_private_key_may_be_given_as_the_secret(run, receiver):
    keys = json.loads(run("keygen", "ed25519", "--json").stdout)
    run("send", receiver.url, "-p", "standard-webhooks", env={"WEBHOOK_GUARD_SECRET": keys["private_key"]})
    [request] = receiver.requests
    assert providers.StandardWebhooks(keys["public_key"]).verify(request.body, request.headers)


def test_the_public_url_is_signed_and_the_signed_query_is_posted(run, receiver):
    options = ("-p", "twilio", "--secret", "s", "-d", "@event.json", "--public-url", "https://example.com/sms")
    run("send", f"{receiver.url}/local?a=1", *options)
    [request] = receiver.requests
    assert request.url.startswith(f"{receiver.url}/local?a=1&bodySHA256=")
    url = "https://example.com/sms?" + request.url.partition("?")[2]
    assert providers.Twilio("s").verify(request.body, request.headers, url=url)


def test_settings_and_headers(run, receiver):
    settings = ("header=X-Sig", "hash=sha512", "prefix=v=", "event-type=header:X-Kind")
    options = ("-d", "@event.json", "--type", "ping", "-H", "content-type: text/plain")
    run("send", receiver.url, "-p", "hmac", "--secret", "s", *(f"--set={each}" for each in settings), *options)
    [request] = receiver.requests
    assert request.headers["X-Sig"] == "v=" + hmac.new(b"s", EVENT, "sha512").hexdigest()
    assert request.headers["X-Kind"] == "ping"
    assert request.headers.get_all("Content-Type") == ["text/plain"]


def test_an_endpoint_of_the_app_lends_its_provider(run, receiver, folder):
    (folder / "shop.py").write_text(
        "from tests.cli.support import *\nhook = make_guard('memory://').endpoint('/h', STRIPE)"
    )
    run("send", receiver.url, "-p", "shop:hook", "-d", "@event.json")
    assert stripe_accepts(receiver.requests[0])


@pytest.mark.parametrize("option", [("--secret-file", "secret"), ("--secret", "@secret"), ()])
def test_a_secret_as_people_save_it(run, receiver, folder, option):
    (folder / "secret").write_bytes(b"\xef\xbb\xbfwhsec_test \r\n")
    run("send", receiver.url, "-p", "stripe", *option, env={"WEBHOOK_GUARD_SECRET": "x" if option else "whsec_test\n"})
    assert stripe_accepts(receiver.requests[0])


def test_duplicate(run, receiver):
    answers = json.loads(run("send", receiver.url, *STRIPE, "--duplicate", "--json").stdout)
    first, second = receiver.requests
    assert [answer["status"] for answer in answers] == [200, 200]
    assert (first.body, first.headers.items()) == (second.body, second.headers.items())
    assert json.loads(first.body)["id"]


@pytest.mark.parametrize("name", ["stripe", "linear", "mailgun"])
def test_stale(run, receiver, name):
    run("send", receiver.url, "-p", name, "--secret", "s", "-d", "@event.json", "--stale")
    with pytest.raises(Rejected, match="stale_timestamp"):
        providers.get(name)("s").verify(receiver.requests[0].body, receiver.requests[0].headers)


def test_a_body_that_lacks_the_vendors_own_fields_is_sent_with_a_hint(run, receiver):
    command = ("send", receiver.url, "-p", "linear", "--secret", "s", "-d", "@event.json")
    assert "--complete" in run(*command).stderr
    assert not run(*command, "--complete").stderr
    as_it_was, completed = receiver.requests
    assert as_it_was.body == EVENT
    assert providers.Linear("s").verify(completed.body, completed.headers)


@pytest.mark.parametrize("body", [EVENT, b'{"it\'s":\n"$HOME `x` 100%"}\n', b"@-", f"-{HOSTILE}%s\\n'\0".encode()])
def test_curl_prints_a_command_that_sends_the_same_bytes(run, receiver, body):
    with installed():
        program("curl", "curl")
    script = run("send", f"{receiver.url}/a?b[]=1&c=2", *STRIPE, "-d", "@-", "--curl", input=body).stdout
    assert is_inert(script)
    assert not receiver.requests
    subprocess.run(["sh", "-c", script], check=True, capture_output=True, env={"PATH": "/usr/bin:/usr/local/bin"})
    assert receiver.requests[0].body == body
    assert stripe_accepts(receiver.requests[0])


@pytest.mark.parametrize("status", [307, 401, 500])
def test_any_answer_but_2xx_fails_and_no_redirect_is_followed(run, receiver, status):
    receiver.answer = status, {"Location": "/elsewhere"}, HOSTILE.encode()
    result = run("send", receiver.url, *STRIPE, status=1)
    assert len(receiver.requests) == 1
    assert result.stdout.startswith(str(status))
    assert ESCAPED in result.stdout


def test_a_server_that_is_not_there(run):
    assert "nothing is listening" in run("send", f"http://127.0.0.1:{free_port()}", *STRIPE, status=1).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("-p", "strip", "--secret", "s"), "did you mean stripe?"),
        (("-p", "stripe"), "give the secret"),
        (("-p", "stripe", "--secret", " "), "blank"),
        (("-p", "stripe", "--secret", "@hunter2"), "no such file"),
        (("-p", "stripe", "--secret-file", "utf16"), "not UTF-8"),
        (("-p", "discord"), "give --private-key"),
        (("-p", "discord", "--private-key", "missing.pem"), "check its path"),
        (("-p", "github", "--secret", "s", "--stale"), "no time window"),
        (("-p", "github", "--secret", "s", "--type", "a\nb"), "control character"),
        ((*STRIPE, "--set", "colour=red"), "it has livemode, tolerance"),
        ((*STRIPE, "-d", "@missing.json"), "cannot read missing.json"),
        ((*STRIPE, "-d", "event.json"), 'write "@event.json"'),
        ((*STRIPE, "-d", "{broken", "--type", "a"), "not JSON"),
    ],
)
def test_mistakes_are_named_and_nothing_is_sent(run, receiver, folder, options, message):
    (folder / "utf16").write_text("hunter2", "utf-16")
    result = run("send", receiver.url, *options, status=2)
    assert message in result.stderr
    assert "hunter2" not in result.output
    assert not receiver.requests


def test_a_duplicate_gets_a_key_or_a_note(run, receiver):
    options = ("send", receiver.url, "--secret", "s", "--duplicate")
    run(*options, "-p", "telegram", "--type", "message", "-d", '{"text":"hi"}')
    first, second = (json.loads(each.body) for each in receiver.requests)
    assert first == second == {"message": {"text": "hi"}, "update_id": int(first["update_id"])}
    assert "both will run" in run(*options, "-p", "hmac", "-d", "<a/>").stderr
    assert not run(*options, "-p", "stripe", "-d", "@event.json").stderr
    assert receiver.requests[-1].body == EVENT


def test_an_endpoint_lends_its_public_url(run, receiver, folder):
    (folder / "shop.py").write_text(
        "from tests.cli.support import *\nhook = make_guard('memory://').endpoint("
        "'/sms/{shop}', providers.Twilio('s'), public_url='https://shop.test/in/{shop}')"
    )
    run("send", f"{receiver.url}/sms/acme?a=1", "-p", "shop:hook")
    [request] = receiver.requests
    assert request.url == f"{receiver.url}/sms/acme?a=1"
    assert providers.Twilio("s").verify(request.body, request.headers, url="https://shop.test/in/acme?a=1")


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("<product/>", ["--type", "products/create"]),
        ("a product", ["-H", "X-Shopify-Topic: products/create", "-H", "Content-Type: text/plain"]),
    ],
)
def test_a_body_that_is_not_json_with_its_type_in_a_header(run, receiver, body, options):
    assert not run("send", receiver.url, "-p", "shopify", "--secret", "s", "-d", body, *options).stderr
    [event] = providers.Shopify("s").verify(receiver.requests[0].body, receiver.requests[0].headers)
    assert (event.type, event.body) == ("products/create", body.encode())
