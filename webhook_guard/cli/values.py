"""Reading what is typed on the command line: times, headers, URLs, and text that may name a file."""

import os
import re
from codecs import BOM_UTF16_LE
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias
from urllib.parse import quote, urlsplit

import click

from webhook_guard.cli.terminal import note

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_SPAN = re.compile(r"(\d{1,5}(?:\.\d+)?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)(?: ago)?")
# JSON whose quotes a shell has removed, or has left with their backslashes, or that is still inside single quotes.
_MANGLED_JSON = re.compile(r"""\s*('[\[{]|[\[\s]*\{\s*(\\"|[\w$@.-]+\s*:))""")
_HEADER_LINE = re.compile(r"([\w!#$%&'*+.^`|~-]+)[ \t]*:(.*)", re.ASCII)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
tenant_option = click.option("--tenant", metavar="NAME", help="Of this tenant.")


def together(*options: Decorator) -> Decorator:
    """Join options and arguments into one decorator."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def limit_option(default: int) -> Decorator:
    """Return `--limit`."""
    kind = click.IntRange(1, 1_000_000)
    return click.option("-n", "--limit", type=kind, default=default, metavar="N", help=f"At most N ({default}).")


def age(text: str) -> timedelta:
    """Read a length of time, such as 15m or 7 days."""
    if text.strip() == "0":
        return timedelta()
    if not (match := _SPAN.fullmatch(text.strip().lower())):
        raise click.BadParameter(f"{text!r} is not a number with a unit, such as 90s, 15m, 12h, 7d or 2w")
    return timedelta(**{_UNITS[match[2][0]]: float(match[1])})


def moment(text: str) -> datetime | timedelta:
    """Read a time, or how long ago. Without a zone it is UTC, as the times that the command prints are."""
    text = text.strip()
    if _SPAN.fullmatch(text.lower()):
        return age(text)
    if re.fullmatch(r"\d{9,10}(\.\d+)?", text):
        return datetime.fromtimestamp(float(text), UTC)
    try:
        parsed = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not an age (15m, 2h, 7d), a date (2026-01-31 09:30) or a Unix time"
        ) from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def header(text: str) -> tuple[str, str]:
    """Read a header's name and value."""
    if not (match := _HEADER_LINE.fullmatch(text.strip())):
        raise click.BadParameter("a header is written 'Name: value'")
    return match[1], match[2].strip()


def web_url(text: str) -> str:
    """Read a URL to post to, and encode it as a browser would."""
    parts = urlsplit(text.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise click.BadParameter("a URL starts with http:// or https://, as in http://localhost:8000/webhooks")
    if parts.username is not None:
        raise click.BadParameter("put the user and password in a header: -H 'Authorization: Basic ...'")
    path, query = (quote(os.fsencode(part), safe="%/:?@!$&'()*+,;=[]") for part in (parts.path, parts.query))
    return parts._replace(path=path, query=query, fragment="").geturl()


def file_bytes(path: str) -> bytes:
    """Read a file, or standard input for `-`."""
    try:
        with click.open_file(os.path.expanduser(path), "rb") as file:
            return bytes(file.read())
    except OSError as error:
        raise click.BadParameter(f"cannot read {path}: {error.strerror}") from None


def file_text(path: str) -> str:
    """Read a file as UTF-8, without its byte-order mark."""
    try:
        return file_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.BadParameter(f"{path} is not UTF-8 text; save it again as UTF-8") from None


def body(text: str) -> bytes:
    """Read a body that is given as itself, or as @FILE."""
    if text.startswith("@"):
        content = file_bytes(text[1:])
        if content.startswith(BOM_UTF16_LE):
            note("Note: the body is UTF-16, as Windows PowerShell's > writes it. Save it as UTF-8.")
        return content
    if os.path.isfile(text):
        raise click.BadParameter(f'{text} is a file; to use its content, write "@{text}"')
    if _MANGLED_JSON.match(text):
        note('Note: the body is not JSON; the shell may have changed its quotes. Save it, and write --data "@FILE".')
    return os.fsencode(text)
