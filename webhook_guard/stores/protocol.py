"""What a store must do: keep versioned rows and their bodies, and find them again.

A store knows nothing of jobs. Every change is worked out in Python and written with compare-and-set, so the rules
exist once and each store is small.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

from msgspec import Struct
from msgspec.structs import replace

from webhook_guard.errors import ConfigError, StoreUnavailable
from webhook_guard.stores.keys import token

FORMAT = 3
# No lane is longer than this.
WHOLE_LANE = 1000
HURRY = 0.25


class Row(Struct, frozen=True, order=True, gc=False):
    """One stored thing, such as an event, a delivery or a subscription. None of its text holds NUL.

    The module that owns a kind of row makes it, and alone reads its document. The other fields are there to be
    searched by.
    """

    key: str
    kind: str
    at: float  # When it was first recorded.
    queue: str = ""  # The endpoint's name or the subscription's id.
    type: str = ""
    label: str | None = None  # A name to find the row by, where its key does not start with that name.
    tenant: str | None = None
    body: str | None = None  # The id of a body, which several rows may share.
    # These five are all that most changes touch.
    status: str = ""
    lane: str = ""  # The rows of one lane are taken in order of `due`.
    due: float | None = None  # When a worker should next look at the row.
    doc: str = ""
    version: str = ""

    def changed(self, status: str, doc: str, due: float | None = None, lane: str = "") -> "Row":
        """Return the row's next version."""
        return replace(self, status=status, lane=lane, due=due, doc=doc, version=token())


class Body(Struct, frozen=True, order=True, gc=False):
    """A request's or a message's bytes, with what else is kept of it. It lives as long as a row refers to it."""

    id: str
    meta: str
    data: bytes
    refs: int = 0  # How many rows referred to it when it was read.


class Query(NamedTuple):
    """Which rows of one kind are wanted. They are ordered by (at, key), newest first unless `oldest_first`."""

    kind: str
    statuses: Sequence[str]
    queue: str | None = None
    type: str | None = None
    tenant: str | None = None
    after: tuple[float, str] | None = None
    before: tuple[float, str] | None = None
    limit: int = 100
    oldest_first: bool = False

    def matches(self, row: Row) -> bool:
        """Say whether a row is among those wanted, whatever the limit."""
        return (
            row.kind == self.kind
            and row.status in self.statuses
            and self.queue in (None, row.queue)
            and self.type in (None, row.type)
            and self.tenant in (None, row.tenant)
            and (self.after is None or (row.at, row.key) > self.after)
            and (self.before is None or (row.at, row.key) < self.before)
        )

    def past(self, row: Row) -> "Query":
        """Return the query for the page that follows this row."""
        place = (row.at, row.key)
        return self._replace(after=place) if self.oldest_first else self._replace(before=place)


# A row as it is believed to be, and as it is to become. None is no row, so this also inserts and deletes.
Change: TypeAlias = tuple[Row | None, Row | None]


class Conflict(Exception):
    """A row was not as a transaction had read it, so the transaction wrote nothing."""


class StoreFull(StoreUnavailable):
    """The store has no room for new bodies, though it still takes other changes."""


class Busy(StoreUnavailable):
    """Another process has kept a write waiting, and may be paused. `locks` are those that it holds, if known."""

    def __init__(self, message: str, locks: Collection[str] = ()) -> None:
        super().__init__(message)
        self.locks = locks


class UnusableStore(ConfigError, StoreUnavailable):
    """The store answers, but using it would be unsafe until someone acts."""


class MissingKey(UnusableStore):
    """This process lacks an encryption key that the store needs."""


class NoStore(ConfigError):
    """The database has no store, and this process may not create one."""


class OldFormat(UnusableStore):
    """The store has yet to be migrated."""

    def __init__(self, location: str, version: int | None = None) -> None:
        super().__init__(f"{location} holds an earlier stored format: run `webhook-guard migrate`")
        self.version = version  # That of its schema, unless only its rows have yet to be converted.


def check_format(version: int, location: str) -> None:
    """Refuse a store that a later release has written."""
    if version > FORMAT:
        raise UnusableStore(
            f"{location} has schema version {version}, but this webhook_guard knows only up to {FORMAT}: "
            "upgrade webhook_guard"
        )


class Transaction(Protocol):
    """Reads rows, and then changes several of them together."""

    def get(self, keys: Sequence[str]) -> list[Row]:
        """Return the rows that exist."""

    def due(self, kind: str, lanes: Sequence[str], until: float, limit: int) -> list[Row]:
        """Do as `Store.due`."""

    def write(self, changes: Sequence[Change], bodies: Mapping[str, Body]) -> None:
        """Make all the changes, or none and raise `Conflict`. The arguments are those of `Store.write`."""


@runtime_checkable
class Store(Protocol):
    """Methods block, are safe across threads and forks, and raise `StoreUnavailable` when the store is not there.

    A method that writes returns only once the write is durable, unless it is given `durable=False`.
    """

    @property
    def location(self) -> str:
        """Where the store is, for logs. It holds no password."""

    def open(self) -> None:
        """Connect, and create or check the schema. Raise `OldFormat` if it must be migrated before any other use."""

    def close(self) -> None:
        """Drop connections. The store may be used again."""

    def skew(self) -> float:
        """Return the store's clock less this machine's, as last seen. This does no I/O."""

    def write(
        self, changes: Sequence[Change], bodies: Mapping[str, Body], durable: bool = True, hurried: bool = False
    ) -> dict[str, Row | None]:
        """Make each change whose row is still as believed, and return what the store holds for the others.

        No key comes twice. `bodies` has each body that a row newly refers to. A `hurried` write waits
        only for `HURRY` seconds for a row that another holds, and then raises `Busy`.
        """

    def transaction(self, locks: Collection[str]) -> AbstractContextManager[Transaction]:
        """Begin a transaction, once no other holds any of these names. The locks make conflicts rare. It is hurried."""

    def claim(self, kind: str, quotas: Mapping[str, int], now: float, take: Callable[[Row], Row]) -> Collection[str]:
        """Replace up to a quota of each lane's due rows, earliest first, by `take(row)`. Return the keys written."""

    def lanes(self, kind: str, after: str, limit: int, width: int = WHOLE_LANE) -> dict[str, float]:
        """Return the earliest `due` of the unnamed lane, and then in order of up to `limit` lanes past `after`.

        Of lanes whose first `width` characters are equal, only the first is given.
        """

    def earliest(self, kind: str) -> float | None:
        """Return the earliest `due` in any lane of the inbox or the outbox, at a cost that does not grow with them."""

    def due(self, kind: str, lanes: Sequence[str], until: float, limit: int) -> list[Row]:
        """Return up to `limit` of each lane's rows that are due by `until`, earliest first within a lane."""

    def get(self, keys: Sequence[str]) -> list[Row]:
        """Return the rows that exist."""

    def named(self, kind: str, name: str) -> list[Row]:
        """Return the rows with this label, or whose key starts with this name and `NAME_END`."""

    def find(self, query: Query) -> list[Row]:
        """Return the first rows that match."""

    def count(self, query: Query, edges: Sequence[float]) -> list[int]:
        """Count the matches whose `at` is from each edge up to the next. The query's own bounds are not used."""

    def bodies(self, ids: Sequence[str], largest: int | None = None) -> list[Body]:
        """Return the bodies that exist, leaving out any of more than `largest` bytes."""

    def replace_body(self, old: Body, new: Body) -> bool:
        """Give a body new content, and return True, if its `meta` is still that of `old`."""
