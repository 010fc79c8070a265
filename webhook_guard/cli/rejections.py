"""`rejections`: the requests that were refused."""

from typing import cast

import click

from webhook_guard.cli import terminal, values
from webhook_guard.cli.targets import EVENTS, app_or_store, open_ledger
from webhook_guard.errors import STATUSES
from webhook_guard.receiving.inbox import Inbox


@click.command()
@app_or_store(EVENTS)
@click.option("--endpoint", type=str.strip, metavar="NAME", help="Of this endpoint.")
@click.option(
    "--reason", type=click.Choice(list(STATUSES), case_sensitive=False), metavar="CODE", help="Such as bad_signature."
)
@values.limit_option(50)
@values.json_option
def rejections(
    app: str | None, store: str | None, endpoint: str | None, reason: str | None, limit: int, as_json: bool
) -> None:
    """List the requests that were refused, and why.

    Newest first. The store keeps the latest 1,000, without their bodies.
    """
    found = cast(Inbox, open_ledger(EVENTS, app, store)).rejections(limit, endpoint=endpoint, reason=reason)
    if as_json:
        terminal.print_json(found)
    elif not found:
        terminal.note("No refused requests match." if endpoint or reason else "No request has been refused.")
    else:
        rows: list[list[terminal.Span]] = [
            [
                terminal.when(each.received_at),
                (f"{each.status} {each.reason}", "red"),
                str(each.count),
                each.endpoint,
                each.detail,
            ]
            for each in found
        ]
        terminal.table(["RECEIVED (UTC)", "REASON", "COUNT", "ENDPOINT", "DETAIL"], rows, lead=4)
