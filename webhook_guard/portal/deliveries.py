"""A customer's deliveries: finding them, reading one, and sending them again. Each blocks."""

from datetime import timedelta
from typing import Any

from webhook_guard.errors import ConfigError
from webhook_guard.joblog.entries import Entry
from webhook_guard.pages import queries
from webhook_guard.pages.formats import preview
from webhook_guard.pages.queries import PAGE_SIZE
from webhook_guard.portal import words
from webhook_guard.portal.visits import CustomerVisit, Refusal
from webhook_guard.replies import Reply
from webhook_guard.sending.subscriptions import Subscription

_FILTERS = ("search", "status", "type", "endpoint", "since", "until")
_SAMPLE = 10
_LONGEST_FILTER = 500


def listing(visit: CustomerVisit) -> Reply:
    """Show one page of the deliveries that match."""
    filters, endpoints = _filters(visit), _endpoints(visit)
    found = visit.tenant.outbox.list(**_parsed(filters), limit=PAGE_SIZE + 1, before=_before(visit))
    types = [*(each.name for each in visit.transmitter.catalogue), *(each.type for each in found)]
    return visit.page(
        "deliveries",
        filters=filters,
        deliveries=found[:PAGE_SIZE],
        endpoints=endpoints,
        types=sorted({*types}),
        older={"before": found[PAGE_SIZE - 1].ref} if len(found) > PAGE_SIZE else None,
    )


def show(visit: CustomerVisit) -> Reply:
    """Show a delivery's body, and each attempt's request and response."""
    delivery = _named(visit)
    return visit.page(
        "delivery", delivery=delivery, endpoint=_endpoints(visit).get(delivery.endpoint), preview=preview(delivery)
    )


def send_again(visit: CustomerVisit) -> Reply:
    """Send one delivery now. The second press of a double click does nothing."""
    delivery, outbox = _named(visit), visit.tenant.outbox
    if delivery.endpoint not in _endpoints(visit):
        return visit.redirect("deliveries/show", ref=delivery.ref, done="nothing")
    if len(delivery.attempts) != queries.number(visit.query, "attempts"):
        return visit.redirect("deliveries/show", ref=delivery.ref, done="already")
    visit.spend("retries")
    if is_sent := outbox.replay(delivery.ref) or outbox.resend(delivery.ref):
        visit.log("sent again", delivery.ref)
    return visit.redirect("deliveries/show", ref=delivery.ref, done="send" if is_sent else "nothing")


def confirm(visit: CustomerVisit) -> Reply:
    """Count the failed or waiting deliveries that match, and offer to retry those and no later ones."""
    visit.require_write()
    filters = _retried(visit)
    chosen, outbox = _parsed(filters), visit.tenant.outbox
    if sample := outbox.list(**chosen, limit=_SAMPLE):
        chosen["until"] = sample[0].received_at + timedelta(microseconds=1)
    return visit.page(
        "retry",
        filters=filters,
        count=outbox.count(**chosen) if sample else 0,
        waiting=outbox.count(**_parsed(filters | {"status": "pending"})),
        pin=chosen["until"].isoformat() if sample else None,
        deliveries=sample,
        endpoints=_endpoints(visit),
    )


def retry_all(visit: CustomerVisit) -> Reply:
    """Retry what was confirmed. If more match than were counted, ask again."""
    filters, outbox = _retried(visit), visit.tenant.outbox
    chosen = _parsed(filters | {"until": visit.query.get("pin", "")})
    if outbox.count(**chosen) > queries.number(visit.query, "count"):
        return visit.redirect("deliveries/retry", **filters, more=1)
    visit.spend("bulk retries")
    count = outbox.replay(**chosen)
    visit.log(f"retried {count} deliveries")
    return visit.redirect("deliveries", **filters | {"status": ""}, done="retry", count=count)


def _filters(visit: CustomerVisit) -> dict[str, str]:
    filters = queries.filters_in(visit.query, _FILTERS)
    if filters.get("status", "dead") not in words.STATUSES or any(
        len(each) > _LONGEST_FILTER for each in filters.values()
    ):
        raise Refusal(400, "One of the filters in this address is not valid.")
    return filters


def _retried(visit: CustomerVisit) -> dict[str, str]:
    filters = _filters(visit)
    return filters | {"status": "pending" if filters.get("status") == "pending" else "dead"}


def _parsed(filters: dict[str, str]) -> dict[str, Any]:
    try:
        return queries.parsed(filters)
    except ConfigError:
        raise Refusal(400, "A time must be written like 2030-01-31T14:00.") from None


def _before(visit: CustomerVisit) -> str | None:
    return visit.query.get("before", "")[:_LONGEST_FILTER] or None


def _endpoints(visit: CustomerVisit) -> dict[str, Subscription]:
    return {each.id: each for each in visit.tenant.subscriptions()}


def _named(visit: CustomerVisit) -> Entry:
    found = visit.tenant.outbox.list(id=visit.query.get("ref", ""), limit=1)
    if delivery := found and visit.tenant.outbox.get(found[0].ref):
        return delivery
    raise Refusal(404, "There is no such delivery. Old ones are not kept.")
