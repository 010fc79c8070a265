"""The list of a customer's endpoints, the page of one, and what its buttons do. Each blocks."""

from datetime import timedelta

from webhook_guard.errors import ConfigError
from webhook_guard.events import matches
from webhook_guard.joblog.retention import DAY
from webhook_guard.portal import words
from webhook_guard.portal.visits import CustomerVisit, Refusal
from webhook_guard.replies import Reply
from webhook_guard.sending import expiring
from webhook_guard.sending.catalogue import TEST_TYPE
from webhook_guard.sending.subscriptions import Subscription

_LATEST = 10
_MOST_EXAMINED = 100
_HOURS = {
    "all": "the beginning",
    "1": "the last hour",
    "24": "the last day",
    "72": "the last 3 days",
    "168": "the last week",
}


def listing(visit: CustomerVisit) -> Reply:
    """Show what needs attention, and each endpoint with its failures of the last day."""
    endpoints = {each.id: each for each in visit.tenant.subscriptions()}
    return visit.page(
        "endpoints",
        endpoints=endpoints,
        failures={id: _failures(visit, id) for id in endpoints},
        problems=[each for each in visit.tenant.problems() if each.subscription in endpoints],
    )


def show(visit: CustomerVisit) -> Reply:
    """Show one endpoint, with what came of the action that led here."""
    endpoint, outbox, transmitter = visit.endpoint(), visit.tenant.outbox, visit.transmitter
    if is_revealed := "reveal" in visit.query:
        visit.require_write()
        visit.log("saw the secret of", endpoint.id)
    failing = (outbox.list(status, endpoint=endpoint.id, limit=_LATEST) for status in ("pending", "held", "dead"))
    return visit.page(
        "endpoint",
        endpoint=endpoint,
        secret=endpoint.secret if is_revealed else None,
        counts={status: outbox.count(status=status, endpoint=endpoint.id) for status in ("dead", "pending", "held")},
        deliveries=outbox.list(endpoint=endpoint.id, limit=_LATEST),
        failed=next((each for some in failing for each in some if words.failure(each)), None),
        tested=expiring.find_test(transmitter.engine(), endpoint.id, visit.query.get("test")),
        examples=_examples(visit, endpoint),
        hours=_HOURS,
        signature_headers=sorted(transmitter.poster.schemes.header_names(endpoint.scheme)),
    )


def example(visit: CustomerVisit) -> Reply:
    """Send an example of one type."""
    endpoint = visit.endpoint()
    if (type := visit.field("type") or TEST_TYPE) not in _examples(visit, endpoint):
        raise Refusal(400, "This endpoint has no such example.")
    visit.spend("examples")
    name = expiring.keep_test(visit.transmitter.engine(), endpoint, visit.tenant.test(endpoint.id, type))
    visit.log("sent an example to", endpoint.id)
    return visit.redirect("endpoints/show", id=endpoint.id, test=name)


def rotate(visit: CustomerVisit) -> Reply:
    """Give an endpoint a new secret. The second press of a double click does nothing."""
    endpoint, has_leaked = visit.endpoint(), bool(visit.field("now"))
    # In a tab from before another rotation, the secret that has leaked is the old one.
    if visit.query.get("turn") == words.turn(endpoint) or (has_leaked and endpoint.old_secret_expires_at):
        visit.spend("changes")
        try:
            visit.tenant.rotate(endpoint.id, 0 if has_leaked else DAY)
        except ConfigError as error:
            if not error.field:
                raise
            raise Refusal(409, words.sentence(str(error))) from None
        visit.log("rotated the secret of", endpoint.id)
    return visit.redirect("endpoints/show", id=endpoint.id, reveal=1, done="rotate")


def pause(visit: CustomerVisit) -> Reply:
    """Hold an endpoint's deliveries. One that is disabled already keeps its reason."""
    if (endpoint := visit.endpoint()).enabled:
        visit.spend("changes")
        visit.tenant.disable(endpoint.id, words.PAUSED)
        visit.log("paused", endpoint.id)
    return visit.redirect("endpoints/show", id=endpoint.id)


def resume(visit: CustomerVisit) -> Reply:
    """Send an endpoint what it has missed, and all that follows."""
    if not (endpoint := visit.endpoint()).enabled:
        visit.spend("changes")
        visit.tenant.enable(endpoint.id)
        visit.log("resumed", endpoint.id)
    return visit.redirect("endpoints/show", id=endpoint.id, done="resume")


def recover(visit: CustomerVisit) -> Reply:
    """Send again what an endpoint has missed in some time."""
    endpoint, hours = visit.endpoint(), visit.field("hours")
    if hours not in _HOURS:
        raise Refusal(400, "Choose how far back to go.")
    visit.spend("bulk retries")
    since = 0 if hours == "all" else timedelta(hours=int(hours))
    count = visit.tenant.recover(endpoint.id, since=since, include_succeeded=bool(visit.field("all")))
    visit.log(f"recovered {count} deliveries of", endpoint.id)
    return visit.redirect("endpoints/show", id=endpoint.id, done="recover", count=count)


def delete(visit: CustomerVisit) -> Reply:
    """Delete an endpoint."""
    visit.tenant.unsubscribe(id := visit.endpoint().id)
    visit.log("deleted", id)
    return visit.redirect("endpoints", done="delete")


ACTIONS = (example, rotate, pause, resume, recover, delete)


def _examples(visit: CustomerVisit, endpoint: Subscription) -> list[str]:
    """Return the types that an endpoint wants and that have something to send, and then the plain test."""
    sendable = (each.name for each in visit.transmitter.catalogue if each.example is not None or not each.schema)
    wanted = [name for name in sendable if any(matches(pattern, name) for pattern in endpoint.types)]
    return list(dict.fromkeys([*wanted, TEST_TYPE]))


def _failures(visit: CustomerVisit, id: str) -> tuple[int, bool]:
    """Return how many of the last day's deliveries have failed or are retrying, and whether there may be more."""
    outbox, day = visit.tenant.outbox, timedelta(days=1)
    waiting = outbox.list("pending", endpoint=id, since=day, limit=_MOST_EXAMINED)
    retrying = sum(bool(words.failure(each)) for each in waiting)
    return outbox.count(status="dead", endpoint=id, since=day) + retrying, len(waiting) == _MOST_EXAMINED
