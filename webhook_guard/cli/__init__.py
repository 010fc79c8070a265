"""The `webhook-guard` command."""

import click

from webhook_guard.cli.catalogue import providers
from webhook_guard.cli.check import check
from webhook_guard.cli.explain import explain
from webhook_guard.cli.failures import Program
from webhook_guard.cli.keygen import keygen
from webhook_guard.cli.ledgers import commands_for
from webhook_guard.cli.rejections import rejections
from webhook_guard.cli.send import send
from webhook_guard.cli.subscriptions import subscriptions
from webhook_guard.cli.targets import DELIVERIES, EVENTS
from webhook_guard.cli.worker import worker


@click.group(
    "webhook-guard",
    cls=Program,
    commands=[
        send,
        explain,
        commands_for(EVENTS),
        rejections,
        commands_for(DELIVERIES),
        subscriptions,
        worker,
        check,
        keygen,
        providers,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="webhook-guard")
def main() -> None:
    """Send test webhooks, see what happened to real ones, and replay them.

    The exit status is 0 for success, 1 if the thing failed, and 2 for a mistake in the command.
    """
