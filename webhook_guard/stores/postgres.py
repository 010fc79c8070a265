"""The PostgreSQL store."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from zlib import crc32

from msgspec import json

from webhook_guard import transactions
from webhook_guard.stores.postgres_connections import PostgresConnections
from webhook_guard.stores.protocol import Busy, Row
from webhook_guard.stores.sql import SQLStore
from webhook_guard.stores.sql_schema import BODIES, COLUMNS, META, Tables
from webhook_guard.stores.sql_writes import Connection, SQLTransaction, update_rows, update_values

_SCHEMA_LOCK = 0x7767_7363
_BODIES_LOCK = 0x7767_626F
_NAMED_LOCKS = 0x7767_6C6B
# Names share this many locks, since the server's table has room for about three times as many by default.
_LOCK_COUNT = 2048
_MANY = 10
_CHANNEL = "webhook_guard"
_CHANGES = f"""
    SELECT column1, column2, column3, column4, column5::float8, column6, column7
    FROM ROWS FROM ({", ".join(["json_array_elements_text(?::json)"] * 7)})
    AS given (column1, column2, column3, column4, column5, column6, column7)"""
# Not to_regclass(), whose cache can miss a table that was created while this transaction waited for a lock.
_HAS_TABLES = f"SELECT count(*) FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relname = '{META}' AND "


class _Transaction(SQLTransaction):
    for_update = "ORDER BY key FOR UPDATE"

    def lock(self, names: Iterable[str]) -> None:
        if numbers := _lock_numbers(names):
            self.db.execute(f"SELECT pg_advisory_xact_lock({_NAMED_LOCKS}, n) FROM unnest(?::int[]) AS n", [numbers])

    def among(self, names: Sequence[str]) -> Iterator[tuple[str, Sequence[Any]]]:
        if len(names) < _MANY:
            return super().among(names)
        # One list, since planning a placeholder for each name costs more than the reading.
        return iter([("= ANY (ARRAY(SELECT json_array_elements_text(?::json)))", [json.encode(names).decode()])])

    def first_due(self, kind: str, quotas: Mapping[str, int], until: float, locking: str = "") -> list[Row]:
        if len(quotas) < _MANY:
            return super().first_due(kind, quotas, until, locking)
        # One query for all the lanes, for the same reason.
        sql = f"""
            SELECT found.* FROM json_each_text(?::json) AS asked (name, quota), LATERAL (
                SELECT {COLUMNS} FROM {self.rows} WHERE kind = ? AND lane = name AND due <= ?
                ORDER BY due LIMIT quota::int {locking}
            ) AS found"""
        return self.select(sql, [json.encode(quotas).decode(), kind, until])

    def update(self, updates: Sequence[tuple[Row, Row]], are_locked: bool) -> int:
        source = _CHANGES
        if not are_locked and len(updates) > 1:
            source += f" JOIN {self.rows} AS locked ON key = column1 ORDER BY key FOR UPDATE OF locked"
        # A list for each column: planning a VALUES of many rows costs more than the writing.
        columns = [json.encode(column).decode() for column in zip(*update_values(updates), strict=True)]
        return self.db.execute(update_rows(self.rows, source), columns).rowcount


class PostgresStore(SQLStore):
    """A store in the database at `url`. With `create=False` its tables must exist."""

    connections: PostgresConnections
    transaction_type = _Transaction
    skip_locked = "FOR UPDATE SKIP LOCKED"

    def __init__(self, url: str, *, create: bool = True) -> None:
        self.connections = connections = PostgresConnections(url, self.prepare)
        super().__init__(Tables("postgresql", connections.schema), create)
        self._incarnation = f"'{self._meta}'::regclass::oid || ' ' || date_part('epoch', pg_postmaster_start_time())"

    def prepare(self, db: Any) -> None:
        super().prepare(db)
        self.identities.add(db.execute(f"SELECT {self._incarnation}").fetchall()[0][0])

    @contextmanager
    def transaction(self, locks: Collection[str]) -> Iterator[SQLTransaction]:
        try:
            with super().transaction(locks) as transaction:
                yield transaction
        except Busy as error:
            sql = f"SELECT n FROM unnest(?::int[]) AS n WHERE NOT pg_try_advisory_xact_lock({_NAMED_LOCKS}, n)"
            with self.connections.reading() as db:
                held = {number for (number,) in db.execute(sql, [_lock_numbers(locks) or "{}"]).fetchall()}
            raise Busy(str(error), [name for name in locks if _lock_number(name) in held]) from None

    def announce(self, kind: str) -> None:
        """Do as `Broadcaster.announce`."""
        with self.connections.reading() as db:
            db.execute(f"SELECT pg_notify('{_CHANNEL}', ?)", [f"{self.tables.schema} {kind}"])

    def listen(self, kind: str, on_news: Callable[[], None], is_over: threading.Event) -> None:
        """Do as `Broadcaster.listen`."""
        with self.connections.apart() as db:
            if db.is_direct:
                db.execute(f"LISTEN {_CHANNEL}")
            while db.is_direct and not is_over.is_set():
                if f"{self.tables.schema} {kind}" in db.notifications(0.5):
                    on_news()

    def has_tables(self, db: Connection) -> bool:
        schema = self.tables.schema
        where = "nspname = ?" if schema else "nspname = ANY (current_schemas(false))"
        return bool(db.execute(_HAS_TABLES + where, [schema] if schema else []).fetchall()[0][0])

    def lock_schema(self, db: Connection) -> None:
        db.execute(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")
        schema = self.tables.schema
        # IF NOT EXISTS would need the right to create a schema even where there is one.
        if schema and not db.execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", [schema]).fetchall():
            db.execute(f'CREATE SCHEMA "{schema}"')

    def identify(self) -> transactions.Steps[str | None]:
        if not (yield "SELECT to_regclass(?) IS NOT NULL", (self._meta,)).first:
            return None
        # A snapshot that is older than the store sees its tables, but none of their rows.
        identity: str = (yield f"SELECT coalesce((SELECT identity FROM {self._meta}), {self._incarnation})", ()).first
        return identity


def _lock_number(name: str) -> int:
    # The bodies' lock is taken last, after rows are locked, and so must be none of those that are taken first.
    return _BODIES_LOCK if name == BODIES else crc32(name.encode()) % _LOCK_COUNT


def _lock_numbers(names: Iterable[str]) -> str:
    """Return an array of the names' locks, in the order that every transaction takes them, or "" if there is none."""
    numbers = sorted(set(map(_lock_number, names)))
    return f"{{{','.join(map(str, numbers))}}}" if numbers else ""
