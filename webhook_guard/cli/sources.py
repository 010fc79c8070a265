"""Opening the inbox or the outbox that a command works on, through the user's app or from a store's URL."""

import os

import click

from webhook_guard.boxes import Box
from webhook_guard.cli import terminal, values
from webhook_guard.cli.targets import load_quietly, services_in
from webhook_guard.guard import WebhookGuard
from webhook_guard.joblog.entries import DELIVERIES, EVENTS, Kind
from webhook_guard.jobs.records import STATUSES
from webhook_guard.sender import Sender
from webhook_guard.service import Service, runtime_of
from webhook_guard.stores import Store, open_store
from webhook_guard.upgrade.migration import require_migrated


def open_box(kind: Kind, app: str | None, url: str | None) -> Box:
    """Return the events or the deliveries of `app`, or of the store at `url`."""
    owner = WebhookGuard if kind is EVENTS else Sender
    services = services_of(app, url, owner)
    if len(services) > 1:
        raise click.UsageError(f"{app} has more than one {owner.__name__}: name one, as in {kind.example}")
    box = Box.of(runtime_of(services[0])) if services else Box.in_store(kind, store_at(url))
    require_migrated(box.engine.store)
    return box


def boxes_of(app: str | None, url: str | None) -> list[Box]:
    """Return every inbox and outbox of `app`, or the two of the store at `url`."""
    if services := services_of(app, url):
        return [Box.of(runtime) for runtime in map(runtime_of, services) if runtime.store]
    store = store_at(url)
    return [Box.in_store(kind, store) for kind in (EVENTS, DELIVERIES)]


def warn_of_pattern(box: Box, type: str | None) -> None:
    """Say so if `--type` is written as a handler's pattern, and so finds nothing."""
    if type and "*" in type and not box.log.list(type=type, limit=1):
        terminal.note(f"Warning: --type is exact, and no {box.kind.singular} has the type {type}, with its *.")


def services_of(app: str | None, url: str | None, kind: type[Service] = Service) -> list[Service]:
    """Return the guards and senders of `app`, or none if the command was given no app."""
    if app is not None and url is not None:
        raise click.UsageError("give an app or --store, not both")
    return [] if app is None else services_in(load_quietly(app), app, kind)


def store_at(url: str | None, *, create: bool = False) -> Store:
    """Return the store that `--store` names, or the default one. It is closed when the command ends."""
    if url and (":" not in url or os.path.isfile(url)):
        url = f"sqlite:///{url}"
    store = open_store(... if url is None else url, create=create)
    click.get_current_context().call_on_close(store.close)
    return store


store_option = click.option(
    "--store",
    metavar="URL",
    help="The store, in place of an app. With neither: $WEBHOOK_GUARD_STORE, else webhook-guard.db.",
)


def app_or_store(example: str) -> values.Decorator:
    """Return the optional app, and `--store`."""
    return values.together(click.argument("app", required=False, metavar=f"[{example}]"), store_option)


def app_or_store_and(example: str, word: str) -> values.Decorator:
    """Return the words that `app_and_word` reads, and `--store`. A `word` in brackets is optional."""
    words = click.argument("words", nargs=-1, required="[" not in word, metavar=f"[{example}] {word}")
    return values.together(words, store_option)


def queue_option(kind: Kind) -> values.Decorator:
    """Return `--endpoint` or `--subscription`."""
    return click.option(f"--{kind.queue}", "endpoint", type=str.strip, metavar="NAME", help=f"Of this {kind.queue}.")


def handler_option(kind: Kind) -> values.Decorator:
    """Return `--handler`, which only events have."""
    option = click.option("--handler", type=str.strip, metavar="NAME", help="Only this handler's jobs.")
    return _only_if(kind is EVENTS, option)


def filter_options(kind: Kind) -> values.Decorator:
    """Return an option for each of the library's filters, and `--id`."""
    statuses = click.Choice([str(status) for status in STATUSES], case_sensitive=False)
    return values.together(
        click.option("--search", type=str.strip, metavar="TEXT", help="With this text in its id, headers or payload."),
        click.option("--status", type=statuses, metavar="STATUS", help=f"One of {', '.join(STATUSES)}."),
        click.option("--type", type=str.strip, metavar="TYPE", help="Of exactly this type."),
        queue_option(kind),
        _only_if(kind is DELIVERIES, values.tenant_option),
        click.option("--since", type=values.moment, metavar="TIME", help="From 15m, 2h or 7d ago, or a date (UTC)."),
        click.option("--until", type=values.moment, metavar="TIME", help="Before this time."),
        click.option("--id", type=str.strip, metavar="ID", help="With this id or ref."),
    )


def _only_if(is_wanted: bool, option: values.Decorator) -> values.Decorator:
    return option if is_wanted else lambda command: command
