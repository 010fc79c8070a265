"""The ASGI adapter."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote

from webhook_guard.concurrency import LoopRunner, Promise, within
from webhook_guard.errors import Rejected
from webhook_guard.events import EMPTY, Event
from webhook_guard.middleware.lifespan import App, ASGIMessage, LifespanMiddleware, Receive, Send
from webhook_guard.middleware.wsgi import forced_script_name
from webhook_guard.providers.request import normalise_headers
from webhook_guard.receiving.exchange import (
    DRAIN_BEYOND_LIMIT,
    DRAIN_SECONDS,
    SMALL_BODY,
    VERIFIED,
    BodyBuffer,
    Exchange,
    cut_short,
    too_slow,
)
from webhook_guard.receiving.routes import Match
from webhook_guard.replies import Reply
from webhook_guard.service import Service

_DEEPEST_WRAPPING = 32
_MOST_DRAINS = 8
_draining: set[Exchange] = set()


class ASGIMiddleware(LifespanMiddleware):
    """Answers the paths of a guard or a sender, and passes everything else to `app` untouched."""

    def __init__(self, app: App, guard: Service) -> None:
        super().__init__(app, guard)
        self._routes = self._runtime.routes

    async def __call__(self, scope: ASGIMessage, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await super().__call__(scope, receive, send)
        if VERIFIED in scope:
            return await self.app(scope, receive, send)
        if self._runtime.needs_starting:
            self._start_late(scope)
        path, root = scope["path"], scope.get("root_path") or ""
        found, root = self._find(path, root) if root or self._own_prefixes else (self._routes.match(path), "")
        if found is None:
            return await self.app(scope, receive, send)

        exchange = _Exchange(self.app, scope, receive, root)
        exchange.app = self._app_of(scope)
        reply = await found[0].serve(exchange, found[1], LoopRunner.current())
        if exchange.to_drain:  # First, because Granian may hang up as soon as the reply is out.
            await exchange.discard_body()
        headers = list(reply.raw_headers)
        if exchange.is_unread and reply.status >= 400 and exchange.server_would_keep_reading():
            headers.append((b"connection", b"close"))
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body", "body": reply.body})
        if exchange.view:
            await exchange.view  # Its background tasks, and any exception that it raised after answering.

    def _find(self, path: str, root: str) -> tuple[Match | None, str]:
        """Return the path's site and the prefix before it. Servers differ on whether the path still holds `root`."""
        for prefix in (root.rstrip("/"), *self._own_prefixes) if root else self._own_prefixes:
            if f"{path}/".startswith(f"{prefix}/") and (found := self._routes.match(path[len(prefix) :])):
                return found, prefix
        root = root or self._own_prefixes[0]
        return self._routes.match(path), "" if path.startswith(f"{root}/") else root

    @cached_property
    def _own_prefixes(self) -> list[str]:
        """The prefixes that the wrapped framework strips by itself. A path behind one reaches the same view."""
        prefixes: list[Any] = [forced_script_name()]
        app = self.app
        for _ in range(_DEEPEST_WRAPPING):
            prefixes.append(getattr(app, "root_path", None))
            app = getattr(app, "app", None) or getattr(app, "application", None)  # type: ignore[assignment]
        return [prefix.rstrip("/") for prefix in prefixes if isinstance(prefix, str) and prefix.strip("/")]


class _Exchange(Exchange):
    view: "asyncio.Task[None] | None" = None
    is_unread = True  # Whether the end of the body has yet to come.

    def __init__(self, app: App, scope: ASGIMessage, receive: Receive, root: str) -> None:
        self._app = app
        self.native = scope
        self._receive = receive
        self.method = scope["method"]
        headers = scope["headers"] = list(scope["headers"])
        self.headers = {name.decode("latin-1").lower(): value.decode("latin-1").strip(" \t") for name, value in headers}
        if len(self.headers) < len(headers):
            self.headers = normalise_headers(headers)
        self.query = scope.get("query_string", b"").decode("latin-1")
        self.is_https = scope.get("scheme") == "https"
        self.root = root
        self.state = scope.get("state") or EMPTY

    def read(self, limit: int, timeout: float) -> Awaitable[bytes]:
        self.to_drain = 0
        return within(timeout, self._read(limit), too_slow)

    async def _read(self, limit: int) -> bytes:
        message = await self._receive()
        body: bytes = message.get("body", b"")
        is_whole = len(body) == self.length and message["type"] == "http.request" and not message.get("more_body")
        if is_whole and len(body) <= SMALL_BODY:
            self.is_unread = False
            return body
        buffer = BodyBuffer(self, limit)
        while message["type"] == "http.request":
            self.is_unread = message.get("more_body", False)
            try:
                buffer.add(message.get("body", b""))
            except Rejected:
                self.to_drain = limit + DRAIN_BEYOND_LIMIT - buffer.size if message.get("more_body") else 0
                raise
            if not message.get("more_body"):
                return buffer.finish()
            message = await self._receive()
        raise cut_short()

    async def discard_body(self) -> None:
        """Read and drop the rest of a refused body. Only a few are, since a crowd of them would fill the loop."""
        if len(_draining) >= _MOST_DRAINS:
            return
        _draining.add(self)
        try:
            with suppress(Exception):
                async with asyncio.timeout(DRAIN_SECONDS):
                    while self.to_drain >= 0 and self.is_unread:
                        message = await self._receive()
                        self.to_drain -= len(message.get("body", b"")) or 1
                        self.is_unread = message.get("more_body", False)
        finally:
            _draining.remove(self)

    def server_would_keep_reading(self) -> bool:
        """Say whether the server would go on reading a long body after the reply, unless it is told to hang up."""
        is_long = (self.length or 0) > SMALL_BODY or "transfer-encoding" in self.headers
        return is_long and self.native.get("http_version") == "1.1"

    def forward(self, path: str, body: bytes, events: list[Event]) -> Promise[Reply]:
        """The view has a task of its own, so that its reply can go out before its background tasks end."""
        response: Promise[Reply] = Promise()
        unread: list[ASGIMessage] = [{"type": "http.request", "body": body, "more_body": False}]
        start: ASGIMessage = {}
        chunks: list[bytes] = []

        async def receive() -> ASGIMessage:
            return unread.pop() if unread else await self._receive()

        async def collect(message: ASGIMessage) -> None:
            if message["type"] == "http.response.start":
                start.update(message)
            elif message["type"] == "http.response.body":
                chunks.append(message.get("body", b""))
                if not message.get("more_body"):
                    headers = [
                        (name.decode("latin-1"), value.decode("latin-1")) for name, value in start.get("headers", ())
                    ]
                    response.set_result(Reply(start["status"], b"".join(chunks), headers=headers))

        async def run() -> None:
            try:
                await self._app(scope, receive, collect)
            except Exception as error:
                if response.done:
                    raise
                response.set_exception(error)
            finally:
                if not response.done:
                    response.set_exception(RuntimeError("the view ended without a response"))

        framing = (b"content-length", b"transfer-encoding")
        headers = [(name, value) for name, value in self.native["headers"] if name.lower() not in framing]
        headers.append((b"content-length", b"%d" % len(body)))
        scope = {**self.native, "headers": headers, "extensions": {}, VERIFIED: events}
        if scope["path"] not in (path, self.root + path):
            scope["path"] = self.root + path if scope["path"].startswith(f"{self.root}/") else path
            scope["raw_path"] = quote(scope["path"]).encode()
        self.view = asyncio.create_task(run())
        return response
