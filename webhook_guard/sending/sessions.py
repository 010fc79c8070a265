"""Who is in the portal, and how much they may ask of it. All of this blocks.

A link's token becomes a session's token, once. Both are random, and the store has only their hashes.
"""

from functools import partial
from secrets import token_urlsafe

from msgspec import Struct

from webhook_guard.jobs.engine import Engine
from webhook_guard.sending import expiring
from webhook_guard.stores.edits import Edit, Rows, insert

ENTRANCE = "enter"
LASTS = 3600


class Session(Struct, frozen=True, array_like=True):
    """One person's visit, for one tenant."""

    tenant: str
    actor: str
    read_only: bool


def invite(engine: Engine, session: Session, expires: float) -> str:
    """Return the token of a link that begins this session."""
    token = token_urlsafe(32)
    engine.commit([insert(expiring.new_row("link", token, session.tenant, engine.now() + expires, session))]).result()
    return token


def redeem(engine: Engine, link: str) -> tuple[str, Session] | None:
    """Use up a link's token, and return its session's token with the session. Return None if it is no longer good."""
    key, token = expiring.key_of("link", link), token_urlsafe(32)

    def swap(rows: Rows) -> tuple[str, Session] | None:
        if not (session := expiring.value_of(rows.get(key), rows.now, Session)):
            return None
        rows.delete(key)
        rows.put(expiring.new_row("session", token, session.tenant, rows.now + LASTS, session))
        return token, session

    # Anyone can try a token, and a wrong one must not cost a transaction.
    return engine.commit([Edit(key, swap, locks=[key])]).result()[0] if engine.store.get([key]) else None


def find(engine: Engine, token: str) -> Session | None:
    """Return the session that has this token, unless it has ended."""
    return expiring.read(engine, "session", token, Session)


def spend(engine: Engine, tenant: str, what: str, most: int, per: float) -> bool:
    """Count one more of something that a tenant may do `most` times in any `per` seconds, or return False."""
    return engine.commit(
        [Edit(expiring.key_of("quota", (tenant, what)), partial(_spend, tenant, what, most, per))]
    ).result()[0]


def _spend(tenant: str, what: str, most: int, per: float, rows: Rows) -> bool:
    times = expiring.value_of(rows.get(expiring.key_of("quota", (tenant, what))), rows.now, list) or []
    recent = [at for at in times if at > rows.now - per]
    if len(recent) < most:
        rows.put(expiring.new_row("quota", (tenant, what), tenant, rows.now + per, [*recent, rows.now]))
    return len(recent) < most
