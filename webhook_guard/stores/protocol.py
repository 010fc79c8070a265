"""What a store must do: keep versioned rows and their bodies, and find them again.

A store knows nothing of jobs. Every state change is worked out in Python and written with compare-and-set, so the
rules exist once and each store is small.
"""

import os
import re
import struct
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from hashlib import blake2b
from itertools import count
from typing import NamedTuple, Protocol, runtime_checkable

from msgspec import Struct
from msgspec.structs import replace

from webhook_guard.errors import ConfigError, StoreUnavailable

SCHEMA_VERSION = 1
PRUNED = "pruned"
# Ends the readable part of a key, so that the key's index also finds a row by name.
NAME_END = "~"
_NAME = re.compile(r"[\w.:@=+/-]{1,120}", re.ASCII)
_TOKEN = struct.Struct(">Q4sIH").pack
_SALT = os.urandom(4)
_serial = count()


def token() -> str:
    """Unique across processes and machines, and roughly in time order, which keeps indexes compact."""
    return _TOKEN(time.time_ns(), _SALT, os.getpid(), next(_serial) & 0xFFFF).hex()


def is_plain_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def make_key(name: str | None, identity: Sequence[object] | None) -> str:
    """Equal for an equal name and identity; with no identity, never equal to another."""
    rest = token() if identity is None else blake2b(ascii((name, *identity)).encode(), digest_size=12).hexdigest()
    return f"{name if name and is_plain_name(name) else 'event'}{NAME_END}{rest}"


class Row(Struct, frozen=True, order=True, gc=False):
    """An event, a delivery, a subscription or a note. Only the last four fields change. No text holds NUL."""

    key: str
    box: str
    queue: str
    type: str
    alias: str | None  # A name to find the row by, where its key does not start with that name.
    at: float
    body: str | None  # The id of a body, which several rows may share.
    status: str
    due: float | None  # When a worker should next look at the row.
    doc: str
    version: str

    def changed(self, status: str, due: float | None, doc: str) -> "Row":
        return replace(self, status=status, due=due, doc=doc, version=token())


class Body(Struct, frozen=True, order=True, gc=False):
    id: str
    meta: str
    data: bytes


class Query(NamedTuple):
    """Rows of one box, newest first. `before` is the (at, key) of the last row of the previous page."""

    box: str
    statuses: Sequence[str]
    queue: str | None = None
    type: str | None = None
    since: float | None = None
    before: tuple[float, str] | None = None
    limit: int = 100


# A row's new value, and the version that it replaces.
Update = tuple[Row, str]


class UnusableStore(ConfigError, StoreUnavailable):
    """The store answers, but using it would be unsafe until someone acts."""


def check_schema(version: int, store: "Store") -> None:
    if version > SCHEMA_VERSION:
        raise UnusableStore(
            f"{store.location} has schema version {version}, but this webhook_guard knows only up to "
            f"{SCHEMA_VERSION}: upgrade webhook_guard"
        )


@runtime_checkable
class Store(Protocol):
    """Methods block, are safe across threads and forks, and raise `StoreUnavailable` when the store is not there.

    A method that writes returns only once the write is durable.
    """

    @property
    def location(self) -> str:
        """For logs: no password."""

    def open(self) -> None:
        """Connect, and create or check the schema. The other methods do this themselves if need be."""

    def close(self) -> None:
        """Drop connections. The store may be used again."""

    def skew(self) -> float:
        """The store's clock less this machine's, as last seen. It does no I/O."""

    def write(
        self, inserts: Sequence[Row], updates: Sequence[Update], bodies: Mapping[str, Body]
    ) -> dict[str, Row | None]:
        """Insert the rows whose key is free, with their bodies, and update those still at the expected version.

        No key comes twice. Returns what the store holds for each key that it did not write.
        """

    def claim(self, box: str, quotas: Mapping[str, int], now: float, take: Callable[[Row], Row]) -> Collection[str]:
        """Replace up to a quota of each queue's due rows, earliest first, by `take(row)`. Returns the keys written."""

    def waiting(self, box: str) -> dict[str, float]:
        """The earliest `due` of each queue that has one."""

    def get(self, keys: Sequence[str]) -> list[Row]: ...

    def bodies(self, ids: Sequence[str]) -> list[Body]: ...

    def named(self, box: str, name: str) -> list[Row]:
        """The rows with this alias, or whose key starts with this name and `NAME_END`."""

    def find(self, query: Query) -> list[Row]: ...

    def count(self, box: str, status: str, edges: Sequence[float]) -> list[int]:
        """How many rows have `at` from each edge up to, but not including, the next."""

    def prune(self, rows: Sequence[Row], keep_keys: bool) -> int:
        """Delete the rows that have not changed, or mark them `PRUNED` with no body. A body goes with its last row."""
