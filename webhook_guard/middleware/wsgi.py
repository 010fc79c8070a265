"""The WSGI adapter."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from io import BytesIO
from typing import Any

from webhook_guard.concurrency import BLOCKING, Promise, drive, shared_loop
from webhook_guard.errors import Rejected
from webhook_guard.events import Event
from webhook_guard.receiving.exchange import (
    DRAIN_BEYOND_LIMIT,
    DRAIN_SECONDS,
    VERIFIED,
    BodyBuffer,
    Exchange,
    cut_short,
    too_slow,
)
from webhook_guard.receiving.routes import Match
from webhook_guard.replies import Reply
from webhook_guard.service import Service, runtime_of

Environ = dict[str, Any]
App = Callable[[Environ, Any], Iterable[bytes]]

_CHUNK = 64 * 1024
_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}


class WSGIMiddleware:
    """Answers the paths of a guard or a sender, and passes everything else to `app` untouched."""

    def __init__(self, app: App, guard: Service) -> None:
        self.app = app
        self.service = guard
        self._runtime = runtime_of(guard)
        self._routes = self._runtime.routes

    def __call__(self, environ: Environ, start_response: Any) -> Iterable[bytes]:
        root = _decoded(environ.get("SCRIPT_NAME", "")) or self._own_prefix
        found = self.find(_decoded(environ.get("PATH_INFO", "")), root, environ)
        return self.answer(*found, environ, start_response) if found else self.app(environ, start_response)

    def find(self, path: str, root: str, environ: Environ, starts_worker: bool = True) -> tuple[Match, str] | None:
        """Return the site for a request, and the prefix before its path. The first request starts the worker."""
        if VERIFIED in environ:
            return None
        if self._runtime.needs_starting and starts_worker:
            self._runtime.start(shared_loop())
        if found := self._routes.match(path):
            return found, root
        return (found, "") if root and (found := self._routes.match(root + path)) else None

    def answer(self, found: Match, root: str, environ: Environ, start_response: Any) -> Iterable[bytes]:
        """Answer a request for which `find` has found a site."""
        exchange = _Exchange(self.app, environ, root)
        reply = drive(found[0].serve(exchange, found[1], BLOCKING))
        headers = [(name.decode(), value.decode("latin-1")) for name, value in reply.raw_headers]
        start_response(_STATUS_LINES.get(reply.status) or f"{reply.status} Unknown", headers)
        body = b"" if exchange.method == "HEAD" else reply.body
        return exchange.then_drain(body) if exchange.to_drain else [body]

    @cached_property
    def _own_prefix(self) -> str:
        return forced_script_name()


def forced_script_name() -> str:
    """Return Django's `FORCE_SCRIPT_NAME`, which stands for a prefix that the server is not told of."""
    settings: Any = getattr(sys.modules.get("django.conf"), "settings", None)
    return (settings.FORCE_SCRIPT_NAME or "").rstrip("/") if getattr(settings, "configured", False) else ""


def _decoded(path: str) -> str:
    return path if path.isascii() else path.encode("latin-1", "replace").decode("utf-8", "replace")


class _Exchange(Exchange):
    def __init__(self, app: App, environ: Environ, root: str) -> None:
        self._app = app
        self.native = environ
        self.method = environ["REQUEST_METHOD"]
        self.headers = {
            key.removeprefix("HTTP_").replace("_", "-").lower(): value.strip(" \t")
            for key, value in environ.items()
            if key.startswith(("HTTP_", "CONTENT_")) and value
        }
        self.query = environ.get("QUERY_STRING", "")
        self.is_https = environ.get("wsgi.url_scheme") == "https"
        self.root = root

    @property
    def _is_terminated(self) -> bool:
        """Without this or a length, a read may wait for ever on the bare socket."""
        return bool(self.native.get("wsgi.input_terminated"))

    async def read(self, limit: int, timeout: float) -> bytes:
        """Not Werkzeug's reader, which cuts a long body short without a word."""
        self.to_drain = 0
        if self.length is None and not self._is_terminated:
            if "transfer-encoding" in self.headers:
                raise Rejected("length_required", "this server cannot tell where a chunked body ends")
            return b""
        wanted = limit + 1 if self.length is None else self.length
        buffer, stream, deadline = BodyBuffer(self, limit), self.native["wsgi.input"], time.monotonic() + timeout
        while buffer.size < wanted:
            # A blocked read cannot be interrupted, so the deadline is checked between reads.
            if buffer.size and time.monotonic() > deadline:
                raise too_slow()
            try:
                chunk: bytes = stream.read(min(_CHUNK, wanted - buffer.size))
            except TimeoutError:
                raise too_slow() from None
            except Exception as error:  # Each server has its own exception for a broken stream.
                raise cut_short() from error
            if len(chunk) == self.length:
                return chunk
            if not chunk:
                break
            try:
                buffer.add(chunk)
            except Rejected:
                self.to_drain = (self.length or limit + DRAIN_BEYOND_LIMIT) - buffer.size - len(chunk)
                raise
        return buffer.finish()

    def then_drain(self, reply: bytes) -> Iterator[bytes]:
        """The reply goes first, because a read from a stalled sender cannot be interrupted."""
        yield reply
        if self.length is None and not self._is_terminated:
            return
        deadline = time.monotonic() + DRAIN_SECONDS
        with suppress(Exception):
            while self.to_drain > 0 and time.monotonic() < deadline:
                self.to_drain -= len(self.native["wsgi.input"].read(min(_CHUNK, self.to_drain))) or self.to_drain

    def forward(self, path: str, body: bytes, events: list[Event]) -> Promise[Reply]:
        environ = {**self.native, "wsgi.input": BytesIO(body), "CONTENT_LENGTH": str(len(body)), VERIFIED: events}
        environ.pop("HTTP_TRANSFER_ENCODING", None)
        path = path.encode().decode("latin-1")
        environ["PATH_INFO"] = path if self.root else path.removeprefix(environ.get("SCRIPT_NAME", ""))
        return BLOCKING.start(self._call_view, environ)

    def _call_view(self, environ: Environ) -> Reply:
        started: list[Any] = []
        chunks: list[bytes] = []

        def start_response(status: str, headers: Any, exc_info: Any = None) -> Callable[[bytes], None]:
            started[:] = int(status[:3]), headers
            return chunks.append

        response = self._app(environ, start_response)
        try:
            chunks.extend(response)
        finally:
            if hasattr(response, "close"):
                response.close()
        return Reply(started[0], b"".join(chunks), headers=started[1])
