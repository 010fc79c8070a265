"""The PostgreSQL store. It keeps no session state, so it works through PgBouncer in transaction mode."""

import re
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from typing import Any

import psycopg
from msgspec import json
from psycopg.conninfo import conninfo_to_dict

from webhook_guard.concurrency import PerProcess
from webhook_guard.errors import ConfigError, StoreUnavailable
from webhook_guard.stores.clock import ServerClock
from webhook_guard.stores.sql import ROWS, UPDATE, Connection, Cursor, SQLStore

_SCHEMA_LOCK = 0x7767_7363
_BODIES_LOCK = 0x7767_626F
_IDLE_CONNECTIONS = 3
_LONGEST_SILENCE = 35.0  # Longer than any statement's own timeout.
_SHOWN = ("host", "port", "dbname")
_DEFAULTS = {
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
    "fallback_application_name": "webhook-guard",
    "client_encoding": "utf8",
}
# The tables swing between empty and huge faster than statistics follow, and every query here has its index.
_SETTINGS = "; ".join(
    f"SET LOCAL {plan} = off"
    for plan in ("enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin", "jit")
)
_BEGIN_READ = f"BEGIN READ ONLY; SET LOCAL statement_timeout = '30s'; {_SETTINGS}"
# The idle timeout frees the rows of a process that is paused in mid-transaction.
_BEGIN_WRITE = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '3s'; SET LOCAL statement_timeout = '10s'; "
    f"SET LOCAL idle_in_transaction_session_timeout = '10s'; {_SETTINGS}"
)
_CHANGES = f"""
    SELECT column1, column2, column3, column4::float8, column5, column6
    FROM ROWS FROM ({", ".join(["json_array_elements_text(?::json)"] * 6)})
    AS given (column1, column2, column3, column4, column5, column6)"""
_IN_LOCK_ORDER = f"{_CHANGES} JOIN {ROWS} AS locked ON key = column1 ORDER BY key FOR UPDATE OF locked"


class _Connection(psycopg.Connection[Any]):
    """libpq would wait for ever on a server or proxy that has frozen but still acknowledges packets."""

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        return super().wait(_until_silent(gen), *args, **options)


def _until_silent(steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    deadline = time.monotonic() + _LONGEST_SILENCE
    try:
        wanted = next(steps)
        while True:
            ready = yield wanted  # Falsy, ten times a second, while the socket has nothing.
            if not ready and time.monotonic() > deadline:
                raise psycopg.OperationalError(f"no answer in {_LONGEST_SILENCE:g} s")
            wanted = steps.send(ready)
    except StopIteration as finished:
        return finished.value


class _Session:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection
        self._cursor = psycopg.RawCursor(connection)

    def execute(self, sql: str, values: Sequence[Any] = (), /) -> Cursor:
        return self._cursor.execute(_numbered(sql), values or None, binary=bool(values))

    def server_time(self) -> float:
        return float(self.execute("SELECT date_part('epoch', clock_timestamp())").fetchall()[0][0])


class PostgresStore(SQLStore):
    dialect = "postgresql"
    name_type = 'TEXT COLLATE "C"'
    blob_type = "BYTEA"
    skip_locked = "FOR UPDATE SKIP LOCKED"

    def __init__(self, url: str, *, create: bool = True) -> None:
        try:
            options: dict[str, Any] | None = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            options = None  # Raised below, outside this block, because libpq's message quotes the URL.
        # With a stray @ or / in the password, libpq takes part of it for the host, the port or the database.
        if options is None or any("@" in options.get(part, "") for part in _SHOWN):
            raise ConfigError(
                "the PostgreSQL URL does not parse; percent-encode any @ / ? or % in its password, and give only "
                "options that libpq knows"
            )
        self._options: dict[str, Any] = _DEFAULTS | options
        self._create = create
        self._idle: PerProcess[list[_Session]] = PerProcess(list)
        self._clock = ServerClock()

    @property
    def location(self) -> str:
        host, port, name = (self._options.get(part, "") for part in _SHOWN)
        return f"postgresql://{host}{':' * bool(port)}{port}/{name}"

    def skew(self) -> float:
        return self._clock.skew()

    def close(self) -> None:
        while session := self._take_idle():
            session.connection.close()

    def __del__(self) -> None:
        if hasattr(self, "_idle"):
            self.close()

    def reading(self) -> Any:
        return self._transaction(_BEGIN_READ)

    def writing(self) -> Any:
        return self._transaction(_BEGIN_WRITE)

    def update(self, db: Connection, changes: Sequence[Sequence[Any]], are_locked: bool) -> int:
        # A list for each column: planning a VALUES of many rows costs more than the writing.
        sql = UPDATE.format(_CHANGES if are_locked or len(changes) == 1 else _IN_LOCK_ORDER)
        return db.execute(sql, [json.encode(column).decode() for column in zip(*changes, strict=True)]).rowcount

    def lock_bodies(self, db: Connection) -> None:
        db.execute(f"SELECT pg_advisory_xact_lock({_BODIES_LOCK})")

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        session = None
        try:
            session = self._begin(begin)
            if self._clock.is_stale:
                self._clock.observe(session.server_time)
            yield session
            session.execute("COMMIT")
            if len(self._idle()) < _IDLE_CONNECTIONS:
                self._idle().append(session)
                session = None
        except (psycopg.DataError, psycopg.IntegrityError):
            raise
        except psycopg.Error as error:
            raise StoreUnavailable(f"cannot use {self.location}: {str(error).splitlines()[0]}") from None
        finally:
            if session:
                session.connection.close()

    def _begin(self, begin: str) -> _Session:
        while session := self._take_idle():
            try:
                session.execute(begin)
            except psycopg.Error:  # It died while idle, as in a restart of the server. Nothing was written.
                session.connection.close()
            else:
                return session
        session = _Session(_Connection.connect(**self._options, autocommit=True, prepare_threshold=None))
        try:
            self._prepare(session)
            session.execute(begin)
        except BaseException:
            session.connection.close()
            raise
        return session

    def _prepare(self, session: _Session) -> None:
        if self.has_schema(session):
            return
        if not self._create:
            raise ConfigError(f"there is no webhook_guard store in {self.location}")
        session.execute(f"{_BEGIN_WRITE}; SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")
        self.create_schema(session)
        session.execute("COMMIT")

    def _take_idle(self) -> _Session | None:
        try:
            return self._idle().pop()
        except IndexError:
            return None


@lru_cache(maxsize=512)
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()
