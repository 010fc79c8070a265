"""What a body may have been before something on the way changed it."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any
from urllib.parse import quote, quote_plus, urlencode

from webhook_guard.errors import Rejected
from webhook_guard.providers.content import inflate, is_compressed
from webhook_guard.providers.explaining.trials import Guess, guess
from webhook_guard.providers.forms import form_fields
from webhook_guard.providers.payloads import PARSE_ERRORS, opens_json, read_json
from webhook_guard.providers.request import Request
from webhook_guard.providers.unverified import read_unverified
from webhook_guard.signatures import BASE64URL

MAX_REWRITTEN = 1024 * 1024
_LAYOUTS: list[dict[str, Any]] = [{"separators": (",", ":")}, {"indent": 2}, {}, {"indent": 4}, {"indent": "\t"}]
_GO_ESCAPES = str.maketrans({char: f"\\u{ord(char):04x}" for char in "<>&"})
_RAW = "verify the bytes as they arrived"


def body_guesses(request: Request) -> Iterator[Guess]:
    """Yield each different body that the sender may have signed."""
    seen = {hash(request.body)}
    for cause, body in _originals(request):
        if hash(body) not in seen:
            seen.add(hash(body))
            yield guess(cause, body=body)


def _originals(request: Request) -> Iterator[tuple[str, bytes]]:
    body = request.body
    for cause, undo in _undoings(request):
        with suppress(*PARSE_ERRORS, Rejected):
            yield cause, undo()
    if len(body) > MAX_REWRITTEN:
        return
    with suppress(*PARSE_ERRORS, Rejected):
        if opens_json(body):
            for text in _json_spellings(read_unverified(request, read_json, MAX_REWRITTEN)):
                yield f"the JSON was parsed and re-serialised after it was signed ({_RAW})", text
        else:
            for text in _form_spellings(form_fields(body, is_verified=False)):
                yield f"the form was parsed and re-serialised after it was signed ({_RAW})", text


def _undoings(request: Request) -> Iterator[tuple[str, Callable[[], bytes]]]:
    body = request.body
    for end in (b"\n", b"\r\n"):
        yield "a line end was added to the end of the body", partial(body.removesuffix, end)
        yield "a line end was removed from the end of the body", partial(body.__add__, end)
    yield "whitespace or a line end was added round the body", body.strip
    yield "the body's line ends were changed from LF to CRLF", lambda: body.replace(b"\r\n", b"\n")
    yield "the body's line ends were changed from CRLF to LF", lambda: body.replace(b"\n", b"\r\n")
    yield "a byte-order mark was added to the body", lambda: body.removeprefix(BOM_UTF8)
    yield "a byte-order mark was removed from the body", lambda: BOM_UTF8 + body
    yield (
        "the body was wrapped in base64, as API gateways do (decode it first)",
        lambda: BASE64URL.decode(body.translate(None, b"\r\n").decode()),
    )
    for coding in request.codings:
        if is_compressed(body, coding) and len(body) <= MAX_REWRITTEN:
            cause = f"the body was compressed with {coding} after it was signed"
            yield cause, partial(inflate, body, coding, MAX_REWRITTEN)
    if body.startswith(b'"'):
        yield f"the body was re-serialised as a JSON string ({_RAW})", lambda: json.loads(body).encode()
    for charset in ("Latin-1", "Windows-1252"):
        yield f"the body was read as {charset} and re-encoded as UTF-8", partial(_recode, body, "utf-8", charset)
    for charset in ("Latin-1", "Windows-1252", "UTF-16"):
        yield f"the body was re-encoded from UTF-8 to {charset}", partial(_recode, body, charset, "utf-8")


def _recode(body: bytes, source: str, target: str) -> bytes:
    return body.decode(source).encode(target)


def _json_spellings(document: Any) -> Iterator[bytes]:
    """Yield it as the usual libraries write it. PHP escapes slashes, and Go escapes HTML and may end the line."""
    for sort_keys, layout, ensure_ascii in product((False, True), _LAYOUTS, (False, True)):
        encoder = json.JSONEncoder(sort_keys=sort_keys, ensure_ascii=ensure_ascii, **layout)
        text = _indented(encoder, document) if encoder.indent else encoder.encode(document)
        for escaped in (text, text.replace("/", "\\/"), text.translate(_GO_ESCAPES)):
            spelling = escaped.encode("utf-8", "backslashreplace")
            yield from (spelling, spelling + b"\n")


def _indented(encoder: json.JSONEncoder, document: Any) -> str:
    """Encode up to a limit, since indenting a deeply nested document can make it a thousand times larger."""
    pieces, size = [], 0
    for piece in encoder.iterencode(document):
        pieces.append(piece)
        size += len(piece)
        if size > 2 * MAX_REWRITTEN:
            raise ValueError("too large when indented")
    return "".join(pieces)


def _form_spellings(fields: list[tuple[str, str]]) -> Iterator[bytes]:
    for ordered, escape, safe in product((fields, sorted(fields)), (quote_plus, quote), ("", "*", "!'()*", "/")):
        text = urlencode(ordered, safe=safe, quote_via=escape)
        for spelling in (text, text.replace("~", "%7E"), re.sub("%..", lambda found: found[0].lower(), text)):
            yield spelling.encode()
