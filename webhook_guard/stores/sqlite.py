"""The embedded store: one SQLite file shared by the processes of a machine, or a private database in memory."""

import os
import random
import sqlite3
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Any

from webhook_guard.concurrency import PerProcess
from webhook_guard.errors import ConfigError, StoreUnavailable
from webhook_guard.log import logger
from webhook_guard.stores.sql import ADD_REFERENCES, BODIES, Connection, SQLStore

if sys.platform != "win32":
    import fcntl

_LOCK_WAIT = 3.0
_LARGE = 128 * 1024
_SETTINGS = (
    "synchronous = FULL",
    "fullfsync = ON",
    "temp_store = MEMORY",  # Or each many-row statement writes a journal of its own to disk.
    "cache_size = -8192",
    "wal_autocheckpoint = 8000",  # Pages. An index page that is changed many times is then copied once.
    "journal_size_limit = 67108864",
)


def _has_wal_reset_bug(version: tuple[int, ...]) -> bool:
    """In these versions a checkpoint that overlaps another connection's write can corrupt the file."""
    return not (version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45))


_SERIALISE_CHECKPOINTS = _has_wal_reset_bug(sqlite3.sqlite_version_info)


class _Slot:
    """A connection and the lock that lends it to one thread at a time."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.db: sqlite3.Connection | None = None
        self.turnstile: Any = None

    def close(self) -> None:
        for resource in (self.db, self.turnstile):
            if resource is not None:
                resource.close()
        self.db = self.turnstile = None

    __del__ = close


class SQLiteStore(SQLStore):
    dialect = "sqlite"
    name_type = "TEXT"
    blob_type = "BLOB"

    def __init__(self, path: str | os.PathLike[str] | None, *, create: bool = True) -> None:
        """`path=None` is a database in memory."""
        if sqlite3.sqlite_version_info < (3, 35):
            raise ConfigError(f"the SQLite store needs SQLite 3.35 or later; this Python has {sqlite3.sqlite_version}")
        self.path = None if path is None else Path(path).expanduser().absolute()
        self._create = create
        # The first is the writer. Readers have their own, so that a slow count does not delay a commit.
        self._slots = PerProcess(lambda: [_Slot() for _ in range(4 if self.path else 1)])
        if self.path:
            _on_disk.add(self)

    @property
    def location(self) -> str:
        return f"{self.path} (SQLite {sqlite3.sqlite_version})" if self.path else "memory"

    def close(self) -> None:
        for slot in self._slots() if self.path else ():
            with slot.lock:
                slot.close()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        slots = self._slots()
        with self._lent(next((slot for slot in slots[1:] if not slot.lock.locked()), slots[-1])) as db:
            yield db

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        slot = self._slots()[0]
        with self._lent(slot) as db, self._transaction(db, slot):
            yield db

    def insert_bodies(self, db: Connection, bodies: Sequence[Sequence[Any]]) -> None:
        if sum(len(body[3]) for body in bodies) < _LARGE:
            return super().insert_bodies(db, bodies)
        # Binding would copy a body twice, and the cached statement would keep one of the copies.
        assert isinstance(db, sqlite3.Connection)
        sql = f"INSERT INTO {BODIES} VALUES (?, ?, ?, zeroblob(?)) {ADD_REFERENCES} RETURNING rowid"
        for *fields, data in bodies:
            if len(data) < _LARGE:
                super().insert_bodies(db, [(*fields, data)])
                continue
            [(rowid,)] = db.execute(sql, (*fields, len(data))).fetchall()
            with db.blobopen(BODIES, "data", rowid) as blob:
                blob.write(data)

    @contextmanager
    def _lent(self, slot: _Slot) -> Iterator[sqlite3.Connection]:
        with slot.lock:
            try:
                yield slot.db or self._connect(slot)
            except (sqlite3.IntegrityError, sqlite3.DataError, sqlite3.ProgrammingError):
                raise
            except (sqlite3.DatabaseError, OSError) as error:
                if self.path:
                    self._start_afresh(slot)
                raise StoreUnavailable(
                    f"cannot use {self.location}: {error}. The file and its folder must be writable, on a local disk "
                    "with free space; store= or WEBHOOK_GUARD_STORE chooses another place"
                ) from error

    def _start_afresh(self, held: _Slot) -> None:
        """What was opened while the files were read-only stays so, and connections share the WAL's index."""
        held.close()
        for slot in self._slots():
            if slot.lock.acquire(blocking=False):
                try:
                    slot.close()
                finally:
                    slot.lock.release()

    @contextmanager
    def _transaction(self, db: sqlite3.Connection, slot: _Slot) -> Iterator[None]:
        # A commit runs its own checkpoint, so taking turns at commits keeps checkpoints and writes apart.
        if slot.turnstile:
            _keep_trying(lambda: fcntl.flock(slot.turnstile, fcntl.LOCK_EX | fcntl.LOCK_NB), BlockingIOError)
        try:
            db.execute("BEGIN IMMEDIATE")
            yield
            db.execute("COMMIT")
        finally:
            try:
                db.rollback()
            finally:
                if slot.turnstile:
                    fcntl.flock(slot.turnstile, fcntl.LOCK_UN)

    def _connect(self, slot: _Slot) -> sqlite3.Connection:
        self._warn_of_inherited_connections()
        try:
            if self.path:
                self._prepare_files(self.path, slot)
            slot.db = db = sqlite3.connect(
                self.path or ":memory:",
                timeout=_LOCK_WAIT,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=400,
            )
            for setting in _SETTINGS:
                db.execute(f"PRAGMA {setting}")
            exists = self.has_schema(db)
            if not exists and not self._create:
                raise ConfigError(f"{self.path} is not a webhook_guard store")
            if self.path and (slot.turnstile or not _SERIALISE_CHECKPOINTS):
                # When two processes switch at once, the loser's error ignores the busy timeout.
                _keep_trying(lambda: db.execute("PRAGMA journal_mode = WAL").fetchall(), sqlite3.OperationalError)
            if not exists:
                with self._transaction(db, slot):
                    self.create_schema(db)
        except BaseException:
            slot.close()
            raise
        return db

    def _prepare_files(self, path: Path, slot: _Slot) -> None:
        if not self._create and not path.is_file():
            raise ConfigError(f"there is no store at {path}")
        # O_EXCL, because closing a descriptor on an existing database would drop this process's locks on it.
        with _creating, suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        if _SERIALISE_CHECKPOINTS and sys.platform != "win32":
            slot.turnstile = os.fdopen(os.open(f"{path.resolve()}-lock", os.O_CREAT | os.O_RDONLY, 0o600), "rb")

    def _warn_of_inherited_connections(self) -> None:
        inherited = [slot for pid, slots in self._slots.by_pid.items() if pid != os.getpid() for slot in slots]
        if self.path and any(slot.db for slot in inherited):
            logger.warning(
                "%s was open when this process forked, which can lose commits: call close() after using it at "
                "import, or load the app after the fork (uWSGI: --lazy-apps)",
                self.location,
            )


def _keep_trying(action: Callable[[], object], busy: type[Exception]) -> None:
    deadline = time.monotonic() + _LOCK_WAIT
    pause = 0.0002
    while True:
        try:
            action()
            return
        except busy:
            if time.monotonic() > deadline:
                raise sqlite3.OperationalError("database is locked") from None
        time.sleep(pause * (1 + random.random()))
        pause = min(pause * 1.5, 0.002)


_creating = Lock()
_on_disk: weakref.WeakSet[SQLiteStore] = weakref.WeakSet()
_forking = Lock()
_held_over_fork: list[_Slot] = []


def _close_before_fork() -> None:
    """A connection that is open at a fork makes the child lose commits, even through connections of its own."""
    _forking.acquire()
    for store in list(_on_disk):
        for slot in store._slots():
            slot.lock.acquire()
            _held_over_fork.append(slot)
            slot.close()


def _resume_after_fork() -> None:
    while _held_over_fork:
        _held_over_fork.pop().lock.release()
    _forking.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_close_before_fork, after_in_parent=_resume_after_fork, after_in_child=_resume_after_fork
    )
