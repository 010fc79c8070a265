"""Encryption at rest: which keys a store's data needs, and a view of the store that seals and opens with them.

One row for the inbox and one for the outbox, the *keyring*, lists the keys that their data may be under. A process
encrypts with its first key that has not been retired, and may list that if it has one that is listed. One with no key
stores in the clear, until the keyring forbids that. Each process's copy is at most `TRUSTED_FOR` old when it writes.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

from msgspec import Struct, json
from msgspec.structs import replace

from webhook_guard.errors import ConfigError
from webhook_guard.jobs.records import AND_PENDING, STATUSES
from webhook_guard.jobs.sealing import MARK, PRIVATE_KINDS, open_body, open_row, seal_body, seal_row
from webhook_guard.stores import Body, Query, Row, Store, Transaction
from webhook_guard.stores.protocol import Change, MissingKey
from webhook_guard.vault import Vault

TRUSTED_FOR = 0.5
_MISS_LASTS = 60.0
_ALL = (*STATUSES, *(status + AND_PENDING for status in ("dead", "running")))


class Keyring(Struct, frozen=True, array_like=True):
    """The keyring's document: the ids of the keys, and whether anything may still be stored in the clear."""

    ids: tuple[str, ...] = ()
    is_required: bool = False
    retired: tuple[str, ...] = ()  # Those that `reencrypt` has replaced, which a process that is behind must not use.


class SealedStore:
    """A `Store` over `inner`, for the inbox or the outbox, which is `kind`. The protocol explains its methods.

    vault: this process's keys, if it has any.
    wants: whether to start encrypting a store that is not yet encrypted.
    """

    def __init__(self, inner: Store, kind: str, vault: Vault | None, wants: bool) -> None:
        self.inner, self.vault = inner, vault
        self.keyring = Keyring()
        self.sealer: Vault | None = None  # The vault, if this process is to encrypt.
        self.is_apps = False  # Whether an app uses it, and not a command that has opened the store alone.
        self.open, self.close, self.skew = inner.open, inner.close, inner.skew
        self.lanes, self.earliest, self.count = inner.lanes, inner.earliest, inner.count
        self._kind, self._key, self._wants = kind, f"keyring:{kind}", wants
        self._read_at = self._missed_at = float("-inf")
        self._miss = ""

    @property
    def location(self) -> str:
        return self.inner.location

    # The keyring. All of this may block.

    def enrol(self) -> None:
        """Begin an app's use of the store, or raise `MissingKey`. A new store that it encrypts must stay so."""
        self.is_apps = True
        if self.vault and self._wants and not self.inner.get([self._key]):
            signs_of_use = (Query(self._kind, _ALL, limit=1), Query("releases", ["releases"], limit=1))
            self._write_keyring(None, Keyring((self.vault.ids[0],), not any(map(self.inner.find, signs_of_use))))
        self.refresh()
        self.require_key()

    def refresh(self) -> None:
        """Read the keyring again, and list this process's key if it should be."""
        asked_at = time.monotonic()
        while True:
            row, keyring = self._read_keyring()
            usable = self.vault and self.vault.without(keyring.retired)
            if not usable or usable.ids[0] in keyring.ids:
                break
            may_list = not set(usable.ids).isdisjoint(keyring.ids) if keyring.ids else self._wants
            if not may_list:
                usable = None
                break
            self._write_keyring(row, replace(keyring, ids=(usable.ids[0], *keyring.ids)))
        self.sealer, self.keyring, self._read_at = usable, keyring, asked_at

    def retire_other_keys(self, id: str) -> None:
        """Say that everything is under one key, and wait until all other processes have heard."""
        while True:
            row, keyring = self._read_keyring()
            if id in keyring.retired:  # To list it again would leave no key that may be used.
                raise ConfigError("another reencrypt has retired this key meanwhile; give all the same first key")
            retired = (*keyring.retired, *(each for each in keyring.ids if each != id))
            if self._write_keyring(row, Keyring((id,), True, retired)):
                break
        time.sleep(TRUSTED_FOR)
        self.refresh()

    def require_key(self) -> None:
        """Raise `MissingKey` unless this process may store events and run jobs."""
        if not self.sealer and (self.keyring.is_required or self._wants):
            raise MissingKey(self.lack or "")

    @property
    def lack(self) -> str | None:
        """Why this process cannot read all that is stored, if it cannot."""
        if set(self.keyring.ids).issubset(self.vault.ids if self.vault else ()):
            return self.recent_miss
        if self.vault:
            return f"the {self._kind} is encrypted with another key; list that one after this process's encryption_key"
        return f"the {self._kind} is encrypted, and this process has no encryption_key"

    @property
    def recent_miss(self) -> str | None:
        """Why a body could not be opened, if that has happened lately."""
        return self._miss if time.monotonic() - self._missed_at < _MISS_LASTS else None

    def sealed(self, body: Body) -> Body:
        """Return a new body as it is to be stored, or raise `MissingKey`. This does no I/O."""
        if not self.keyring.ids and self.vault and self._wants:  # The store is not open yet.
            return seal_body(self.vault, body)
        self.require_key()
        return seal_body(self.sealer, body) if self.sealer else body

    def keep_fresh(self) -> None:
        """Do as `refresh`, unless the copy can still be trusted."""
        if time.monotonic() - self._read_at >= TRUSTED_FOR:
            self.refresh()

    def _read_keyring(self) -> tuple[Row | None, Keyring]:
        row = next(iter(self.inner.get([self._key])), None)
        return row, json.decode(row.doc, type=Keyring) if row else Keyring()

    def _write_keyring(self, row: Row | None, keyring: Keyring) -> bool:
        new = Row(self._key, "keyring", 0.0).changed("keyring", json.encode(keyring).decode())
        return not self.inner.write([(row, new)], {})

    # Writing.

    def write(
        self, changes: Sequence[Change], bodies: Mapping[str, Body], durable: bool = True, hurried: bool = False
    ) -> dict[str, Row | None]:
        self.keep_fresh()
        if self.keyring.ids:
            if self.lack:  # A row that cannot be opened must raise before its neighbours are written.
                self.get([new.key for _, new in changes if new and new.kind in PRIVATE_KINDS])
            changes, bodies = self.sealed_write(changes, bodies)
        refused = self.inner.write(changes, bodies, durable, hurried)
        return refused and {key: row and self.opened([row])[0] for key, row in refused.items()}

    def transaction(self, locks: Collection[str]) -> AbstractContextManager[Transaction]:
        self.keep_fresh()
        return self._sealed_transaction(locks) if self.keyring.ids or self.vault else self.inner.transaction(locks)

    def claim(self, kind: str, quotas: Mapping[str, int], now: float, take: Callable[[Row], Row]) -> Collection[str]:
        self.keep_fresh()
        self.require_key()
        if not (sealer := self.sealer):
            return self.inner.claim(kind, quotas, now, take)

        def take_sealed(row: Row) -> Row:  # Leasing adds no text, so a row that had none has none to seal.
            return seal_row(sealer, take(open_row(self.vault, row))) if MARK in row.doc else take(row)

        return self.inner.claim(kind, quotas, now, take_sealed)

    def replace_body(self, old: Body, new: Body) -> bool:
        self.keep_fresh()
        stored = self.inner.bodies([old.id]) if self.keyring.ids else [old]
        is_unchanged = bool(stored) and open_body(self.vault, stored[0]).meta == old.meta
        return is_unchanged and self.inner.replace_body(stored[0], self.sealed(new))

    def sealed_write(
        self, changes: Sequence[Change], bodies: Mapping[str, Body]
    ) -> tuple[Sequence[Change], Mapping[str, Body]]:
        """Return the arguments of a write as the inner store is to have them."""
        if sealer := self.sealer:
            changes = [(old, new and seal_row(sealer, new)) for old, new in changes]
        elif any(new and new.kind in PRIVATE_KINDS for _, new in changes):
            self.require_key()
        return changes, {id: self.sealed(body) for id, body in bodies.items()}

    @contextmanager
    def _sealed_transaction(self, locks: Collection[str]) -> Iterator[Transaction]:
        with self.inner.transaction(locks) as inner:
            yield _SealedTransaction(self, inner)

    # Reading.

    def due(self, kind: str, lanes: Sequence[str], until: float, limit: int) -> list[Row]:
        return self.opened(self.inner.due(kind, lanes, until, limit))

    def get(self, keys: Sequence[str]) -> list[Row]:
        return self.opened(self.inner.get(keys))

    def named(self, kind: str, name: str) -> list[Row]:
        return self.opened(self.inner.named(kind, name))

    def find(self, query: Query) -> list[Row]:
        return self.opened(self.inner.find(query))

    def bodies(self, ids: Sequence[str], largest: int | None = None) -> list[Body]:
        """With `largest`, one that cannot be opened is left out too, so that only its own reader meets the error."""
        found = []
        for body in self.inner.bodies(ids, largest):
            try:
                found.append(open_body(self.vault, body) if body.meta.startswith(MARK) else body)
            except MissingKey as error:
                self._miss, self._missed_at = str(error), time.monotonic()
                if largest is None:
                    raise
        return found

    def opened(self, rows: Sequence[Row]) -> list[Row]:
        """Return rows that the inner store has given, as they were written."""
        return [open_row(self.vault, row) if MARK in row.doc else row for row in rows]


class _SealedTransaction:
    def __init__(self, store: SealedStore, inner: Transaction) -> None:
        self._store, self._inner = store, inner

    def get(self, keys: Sequence[str]) -> list[Row]:
        return self._store.opened(self._inner.get(keys))

    def due(self, kind: str, lanes: Sequence[str], until: float, limit: int) -> list[Row]:
        return self._store.opened(self._inner.due(kind, lanes, until, limit))

    def write(self, changes: Sequence[Change], bodies: Mapping[str, Body]) -> None:
        self._inner.write(*self._store.sealed_write(changes, bodies))
