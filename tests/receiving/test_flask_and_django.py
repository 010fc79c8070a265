import flask
import pytest
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connections
from django.db.utils import ConnectionHandler
from django.http import HttpResponse
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix

from tests.connections import django_defaults  # noqa: F401
from tests.receiving.clients import stripe_body
from tests.receiving.frameworks import SITES
from tests.receiving.scripts import script, states
from webhook_guard import ConfigError
from webhook_guard.integrations.django import manage_connections


@pytest.mark.parametrize("protocol", ["wsgi"])
class TestFlask:
    @pytest.fixture
    def app(self, guard):
        app = flask.Flask("shop")
        guard.init_app(app)
        return app

    def test_each_attempt_has_its_own_app_context(self, guard, endpoint, app, connect, clock, either):
        log = []
        app.teardown_appcontext(lambda error: log.append(("teardown", flask.g.attempt, type(error))))

        @guard.around
        def number(event):
            flask.g.setdefault("attempt", event.attempt)
            yield

        @endpoint.on("*")
        @either
        def fail_once(event):
            log.append((flask.current_app.name, flask.g.attempt))
            if event.attempt == 1:
                raise ValueError

        assert connect(app).deliver().status == 500
        clock.advance(60)
        guard.drain()
        assert log == [("shop", 1), ("teardown", 1, ValueError), ("shop", 2), ("teardown", 2, type(None))]

    def test_a_request_uses_its_own_app_where_a_factory_made_several(self, guard, endpoint, app, connect, either):
        names, other = [], flask.Flask("other")
        guard.init_app(other)
        endpoint.on("*")(either(lambda event: names.append(flask.current_app.name)))
        connect(app).deliver("a")
        connect(other).deliver("b")
        assert names == ["shop", "other"]

    def test_a_login_check_guards_everything_else(self, endpoint, app, connect, seen):
        app.before_request(lambda: flask.redirect("/login"))
        client = connect(app)
        assert [client.deliver(path=path).status for path in ("/h", "/h/", "/admin")] == [200, 200, 302]

    def test_mounted_behind_a_proxy(self, guard, app, connect, stripe, seen):
        guard.endpoint("/h", stripe, require_https=True)
        client = connect(ProxyFix(DispatcherMiddleware(flask.Flask("outer"), {"/shop": app}), x_prefix=1))
        headers = {"X-Forwarded-Proto": "https", "X-Forwarded-Prefix": "/public"}
        assert client.post(stripe_body(), "/shop/h").said == (403, "https_required")
        assert client.post(stripe_body(), "/shop/h", headers=headers).said == (200, "handled")
        assert client.post(stripe_body(), "/h", headers=headers).status == 404

    def test_another_routes_stream_is_not_buffered(self, endpoint, app, protocol):
        made = []
        app.get("/feed")(lambda: (made.append(part) or part for part in "abc"))
        with app.test_client().get("/feed") as response:
            assert (next(response.response), made) == (b"a", ["a"])

    def test_init_app_takes_only_flask(self, guard, protocol):
        with pytest.raises(ConfigError, match="WSGIMiddleware"):
            guard.init_app(lambda environ, start_response: [])


def forbidden(request, reason):
    return HttpResponse(status=403)


@pytest.mark.usefixtures("django_defaults")
class TestDjango:
    @pytest.fixture
    def client(self, guard, protocol, connect, tmp_path, monkeypatch):
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "shop.db"}
        monkeypatch.setitem(connections.settings, "shop", ConnectionHandler({"default": database}).settings["default"])
        settings.MIDDLEWARE, settings.CSRF_FAILURE_VIEW = ["django.middleware.csrf.CsrfViewMiddleware"], forbidden
        manage_connections(guard)
        return connect(SITES[f"django-{protocol}"][1](guard, None))

    @pytest.mark.parametrize("background", [False, True])
    @pytest.mark.parametrize("is_async", [False, True])
    def test_a_handlers_connection_is_closed_after_it(self, guard, endpoint, client, is_async, background):
        used = []

        def query(event):
            with connections["shop"].cursor() as cursor:
                used.append((connections["shop"], cursor.execute("SELECT 1").fetchone()))

        async def aquery(event):
            await sync_to_async(query)(event)

        endpoint.on("*", background=background)(aquery if is_async else query)
        client.deliver()
        guard.drain()
        assert states(guard) == ["succeeded"]
        assert [(wrapper.connection, row) for wrapper, row in used] == [(None, (1,))]

    def test_csrf_protection_stays_on_for_other_routes_only(self, guard, client, stripe):
        assert client.deliver().status == 403
        script(guard.endpoint("/h", stripe))
        assert [client.deliver(path=path).said for path in ("/h", "/h/")] == [(200, "handled"), (200, "duplicate")]
