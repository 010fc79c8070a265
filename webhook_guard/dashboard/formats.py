"""Values as the pages show them. Others' text is cut to size, and what is invisible in it is spelled out."""

import json
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from webhook_guard.jobs.entries import Entry
from webhook_guard.log import printable

LONGEST_PREVIEW = 100_000
_LARGEST_PARSED = 1024 * 1024
_LONGEST_LINE = 600
_PRETTY = json.JSONEncoder(indent=2, ensure_ascii=False, default=lambda file: f"({len(file):,} bytes)")


class Preview(NamedTuple):
    text: str
    is_cut: bool


def preview(entry: Entry) -> Preview:
    """The start of the formatted payload; or of the body, if it has none or is too large to parse for a glance."""
    body = entry.body or b""
    # The start of the bytes would not show a later item of a batch, or anything that is compressed.
    starts_with_it = not entry.position and "content-encoding" not in entry.headers
    if (starts_with_it and len(body) > _LARGEST_PARSED) or entry.payload is None:
        return Preview(body[:LONGEST_PREVIEW].decode(errors="replace"), len(body) > LONGEST_PREVIEW)
    pieces, size = [], 0
    for piece in _PRETTY.iterencode(entry.payload):  # Lazily, so the cost does not grow with the payload.
        pieces.append(piece[:LONGEST_PREVIEW])
        size += len(piece)
        if size > LONGEST_PREVIEW:
            break
    return Preview("".join(pieces)[:LONGEST_PREVIEW], size > LONGEST_PREVIEW)


def line(value: Any) -> Any:
    """Applied to everything that a template prints."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return printable(value, _LONGEST_LINE) + ("…" if len(value) > _LONGEST_LINE else "")


def lines(text: str) -> Markup:
    rows = text.replace("\r\n", "\n").replace("\t", "    ").split("\n")
    return escape("\n".join(printable(row, len(row)) for row in rows))


def number(count: int) -> str:
    return f"{count:,}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:,.1f} s"
