"""The pages that show events, deliveries and refusals. Each blocks, and only reads."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from typing import Any

from webhook_guard.boxes import Box
from webhook_guard.dashboard import problems
from webhook_guard.dashboard.chart import chart
from webhook_guard.errors import NotFound
from webhook_guard.joblog.entries import EVENTS, Entry, utc
from webhook_guard.joblog.log import JobLog
from webhook_guard.joblog.problems import Problem
from webhook_guard.jobs.records import STATUSES
from webhook_guard.pages import queries
from webhook_guard.pages.formats import preview
from webhook_guard.pages.queries import PAGE_SIZE
from webhook_guard.pages.rendering import Visit
from webhook_guard.receiving.exports import Export
from webhook_guard.receiving.inbox import Inbox
from webhook_guard.receiving.rejections import KEPT, WHAT_TO_CHECK
from webhook_guard.replies import Reply

_LATEST = 5
_SUGGESTED_FROM = 200
_ALL = 1_000_000
# Anyone can cause these refusals, so they are no part of a problem.
_UNSIGNED = ("missing_signature", "malformed_signature", "method_not_allowed")


def overview(boxes: Sequence[Box], visit: Visit) -> Reply:
    """Show what needs a person, and then how each box is doing."""
    return visit.page(
        "overview", problems=problems.of(boxes), way_to=problems.way_to, summaries=[_summary(box) for box in boxes]
    )


def listing(box: Box, visit: Visit) -> Reply:
    """Show one page of the entries that match, and what came of the bulk action that led here."""
    query, filters = visit.query, queries.filters_in(visit.query)
    chosen, skipped = queries.parsed(filters), queries.number(query, "skip")
    found = box.log.list(**chosen, limit=PAGE_SIZE + 1, before=query.get("before") or None)
    entries, has_more = found[:PAGE_SIZE], len(found) > PAGE_SIZE
    if "search" in filters:
        total = skipped + len(found) + (_count_after(box.log, found[-1], chosen) if has_more else 0)
    else:
        total = box.log.count(**chosen)
    result: dict[str, Any] | None = None
    if query.get("done") in ("replay", "discard", "erase"):
        result = {name: queries.number(query, name) for name in ("changed", "gone", "left")}
        result["at"] = utc(queries.number(query, "at"))
    is_replayed = query.get("done") == "replay"
    return visit.page(
        "list",
        box=box,
        filters=filters,
        entries=narrowed(entries, filters.get("handler")),
        queues=box.queues(entries),
        total=total,
        older={"before": entries[-1].ref, "skip": skipped + PAGE_SIZE} if has_more else None,
        suggestions=_suggestions(box, entries),
        statuses=[each for each in STATUSES if each != ("held" if box.kind is EVENTS else "unhandled")],
        excerpts=box.log._excerpts(entries, filters.get("search")),
        unsearched=_unsearched(box, filters),
        result=result,
        obstacles=_obstacles(box, filters) if is_replayed or filters.get("status") in ("pending", "held") else [],
        held=_held(box, chosen) if is_replayed else 0,
        lacking=_lacking(box, entries) if is_replayed else [],
        way_to=problems.way_to,
    )


def entry(box: Box, visit: Visit) -> Reply:
    """Show one entry. What it says of an action comes from the entry as it is now, so a reload stays true."""
    found = named_entry(box, visit)
    waiting = box.log._waiting_behind(found.ref, PAGE_SIZE) if any(job.holds_up for job in found.jobs) else []
    return visit.page(
        "entry",
        box=box,
        entry=found,
        queue=box.find_queue(found.endpoint),
        preview=preview(found),
        waiting=waiting,
        queues=box.queues(waiting),
        siblings=_siblings(box, found),
    )


def body(box: Box, visit: Visit) -> Reply:
    """Download an entry's body, in a file named after it."""
    found = named_entry(box, visit)
    if found.body is None:
        raise NotFound(f"The body has been {'erased' if found.is_erased else 'pruned'}.")
    name = _file_name(box, found)
    return visit.download(found.body, f"{name}.{'json' if found.body[:1] in (b'{', b'[') else 'bin'}")


def export(box: Box, visit: Visit) -> Reply:
    """Download one event without credentials, to be signed afresh elsewhere."""
    found = named_entry(box, visit)
    content = Export.of(found, (box.endpoints or {}).get(found.endpoint)).write()
    return visit.download(content, f"{_file_name(box, found)}.event.json")


def refused(box: Box, inbox: Inbox, visit: Visit) -> Reply:
    """Show the count of refusals for each endpoint and reason, and the latest of them."""
    filters = queries.filters_in(visit.query, ("search", "endpoint", "reason", "tenant", "since"))
    every_count, since = inbox.rejection_counts(), queries.parsed(filters).get("since")
    records = inbox.rejections(KEPT)
    about = problems.leading_to(box, "refused", filters) if "since" in filters else []

    def is_chosen(each: Any, whose: str = "") -> bool:
        is_named = all(filters.get(name) in (None, getattr(each, name)) for name in ("endpoint", "reason"))
        return is_named and queries.holds(filters.get("search", ""), each.endpoint, each.reason, each.detail, whose)

    recent = [(each, problems.tenant_text(each.params)) for each in records if not since or each.received_at >= since]
    latest = [
        (each, whose)
        for each, whose in recent
        if is_chosen(each, whose)
        and filters.get("tenant") in (None, whose)
        and not (about and each.reason in _UNSIGNED)
    ]
    # The totals are of all time and all tenants, so an incident is counted from its own records.
    counts = list(filter(is_chosen, every_count))
    is_incident = "since" in filters or "tenant" in filters or bool(latest and not counts)
    return visit.page(
        "refused",
        filters=filters,
        counts=[] if is_incident else counts,
        incident=sum(each.count for each, _ in latest) if is_incident else None,
        is_cut=len(records) == KEPT and (not since or records[-1].received_at >= since),
        problems=about,
        reasons=sorted({each.reason for each, _ in latest}),
        suggestions={name: sorted({getattr(each, name) for each in every_count}) for name in ("endpoint", "reason")},
        advice=WHAT_TO_CHECK,
        kept=KEPT,
        **queries.page_of(latest, visit.query),
    )


def named_entry(box: Box, visit: Visit) -> Entry:
    """Return the one entry that the address names, or raise `NotFound`."""
    if found := box.log.get(queries.required(visit.query, "ref")):
        return found
    raise NotFound(f"There is no such {box.kind.singular}. It may have been pruned.")


def narrowed(entries: Sequence[Entry], handler: str | None) -> list[Entry]:
    """Return entries with only this handler's job, if one is named, so that a list gives its error and no other's."""
    return [replace(each, jobs=[job for job in each.jobs if handler in (None, job.handler)]) for each in entries]


def _file_name(box: Box, entry: Entry) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", entry.id[:100]).strip("-") or box.kind.singular


def _summary(box: Box) -> dict[str, Any]:
    latest, (counts, history) = box.log.list(limit=_LATEST), box.log._census()
    return {"box": box, "counts": counts, "chart": chart(history), "latest": latest, "queues": box.queues(latest)}


def _obstacles(box: Box, filters: dict[str, str]) -> list[tuple[Box, Problem]]:
    """Return the problems that keep the chosen work from running."""

    def is_in_the_way(problem: Problem) -> bool:
        about = {
            "endpoint": problem.endpoint or problem.subscription,
            "handler": problem.handler,
            "tenant": problem.tenant,
        }
        is_chosen = all(filters.get(name) in (None, value) for name, value in about.items() if value)
        return is_chosen and problem.kind in ("store", "worker", "egress", "unclaimed", "blocked", "disabled")

    return [each for each in problems.of([box]) if is_in_the_way(each[1])]


def _held(box: Box, chosen: dict[str, Any]) -> int:
    held: dict[str, Any] = {**chosen, "status": "held"}
    return 0 if box.kind is EVENTS else box.log.count(**held)


def _lacking(box: Box, entries: Sequence[Entry]) -> list[tuple[str, str]]:
    """Return each endpoint and handler that these entries wait for, and that this app does not have."""
    if (endpoints := box.endpoints) is None:
        return []
    lacking = {
        (each.endpoint, job.handler)
        for each in entries
        for job in each.jobs
        if job.state == "pending"
        and not (each.endpoint in endpoints and endpoints[each.endpoint].handler(job.handler, each.type))
    }
    return sorted(lacking)


def _siblings(box: Box, delivery: Entry) -> int:
    """Return how many other deliveries of the same message still have its payload."""
    if box.kind is EVENTS:
        return 0
    others = box.log.list(id=delivery.id, tenant=delivery.tenant, limit=_ALL)
    return sum(each.ref != delivery.ref and not each.is_erased and each.status != "pruned" for each in others)


def _suggestions(box: Box, shown: Sequence[Entry]) -> dict[str, list[str]]:
    """Return the values that each filter offers: those of the shown and the latest entries, and the app's own."""
    entries = [*shown, *box.log.list(limit=_SUGGESTED_FROM)]
    known = [(name, getattr(entry, name)) for entry in entries for name in ("type", "endpoint", "tenant")]
    for name, endpoint in (box.endpoints or {}).items():
        known += [("endpoint", name), *(("handler", each.name) for each in endpoint.handlers)]
        known += [("type", pattern) for each in endpoint.handlers for pattern in each.patterns]
    if box.kind is not EVENTS:
        for row, stored in islice(box.directory.list(), _SUGGESTED_FROM):
            known += [("endpoint", row.key), ("tenant", stored.tenant), *(("type", type) for type in stored.types)]
    values: dict[str, list[str]] = {}
    for name, value in sorted({(name, value) for name, value in known if value}):
        if len(value) <= 200 and not (name == "type" and "*" in value):
            values.setdefault(name, []).append(value)
    return values


def _unsearched(box: Box, filters: dict[str, str]) -> dict[str, Any]:
    """Return what a search does not look at and the searcher may have meant: a filter's value, or a pruned body."""
    if not (text := filters.get("search")):
        return {}
    # A value that no entry has would be looked for through them all, so only those that are known are offered.
    known = _suggestions(box, [])
    if box.kind is not EVENTS and box.log.list(tenant=text, limit=1):
        known["tenant"] = [text]
    meant = [(name, value) for name, values in known.items() for value in values if value.casefold() == text.casefold()]
    return {"meant": meant, "has_pruned": bool(box.log.list("pruned", limit=1))}


def _count_after(log: JobLog, last: Entry, filters: dict[str, Any]) -> int:
    """Count the matches that are older than `last`, so that a search goes on from there and does not start again.

    `received_at` is rounded and entries may share it, so those close to it are listed from its ref.
    """
    cut = last.received_at - timedelta(milliseconds=1)
    cut = max(cut, filters.get("since", cut))
    close, older = filters.copy(), filters.copy()
    close["since"] = older["until"] = cut
    return len(log.list(**close, before=last.ref, limit=_ALL)) + log.count(**older)
