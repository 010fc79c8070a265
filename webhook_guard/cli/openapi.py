"""`openapi`: printing the description of a sender's types of event."""

from typing import cast

import click

from webhook_guard.cli import terminal
from webhook_guard.cli.targets import load_quietly, services_in
from webhook_guard.sender import Sender


@click.command()
@click.argument("app")
@click.option("--title", default="Webhooks", metavar="TEXT", help="The document's title (Webhooks).")
@click.option("--version", default="1", metavar="TEXT", help="Its version (1), or one of the sender's to describe.")
def openapi(app: str, title: str, version: str) -> None:
    """Print a sender's event types as OpenAPI 3.1. APP is as in app:sender."""
    sender, *others = services_in(load_quietly(app), app, Sender)
    if others:
        raise click.UsageError(f"{app} has several senders; name one, as in app:sender")
    terminal.print_json(cast(Sender, sender).openapi(title=title, version=version))
