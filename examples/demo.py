"""Starts a small app on a real server, sends it good and bad requests, and shows what happened to each.

With --serve it then stays up, with the dashboard, the portal and sample traffic.
"""

import argparse
import json
import logging
import secrets
import shlex
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.responses import RedirectResponse

from webhook_guard import Event, SignedRequest, WebhookGuard, providers


@contextmanager
def running(app: Starlette, guard: WebhookGuard, listener: socket.socket) -> Iterator[None]:
    """Serve an app with the guard in front of it."""
    guard.init_app(app)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def post(port: int, path: str, request: SignedRequest) -> tuple[int, str]:
    """Send a request, and return the reply's status and outcome."""
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("POST", path, request.body, request.headers)
        response = connection.getresponse()
        answer = json.load(response)
        return response.status, answer.get("status") or answer["error"]
    finally:
        connection.close()


def fulfil(event: Event) -> None:
    """Handle a paid invoice."""
    print(f"fulfilling invoice {event.payload['data']['object']['id']!r}", flush=True)


def show_five_requests(guard: WebhookGuard, port: int) -> None:
    """Add a Stripe endpoint, and send it one genuine request and four that must not run its handler."""
    endpoint = guard.endpoint("/webhooks/stripe", providers.Stripe(f"whsec_{secrets.token_hex(16)}"))
    endpoint.on("invoice.paid")(fulfil)
    sign = partial(endpoint.provider.sign, type="invoice.paid")
    invoice = {"data": {"object": {"id": "in_1001", "amount_paid": 4200}}}
    genuine = sign(invoice, id="evt_1")
    requests = [
        ("genuine", "signed with the endpoint's secret", genuine),
        ("duplicate", "the same event again", genuine),
        ("tampered", "its amount changed after signing", genuine._replace(body=genuine.body.replace(b"4200", b"9900"))),
        ("stale", "signed an hour ago", sign(invoice, id="evt_2", now=time.time() - 3600)),
        ("oversized", "signed, but over 5 MiB", sign({**invoice, "note": "x" * endpoint.max_body_size}, id="evt_3")),
    ]
    print(f"Posting to http://127.0.0.1:{port}{endpoint.path}\n")
    for name, description, request in requests:
        status, outcome = post(port, endpoint.path, request)
        print(f"  {name:<10} {description:<34} -> {status} {outcome}")
    runs = sum(len(entry.attempts) for entry in guard.inbox.list())
    print(f"\nRequests: {len(requests)}. Handler runs: {runs}.")


def main() -> None:
    """Run the demo in a folder that is removed afterwards."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serve", action="store_true", help="stay up with the dashboard and sample traffic")
    parser.add_argument("--port", type=int, default=0, help="by default, any free one")
    options = parser.parse_args()
    try:
        listener = socket.create_server(("127.0.0.1", options.port))
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on port {options.port}: {error}")
    port = listener.getsockname()[1]
    logging.getLogger("webhook_guard").addHandler(logging.NullHandler())  # The failures here are all on purpose.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with listener, tempfile.TemporaryDirectory(prefix="webhook-guard-demo-") as folder, suppress(KeyboardInterrupt):
        with closing(WebhookGuard("memory://")) as guard, running(Starlette(), guard, listener.dup()):
            show_five_requests(guard, port)
        if options.serve:
            serve(f"sqlite:///{folder}/demo.db", listener, port)


def serve(store: str, listener: socket.socket, port: int) -> None:
    """Run the made-up shop and its dashboard until interrupted."""
    from demo_shop import Shop

    shop, password = Shop(store, port, partial(post, port)), secrets.token_hex(12)
    shop.guard.dashboard("/_webhooks", password=password, sender=shop.sender)
    shop.sender.portal("/portal", title="Demo shop", return_url="/settings/webhooks")
    app = Starlette()
    app.add_route("/settings/webhooks", lambda request: RedirectResponse(shop.sender.tenant("acme").portal_link("you")))
    shop.sender.init_app(app)
    # `make` does not put its virtual environment on the PATH, and PowerShell does not run a path that is in quotes.
    program = "webhook-guard" if shutil.which("webhook-guard") else str(Path(sys.executable).with_name("webhook-guard"))
    command = [program, "events", "list", "--store", store]
    with closing(shop), running(app, shop.guard, listener):
        shop.act_out_the_past_day()
        print(f"\nDashboard: http://127.0.0.1:{port}/_webhooks\nPassword:  {password}  (with any user name)")
        print(f"Portal:    http://127.0.0.1:{port}/settings/webhooks  (as one of the shop's customers)")
        print(f"Command:   {shlex.join(command)}")
        print("Open a dead event, read its traceback, and replay it. Ctrl-C stops the demo.", flush=True)
        while True:
            time.sleep(3)
            shop.act()


if __name__ == "__main__":
    main()
