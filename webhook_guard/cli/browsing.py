"""`list`, `show` and `tail`, for events and for deliveries, and `export` for events."""

import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import click

from webhook_guard.cli import terminal, values, views
from webhook_guard.cli.sources import (
    app_or_store,
    app_or_store_and,
    filter_options,
    handler_option,
    open_box,
    queue_option,
    warn_of_pattern,
)
from webhook_guard.cli.targets import app_and_word
from webhook_guard.joblog.entries import EVENTS, Entry, Kind
from webhook_guard.joblog.log import JobLog
from webhook_guard.receiving.exports import Export

# `tail` sees every arrival, but a change only while its entry is among this many of the newest that match.
WATCHED = 200
_POLL = 0.5


def list_command(kind: Kind) -> click.Command:
    """Make `list`."""

    @click.command("list", help=f"List {kind.plural}, newest first.")
    @app_or_store(kind.example)
    @filter_options(kind)
    @handler_option(kind)
    @values.limit_option(50)
    @click.option("--before", metavar="REF", help="The page after the one that ended with this ref.")
    @values.json_option
    def command(
        app: str | None, store: str | None, limit: int, before: str | None, as_json: bool, **filters: Any
    ) -> None:
        box = open_box(kind, app, store)
        warn_of_pattern(box, filters["type"])
        log = box.log
        with terminal.progress("Looking"):
            found = log.list(limit=limit + 1, before=before, **filters)
        entries, has_more = found[:limit], len(found) > limit
        if as_json:
            terminal.print_json([views.summary(kind, entry) for entry in entries])
        elif not entries:
            is_filtered = any(each is not None for each in (before, *filters.values()))
            terminal.note(f"No {kind.plural} {'match' if is_filtered else 'yet'}.")
        else:
            views.print_table(kind, entries)
            with terminal.progress("Counting"):
                total = log.count(**filters) if has_more or before else len(entries)
            more = f" There are more: raise --limit, or add --before {shlex.quote(entries[-1].ref)}" if has_more else ""
            terminal.note(f"{len(entries):,} of {kind.counted(total)}.{more}")

    return command


def show_command(kind: Kind) -> click.Command:
    """Make `show`."""

    @click.command("show", help=f"Show one {kind.singular}: its payload, and each attempt with its error.")
    @app_or_store_and(kind.example, "ID")
    @queue_option(kind)
    @click.option("--body", "only_body", is_flag=True, help="Print only the raw body, for a file or a pipe.")
    @values.json_option
    def command(words: list[str], store: str | None, endpoint: str | None, only_body: bool, as_json: bool) -> None:
        app, id = app_and_word(words, may_be_app=False)
        entry = _only_entry(kind, open_box(kind, app, store).log, id or "", endpoint)
        if only_body:
            _write_body(entry)
        elif as_json:
            terminal.print_json(views.details(kind, entry))
        else:
            views.print_entry(kind, entry)

    return command


@click.command()
@app_or_store_and(EVENTS.example, "ID")
@queue_option(EVENTS)
def export(words: list[str], store: str | None, endpoint: str | None) -> None:
    """Print one event without credentials, for `send --event` or a test's `deliver_file`."""
    app, id = app_and_word(words, may_be_app=False)
    box = open_box(EVENTS, app, store)
    entry = _only_entry(EVENTS, box.log, id or "", endpoint)
    click.echo(Export.of(entry, (box.endpoints or {}).get(entry.endpoint)).write(), nl=False)


def tail_command(kind: Kind) -> click.Command:
    """Make `tail`."""

    @click.command("tail", help=f"Print {kind.plural} as they come and change, until Ctrl-C.")
    @app_or_store(kind.example)
    @filter_options(kind)
    @click.option("-n", "--limit", type=click.IntRange(0, WATCHED), default=10, metavar="N", help="Begin with N (10).")
    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
    def command(app: str | None, store: str | None, limit: int, as_json: bool, **filters: Any) -> None:
        box = open_box(kind, app, store)
        warn_of_pattern(box, filters["type"])
        with suppress(KeyboardInterrupt):
            for number, entries in enumerate(changes(box.log, filters, limit)):
                if not number:
                    terminal.note(f"Following {kind.plural}; times are UTC. Ctrl-C stops.")
                for entry in entries:
                    if as_json:
                        terminal.print_json(views.summary(kind, entry), indent=None)
                    else:
                        views.print_change(entry)
                time.sleep(_POLL)

    return command


def changes(log: JobLog, filters: Mapping[str, Any], backlog: int) -> Iterator[list[Entry]]:
    """Yield the last `backlog` entries, and then at each step those that have come or changed, oldest first."""
    entries = log.list(limit=WATCHED, **filters)
    yield entries[:backlog][::-1]
    while True:
        seen = {entry.ref: _stage(entry) for entry in entries}
        newest = entries[0].received_at if entries else None
        page = entries = log.list(limit=WATCHED, **filters)
        while len(page) == WATCHED and filters.get("id") is None and (not newest or page[-1].received_at > newest):
            page = log.list(limit=WATCHED, before=page[-1].ref, **filters)
            entries = entries + page
        yield [entry for entry in reversed(entries) if seen.get(entry.ref) != _stage(entry)]


def _stage(entry: Entry) -> tuple[object, ...]:
    return entry.status, *((attempt.number, attempt.outcome) for attempt in entry.attempts)


def _only_entry(kind: Kind, log: JobLog, id: str, endpoint: str | None) -> Entry:
    found = log.list(id=id, endpoint=endpoint)
    if len(found) > 1:
        for each in found:
            terminal.note(f"{each.ref}  {each.status}  {each.endpoint}")
        raise click.ClickException(f"several {kind.plural} have this id: give one of the refs above, or --{kind.queue}")
    if not found or not (entry := log.get(found[0].ref)):
        raise click.ClickException(f"no {kind.singular} has the id {id}")
    return entry


def _write_body(entry: Entry) -> None:
    if entry.body is None:
        raise click.ClickException(f"its body has been {views.fate_of_body(entry)}")
    if sys.stdout.isatty():
        terminal.block(views.as_text(entry.body))
    else:
        click.echo(entry.body, nl=False)
