"""Starts starlette_app.py on a real server, sends it good and bad requests, and shows what happened to each.

With --serve it then stays up, with the dashboard and sample traffic.
"""

import argparse
import base64
import json
import logging
import os
import secrets
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from typing import Any

import uvicorn

from webhook_guard import ASGIMiddleware, SignedRequest


@contextmanager
def running(app: Any, listener: socket.socket) -> Iterator[None]:
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def post(port: int, path: str, request: SignedRequest) -> tuple[int, str]:
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("POST", path, request.body, request.headers)
        response = connection.getresponse()
        answer = json.load(response)
        return response.status, answer.get("status") or answer["error"]
    finally:
        connection.close()


def show_five_requests(example: Any, port: int) -> None:
    endpoint = example.stripe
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
    runs = sum(len(entry.attempts) for entry in example.guard.inbox.list())
    print(f"\nRequests: {len(requests)}. Handler runs: {runs}.")


def main() -> None:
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
        os.environ["WEBHOOK_GUARD_STORE"] = f"sqlite:///{folder}/demo.db"
        for name in ("STRIPE_WEBHOOK_SECRET", "STANDARD_WEBHOOK_SECRET"):
            os.environ[name] = f"whsec_{base64.b64encode(secrets.token_bytes(24)).decode()}"
        import starlette_app as example  # Only now, since it reads those settings.

        with closing(example.guard), running(example.app, listener.dup()):
            show_five_requests(example, port)
        if options.serve:
            serve(example, listener, port)


def serve(example: Any, listener: socket.socket, port: int) -> None:
    from demo_shop import Shop

    shop, password = Shop(port, partial(post, port)), secrets.token_urlsafe(12)
    shop.guard.dashboard("/_webhooks", password=password, sender=shop.sender)
    with closing(example.guard), closing(shop), running(ASGIMiddleware(example.app, shop.guard), listener):
        shop.act_out_the_past_day()
        print(f"\nDashboard: http://127.0.0.1:{port}/_webhooks\nPassword:  {password}  (with any user name)")
        print("Open a dead event, read its traceback, and replay it. Ctrl-C stops the demo.", flush=True)
        while True:
            time.sleep(3)
            shop.act()


if __name__ == "__main__":
    main()
