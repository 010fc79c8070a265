"""The store's SQL, which SQLite and PostgreSQL share. A subclass supplies connections and the few differences."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from itertools import chain, pairwise, starmap
from typing import Any, Protocol, TypeVar

from msgspec.structs import astuple

from webhook_guard import transactions
from webhook_guard.errors import ConfigError
from webhook_guard.stores.protocol import (
    NAME_END,
    PRUNED,
    SCHEMA_VERSION,
    Body,
    Query,
    Row,
    Update,
    check_schema,
    token,
)

T = TypeVar("T")

META = "webhook_guard_meta"
ROWS = "webhook_guard_rows"
BODIES = "webhook_guard_bodies"
COLUMNS = ", ".join(Row.__struct_fields__)
_ROWS_PER_STATEMENT = 100

_SCHEMA = (
    f"CREATE TABLE {META} (version INTEGER NOT NULL, identity TEXT NOT NULL)",
    f"""CREATE TABLE {ROWS} (
        key {{name}} PRIMARY KEY, box {{name}} NOT NULL, queue {{name}} NOT NULL, type {{name}} NOT NULL,
        alias {{name}}, at DOUBLE PRECISION NOT NULL, body TEXT,
        status {{name}} NOT NULL, due DOUBLE PRECISION, doc TEXT NOT NULL, version TEXT NOT NULL)""",
    f"CREATE INDEX {ROWS}_due ON {ROWS} (box, queue, due) WHERE due IS NOT NULL",
    # The last two columns let a filtered list run in the index alone.
    f"CREATE INDEX {ROWS}_status ON {ROWS} (box, status, at, queue, type)",
    f"CREATE INDEX {ROWS}_alias ON {ROWS} (alias) WHERE alias IS NOT NULL",
    f"""CREATE TABLE {BODIES} (
        id {{name}} PRIMARY KEY, refs INTEGER NOT NULL, meta TEXT NOT NULL, data {{blob}} NOT NULL)""",
)

UPDATE = f"""
    UPDATE {ROWS} SET status = column3, due = column4, doc = column5, version = column6
    FROM ({{}}) AS changes WHERE key = column1 AND version = column2"""

# Steps from one queue to the next through the index, so its cost does not grow with a backlog.
_WAITING = f"""
    WITH RECURSIVE queues(name) AS (
        SELECT (SELECT queue FROM {ROWS} WHERE box = ? AND due IS NOT NULL ORDER BY queue LIMIT 1)
        UNION ALL
        SELECT (SELECT queue FROM {ROWS} WHERE box = ? AND due IS NOT NULL AND queue > name ORDER BY queue LIMIT 1)
        FROM queues WHERE name IS NOT NULL
    )
    SELECT name, (SELECT due FROM {ROWS} WHERE box = ? AND queue = name AND due IS NOT NULL ORDER BY due LIMIT 1)
    FROM queues WHERE name IS NOT NULL"""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, values: Sequence[Any] = ..., /) -> Cursor: ...


class SQLStore(ABC):
    dialect: str
    name_type: str
    blob_type: str
    skip_locked = ""
    identity = ""

    @property
    @abstractmethod
    def location(self) -> str: ...

    @abstractmethod
    def reading(self) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction, committed durably on leaving."""

    @abstractmethod
    def close(self) -> None: ...

    def skew(self) -> float:
        return 0.0

    def open(self) -> None:
        with self.reading():
            pass

    def has_schema(self, db: Connection) -> bool:
        if not db.execute(transactions.TABLE_EXISTS[self.dialect], (META,)).fetchall()[0][0]:
            return False
        [(version, self.identity)] = db.execute(f"SELECT version, identity FROM {META}").fetchall()
        check_schema(version, self)
        return True

    def create_schema(self, db: Connection) -> None:
        """The caller holds a transaction that excludes other creators."""
        if not self.has_schema(db):
            for statement in _SCHEMA:
                db.execute(statement.format(name=self.name_type, blob=self.blob_type))
            self.identity = token()
            db.execute(f"INSERT INTO {META} VALUES (?, ?)", (SCHEMA_VERSION, self.identity))

    def write(
        self, inserts: Sequence[Row], updates: Sequence[Update], bodies: Mapping[str, Body]
    ) -> dict[str, Row | None]:
        # Every writer inserts, then updates, each in key order, so that none can deadlock with another.
        with self.writing() as db:
            refused: dict[str, Row | None] = {}
            for rows in chunks(sorted(inserts)):
                if db.execute(*_insert_rows(rows)).rowcount < len(rows):
                    refused.update(self._not_written(db, rows))
            references = Counter(row.body for row in inserts if row.body and row.key not in refused)
            self.insert_bodies(db, [(id, refs, bodies[id].meta, bodies[id].data) for id, refs in references.items()])
            if updates and self.update(db, _changes(sorted(updates)), are_locked=False) < len(updates):
                for some in chunks([row for row, _ in updates]):
                    refused.update(self._not_written(db, some))
            return refused

    def insert_bodies(self, db: Connection, bodies: Sequence[Sequence[Any]]) -> None:
        for some in chunks(bodies):
            db.execute(*_insert_bodies(some))

    def insert_within(self, rows: Sequence[Row], body: Body, dialect: str) -> transactions.Steps[None]:
        """Insert in the user's transaction."""
        is_ours = dialect == self.dialect and (yield transactions.TABLE_EXISTS[dialect], (META,)).first
        if not is_ours or (yield f"SELECT identity FROM {META}", ()).first != self.identity:
            raise ConfigError(f"connection= must reach the store's own database, {self.location}")
        references = 0
        for some in chunks(sorted(rows)):
            references += (yield _insert_rows(some)).changed
        if references:
            yield _insert_bodies([(body.id, references, body.meta, body.data)])

    def claim(self, box: str, quotas: Mapping[str, int], now: float, take: Callable[[Row], Row]) -> Collection[str]:
        due = f"SELECT {COLUMNS} FROM {ROWS} WHERE box = ? AND queue = ? AND due <= ? ORDER BY due LIMIT ?"
        with self.writing() as db:
            rows: list[Row] = []
            for some in chunks(list(quotas.items())):
                sql = " UNION ALL ".join([f"SELECT * FROM ({due} {self.skip_locked}) AS due"] * len(some))
                rows += self.select_rows(
                    db, sql, [value for queue, quota in some for value in (box, queue, now, quota)]
                )
            if rows:
                self.update(db, _changes((take(row), row.version) for row in rows), are_locked=True)
            return {row.key for row in rows}

    def waiting(self, box: str) -> dict[str, float]:
        with self.reading() as db:
            return dict(db.execute(_WAITING, (box, box, box)).fetchall())

    def get(self, keys: Sequence[str]) -> list[Row]:
        with self.reading() as db:
            return [row for some in chunks(keys) for row in self._get(db, some)]

    def bodies(self, ids: Sequence[str]) -> list[Body]:
        with self.reading() as db:
            sql = f"SELECT id, meta, data FROM {BODIES} WHERE id IN "
            return [Body(*body) for some in chunks(ids) for body in db.execute(sql + slots(len(some)), some).fetchall()]

    def named(self, box: str, name: str) -> list[Row]:
        select = f"SELECT {COLUMNS} FROM {ROWS} WHERE"
        values = (name + NAME_END, name + chr(ord(NAME_END) + 1), name)
        with self.reading() as db:
            rows = self.select_rows(db, f"{select} key > ? AND key < ? UNION {select} alias = ?", values)
        return [row for row in rows if row.box == box]

    def find(self, query: Query) -> list[Row]:
        conditions = {"queue = ?": query.queue, "type = ?": query.type, "at >= ?": query.since}
        where = "".join(f" AND {condition}" for condition, value in conditions.items() if value is not None)
        values = [value for value in conditions.values() if value is not None]
        if query.before:
            where += " AND at <= ? AND (at < ? OR key < ?)"
            values += [query.before[0], *query.before]
        sql = f"SELECT {COLUMNS} FROM {ROWS} WHERE box = ? AND status = ?{where} ORDER BY at DESC, key DESC LIMIT ?"
        with self.reading() as db:
            pages = [self.select_rows(db, sql, (query.box, status, *values, query.limit)) for status in query.statuses]
        return sorted(chain(*pages), key=lambda row: (row.at, row.key), reverse=True)[: query.limit]

    def count(self, box: str, status: str, edges: Sequence[float]) -> list[int]:
        sql = f"SELECT count(*) FROM {ROWS} WHERE box = ? AND status = ? AND at >= ? AND at < ?"
        with self.reading() as db:
            return [db.execute(sql, (box, status, *span)).fetchall()[0][0] for span in pairwise(edges)]

    def prune(self, rows: Sequence[Row], keep_keys: bool) -> int:
        with self.writing() as db:
            gone: list[Row] = []
            for some in chunks(sorted(rows)):
                current = {row.key: row.version for row in self._get(db, [row.key for row in some], self.skip_locked)}
                gone += [row for row in some if current.get(row.key) == row.version]
            strip = f"UPDATE {ROWS} SET status = '{PRUNED}', body = NULL, version = version || '.'"
            for keys in chunks([row.key for row in gone]):
                db.execute(f"{strip if keep_keys else f'DELETE FROM {ROWS}'} WHERE key IN {slots(len(keys))}", keys)
            self._release_bodies(db, Counter(row.body for row in gone if row.body))
            return len(gone)

    def select_rows(self, db: Connection, sql: str, values: Sequence[Any]) -> list[Row]:
        return list(starmap(Row, db.execute(sql, values).fetchall()))

    def lock_bodies(self, db: Connection) -> None:
        """Exclude others who would change reference counts."""
        return None

    def update(self, db: Connection, changes: Sequence[Sequence[Any]], are_locked: bool) -> int:
        """Run `UPDATE` on these changes, locking their rows in the order given. Returns how many it made."""
        return sum(
            db.execute(UPDATE.format(f"VALUES {slots(6, len(some))}"), list(chain.from_iterable(some))).rowcount
            for some in chunks(changes)
        )

    def _get(self, db: Connection, keys: Sequence[str], locking: str = "") -> list[Row]:
        return self.select_rows(db, f"SELECT {COLUMNS} FROM {ROWS} WHERE key IN {slots(len(keys))} {locking}", keys)

    def _not_written(self, db: Connection, rows: Sequence[Row]) -> dict[str, Row | None]:
        # A statement of its own: PostgreSQL would not show a racing insert to the one that collided with it.
        held = {row.key: row for row in self._get(db, [row.key for row in rows])}
        return {
            row.key: held.get(row.key) for row in rows if row.key not in held or held[row.key].version != row.version
        }

    def _release_bodies(self, db: Connection, released: Counter[str]) -> None:
        self.lock_bodies(db)
        for amount in set(released.values()):
            for ids in chunks([id for id, count in released.items() if count == amount]):
                db.execute(f"DELETE FROM {BODIES} WHERE refs <= ? AND id IN {slots(len(ids))}", (amount, *ids))
                db.execute(f"UPDATE {BODIES} SET refs = refs - ? WHERE id IN {slots(len(ids))}", (amount, *ids))


def _changes(updates: Iterable[Update]) -> list[tuple[Any, ...]]:
    return [(row.key, old, row.status, row.due, row.doc, row.version) for row, old in updates]


def _insert_rows(rows: Sequence[Row]) -> tuple[str, list[Any]]:
    sql = f"INSERT INTO {ROWS} ({COLUMNS}) VALUES {slots(len(Row.__struct_fields__), len(rows))} ON CONFLICT DO NOTHING"
    return sql, list(chain.from_iterable(map(astuple, rows)))


def _insert_bodies(bodies: Sequence[Sequence[Any]]) -> tuple[str, list[Any]]:
    sql = f"INSERT INTO {BODIES} (id, refs, meta, data) VALUES {slots(4, len(bodies))} {ADD_REFERENCES}"
    return sql, list(chain.from_iterable(bodies))


ADD_REFERENCES = f"ON CONFLICT (id) DO UPDATE SET refs = {BODIES}.refs + excluded.refs"


@lru_cache(maxsize=512)
def slots(width: int, rows: int = 1) -> str:
    return ",".join([f"({','.join('?' * width)})"] * rows)


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _ROWS_PER_STATEMENT] for start in range(0, len(items), _ROWS_PER_STATEMENT))
