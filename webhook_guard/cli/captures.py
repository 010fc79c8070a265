"""Reading an HTTP request that someone saved in a file, or copied from a tool that shows requests."""

import json
import re
from base64 import b64decode
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any, NamedTuple

import click

from webhook_guard.cli.values import file_bytes
from webhook_guard.providers.request import normalise_headers

_REQUEST_LINE = re.compile(r"([A-Za-z]+)\s+((?:/|https?://)\S*)(?:\s+HTTP/[\d.]+)?", re.IGNORECASE)
# Pages show the parts of the request line among the headers, and HTTP/2 sends them so.
_NAME = r"(Request URL|Request method|Status Code|Remote Address|Referrer Policy|:?[\w!#$%&'*+.^`|~-]+)"
_HEADER = re.compile(rf"{_NAME}[ \t]*:(.*)", re.ASCII | re.IGNORECASE)
_TABLE_ROW = re.compile(rf"{_NAME}(?:\t|  )(.*)", re.ASCII | re.IGNORECASE)
_NAME_ALONE = re.compile(rf"{_NAME}:?", re.ASCII | re.IGNORECASE)
_HEADING = re.compile(r"(general|(request |response |webhook )?headers):?", re.IGNORECASE)
_BODY_HEADING = re.compile(r"(request |raw )?(payload|body|content):?", re.IGNORECASE)
_CURLS_LOG = re.compile(rb"^> (?!CONNECT )[A-Z]+ \S+ HTTP/.*(?:\n> \S.*)*", re.MULTILINE)
# Not shlex, which lacks the $'...' that browsers write.
_SHELL_PIECE = re.compile(rb"""\$'((?:[^'\\]|\\.)*)'|'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|([^\s'"\\])""", re.DOTALL)
_SHELL_WORD = re.compile(rb"\\\r?\n|((?:%b)+)" % _SHELL_PIECE.pattern, re.DOTALL)
_ESCAPE = re.compile(rb"(?:\\u[\da-fA-F]{4})+|\\x[\da-fA-F]{2}|\\[0-7]{1,3}|\\[nrt\\']")


class Capture(NamedTuple):
    """A request as it was saved. `is_from_page` says that its body may be laid out for reading, and not as sent."""

    method: str
    url: str | None
    headers: dict[str, str]
    body: bytes
    is_from_page: bool = False


def read_capture(path: str) -> Capture:
    """Read a request as it was sent, as a page or `curl -v` shows it, as a curl command, or as JSON."""
    saved = file_bytes(path).removeprefix(BOM_UTF8).lstrip()
    if b"\0" in saved.partition(b"\n")[0]:
        raise click.BadParameter(f"{path} is not UTF-8 text; save it again as UTF-8")
    if b"\n" not in saved:
        saved = saved.replace(b"\r", b"\n")
    if saved.startswith((b"{", b"[")):
        return _from_json(saved, path)
    if saved.startswith(b"curl ") and not _CURLS_LOG.search(saved):
        return _from_command(saved, path)
    if not _REQUEST_LINE.match(saved[:2000].decode("latin-1")) and (logged := _CURLS_LOG.search(saved)):
        saved = re.sub(rb"(?m)^> ", b"", logged[0])
    return _from_text(saved, path)


def _capture(pairs: Iterable[Any], body: bytes, method: str = "", target: str = "", from_page: bool = False) -> Capture:
    headers = normalise_headers(pairs)
    method = method or headers.get("request method") or headers.get(":method") or "POST"
    url = target or headers.get("request url") or headers.get(":path") or None
    if url and url.startswith("/"):
        host = headers.get("x-forwarded-host") or headers.get("host") or headers.get(":authority")
        url = f"{headers.get('x-forwarded-proto') or headers.get(':scheme', 'https')}://{host}{url}" if host else None
    sent = {name: value for name, value in headers.items() if " " not in name and ":" not in name}
    return Capture(method.upper(), url, sent, _body(body, headers), from_page or len(sent) < len(headers))


def _body(saved: bytes, headers: dict[str, str]) -> bytes:
    if "chunked" in headers.get("transfer-encoding", "").lower():
        from werkzeug.serving import DechunkedInput

        with suppress(OSError, ValueError):  # Most tools show the body with its chunks already joined.
            return DechunkedInput(BytesIO(saved)).read() or b""
    declared = headers.get("content-length", "")
    if not declared.isdecimal():
        return saved
    # Editors add a last newline and change line ends. The declared length tells what was sent.
    length, unix = int(declared), saved.replace(b"\r\n", b"\n")
    bodies = (saved, unix, unix.replace(b"\n", b"\r\n"))
    return next((body[:length] for body in bodies if len(body.rstrip()) <= length <= len(body)), saved)


def _from_text(saved: bytes, path: str) -> Capture:
    lines, body, has_headings = _split(saved)
    texts = list(lines.values())
    # Chrome puts each name and each value on a line of its own.
    names = [name[1] for text in texts[::2] if (name := _NAME_ALONE.fullmatch(text))]
    if texts and 2 * len(names) == len(texts):
        return _capture(zip(names, texts[1::2], strict=True), body, from_page=True)
    method, target, pairs, is_table = "", "", [], False
    for position, (number, text) in enumerate(lines.items()):
        if position == 0 and (start := _REQUEST_LINE.fullmatch(text)):
            method, target = start.groups()
        elif header := _HEADER.fullmatch(text):
            pairs.append(header.groups())
        elif row := _TABLE_ROW.fullmatch(text):
            pairs.append(row.groups())
            is_table = True
        elif not (is_table and _NAME_ALONE.fullmatch(text)):  # A row may have no value.
            raise _not_a_capture(f"line {number} of {path} is not a header")
    if not pairs and not method:
        raise _not_a_capture(f"{path} holds no headers")
    return _capture(pairs, body, method, target, has_headings or is_table)


def _split(saved: bytes) -> tuple[dict[int, str], bytes, bool]:
    """Return the request's lines before its body by their numbers, its body, and whether there were headings."""
    raw = BytesIO(saved).readlines()
    texts = [line.decode("latin-1").strip() for line in raw]
    lines: dict[int, str] = {}
    heading = ""
    for number, text in enumerate(texts, 1):
        if _BODY_HEADING.fullmatch(text):
            return lines, b"".join(raw[number:]).lstrip(), True
        if _HEADING.fullmatch(text):
            heading = text.lower()
        elif text.startswith(("{", "[")) and not _NAME_ALONE.fullmatch(lines.get(number - 1, "")):
            return lines, b"".join(raw[number - 1 :]), True
        elif text and not heading.startswith("response"):
            lines[number] = text
        elif not text and lines and not _is_beside_heading(texts, number - 1):
            return lines, b"".join(raw[number:]), bool(heading)
    return lines, b"", bool(heading)


def _is_beside_heading(texts: list[str], blank: int) -> bool:
    before = next(filter(None, reversed(texts[:blank])), "")
    after = next(filter(None, texts[blank:]), "")
    return bool(_HEADING.fullmatch(before) or _HEADING.fullmatch(after) or _BODY_HEADING.fullmatch(after))


def _from_command(saved: bytes, path: str) -> Capture:
    """Read what "Copy as cURL" gives for a POSIX shell. Nothing is run, and no file that it names is read."""
    words = iter([_SHELL_PIECE.sub(_unquoted, word[1]) for word in _SHELL_WORD.finditer(saved) if word[1]])
    method, target, body, pairs = "", "", b"", []
    for word in words:
        if word in (b"-H", b"--header"):
            pairs.append(next(words, b"").partition(b":")[::2])
        elif word in (b"-d", b"--data", b"--data-raw", b"--data-binary"):
            body = next(words, b"")
        elif word in (b"-X", b"--request"):
            method = next(words, b"").decode("latin-1")
        elif word.startswith((b"http://", b"https://")):
            target = target or word.decode(errors="replace")
    if not target:
        raise click.BadParameter(f"the command in {path} has no URL that can be read; copy it as cURL for bash")
    return _capture(pairs, body, method or ("POST" if body else "GET"), target)


def _unquoted(piece: re.Match[bytes]) -> bytes:
    dollar_quoted, single_quoted, double_quoted, escaped, plain = piece.groups(b"")
    if dollar_quoted:
        return _ESCAPE.sub(_unescaped, dollar_quoted)
    if double_quoted:
        return re.sub(rb'\\([$`"\\])', rb"\1", double_quoted)
    return single_quoted or escaped or plain


def _unescaped(escape: re.Match[bytes]) -> bytes:
    if escape[0].startswith(rb"\u"):
        text: str = json.loads(b'"%b"' % escape[0])
        return text.encode(errors="replace")
    return escape[0].decode("unicode_escape").encode("latin-1", "replace")


def _from_json(saved: bytes, path: str) -> Capture:
    """Read a HAR file, a request from the API of ngrok, webhook.site or GitHub, or an object of headers."""
    try:
        document = json.loads(saved)
        requests = list(_requests_in(document))
        if len(requests) > 1:
            raise click.BadParameter(f"{path} holds {len(requests)} requests; save only the one to explain")
        if requests:
            return _from_object(requests[0], path)
        if any("-" in name for name in document) and not any(isinstance(each, dict) for each in document.values()):
            return _from_object({"headers": document}, path)
    except json.JSONDecodeError as error:
        raise _not_a_capture(f"line {error.lineno} of {path} is not JSON") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        pass  # It is JSON of some other shape.
    raise _not_a_capture(f"{path} holds no headers")


def _requests_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        if isinstance(value.get("headers"), dict | list):
            yield value
            return
        value = [inner for name, inner in value.items() if not name.lower().startswith("response")]
    if isinstance(value, list):
        for inner in value:
            yield from _requests_in(inner)


def _from_object(request: dict[str, Any], path: str) -> Capture:
    if "raw" in request:  # ngrok's has the whole request.
        return _from_text(b64decode(request["raw"]), path)
    headers = request["headers"]
    named = headers.items() if isinstance(headers, dict) else [(each["name"], each["value"]) for each in headers]
    pairs = [(name, each) for name, value in named for each in (value if isinstance(value, list) else [value])]
    bodies = (request.get("postData", {}).get("text"), *map(request.get, ("body", "content", "payload")))
    body = next((each for each in bodies if each is not None), "")
    is_parsed = not isinstance(body, str)
    sent = (json.dumps(body) if is_parsed else body).encode()
    sent = b64decode(sent) if request.get("isBase64Encoded") else sent
    return _capture(pairs, sent, request.get("method", ""), request.get("url", ""), is_parsed)


def _not_a_capture(fault: str) -> click.BadParameter:
    return click.BadParameter(
        f"{fault}. A capture is the request line, 'Name: value' lines, a blank line and the body; "
        "a body alone goes in --data"
    )
