"""Replaying, resending, discarding and erasing. Each ends in a redirect, so that a reload does not repeat it."""

from datetime import timedelta
from typing import Any

from webhook_guard.boxes import Box
from webhook_guard.dashboard.views import named_entry, narrowed
from webhook_guard.joblog.entries import EVENTS
from webhook_guard.pages import queries
from webhook_guard.pages.rendering import Visit
from webhook_guard.replies import Reply
from webhook_guard.sending.outbox import Outbox
from webhook_guard.stores import Row

BULK = ("replay", "discard", "erase")
_SAMPLE = 10
_STATUSES = {
    ("events", "replay"): ("dead", "pending", "unhandled"),
    ("events", "discard"): ("dead", "pending"),
    ("deliveries", "replay"): ("dead", "pending"),
    ("deliveries", "discard"): ("dead", "pending", "held"),
}
_INSTEAD_OF_REPLAY = {
    "held": "Held deliveries are sent when their subscription is enabled.",
    "succeeded": "These have been delivered. To repeat one, open it and press Send again.",
}


def act_on_one(action: str, box: Box, visit: Visit) -> Reply:
    """Replay, resend, discard or erase one entry."""
    entry = named_entry(box, visit)
    if action == "resend" and isinstance(box.log, Outbox):
        box.start_worker()
        # A second press must not send it a third time, though the second delivery has succeeded by then.
        changed = box.log.resend(entry.ref) if len(entry.attempts) == queries.number(visit.query, "attempts") else 0
    else:
        changed = _act(action, box, {"id": entry.ref})
    return visit.redirect(f"{box.kind.plural}/show", ref=entry.ref, done=action, changed=changed)


def confirm(action: str, box: Box, visit: Visit) -> Reply:
    """Name the filter and the count of a bulk action, and offer it for the entries that there are now."""
    filters = _bulk_filters(action, visit)
    if why_not := _why_not(action, box, filters):
        return visit.page("confirm", box=box, action=action, filters=filters, why_not=why_not)
    chosen, turn = _chosen(action, filters), _last_turn(box, action)
    sample = box.log.list(**chosen, limit=_SAMPLE)
    count, pin = 0, None
    if sample:  # The newest entry's own time does not depend on whose clock recorded it.
        pin = sample[0].received_at + timedelta(microseconds=1)
        pin = chosen["until"] = min(pin, chosen.get("until", pin))
        count = _count(action, box, chosen)
    return visit.page(
        "confirm",
        box=box,
        action=action,
        filters=filters,
        why_not=None,
        count=count,
        pin=pin and pin.isoformat(),
        turn=turn and turn.version,
        entries=narrowed([each for each in sample if action != "erase" or not each.is_erased], filters.get("handler")),
        queues=box.queues(sample),
        excerpts=box.log._excerpts(sample, filters.get("search"), whole="whole" in chosen),
    )


def act_on_all(action: str, box: Box, visit: Visit) -> Reply:
    """Do what was confirmed. If more entries match than it named, or another tab has acted since, ask again."""
    filters, confirmed = _bulk_filters(action, visit), queries.number(visit.query, "count")
    again = f"{box.kind.plural}/confirm-{action}"
    if _why_not(action, box, filters):
        return visit.redirect(again, **filters)
    chosen = _chosen(action, {**filters, "until": queries.required(visit.query, "pin")})
    with box.bulk_lock:
        count = _count(action, box, chosen)
        if count > confirmed:
            return visit.redirect(again, **filters, earlier=confirmed)
        if count and action == "replay" and not _take_turn(box, action, visit.query.get("turn")):
            return visit.redirect(again, **filters, repeated=1)
        changed = _act(action, box, chosen) if count else 0
    filters.pop("status", None)  # They have another one now.
    result = {"changed": changed, "gone": confirmed - count, "left": max(count - changed, 0)}
    return visit.redirect(box.kind.plural, **filters, done=action, **result, at=int(box.engine.now()))


def _act(action: str, box: Box, filters: dict[str, Any]) -> int:
    box.start_worker()
    changed: int = getattr(box.log, action)(**filters)
    return changed


def _count(action: str, box: Box, chosen: dict[str, Any]) -> int:
    return box.log.erase(dry_run=True, **chosen) if action == "erase" else box.log.count(**chosen)


def _bulk_filters(action: str, visit: Visit) -> dict[str, str]:
    return ({} if action == "erase" else {"status": "dead"}) | queries.filters_in(visit.query)


def _chosen(action: str, filters: dict[str, str]) -> dict[str, Any]:
    return queries.parsed(filters) | ({"whole": True} if action != "replay" and "search" in filters else {})


def _why_not(action: str, box: Box, filters: dict[str, str]) -> str | None:
    """Return what to do instead, if the action does not apply to what these filters choose."""
    if action == "erase":
        is_named = "search" in filters or "id" in filters
        return None if is_named else "To erase several, first search for the person's address or id."
    *others, last = statuses = _STATUSES[box.kind.plural, action]
    if filters["status"] in statuses:
        return None
    if box.kind is not EVENTS and action == "replay" and (instead := _INSTEAD_OF_REPLAY.get(filters["status"])):
        return instead
    return f"To {action} them all, set the status to {', '.join(others)} or {last}."


def _turn_key(box: Box, action: str) -> str:
    return f"dashboard:{box.kind.name}:{action}"


def _last_turn(box: Box, action: str) -> Row | None:
    return next(iter(box.engine.opened().store.get([_turn_key(box, action)])), None)


def _take_turn(box: Box, action: str, seen: str | None) -> bool:
    """Return False if another tab has acted since the turn `seen`. A count cannot tell: replayed work may die again."""
    last = _last_turn(box, action)
    new = Row(_turn_key(box, action), "dashboard", 0.0).changed("turn", "")
    return (last and last.version) == (seen or None) and not box.engine.store.write([(last, new)], {})
