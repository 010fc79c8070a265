"""Where events, jobs and subscriptions are kept."""

import os
from types import EllipsisType
from typing import TypeAlias

from webhook_guard.errors import ConfigError, require_extra
from webhook_guard.stores.protocol import Body, Query, Row, Store

__all__ = ["Body", "Query", "Row", "Store", "StoreSetting", "open_store"]

StoreSetting: TypeAlias = str | Store | EllipsisType
DEFAULT_URL = "sqlite:///webhook-guard.db"


def open_store(setting: StoreSetting = ..., *, create: bool = True) -> Store:
    """The store for a URL. Nothing is opened until its first use; with `create=False` it must then exist."""
    if setting is ...:
        setting = os.environ.get("WEBHOOK_GUARD_STORE", "").strip() or DEFAULT_URL
    if isinstance(setting, Store):
        return setting
    scheme, separator, rest = setting.strip().partition("://") if isinstance(setting, str) else ("", "", "")
    scheme = scheme.lower().partition("+")[0] if separator else ""  # SQLAlchemy's URLs name a driver after a plus.
    if scheme in ("memory", "sqlite"):
        from webhook_guard.stores.sqlite import SQLiteStore

        if scheme == "memory" or rest == "/:memory:":
            return SQLiteStore(None)
        if rest.startswith("/") and rest.strip("/") and "?" not in rest:
            return SQLiteStore(rest[1:], create=create)
    if scheme in ("postgres", "postgresql"):
        require_extra("postgres", "psycopg", "a PostgreSQL store")
        from webhook_guard.stores.postgres import PostgresStore

        return PostgresStore(f"postgresql://{rest}", create=create)
    if scheme in ("redis", "rediss"):
        require_extra("redis", "redis", "a Redis store")
        from webhook_guard.stores.redis import RedisStore

        return RedisStore(f"{scheme}://{rest}", create=create)
    # The setting is not repeated: it may hold a password.
    raise ConfigError(
        "a store is sqlite:///relative.db, sqlite:////absolute.db, postgresql://..., redis://..., memory:// "
        "or a Store object"
    )
