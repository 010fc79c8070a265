"""Subscriptions, as users see them and as they are stored."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from datetime import datetime
from hashlib import blake2b
from itertools import islice
from types import EllipsisType
from urllib.parse import urlsplit

from webhook_guard.concurrency import Promise
from webhook_guard.errors import ConfigError
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.entries import utc
from webhook_guard.jobs.patterns import check_patterns
from webhook_guard.log import printable
from webhook_guard.stores import Query, Row, Store
from webhook_guard.stores.commits import Edit, Insert
from webhook_guard.stores.protocol import token

BOX = "subscriptions"
ACTIVE, DISABLED = "active", "disabled"


@dataclass(frozen=True, slots=True)
class Subscription:
    id: str
    url: str = field(repr=False)  # Many hold a token.
    types: tuple[str, ...]
    tenant: str | None
    scheme: str
    created_at: datetime
    disabled_reason: str | None
    failing_since: datetime | None
    # What the subscriber verifies with: the shared secret, or for Ed25519 the public key. Lists leave it out.
    secret: str = field(default="", repr=False)

    @property
    def enabled(self) -> bool:
        return self.disabled_reason is None

    @property
    def origin(self) -> str:
        """The part of the URL that is safe to show."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc}"


@dataclass(slots=True)
class Stored:
    """A subscription row's document."""

    url: str
    types: list[str]
    tenant: str | None
    scheme: str
    # Newest first: the sealed secret, and when it stops being used.
    secrets: list[tuple[str, float | None]]
    disabled_reason: str | None = None
    failing_since: float | None = None

    @classmethod
    def read(cls, row: Row) -> "Stored":
        return cls(**json.loads(row.doc))

    def written_to(self, row: Row) -> Row:
        return row.changed(DISABLED if self.disabled_reason else ACTIVE, None, json.dumps(asdict(self)))

    def shown(self, row: Row, secret: str = "") -> Subscription:
        failing_since = None if self.failing_since is None else utc(self.failing_since)
        facts = (
            self.url,
            tuple(self.types),
            self.tenant,
            self.scheme,
            utc(row.at),
            self.disabled_reason,
            failing_since,
        )
        return Subscription(row.key, *facts, secret)


class Amendment(Edit):
    """`change` returns whether it changed anything."""

    __slots__ = ("_change", "changed")

    def __init__(self, row: Row, change: Callable[[Stored], bool]) -> None:
        super().__init__(row.key, row)
        self._change = change
        self.changed = False

    def apply(self, row: Row | None) -> Row | None:
        stored = row and Stored.read(row)
        self.changed = bool(stored and self._change(stored))
        return stored.written_to(row) if row and stored and self.changed else row


def check_types(types: Iterable[str]) -> list[str]:
    patterns = check_patterns([types] if isinstance(types, str) or not isinstance(types, Iterable) else types)
    if not all(patterns):
        raise ConfigError('a blank type matches no message; "*" matches all')
    return list(patterns)


def new_id() -> str:
    return f"sub_{os.urandom(12).hex()}"


def insert(engine: Engine, id: str, stored: Stored) -> tuple[Row, Promise[None]]:
    row = Row(id, BOX, "", "", _tenant_name(stored.tenant), engine.stamp(engine.now()), None, "", None, "", token())
    row = stored.written_to(row)
    return row, engine.commit([Insert(row)])


def row_of(store: Store, id: str) -> Row:
    for row in store.get([printable(str(id))]):
        if row.box == BOX:
            return row
    raise ConfigError(f"there is no subscription {printable(str(id))}")


def of_tenant(store: Store, tenant: str | None) -> list[Row]:
    return store.named(BOX, _tenant_name(tenant))


def every(store: Store) -> Iterator[Row]:
    """Newest first."""
    query = Query(BOX, (ACTIVE, DISABLED), limit=500)
    while rows := store.find(query):
        yield from rows
        query = query._replace(before=(rows[-1].at, rows[-1].key))


def _tenant_name(tenant: str | None) -> str:
    if tenant is not None and not isinstance(tenant, str):
        raise ConfigError(f"tenant must be text or None, not {type(tenant).__name__}")
    return f"tenant:{blake2b(json.dumps(tenant).encode(), digest_size=16).hexdigest()}"


def listing(store: Store, tenant: str | EllipsisType | None = ..., limit: int | None = None) -> list[Subscription]:
    """It needs no encryption key."""
    rows = every(store) if tenant is ... else sorted(of_tenant(store, tenant), key=lambda row: row.at, reverse=True)
    return [Stored.read(row).shown(row) for row in islice(rows, limit)]
