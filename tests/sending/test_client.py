"""One post: what is made of any answer, whose fault a failure is, and what is left open. All of it is on loopback."""

import asyncio
import base64
import errno
import gzip
import os
import socket
import ssl
import threading
import time
import traceback
import zlib
from contextlib import contextmanager, suppress

import pytest
import uvloop

from tests.sending.limits import open_files
from tests.sending.proxy import Proxy
from tests.servers import wait_until
from webhook_guard import ConfigError
from webhook_guard.errors import JobError
from webhook_guard.sending.http import connections, dialer
from webhook_guard.sending.http.addresses import AddressPolicy, check_proxy
from webhook_guard.sending.http.client import Client
from webhook_guard.sending.http.errors import Blocked, LocalFault, StaleConnection

LOOPBACK = AddressPolicy(allow_http=True, allow_networks=["127.0.0.1/32"])
OK = b"HTTP/1.1 200 OK\r\n"
CREDENTIALS = base64.b64encode(b"me:hunter2/@").decode()


@pytest.fixture(params=[asyncio, uvloop], ids=["asyncio", "uvloop"])
def run(request):
    """Runs `scenario(client)` with a new client."""

    def run(scenario, policy=LOOPBACK, timeout=30, tls=None, **options):
        async def main():
            client = Client(policy, timeout, tls, **options)
            try:
                return await scenario(client)
            finally:
                assert client.in_flight == 0
                await client.close()

        return request.param.run(main())

    return run


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """Every name leads to 127.0.0.1, after any call of `lookups.before`."""

    def getaddrinfo(host, port, *arguments, **options):
        getaddrinfo.hosts.append(host)
        getaddrinfo.before(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", ("127.0.0.1", port))]

    getaddrinfo.hosts, getaddrinfo.before = [], lambda host: None
    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return getaddrinfo


def post(url, times=1, body=b"{}", headers=()):
    async def scenario(client):
        return [await client.post(url, body, dict(headers), 0) for _ in range(times)][-1]

    return scenario


def answer_and_stay(subscriber, response):
    def answer(request, socket):
        socket.sendall(response)
        subscriber.released.wait()

    subscriber.answer = answer


@contextmanager
def serving(handle, tls=None):
    """Yields the URL of a server that reads the start of each request, and leaves the rest to `handle`."""

    def serve(connection):
        with suppress(OSError), tls.wrap_socket(connection, server_side=True) if tls else connection as connection:
            handle(connection, connection.recv(1000))

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"{'https' if tls else 'http'}://localhost:{listener.getsockname()[1]}/"
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)


def read_body(connection, start, size):
    count = start.count(b"~")
    while count < size and (data := connection.recv(65_536)):
        count += data.count(b"~")
    return count


def short(value):
    return ascii(value)[:50]


def test_the_request_is_what_was_given(run, subscriber):
    run(post(f"{subscriber.url}?a=%2F", headers={"X-Key": "k"}), user_agent="Acme/1")
    ours = {"host": f"127.0.0.1:{subscriber.port}", "user-agent": "Acme/1", "accept-encoding": "identity"}
    ours["accept"] = "*/*"
    assert subscriber.requests == [("/hooks?a=%2F", {**ours, "x-key": "k", "content-length": "2"}, b"{}")]


def test_a_subscriptions_own_accept_header_is_the_only_one(run):
    with serving(lambda socket, start: socket.sendall(OK + b"\r\n" + start)) as url:
        request = run(post(url, headers={"ACCEPT": "text/plain"})).start
    assert "ACCEPT: text/plain" in request and "*/*" not in request


def test_the_added_headers_are_those_sent_but_for_the_proxys_credentials(run, proxy, subscriber):
    async def scenario(client):
        await post("http://hooks.test:81/")(client)
        return client.added_headers("http://hooks.test:81/")

    added, sent = run(scenario, proxy=proxy.url), subscriber.requests[0].headers
    del sent["proxy-authorization"], sent["content-length"]
    assert {name.lower(): value for name, value in added.items()} == sent


def test_a_header_cannot_inject_another(run, subscriber):
    with pytest.raises(LocalFault, match="line break"):
        run(post(subscriber.url, headers={"A": "b\r\nC: d"}))
    assert subscriber.connections == 0


@pytest.mark.parametrize(
    ("response", "start"),
    [
        (OK + b"X: " + b"x" * 9600 + b"\r\nContent-Length: 2\r\n\r\nok", "ok"),
        (OK + b"".join(b"X%d: y\r\n" % n for n in range(140)) + b"Content-Length: 2\r\n\r\nok", "ok"),
        (OK + b"no colon\r\n \0\xff: \r\nContent-Length: 2\r\n\r\nok", "ok"),
        (b"HTTP/1.1 200\nContent-Length: 2\n\nok", "ok"),
        (
            b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nA: b\r\n\r\n" + OK + b"Content-Length: 2\r\n\r\nok",
            "ok",
        ),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\nzz\r\n", "ok…[cut]"),
        (OK + b"Content-Length: 9\r\n\r\nok", "ok…[cut]"),
        (OK + b"X: " + b"x" * 200_000, ""),
        (OK + b"X: y\r\n" * 20_000, ""),
        (OK + b"X: y", ""),
    ],
    ids=short,
)
def test_a_2xx_status_line_is_success_whatever_follows(run, subscriber, response, start):
    async def scenario(client):
        answer = await post(subscriber.url)(client)
        subscriber.released.set()
        return answer

    answer_and_stay(subscriber, response)
    assert run(scenario, timeout=3600) == (200, start, 0, {}, False)


@pytest.mark.parametrize(
    ("response", "why"),
    [
        (b"", "the connection was closed with no answer"),
        *((it, "no valid HTTP status line") for it in (b"SSH-2.0\r\n", b"HTTP/1.1 2000 OK\r\n\r\n", b"\0" * 99)),
        (b"HTTP/1.1 100 Continue\r\n\r\n" * 5000, "no valid HTTP status line"),
    ],
    ids=short,
)
def test_an_error_says_what_happened(run, subscriber, response, why):
    subscriber.answer = lambda request, socket: socket.sendall(response)
    with pytest.raises(JobError, match=why):
        run(post(subscriber.url))


def test_so_does_a_failure_to_connect(run, subscriber, new_subscriber, tls, lookups):
    def unknown(host):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    closed, secure, lookups.before = new_subscriber(), new_subscriber(tls=tls.server), unknown
    closed.close()
    for url, why in [
        (closed.url, f"Cannot connect to 127.0.0.1:{closed.port}: Connection refused"),
        ("http://gone.test/", "Cannot look up gone.test: Name or service not known"),
        (secure.url, "Cannot set up TLS with .*: certificate verify failed: self.signed certificate"),
    ]:
        with pytest.raises(JobError, match=f"^{why}$"):
            run(post(url))
    subscriber.answer = subscriber.hang
    with pytest.raises(JobError, match=r"^no answer within 0.1 s$"):
        run(post(subscriber.url), timeout=0.1)


@pytest.mark.parametrize(
    ("response", "count"),
    [
        (OK + b"Content-Length: 2\r\n\r\nok", 1),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", 1),
        (OK + b"Connection: Close\r\nContent-Length: 0\r\n\r\n", 3),
        (OK + b"Content-Length: 2000\r\n\r\n" + b"x" * 2000, 1),
        (OK + b"Content-Length: 0\r\n\r\nHTTP/1.1 500 A second answer\r\n\r\n", 3),
    ],
    ids=short,
)
def test_only_a_connection_with_nothing_left_on_it_is_reused(run, response, count):
    accepted = []

    async def serve(reader, writer):
        accepted.append(writer)
        while await reader.read(65_536):
            writer.write(response)

    async def scenario(client):
        async with await asyncio.start_server(serve, sock=listener):
            status = (await post(f"http://127.0.0.1:{listener.getsockname()[1]}/", 3)(client)).status
            for writer in accepted:
                writer.close()
            return status

    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert (run(scenario), len(accepted)) == (200, count)


@pytest.mark.parametrize("is_tls", [False, True])
def test_a_kept_connection_that_gives_no_answer_is_reported_and_its_like_are_not_used(run, new_subscriber, tls, is_tls):
    subscriber, together = new_subscriber(tls=tls.server if is_tls else None), threading.Barrier(3)
    url = subscriber.url.replace("127.0.0.1", "localhost")

    async def scenario(client):
        subscriber.answer = lambda request, socket: 200 + together.wait(30)
        await asyncio.gather(*(post(url)(client) for _ in range(3)))
        subscriber.answer = lambda request, socket: None
        with pytest.raises(StaleConnection):
            await post(url)(client)
        assert (len(subscriber.requests), subscriber.connections) == (4, 3)
        subscriber.answer = 204
        await post(url, 2)(client)
        assert (len(subscriber.requests), subscriber.connections) == (6, 4)

    run(scenario, tls=tls.client)


@pytest.mark.parametrize("is_tls", [False, True])
def test_a_connection_that_the_server_closed_while_idle_is_replaced(run, tls, is_tls):
    is_idle, is_dropped = threading.Event(), threading.Event()

    def handle(connection, start):
        connection.sendall(OK + b"Content-Length: 0\r\n\r\n")
        is_idle.wait(30)
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)
        is_dropped.set()

    async def scenario(client):
        await post(url)(client)
        is_idle.set()
        await asyncio.to_thread(is_dropped.wait, 30)
        return await post(url)(client)

    with serving(handle, tls.server if is_tls else None) as url:
        assert run(scenario, tls=tls.client).status == 200


@pytest.mark.parametrize("is_tls", [False, True])
def test_a_200_from_a_server_that_closes_without_reading_is_never_lost(run, tls, is_tls):
    async def scenario(client):
        return {(await post(url, body=b"~" * 100_000)(client)).status for _ in range(8)}

    with serving(lambda socket, start: socket.sendall(OK + b"\r\n"), tls.server if is_tls else None) as url:
        assert run(scenario, tls=tls.client) == {200}


@pytest.mark.parametrize("is_tls", [False, True])
def test_nor_is_it_when_a_write_fails_before_it_is_read(run, tls, is_tls, monkeypatch):
    is_stuck, is_closed = threading.Event(), threading.Event()

    def handle(connection, start):
        is_stuck.wait(30)
        connection.sendall(OK + b"Content-Length: 2\r\n\r\nok")
        connection.close()
        is_closed.set()

    def pause_writing(self, real=connections.Connection.pause_writing):
        """The loop meets the reset on a write first, as it may when it is busy."""
        real(self)
        self._tcp.pause_reading()
        is_stuck.set()
        is_closed.wait(30)

    monkeypatch.setattr(connections.Connection, "pause_writing", pause_writing)
    with serving(handle, tls.server if is_tls else None) as url:
        assert run(post(url, body=b"~" * 10_000_000), tls=tls.client)[:2] == (200, "ok")


@pytest.mark.parametrize("is_tls", [False, True])
@pytest.mark.parametrize("room", [64, 0], ids=["in the background", "within the post"])
def test_a_subscriber_that_reads_well_after_its_2xx_gets_the_whole_body(run, tls, is_tls, room, monkeypatch):
    chunked, counts = OK + b"Transfer-Encoding: chunked\r\n\r\n", []
    answers = [
        *((chunked, b"1\r\na\r\n"), (chunked + b"zz\r\n", b"a"), (OK, b"A: b\r\n")),
        *((OK + b"\r\n", b"a"), (OK + b"Content-Length: 9000\r\n\r\n" + b"a" * 5000, b"a")),
    ]

    def handle(connection, start):
        first, more = answers.pop()
        connection.sendall(first)
        for _ in range(3):  # Had we hung up, these would be met with a reset.
            time.sleep(0.05)
            connection.sendall(more)
        counts.append(read_body(connection, start, 300_000))

    async def scenario(client):
        return await asyncio.gather(*(post(url, body=b"~" * 300_000)(client) for _ in range(5)))

    monkeypatch.setattr(connections, "_MOMENT", 0.01)
    monkeypatch.setattr(connections, "MAX_LINGERING", room)
    with serving(handle, tls.server if is_tls else None) as url:
        assert {response.status for response in run(scenario, tls=tls.client)} == {200}
    assert counts == [300_000] * 5


@pytest.mark.parametrize("is_tls", [False, True])
def test_so_does_one_that_reads_most_of_a_second_after_a_chunked_200(run, tls, is_tls):
    endings, counts = [b"", b"0\r\n\r\n"], []

    def handle(connection, start):
        ending = endings.pop()
        connection.sendall(OK + b"Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n" + ending)
        time.sleep(0.8)
        if not ending:
            connection.sendall(b"1\r\na\r\n")
        counts.append(read_body(connection, start, 300_000))

    async def scenario(client):
        return await asyncio.gather(*(post(url, body=b"~" * 300_000)(client) for _ in range(2)))

    with serving(handle, tls.server if is_tls else None) as url:
        assert {response.status for response in run(scenario, tls=tls.client)} == {200}
        assert wait_until(lambda: len(counts) == 2) and counts == [300_000] * 2


@pytest.mark.parametrize(("timeout", "last_chance"), [(0.3, 3600), (3600, 0.01)], ids=["deadline", "close"])
def test_a_2xx_that_never_ends_is_hung_up_on(run, subscriber, monkeypatch, timeout, last_chance):
    hung_up = threading.Event()
    subscriber.answer = lambda request, socket: socket.sendall(OK) or socket.recv(1) or hung_up.set()
    monkeypatch.setattr(connections, "_MOMENT", 0.01)
    monkeypatch.setattr(connections, "_LAST_CHANCE", last_chance)
    assert run(post(subscriber.url), timeout=timeout).status == 200
    assert hung_up.wait(30)


@pytest.mark.parametrize("stops_writing", [False, True])
def test_a_message_that_is_accepted_early_is_still_sent_whole(run, stops_writing):
    size, counts = 20_000_000, []

    def handle(connection, start):
        connection.sendall(OK + b"Connection: close\r\nContent-Length: 0\r\n\r\n")
        if stops_writing:
            connection.shutdown(socket.SHUT_WR)
        counts.append(read_body(connection, start, size))

    with serving(handle) as url:
        assert run(post(url, body=b"~" * size)).status == 200
        assert wait_until(lambda: counts) == [size]


def test_2000_hosts_need_fewer_than_1024_open_files(run, subscriber):
    async def some(client, numbers):
        return [(await post(f"http://host{n}.test:{subscriber.port}/")(client)).status for n in numbers]

    async def scenario(client):
        numbers = iter(range(2000))
        with open_files(900):  # The subscriber's ends count too.
            return await asyncio.gather(*(some(client, numbers) for _ in range(16)))

    assert [status for statuses in run(scenario) for status in statuses] == [204] * 2000


@pytest.mark.parametrize("host", ["127.0.0.1", "unknown.test"])
def test_running_out_of_descriptors_is_our_fault(run, subscriber, lookups, host):
    def claim_it_is_unknown(host):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    async def scenario(client):
        with open_files(0), pytest.raises(LocalFault, match="Too many open files") as fault:
            await post(f"http://{host}:{subscriber.port}/")(client)
        assert not isinstance(fault.value, JobError)
        return await post(subscriber.url)(client)

    lookups.before = claim_it_is_unknown
    assert run(scenario).status == 204


def test_slow_lookups_hold_up_no_other_host_and_are_shared(run, subscriber, lookups):
    async def scenario(client):
        slow = [asyncio.create_task(post(f"http://slow{n % 100}.test:{subscriber.port}/")(client)) for n in range(200)]
        await asyncio.sleep(0)
        try:
            quick = await post(f"http://quick.test:{subscriber.port}/")(client)
            assert client.in_flight == 200
        finally:
            subscriber.released.set()
        return quick, *await asyncio.gather(*slow)

    lookups.before = lambda host: host.startswith("slow") and subscriber.released.wait()
    assert {response.status for response in run(scenario)} == {204}
    assert len(lookups.hosts) == 101


def test_a_cancelled_post_hangs_up(run, subscriber):
    hung_up = threading.Event()
    subscriber.answer = lambda request, socket: socket.recv(1) or hung_up.set()

    async def scenario(client):
        posting = asyncio.create_task(post(subscriber.url)(client))
        while not subscriber.requests:
            await asyncio.sleep(0.001)
        posting.cancel()
        return await asyncio.to_thread(hung_up.wait, 30)

    assert run(scenario)


@pytest.fixture
def proxy(subscriber):
    proxy = Proxy(subscriber.port)
    proxy.url = f"http://me:hunter2%2F%40@{proxy.address}"
    yield proxy
    proxy.close()


def test_https_is_tunnelled_through_a_proxy_whose_own_address_is_exempt(run, proxy, new_subscriber, tls, lookups):
    subscriber = new_subscriber(tls=tls.server)
    any_name = ssl.create_default_context(cafile=tls.path)
    proxy.upstream, any_name.check_hostname = subscriber.port, False
    assert run(post("https://hooks.test/in", 2), AddressPolicy(), tls=any_name, proxy=proxy.url).status == 204
    head = f"CONNECT hooks.test:443 HTTP/1.1\r\nHost: hooks.test:443\r\nProxy-Authorization: Basic {CREDENTIALS}"
    assert (proxy.heads, lookups.hosts) == ([head], [])
    request = subscriber.requests[0]
    assert (request.path, request.headers["host"]) == ("/in", "hooks.test")
    assert "proxy-authorization" not in request.headers
    with pytest.raises(JobError, match="certificate verify failed: Hostname mismatch"):
        run(post("https://hooks.test/in"), tls=tls.client, proxy=proxy.url)


def test_http_is_forwarded_by_it_and_an_echo_of_its_password_is_redacted(run, proxy, subscriber):
    subscriber.answer = lambda request, socket: (502, {}, request.headers["proxy-authorization"].encode())
    assert run(post("http://hooks.test:81/in?a=1"), proxy=proxy.url)[:2] == (502, "Basic [redacted]")
    assert proxy.heads[0].startswith("POST http://hooks.test:81/in?a=1 HTTP/1.1\r\nHost: hooks.test:81\r\n")


def test_a_literal_address_is_still_checked(run, proxy, subscriber):
    with pytest.raises(LocalFault, match="not a public address; allow_networks") as fault:
        run(post(subscriber.url), AddressPolicy(allow_http=True), proxy=proxy.url)
    assert fault.value.for_customer == "127.0.0.1 is not a public address"
    assert proxy.heads == []


@pytest.mark.parametrize(
    ("scheme", "refusal", "fault", "why"),
    [
        *(
            (scheme, b"HTTP/1.1 407 No\r\nProxy-Authenticate: Basic\r\n\r\n", LocalFault, "407: check the user name")
            for scheme in ("http", "https")
        ),
        *(
            (scheme, None, LocalFault, "Cannot connect to the proxy: Connection refused")
            for scheme in ("http", "https")
        ),
        *(("https", refusal, LocalFault, "the proxy hung up") for refusal in (b"", b"\x05\xff")),
        ("https", b"HTTP/1.1 502 No\r\n\r\n", JobError, "Cannot connect to hooks.test:443: it could not be reached"),
        *(("https", b"HTTP/1.1 %d No\r\n\r\n" % n, Blocked, f"the proxy answered {n}") for n in (403, 407)),
    ],
)
def test_the_proxys_faults_are_ours_and_show_no_password(run, proxy, scheme, refusal, fault, why):
    proxy.refusal = refusal
    if refusal is None:
        proxy.close()
    with pytest.raises(fault, match=why) as error:
        run(post(f"{scheme}://hooks.test/"), proxy=proxy.url)
    shown = "".join(traceback.format_exception(error.value))
    assert "hunter2" not in shown and CREDENTIALS not in shown
    assert error.type is fault
    for_customer = getattr(error.value, "for_customer", str(error.value))
    assert "proxy" not in for_customer and "127.0.0.1" not in for_customer


@pytest.mark.parametrize(("status", "may_be_blocked"), [(403, True), (502, False)])
def test_a_refusal_of_plain_http_may_be_the_proxys_and_names_nothing_of_ours(
    run, proxy, subscriber, status, may_be_blocked
):
    page = b"egress.test denies 10.0.0.5 and fd00::5 and ::1, not 11.0.0.0"
    proxy.refusal = b"HTTP/1.1 %d No\r\nVia: 1.1 squid-7\r\nX-Why: 10.0.0.5\r\n\r\n%s" % (status, page)
    response = run(post("http://hooks.test/"), proxy=proxy.url.replace("127.0.0.1", "egress.test"))
    start = "[redacted] denies [redacted] and [redacted] and [redacted], not 11.0.0.0"
    assert response == (status, start, 0, {"x-why": "[redacted]"}, may_be_blocked)
    subscriber.answer = status, {"Proxy-Authenticate": "Basic"}, b""
    assert not run(post(subscriber.url)).may_be_blocked


@pytest.mark.parametrize("codes", [[errno.ENETUNREACH, errno.ECONNREFUSED], [errno.ECONNREFUSED, errno.ENETUNREACH]])
def test_a_failure_at_several_addresses_names_none_of_them(monkeypatch, codes):
    def connect(self, address):
        raise OSError(codes[address[1] - 1], f"Connect call failed {address}")

    found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", n + 1)) for n in range(len(codes))]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **options: found)
    monkeypatch.setattr(socket.socket, "connect", connect)
    with pytest.raises(JobError) as error:
        asyncio.run(post("http://hooks.test/")(Client(LOOPBACK, 30, None)))
    assert str(error.value) == "Cannot connect to hooks.test:80: Connection refused"


@pytest.mark.parametrize(("files", "fault"), [([], LocalFault), (["README"], LocalFault), (["0a1b2c3d.0"], JobError)])
def test_an_image_with_no_root_certificates_is_our_fault(run, tls, tmp_path, monkeypatch, files, fault):
    for name in files:
        (tmp_path / name).touch()
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing"))
    monkeypatch.setenv("SSL_CERT_DIR", f"{tmp_path / 'missing'}{os.pathsep}{tmp_path}")
    monkeypatch.setattr(dialer, "_default_tls", ssl.create_default_context)
    for context in (None, ssl.create_default_context()):
        with serving(None, tls.server) as url, pytest.raises(fault, match="certificate"):
            run(post(url), tls=context)


@pytest.mark.parametrize(
    "url",
    [
        *("", 5, "me:hunter2@proxy:3128", "socks5://me:hunter2@proxy", "https://me:hunter2@proxy", "http://"),
        *("http://me:hunter2/x@proxy", "http://me:hunter2@[::1", "http://me:hunter2@proxy:99999", "http://a\nb"),
    ],
)
def test_a_bad_proxy_url_is_refused_and_not_quoted(url):
    with pytest.raises(ConfigError, match="proxy must") as refusal:
        check_proxy(url)
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


def test_a_pasted_proxy_url_is_accepted():
    assert [check_proxy(url) for url in (None, " HTTP://[::1]:3128/\r\n")] == [None, "HTTP://[::1]:3128/"]


def test_an_echo_of_a_header_is_redacted_even_if_it_breaks_off(run, subscriber):
    answer_and_stay(subscriber, b"HTTP/1.1 401 No\r\nContent-Length: 99\r\n\r\nBearer Zq81xTok3n is not Zq81xT")
    response = run(post(subscriber.url, headers={"Authorization": "Bearer Zq81xTok3n"}))
    assert response.start == "[redacted] is not [redacted]…[cut]"


def test_a_secret_that_the_limit_would_cut_goes_wholly(run, subscriber):
    for before in (1010, 1023):
        subscriber.answer = 401, {}, b"." * before + b"key_live_Zq81xTok3nB7" + b" " * 50
        start = run(post(subscriber.url, headers={"X-Shop": "key_live_Zq81xTok3nB7"})).start
        assert start == ("." * before + "[redacted]").ljust(1024) + "…[cut]"


@pytest.mark.parametrize(
    ("headers", "body", "start"),
    [
        ({"Content-Type": "text/plain; charset=Shift_JIS"}, "請求書".encode("shift_jis"), "請求書"),
        ({"Content-Type": 'text/html;CHARSET="iso-8859-1"'}, b"caf\xe9", "café"),
        *(({"Content-Type": f"a/b; charset={name}"}, "é".encode(), "é") for name in ("nonsense", "hex", "idna")),
        ({"Content-Type": "a/b; charset=utf-7"}, b"+2AA-", "+2AA-"),  # Half of a surrogate pair could not be stored.
        ({"Content-Encoding": "GZIP"}, gzip.compress(b"no", mtime=0), "no"),
        ({"Content-Encoding": "deflate"}, zlib.compress(b"no"), "no"),
        ({"Content-Encoding": "deflate"}, zlib.compress(b"no", wbits=-15), "no"),
        ({"Content-Encoding": "br"}, b"\x8b\x00\x80no\x03", "[compressed with br]"),
        ({"Content-Encoding": "gzip"}, b"not so", "not so"),
        ({"Content-Encoding": "gzip"}, gzip.compress(b"x" * 5_000_000, mtime=0), "x" * 1024 + "…[cut]"),
        ({}, b"x" * 1024, "x" * 1024),
        ({}, b"x" * 1025, "x" * 1024 + "…[cut]"),
        ({}, "請".encode() * 1000, "請" * 682 + "…[cut]"),
    ],
    ids=short,
)
def test_a_body_is_decoded_as_declared_and_marked_where_it_is_cut(run, subscriber, headers, body, start):
    subscriber.answer = 400, headers, body
    assert run(post(subscriber.url)).start == start


def test_a_failures_headers_are_kept_within_bounds_and_without_secrets(run, subscriber):
    headers = {"Set-Cookie": "a=b", "WWW-Authenticate": "Basic", "Location": "/login?to=%2FZq81xTok3n", "X": "x" * 999}
    subscriber.answer = 302, headers | {f"N{n}": n for n in range(99)}, b""
    kept = run(post(f"{subscriber.url}/Zq81xTok3n")).headers
    assert (len(kept), kept["…[cut]"]) == (21, "84 more")
    assert list(kept.items())[:4] == [
        *(("set-cookie", "[redacted]"), ("www-authenticate", "Basic")),
        *(("location", "/login?to=%2F[redacted]"), ("x", "x" * 200 + "…[cut]")),
    ]
