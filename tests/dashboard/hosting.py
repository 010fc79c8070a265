"""A guard on a real server in this process, under either protocol."""

import hmac
import html
import json
import re
import socket
import subprocess
import threading
from contextlib import contextmanager

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix
from werkzeug.serving import make_server

from tests.conftest import installed
from tests.servers import Process, free_port, program
from webhook_guard import ASGIMiddleware, RetryPolicy, Sender, WebhookGuard, WSGIMiddleware, providers

SECRET = "a-secret-for-the-tests"
PASSWORD = "correct horse battery"
MARKUP = """</pre></title>"'><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}"""
NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream app { %s }
  server {
    listen 127.0.0.1:%d ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
    location /ops/ { proxy_pass http://app/; proxy_set_header X-Forwarded-Prefix /ops; }
  }
}
"""


@contextmanager
def https_proxy(folder, *upstreams, port=None):
    """Yields the address at which nginx serves the app: over HTTPS, under a prefix, and with another Host."""
    with installed():
        nginx, openssl = program("nginx", "nginx-light"), program("openssl", "openssl")
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1 -keyout key.pem"
    subprocess.run([openssl, *certificate.split(), "-out", "cert.pem"], cwd=folder, check=True, capture_output=True)
    port, servers = port or free_port(), "".join(f"server 127.0.0.1:{each}; " for each in upstreams)
    (folder / "nginx.conf").write_text(NGINX % (servers, port))
    with Process([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port):
        yield f"https://127.0.0.1:{port}/ops"


@contextmanager
def serving(protocol, guard, mount="", stripped=""):
    """Yields a client of the server. The app is under `mount`, or behind a proxy that has `stripped` a prefix."""
    with (
        {"asgi": _uvicorn, "wsgi": _werkzeug}[protocol](guard, mount, stripped) as port,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        yield client
    guard.close()


@contextmanager
def _uvicorn(guard, mount, stripped):
    app = ASGIMiddleware(Starlette(), guard)
    app = Starlette(routes=[Mount(mount, app)]) if mount else app
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, root_path=stripped))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port, thread = listener.getsockname()[1], threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield port
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def _werkzeug(guard, mount, stripped):
    app = WSGIMiddleware(NotFound(), guard)
    app = DispatcherMiddleware(NotFound(), {mount.encode().decode("latin-1"): app}) if mount else app
    app = ProxyFix(app, x_prefix=1) if stripped else app
    with make_server("127.0.0.1", 0, app, threaded=True) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.port
        finally:
            server.shutdown()


class Shop:
    """A guard whose handler fails, for good, on each event with a `problem` until `is_fixed` is set."""

    def __init__(self, store="memory://", **options):
        self.guard = WebhookGuard(store, retry=RetryPolicy([]), **{"worker": False, **options})
        self.is_fixed = False
        self.fulfilled = []
        for path in ("/hooks", "/other/{tenant}"):
            provider = providers.HMAC(SECRET, event_id="id")
            self.guard.endpoint(path, provider, max_body_size=30_000_000).on("invoice.*")(self.fulfil)

    def fulfil(self, event):
        if "problem" in event.payload and not self.is_fixed:
            raise ValueError(event.payload["problem"])
        self.fulfilled.append(event.id)


def new_sender(store, **options):
    """A sender that may post to loopback, and tries each delivery once."""
    loopback = {"allow_http": True, "allow_networks": ["127.0.0.1"]}
    return Sender("k" * 32, store, worker=False, retry=RetryPolicy([]), **loopback, **options)


def post_body(client, body, path="/hooks", headers=()):
    signature = hmac.digest(SECRET.encode(), body, "sha256").hex()
    return client.post(path, content=body, headers={"X-Signature": signature, **dict(headers)})


def post_event(client, id, type="invoice.paid", *, path="/hooks", headers=(), **fields):
    return post_body(client, json.dumps({"id": id, "type": type, **fields}).encode(), path, headers)


def press(page, *names):
    """Presses buttons in turn. One whose name ends in dots may be the summary of a question."""
    for name in names:
        button = page.locator("button, summary").get_by_text(name, exact=True)
        if button.evaluate("element => element.tagName") == "SUMMARY":
            button.click()
        else:
            navigate(button)


def navigate(control):
    """Clicks a link or a button, and waits for the page that it leads to."""
    with control.page.expect_navigation():
        control.click()


def links(page, containing=""):
    """Where the page's links and forms lead."""
    found = [html.unescape(url) for url in re.findall(r'(?:href|action)="(?!#)([^"]*)"', page.text)]
    return [url for url in found if containing in url]


def ids(page):
    return re.findall(r">(evt_\w+)</code>", page.text)


def text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.text.partition('<main id="main">')[2])).split())
