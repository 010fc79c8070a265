"""The Redis store. Its atomic operations, and the layout of its keys, are in redis.lua."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files
from itertools import pairwise
from typing import Any
from urllib.parse import urlsplit

import redis
from msgspec.structs import astuple, replace
from redis.backoff import NoBackoff
from redis.retry import Retry

from webhook_guard.errors import ConfigError, StoreUnavailable
from webhook_guard.log import logger
from webhook_guard.stores.clock import ServerClock
from webhook_guard.stores.protocol import PRUNED, SCHEMA_VERSION, Body, Query, Row, UnusableStore, Update, check_schema

_PREFIX = "{webhook_guard}:"
_RESERVATION = 2.0
_SCAN_PAGE = 5000


class RedisStore:
    def __init__(self, url: str, *, create: bool = True) -> None:
        self._client: Any = None
        try:
            parts = urlsplit(url)
            if "@" not in parts.path + parts.fragment + parts.query.partition("=")[0]:
                self.location = f"{parts.scheme}://{parts.hostname}:{parts.port or 6379}{parts.path}"
                self._client = _client_for(url)
        except (ValueError, TypeError, redis.RedisError):
            pass  # Raised below, outside this block, because the message may quote the password.
        if self._client is None:
            raise ConfigError(
                "the Redis URL does not parse; percent-encode any @ / ? # or % in its password, and give only "
                "options that redis-py knows"
            )
        self._create = create
        self._script = self._client.register_script(files(__package__).joinpath("redis.lua").read_text())
        self._clock = ServerClock()
        self._has_warned = False

    def open(self) -> None:
        with self._connected():
            pass

    def close(self) -> None:
        self._client.connection_pool.disconnect(inuse_connections=False)

    def skew(self) -> float:
        return self._clock.skew()

    def write(
        self, inserts: Sequence[Row], updates: Sequence[Update], bodies: Mapping[str, Body]
    ) -> dict[str, Row | None]:
        used = {row.body for row in inserts if row.body}
        arguments: list[Any] = [len(used)]
        for id in used:
            arguments += astuple(bodies[id])
        for row in inserts:
            arguments += (b"", _pack(row))
        for row, expected in updates:
            arguments += (expected, _pack(row))
        refused = self._run("write", *arguments)
        return {
            key.decode(): _unpack(row) if row else None for key, row in zip(refused[::2], refused[1::2], strict=True)
        }

    def claim(self, box: str, quotas: Mapping[str, int], now: float, take: Callable[[Row], Row]) -> Collection[str]:
        reserved = self._run(
            "reserve", box, now, now + _RESERVATION, *(part for quota in quotas.items() for part in quota)
        )
        updates = [(take(row), row.version) for row in map(_unpack, reserved)]
        refused = self.write((), updates, {}) if updates else {}
        return {row.key for row, _ in updates if row.key not in refused}

    def waiting(self, box: str) -> dict[str, float]:
        with self._connected() as client:
            return {
                queue.decode(): due for queue, due in client.zrange(f"{_PREFIX}queues:{box}", 0, -1, withscores=True)
            }

    def get(self, keys: Sequence[str]) -> list[Row]:
        with self._connected() as client:
            return [_unpack(row) for row in client.mget([f"{_PREFIX}row:{key}" for key in keys]) if row] if keys else []

    def bodies(self, ids: Sequence[str]) -> list[Body]:
        return [Body(id.decode(), meta.decode(), data) for id, meta, data in self._run("bodies", *ids)]

    def named(self, box: str, name: str) -> list[Row]:
        with self._connected() as client:
            members = client.zrangebylex(f"{_PREFIX}names:{box}", f"[{name}\0", f"({name}\1")
        return self.get([member.partition(b"\0")[2].decode() for member in members])

    def find(self, query: Query) -> list[Row]:
        found = sorted((match for status in query.statuses for match in self._scan(query, status)), reverse=True)
        # A row may have changed since the scan, and pruning trusts the status that it asked for.
        return [row for row in self.get([key for _, key in found[: query.limit]]) if row.status in query.statuses]

    def count(self, box: str, status: str, edges: Sequence[float]) -> list[int]:
        with self._connected() as client:
            pipeline = client.pipeline(transaction=False)
            for start, end in pairwise(edges):
                pipeline.zcount(f"{_PREFIX}status:{box}:{status}", start, f"({end!r}")
            return list(pipeline.execute())

    def prune(self, rows: Sequence[Row], keep_keys: bool) -> int:
        arguments: list[Any] = []
        for row in rows:
            pruned = replace(row, status=PRUNED, body=None, version=f"{row.version}.")
            arguments += (row.key, row.version, _pack(pruned) if keep_keys else b"")
        return int(self._run("prune", *arguments))

    def _scan(self, query: Query, status: str) -> list[tuple[float, str]]:
        """The first matches of one status. A page at a time, so that the server is never held for long."""
        filters = ["*" if text is None else f"={text}" for text in (query.queue, query.type)]
        latest: Any = query.before[0] if query.before else "+inf"
        earliest = "-inf" if query.since is None else query.since
        size, offset = query.limit + 1, 0
        found: dict[tuple[float, str], None] = {}
        while len(found) < query.limit:
            read, last, matches = self._run(
                "scan", f"status:{query.box}:{status}", latest, earliest, offset, size, *filters
            )
            places = ((float(at), key.decode()) for at, key in matches)
            found.update((place, None) for place in places if not query.before or place < query.before)
            if read < size:
                break
            offset = offset + size if float(last) == float(latest) else 0
            latest, size = last, min(size * 2, _SCAN_PAGE)
        return list(found)

    def _run(self, *arguments: Any) -> Any:
        with self._connected():
            return self._script([_PREFIX], arguments)

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        try:
            if self._clock.is_stale:
                self._check_server()
            yield self._client
        except redis.RedisError as error:
            self._clock.forget()
            raise StoreUnavailable(f"cannot use {self.location}: {error}") from None

    def _check_server(self) -> None:
        """Repeated from time to time, since the server may be replaced or reconfigured."""
        try:
            info = self._client.info()  # Hosts that forbid CONFIG allow INFO.
        except redis.ResponseError:
            info = {}
        if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
            raise UnusableStore(
                f"{self.location} may evict keys (maxmemory-policy {policy}), which would lose events: "
                "set maxmemory-policy noeviction, or use a server that is not a cache"
            )
        if info.get("aof_enabled") == 0 and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "%s loses recent events if it restarts: set appendonly yes and appendfsync always", self.location
            )
        version = self._client.get(f"{_PREFIX}version")
        if version is None:
            if not self._create:
                raise ConfigError(f"there is no webhook_guard store in {self.location}")
            self._client.set(f"{_PREFIX}version", SCHEMA_VERSION, nx=True)
        check_schema(int(version or SCHEMA_VERSION), self)
        self._clock.observe(self._server_time)

    def _server_time(self) -> float:
        seconds, microseconds = self._client.time()
        return float(seconds + microseconds / 1e6)


def _client_for(url: str) -> Any:
    # One immediate retry replaces a connection that died while idle.
    retry = Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,))
    client: Any = redis.Redis.from_url(
        url, socket_timeout=4, socket_connect_timeout=2, retry=retry, retry_on_error=[redis.ConnectionError]
    )
    pool = client.connection_pool
    pool.connection_kwargs["decode_responses"] = False  # The URL may be shared with an app that wants text.
    pool.connection_class(**pool.connection_kwargs)  # This checks the options, and opens no socket.
    return client


def _pack(row: Row) -> bytes:
    key, box, queue, type, alias, at, body, status, due, doc, version = astuple(row)
    due_text = "" if due is None else repr(due)
    return "\0".join(
        (key, box, queue, type, alias or "", repr(at), body or "", status, due_text, version, doc)
    ).encode()


def _unpack(packed: bytes) -> Row:
    key, box, queue, type, alias, at, body, status, due, version, doc = packed.decode().split("\0")
    return Row(
        key, box, queue, type, alias or None, float(at), body or None, status, float(due) if due else None, doc, version
    )
