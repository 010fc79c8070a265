"""Rows that a sender keeps for a while, so that any replica can read them. All of this blocks.

They are the outcomes of tests, the portal's links, sessions and quotas, and the traces of deleted tenants. A row's `at`
is when it expires. Its key holds only a hash of its name, which may be a secret.
"""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypeVar, get_args

from msgspec import json

from webhook_guard.joblog.entries import Attempt
from webhook_guard.joblog.retention import change_each
from webhook_guard.joblog.selections import Selection
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.records import tenant_column
from webhook_guard.sending.subscriptions import Subscription
from webhook_guard.stores import Query, Row
from webhook_guard.stores.keys import digest, token

T = TypeVar("T")
Purpose: TypeAlias = Literal["test", "link", "session", "quota", "deleted"]

_ALL = Query("expiring", get_args(Purpose))
_TEST_KEPT_FOR = 600.0


def key_of(purpose: Purpose, name: object) -> str:
    """Return the key of a row."""
    return f"{purpose}:{digest(name, 24)}"


def new_row(purpose: Purpose, name: object, tenant: str | None, expires: float, value: Any, queue: str = "") -> Row:
    """Make a row that holds `value`."""
    row = Row(
        key_of(purpose, name), _ALL.kind, expires, queue, tenant=None if tenant is None else tenant_column(tenant)
    )
    return row.changed(purpose, json.encode(value).decode())


def value_of(row: Row | None, now: float, type: type[T]) -> T | None:
    """Return what a row holds, unless there is none or it has expired."""
    return json.decode(row.doc, type=type) if row and row.at > now else None


def read(engine: Engine, purpose: Purpose, name: object, type: type[T]) -> T | None:
    """Do as `value_of`, for a stored row."""
    return value_of(next(iter(engine.store.get([key_of(purpose, name)])), None), engine.now(), type)


def end(engine: Engine, tenant: str, purposes: Sequence[Purpose] = get_args(Purpose)) -> None:
    """Delete a tenant's rows."""
    query = _ALL._replace(statuses=purposes, tenant=tenant_column(tenant))
    while engine.store.inner.find(query._replace(limit=1)):  # A link may become a session meanwhile.
        change_each(engine, query, lambda row: None)


def prune(engine: Engine) -> None:
    """Delete the rows that have expired."""
    now = engine.now()
    change_each(engine, _ALL._replace(before=(now, "")), lambda row: row if row.at > now else None)


def keep_test(engine: Engine, subscription: Subscription, attempt: Attempt) -> str:
    """Keep a test's outcome for the page that follows it, and return the name that finds it."""
    name, id = token(), subscription.id
    engine.store.write(
        [(None, new_row("test", (id, name), subscription.tenant, engine.now() + _TEST_KEPT_FOR, attempt, id))], {}
    )
    return name


def find_test(engine: Engine, subscription: str, name: str | None) -> Attempt | None:
    """Return what `keep_test` has kept."""
    return read(engine, "test", (subscription, name), Attempt) if name else None


def forget_tests(engine: Engine, selection: Selection) -> None:
    """Delete the outcomes that an erasure is after."""
    tests = _ALL._replace(statuses=["test"], tenant=selection.query.tenant)
    change_each(engine, tests, lambda row: None if selection.concerns(row.queue, {}, json.decode(row.doc)) else row)
