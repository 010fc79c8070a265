"""All output. Text is escaped here, and is never read as markup. Rich is imported on use, to keep `--help` quick."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeAlias

import click

if TYPE_CHECKING:
    from rich.console import Console

# Text, or text and its style.
Span: TypeAlias = str | tuple[str, str]

_GAP = "  "
_MAX_HIGHLIGHTED = 100_000
_SECONDS_BETWEEN_REPORTS = 2.0
# Controls, line separators, direction overrides, and the surrogates that no encoding can write.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {
    "green": ("succeeded", "active"),
    "red": ("dead", "failed", "fatal", "lost", "disabled"),
    "yellow": ("pending", "held", "deferred", "interrupted", "unhandled"),
    "cyan": ("running",),
}


def safe(text: str) -> str:
    """Spell out what could act on a terminal or disguise a line. Every script and emoji stays as written."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def safe_lines(text: str, indent: str = "") -> str:
    """Do as `safe` for each line, and indent it."""
    lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
    return "\n".join(indent + safe(line.expandtabs(4)) for line in lines)


def status(word: str) -> Span:
    """Return a status or an outcome with its colour."""
    return word, next((colour for colour, words in _COLOURS.items() if word in words), "dim")


def when(moment: datetime) -> str:
    """Return a time to the second."""
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def counted(number: int, singular: str, plural: str = "") -> str:
    """Return a number with its noun."""
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def line(*spans: Span) -> None:
    """Print one line of the result."""
    _print_lines([spans])


def heading(text: str) -> None:
    """Print a heading, after a blank line."""
    _print_lines([[], [(text, "bold")]])


def block(text: str, indent: str = "") -> None:
    """Print text of several lines."""
    click.echo(safe_lines(text, indent))


def paragraph(text: str) -> None:
    """Print text that a terminal folds at its width."""
    console = _console()
    console.print(safe(text), soft_wrap=not console.is_terminal)


def note(text: str) -> None:
    """Print a remark that is not part of the result."""
    click.echo(safe(text), err=True)


def confirm(question: str) -> None:
    """End the command unless the user answers yes. A pipe is not read: it may never end, or be a loop's list of ids."""
    if not (sys.stdin and sys.stdin.isatty()):
        note(question)
        raise click.ClickException("nothing was changed, since there is no terminal to ask on; pass --yes")
    click.echo(f"{safe(question)} [y/N] ", err=True, nl=False)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise click.ClickException("nothing was changed")


def fields(values: Mapping[str, Span | None], indent: str = "") -> None:
    """Print names and their values in two columns, leaving out those that are None."""
    values = {name: value for name, value in values.items() if value is not None}
    width = min(max(map(len, values), default=0), 28)
    _print_lines([[indent, (name.ljust(width), "dim"), _GAP, value or ""] for name, value in values.items()])


def table(headings: Sequence[str], rows: Sequence[Sequence[Span]], lead: int) -> None:
    """Print rows whole. In a terminal too narrow for them, the columns after `lead` go on a second line."""
    cells = [[(name, "bold") for name in headings], *([_split(cell) for cell in row] for row in rows)]
    lines, console = _aligned(cells), _console()
    if console.is_terminal and max(_width("".join(text for text, _ in each)) for each in lines) > console.width:
        firsts = _aligned([row[:lead] for row in cells])
        rests = _aligned([[("", ""), *((text, f"dim {style}") for text, style in row[lead:])] for row in cells])
        lines = [each for pair in zip(firsts, rests, strict=True) for each in pair if each]
    _print_lines(lines)


def formatted_json(document: Any, indent: str) -> None:
    """Print JSON for people."""
    from rich.highlighter import JSONHighlighter

    text, console = safe_lines(json.dumps(document, indent=2, ensure_ascii=False, default=_plain), indent), _console()
    if console.is_terminal and len(text) < _MAX_HIGHLIGHTED:
        console.print(JSONHighlighter()(text))
    else:
        click.echo(text)


def print_json(value: Any, indent: int | None = 2) -> None:
    """Print JSON for programs. It is all printable ASCII, so it is also safe in a terminal."""
    click.echo(json.dumps(value, indent=indent, default=_plain))


@contextmanager
def progress(label: str) -> Iterator[Callable[[int], None]]:
    """Give a function that shows a count: beside a spinner in a terminal, and elsewhere on a line now and then."""
    console = _console(stderr=True)
    if not console.is_terminal:
        reported_at = time.monotonic()

        def report(count: int) -> None:
            nonlocal reported_at
            if time.monotonic() - reported_at >= _SECONDS_BETWEEN_REPORTS:
                reported_at = time.monotonic()
                note(f"{label}: {count:,}")

        yield report
        return
    with console.status(label) as spinner:
        yield lambda count: spinner.update(f"{label}: {count:,}")


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):  # A file in a form.
        return f"({counted(len(value), 'byte')})"
    return value.isoformat() if isinstance(value, datetime) else asdict(value)


def _console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, soft_wrap=True, markup=False, emoji=False, highlight=False)


def _split(span: Span) -> tuple[str, str]:
    text, style = (span, "") if isinstance(span, str) else span
    return safe(text), style


def _width(text: str) -> int:
    from rich.cells import cell_len

    return cell_len(text)


def _aligned(rows: Sequence[Sequence[tuple[str, str]]]) -> list[list[tuple[str, str]]]:
    """Pad the cells into columns, with nothing after a row's last text."""
    widths = [max(_width(text) for text, _ in column) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = list(row)
        while cells and not cells[-1][0]:
            cells.pop()
        padded = [(text + " " * (widths[n] - _width(text)) + _GAP, style) for n, (text, style) in enumerate(cells[:-1])]
        lines.append(padded + cells[-1:])
    return lines


def _print_lines(lines: Sequence[Sequence[Span]]) -> None:
    from rich.text import Text

    console = _console()
    for spans in lines:
        parts = [_split(span) for span in spans]
        if console.is_terminal:
            console.print(Text.assemble(*parts))
        else:
            click.echo("".join(text for text, _ in parts))
