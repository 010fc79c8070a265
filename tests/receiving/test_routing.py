import pytest

from tests.receiving.clients import PASSED_THROUGH, SECRET, mac, stripe_body
from webhook_guard import providers


@pytest.mark.parametrize("declared", ["/a/hook", "/a/hook/"])
@pytest.mark.parametrize("path", ["/a/hook", "/a/hook/", "//a/hook", "/a//hook", "/a/hook\n", "///a///hook//\n"])
def test_near_spellings_match_and_never_redirect(guard, client, stripe, seen, declared, path):
    guard.endpoint(declared, stripe)
    assert client.request(path).said == (401, "missing_signature")
    assert client.deliver(path=path).said == (200, "handled")
    assert client.deliver(path=declared).said == (200, "duplicate")


@pytest.mark.parametrize("path", ["/", "", "/a", "/a/hooks", "/a/hook/x", "/x/a/hook", "/A/hook", "/t", "/t/1/2", "*"])
def test_other_requests_pass_through_with_their_body(guard, client, stripe, path):
    guard.endpoint("/a/hook", stripe, max_body_size=1)
    guard.endpoint("/t/{tenant}", stripe)
    response = client.request(path, b"for the app")
    assert (response.status, response.body) == (PASSED_THROUGH, b"for the app")


def test_an_endpoint_at_the_root(guard, client, stripe, seen):
    guard.endpoint("/", stripe)
    assert client.post(stripe_body(), "", root="/hooks").said == (200, "handled")
    assert client.request("/x").status == PASSED_THROUGH


def test_a_literal_segment_beats_a_parameter(guard, client, stripe, seen):
    for path in ("/{a}/x", "/fixed/x", "/fixed/{b}/y", "/{c}/z"):
        guard.endpoint(path, stripe)
    for path in ("/fixed/x", "/é %/x", "/fixed/x/y", "/fixed/z"):
        client.deliver(path=path)
    assert [(event.endpoint, event.params) for event in seen] == [
        ("/fixed/x", {}),
        ("/{a}/x", {"a": "é %"}),
        ("/fixed/{b}/y", {"b": "x"}),
        ("/{c}/z", {"c": "fixed"}),
    ]


@pytest.mark.parametrize("root", ["/api", "/api/v1", "/café"])
@pytest.mark.parametrize("with_prefix", [False, True])
def test_a_mounted_app_may_name_its_path_with_or_without_the_prefix(guard, client, stripe, seen, root, with_prefix):
    guard.endpoint(f"{root}/hé" if with_prefix else "/hé", stripe)
    assert client.post(stripe_body(), "/hé", root=root).said == (200, "handled")
    assert client.request("/other", root=root).status == PASSED_THROUGH


def test_each_tenant_has_its_own_key_and_its_own_events(guard, client, seen, either):
    secrets = {"acme": "acme-secret", "zeta": ["new-secret", "old-secret"]}
    guard.endpoint("/h/{tenant}", providers.Stripe(either(lambda params: secrets.get(params["tenant"]))))
    body = stripe_body()
    assert client.post(body, "/h/acme", secret="acme-secret").said == (200, "handled")
    assert client.post(body, "/h/zeta", secret="acme-secret").said == (401, "bad_signature")
    assert client.post(body, "/h/nobody", secret="acme-secret").said == (401, "bad_signature")
    assert client.post(body, "/h/zeta", secret="old-secret").said == (200, "handled")
    assert [(event.params, event.key_index) for event in seen] == [({"tenant": "acme"}, 0), ({"tenant": "zeta"}, 1)]


def test_a_signed_url_is_the_public_one(guard, client, seen):
    provider = providers.HMAC(SECRET, signed="{url}{body}")
    guard.endpoint("/h/{tenant}", provider, public_url="https://shop.test/h/{tenant}")
    headers = {"X-Signature": mac(b"https://shop.test/h/acme?a=1&b=%2F{}")}
    forwarded = {"X-Forwarded-Host": "evil.test", "X-Forwarded-Proto": "http", "Forwarded": "host=evil.test"}
    assert client.request("/h/acme", b"{}", headers | forwarded, query="a=1&b=%2F").said == (200, "handled")
    assert client.request("/h/acme", b"{}", headers, query="a=2&b=%2F").said == (401, "bad_signature")
    assert client.request("/h/zeta", b"{}", headers, query="a=1&b=%2F").said == (401, "bad_signature")
    headers = {"X-Signature": mac(b"http://evil.test/h/acme{}")}
    assert client.request("/h/acme", b"{}", headers | forwarded).said == (401, "bad_signature")


def test_a_named_endpoint_keeps_its_events_when_its_path_changes(make_guard, serve, stripe, tmp_path):
    answers = []
    for path in ("/old", "/new"):
        guard = make_guard(f"sqlite:///{tmp_path}/store.db")
        guard.endpoint(path, stripe, name="billing").on("*")(repr)
        answers.append(serve(guard).deliver(path=path).said)
    assert answers == [(200, "handled"), (200, "duplicate")]
