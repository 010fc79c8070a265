"""How an event or a delivery is shown, to people and to programs."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from webhook_guard.cli import terminal
from webhook_guard.joblog.entries import DELIVERIES, Attempt, Entry, JobEntry, Kind
from webhook_guard.sending.subscriptions import Subscription

_BETWEEN_WORDS = re.compile(r"[^\w.@+-]")
_CONTEXT = 30
_ERROR_WIDTH = 76
_ID_WIDTH = 200
_TYPE_WIDTH = 60


def summary(kind: Kind, entry: Entry) -> dict[str, Any]:
    """Return the JSON of an entry in a list."""
    return {
        "id": entry.id,
        "ref": entry.ref,
        "type": entry.type,
        "status": entry.status,
        kind.queue: entry.endpoint,
        f"{kind.arrived}_at": entry.received_at,
        **({"tenant": entry.tenant} if kind is DELIVERIES else {}),
        "erased": entry.is_erased,
        "attempt_count": len(entry.attempts),
        "error": _last_error(entry),
    }


def details(kind: Kind, entry: Entry) -> dict[str, Any]:
    """Return the JSON of an entry that is shown alone."""
    return {
        **summary(kind, entry),
        "headers": dict(entry.headers),
        "params": dict(entry.params),
        "key_index": entry.key_index,
        **({} if kind is DELIVERIES else {"source": entry.source}),
        "payload": entry.payload,
        "body": None if entry.body is None else as_text(entry.body),
        "jobs": [{name: value for name, value in asdict(job).items() if name != "attempts"} for job in entry.jobs],
        "attempts": entry.attempts,
    }


def as_text(body: bytes) -> str:
    """Return a body as text, with escapes for what is not UTF-8."""
    return body.decode("utf-8", "backslashreplace")


def fate_of_body(entry: Entry) -> str:
    """Say why an entry has no body."""
    return "erased" if entry.is_erased else "pruned"


def one_line(entry: Entry, search: str | None) -> str:
    """Describe an entry in a line, with the whole word in which its payload has the text `search`."""
    cells = [_handle(entry), entry.status, _shortened(entry.type, _TYPE_WIDTH), terminal.when(entry.received_at)]
    if search:
        payload = entry.payload
        text = as_text(entry.body or b"") if payload is None else json.dumps(payload, ensure_ascii=False, default=str)
        if found := re.search(re.escape(search), text, re.IGNORECASE):
            before, after = text[: found.start()][-_CONTEXT:], text[found.end() :][:_CONTEXT]
            cells.append(_BETWEEN_WORDS.split(before)[-1] + found[0] + _BETWEEN_WORDS.split(after)[0])
    return "  ".join(cells)


def pause(subscription: Subscription, now: float) -> str | None:
    """Describe the pause that a subscriber asked for, if it still holds at the time `now`."""
    until = subscription.paused_until
    return f"paused until {terminal.when(until)} UTC at its own request" if until and until.timestamp() > now else None


def print_table(kind: Kind, entries: Sequence[Entry]) -> None:
    """Print a row for each entry."""
    headings = ["ID", "STATUS", "TYPE", f"{kind.arrived.upper()} (UTC)", kind.queue.upper(), "ATTEMPTS"]
    extras = {name: cell for name, cell in _EXTRA_COLUMNS.items() if any(map(cell, entries))}
    rows = [
        [
            _handle(entry),
            terminal.status(entry.status),
            _shortened(entry.type, _TYPE_WIDTH),
            terminal.when(entry.received_at),
            entry.endpoint,
            str(len(entry.attempts)),
            *(cell(entry) or "" for cell in extras.values()),
        ]
        for entry in entries
    ]
    terminal.table([*headings, *extras], rows, lead=3)


def print_change(entry: Entry) -> None:
    """Print an entry's line for `tail`, and its latest error."""
    at = max([entry.received_at, *(attempt.started_at for attempt in entry.attempts)])
    terminal.line(
        (f"{at:%H:%M:%S}  ", "dim"),
        terminal.status(entry.status),
        " " * (11 - len(entry.status)),
        f"{_handle(entry)}  {_shortened(entry.type, _TYPE_WIDTH)}  ",
        (entry.endpoint, "dim"),
    )
    if error := _last_error(entry):
        terminal.line("  ", (_shortened(error, _ERROR_WIDTH), "red"))


def print_entry(kind: Kind, entry: Entry) -> None:
    """Print all of an entry. The attempts come last, so that the latest error stays on the screen."""
    terminal.fields(
        {
            "Id": entry.id,
            "Ref": entry.ref,
            "Type": entry.type or "(none)",
            "Status": terminal.status(entry.status),
            kind.queue.capitalize(): entry.endpoint,
            kind.arrived.capitalize(): f"{terminal.when(entry.received_at)} UTC",
            "Tenant": entry.tenant,
            "Key index": None if entry.key_index is None or entry.source != "request" else str(entry.key_index),
            "Came by": None if entry.source == "request" else entry.source,
        }
    )
    for title, pairs in (("Path parameters", entry.params), ("Headers", entry.headers)):
        if pairs:
            terminal.heading(title)
            terminal.fields(dict(pairs), indent="  ")
    terminal.heading("Payload")
    if entry.payload is not None:
        terminal.formatted_json(entry.payload, "  ")
    else:
        terminal.block(f"({fate_of_body(entry)})" if entry.body is None else as_text(entry.body) or "(empty)", "  ")
    for job in entry.jobs:
        due = f", next attempt at {terminal.when(job.next_attempt_at)} UTC" if job.next_attempt_at else ""
        terminal.line()
        terminal.line((job.handler, "bold"), ": ", terminal.status(job.state), due)
        if _is_kept_waiting(job):
            head = f" At the head is {job.blocked_by}." if job.blocked_by else ""
            terminal.line(f"  Waiting for {job.waiting_for}.{head}")
        if job.holds_up:
            terminal.line(f"  {job.holds_up:,} waiting behind it.")
        if job.deferred_by:
            terminal.line(f"  A task, deferred by {job.deferred_by}.")
        for step in job.steps:
            result = _shortened(json.dumps(step.result, ensure_ascii=False), _ERROR_WIDTH)
            terminal.line(f"  Step {step.name}  ", (terminal.when(step.finished_at), "dim"), f"  {result}")
        for previous, attempt in zip([None, *job.attempts], job.attempts, strict=False):
            print_attempt(attempt, is_repeat=previous is not None and previous.traceback == attempt.traceback)


def print_attempt(attempt: Attempt, is_repeat: bool = False) -> None:
    """Print an attempt. Of a traceback that `is_repeat`, only the error is printed."""
    took = "" if attempt.duration is None else f" in {attempt.duration * 1000:,.0f} ms"
    answer = "" if attempt.status is None else f", HTTP {attempt.status}"
    started = terminal.when(attempt.started_at)
    terminal.line(
        f"  Attempt {attempt.number}  ", (started, "dim"), "  ", terminal.status(attempt.outcome), took, answer
    )
    if fault := attempt.error if is_repeat else attempt.traceback or attempt.error:
        terminal.block(fault, "    ")
    for name, value in attempt.response_headers.items():
        terminal.block(f"{name}: {value}", "    < ")
    if attempt.response:
        terminal.block(attempt.response, "    | ")


def _handle(entry: Entry) -> str:
    """Return what to copy into `show` or `replay`. An id that had to be escaped or cut would not find its entry."""
    return entry.id if terminal.safe(entry.id[:_ID_WIDTH]).strip() == entry.id else entry.ref


def _last_error(entry: Entry) -> str | None:
    finished = ([each for each in job.attempts if each.outcome != "running"] for job in entry.jobs)
    return entry._error or next((each[-1].error for each in finished if each and each[-1].error), None)


def _is_kept_waiting(job: JobEntry) -> bool:
    """Say whether a job waits for something other than its next retry."""
    return job.waiting_for not in (None, "its next attempt")


def _remark(entry: Entry) -> str | None:
    """Say what an entry waits for, or why it was skipped."""
    for job in entry.jobs:
        if _is_kept_waiting(job):
            return f"waiting for {job.waiting_for}"
    reason = next((job.reason for job in entry.jobs if job.state == "discarded" and job.reason), None)
    return "erased" if entry.is_erased else reason and _shortened(reason, 2 * _ERROR_WIDTH)


# A table has these only when one of its rows has something to put there.
_EXTRA_COLUMNS: dict[str, Callable[[Entry], str | None]] = {"TENANT": lambda entry: entry.tenant, "NOTE": _remark}


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
