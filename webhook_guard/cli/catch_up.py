"""`catch-up`: recover the events that never arrived."""

from datetime import datetime, timedelta
from typing import cast

import click

from webhook_guard.cli import terminal, values
from webhook_guard.cli.sources import open_box
from webhook_guard.joblog.entries import EVENTS
from webhook_guard.receiving.inbox import Inbox


@click.command("catch-up")
@click.argument("app", metavar=EVENTS.example)
@click.option("--since", type=values.moment, metavar="TIME", help="Go back to 2h or 3d ago, or to a date (UTC).")
@click.option("--dry-run", is_flag=True, help="Only count what is missing.")
@click.option(
    "--force", is_flag=True, help="Go before the first stored event, though other code may have handled those."
)
@values.json_option
def catch_up(app: str, since: datetime | timedelta | None, dry_run: bool, force: bool, as_json: bool) -> None:
    """Recover the events that never arrived.

    It reads each source of the app now, from where its last run ended. A worker then runs the handlers.
    """
    inbox = cast(Inbox, open_box(EVENTS, app, None).log)
    with terminal.progress("Catching up") as progress:
        count = inbox._catch_up(since, dry_run, force, progress)
    if as_json:
        terminal.print_json({"missing": count})
    else:
        outcome = "" if dry_run or not count else " Each has been queued, or its vendor asked to send it again."
        terminal.line(f"Missing: {EVENTS.counted(count)}.{outcome}")
