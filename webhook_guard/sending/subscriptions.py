"""Subscriptions, as users see them and as they are stored."""

import os
import time
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from hashlib import blake2b
from json import dumps
from typing import Self
from urllib.parse import urlsplit

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from webhook_guard.joblog.entries import utc
from webhook_guard.jobs.lanes import LATER
from webhook_guard.jobs.rules import Place, Quota
from webhook_guard.log import logger, printable
from webhook_guard.stores import Row
from webhook_guard.vault import Vault

KIND = "subscriptions"
ACTIVE, DISABLED, REMOVED = "active", "disabled", "removed"
# The lanes of those in trouble, with when that began as `due`. One that is `TRIPPED` was disabled by the sender.
FAILING, TRIPPED = "failing", "tripped"
# A row's type says whether its URL is encrypted, so that those that are not can be found from the index.
SEALED, UNSEALED = "sealed", ""


@dataclass(frozen=True, slots=True)
class Subscription:
    """A URL that wants some of a tenant's messages.

    origin: the part of the URL that is safe to show. The rest, like `headers`, may hold a token.
    rate: the most deliveries a second, or None.
    ordered: whether its deliveries are made one at a time, in the order sent.
    failing_since: when its run of failures began, if its last attempt failed.
    paused_until: when the latest pause that the subscriber asked for ends, or ended.
    version: that of the bodies that it gets, or None if the sender has no versions.
    old_secret_expires_at: when the secrets from before a rotation stop signing, or None if none still does.
    secret: what the subscriber verifies with: the shared secret, or for Ed25519 the public key. Lists leave it out.
    """

    id: str
    url: str = field(repr=False)
    origin: str
    types: tuple[str, ...]
    tenant: str | None
    scheme: str
    created_at: datetime
    disabled_reason: str | None
    failing_since: datetime | None
    paused_until: datetime | None
    rate: float | None
    ordered: bool
    description: str
    headers: dict[str, str] = field(repr=False, hash=False)
    secret: str = field(default="", repr=False)
    version: str | None = None
    old_secret_expires_at: datetime | None = None

    @property
    def enabled(self) -> bool:
        """Whether its deliveries are made. If not, they are held."""
        return self.disabled_reason is None


class Sweep(Struct, frozen=True, array_like=True):
    """How far a change to a subscription has been applied to its deliveries. `token` tells one change from the next."""

    token: str
    after: tuple[float, str] | None = None
    discards_held: bool = False
    hastens: bool = False  # Whether deliveries that wait for a retry are made due.
    revives_since: float | None = None  # Those that have died since then are sent again.


class Stored(Struct, frozen=True, omit_defaults=True):
    """A subscription row's document."""

    url: str  # Only its origin, once there is a `target`.
    types: list[str]
    tenant: str | None
    scheme: str
    secrets: list[tuple[str, float | None]]  # Newest first: each sealed secret, and when it stops being used.
    disabled_reason: str | None = None
    failing_since: float | None = None
    target: str | None = None  # The whole URL and the headers, sealed.
    rate: float | None = None
    ordered: bool = False
    description: str = ""
    paused_until: float = 0.0
    is_removed: bool = False  # If so, the row stays only until its deliveries have been discarded.
    sweep: Sweep | None = None
    tripped_at: float | None = None  # When the sender disabled it.
    version: str | None = None  # It is None if this was made before there were versions.
    previous_version: str | None = None  # What a process that does not list `version` sends in its place.

    @property
    def origin(self) -> str:
        """The part of its URL that is safe to show."""
        return _origin(self.url)

    def to_row(self, row: Row) -> Row:
        """Return the row's next version. While there is a sweep to finish it is due, so that a worker sees to it."""
        status = REMOVED if self.is_removed else DISABLED if self.disabled_reason else ACTIVE
        lane, due = (TRIPPED, self.tripped_at) if self.disabled_reason else (FAILING, self.failing_since)
        if self.sweep or due is None:
            lane, due = LATER, row.at if self.sweep else None
        row = replace(row, type=UNSEALED if self.target is None else SEALED)
        return row.changed(status, json.encode(self).decode(), due, lane)

    def with_target(self, vault: Vault, id: str, url: str, headers: dict[str, str]) -> Self:
        """Return a copy that has this URL and these headers, encrypted."""
        return replace(self, url=_origin(url), target=vault.seal(dumps([url, headers]), f"{id} target"))

    def open_target(self, vault: Vault, id: str) -> tuple[str, dict[str, str]]:
        """Return the URL and the headers. Raise `ConfigError` if the vault has no key for them."""
        if self.target is None:
            return self.url, {}
        return json.decode(vault.open(self.target, f"{id} target"), type=tuple[str, dict[str, str]])

    def places(self, id: str, now: float) -> tuple[Place | None, Place | None]:
        """Return the line and the limit that its deliveries must pass."""
        pause = self.paused_until if self.paused_until > now else 0.0
        limit = Place.at(("limit", id), Quota.of(None, self.rate, 1, pause)) if self.rate or pause else None
        return Place.at(("line", id)) if self.ordered else None, limit

    def is_plain(self, now: float) -> bool:
        """Say whether a new delivery can simply be made, with no order, limit or hold."""
        return not (self.disabled_reason or self.ordered or self.rate or self.paused_until > now)

    def shown(
        self,
        row: Row,
        target: tuple[str, dict[str, str]] | None = None,
        secret: str = "",
        now: float | None = None,
        oldest_version: str | None = None,
    ) -> Subscription:
        """Return what users see. With no `target`, the URL is cut to its origin and the headers are left out."""
        expiry = max((end for _, end in self.secrets if end), default=0.0)
        url, headers = target or (_origin(self.url), {})
        return Subscription(
            id=row.key,
            url=url,
            origin=_origin(self.url),
            types=tuple(self.types),
            tenant=self.tenant,
            scheme=self.scheme,
            created_at=utc(row.at),
            disabled_reason=self.disabled_reason,
            failing_since=None if self.failing_since is None else utc(self.failing_since),
            paused_until=utc(self.paused_until) if self.paused_until else None,
            rate=self.rate,
            ordered=self.ordered,
            description=self.description,
            headers=headers,
            secret=secret,
            version=self.version or oldest_version,
            old_secret_expires_at=utc(expiry) if expiry > (time.time() if now is None else now) else None,
        )


_decode = json.Decoder(Stored).decode


@lru_cache(maxsize=4096)
def read(row: Row) -> Stored | None:
    """Return a subscription's document, or None if it is damaged."""
    try:
        return _decode(row.doc)
    except DecodeError:
        logger.error("%s cannot be read, and is set aside", printable(row.key), extra={"action": "damage"})
        return None


def new_row(tenant: str | None, at: float) -> Row:
    """Make the row of a new subscription, which has no document yet."""
    return Row(f"sub_{os.urandom(12).hex()}", KIND, at, label=label_of(tenant))


def label_of(tenant: str | None) -> str:
    """Return the name that finds a tenant's subscriptions."""
    return f"tenant:{blake2b(dumps(tenant).encode(), digest_size=16).hexdigest()}"


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"
