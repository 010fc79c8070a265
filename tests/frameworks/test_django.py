"""Django through `MIDDLEWARE`, on real servers and under its own test runner. The project is in django_site."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest

from tests.frameworks.support import SECRET, post, signed
from tests.markdown import ROOT
from tests.servers import Process, free_port, wait_until

SITE = "tests.frameworks.django_site"
SERVERS = {
    "wsgi": "gunicorn django.core.wsgi:get_wsgi_application() --bind 127.0.0.1:{}",
    "asgi": "uvicorn --factory django.core.asgi:get_asgi_application --port {}",
    "wrapped-asgi": f"uvicorn {SITE}.asgi:application --root-path /shop --port {{}}",
}
PREPARE = f"""
import django, django.core.management
django.setup()
django.core.management.call_command("migrate", run_syncdb=True)
from {SITE}.models import Tenant
Tenant.objects.create(name="acme", secret="{SECRET}")
"""


def sqlite(folder):
    return {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder}/site.db", "TEST": {"NAME": f"{folder}/test.db"}}


def postgresql(url):
    url = urlsplit(url)
    place = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "NAME": url.path[1:]}
    return {"ENGINE": "django.db.backends.postgresql", **place}


def environment(database, **more):
    own = {"PYTHONPATH": str(ROOT), "DJANGO_SETTINGS_MODULE": f"{SITE}.settings", "DATABASE": json.dumps(database)}
    return os.environ | own | more


@contextmanager
def served(protocol, folder, database, **variables):
    port, options = free_port(), {"cwd": folder, "env": environment(database, **variables)}
    subprocess.run([sys.executable, "-c", PREPARE], check=True, **options)
    with (
        Process([sys.executable, "-m", *SERVERS[protocol].format(port).split()], port, **options) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=20) as client,
    ):
        client.server = server
        yield client


@pytest.fixture(scope="module", params=SERVERS)
def client(request, tmp_path_factory):
    """The site is behind a proxy that strips /shop."""
    folder = tmp_path_factory.mktemp("django")
    with served(request.param, folder, sqlite(folder), FORCE_SCRIPT_NAME="/shop") as client:
        yield client


def notes(client, id):
    return [text for text in client.get("/notes").json() if text.endswith(id)]


def post_chunked(client, path, request):
    return client.post(path, content=iter([request.body[:9], request.body[9:]]), headers=request.headers)


@pytest.mark.parametrize("type", ["note", "async-note"])
@pytest.mark.parametrize("path", ["/h", "/later", "/tenants/acme", "/async-tenants/acme"])
def test_an_event_is_handled_once(client, path, type):
    id = f"{path}:{type}"
    assert [post(client, id, path, type=type).status_code for _ in range(2)] == [200, 200]
    assert wait_until(lambda: notes(client, id)) == [id]


def test_async_handlers_share_one_loop(client):
    assert [post(client, id, type="loop").json() for id in "ab"] == [1, 2]


def test_hooks_use_the_orm(client):
    assert post(client, "failing", type="fail").status_code == 500
    assert notes(client, "failing") == ["on_error failing", "on_dead failing"]


def test_other_routes_keep_their_csrf_check(client):
    assert [client.post(path).status_code for path in ("/notes", "/h", "/view")] == [403, 401, 401]


def test_chunked_bodies(client):
    assert post_chunked(client, "/h", signed("chunked", "note", text="x" * 150_000)).json() == {"status": "handled"}
    assert post_chunked(client, "/h", signed("large", "note", text="x" * 250_000)).json() == {"error": "body_too_large"}


@pytest.mark.parametrize("path", ["/view", "/async-view", "/view/"])
def test_a_forwarded_view_gets_the_whole_body_once(client, path):
    request = signed(f"forwarded to {path}", "other")
    assert [post_chunked(client, path, request).json()["body"] for _ in range(2)] == [request.body.decode()] * 2
    assert len(notes(client, f"forwarded to {path}")) == 1


def test_a_forwarded_view_keeps_its_status_cookies_and_script_name(client):
    response = post(client, "whole", "/view", status=201)
    assert (response.status_code, response.json()["url"]) == (201, "/shop/view")
    assert response.headers.get_list("set-cookie") == ['first="a b"; Path=/; SameSite=Lax', "second=c; Path=/"]


def test_the_dashboards_links_have_the_script_name(client):
    page = client.get("/dashboard/events", auth=("me", "sixteen letters or more"))
    assert {link.split("/")[1] for link in re.findall(r'href="(/[^"]*)', page.text)} == {"shop"}


@pytest.mark.parametrize("protocol", SERVERS)
def test_lookups_and_handlers_outlive_a_cut_connection(protocol, postgres, tmp_path):
    url = postgres.fresh_url()
    database = postgresql(url) | {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
    others = (
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s AND pid <> pg_backend_pid()"
    )
    with served(protocol, tmp_path, database) as client, psycopg.connect(url, autocommit=True) as admin:
        for id in ("before", "after"):
            for path in ("/tenants/acme", "/async-tenants/acme", "/later"):
                assert post(client, id, path, type="async-note").status_code == 200
            wait_until(lambda id=id: len(notes(client, id)) == 3, "the worker")
            assert admin.execute(others, [database["NAME"]]).fetchall()


@pytest.mark.parametrize("protocol", ["wsgi", "wrapped-asgi"])
def test_a_running_job_finishes_when_the_server_stops(protocol, tmp_path):
    with served(protocol, tmp_path, sqlite(tmp_path)) as client:
        post(client, "slow", "/later", type="outlast")
        wait_until((tmp_path / "started").exists, "the job")
        client.server.stop()
    assert (tmp_path / "finished").exists()


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_the_test_clients_and_the_kit_inside_a_test_case(kind, request, tmp_path):
    database = sqlite(tmp_path) if kind == "sqlite" else postgresql(request.getfixturevalue(kind).fresh_url())
    command = [sys.executable, "-m", "django", "test", f"{SITE}.cases", "--noinput"]
    result = subprocess.run(
        command, cwd=tmp_path, env=environment(database), capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 0, result.stderr
    assert "Ran 0 tests" not in result.stderr


@pytest.mark.slow
def test_a_site_with_tenants(postgres):
    site = "tests.frameworks.tenant_site"
    variables = environment(postgresql(postgres.fresh_url()), DJANGO_SETTINGS_MODULE=f"{site}.settings")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"{site.replace('.', '/')}/cases.py"]
    result = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
