"""The same small site in each framework: one view, at /h, that is given the request and its form."""

import django.http
import fastapi
import flask
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.urls import path

from webhook_guard import ASGIMiddleware, WSGIMiddleware

# Each takes a guard and `view(request, form)`, which returns a status and a text.


def flask_site(guard, view):
    app = flask.Flask(__name__)

    @app.before_request
    def read_form():
        flask.g.form = flask.request.form.to_dict()

    app.post("/h")(lambda: view(flask.request, flask.g.form)[::-1])
    guard.init_app(app)
    return app


def fastapi_site(guard, view):
    app = fastapi.FastAPI()

    @app.post("/h")
    def hook(request: fastapi.Request, text: str | None = fastapi.Form(None)):
        status, content = view(request, {"text": text} if text else {})
        return fastapi.Response(content, status)

    app.add_middleware(ASGIMiddleware, guard=guard)
    return app


def django_site(handler, middleware):
    def build(guard, view):
        def hook(request):
            status, content = view(request, request.POST.dict())
            return django.http.HttpResponse(content, status=status)

        settings.ROOT_URLCONF = type("URLs", (), {"urlpatterns": [path("h", hook)]})
        settings.ALLOWED_HOSTS, settings.USE_I18N = ["app"], False
        return middleware(handler(), guard)

    return build


SITES = {
    "flask": ("wsgi", flask_site),
    "fastapi": ("asgi", fastapi_site),
    "django-wsgi": ("wsgi", django_site(WSGIHandler, WSGIMiddleware)),
    "django-asgi": ("asgi", django_site(ASGIHandler, ASGIMiddleware)),
}
