"""Where each problem leads, and the page and the actions of those that no other page cures."""

from collections.abc import Sequence
from typing import Any

from webhook_guard.boxes import Box
from webhook_guard.errors import ConfigError, StoreUnavailable
from webhook_guard.joblog.problems import PROBLEM_KINDS, Problem, listed
from webhook_guard.pages import queries
from webhook_guard.pages.queries import PAGE_SIZE
from webhook_guard.pages.rendering import Visit
from webhook_guard.receiving.inbox import Inbox
from webhook_guard.replies import Reply


def way_to(box: Box, problem: Problem) -> tuple[str, dict[str, Any]]:
    """Return the route and the query of the page that has a problem's work and its cure."""
    plural, queue = box.kind.plural, problem.endpoint or problem.subscription
    if problem.kind in ("dead", "unclaimed") and queue:
        return plural, {
            "status": "dead" if problem.kind == "dead" else "pending",
            "endpoint": queue,
            "handler": problem.handler,
        }
    if problem.kind in ("refused", "turned_away") and queue:
        reason = "store_unavailable" if problem.kind == "turned_away" else None
        since = problem.began_at.strftime("%Y-%m-%dT%H:%M:%S")
        return "refused", {"endpoint": queue, "reason": reason, "since": since, "tenant": tenant_text(problem.params)}
    if problem.ref:
        return f"{plural}/show", {"ref": problem.ref}
    if problem.subscription:
        return "subscriptions/show", {"id": problem.subscription}
    return f"{plural}/problem", {"id": problem.id}


def leading_to(box: Box, route: str, query: dict[str, str]) -> list[Problem]:
    """Return the problems whose way leads to this page."""
    ways = [(problem, *way_to(box, problem)) for _, problem in of([box])]
    return [
        problem
        for problem, its_route, its_query in ways
        if (its_route, {name: value for name, value in its_query.items() if value}) == (route, query)
    ]


def tenant_text(params: Any) -> str:
    """Return a request's path parameters as a line of text."""
    return " ".join(f"{name}={value}" for name, value in sorted(params.items()))


def of(boxes: Sequence[Box]) -> list[tuple[Box, Problem]]:
    """Return the problems of all the boxes, worst first."""
    found = [(box, problem) for box in boxes for problem in listed(box.problems())]
    return sorted(found, key=lambda each: PROBLEM_KINDS.index(each[1].kind))


def show(box: Box, visit: Visit) -> Reply:
    """Show one problem with its entries, or say that it is over."""
    problem = _named(box, visit)
    entries = problem.entries(PAGE_SIZE) if problem else []
    return visit.page("problem", box=box, problem=problem, entries=entries, queues=box.queues(entries))


def backfill(box: Box, visit: Visit) -> Reply:
    """Give the handler of a `missed` problem to exactly the events that lack it."""
    if (problem := _named(box, visit)) and isinstance(box.log, Inbox):
        if problem.kind != "missed" or problem.handler is None:
            raise ConfigError("only a missed problem can be backfilled")
        box.start_worker()
        for entry in problem.entries(problem.count):
            box.log.backfill(problem.handler, entry.ref)
    return visit.redirect(f"{box.kind.plural}/problem", id=visit.query["id"], done="backfill")


def dismiss(box: Box, visit: Visit) -> Reply:
    """End a `missed` problem."""
    if problem := _named(box, visit):
        problem.dismiss()
    return visit.redirect(f"{box.kind.plural}/problem", id=visit.query["id"], done="dismiss")


def _named(box: Box, visit: Visit) -> Problem | None:
    id, present = queries.required(visit.query, "id"), listed(box.problems())
    named = next((each for each in present if each.id == id), None)
    # While the store fails no other problem is looked for, so this one's absence does not mean that it is over.
    if named is None and (fault := next((each for each in present if each.kind == "store"), None)):
        raise StoreUnavailable(fault.summary)
    return named
