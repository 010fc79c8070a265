"""The `webhook-guard` command."""

import click

from webhook_guard.cli import actions, browsing
from webhook_guard.cli.catalogue import providers
from webhook_guard.cli.catch_up import catch_up
from webhook_guard.cli.check import check
from webhook_guard.cli.explain import explain
from webhook_guard.cli.failures import Program
from webhook_guard.cli.keygen import keygen, reencrypt
from webhook_guard.cli.migrate import migrate
from webhook_guard.cli.openapi import openapi
from webhook_guard.cli.problems import health, problems
from webhook_guard.cli.rejections import rejections
from webhook_guard.cli.send import send
from webhook_guard.cli.subscriptions import subscriptions
from webhook_guard.cli.worker import worker
from webhook_guard.joblog.entries import DELIVERIES, EVENTS, Kind


def _group(kind: Kind, *its_own: click.Command) -> click.Group:
    commands = [
        *its_own,
        browsing.list_command(kind),
        browsing.show_command(kind),
        browsing.tail_command(kind),
        actions.replay_command(kind),
        actions.discard_command(kind),
        actions.erase_command(kind),
        actions.prune_command(kind),
    ]
    return click.Group(kind.plural, commands, help=f"Find, show, replay, discard and erase {kind.plural}.")


@click.group(
    "webhook-guard",
    cls=Program,
    commands=[
        send,
        explain,
        _group(EVENTS, actions.backfill, actions.rerun, browsing.export),
        rejections,
        catch_up,
        _group(DELIVERIES, actions.resend),
        subscriptions,
        openapi,
        worker,
        migrate,
        check,
        health,
        problems,
        keygen,
        reencrypt,
        providers,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="webhook-guard")
def main() -> None:
    """Send test webhooks, see what happened to real ones, and replay them.

    The exit status is 0 for success, 1 if the thing failed, and 2 for a mistake in the command.
    """
