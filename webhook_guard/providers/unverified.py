"""Reading a body before it is verified, for vendors whose signature is in the body or covers its parsed form.

Anyone can send such a body. So it is never inflated, it is limited in size and in shape, and large ones take turns.
"""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from itertools import accumulate
from typing import TypeVar

from webhook_guard.errors import Rejected
from webhook_guard.providers.content import UTF_8
from webhook_guard.providers.forms import MULTIPART, named_fields, named_parts
from webhook_guard.providers.payloads import PARSE_ERRORS
from webhook_guard.providers.request import Request
from webhook_guard.providers.turns import Turns

T = TypeVar("T")

MAX_VALUES = 20_000
MAX_DEPTH = 100
MAX_DIGITS = 500

# A body up to the first size may be read on the event loop, which must not wait. Those up to the second have a line
# of their own, so that ordinary events get in during a flood of large forgeries.
_SMALL, _MEDIUM = 8 * 1024, 64 * 1024
_MEDIUM_TURNS, _LARGE_TURNS = Turns(), Turns()

_OPENS_COSTLY_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:[\[{]|-?\d)")
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")
_BRACKETS_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def read_unverified(request: Request, read: Callable[[Request], T], limit: int) -> T:
    """Return `read(request)`, or raise `Rejected` if the body is over `limit` bytes, costly to parse or unreadable."""
    if len(request.body) > limit:
        raise Rejected("body_too_large", f"a body that must be parsed to be verified may have at most {limit} bytes")
    with _reading(request):
        _check_json_shape(request)
        return read(request)


def skim_form(request: Request, names: Collection[str]) -> dict[str, str]:
    """Return the last value of each named field, from a form that may be too large to parse before it is verified."""
    with _reading(request):
        if request.media_type == MULTIPART:
            return dict(named_parts(request.content(), request.headers["content-type"], names))
        return dict(named_fields(request.content(), names))


@contextmanager
def _reading(request: Request) -> Iterator[None]:
    size = len(request.body)
    turns = _MEDIUM_TURNS if size <= _MEDIUM else _LARGE_TURNS
    with nullcontext() if size <= _SMALL else turns.take():
        try:
            yield
        except UnicodeDecodeError:
            raise _unreadable("is neither UTF-8 nor in a charset that it declares") from None
        except PARSE_ERRORS:
            raise _unreadable("does not parse, or has too many fields") from None


def _check_json_shape(request: Request) -> None:
    """Refuse JSON that would take many times its size to parse. It looks at the bytes, so it suits any parser."""
    text = request.body
    # In other charsets a byte may look like a quotation mark and not be one, so there the strings count too.
    if request.charset == UTF_8 and b"\0" not in text[:4]:
        if not _OPENS_COSTLY_JSON.match(text):
            return
        text = _outside_strings(text)
    brackets = text.translate(_BRACKETS_AS_STEPS, _NOT_BRACKETS)
    if text.count(b",") + len(brackets) // 2 > MAX_VALUES:
        raise _unreadable(f"holds more than {MAX_VALUES} values")
    if len(brackets) > MAX_DEPTH and max(accumulate(memoryview(brackets).cast("b"))) > MAX_DEPTH:
        raise _unreadable(f"is nested more than {MAX_DEPTH} deep")
    if b"0" * (MAX_DIGITS + 1) in text.translate(_DIGITS_AS_ZEROS, b"\0"):
        raise _unreadable(f"holds a number of more than {MAX_DIGITS} digits")


def _outside_strings(text: bytes) -> bytes:
    text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    # A value and its name have four quotation marks.
    if text.count(b'"') > 4 * MAX_VALUES:
        raise _unreadable(f"holds more than {MAX_VALUES} values")
    return b"".join(text.split(b'"')[::2])


def _unreadable(fault: str) -> Rejected:
    return Rejected("malformed_signature", f"the body {fault}, so it cannot be verified")
