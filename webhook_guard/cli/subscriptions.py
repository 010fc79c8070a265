"""`subscriptions list`."""

from dataclasses import asdict, replace

import click

from webhook_guard.cli import terminal, values
from webhook_guard.cli.targets import DELIVERIES, app_or_store, open_senders_store
from webhook_guard.sending.subscriptions import ACTIVE, DISABLED, Subscription, listing


@click.group()
def subscriptions() -> None:
    """List the sender's subscriptions."""


@subscriptions.command("list")
@app_or_store(DELIVERIES)
@click.option("--tenant", help="Of this tenant.")
@values.limit_option(100)
@click.option("--full-urls", is_flag=True, help="Also print each URL's path and query, which may hold a token.")
@values.json_option
def list_subscriptions(
    app: str | None, store: str | None, tenant: str | None, limit: int, full_urls: bool, as_json: bool
) -> None:
    """List subscriptions, newest first, without their secrets."""
    found = listing(open_senders_store(app, store), ... if tenant is None else tenant, limit + 1)
    shown = [each if full_urls else replace(each, url=each.origin) for each in found[:limit]]
    if as_json:
        terminal.print_json([_as_json(each) for each in shown])
    elif not shown:
        terminal.note("No subscriptions yet." if tenant is None else "This tenant has no subscriptions.")
    else:
        terminal.table(["ID", "STATUS", "TENANT", "TYPES", "URL", "NOTE"], [_as_row(each) for each in shown], lead=4)
    if len(found) > limit:
        terminal.note("There are more: raise --limit, or give --tenant.")


def _status(subscription: Subscription) -> str:
    return ACTIVE if subscription.enabled else DISABLED


def _as_json(subscription: Subscription) -> dict[str, object]:
    facts = {name: value for name, value in asdict(subscription).items() if name != "secret"}
    return {**facts, "status": _status(subscription)}


def _as_row(each: Subscription) -> list[terminal.Span]:
    note = each.disabled_reason or (f"failing since {terminal.when(each.failing_since)}" if each.failing_since else "")
    return [each.id, terminal.status(_status(each)), each.tenant or "-", ",".join(each.types), each.url, note]
