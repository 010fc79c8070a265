"""An outgoing message: its body, and one delivery for each subscription that wants it."""

import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, TypeAlias

from webhook_guard.errors import ConfigError
from webhook_guard.events import matches
from webhook_guard.joblog.entries import utc
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.records import OUTBOX, Record, tenant_column
from webhook_guard.jobs.states import Job, Mode, Review
from webhook_guard.jsondata import to_json
from webhook_guard.sending import subscriptions
from webhook_guard.sending.subscriptions import Stored
from webhook_guard.stores import Body, Row
from webhook_guard.stores.keys import make_key

MAX_MESSAGE_SIZE = 1024 * 1024
DELIVER = "deliver"
# It goes in a header. A dot would blur the parts of the signed text.
_ID = re.compile(r"[\w:@=+/-]{1,120}", re.ASCII)


@dataclasses.dataclass(frozen=True, slots=True)
class Message:
    """What `send` was given, with its id and its time in UTC.

    body: this is empty until the envelope has made it.
    version: that of the body, if the sender has versions.
    """

    id: str
    type: str
    timestamp: datetime
    data: Any
    tenant: str | None
    body: bytes = dataclasses.field(default=b"", repr=False)
    version: str | None = None


# Makes a message's body: bytes or text as they are to be sent, or data to write as JSON.
Envelope: TypeAlias = Callable[[Message], Any]


def standard_envelope(message: Message) -> dict[str, Any]:
    """Return the body that Standard Webhooks recommends."""
    timestamp = message.timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"id": message.id, "type": message.type, "timestamp": timestamp, "data": message.data}


def check_type(type: object) -> str:
    """Return a message's type without the space around it."""
    if not isinstance(type, str) or not type.strip() or len(type) > 200 or not type.isprintable():
        raise ConfigError("a message's type must be 1 to 200 printable characters")
    return type.strip()


def compose(type: str, data: Any, tenant: str | None, id: str | None, now: float) -> Message:
    """Check a message, and give it its id."""
    message_id = f"msg_{int(now * 1000):012x}{os.urandom(10).hex()}" if id is None else str(id)
    if not _ID.fullmatch(message_id):
        raise ConfigError("a message's id must be 1 to 120 letters, digits and _ - : @ = + /, with no dot")
    return Message(message_id, check_type(type), utc(now), data, tenant)


def enveloped(message: Message, envelope: Envelope) -> Message:
    """Return a message with its body."""
    content = envelope(message)
    if content is None:
        raise ConfigError("the envelope returned None, where the message's body was expected")
    body = (
        content if isinstance(content, bytes) else (content if isinstance(content, str) else to_json(content)).encode()
    )
    if len(body) > MAX_MESSAGE_SIZE:
        raise ConfigError(f"the message is {len(body)} bytes; the limit is {MAX_MESSAGE_SIZE}")
    return Message(message.id, message.type, message.timestamp, message.data, message.tenant, body, message.version)


def delivery_keys(message: Message, theirs: Sequence[Row]) -> list[str]:
    """Return the key that a message's delivery to each of these subscriptions has."""
    return [make_key(message.id, (OUTBOX, row.key)) for row in theirs]


def fan_out(
    engine: Engine, message: Message, body_for: Callable[[str, Stored], Body], theirs: Sequence[Row]
) -> list[Row]:
    """Return a delivery for each of the tenant's subscriptions, `theirs`, that wants the message.

    body_for: gives the body for a subscription's id and document.
    """
    now, tenant = engine.now(), None if message.tenant is None else tenant_column(message.tenant)
    rows: list[Row] = []
    for row in theirs:
        stored = subscriptions.read(row)
        if stored and any(matches(pattern, message.type) for pattern in stored.types):
            [key], at = delivery_keys(message, [row]), engine.stamp(now)
            body = body_for(row.key, stored)
            record = Record.delivery(key, row.key, tenant, message.id, message.type, at, body.id, len(rows))
            if stored.is_plain(now):
                job = Job(DELIVER, Mode.BACKGROUND, due=now)
            else:  # The caller's transaction cannot take our locks, so a worker applies the rules, in order of `due`.
                job = Job(DELIVER, Mode.BACKGROUND, due=at - 1, review=Review.RULES)
                if stored.disabled_reason:
                    job.hold(now, at - 1)
            record.jobs.append(job)
            rows.append(record.to_row(now))
    return rows
