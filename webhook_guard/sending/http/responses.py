"""Reading as much of an HTTP/1.1 response as a sender needs. Nothing here does I/O.

HTTP libraries give the status only once every header has parsed. A subscriber that has said 200 has the message,
whatever it goes on to say, so this reader gives the status at once and treats the rest as optional.
"""

import re
import zlib
from collections.abc import Generator
from contextlib import suppress
from typing import TypeAlias, TypeVar

# This is more than is logged, so that a secret is seen whole where the log's limit would cut it.
KEPT_BODY = 2048
# Status lines, headers and chunk sizes together. Each line also has a cost, so that a flood of short ones ends soon.
_MAX_FRAMING, _LINE_COST = 128 * 1024, 32
_STATUS = re.compile(rb"HTTP/(\d\.\d) {1,9}([1-9]\d\d)\s")
_LENGTH, _CHUNK_SIZE = re.compile(rb"\d{1,20}"), re.compile(rb"[0-9a-fA-F]{1,20}")
_CHARSET = re.compile(rb"""charset=["']?([\w-]{1,40})""", re.IGNORECASE)
# The first reads the header of either gzip or deflate. Some servers send deflate with none.
_HEADED, _BARE = zlib.MAX_WBITS | 32, -zlib.MAX_WBITS
_WINDOWS = {b"gzip": [_HEADED], b"x-gzip": [_HEADED], b"deflate": [_HEADED, _BARE]}

T = TypeVar("T")
# Yields whenever it needs more bytes.
_Steps: TypeAlias = Generator[None, None, T]


class _Unreadable(Exception):
    """The rest of the response is malformed, or has too many lines."""


class ResponseReader:
    """Reads one response from the pieces that it is fed.

    status: the final status, or 0 until it has come.
    headers: by lower-case name, with repeats joined by commas.
    body: its first `KEPT_BODY` bytes. The rest is passed over.
    received: how many bytes have come.
    is_done: whether no more can be made of the response.
    has_ended: whether its end has been seen.
    is_reusable: whether the connection can carry another request.
    """

    def __init__(self, is_tunnel: bool = False) -> None:
        """`is_tunnel` is for a proxy's answer to CONNECT, which has no body if it is a 2xx."""
        self.status = self.received = 0
        self.headers: dict[bytes, bytes] = {}
        self.body = b""
        self.is_done = self.has_ended = self.is_reusable = False
        self._buffer = bytearray()
        self._allowance = _MAX_FRAMING
        self._ends_at_close = self._is_cut = False
        self._steps = self._read(is_tunnel)

    def feed(self, data: bytes) -> None:
        """Take the next bytes from the connection."""
        self.received += len(data)
        if self.is_done:
            self.is_reusable = False
            return
        self._buffer += data
        try:
            next(self._steps)
        except (StopIteration, _Unreadable):
            self.is_done = True

    def feed_eof(self) -> None:
        """Note that the other side has closed the connection in good order."""
        self.has_ended |= self._ends_at_close
        self.is_done = True

    def text(self) -> tuple[str, bool]:
        """Return `body` decoded by its declared coding and charset, and whether there was more."""
        content, is_cut = self.body, self._is_cut or not self.has_ended
        coding = self._list(b"content-encoding")[-1]
        if coding in (b"br", b"zstd", b"compress"):  # We ask for no coding, so these are not worth a dependency.
            return f"[compressed with {coding.decode()}]", False
        for window in _WINDOWS.get(coding, ()):
            with suppress(zlib.error):
                inflater = zlib.decompressobj(window)
                content, is_cut = inflater.decompress(content, KEPT_BODY), not inflater.eof
                break
        if charset := _CHARSET.search(self.headers.get(b"content-type", b"")):
            with suppress(LookupError, ValueError):
                content = content.decode(charset[1].decode(), "replace").encode()
        text = content.decode(errors="replace")
        return text.removesuffix("\ufffd") if is_cut else text, is_cut

    def _read(self, is_tunnel: bool) -> _Steps[None]:
        while not self.status:  # Interim responses, such as 103 Early Hints, may come first.
            self.headers.clear()
            version = yield from self._status_line()
            yield from self._headers()
        if self.status == 101:  # What follows is another protocol.
            return
        is_tunnel = is_tunnel and self.status < 300
        if not is_tunnel and self.status not in (204, 304):
            yield from self._body()
        self.has_ended = True
        is_kept_open = is_tunnel or (version >= b"1.1" and b"close" not in self._list(b"connection"))
        self.is_reusable = is_kept_open and not self._buffer

    def _status_line(self) -> _Steps[bytes]:
        while not (match := _STATUS.match(self._buffer)):
            if self._buffer.startswith((b"\r\n", b"\n")):  # Some servers end a body with one too many.
                yield from self._line()
            elif len(self._buffer) > 32 or b"\n" in self._buffer:
                raise _Unreadable
            else:
                yield
        version, status = bytes(match[1]), int(match[2])
        if status >= 200 or status == 101:
            self.status = status
        yield from self._line()
        return version

    def _headers(self) -> _Steps[None]:
        name = b""
        while line := (yield from self._line()):
            if line[0] in b" \t":  # It continues the last one.
                value, joint = line, b" "
            else:
                name, _, value = line.partition(b":")
                name, joint = name.lower(), b", "
            value = value.strip()
            self.headers[name] = (self.headers[name] + joint + value).lstrip() if name in self.headers else value

    def _list(self, name: bytes) -> list[bytes]:
        return [item.strip() for item in self.headers.get(name, b"").lower().split(b",")]

    def _body(self) -> _Steps[None]:
        length, *others = set(self._list(b"content-length"))
        if b"transfer-encoding" not in self.headers and not others and _LENGTH.fullmatch(length):
            yield from self._keep(int(length))
        elif self._list(b"transfer-encoding")[-1] == b"chunked":
            while size := (yield from self._chunk_size()):
                yield from self._keep(size)
                if (yield from self._line()):
                    raise _Unreadable
            while (yield from self._line()):  # Trailers.
                pass
        else:
            self._ends_at_close = True
            while True:
                yield from self._keep(len(self._buffer))
                yield

    def _chunk_size(self) -> _Steps[int]:
        size = (yield from self._line()).partition(b";")[0].strip()
        if not _CHUNK_SIZE.fullmatch(size):
            raise _Unreadable
        return int(size, 16)

    def _keep(self, size: int) -> _Steps[None]:
        while True:
            taken, room = min(size, len(self._buffer)), KEPT_BODY - len(self.body)
            self.body += self._buffer[: min(taken, room)]
            self._is_cut |= taken > room
            del self._buffer[:taken]
            size -= taken
            if not size:
                return
            yield

    def _line(self) -> _Steps[bytes]:
        searched = 0
        while (end := self._buffer.find(b"\n", searched, self._allowance)) < 0:
            searched = len(self._buffer)
            if searched >= self._allowance:
                raise _Unreadable
            yield
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        self._allowance = max(self._allowance - end - _LINE_COST, 0)
        return line.removesuffix(b"\r")
