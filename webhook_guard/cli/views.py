"""How an event or a delivery is shown, to people and to programs."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from webhook_guard.cli import terminal
from webhook_guard.cli.targets import Box
from webhook_guard.jobs.entries import Attempt, Entry
from webhook_guard.log import printable

_ERROR_WIDTH = 76
_TYPE_WIDTH = 60


def summary(box: Box, entry: Entry) -> dict[str, Any]:
    return {
        "id": entry.id,
        "ref": entry.ref,
        "type": entry.type,
        "status": entry.status,
        box.queue: entry.endpoint,
        f"{box.began}_at": entry.received_at,
        "attempt_count": len(entry.attempts),
        "error": _last_error(entry),
    }


def details(box: Box, entry: Entry) -> dict[str, Any]:
    return {
        **summary(box, entry),
        "headers": dict(entry.headers),
        "params": dict(entry.params),
        "payload": entry.payload,
        "body": None if entry.body is None else as_text(entry.body),
        "jobs": [{name: value for name, value in asdict(job).items() if name != "attempts"} for job in entry.jobs],
        "attempts": entry.attempts,
    }


def as_text(body: bytes) -> str:
    return body.decode("utf-8", "backslashreplace")


def print_table(box: Box, entries: Sequence[Entry]) -> None:
    headings = ["ID", "STATUS", "TYPE", f"{box.began.upper()} (UTC)", box.queue.upper(), "ATTEMPTS"]
    rows = [
        [
            _handle(entry),
            terminal.status(entry.status),
            _shortened(entry.type, _TYPE_WIDTH),
            terminal.when(entry.received_at),
            entry.endpoint,
            str(len(entry.attempts)),
        ]
        for entry in entries
    ]
    terminal.table(headings, rows, lead=3)


def print_change(entry: Entry) -> None:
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


def print_entry(box: Box, entry: Entry) -> None:
    """The attempts come last, so that the latest error stays on the screen after a long payload."""
    terminal.fields(
        {
            "Id": entry.id,
            "Ref": entry.ref,
            "Type": entry.type or "(none)",
            "Status": terminal.status(entry.status),
            box.queue.capitalize(): entry.endpoint,
            box.began.capitalize(): f"{terminal.when(entry.received_at)} UTC",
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
        terminal.block("(pruned)" if entry.body is None else as_text(entry.body) or "(empty)", "  ")
    for job in entry.jobs:
        due = f", next attempt at {terminal.when(job.next_attempt_at)} UTC" if job.next_attempt_at else ""
        terminal.line()
        terminal.line((job.handler, "bold"), ": ", terminal.status(job.state), due)
        for previous, attempt in zip([None, *job.attempts], job.attempts, strict=False):
            _print_attempt(attempt, is_repeat=previous is not None and previous.traceback == attempt.traceback)


def _print_attempt(attempt: Attempt, is_repeat: bool) -> None:
    took = "" if attempt.duration is None else f" in {attempt.duration * 1000:,.0f} ms"
    answer = "" if attempt.status is None else f", HTTP {attempt.status}"
    started = terminal.when(attempt.started_at)
    terminal.line(
        f"  Attempt {attempt.number}  ", (started, "dim"), "  ", terminal.status(attempt.outcome), took, answer
    )
    if fault := attempt.error if is_repeat else attempt.traceback or attempt.error:
        terminal.block(fault, "    ")
    if attempt.response:
        terminal.block(attempt.response, "    | ")


def _handle(entry: Entry) -> str:
    """What to copy into `show` or `replay`. An id that had to be escaped or cut would not find its entry."""
    return entry.id if printable(entry.id).strip() == entry.id else entry.ref


def _last_error(entry: Entry) -> str | None:
    """Of the jobs whose latest finished attempt went wrong."""
    for job in entry.jobs:
        finished = [attempt for attempt in job.attempts if attempt.outcome != "running"]
        if finished and finished[-1].error:
            return finished[-1].error
    return None


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
