"""Reading URL-encoded and multipart forms. Each reader raises ValueError on a form that does not parse."""

import re
from collections.abc import Collection, Iterator
from io import BytesIO
from typing import Any
from urllib.parse import unquote_to_bytes

from webhook_guard.providers.content import UTF_8, charset_of

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
MAX_FORM_FIELDS = 10_000
MAX_UNVERIFIED_FIELDS = 1000
# A piece of about 8 KiB that does not end inside a %XX.
_PIECE = 8192
_WHOLE_ESCAPES = re.compile(rb".{1,%d}[^%%]{0,2}" % _PIECE, re.DOTALL)
# A larger form was written by an encoder, which leaves no stray percent sign.
_MAX_WRITTEN_BY_HAND = 64 * 1024
# `named_fields` is for tokens and signatures, which are short.
_MAX_NAMED_SIZE = 4096
_MAX_CONTENT_TYPE = 512
_CHUNK = 32 * 1024
# What is not the parts' content: the boundaries, the parts' headers, and any text before or after the parts.
_MAX_FRAMING = 2 * 1024 * 1024
_MAX_UNVERIFIED_FRAMING = 256 * 1024
_MAX_UNVERIFIED_PART_HEADERS = 16


def form_fields(content: bytes, charset: str = UTF_8, *, is_verified: bool = True) -> list[tuple[str, str]]:
    """Return the fields of a URL-encoded form. `parse_qsl` would take up to 80 times its size in memory.

    is_verified: False if anyone may have written the form, which must then have no more fields than vendors send.
    """
    if not is_verified:
        check_unverified_form(content)
    unquote = unquote_to_bytes if is_verified or len(content) <= _MAX_WRITTEN_BY_HAND else _unquote_strictly

    def in_pieces(text: bytes) -> bytes:
        return b"".join([unquote(piece[0]) for piece in _WHOLE_ESCAPES.finditer(text)])

    def unescaped(text: bytes) -> str:
        if b"%" in text:
            text = unquote(text) if len(text) <= _PIECE else in_pieces(text)
        return text.decode(charset)

    return [(unescaped(name), unescaped(value)) for name, value in _pairs(content)]


def check_unverified_form(content: bytes) -> None:
    """Refuse a form or a query that would be slow to read, and that no encoder writes."""
    if content.count(b"&") >= MAX_UNVERIFIED_FIELDS:
        raise ValueError(f"the form has more than {MAX_UNVERIFIED_FIELDS} fields")
    if content.count(b"%") > len(content) // 3 + 100:
        raise ValueError("the form has more percent signs than it has room for escapes")


def named_fields(content: bytes, names: Collection[str]) -> list[tuple[str, str]]:
    """Return the last value of each named field of a URL-encoded form, and do not decode the other fields."""
    fields = []
    for name in names:
        opening = f"&{name}=".encode()
        start = content.rfind(opening) + 1
        if start or content.startswith(opening[1:]):
            field = content[start : start + _MAX_NAMED_SIZE].partition(b"&")[0]
            fields += form_fields(field.rstrip())
    return fields


def multipart_fields(content: bytes, content_type: str, *, is_verified: bool = True) -> list[tuple[str, Any]]:
    """Return the fields of a multipart form as text, and then its files as bytes. `is_verified` is as above."""
    fields, files, charset = [], [], charset_of(content_type)
    for part, value in _parts(content, content_type, is_verified):
        if hasattr(part, "filename"):
            files.append((part.name or "", value))
        else:
            own_charset = charset_of(part.headers.get("content-type", ""), charset)
            fields.append((part.name or "", value.decode(own_charset, "replace")))
    return [*fields, *files]


def named_parts(content: bytes, content_type: str, names: Collection[str]) -> list[tuple[str, str]]:
    """Do as `named_fields` for a multipart form, which anyone may have written."""
    parts = {part.name: value[:_MAX_NAMED_SIZE] for part, value in _parts(content, content_type, False, names)}
    return [(name, value.decode(UTF_8, "replace")) for name, value in parts.items()]


def as_form(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """Map each field's name to its value, or to the list of its values where it is repeated."""
    grouped: dict[str, list[Any]] = {}
    for name, value in fields:
        grouped.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in grouped.items()}


def _pairs(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    if content.count(b"&") >= MAX_FORM_FIELDS:
        raise ValueError(f"the form has more than {MAX_FORM_FIELDS} fields")
    return (field.partition(b"=")[::2] for field in content.replace(b"+", b" ").split(b"&") if field)


def _unquote_strictly(text: bytes) -> bytes:
    """Undo %XX several times faster than `unquote_to_bytes`, and raise ValueError on a stray percent sign."""
    return text.replace(b"\\", b"\\\\").replace(b"%", b"\\x").decode("unicode_escape").encode("latin-1")


def _parts(
    content: bytes, content_type: str, is_verified: bool, names: Collection[str] | None = None
) -> Iterator[tuple[Any, bytes]]:
    """Yield each part, or each with one of `names`. The decoder gets small chunks, so other threads run between."""
    from werkzeug.exceptions import RequestEntityTooLarge
    from werkzeug.http import parse_options_header
    from werkzeug.sansio.multipart import Data, Epilogue, Field, File, MultipartDecoder, NeedData

    boundary = parse_options_header(content_type[:_MAX_CONTENT_TYPE])[1].get("boundary", "").encode()
    if not boundary:
        raise ValueError("the multipart form has no boundary")
    max_parts = MAX_FORM_FIELDS if is_verified else MAX_UNVERIFIED_FIELDS
    max_framing = _MAX_FRAMING if is_verified else _MAX_UNVERIFIED_FRAMING
    decoder = MultipartDecoder(boundary, max_parts=max_parts)
    part, value, framing = None, BytesIO(), 0
    is_in_content, chunks_outside = False, 0  # A part's headers are parsed in one go, so they must be short.
    try:
        for start in range(0, len(content) + _CHUNK, _CHUNK):
            chunk = content[start : start + _CHUNK]
            decoder.receive_data(chunk or None)
            framing += len(chunk)
            while not isinstance(event := decoder.next_event(), Epilogue | NeedData):
                if isinstance(event, Field | File):
                    if not is_verified and len(event.headers) > _MAX_UNVERIFIED_PART_HEADERS:
                        raise ValueError("a part of the form has too many headers")
                    is_in_content, chunks_outside = True, 0
                    part = event if names is None or event.name in names else None
                    value = BytesIO()
                elif isinstance(event, Data):
                    framing, is_in_content = framing - len(event.data), event.more_data
                    if part is not None:
                        value.write(event.data)
                        if not event.more_data:
                            yield part, value.getvalue()
            if len(chunk) == _CHUNK and not is_in_content:
                chunks_outside += 1
            if chunks_outside > 1 and not is_verified:
                raise ValueError("a part of the form has headers that are too long")
            if framing > max_framing:
                raise ValueError(f"the form has more than {max_framing} bytes of boundaries and headers")
    except RequestEntityTooLarge:
        raise ValueError(f"the form has more than {max_parts} fields") from None
