"""A product that offers webhooks, under each framework. As a program, its arguments are a framework and a port."""

import html
import os
import re
import ssl
import sys
from datetime import date
from http.cookies import SimpleCookie
from wsgiref.simple_server import make_server

from pydantic import BaseModel, Field

from webhook_guard import RetryPolicy, Sender

PATH = "/webhooks/portal"


class Line(BaseModel):
    sku: str
    quantity: int = 1


class Invoice(BaseModel):
    total: int = Field(description="In cents.")
    due: date | None = None
    lines: list[Line] = []


def new_sender(store, portal=None, **options):
    """It may post to loopback, and tries each delivery twice."""
    options = {"allow_http": True, "allow_networks": ["127.0.0.1"], "retry": RetryPolicy([600], jitter=0)} | options
    sender = Sender("k" * 32, store, versions=["2026-01", "2027-01"], **options)
    sender.event_type("invoice.paid", Invoice, description="An invoice was paid in full.", example={"total": 4200})
    sender.event_type("account.closed", description="An account was closed.")
    sender.portal(PATH, **{"title": "Acme", "return_url": "/settings", "max_subscriptions": 3} | (portal or {}))
    return sender


class Customer:
    """A browser with one cookie, on our own page. It has followed `link`."""

    def __init__(self, client, link):
        self._client, entered = client, client.get(link)
        client.cookies.clear()
        self.cookie = "; ".join(f"{c.key}={c.value}" for c in SimpleCookie(entered.headers["set-cookie"]).values())
        self.home = entered.headers["location"]
        self.base = self.home.rpartition("/")[0]

    def request(self, method, url, data=None, **headers):
        url = url if url.startswith("/") else f"{self.base}/{url}"
        headers = {"Cookie": self.cookie, "Sec-Fetch-Site": "same-origin"} | headers
        return self._client.request(method, url, data=data, headers=headers)

    def get(self, url):
        return self.request("GET", url)

    def post(self, url, /, **fields):
        """Returns the page that the form leads to."""
        answer = self.request("POST", url, fields)
        return self.get(answer.headers["location"]) if answer.status_code == 303 else answer

    def press(self, page, route, **fields):
        [action] = [each for each in forms(page) if each.partition("?")[0].endswith(route)]
        return self.post(action, **fields)


def forms(page):
    return [html.unescape(url) for url in re.findall(r'method="post" action="([^"]*)"', page.text)]


def with_fastapi(port):
    import uvicorn
    from fastapi import FastAPI
    from fastapi.responses import RedirectResponse

    app = FastAPI()
    sender.init_app(app)
    app.get("/settings")(lambda: RedirectResponse(sender.tenant("acme").portal_link("ann@example.com")))
    uvicorn.run(app, port=port)


def with_flask(port):
    from flask import Flask, redirect

    app = Flask(__name__)
    sender.init_app(app)
    app.get("/settings")(lambda: redirect(sender.tenant("acme").portal_link("ann@example.com")))
    app.run(port=port)


def with_django(port):
    import django
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.shortcuts import redirect
    from django.urls import path

    from tests.dashboard.django_site import ThreadingServer

    settings.configure(
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF=__name__,
        WEBHOOK_GUARD=["tests.dashboard.django_site.guard", f"{__name__}.sender"],
        MIDDLEWARE=["webhook_guard.integrations.django.GuardMiddleware", "django.middleware.csrf.CsrfViewMiddleware"],
    )
    django.setup()
    urlpatterns.append(path("settings", lambda request: redirect(sender.tenant("acme").portal_link("ann@example.com"))))
    make_server("127.0.0.1", port, get_wsgi_application(), ThreadingServer).serve_forever()


if __name__ == "__main__":
    root, authority, urlpatterns = os.environ.get("PUBLIC_ROOT"), os.environ.get("AUTHORITY"), []
    sender = new_sender(
        os.environ["WEBHOOK_GUARD_STORE"],
        root and {"public_url": root + PATH, "return_url": f"{root}/settings"},
        ssl_context=authority and ssl.create_default_context(cafile=authority),
        allow_networks=["127.0.0.1", "::1"],
        encrypt_bodies=True,
    )
    globals()[f"with_{sys.argv[1]}"](int(sys.argv[2]))
