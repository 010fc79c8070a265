"""An outgoing message: its body, and one row for each subscription that wants it."""

import dataclasses
import json
import os
import re
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from webhook_guard import transactions
from webhook_guard.errors import ConfigError
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.entries import utc
from webhook_guard.jobs.patterns import matches
from webhook_guard.jobs.states import Record, new_row
from webhook_guard.sending import subscriptions
from webhook_guard.stores import Body, Row, Store
from webhook_guard.stores.protocol import make_key, token
from webhook_guard.stores.sql import META

MAX_MESSAGE_SIZE = 1024 * 1024
# It goes in a header. A dot would blur the parts of the signed text.
_ID = re.compile(r"[\w:@=+/-]{1,120}", re.ASCII)


class Message(NamedTuple):
    id: str
    type: str
    tenant: str | None
    data: bytes
    may_repeat: bool


def compose(type: str, data: Any, tenant: str | None, id: str | None, now: float) -> Message:
    if not isinstance(type, str) or not type.strip() or len(type) > 200 or not type.isprintable():
        raise ConfigError("a message's type must be 1 to 200 printable characters")
    message_id = f"msg_{int(now * 1000):012x}{os.urandom(10).hex()}" if id is None else str(id)
    if not _ID.fullmatch(message_id):
        raise ConfigError("a message's id must be 1 to 120 letters, digits and _ - : @ = + /, with no dot")
    timestamp = utc(now).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    try:
        body = _encode({"id": message_id, "type": type.strip(), "timestamp": timestamp, "data": data}).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"the payload cannot be sent as JSON: {error}") from error
    if len(body) > MAX_MESSAGE_SIZE:
        raise ConfigError(f"the message is {len(body)} bytes; the limit is {MAX_MESSAGE_SIZE}")
    return Message(message_id, type.strip(), tenant, body, id is not None)


def fan_out(engine: Engine, message: Message) -> tuple[list[Row], Body]:
    """This reads the store. There are no rows for a message that was already sent."""
    body, now, box = Body(token(), "", message.data), engine.now(), engine.work.box
    theirs = subscriptions.of_tenant(engine.store, message.tenant)
    if message.may_repeat:
        # The keys alone would let a subscription made since then have it.
        ids = {row.key for row in theirs}
        if any(row.queue in ids for row in engine.store.named(box, message.id)):
            return [], body
    rows: list[Row] = []
    for row in theirs:
        if row.status == subscriptions.ACTIVE and any(matches(pattern, message.type) for pattern in _types(row)):
            record = Record.new(message.id, message.type, len(rows), engine.work.plan(row.key, message.type, now))
            key = make_key(message.id, (box, row.key))
            rows.append(record.written_to(new_row(key, box, row.key, record, engine.stamp(now), body.id)))
    return rows, body


def is_unused_store(store: Store, dialect: str) -> transactions.Steps[bool]:
    """Whether the caller's connection is to the store's SQLite file, and the store has yet to make its tables there."""
    path = getattr(store, "path", None)
    if dialect != "sqlite" or not path or (yield transactions.TABLE_EXISTS[dialect], (META,)).first:
        return False
    theirs = (yield "SELECT file FROM pragma_database_list WHERE name = 'main'", ()).first
    return bool(os.path.realpath(theirs) == os.path.realpath(path))


@lru_cache(maxsize=4096)
def _types(row: Row) -> list[str]:
    return subscriptions.Stored.read(row).types


def _plain(value: Any) -> Any:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | Decimal):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_plain).encode
