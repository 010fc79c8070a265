"""The receipts behind `Event.once`, kept in the user's own database."""

from functools import partial
from typing import Any

from webhook_guard import transactions
from webhook_guard.errors import ConfigError

_TABLE = "webhook_guard_receipts"
_CREATION_LOCK = 0x7767_7263


def write(connection: Any, key: str) -> bool:
    return transactions.run(connection, partial(_steps, key))


async def awrite(connection: Any, key: str) -> bool:
    return await transactions.arun(connection, partial(_steps, key))


def _steps(key: str, dialect: str) -> transactions.Steps[bool]:
    create = (
        f"CREATE TABLE IF NOT EXISTS {_TABLE} "
        "(key TEXT PRIMARY KEY, created_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP)"
    )
    if dialect == "sqlite":
        yield create, ()
    elif not (yield transactions.TABLE_EXISTS[dialect], (_TABLE,)).first:
        # Two sessions that create one table at once collide, IF NOT EXISTS or not.
        yield f"SELECT 1 FROM pg_advisory_xact_lock({_CREATION_LOCK})", ()
        yield create, ()
    inserted = yield f"INSERT INTO {_TABLE} (key) VALUES (?) ON CONFLICT DO NOTHING", (key,)
    if inserted.changed < 0:  # Taking "unknown" for "duplicate" would skip the effect for good.
        raise ConfigError("this connection does not say whether a row was written, as in a psycopg pipeline")
    return inserted.changed == 1
