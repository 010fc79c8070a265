"""Recognising a duplicate of an event that an earlier format stored, under the key that it had then."""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import TYPE_CHECKING

from webhook_guard.concurrency import Promise, ThreadPool
from webhook_guard.events import Event
from webhook_guard.joblog.selections import ALL_TIME, pages_of, spellings, with_bodies
from webhook_guard.jobs.keyring import SealedStore
from webhook_guard.jobs.records import INBOX, STATUSES, Record
from webhook_guard.providers.request import Request
from webhook_guard.stores import Body, Query, Row
from webhook_guard.stores.keys import token
from webhook_guard.upgrade.presets import UNCHANGED, former

if TYPE_CHECKING:
    from webhook_guard.receiving.endpoints import Endpoint
    from webhook_guard.receiving.stored_requests import RequestReader, StoredRequest

# Beyond the newest event that was seen, an older process may have stored a few more before it was shut out.
_MARGIN = 3600.0
_FILTER = "former-keys"
_BYTES_PER_KEY = 4
_READING = ThreadPool(1, "former-keys")


class FormerKeys:
    """The events of earlier formats that a store still holds. `last` says when each format's last one arrived.

    Their keys are kept in a Bloom filter, so that a new event need not ask the store about them.
    """

    def __init__(self, store: SealedStore, last: Mapping[int, float]) -> None:
        self._store = store
        queries = {format: Query(INBOX, spellings(STATUSES), before=(at + _MARGIN, "")) for format, at in last.items()}
        self._queries = {format: each for format, each in queries.items() if store.find(each._replace(limit=1))}
        self._formats: dict[str, list[int]] = {}
        self._filter: Promise[bytes] | None = None
        if last and not self._queries and (rows := store.get([_FILTER])):
            store.write([(rows[0], None)], {})

    def __bool__(self) -> bool:
        return bool(self._queries)

    def of(self, endpoint: "Endpoint", events: Sequence[Event], request: Request) -> list[tuple[Event, str]]:
        """Return each other key that the store may hold one of these events under. This does no I/O."""
        provider, found = endpoint.provider, list[tuple[Event, str]]()
        if endpoint.name not in self._formats:
            changed = [each for each in self._queries if each == 1 or former(provider, each) is not UNCHANGED]
            self._formats[endpoint.name] = changed
        for format in self._formats[endpoint.name]:
            then = former(provider, format)
            for event, (id, identity) in zip(events, then.identities(provider, request, events), strict=True):
                # Format 1 left the type out of every key.
                type = format > 1 and provider.fields.signed_type(event, request.headers) and then.type(event)
                key = endpoint.keys.made_from(event, request, id, identity, type or None)
                if key and key != event._key and self._may_hold(key):
                    found.append((event, key))
        return found

    def duplicates(
        self, endpoint: "Endpoint", reader: "RequestReader", request: Request, candidates: Sequence[tuple[Event, str]]
    ) -> list[tuple[Event, str]]:
        """Return those of the events from `of` that the row at their former key records. This blocks.

        Some different events had one key. So the row's request is read again, to see which keys it has today.
        """
        provider, wanted = endpoint.provider, {key for event, key in candidates} | {each._key for each, _ in candidates}
        records = {row.key: Record.read(row) for row in self._store.get(list(wanted))}
        keys: dict[str | None, set[str]] = {}
        for body, sharers in with_bodies(self._store, [records[key] for _, key in candidates if key in records]):
            try:
                keys[body.id] = set(_keys_today(endpoint, reader.read(sharers[0].row, body)))
            except Exception:  # It is judged as one whose body is gone.
                continue

        def is_same(event: Event, record: Record | None) -> bool:
            if record is None or record.format not in self._queries or event._key in records:
                return False
            if record.row.body in keys:
                return event._key in keys[record.row.body]
            types = ("", event.type, former(provider, record.format).type(event))
            return record.type in types or not provider.fields.signed_type(event, request.headers)

        return [(event, key) for event, key in candidates if is_same(event, records.get(key))]

    def _may_hold(self, key: str) -> bool:
        if self._filter is None or (self._filter.done and self._filter.exception):
            self._filter = _READING.submit(self._read_filter)
        if not self._filter.done or self._filter.exception:
            return True
        bits = self._filter.result()
        return all(bits[byte] & mask for byte, mask in _bits(key, len(bits)))

    def _read_filter(self) -> bytes:
        """The first process to need the filter reads every old key, and stores it for the others."""
        store, query = self._store, self._queries[max(self._queries)]._replace(limit=5000)
        for body in store.bodies([row.body for row in store.get([_FILTER]) if row.body]):
            return body.data
        assert query.before is not None
        bits = bytearray(1024 + _BYTES_PER_KEY * store.count(query, (ALL_TIME[0], query.before[0]))[0])
        # An event that changes its status between two reads could be passed over, but hardly twice.
        for oldest_first in (True, False):
            for rows in pages_of(store, query._replace(oldest_first=oldest_first)):
                for byte, mask in (bit for row in rows for bit in _bits(row.key, len(bits))):
                    bits[byte] |= mask
        body = Body(token(), "", bytes(bits))
        store.inner.write([(None, Row(_FILTER, "migration", 0.0, body=body.id).changed("filter", ""))], {body.id: body})
        return body.data


def _bits(key: str, size: int) -> Iterator[tuple[int, int]]:
    number = int.from_bytes(blake2b(key.encode(), digest_size=16).digest())
    for _ in range(3):
        number, bit = divmod(number, size * 8)
        yield bit >> 3, 1 << (bit & 7)


def _keys_today(endpoint: "Endpoint", stored_request: "StoredRequest") -> Iterator[str]:
    provider, request = endpoint.provider, stored_request.request
    if stored_request.is_rewritten:
        raise ValueError("the body is no longer the vendor's")
    request.document = provider.parse(request)
    for position, event in enumerate(provider.events(request, provider.split(request.document), 0)):
        endpoint.keys.assign(event, request, position)
        yield event._key
