import json
import sqlite3
import subprocess
import uuid
from contextlib import closing

import psycopg
import pytest

from tests.cli.support import KEY, blocks, make_guard, make_sender, post, sqlite_only, write_app
from tests.conftest import installed
from tests.servers import program
from tests.upgrading import format_1
from webhook_guard import StoreUnavailable
from webhook_guard.cli import terminal


def run_sql(url, script):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
        return
    with installed():
        psql = program("psql", "postgresql")
    subprocess.run([psql, "-Xq", "-v", "ON_ERROR_STOP=1", url], input=script, text=True, check=True)


def listed_refs(run, url):
    return {each["ref"] for each in json.loads(run("events", "list", "--store", url, "-n", 1000, "--json").stdout)}


@pytest.mark.slow
def test_other_commands_refuse_format_1_until_it_is_migrated(run, store_url, monkeypatch):
    format_1.load(store_url, "127.0.0.1:1")
    write_app(f"guard = make_guard({store_url!r})\nsender = make_sender({store_url!r})")
    before = format_1.dump(store_url)
    for command in (
        "events list",
        "events erase x",
        "deliveries replay x",
        "subscriptions list",
        "rejections",
        "health",
    ):
        app = "shop:sender" if command.startswith(("deliveries", "subscriptions")) else "shop:guard"
        for source in ([app], ["--store", store_url]):
            assert "run `webhook-guard migrate`" in run(*command.split(), *source, status=1).output
    assert "run `webhook-guard migrate`" in run("check", "shop:guard", status=1).stderr
    assert format_1.dump(store_url) == before

    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_REPORTS", 0)
    result = run("migrate", "--store", store_url)
    assert "is ready, in stored format 3" in result.stdout
    assert "Migrating rows: " in result.stderr
    assert listed_refs(run, store_url)
    assert "Migrating rows" not in run("migrate", "--store", store_url).stderr


@sqlite_only
def test_migrating_through_a_sender_encrypts_its_urls(run, store_url):
    format_1.load(store_url, "127.0.0.1:1")
    listing = ("subscriptions", "list", "--store", store_url, "--full-urls", "--json")
    run("migrate", "--store", store_url)
    urls = [each["url"] for each in json.loads(run(*listing).stdout)]
    assert any(url in format_1.dump(store_url) for url in urls)

    write_app(f"sender = make_sender({store_url!r})")
    run("migrate", "shop:sender")
    assert not any(url in format_1.dump(store_url) for url in urls)
    assert [each["url"] for each in json.loads(run(*listing, env={"WEBHOOK_GUARD_ENCRYPTION_KEY": KEY}).stdout)] == urls


@sqlite_only
@pytest.mark.parametrize("through_app", [False, True])
def test_sql_makes_a_sqlite_store(run, store_url, folder, through_app):
    write_app(f"guard = make_guard({store_url!r})")
    script = run("migrate", "--sql", *(["shop:guard"] if through_app else ["--store", store_url])).stdout
    assert not list(folder.glob("store.db*"))
    run_sql(store_url, script)
    assert listed_refs(run, store_url) == set()
    assert "webhook_guard_receipts" in format_1.dump(store_url)


@pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)
def test_sql_upgrades_format_1(run, store_url):
    format_1.load(store_url, "127.0.0.1:1")
    before, result = format_1.dump(store_url), run("migrate", "--sql", "--store", store_url)
    assert format_1.dump(store_url) == before
    assert "After these statements, run `webhook-guard migrate`" in result.stderr
    run_sql(store_url, result.stdout)
    assert "webhook-guard migrate" in run("events", "list", "--store", store_url, status=1).stderr
    run("migrate", "--store", store_url)
    assert listed_refs(run, store_url)
    run_sql(store_url, run("migrate", "--sql", "--store", store_url).stdout)


def test_sql_is_refused_for_redis(run, redis):
    assert "without --sql" in run("migrate", "--sql", "--store", redis.fresh_url(), status=2).stderr


class Database:
    """A PostgreSQL database whose app has a role that may create nothing. `schema` is for the store's URLs."""

    def __init__(self, postgres, schema):
        self.role, self.schema, self.owner = f"app_{uuid.uuid4().hex}", schema or "public", postgres.fresh_url()
        self.app = self.owner.replace("postgres@", f"{self.role}@")
        query = f"?schema={schema}" if schema else ""
        self.owners_store, self.apps_store = self.owner + query, self.app + query
        self._execute(f"CREATE ROLE {self.role} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")

    def grant(self):
        [documented] = blocks("sql")
        self._execute(documented.replace("public", self.schema).replace("shop", self.role))

    def _execute(self, statements):
        with psycopg.connect(self.owner) as connection:
            connection.execute(statements)


@pytest.mark.parametrize("schema", [None, "billing"])
@pytest.mark.parametrize("way", ["migrate", "psql"])
def test_a_role_that_cannot_create_works_after_migrate(run, postgres, receiver, caplog, schema, way):
    database, firsts = Database(postgres, schema), []
    with closing(make_guard(database.apps_store)) as guard, closing(make_sender(database.apps_store)) as sender:

        @guard.on("order", background=True)
        def book(event):
            with psycopg.connect(database.app) as connection:
                firsts.append(event.once(connection))
                if firsts[-1]:
                    sender.send("order.booked", {}, connection=connection)

        assert post(guard, "evt_1", "order").status_code == 503
        assert "webhook-guard migrate" in caplog.text
        with pytest.raises(StoreUnavailable, match="webhook-guard migrate"):
            sender.send("order.booked", {})
        assert "as a role that may create" in run("migrate", "--store", database.apps_store, status=1).stderr

        if way == "migrate":
            run("migrate", "--store", database.owners_store)
        else:
            run_sql(database.owner, run("migrate", "--sql", "--store", database.apps_store).stdout)
        assert "grant this one" in run("events", "list", "--store", database.apps_store, status=1).stderr
        assert "grant this one" in run("migrate", "--sql", "--store", database.apps_store, status=1).stderr
        database.grant()

        sender.subscribe(receiver.url)
        assert post(guard, "evt_1", "order").status_code < 300
        assert (guard.drain(), sender.drain()) == (1, 1)
        assert firsts == [True]
        assert [json.loads(request.body)["type"] for request in receiver.requests] == ["order.booked"]

    write_app(f"guard = make_guard({database.apps_store!r})")
    for command in ("check", "migrate", "health", "events prune", "events erase --yes evt_1"):
        run(*command.split(), "shop:guard")
    with psycopg.connect(database.owner) as connection:
        schemas = connection.execute("SELECT schemaname FROM pg_tables WHERE tablename LIKE 'webhook%'").fetchall()
    assert schemas == [(database.schema,)] * 4


def test_a_role_that_cannot_alter_finishes_an_upgrade_that_the_owner_began(run, postgres):
    database = Database(postgres, None)
    format_1.load(database.owner, "127.0.0.1:1")
    database.grant()
    assert "as a role that may" in run("migrate", "--store", database.app, status=1).stderr
    run_sql(database.owner, run("migrate", "--sql", "--store", database.app).stdout)
    run("migrate", "--store", database.app)
    assert listed_refs(run, database.app)
