"""A request of a customer who has a session."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from webhook_guard.errors import NotFound
from webhook_guard.joblog.entries import utc
from webhook_guard.log import logger, printable
from webhook_guard.pages.rendering import Visit
from webhook_guard.sending import sessions
from webhook_guard.sending.sessions import Session
from webhook_guard.sending.subscriptions import Subscription
from webhook_guard.sending.tenants import Tenant
from webhook_guard.sending.transmitter import Transmitter

# How many of each a tenant may ask for in any ten minutes.
_QUOTAS, _PER = {"examples": 30, "bulk retries": 10, "retries": 200, "changes": 200}, 600.0
NOT_SIGNED_IN = (
    "Nothing was changed, since your session has ended or is now for another account. Go back, and try again."
)


class Refusal(Exception):
    """A request that is answered with this status, and with a message that a customer may read."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class CustomerVisit(Visit):
    """A visit, with its session and the tenant that it is confined to. `form` has each field's values."""

    transmitter: Transmitter
    session: Session
    is_signed_in: Callable[[], bool]  # Asks the store again.
    tenant: Tenant
    form: Mapping[str, list[str]]
    max_endpoints: int

    @property
    def now(self) -> datetime:
        """The time by the store's clock."""
        return utc(self.transmitter.engine().now())

    def field(self, name: str) -> str:
        """Return what was typed into a field, without the space around it."""
        return self.form.get(name, [""])[0].strip()

    def endpoint(self) -> Subscription:
        """Return the endpoint that the address names, with its secret."""
        try:
            return self.tenant.subscription(self.query.get("id", ""))
        except NotFound:
            raise Refusal(404, "There is no such endpoint. It may have been deleted.") from None

    def require_write(self) -> None:
        """Refuse a read-only session."""
        if self.session.read_only:
            raise Refusal(403, "You can look at these webhooks, but you cannot change them or see their secrets.")

    def require_session(self) -> None:
        """Refuse a session that has ended since the request began."""
        if not self.is_signed_in():
            raise Refusal(403, NOT_SIGNED_IN)

    def spend(self, what: Literal["examples", "bulk retries", "retries", "changes"]) -> None:
        """Count one more of these for the tenant, or refuse it."""
        if not sessions.spend(self.transmitter.engine(), self.tenant.name, what, _QUOTAS[what], _PER):
            raise Refusal(
                429, f"That is too many {what} in a short time, so nothing was done. Try again in ten minutes."
            )

    def log(self, change: str, subject: str = "") -> None:
        """Say in the log what this person has done, and to which endpoint or delivery."""
        tenant, actor = printable(self.session.tenant), printable(self.session.actor)
        facts = {"action": "portal", "tenant": tenant, "actor": actor, "change": change, "subject": subject}
        logger.info("%s of %s %s", actor, tenant, f"{change} {subject}".strip(), extra=facts)
