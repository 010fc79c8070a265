"""Open connections to subscribers, and the pool in which they wait between requests."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, cast

from webhook_guard.sending.http.responses import ResponseReader

# With the default 256 deliveries in flight, these leave over a third of the usual 1,024 open files to the app.
MAX_IDLE, MAX_LINGERING = 256, 64
_IDLE_SECONDS = 15
# How long a post waits for the rest of a response once its status has come.
_MOMENT = 0.5
# How long anything waits for a connection that lingers.
_LAST_CHANCE = 2
# There is room for an echo of the largest message.
_MAX_RESPONSE = 2 * 1024 * 1024
_TLS_RECORD = 16 * 1024


class Origin(NamedTuple):
    """Where a request goes. Requests with equal origins can share a connection."""

    is_tls: bool
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Connection(asyncio.Protocol):
    """Carries one request at a time. It does its own TLS, since the loop's drops an answer that precedes a reset.

    is_open: turns false as soon as either side ends it.
    """

    _tcp: asyncio.Transport

    def __init__(self) -> None:
        self.is_open = True
        self._loop = asyncio.get_running_loop()
        self._reader: ResponseReader | None = None
        self._news: asyncio.Future[None] | None = None
        self._tls: ssl.SSLObject | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._is_shaking_hands = self._is_sending = False
        self._tickets_due = 0.0
        self._spare: socket.socket | None = None

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        """Encrypt the connection, and check that the certificate is for `host`."""
        tls = self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host.rstrip("."))
        started, self._is_shaking_hands = self._loop.time(), True
        while self._is_shaking_hands:
            try:
                tls.do_handshake()
                self._is_shaking_hands = False
            except ssl.SSLWantReadError:
                if not self.is_open:
                    raise ConnectionResetError from None
                self._send(self._outgoing.read())
                self._news = self._loop.create_future()
                await self._news
        if tls.version() == "TLSv1.3":  # They take two round trips, and an acknowledgement may be put off for 40 ms.
            self._tickets_due = self._loop.time() + min(0.05 + 2 * (self._loop.time() - started), _MOMENT)
        self.data_received(b"")

    async def exchange(self, request: bytes, reader: ResponseReader, deadline: float) -> None:
        """Send a request and feed `reader` until it is done, the connection ends or the loop's time is `deadline`.

        The connection stays open only if it can carry another request, or if a 2xx has not ended and it is to `linger`.
        """
        self._reader, stays_open = reader, False
        try:
            if len(request) > _TLS_RECORD and self._loop.time() < self._tickets_due:
                await self._acknowledge_tickets(deadline)
            self._write(request)
            await self._wait(lambda: self.is_open and not reader.status and not reader.is_done, deadline)
            await self._wait(lambda: self.is_open and not reader.is_done, min(deadline, self._loop.time() + _MOMENT))
            # A subscriber may accept a message before reading it, and hanging up would cut it short.
            is_accepted = 200 <= reader.status < 300
            if is_accepted:
                await self._wait(lambda: self._is_sending, deadline)
            if reader.is_reusable:
                self._reader = None
            stays_open = reader.is_reusable or (is_accepted and not reader.has_ended)
        finally:
            if not stays_open or not self.is_open or self._is_sending:
                self.close()

    async def linger(self, deadline: float) -> None:
        """Hang up once the response ends. Until then the subscriber may be reading the message."""
        try:
            await self._wait(lambda: self.is_open and not (self._reader and self._reader.has_ended), deadline)
        finally:
            self.close()

    def close(self) -> None:
        """Hang up at once. An orderly TLS shutdown would let the other side keep our descriptor open."""
        self.is_open, self._reader = False, None
        self._tcp.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._tcp = cast(asyncio.Transport, transport)
        self._tcp.set_write_buffer_limits(0)

    def data_received(self, data: bytes) -> None:
        if self._tls is None:
            self._feed(data)
        else:
            self._incoming.write(data)
            if not self._is_shaking_hands:
                self._decrypt(self._tls)
        self._wake()

    def eof_received(self) -> bool:
        self.is_open = False
        if self._reader:
            self._reader.feed_eof()
        self._wake()
        return self._is_sending  # The other side may still be reading.

    def pause_writing(self) -> None:
        """Keep a second descriptor to read the answer from, since the loop closes the socket if a write fails."""
        self._is_sending = True
        with suppress(OSError):
            self._spare = self._tcp.get_extra_info("socket").dup()

    def resume_writing(self) -> None:
        if self._spare:
            self._spare.close()
        self._is_sending, self._spare = False, None
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        if self._spare and self._reader:
            with suppress(OSError):
                self.data_received(self._spare.recv(4 * _TLS_RECORD))
        self.resume_writing()

    async def _acknowledge_tickets(self, deadline: float) -> None:
        """Let the session tickets that follow the handshake arrive before a large request leaves.

        Under Nagle's algorithm a server's answer waits until they are acknowledged. If it then closes with some of the
        request unread, its kernel throws that answer away.
        """
        if hasattr(socket, "TCP_QUICKACK") and not self._tcp.is_closing():
            self._tcp.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        await self._wait(lambda: self.is_open, min(deadline, self._tickets_due))

    def _write(self, request: bytes) -> None:
        if self.is_open and self._tls:
            try:
                self._tls.write(request)
            except ssl.SSLError:
                self.close()
        if self.is_open:
            self._send(self._outgoing.read() if self._tls else request)

    def _send(self, data: bytes) -> None:
        if data and not self._tcp.is_closing():
            self._tcp.write(data)

    def _decrypt(self, tls: ssl.SSLObject) -> None:
        try:
            while data := tls.read(_TLS_RECORD):
                self._feed(data)
            self.eof_received()
        except ssl.SSLWantReadError:
            self._send(self._outgoing.read())
        except ssl.SSLError:
            self.close()

    def _feed(self, data: bytes) -> None:
        # Bytes that nobody asked for must not be taken for the answer to the next request.
        if self._reader is None or self._reader.received > _MAX_RESPONSE:
            self.close()
        elif data:
            self._reader.feed(data)

    async def _wait(self, is_waiting: Callable[[], bool], until: float) -> None:
        while is_waiting() and self._loop.time() < until:
            self._news = self._loop.create_future()
            timer = self._loop.call_at(until, self._wake)
            try:
                await self._news
            finally:
                timer.cancel()

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)


class ConnectionPool:
    """The connections that no post is using. Idle ones are closed when they are too old or too many."""

    def __init__(self) -> None:
        self._by_origin: dict[Origin, list[Connection]] = {}
        self._by_age: dict[Connection, tuple[Origin, float]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._distrusted: set[Origin] = set()
        self._lingering: dict[asyncio.Task[None], Connection] = {}

    def take(self, origin: Origin) -> Connection | None:
        """Return the open connection to `origin` that was used last, if there is one."""
        is_trusted = origin not in self._distrusted
        self._distrusted.discard(origin)
        while origin in self._by_origin:
            connection = self._remove(self._by_origin[origin][-1])
            if connection.is_open and is_trusted:
                return connection
            connection.close()
        return None

    def distrust(self, origin: Origin) -> None:
        """Make the next request to `origin` close its idle connections, and not use one."""
        self._distrusted.add(origin)

    def put(self, origin: Origin, connection: Connection) -> None:
        """Keep a connection for the next request to `origin`."""
        loop = asyncio.get_running_loop()
        self._by_origin.setdefault(origin, []).append(connection)
        self._by_age[connection] = origin, loop.time() + _IDLE_SECONDS
        if len(self._by_age) > MAX_IDLE:
            self._remove(next(iter(self._by_age))).close()
        self._timer = self._timer or loop.call_later(1, self._expire)

    async def linger(self, connection: Connection, deadline: float) -> None:
        """Let a connection linger in the background. If too many do, its post waits for it, though not for long."""
        if len(self._lingering) >= MAX_LINGERING:
            return await connection.linger(min(deadline, asyncio.get_running_loop().time() + _LAST_CHANCE))
        task = asyncio.create_task(connection.linger(deadline))
        self._lingering[task] = connection
        task.add_done_callback(self._lingering.pop)

    async def close(self) -> None:
        """Close every connection, after a short wait for those that linger."""
        self.clear()
        try:
            if self._lingering:
                await asyncio.wait(self._lingering, timeout=_LAST_CHANCE)
        finally:
            for task, connection in self._lingering.items():
                task.cancel()
                connection.close()

    def clear(self) -> None:
        """Close every idle connection."""
        for connection in list(self._by_age):
            self._remove(connection).close()
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _expire(self) -> None:
        loop = asyncio.get_running_loop()
        for connection, (_, expiry) in list(self._by_age.items()):
            if expiry <= loop.time():
                self._remove(connection).close()
        self._timer = loop.call_later(1, self._expire) if self._by_age else None

    def _remove(self, connection: Connection) -> Connection:
        origin, _ = self._by_age.pop(connection)
        self._by_origin[origin].remove(connection)
        if not self._by_origin[origin]:
            del self._by_origin[origin]
        return connection
