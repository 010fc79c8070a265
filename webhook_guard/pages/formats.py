"""Values as the pages show them. Others' text is cut to size, and its control characters are spelled out."""

import json
import re
from collections import deque
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from webhook_guard.joblog.entries import Attempt, Entry
from webhook_guard.joblog.search import _CONTEXT

LONGEST_PREVIEW = 100_000
_LARGEST_PARSED = 1024 * 1024
_LONGEST_LINE = 600
# Controls, line separators, direction overrides and lone surrogates. Joiners and wide spaces are ordinary writing.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_STRING_OR_FRACTION = re.compile(
    r'"(?:[^"\\]|\\.)*+"?|(-?\d++(?:\.\d++(?:[eE][+-]?\d++)?|[eE][+-]?\d++))|\d++', re.ASCII
)
_PRETTY = json.JSONEncoder(indent=2, ensure_ascii=False, default=lambda file: f"({len(file):,} bytes)")


class Preview(NamedTuple):
    """As much of a payload as a page shows."""

    text: str
    is_cut: bool


def preview(entry: Entry) -> Preview:
    """Return the start of the formatted payload, or of the body if that has none or is too large to parse."""
    body, text = entry.body or b"", entry._text()
    # The start of the text would not show a later item of a batch.
    if (not entry.position and len(body) > _LARGEST_PARSED) or entry.payload is None:
        return Preview(text[:LONGEST_PREVIEW], len(text) > LONGEST_PREVIEW)
    pieces, size = [], 0
    for piece in _PRETTY.iterencode(entry.payload):  # Lazily, so the cost does not grow with the payload.
        pieces.append(piece[:LONGEST_PREVIEW])
        size += len(piece)
        if size > LONGEST_PREVIEW:
            break
    source, formatted = text[:_LARGEST_PARSED], "".join(pieces)[:LONGEST_PREVIEW]
    if entry.position:
        source = source[_start_of_item(source, formatted) :]
    return Preview(_numbers_as_in(source, formatted), size > LONGEST_PREVIEW)


def _start_of_item(batch: str, formatted: str) -> int:
    """Return where an item's strings and numbers begin in its batch, or 0. Other items have their own spellings."""
    tokens = list(_STRING_OR_FRACTION.finditer(batch))
    all_of_them, own = ("".join(map(_meaning, each)) for each in (tokens, _STRING_OR_FRACTION.finditer(formatted)))
    at = all_of_them.find(own)
    return tokens[all_of_them.count("\n", 0, at)].start() if at > 0 else 0


def _meaning(token: re.Match[str]) -> str:
    """Return a line that is the same for every spelling of a string or a number."""
    try:
        return f"{json.loads(token[0])!r}\n"
    except ValueError:
        return "\n"


def _numbers_as_in(source: str, formatted: str) -> str:
    """Give numbers back the spelling that they were sent in, such as 19.90, which parsing has lost."""
    spellings: dict[float, deque[str]] = {}
    for number in filter(None, _STRING_OR_FRACTION.findall(source)):
        spellings.setdefault(float(number), deque()).append(number)

    def respelled(found: re.Match[str]) -> str:
        known = spellings.get(float(found[1])) if found[1] else None
        return known.popleft() if known else found[0]

    return _STRING_OR_FRACTION.sub(respelled, formatted)


def line(value: Any) -> Any:
    """Return text as one line of bounded length. Everything that a template prints passes through this."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return _spelled_out(value[:_LONGEST_LINE]) + ("…" if len(value) > _LONGEST_LINE else "")


def lines(text: str) -> Markup:
    """Return escaped text that keeps its line ends."""
    rows = text.replace("\r\n", "\n").replace("\t", "    ").split("\n")
    return escape("\n".join(map(_spelled_out, rows)))


def as_json(value: Any) -> str:
    """Return plain values as one line of JSON."""
    return json.dumps(value, ensure_ascii=False)


def number(count: int) -> str:
    """Return a count with its thousands marked."""
    return f"{count:,}"


def duration(seconds: float) -> str:
    """Return a duration in milliseconds or seconds."""
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def was_run(attempt: Attempt) -> bool:
    """Return whether a handler or a delivery began. The log of attempts also notes a job that was ended without one."""
    return attempt.duration is not None or attempt.outcome not in ("discarded", "fatal")


def is_cut(context: str) -> bool:
    """Return whether the text on one side of a search's match is as long as an excerpt allows."""
    return len(context) >= _CONTEXT


def _spelled_out(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
