"""`subscriptions`: looking at the sender's subscriptions, and managing them."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, cast

import click

from webhook_guard.boxes import Box
from webhook_guard.cli import terminal, values, views
from webhook_guard.cli.sources import app_or_store, app_or_store_and, open_box
from webhook_guard.cli.targets import app_and_word
from webhook_guard.joblog.entries import DELIVERIES, Status
from webhook_guard.sender import Sender
from webhook_guard.sending.catalogue import TEST_TYPE
from webhook_guard.sending.outbox import Outbox
from webhook_guard.sending.subscriptions import ACTIVE, DISABLED, Stored, Subscription
from webhook_guard.sending.tenants import BaseSender
from webhook_guard.sending.transmitter import Transmitter
from webhook_guard.stores import Row
from webhook_guard.vault import Vault

_WAITING: tuple[Status, ...] = ("pending", "held", "dead")
_one = app_or_store_and(DELIVERIES.example, "ID")
_full_urls = click.option(
    "--full-urls", is_flag=True, help="Also print each URL's path and query, which may hold a token. Needs the key."
)


@click.group()
def subscriptions() -> None:
    """List, test and manage the sender's subscriptions.

    What needs the encryption key takes it from app:sender, or from $WEBHOOK_GUARD_ENCRYPTION_KEY.
    """


@subscriptions.command("list")
@app_or_store(DELIVERIES.example)
@values.tenant_option
@values.limit_option(100)
@_full_urls
@values.json_option
def list_subscriptions(
    app: str | None, store: str | None, tenant: str | None, limit: int, full_urls: bool, as_json: bool
) -> None:
    """List subscriptions, newest first, without their secrets."""
    box = open_box(DELIVERIES, app, store)
    found = box.directory.list(... if tenant is None else tenant)
    shown = [_shown(box, *each, full_urls) for each in islice(found, limit)]
    if as_json:
        terminal.print_json([_as_json(each) for each in shown])
    elif shown:
        rows = [_as_row(each, box.engine.now()) for each in shown]
        terminal.table(["ID", "STATUS", "TENANT", "TYPES", "URL", "NOTE"], rows, lead=4)
    else:
        return terminal.note("No subscriptions yet." if tenant is None else "This tenant has no subscriptions.")
    if (rest := sum(1 for _ in found)) or not as_json:
        more = " There are more: raise --limit, or give --tenant." if rest else ""
        terminal.note(f"{len(shown):,} of {terminal.counted(len(shown) + rest, 'subscription')}.{more}")


@subscriptions.command()
@_one
@_full_urls
@values.json_option
def show(words: list[str], store: str | None, full_urls: bool, as_json: bool) -> None:
    """Show one subscription, and how many of its deliveries wait."""
    box, id = _open(words, store)
    each, counts = _shown(box, *box.directory.get(id), full_urls), _waiting(box, id)
    if as_json:
        return terminal.print_json({**_as_json(each), "deliveries": counts})
    facts: dict[str, terminal.Span | None] = {
        "Id": each.id,
        "Status": terminal.status(_status(each)),
        "Note": _note(each, box.engine.now()) or None,
        "Tenant": each.tenant,
        "Description": each.description or None,
        "URL": each.url,
        "Types": ", ".join(each.types),
        "Version": each.version,
        "Scheme": each.scheme,
        "Old secret": f"signs until {terminal.when(expiry)} UTC" if (expiry := each.old_secret_expires_at) else None,
        "Rate": f"{each.rate:g} a second" if each.rate else None,
        "Ordered": "yes" if each.ordered else None,
        "Created": f"{terminal.when(each.created_at)} UTC",
        "Last pause": f"until {terminal.when(each.paused_until)} UTC" if each.paused_until else None,
        "Deliveries": ", ".join(f"{count:,} {status}" for status, count in counts.items()),
    }
    terminal.fields(facts)


@subscriptions.command()
@_one
@click.option("--discard-held", is_flag=True, help="Discard the held deliveries, in place of sending them.")
@values.yes_option
def enable(words: list[str], store: str | None, discard_held: bool, yes: bool) -> None:
    """Deliver to a subscription again, starting with what was held."""
    box, id = _open(words, store)
    held = box.log.count(status="held", endpoint=id)
    if discard_held and held and not yes:
        terminal.confirm(f"Discard {DELIVERIES.counted(held)} held for {id}? Discarded deliveries are never sent.")
    with terminal.progress("Enabling"):
        box.directory.enable(id, discard_held)
    terminal.line(f"Enabled {id}, and {'discarded' if discard_held else 'queued'} {DELIVERIES.counted(held)}.")


@subscriptions.command()
@_one
@click.option("--since", type=values.moment, required=True, metavar="TIME", help="From 2h or 3d ago, or a date (UTC).")
@click.option("--until", type=values.moment, metavar="TIME", help="Up to then.")
@click.option("--include-succeeded", is_flag=True, help="Also repeat those that succeeded.")
def recover(
    words: list[str],
    store: str | None,
    since: datetime | timedelta,
    until: datetime | timedelta | None,
    include_succeeded: bool,
) -> None:
    """Send now what a subscription has missed: the dead, and those that wait to retry."""
    box, id = _open(words, store)
    with terminal.progress("Recovering") as progress:
        count = cast(Outbox, box.log)._recover(id, since, until, include_succeeded, progress)
    terminal.line(f"Queued {DELIVERIES.counted(count)} for {id}.")
    if count and box.directory.get(id)[1].disabled_reason:
        terminal.note("It is disabled, so they are held until it is enabled.")


@subscriptions.command()
@_one
@click.option("--reason", type=str.strip, default="", metavar="TEXT", help="Why, for whoever looks at it later.")
def disable(words: list[str], store: str | None, reason: str) -> None:
    """Hold a subscription's deliveries until it is enabled."""
    box, id = _open(words, store)
    with terminal.progress("Disabling"):
        box.directory.disable(id, terminal.safe(reason[:1000]) or "disabled by hand")
    terminal.line(f"Disabled {id}. Its deliveries are held until it is enabled.")


@subscriptions.command()
@_one
@click.option("--grace", type=values.age, default="24h", metavar="AGE", help="How long the old one also signs (24h).")
@values.json_option
def rotate(words: list[str], store: str | None, grace: timedelta, as_json: bool) -> None:
    """Give a subscription a new secret, and print it. Needs the key."""
    box, id = _open(words, store)
    secret = _sender(box).rotate(id, grace).secret
    if as_json:
        terminal.print_json({"id": id, "secret": secret})
    else:
        terminal.block(secret)


@subscriptions.command()
@_one
@click.option("--type", type=str.strip, default=TEST_TYPE, help=f"The message's type ({TEST_TYPE}).")
@click.option("-d", "--data", type=values.body, metavar="@FILE", help="JSON or @FILE, in place of the type's example.")
@values.json_option
def test(words: list[str], store: str | None, type: str, data: bytes | None, as_json: bool) -> None:
    """Post one message to a subscription now. Needs the key.

    It is not stored or retried. The exit status is 1 unless the subscriber accepts it.
    """
    try:
        document = None if data is None else json.loads(data)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"--data is not JSON: {error}") from None
    box, id = _open(words, store)
    attempt = _sender(box).test(id, type, document)
    if as_json:
        terminal.print_json(attempt)
    else:
        views.print_attempt(attempt)
    if attempt.outcome != "succeeded":
        raise click.exceptions.Exit(1)


@subscriptions.command()
@_one
@values.yes_option
def remove(words: list[str], store: str | None, yes: bool) -> None:
    """Delete a subscription, and discard its unfinished and dead deliveries."""
    box, id = _open(words, store)
    origin, waiting = _shown(box, *box.directory.get(id)).origin, sum(_waiting(box, id).values())
    if not yes:
        terminal.confirm(f"Remove {id} ({origin}), and discard {DELIVERIES.counted(waiting)}? This cannot be undone.")
    with terminal.progress("Removing"):
        box.directory.remove(id)
    terminal.line(f"Removed {id}, and discarded {DELIVERIES.counted(waiting)}.")


def _open(words: Sequence[str], store: str | None) -> tuple[Box, str]:
    app, id = app_and_word(words, may_be_app=False)
    box = open_box(DELIVERIES, app, store)
    return box, box.directory.get(id or "")[0].key


def _sender(box: Box) -> BaseSender:
    if isinstance(box.runtime, Transmitter):
        return BaseSender(box.runtime, None)
    return Sender(store=box.engine.store.inner, worker=False)


def _shown(box: Box, row: Row, stored: Stored, full_url: bool = False) -> Subscription:
    transmitter = box.runtime if isinstance(box.runtime, Transmitter) else None
    target = None
    if full_url and stored.target is None:
        target = stored.url, dict[str, str]()  # Format 1 kept it in the clear, and no process has sealed it since.
    elif full_url:
        target = stored.open_target(transmitter.poster.vault if transmitter else Vault(None), row.key)
    return stored.shown(row, target, "", box.engine.now(), transmitter.catalogue.oldest if transmitter else None)


def _waiting(box: Box, id: str) -> dict[Status, int]:
    return {status: box.log.count(status=status, endpoint=id) for status in _WAITING}


def _status(each: Subscription) -> str:
    return ACTIVE if each.enabled else DISABLED


def _note(each: Subscription, now: float) -> str:
    failing = f"failing since {terminal.when(each.failing_since)}" if each.failing_since else None
    return each.disabled_reason or "; ".join(filter(None, [views.pause(each, now), failing]))


def _as_json(each: Subscription) -> dict[str, Any]:
    facts = {name: value for name, value in asdict(each).items() if name not in ("secret", "headers")}
    return {**facts, "status": _status(each)}


def _as_row(each: Subscription, now: float) -> list[terminal.Span]:
    status = terminal.status(_status(each))
    return [each.id, status, each.tenant or "-", ",".join(each.types), each.url, _note(each, now)]
