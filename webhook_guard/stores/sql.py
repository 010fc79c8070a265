"""The store that SQLite and PostgreSQL share. A subclass supplies connections and the few differences."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain, pairwise
from typing import Any, Protocol

from webhook_guard import transactions
from webhook_guard.errors import ConfigError
from webhook_guard.stores.keys import NAME_END
from webhook_guard.stores.protocol import FORMAT, WHOLE_LANE, Body, Change, NoStore, OldFormat, Query, Row, check_format
from webhook_guard.stores.sql_schema import BODIES, COLUMNS, IS_READY, META, ROWS, Tables
from webhook_guard.stores.sql_writes import Connection, SQLTransaction, chunks, insert_bodies, insert_rows, slots


class Connections(Protocol):
    """Lends a store its connections."""

    @property
    def location(self) -> str:
        """Where the database is. It holds no password."""

    def skew(self) -> float:
        """Return the server's clock less this machine's."""

    def close(self) -> None:
        """Close the idle connections."""

    def reading(self) -> AbstractContextManager[Connection]:
        """Lend a connection for queries."""

    def writing(
        self, durable: bool = ..., patient: bool = ..., hurried: bool = ...
    ) -> AbstractContextManager[Connection]:
        """Lend a connection in a transaction, which commits on leaving. A patient one has no timeout."""


class SQLStore(ABC):
    """A `Store` in three tables. The protocol explains each of its methods."""

    connections: Connections
    transaction_type = SQLTransaction
    skip_locked = ""

    def __init__(self, tables: Tables, create: bool) -> None:
        self.tables = tables
        self.identities: set[str] = set()  # What a user's connection finds if it reaches this very store.
        self._create = create
        self._rows, self._bodies, self._meta = tables.name(ROWS), tables.name(BODIES), tables.name(META)

    @property
    def location(self) -> str:
        return self.connections.location

    def skew(self) -> float:
        return self.connections.skew()

    def close(self) -> None:
        self.connections.close()

    # The schema.

    def open(self) -> None:
        with self.connections.reading() as db:
            if (version := self.format(db)) != FORMAT:
                raise OldFormat(self.location, version)

    def format(self, db: Connection) -> int | None:
        """Return the stored format, or None if the database has no store."""
        if not self.has_tables(db):
            return None
        [(version, identity)] = db.execute(f"SELECT version, identity FROM {self._meta}").fetchall()
        check_format(version, self.location)
        self.identities.add(identity)
        return int(version)

    def prepare(self, db: Any) -> None:
        """Check the tables on a new connection, and create them if there are none."""
        if self.format(db) is not None:
            return
        if not self._create:
            raise NoStore(f"there is no webhook_guard store in {self.location}")
        with db.transaction():
            self.lock_schema(db)
            for statement in self.tables.create() if self.format(db) is None else ():
                db.execute(statement)
        self.format(db)

    @abstractmethod
    def has_tables(self, db: Connection) -> bool:
        """Say whether the store's tables exist."""

    @abstractmethod
    def lock_schema(self, db: Connection) -> None:
        """Keep others from creating or upgrading the tables until this transaction ends."""

    @abstractmethod
    def identify(self) -> transactions.Steps[str | None]:
        """Return one of `identities` if the user's connection reaches this store."""

    # Writing.

    def write(
        self, changes: Sequence[Change], bodies: Mapping[str, Body], durable: bool = True, hurried: bool = False
    ) -> dict[str, Row | None]:
        with self.connections.writing(durable, hurried=hurried) as db:
            return self.transaction_type(db, self.tables).write_each(changes, bodies)

    @contextmanager
    def transaction(self, locks: Collection[str]) -> Iterator[SQLTransaction]:
        with self.connections.writing(hurried=True) as db:
            transaction = self.transaction_type(db, self.tables)
            transaction.lock(locks)
            yield transaction

    def claim(self, kind: str, quotas: Mapping[str, int], now: float, take: Callable[[Row], Row]) -> Collection[str]:
        with self.transaction(()) as transaction:
            rows = transaction.first_due(kind, quotas, now, self.skip_locked)
            if rows:
                transaction.update([(row, take(row)) for row in rows], are_locked=True)
            return {row.key for row in rows}

    def replace_body(self, old: Body, new: Body) -> bool:
        with self.connections.writing() as db:
            sql = f"UPDATE {self._bodies} SET meta = ?, data = ? WHERE id = ? AND meta = ?"
            return db.execute(sql, (new.meta, new.data, old.id, old.meta)).rowcount == 1

    def insert_within(self, rows: Sequence[Row], bodies: Sequence[Body], dialect: str) -> transactions.Steps[None]:
        """Insert rows and their bodies in the user's own transaction."""
        if dialect != self.tables.dialect or (yield from self.identify()) not in self.identities:
            raise ConfigError(f"connection= must reach the store's own database, {self.location}")
        for body in bodies:
            references = 0
            for some in chunks(sorted(row for row in rows if row.body == body.id)):
                references += (yield insert_rows(self._rows, some)).changed
            if references:
                yield insert_bodies(self._bodies, [(body.id, references, body.meta, body.data)])

    # Reading.

    def lanes(self, kind: str, after: str, limit: int, width: int = WHOLE_LANE) -> dict[str, float]:
        # It steps from one lane to the next through the index, so its cost does not grow with a backlog.
        waiting = f"FROM {self._rows} WHERE kind = ? AND due IS NOT NULL"
        sql = f"""
            WITH RECURSIVE lanes(name, number) AS (
                SELECT (SELECT lane {waiting} AND lane > ? ORDER BY lane LIMIT 1), 1
                UNION ALL
                SELECT (SELECT lane {waiting} AND lane > substr(name, 1, {width:d}) || '{"~" * (width < WHOLE_LANE)}'
                        ORDER BY lane LIMIT 1), number + 1
                FROM lanes WHERE name IS NOT NULL AND number < ?
            )
            SELECT name, (SELECT due {waiting} AND lane = name ORDER BY due LIMIT 1)
            FROM (SELECT name FROM lanes UNION ALL SELECT '') AS named ORDER BY name"""
        with self.connections.reading() as db:
            found = db.execute(sql, (kind, after, kind, limit, kind)).fetchall()
        return {lane: due for lane, due in found if due is not None}

    def earliest(self, kind: str) -> float | None:
        select = f"SELECT min(due) AS due FROM {self._rows} WHERE kind = ? AND"
        sql = f"SELECT min(due) FROM ({select} {IS_READY} UNION ALL {select} lane = '' AND due IS NOT NULL) AS heads"
        with self.connections.reading() as db:
            due: float | None = db.execute(sql, (kind, kind)).fetchall()[0][0]
        return due

    def due(self, kind: str, lanes: Sequence[str], until: float, limit: int) -> list[Row]:
        with self._reading() as reader:
            return reader.due(kind, lanes, until, limit)

    def get(self, keys: Sequence[str]) -> list[Row]:
        with self._reading() as reader:
            return reader.get(keys)

    def named(self, kind: str, name: str) -> list[Row]:
        select = f"SELECT {COLUMNS} FROM {self._rows} WHERE"
        with self._reading() as reader:
            rows = reader.select(f"{select} key > ? AND key < ? UNION {select} label = ?", name_bounds(name))
        return [row for row in rows if row.kind == kind]

    def find(self, query: Query) -> list[Row]:
        where, values = _conditions(query)
        for bound, sign in ((query.after, ">"), (query.before, "<")):
            if bound:
                where += f" AND at {sign}= ? AND (at {sign} ? OR key {sign} ?)"
                values += [bound[0], *bound]
        order = "at, key" if query.oldest_first else "at DESC, key DESC"
        sql = f"SELECT {COLUMNS} FROM {self._source(query)} WHERE status = ? AND {where} ORDER BY {order} LIMIT ?"
        with self._reading() as reader:
            pages = [reader.select(sql, (status, *values, query.limit)) for status in query.statuses]
        return sorted(chain(*pages), key=lambda row: (row.at, row.key), reverse=not query.oldest_first)[: query.limit]

    def count(self, query: Query, edges: Sequence[float]) -> list[int]:
        if not query.statuses:
            return [0] * (len(edges) - 1)
        where, values = _conditions(query)
        where += f" AND status IN {slots(len(query.statuses))} AND at >= ? AND at < ?"
        sql = f"SELECT count(*) FROM {self._source(query)} WHERE {where}"
        with self.connections.reading() as db:
            return [db.execute(sql, (*values, *query.statuses, *span)).fetchall()[0][0] for span in pairwise(edges)]

    def bodies(self, ids: Sequence[str], largest: int | None = None) -> list[Body]:
        small = "" if largest is None else "length(data) <= ? AND"
        sql = f"SELECT id, meta, data, refs FROM {self._bodies} WHERE {small} id "
        size = () if largest is None else (largest,)
        with self._reading() as reader:
            found = [reader.db.execute(sql + which, (*size, *values)).fetchall() for which, values in reader.among(ids)]
        return [Body(*body) for body in chain(*found)]

    def _source(self, query: Query) -> str:
        """Return the table to select from, with whatever makes the database use the right index for this query."""
        return self._rows

    @contextmanager
    def _reading(self) -> Iterator[SQLTransaction]:
        with self.connections.reading() as db:
            yield self.transaction_type(db, self.tables)


def name_bounds(name: str) -> tuple[str, str, str]:
    """Return the two bounds of the keys that start with a name, and then the name."""
    return name + NAME_END, name + chr(ord(NAME_END) + 1), name


def _conditions(query: Query) -> tuple[str, list[Any]]:
    wanted = {"kind": query.kind, "queue": query.queue, "type": query.type, "tenant": query.tenant}
    given = {column: value for column, value in wanted.items() if value is not None}
    return " AND ".join(f"{column} = ?" for column in given), list(given.values())
