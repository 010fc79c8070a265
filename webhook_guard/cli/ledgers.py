"""`events` and `deliveries`: the same five commands on the inbox and on the outbox."""

import sys
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

import click

from webhook_guard.cli import terminal, values, views
from webhook_guard.cli.following import changes
from webhook_guard.cli.targets import Box, app_and_id, app_or_store, open_ledger, store_option
from webhook_guard.jobs.entries import Entry
from webhook_guard.jobs.ledger import Ledger, Retention
from webhook_guard.jobs.states import DEAD, RUNNING, STATUSES, UNHANDLED

_POLL = 0.5
_FOREVER = timedelta(days=365_000)


def commands_for(box: Box) -> click.Group:
    commands = [make(box) for make in (_list, _show, _replay, _prune, _tail)]
    return click.Group(box.plural, commands, help=f"List, show, replay, prune and follow {box.plural}.")


def _queue_option(box: Box) -> values.Decorator:
    return click.option(f"--{box.queue}", "endpoint", type=str.strip, metavar="NAME", help=f"Of this {box.queue}.")


def _filters(box: Box) -> values.Decorator:
    statuses = click.Choice(STATUSES, case_sensitive=False)
    return values.together(
        click.option("--status", type=statuses, metavar="STATUS", help=f"One of {', '.join(STATUSES)}."),
        click.option("--type", type=str.strip, metavar="TYPE", help="Of exactly this type."),
        _queue_option(box),
        click.option("--since", type=values.moment, metavar="TIME", help="From 15m, 2h or 7d ago, or a date (UTC)."),
        click.option("--until", type=values.moment, metavar="TIME", help="Before this time."),
        click.option("--id", type=str.strip, metavar="ID", help="With this id or ref."),
    )


def _list(box: Box) -> click.Command:
    @click.command("list", help=f"List {box.plural}, newest first.")
    @app_or_store(box)
    @_filters(box)
    @values.limit_option(50)
    @click.option("--before", metavar="REF", help="The page after the one that ended with this ref.")
    @values.json_option
    def command(app: str | None, store: str | None, limit: int, as_json: bool, **filters: Any) -> None:
        found = open_ledger(box, app, store).list(limit=limit + 1, **filters)
        entries = found[:limit]
        if as_json:
            terminal.print_json([views.summary(box, entry) for entry in entries])
        elif not entries:
            terminal.note(f"No {box.plural} match." if any(filters.values()) else f"No {box.plural} yet.")
        else:
            views.print_table(box, entries)
            if len(found) > limit:
                terminal.note("There are more: raise --limit, or filter.")

    return command


def _show(box: Box) -> click.Command:
    @click.command("show", help=f"Show one {box.singular}: its payload, and each attempt with its error.")
    @click.argument("words", nargs=-1, required=True, metavar=f"[{box.example}] ID")
    @store_option
    @_queue_option(box)
    @click.option("--body", "only_body", is_flag=True, help="Print only the raw body, for a file or a pipe.")
    @values.json_option
    def command(words: list[str], store: str | None, endpoint: str | None, only_body: bool, as_json: bool) -> None:
        app, id = app_and_id(words, may_be_app=False)
        ledger = open_ledger(box, app, store)
        entry = _only_entry(box, ledger, id or "", endpoint)
        if only_body:
            _write_body(entry)
        elif as_json:
            terminal.print_json(views.details(box, entry))
        else:
            views.print_entry(box, entry)

    return command


def _replay(box: Box) -> click.Command:
    @click.command(
        "replay",
        help=f"""Queue {box.plural} to run again now.

        Give an id, or filters; without --status, filters choose among the dead. What succeeded never runs again.
        A running worker takes the jobs, and so does `webhook-guard worker {box.example} --drain`.""",
    )
    @click.argument("words", nargs=-1, metavar=f"[{box.example}] [ID]")
    @store_option
    @_filters(box)
    @values.json_option
    def command(words: list[str], store: str | None, id: str | None, as_json: bool, **filters: Any) -> None:
        app, word = app_and_id(words, may_be_app=store is None)
        if word is not None and id is not None:
            raise click.UsageError("give one id")
        id = word if id is None else id
        # An unset shell variable must not widen a replay to everything.
        if "" in (id, *filters.values()) or all(value is None for value in (id, *filters.values())):
            raise click.UsageError("say what to replay: an id, or a filter such as --status dead")
        ledger = open_ledger(box, app, store)
        with terminal.progress("Replaying") as progress:
            count = ledger.replay(id, progress=progress, **filters)
        if id is not None and not count:
            raise click.ClickException(_why_not_replayed(box, ledger, id, filters))
        if as_json:
            terminal.print_json({"replayed": count})
        else:
            terminal.line(f"Queued {terminal.counted(count, box.singular, box.plural)}.")
            if count:
                terminal.note(f"If no worker is running: webhook-guard worker {app or box.example} --drain")

    return command


def _prune(box: Box) -> click.Command:
    @click.command(
        "prune",
        help=f"""Delete what old, finished {box.plural} hold.

        Pending, running and dead ones are kept. An app brings its own retention. A store does not know it, so
        --older-than is then required, and dedupe keys stay unless --keys-older-than is given.""",
    )
    @app_or_store(box)
    @click.option("--older-than", "bodies", type=values.age, metavar="AGE", help="Delete bodies this old, as in 7d.")
    @click.option(
        "--keys-older-than",
        "keys",
        type=values.age,
        metavar="AGE",
        help="Also forget the ids. A duplicate that comes later runs again.",
    )
    @values.json_option
    def command(
        app: str | None, store: str | None, bodies: timedelta | None, keys: timedelta | None, as_json: bool
    ) -> None:
        if app is None and bodies is None:
            raise click.UsageError(
                f"a store does not know your app's retention: give {box.example}, or an age such as --older-than 7d"
            )
        ledger = open_ledger(box, app, store)
        retention = Retention(
            ledger.retention.bodies if bodies is None else bodies,
            keys if keys is not None else ledger.retention.keys if app else _FOREVER,
        )
        if keys is not None and retention.keys > keys.total_seconds():
            raise click.UsageError("a key is kept at least as long as its body: lower --older-than too")
        ledger.retention = retention
        with terminal.progress("Pruning") as progress:
            count = ledger.prune(progress=progress)
        if as_json:
            terminal.print_json({"pruned": count})
        else:
            terminal.line(f"Pruned {terminal.counted(count, box.singular, box.plural)}.")

    return command


def _tail(box: Box) -> click.Command:
    @click.command("tail", help=f"Print {box.plural} as they come and change, until Ctrl-C.")
    @app_or_store(box)
    @_filters(box)
    @click.option("-n", "--limit", type=click.IntRange(0, 200), default=10, metavar="N", help="Begin with N (10).")
    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
    def command(app: str | None, store: str | None, limit: int, as_json: bool, **filters: Any) -> None:
        ledger = open_ledger(box, app, store)
        with suppress(KeyboardInterrupt):
            for number, entries in enumerate(changes(ledger, filters, limit)):
                if not number:
                    terminal.note(f"Following {box.plural}; times are UTC. Ctrl-C stops.")
                for entry in entries:
                    if as_json:
                        terminal.print_json(views.summary(box, entry), indent=None)
                    else:
                        views.print_change(entry)
                time.sleep(_POLL)

    return command


def _only_entry(box: Box, ledger: Ledger, id: str, endpoint: str | None) -> Entry:
    found = ledger.list(id=id, endpoint=endpoint)
    if len(found) > 1:
        for each in found:
            terminal.note(f"{each.ref}  {each.status}  {each.endpoint}")
        raise click.ClickException(f"several {box.plural} have this id: give one of the refs above, or --{box.queue}")
    if not found or not (entry := ledger.get(found[0].ref)):
        raise click.ClickException(f"no {box.singular} has the id {id}")
    return entry


def _write_body(entry: Entry) -> None:
    if entry.body is None:
        raise click.ClickException("its body has been pruned")
    if sys.stdout.isatty():
        terminal.block(views.as_text(entry.body))
    else:
        click.echo(entry.body, nl=False)


def _why_not_replayed(box: Box, ledger: Ledger, id: str, filters: dict[str, Any]) -> str:
    statuses = {entry.status for entry in ledger.list(id=id, **filters)}
    if not statuses:
        return f"no {box.singular} has the id {id}" + (" and matches the filters" if any(filters.values()) else "")
    reasons = {
        RUNNING: "it is running now",
        UNHANDLED: "the app has no handler for its type",
        DEAD: "it was forwarded to a view, which only a resend can run again",
    }
    reason = next((text for status, text in reasons.items() if status in statuses), None)
    return f"{id} was not replayed: {reason or f'its status is {min(statuses)}, and finished work never runs again'}"
