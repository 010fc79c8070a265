"""How the command ends: with a message and a status, and no traceback for a mistake."""

import io
import sys
import sysconfig
import traceback
from typing import Any, NoReturn

import click

import webhook_guard
from webhook_guard.cli.terminal import safe
from webhook_guard.errors import WebhookGuardError

_INTERRUPTED = 130


class Program(click.Group):
    """The top command, which lists the others in their own order and reports every failure in one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def main(self, *args: Any, **options: Any) -> NoReturn:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            # Click would print messages as they are, and they may quote an event. It still handles a broken pipe.
            status = super().main(*args, **{**options, "standalone_mode": False})
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            status = error.exit_code
        except click.ClickException as error:
            if isinstance(error, click.UsageError) and error.ctx:
                click.echo(f"{error.ctx.get_usage()}\nTry '{error.ctx.command_path} --help' for help.\n", err=True)
            status = _report(error.format_message(), error.exit_code)
        except (WebhookGuardError, OSError) as error:
            status = _report(str(error), 1)
        except click.Abort:
            status = _INTERRUPTED
        sys.exit(status)


def _report(message: str, status: int) -> int:
    click.echo(f"Error: {safe(' '.join(message.split()))}", err=True)
    return status


def describe(error: BaseException) -> str:
    """Return one line for what the user's code raised, with the deepest place outside Python and its packages."""
    not_the_users = ("<", sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), *webhook_guard.__path__)
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(not_the_users)]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"
