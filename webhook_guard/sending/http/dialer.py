"""Opening a connection to a subscriber, directly or through a proxy, and saying whose fault a failure is."""

import asyncio
import errno
import os
import re
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from ipaddress import ip_address
from pathlib import Path
from typing import Any, TypeAlias

from aiohappyeyeballs import start_connection

from webhook_guard.concurrency import LoopRunner, ThreadPool
from webhook_guard.errors import JobError
from webhook_guard.log import printable
from webhook_guard.sending.http.addresses import AddressPolicy, Proxy
from webhook_guard.sending.http.connections import Connection, Origin
from webhook_guard.sending.http.errors import Blocked, LocalFault, OutOfResources
from webhook_guard.sending.http.responses import ResponseReader

# One item of what `socket.getaddrinfo` returns.
AddressInfo: TypeAlias = tuple[Any, Any, int, str, Any]

# A lookup blocks a thread and cannot be cancelled, so there are more threads than deliveries in flight. The loop's own
# executor has as few as five. Threads start only when they are needed.
_LOOKUPS = ThreadPool(1024, "lookup")
_REMEMBERED_SECONDS = 10
PROXY_REFUSALS = (403, 407)
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_NO_ROUTE = (errno.ENETUNREACH, errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
# Each address that is being tried holds a descriptor, and a customer's name can have any number of them.
_ADDRESSES_PER_FAMILY = 3


class Dialer:
    """Opens connections for one event loop. The arguments are those of `Client`."""

    def __init__(self, policy: AddressPolicy, timeout: float, tls: ssl.SSLContext | None, proxy: Proxy | None) -> None:
        self._policy = policy
        self._timeout = timeout
        self._tls = tls or _default_tls()
        self._proxy = proxy
        self._resolver = Resolver()

    async def dial(self, origin: Origin, deadline: float) -> Connection:
        """Return a connection that is ready for a request to `origin`, or raise `JobError` or `LocalFault`."""
        if self._proxy:
            async with self._step(LocalFault, "Cannot connect to the proxy", deadline):
                connection = await _connect(await self._resolver.resolve(self._proxy.host, self._proxy.port))
        else:
            async with self._step(JobError, f"Cannot look up {origin.host}", deadline):
                addresses = await self._resolver.resolve(origin.host, origin.port)
            async with self._step(JobError, f"Cannot connect to {origin}", deadline):
                connection = await _connect(self._allowed(addresses))
        try:
            if origin.is_tls:
                if self._proxy:
                    await self._tunnel(connection, self._proxy, origin, deadline)
                async with self._step(JobError, f"Cannot set up TLS with {origin}", deadline):
                    await self._start_tls(connection, origin)
        except BaseException:
            connection.close()
            raise
        return connection

    def close(self) -> None:
        """Stop waiting for name lookups."""
        self._resolver.close()

    def _allowed(self, addresses: list[AddressInfo]) -> list[AddressInfo]:
        """Return the addresses to dial. These very ones are used, so a name cannot move once it has been checked."""
        allowed = [info for info in addresses if self._policy.allows(info[4][0])]
        if addresses and not allowed:
            raise OSError("it has no public address")
        return allowed

    async def _tunnel(self, connection: Connection, proxy: Proxy, origin: Origin, deadline: float) -> None:
        reader = ResponseReader(is_tunnel=True)
        request = f"CONNECT {origin} HTTP/1.1\r\nHost: {origin}\r\n{proxy.header}\r\n"
        await connection.exchange(request.encode(), reader, deadline)
        if reader.status == 401 or wants_credentials(reader):
            raise refused_credentials(reader.status)
        if reader.status >= 300:
            raise not_relayed(origin, reader.status)
        # A proxy is silent for as long as the subscriber is.
        if not reader.received and asyncio.get_running_loop().time() >= deadline:
            raise JobError(f"Cannot connect to {origin}: no answer within {self._timeout:g} s")
        if not connection.is_open or not reader.is_reusable:
            raise LocalFault("the proxy hung up or did not answer in HTTP")

    async def _start_tls(self, connection: Connection, origin: Origin) -> None:
        try:
            await connection.start_tls(self._tls, origin.host)
        except ssl.SSLCertVerificationError:
            if _lacks_roots(self._tls):
                raise LocalFault(
                    "no root certificates are loaded: install ca-certificates, or give ssl_context= a cafile"
                ) from None
            raise

    @asynccontextmanager
    async def _step(self, fault: type[Exception], problem: str, deadline: float) -> AsyncIterator[None]:
        """Raise `fault` with `problem` and its cause if the block fails, unless we have run out of something."""
        try:
            async with asyncio.timeout_at(deadline) as timeout:
                yield
        except OSError as error:
            if error.errno in _EXHAUSTED and not isinstance(error, ssl.SSLError | socket.gaierror):
                raise OutOfResources(f"the sender cannot open a connection: {_describe(error)}") from None
            cause = f"no answer within {self._timeout:g} s" if timeout.expired() else _describe(error)
            raise fault(printable(f"{problem}: {cause}", 500)) from None
        except ValueError:
            raise fault(printable(f"{problem}: that is not a valid host name", 500)) from None


class Resolver:
    """Looks up names so that a slow one delays no other. Posts to one host share a lookup, and briefly its answer."""

    def __init__(self) -> None:
        self._lookups: dict[tuple[str, int], asyncio.Task[list[AddressInfo]]] = {}

    async def resolve(self, host: str, port: int) -> list[AddressInfo]:
        """Return a host's addresses, or raise `OSError`."""
        with suppress(ValueError):
            family = socket.AF_INET if ip_address(host).version == 4 else socket.AF_INET6
            return [(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (host, port))]
        if (lookup := self._lookups.get((host, port))) is None:
            lookup = self._lookups[host, port] = asyncio.create_task(_look_up(host, port))
            lookup.add_done_callback(partial(self._forget_later, (host, port)))
        return await asyncio.shield(lookup)

    def close(self) -> None:
        """Stop waiting for the lookups that are still running."""
        for lookup in self._lookups.values():
            lookup.cancel()

    def _forget_later(self, key: tuple[str, int], lookup: asyncio.Task[list[AddressInfo]]) -> None:
        if lookup.cancelled() or lookup.exception():
            del self._lookups[key]
        else:
            lookup.get_loop().call_later(_REMEMBERED_SECONDS, self._lookups.pop, key)


async def _look_up(host: str, port: int) -> list[AddressInfo]:
    try:
        answer = _LOOKUPS.submit(_getaddrinfo, host, port)
    except RuntimeError:
        raise MemoryError from None  # No thread could be started.
    return await LoopRunner.current().wait(answer)


def _getaddrinfo(host: str, port: int) -> list[AddressInfo]:
    try:
        return list(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except socket.gaierror as error:
        if error.errno == socket.EAI_MEMORY:
            raise MemoryError from None
        # With no descriptor left, a lookup may claim that the name is unknown. This raises the real error.
        socket.socket().close()
        raise


def wants_credentials(reader: ResponseReader) -> bool:
    """Say whether a proxy asks for credentials. Some answer 407 with no challenge to deny a host."""
    return reader.status == 407 and b"proxy-authenticate" in reader.headers


def refused_credentials(status: int) -> LocalFault:
    """Return the error for a proxy that answered `status` because it will not serve us."""
    return LocalFault(f"the proxy answered {status}: check the user name and password in proxy=")


def not_relayed(origin: Origin, status: int) -> JobError:
    """Return the error for a proxy that answered `status` in the subscriber's place."""
    if status in PROXY_REFUSALS:
        error: JobError = Blocked(f"Cannot connect to {origin}: sending to it is not allowed")
    else:
        error = JobError(f"Cannot connect to {origin}: it could not be reached")
    error.add_note(f"the proxy answered {status}")
    return error


async def _connect(addresses: list[AddressInfo]) -> Connection:
    tried: list[AddressInfo] = []
    for info in addresses:
        if sum(other[0] == info[0] for other in tried) < _ADDRESSES_PER_FAMILY:
            tried.append(info)
    if not tried:
        raise OSError("it has no address")
    try:
        connected = await start_connection(tried, happy_eyeballs_delay=0.25)
    except OSError as error:
        # Differing failures come as one text, which names the addresses. One that had a route says the most.
        codes = [int(code) for code in re.findall(r"\[Errno (\d+)]", str(error))] or [error.errno or errno.EIO]
        raise OSError(min(codes, key=_NO_ROUTE.__contains__), "") from None
    try:
        return (await asyncio.get_running_loop().create_connection(Connection, sock=connected))[1]
    except BaseException:
        connected.close()
        raise


def _describe(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"certificate verify failed: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        return (getattr(error, "reason", None) or "the handshake failed").lower().replace("_", " ")
    if isinstance(error, socket.gaierror):
        return error.strerror or "the lookup failed"
    return os.strerror(error.errno) if error.errno else str(error) or "the connection was closed"


def _lacks_roots(context: ssl.SSLContext) -> bool:
    """Say whether a context holds no certificate, and the system has no folder of them to load on demand."""
    with suppress(NotImplementedError):  # A context from truststore asks the operating system.
        paths = ssl.get_default_verify_paths()
        folders = os.environ.get(paths.openssl_capath_env, paths.openssl_capath).split(os.pathsep)
        has_more = any(any(Path(folder).glob("????????.0")) for folder in folders)
        return not context.cert_store_stats()["x509"] and not has_more
    return False


@cache
def _default_tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context
