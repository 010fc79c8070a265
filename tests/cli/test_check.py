import json
from contextlib import closing

import pytest

from tests.cli.support import STRIPE, make_guard, post


def write_app(folder, store):
    source = f"from tests.cli.support import *\nguard = make_guard({store!r})\nguard.endpoint('/idle', STRIPE)\napp = 1"
    (folder / "shop.py").write_text(source)


def test_it_lists_the_handlers_and_tests_the_store(run, folder, store_url):
    with closing(make_guard(store_url)) as older:
        older.endpoint("/gone", STRIPE, background=True).on("*")(lambda event: None)
        post(older, "evt_1", "paid", path="/gone")
        post(older, "evt_2", "broken")
    write_app(folder, store_url)
    output = run("check", "shop:guard").stdout
    for expected in ("/stripe  stripe", "paid, broken* -> fulfil", "/idle has no handler", "1 dead", "endpoint /gone"):
        assert expected in output
    report = json.loads(run("check", "shop.py:guard", "--json").stdout)
    assert report["error"] is None
    assert sum(report["counts"].values()) == 2


def test_a_store_that_cannot_be_written_fails(run, folder):
    write_app(folder, "sqlite:///missing/store.db")
    result = run("check", "shop:guard", status=1)
    assert "fulfil" in result.stdout
    assert "missing/store.db" in result.stderr


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("shop", "module:variable"),
        ("shopp:guard", "there is no module shopp"),
        ("shop:gaurd", "did you mean shop:guard?"),
        ("shop:app", "did you mean shop:guard?"),
    ],
)
def test_a_wrong_target_is_named(run, folder, target, message):
    write_app(folder, "memory://")
    assert message in run("check", target, status=2).stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [("import os\nos.environ['UNSET_NAME']", "KeyError: 'UNSET_NAME'"), ("\nimport nope", "nope")],
)
def test_an_app_that_does_not_import_is_one_line_with_the_place(run, folder, source, message):
    (folder / "shop.py").write_text(source)
    [line] = run("check", "shop:guard", status=1).stderr.splitlines()
    assert message in line
    assert line.endswith("shop.py, line 2)")
