"""Running our SQL inside a transaction that belongs to the user.

The work is a generator that yields statements and is sent their results, so it is written once for every driver,
sync or async.
"""

import re
import sys
from collections.abc import Callable, Generator, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeAlias, TypeVar

from webhook_guard.errors import ConfigError

T = TypeVar("T")


class Result(NamedTuple):
    changed: int
    first: Any


Steps: TypeAlias = Generator[tuple[str, Sequence[Any]], Result, T]
Execute: TypeAlias = Callable[[str, Sequence[Any]], Result]

TABLE_EXISTS = {
    "sqlite": "SELECT count(*) FROM sqlite_master WHERE name = ?",
    # Not to_regclass(), whose cache can miss a table that was created while this transaction waited for a lock.
    "postgresql": (
        "SELECT count(*) FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
        "WHERE relname = ? AND nspname = ANY (current_schemas(false))"
    ),
}
# A SQLite transaction that reads first cannot then wait for another writer: it fails at once as "locked". This waits
# for the write lock and needs no table. It changes no data, and is a no-op unless auto_vacuum is INCREMENTAL.
_TAKE_WRITE_LOCK = "PRAGMA incremental_vacuum(1)"


def run(connection: Any, work: Callable[[str], Steps[T]]) -> T:
    """Run `work(dialect)` on a sqlite3, psycopg, SQLAlchemy or Django connection."""
    dialect, execute = _adapt(connection)
    if dialect not in TABLE_EXISTS:
        raise ConfigError(f"the connection must be to SQLite or PostgreSQL, not {dialect}")
    if dialect == "sqlite":
        execute(_TAKE_WRITE_LOCK, ())
    steps = work(dialect)
    try:
        statement = next(steps)
        while True:
            statement = steps.send(execute(*statement))
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]


async def arun(connection: Any, work: Callable[[str], Steps[T]]) -> T:
    if _is(connection, "sqlalchemy.ext.asyncio", "async_scoped_session"):
        connection = connection()
    if _is(connection, "sqlalchemy.ext.asyncio", "AsyncSession", "AsyncConnection"):
        return await connection.run_sync(run, work)  # type: ignore[no-any-return]
    if not _is(connection, "psycopg", "AsyncConnection"):
        raise ConfigError(f"expected an async SQLAlchemy or psycopg connection, not {type(connection).__name__}")
    _check_psycopg(connection)
    steps = work("postgresql")
    try:
        sql, values = next(steps)
        while True:
            async with sys.modules["psycopg"].AsyncCursor(connection, row_factory=_tuples()) as cursor:
                await cursor.execute(sql.replace("?", "%s"), values)
                first = (await cursor.fetchone())[0] if cursor.description else None
                sql, values = steps.send(Result(cursor.rowcount, first))
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]


def _adapt(connection: Any) -> tuple[str, Execute]:
    if _is(connection, "sqlite3", "Connection"):
        _require_atomic(_sqlite_is_atomic(connection))
        return "sqlite", _through_cursor(lambda: _plain_cursor(connection), "?")
    if _is(connection, "psycopg", "Connection"):
        _check_psycopg(connection)
        cursor = sys.modules["psycopg"].Cursor
        return "postgresql", _through_cursor(lambda: cursor(connection, row_factory=_tuples()), "%s")
    if _is(connection, "sqlalchemy.orm", "Session", "scoped_session"):
        connection = connection.connection()
    if _is(connection, "sqlalchemy", "Connection"):
        return _through_sqlalchemy(connection)
    if hasattr(connection, "in_atomic_block"):  # Django hands out a proxy, which isinstance cannot see through.
        _require_atomic(connection.in_atomic_block)
        return connection.vendor, _through_cursor(connection.cursor, "%s")
    raise ConfigError(
        f"expected a sqlite3, psycopg, SQLAlchemy or Django connection, not {type(connection).__name__}; "
        "async ones go to aonce() and asend()"
    )


def _through_cursor(new_cursor: Callable[[], Any], placeholder: str) -> Execute:
    def execute(sql: str, values: Sequence[Any]) -> Result:
        cursor = new_cursor()
        try:
            cursor.execute(sql.replace("?", placeholder), values)
            return Result(cursor.rowcount, cursor.fetchone()[0] if cursor.description else None)
        finally:
            cursor.close()

    return execute


def _through_sqlalchemy(connection: Any) -> tuple[str, Execute]:
    if not connection.in_transaction():
        connection.begin()  # As the first statement would; a listener may answer it with BEGIN.
    if connection.dialect.name == "sqlite":
        _require_atomic(_sqlite_is_atomic(connection.connection.driver_connection))
    else:
        _require_atomic(getattr(connection.connection.dbapi_connection, "autocommit", False) is not True)

    def execute(sql: str, values: Sequence[Any]) -> Result:
        numbers = count()
        text = sys.modules["sqlalchemy"].text(re.sub(r"\?", lambda _: f":p{next(numbers)}", sql))
        result = connection.execute(text, {f"p{number}": value for number, value in enumerate(values)})
        return Result(result.rowcount, result.scalar() if result.returns_rows else None)

    return connection.dialect.name, execute


def _is(value: Any, module: str, *classes: str) -> bool:
    """isinstance, without importing a library that the user has not."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name) for name in classes))


def _plain_cursor(connection: Any) -> Any:
    cursor = connection.cursor()
    cursor.row_factory = None
    return cursor


def _tuples() -> Any:
    return sys.modules["psycopg.rows"].tuple_row


def _sqlite_is_atomic(connection: Any) -> bool:
    begins_by_itself = connection.isolation_level is not None and getattr(connection, "autocommit", None) is not True
    return bool(connection.in_transaction or begins_by_itself)


def _check_psycopg(connection: Any) -> None:
    if connection.info.pipeline_status:
        raise ConfigError("in a psycopg pipeline we cannot tell whether a row was written; call this outside it")
    _require_atomic(not connection.autocommit or connection.info.transaction_status.name != "IDLE")


def _require_atomic(is_atomic: bool) -> None:
    if not is_atomic:
        raise ConfigError(
            "this connection commits each statement by itself, so our write and yours would not be atomic; "
            "open a transaction first (BEGIN, connection.transaction() or transaction.atomic())"
        )
