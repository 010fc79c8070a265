"""The pages and the actions for subscriptions. No template shows more of a URL than its origin, or any secret."""

from webhook_guard.boxes import Box
from webhook_guard.errors import ConfigError, NotFound
from webhook_guard.joblog.entries import Status, utc
from webhook_guard.pages import queries
from webhook_guard.pages.rendering import Visit
from webhook_guard.replies import Reply
from webhook_guard.sender import Sender
from webhook_guard.sending import expiring
from webhook_guard.sending.subscriptions import Subscription

_WAITING: tuple[Status, ...] = ("dead", "pending", "held")
_HEALTHS = ("active", "failing", "disabled")


def health_of(subscription: Subscription) -> str:
    """Return "active", "failing" or "disabled"."""
    if not subscription.enabled:
        return "disabled"
    return "failing" if subscription.failing_since else "active"


def listing(box: Box, visit: Visit) -> Reply:
    """Show the subscriptions that match. A search never looks at the part of a URL that is not shown."""
    filters = queries.filters_in(visit.query, ("search", "health", "tenant"))
    if filters.get("health") not in (None, *_HEALTHS):
        raise ConfigError(f"health must be one of {', '.join(_HEALTHS)}")
    everyone = [stored.shown(row) for row, stored in box.directory.list(filters.get("tenant", ...))]
    found = [
        (each, health_of(each))
        for each in everyone
        if filters.get("health") in (None, health_of(each))
        and queries.holds(filters.get("search", ""), each.id, each.origin, each.tenant, each.description, *each.types)
    ]
    tenants = sorted({each.tenant for each in everyone[:1000] if each.tenant})
    page = queries.page_of(found, visit.query)
    return visit.page("subscriptions", filters=filters, healths=_HEALTHS, suggestions={"tenant": tenants}, **page)


def show(box: Box, visit: Visit) -> Reply:
    """Show one subscription as it is now, with its latest deliveries."""
    found = _named(box, visit)
    return visit.page(
        "subscription",
        box=box,
        subscription=found,
        health=health_of(found),
        is_paused=bool(found.paused_until and found.paused_until > utc(box.engine.now())),
        counts={status: box.log.count(status=status, endpoint=found.id, tenant=found.tenant) for status in _WAITING},
        entries=box.log.list(endpoint=found.id, tenant=found.tenant, limit=10),
        queues={found.id: found},
        tested=expiring.find_test(box.engine, found.id, visit.query.get("test")),
    )


def enable(sender: Sender, box: Box, visit: Visit) -> Reply:
    """Enable a subscription, which sends what it has missed."""
    id = _named(box, visit).id
    box.start_worker()
    sender.enable(id)
    return visit.redirect("subscriptions/show", id=id)


def disable(sender: Sender, box: Box, visit: Visit) -> Reply:
    """Disable a subscription. One that is disabled already keeps its reason."""
    found = _named(box, visit)
    if found.enabled:
        sender.disable(found.id, "disabled from the dashboard")
    return visit.redirect("subscriptions/show", id=found.id)


def test(sender: Sender, box: Box, visit: Visit) -> Reply:
    """Send a test message."""
    found = _named(box, visit)
    name = expiring.keep_test(box.engine, found, sender.test(found.id))
    return visit.redirect("subscriptions/show", id=found.id, test=name)


def _named(box: Box, visit: Visit) -> Subscription:
    if isinstance(found := box.find_queue(queries.required(visit.query, "id")), Subscription):
        return found
    raise NotFound("There is no such subscription. It may have been removed.")
