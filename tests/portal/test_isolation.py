"""No page, form or id of one tenant reaches another's data."""

import re

import pytest

from tests.dashboard.hosting import MARKUP, links
from tests.portal.product import PATH, forms
from tests.stores.dumps import everything_in

FIELDS = {"url": "https://example.com/new", "types": "*", "hours": "24", "type": "invoice.paid", "all": "on"}


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture
def secrets(sender, subscriber, clock):
    """Gives acme something of every kind, and returns what only acme may see, with what it alone may change by."""
    acme = sender.tenant("acme")
    subscriber.answer = lambda request, socket: (
        500,
        {"Location": request.path},
        f"Cannot POST {request.path}".encode(),
    )
    made = [
        acme.subscribe(
            f"{subscriber.url}/private-path", description="acmes-note", headers={"X-Key": "acmes-key"}, ordered=ordered
        )
        for ordered in (False, True)
    ]
    for pause in 0, 600, 0, 400:
        acme.send("account.closed", "acmes-data")
        clock.advance(pause)
        sender.drain()
    acme.disable(made[0].id)
    sender.tenant("globex").subscribe("https://example.com/globex")
    subscriber.requests.clear()
    return [each.secret for each in made] + ["private-path"]


def crawl(customer):
    """Returns each page by its address, and each form's."""
    pages, unseen = {}, [customer.home]
    while unseen:
        if (url := unseen.pop()) not in pages:
            pages[url] = page = customer.get(url)
            assert page.status_code == 200, url
            unseen += [each.partition("#")[0] for each in links(page, PATH) if each not in forms(page)]
    return pages, {action for page in pages.values() for action in forms(page)}


def acmes_rows(store):
    return re.findall(r"\('(?:sub_|msg_)[^()]*acme.*?'\)", everything_in(store))


def test_every_link_and_form_is_dead_to_everybody_else(enter, secrets, sender, store, subscriber, clock):
    acme = enter()
    pages, actions = crawl(acme)
    routes = {url.partition("?")[0].removeprefix(acme.base) for url in (*pages, *actions)}
    assert len(routes) == 15, sorted(routes)
    before = acmes_rows(store)
    assert len(before) == 10
    requests = [*(("GET", url) for url in pages), *(("POST", url) for url in actions)]

    def attempt(customer, hidden, base=acme.base, **headers):
        statuses = set()
        for method, url in requests:
            answer = customer.request(
                method, url.replace(acme.base, base), FIELDS if method == "POST" else None, **headers
            )
            assert [text for text in hidden if text in answer.text] == [], url
            statuses.add((method, answer.status_code, answer.headers.get("location") == "/settings"))
        assert (acmes_rows(store), subscriber.requests) == (before, [])
        return statuses

    ids = {each.id for each in sender.tenant("acme").outbox.list()}
    everything, ended = [*secrets, "acmes-", subscriber.url, *ids], {("GET", 303, True), ("POST", 403, False)}
    globex, reader = enter("globex"), enter(read_only=True)
    assert attempt(globex, everything) == ended
    assert {status for _, status, _ in attempt(globex, everything, globex.base)} == {200, 303, 404}
    assert attempt(reader, [*secrets, "acmes-key"]) == {("GET", 200, False), ("GET", 403, False), ("POST", 403, False)}
    assert attempt(acme, everything, Cookie="") == ended

    requests, every_request = [each for each in requests if each[0] == "POST"], requests
    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "", "Origin": "https://example.com"},
    ):
        assert attempt(acme, everything, **headers) == {("POST", 403, False)}
    requests = every_request

    sender.tenant("acme").end_portal_sessions()
    assert attempt(acme, everything) == attempt(reader, everything) == ended
    assert globex.get("endpoints").status_code == 200
    late = enter()
    clock.advance(3600)
    assert attempt(late, everything) == ended


def test_a_read_only_session_is_offered_nothing_that_it_may_not_do(enter, secrets):
    pages, actions = crawl(enter(read_only=True))
    assert actions == set()
    assert [url for url, page in pages.items() if any(each in page.text for each in secrets)] == []
    assert any("Cannot POST /…" in page.text for page in pages.values())


def test_no_page_has_a_headers_value_or_a_word_of_ours(enter, secrets):
    for url, page in crawl(enter())[0].items():
        shown = re.sub("<[^>]*>", " ", page.text.partition("</style>")[2])
        assert not re.findall(r"(?i)acmes-key|subscription|tenant|\bdead\b|\bjob|lease|outbox|replay|sub_", shown), url


def test_what_a_customer_types_or_their_server_answers_stays_text(enter, sender, subscriber):
    acme, subscriber.answer = enter(), (500, {"X-Why": MARKUP, "Content-Type": "text/html"}, MARKUP.encode())
    page = acme.post(
        "endpoints/new", url=f"{subscriber.url}?'><img>", types="*", description=MARKUP, headers=f"X-A: {MARKUP}"
    )
    tested = acme.press(page, "example")
    sender.tenant("acme").send("account.closed", {MARKUP: MARKUP})
    sender.drain()
    refused = acme.post(
        "endpoints/new", **dict.fromkeys(("url", "types", "description", "headers", "rate", "version"), MARKUP)
    )
    searched = [
        acme.get(f"{route}?search={MARKUP}&type={MARKUP}&count={MARKUP}&done=retry")
        for route in ("deliveries", "deliveries/retry")
    ]
    pages = [*crawl(acme)[0].values(), tested, refused, *searched]
    assert sum("&lt;script&gt;" in page.text for page in pages) >= 7
    for page in pages:
        assert not re.search(
            "<img|<script|49", re.sub(r"<style>.*</style>|\w{5,}|[\d:.T+-]{4,}", "", page.text, flags=re.S)
        )
        assert page.headers["content-security-policy"].startswith("default-src 'none'")


def test_a_link_works_once_and_not_for_long(client, sender, clock, store):
    acme = sender.tenant("acme")
    once, late, revoked = (acme.portal_link("ann") for _ in range(3))
    assert once.partition("token=")[2] not in everything_in(store)
    assert "set-cookie" not in client.head(once).headers
    assert "set-cookie" in client.get(once).headers
    assert client.get(PATH, follow_redirects=True).url.path.endswith("/endpoints")
    clock.advance(299)
    acme.end_portal_sessions()
    late = acme.portal_link("ann", expires=1)
    clock.advance(1)
    for link in once, late, revoked, f"{PATH}/enter":
        answer = client.get(link)
        assert (answer.headers["location"], answer.headers.get("set-cookie")) == ("/settings", None)


def test_deleting_a_tenant_ends_its_sessions(enter, sender, store, subscriber):
    acme = enter()
    acme.press(acme.post("endpoints/new", url=subscriber.url, types="*"), "example")
    sender.tenant("acme").delete()
    assert acme.get("endpoints").headers["location"] == "/settings"
    assert not re.search("acme|ann@", everything_in(store))
