"""A newcomer's mistakes, each of which is met with its cure."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from flask import Flask
from starlette.applications import Starlette

from tests.cli.support import COMMAND, make_guard, make_sender, write_app
from webhook_guard import ConfigError

STRIPE = ("-p", "stripe", "--secret", "whsec_test")
UNHANDLED = (200, {}, b'{"status":"unhandled"}')
SHOP = """
from flask import Flask
from starlette.applications import Starlette
from webhook_guard import ASGIMiddleware
guard, app, site = make_guard('memory://'), Starlette(), Flask('shop')
"""


@pytest.mark.parametrize(
    ("answer", "options", "note"),
    [
        (UNHANDLED, ("--type", "invoice.payed"), 'no handler matches the type "invoice.payed"'),
        (UNHANDLED, ("--json",), "Give it one with --type"),
        ((200, {}, b"[accepted]"), (), "Give it one with --type"),
        ((404, {}, b"Not Found"), ("--type", "paid"), "guard.init_app(app)"),
    ],
)
def test_send_says_why_no_handler_ran(run, receiver, answer, options, note):
    receiver.answer = answer
    assert note in run("send", receiver.url, *STRIPE, *options, status=int(answer[0] != 200)).stderr


def test_send_adds_nothing_when_a_handler_ran(run, receiver):
    receiver.answer = (200, {}, b'{"status":"handled"}')
    assert run("send", receiver.url, *STRIPE).stderr == ""


@pytest.mark.parametrize(
    "words", [["{data: {total: 100}}"], ["'{data:", "{total:", "100}}'"], [r"{\"total\": 100}"], ["[{id:1}]"]]
)
def test_json_that_a_shell_has_mangled(run, words):
    result = run("send", "http://127.0.0.1", *STRIPE, "--curl", "--type", "paid", "--data", *words, status=2)
    assert '--data "@FILE"' in result.stderr


def test_a_body_that_powershell_saved(run):
    Path("event.json").write_bytes('\ufeff{"type": "paid"}'.encode("utf-16-le"))
    assert "Save it as UTF-8" in run("send", "http://127.0.0.1", *STRIPE, "--curl", "-d", "@event.json").stderr


@pytest.mark.parametrize(
    "line",
    [
        "",
        "guard.init_app(app)",
        "guard.init_app(site)",
        "app.add_middleware(ASGIMiddleware, guard=guard)",
        "site.wsgi_app = WSGIMiddleware(site.wsgi_app, guard)",
    ],
)
def test_check_notices_a_guard_that_no_app_has(run, line):
    write_app(SHOP + line)
    warnings = json.loads(run("check", "shop:guard", "--json").stdout)["warnings"]
    assert any("guard.init_app(app)" in warning for warning in warnings) == (not line)


@pytest.mark.parametrize("middleware", [[], ["webhook_guard.integrations.django.GuardMiddleware"]])
def test_check_notices_that_django_lacks_the_middleware(monkeypatch, middleware):
    Path("config.py").write_text(f"MIDDLEWARE, WEBHOOK_GUARD = {middleware}, 'shop.guard'")
    Path("shop.py").write_text(
        "from webhook_guard import *\nguard = WebhookGuard(None)\nguard.endpoint('/h', providers.GitHub('s'))"
    )
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "config")
    assert ("MIDDLEWARE" in subprocess.check_output([*COMMAND, "check", "shop:guard"], text=True)) == (not middleware)


def test_check_of_an_app_that_has_no_guard(run):
    write_app(SHOP)
    assert "init_app(app)" in run("check", "shop:app", status=2).stderr


class Falcon:
    def add_middleware(self, middleware): ...


@pytest.mark.parametrize("app", [Falcon(), Flask, Starlette, None])
def test_init_app_says_what_to_do_with_any_other_app(app):
    with pytest.raises(ConfigError, match=r"app = WSGIMiddleware\(app, guard\)"):
        make_guard("memory://").init_app(app)
    with pytest.raises(ConfigError, match="WSGIMiddleware"):
        make_sender("memory://").init_app(app)


@pytest.mark.parametrize(
    ("file", "target"),
    [
        ("here/C:/my proj/shop.py", r"C:\my proj\shop.py"),
        ("here/shop.py", r".\shop.py"),
        ("here/shop.py", "{}/here/shop.py"),
        ("v1.0/shop.py", "{}/v1.0/shop.py"),
        ("shop.py", r"..\shop.py"),
    ],
)
def test_an_app_may_be_named_by_any_path(run, folder, monkeypatch, file, target):
    write_app("guard = make_guard('memory://')")
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    Path("shop.py").rename(file)
    (folder / "here").mkdir(exist_ok=True)
    monkeypatch.chdir("here")
    assert "fulfil" in run("check", f"{target.format(folder)}:guard").stdout
    assert Path(sys.modules["shop"].__file__).samefile(folder / file)


def test_a_path_with_no_file(run):
    assert "there is no file" in run("check", r"C:\proj\app.py:guard", status=2).stderr
