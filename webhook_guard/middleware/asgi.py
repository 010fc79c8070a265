"""The ASGI adapter."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from os import getpid
from typing import Any
from urllib.parse import quote

from webhook_guard.concurrency import LoopRunner, Promise, within
from webhook_guard.errors import Rejected
from webhook_guard.events import EMPTY, Event
from webhook_guard.middleware.host import Host, check_host
from webhook_guard.providers.request import header_name, normalise_headers
from webhook_guard.receiving.exchange import (
    DRAIN_BEYOND_LIMIT,
    DRAIN_SECONDS,
    VERIFIED,
    BodyBuffer,
    Exchange,
    cut_short,
    too_slow,
)
from webhook_guard.replies import Reply

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Any, Any, Any], Awaitable[None]]


class ASGIMiddleware:
    """Answers the guard's paths, and passes everything else to `app` untouched."""

    def __init__(self, app: App, guard: Host) -> None:
        self.app = app
        self.guard = check_host(guard)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        guard = self.guard
        if scope["type"] != "http":
            return await (self._lifespan if scope["type"] == "lifespan" else self.app)(scope, receive, send)
        if guard.has_worker and guard.working_in != getpid() and VERIFIED not in scope:
            self._start_worker(scope)  # No lifespan reaches a mounted app.

        path, root = scope["path"], scope.get("root_path")
        found = None
        # Servers differ on whether the path still holds the prefix.
        if root and path.startswith(root) and path[len(root) : len(root) + 1] in ("/", ""):
            found = guard.router.match(path[len(root) :])
        if found is None and (found := guard.router.match(path)) and root and path.startswith(f"{root}/"):
            root = ""
        if found is None or VERIFIED in scope:
            return await self.app(scope, receive, send)

        exchange = _Exchange(self.app, scope, receive, root or "")
        reply = await found[0].serve(exchange, found[1], LoopRunner.current())
        if exchange.to_drain:  # First, because Granian may hang up as soon as the reply is out.
            await exchange.drain()
        await send({"type": "http.response.start", "status": reply.status, "headers": list(reply.raw_headers)})
        await send({"type": "http.response.body", "body": reply.body})
        if exchange.view:
            await exchange.view  # Its background tasks, and any exception that it raised after answering.

    def _start_worker(self, scope: Message) -> None:
        self.guard.state = dict(scope.get("state") or self.guard.state)
        self.guard.start_on(LoopRunner.current().loop)

    async def _lifespan(self, scope: Message, receive: Receive, send: Send) -> None:
        app_takes_part = False

        async def watch_receive() -> Message:
            nonlocal app_takes_part
            app_takes_part = True
            message = await receive()
            if message["type"] == "lifespan.shutdown":
                await self.guard.astop()  # First, while the app's own resources are still there for handlers.
            return message

        async def watch_send(message: Message) -> None:
            if message["type"] == "lifespan.startup.complete":
                self.guard.state = dict(scope.get("state") or EMPTY)
                try:
                    if self.guard.has_worker:
                        self._start_worker(scope)
                except Exception as error:
                    message = {"type": "lifespan.startup.failed", "message": str(error)}
            await send(message)

        try:
            await self.app(scope, watch_receive, watch_send)
        except Exception:
            if app_takes_part:
                raise
        if not app_takes_part:  # As with Django, which raises on any lifespan scope.
            for _ in ("startup", "shutdown"):
                await watch_send({"type": f"{(await watch_receive())['type']}.complete"})


class _Exchange(Exchange):
    view: "asyncio.Task[None] | None" = None

    def __init__(self, app: App, scope: Message, receive: Receive, root: str) -> None:
        self._app = app
        self.native = scope
        self._receive = receive
        self.method = scope["method"]
        headers = scope["headers"] = list(scope["headers"])
        self.headers = {header_name(name): value.decode("latin-1").strip(" \t") for name, value in headers}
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
        if len(body) == self.length and message["type"] == "http.request" and not message.get("more_body"):
            return body
        buffer = BodyBuffer(limit)
        while message["type"] == "http.request":
            try:
                buffer.add(message.get("body", b""))
            except Rejected:
                self.to_drain = DRAIN_BEYOND_LIMIT if message.get("more_body") else 0
                raise
            if not message.get("more_body"):
                return buffer.finish(self.length)
            message = await self._receive()
        raise cut_short()

    async def drain(self) -> None:
        with suppress(Exception):
            async with asyncio.timeout(DRAIN_SECONDS):
                while self.to_drain >= 0 and (message := await self._receive()).get("more_body"):
                    self.to_drain -= len(message.get("body", b"")) or 1

    def forward(self, path: str, body: bytes, events: list[Event]) -> Promise[Reply]:
        """The view has a task of its own, so that its reply can go out before its background tasks end."""
        response: Promise[Reply] = Promise()
        unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]
        start: Message = {}
        chunks: list[bytes] = []

        async def receive() -> Message:
            return unread.pop() if unread else await self._receive()

        async def collect(message: Message) -> None:
            if message["type"] == "http.response.start":
                start.update(message)
            elif message["type"] == "http.response.body":
                chunks.append(message.get("body", b""))
                if not message.get("more_body"):
                    headers = [
                        (name.decode("latin-1"), value.decode("latin-1")) for name, value in start.get("headers", ())
                    ]
                    response.keep(Reply(start["status"], b"".join(chunks), headers=headers))

        async def run() -> None:
            try:
                await self._app(scope, receive, collect)
            except Exception as error:
                if response.done:
                    raise
                response.fail(error)
            finally:
                if not response.done:
                    response.fail(RuntimeError("the view ended without a response"))

        framing = (b"content-length", b"transfer-encoding")
        headers = [(name, value) for name, value in self.native["headers"] if name.lower() not in framing]
        headers.append((b"content-length", b"%d" % len(body)))
        scope = {**self.native, "headers": headers, "extensions": {}, VERIFIED: events}
        if scope["path"] not in (path, self.root + path):
            scope["path"] = self.root + path if scope["path"].startswith(f"{self.root}/") else path
            scope["raw_path"] = quote(scope["path"]).encode()
        self.view = asyncio.create_task(run())
        return response
