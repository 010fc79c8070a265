"""The app that test_servers.py runs. Its store and its files are in the working directory."""

import hashlib
from pathlib import Path

import flask
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.receiving.clients import SECRET
from tests.servers import wait_until
from webhook_guard import ASGIMiddleware, Reply, WebhookGuard, providers, verified_event

LIMIT = 200_000
guard = WebhookGuard()
stripe = providers.Stripe(SECRET)
guard.endpoint("/h", stripe, max_body_size=LIMIT)
guard.endpoint("/impatient", stripe, body_timeout=0.1)
guard.endpoint("/later", stripe, background=True)
guard.endpoint("/view", stripe, forward=True)


@guard.endpoint("/tenants/{name}", stripe).on("*")
def greet(event):
    return Reply(json=dict(event.params))


@guard.on("*")
def note(event):
    if event.type == "gated":
        wait_until(Path(f"{event.id}.open").exists)
    with open(f"{event.id}.runs", "a") as runs:
        print(hashlib.sha256(event.body).hexdigest(), file=runs)


async def view(request):
    return Response(verified_event(request).id.encode() + await request.body())


asgi = ASGIMiddleware(Starlette(routes=[Route("/view", view, methods=["POST"])]), guard)

wsgi = flask.Flask(__name__)
wsgi.post("/view")(lambda: verified_event(flask.request).id.encode() + flask.request.get_data())
guard.init_app(wsgi)
