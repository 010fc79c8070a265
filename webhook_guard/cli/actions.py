"""The commands that change events or deliveries: `replay`, `backfill`, `discard`, `erase` and the like."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, cast

import click

from webhook_guard.boxes import Box
from webhook_guard.cli import terminal, values, views
from webhook_guard.cli.sources import (
    app_or_store,
    app_or_store_and,
    filter_options,
    handler_option,
    open_box,
    warn_of_pattern,
)
from webhook_guard.cli.targets import app_and_word
from webhook_guard.errors import NotFound
from webhook_guard.joblog.entries import DELIVERIES, EVENTS, Entry, Kind, Status
from webhook_guard.joblog.retention import Retention
from webhook_guard.receiving.inbox import Inbox
from webhook_guard.sending.outbox import Outbox

_FOREVER = timedelta(days=365_000)
_UNFINISHED: tuple[Status, ...] = ("dead", "pending", "held", "running")
_PREVIEWED = 5
_NOT_REPLAYED = {
    "running": "it is running now",
    "held": "it is held",
    "pending": "only a task is waiting, for its time; to run that now, name it with --handler",
    "unhandled": "the app has no handler for its type",
    "dead": "it was forwarded to a view, which only a resend can run again",
}


def replay_command(kind: Kind) -> click.Command:
    """Make `replay`."""

    @click.command(
        "replay",
        help=f"""Queue {kind.plural} to run again now.

        Give an id, or filters; without --status, filters choose among the dead. What succeeded is left alone.
        A running worker takes the jobs, and so does `webhook-guard worker {kind.example} --drain`.""",
    )
    @_choosing(kind)
    def command(as_json: bool, **options: Any) -> None:
        box, given = _choose(kind, "replay", **options)
        filters, left_out = _dead_by_default(given), _left_out(box, given, ("pending", "unhandled"), "run now")
        sample = box.log.list(**filters)
        count = _run("Replaying", box.log.replay, **filters)
        if "id" in filters and not count:
            raise click.ClickException(f"{filters['id']} was not replayed: {_why_not_replayed(box, sample)}")
        _report_queued(box, "replayed", count, as_json, [each for each in sample if each.status != "succeeded"])
        for remark in left_out:
            terminal.note(remark)

    return command


@click.command()
@app_or_store_and(DELIVERIES.example, "ID")
@values.tenant_option
@values.json_option
def resend(words: list[str], store: str | None, tenant: str | None, as_json: bool) -> None:
    """Send a delivery that has succeeded once more.

    A ref names one delivery, and a message's id all of its deliveries. If tenants share the id, give --tenant.
    """
    app, id = app_and_word(words, may_be_app=False)
    box = _open(DELIVERIES, app, store, _given({"id": id, "tenant": tenant}))
    outbox = Outbox(lambda: box.engine, box.log.retention, tenant=tenant)
    sample = outbox.list("succeeded", id=id)
    if not (count := outbox.resend(id or "")):
        reason = "its body has been erased" if sample else "it has not succeeded, or has been pruned; try `replay`"
        raise click.ClickException(f"{id} was not resent: {reason}")
    _report_queued(box, "resent", count, as_json, sample)


@click.command()
@click.argument("app", metavar=EVENTS.example)
@click.argument("handler", type=str.strip)
@filter_options(EVENTS)
@values.json_option
def backfill(app: str, handler: str, as_json: bool, **filters: Any) -> None:
    """Queue a new handler for the events that came before it.

    It gets each stored event that it matches and has no job for. HANDLER is the name that `check` prints.
    """
    filters = _given(filters)
    box = _open(EVENTS, app, None, filters)
    count = _run("Backfilling", partial(cast(Inbox, box.log).backfill, handler), **filters)
    _report_queued(box, "backfilled", count, as_json)


@click.command()
@click.argument("app", metavar=EVENTS.example)
@click.argument("handler", type=str.strip)
@filter_options(EVENTS)
@values.yes_option
@values.json_option
def rerun(app: str, handler: str, yes: bool, as_json: bool, **filters: Any) -> None:
    """Run a handler again where it has succeeded, after a bug that raised nothing.

    Its steps run again too, and its receipts stay. Choose events with --id or other filters. It shows how many,
    and asks first.
    """
    filters = _whole(_given(filters))
    box = _open(EVENTS, app, None, filters)
    inbox = cast(Inbox, box.log)
    inbox._handler_named(handler)  # An unknown name must fail before the question is asked.
    if not yes:
        count_of = partial(inbox.count, handler=handler)
        filters = _confirm(box, "Run it again for {}?", count_of, {"status": "succeeded"} | filters)
    count = _run("Queueing", partial(inbox.rerun, handler), **filters)
    _report_queued(box, "rerun", count, as_json)


def discard_command(kind: Kind) -> click.Command:
    """Make `discard`."""

    @click.command(
        "discard",
        help=f"""Give up on dead or waiting {kind.plural}, for good.

        Give an id, or filters; without --status, filters choose among the dead. It shows how many, and asks first.""",
    )
    @_choosing(kind)
    @values.yes_option
    def command(yes: bool, as_json: bool, **options: Any) -> None:
        box, given = _choose(kind, "discard", **options)
        given = _whole(given)
        filters = _dead_by_default(given)
        for remark in _left_out(box, given, ("pending", "held"), "discard"):
            terminal.note(remark)
        if not yes:
            filters = _confirm(box, "Discard {}? Discarded work never runs.", partial(_unfinished, box), filters)
        count = _run("Discarding", box.log.discard, **filters)
        if "id" in filters and not count:
            raise click.ClickException(f"{filters['id']} was not discarded: it has no dead or waiting work")
        _report(kind, "discarded", "Discarded", count, as_json)

    return command


def erase_command(kind: Kind) -> click.Command:
    """Make `erase`."""

    @click.command(
        "erase",
        help=f"""Remove the bodies, headers, replies and errors of {kind.plural}.

        Give an id, --search or other filters. Unfinished work is discarded. The ids stay, so a duplicate still does
        not run. It shows how many and the newest few, and asks first.""",
    )
    @_choosing(kind)
    @values.yes_option
    @click.option("--dry-run", is_flag=True, help="Only show what would be erased.")
    def command(yes: bool, dry_run: bool, as_json: bool, **options: Any) -> None:
        box, filters = _choose(kind, "erase", **options)
        filters = _whole(filters)
        count = partial(_run, "Counting", box.log.erase, dry_run=True)
        if dry_run or not yes:
            _preview(box, filters)
        if dry_run:
            return _report(kind, "would_erase", "Would erase", count(**filters), as_json)
        if not yes:
            filters = _confirm(box, "Erase {}? This cannot be undone.", count, filters)
        _report(kind, "erased", "Erased", _run("Erasing", box.log.erase, **filters), as_json)

    return command


def prune_command(kind: Kind) -> click.Command:
    """Make `prune`."""

    @click.command(
        "prune",
        help=f"""Delete what old, finished {kind.plural} hold.

        Unfinished ones are kept. An app brings its own retention. A store does not know it, so
        --older-than is then required, and dedupe keys stay unless --keys-older-than is given.""",
    )
    @app_or_store(kind.example)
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
                f"a store does not know your app's retention: give {kind.example}, or an age such as --older-than 7d"
            )
        log = open_box(kind, app, store).log
        usual_keys = ... if app else _FOREVER
        given = Retention(... if bodies is None else bodies, usual_keys if keys is None else keys)
        retention = Retention.of(given, log.retention)
        own = {name: Retention.of(given, each) for name, each in log._own_retentions().items()}
        if keys is not None and retention.keys > keys.total_seconds():
            raise click.UsageError("a key is kept at least as long as its body: lower --older-than too")
        _report(kind, "pruned", "Pruned", _run("Pruning", partial(log._prune, retention, own)), as_json)

    return command


def _choosing(kind: Kind) -> values.Decorator:
    """Return the arguments and options of a command that acts on an id or on filters."""
    return values.together(
        app_or_store_and(kind.example, "[ID]"), filter_options(kind), handler_option(kind), values.json_option
    )


def _choose(kind: Kind, verb: str, words: list[str], store: str | None, **filters: Any) -> tuple[Box, dict[str, Any]]:
    """Read the options of `_choosing`, and return the box and the filters that were given, the id among them."""
    app, id = app_and_word(words, may_be_app=store is None)
    if id is not None and filters["id"] is not None:
        raise click.UsageError("give one id")
    if not (filters := _given(filters if id is None else filters | {"id": id})):
        raise click.UsageError(f"say what to {verb}: an id, or a filter such as --status dead")
    return _open(kind, app, store, filters), filters


def _given(filters: dict[str, Any]) -> dict[str, Any]:
    if "" in filters.values():  # An unset shell variable must not widen a choice to everything.
        raise click.UsageError("an id or a filter is blank")
    return {name: value for name, value in filters.items() if value is not None}


def _whole(filters: dict[str, Any]) -> dict[str, Any]:
    """Make a search take only whole matches, so that what is counted and shown is what is then changed."""
    return filters | {"whole": True} if "search" in filters else filters


def _dead_by_default(filters: dict[str, Any]) -> dict[str, Any]:
    """Spell out what the library means by filters with no status."""
    return filters if "id" in filters or "status" in filters else filters | {"status": "dead"}


def _left_out(box: Box, given: dict[str, Any], statuses: Sequence[Status], verb: str) -> list[str]:
    """Return a remark for each status whose entries match, and are left alone because filters mean the dead."""
    if given == _dead_by_default(given):
        return []
    return [
        f"Left alone: {count:,} {status}, since filters choose among the dead. To {verb}, add --status {status}"
        for status in statuses
        if (count := box.log.count(status=status, **given))
    ]


def _why_not_replayed(box: Box, entries: Sequence[Entry]) -> str:
    statuses = {entry.status for entry in entries}
    for status, reason in _NOT_REPLAYED.items():
        if status in statuses:
            return ". ".join([reason, *_obstacles(box, entries)])
    return f"its status is {min(statuses, default='')}, and finished work never runs again"


def _preview(box: Box, filters: dict[str, Any]) -> None:
    """Show what `erase` would take."""
    with terminal.progress("Looking"):
        found = [each for each in box.log.list(**filters) if not each.is_erased and each.status != "pruned"]
        newest = [box.log.get(each.ref) or each for each in found[:_PREVIEWED]]
        unfinished = _unfinished(box, **filters)
    if newest:
        terminal.note("The newest that match:")
    for entry in newest:
        terminal.note(f"  {views.one_line(entry, filters.get('search'))}")
    if unfinished:
        terminal.note(f"Erasing discards the unfinished work of {box.kind.counted(unfinished)}.")


def _unfinished(box: Box, status: str | None = None, **filters: Any) -> int:
    return sum(box.log.count(status=each, **filters) for each in _UNFINISHED if status in (None, each))


def _open(kind: Kind, app: str | None, store: str | None, filters: dict[str, Any]) -> Box:
    """Open the box, and fail if the filters name something that it has never had."""
    box, queue = open_box(kind, app, store), filters.get("endpoint")
    warn_of_pattern(box, filters.get("type"))
    if queue and not box.log.list(endpoint=queue, limit=1):
        if kind is DELIVERIES:
            box.directory.get(queue)
        elif box.endpoints is None:  # It may be a quiet one.
            terminal.note(f"Warning: the store has no event of the endpoint {queue}.")
        elif queue not in box.endpoints:
            raise click.ClickException(f"there is no endpoint {queue}; the app has: {', '.join(box.endpoints)}")
    if "id" in filters and not box.log.count(**filters):
        others = " and matches the filters" if len(filters) > 1 else ""
        raise click.ClickException(f"no {kind.singular} has the id {filters['id']}{others}")
    return box


def _confirm(box: Box, question: str, count: Callable[..., int], filters: dict[str, Any]) -> dict[str, Any]:
    """Ask about the entries that `count` finds, and return filters that leave out those that arrive meanwhile."""
    named = {box.kind.queue if name == "endpoint" else name: value for name, value in filters.items()}
    named.pop("whole", None)
    # Only a search with no other filter also erases the copies that batches hold.
    if filters.keys() != {"search", "whole"} and (newest := box.log.list(until=filters.get("until"), limit=1)):
        filters = filters | {"until": newest[0].received_at + timedelta(microseconds=1)}
    if number := count(**filters):
        chosen = ", ".join(
            f"{name}: {value} ago" if isinstance(value, timedelta) else f"{name}: {value}"
            for name, value in named.items()
        )
        terminal.confirm(question.format(f"{box.kind.counted(number)} ({chosen})"))
    return filters


def _run(label: str, action: Callable[..., int], **arguments: Any) -> int:
    with terminal.progress(label) as progress:
        return action(progress=progress, **arguments)


def _report(kind: Kind, field: str, verb: str, count: int, as_json: bool) -> None:
    if as_json:
        terminal.print_json({field: count})
    else:
        terminal.line(f"{verb} {kind.counted(count)}.")


def _report_queued(box: Box, field: str, count: int, as_json: bool, sample: Sequence[Entry] = ()) -> None:
    _report(box.kind, field, "Queued", count, as_json)
    obstacles = dict.fromkeys(_obstacles(box, sample))
    for obstacle in obstacles:
        terminal.note(f"Warning: {obstacle}.")
    if count and not obstacles and not as_json:
        app = shlex.quote(_app_named() or box.kind.example)
        terminal.note(f"If no worker is running: webhook-guard worker {app} --drain")


def _app_named() -> str | None:
    given = click.get_current_context().params
    return given["app"] if "app" in given else app_and_word(given["words"], may_be_app=given["store"] is None)[0]


def _obstacles(box: Box, entries: Sequence[Entry]) -> Iterator[str]:
    """Yield what will keep a worker from running these entries, each with its remedy."""
    return _delivery_obstacles(box, entries) if box.kind is DELIVERIES else _event_obstacles(box, entries)


def _delivery_obstacles(box: Box, entries: Sequence[Entry]) -> Iterator[str]:
    for id in dict.fromkeys(entry.endpoint for entry in entries):
        try:
            row, stored = box.directory.get(id)
            if stored.disabled_reason:
                yield f"{id} is disabled, so its deliveries wait for `webhook-guard subscriptions enable {id}`"
            elif pause := views.pause(stored.shown(row), box.engine.now()):
                yield f"{id} is {pause}, so its deliveries wait"
        except NotFound:
            yield f"{id} has been removed, so nothing more is sent to it"


def _event_obstacles(box: Box, entries: Sequence[Entry]) -> Iterator[str]:
    if (endpoints := box.endpoints) is None:
        return
    for entry in entries:
        if not (endpoint := endpoints.get(entry.endpoint)):
            yield f"the app has no endpoint {entry.endpoint}; give that name= to the endpoint that replaced it"
            continue
        for job in entry.jobs:
            # The library's own jobs, such as a view's, have their names in brackets.
            if job.state in _UNFINISHED and job.handler[0] != "(" and not endpoint.handler(job.handler, entry.type):
                yield f"{entry.endpoint} has no handler {job.handler}; give that name= to the handler that replaced it"
