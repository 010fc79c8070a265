"""Posting one request to a subscriber, and saying what came of it."""

import asyncio
import re
import ssl
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from yarl import URL

from webhook_guard.errors import InvalidURL
from webhook_guard.sending.http.addresses import AddressPolicy, Proxy, check_proxy
from webhook_guard.sending.http.connections import ConnectionPool, Origin
from webhook_guard.sending.http.dialer import (
    PROXY_REFUSALS,
    Dialer,
    not_relayed,
    refused_credentials,
    wants_credentials,
)
from webhook_guard.sending.http.errors import LocalFault, OutOfResources, StaleConnection, Unanswered, for_operator
from webhook_guard.sending.http.redaction import MARK, Redactor, is_credential, secrets_of
from webhook_guard.sending.http.responses import ResponseReader

LONGEST_RETRY_AFTER = 6 * 3600.0
CUT = "…[cut]"
_START_LENGTH = 1024
_MAX_HEADERS, _NAME_LENGTH, _VALUE_LENGTH = 20, 64, 200
# These name the proxy, or say what it found out.
_PROXY_HEADERS = ("via", "proxy-", "x-cache", "x-squid-", "x-smokescreen-")
# With one of these, a proxy says that the answer is its own.
_PROXY_ERRORS = (b"x-squid-error", b"x-smokescreen-error")
_ADDRESS = re.compile(r"(?:\b\d{1,3}(?:\.\d{1,3}){3}|\bf[c-e][0-9a-f]{2}:[0-9a-f:]+|(?<![\w:])::1)\b", re.IGNORECASE)
_PUBLIC = AddressPolicy()


class Response(NamedTuple):
    """A subscriber's answer, with any echo of a secret redacted. Text that is cut short ends with `CUT`.

    start: the start of the body.
    retry_after: how many seconds the subscriber asked us to wait, or 0.
    headers: the first few, by lower-case name, and then `CUT` if there were more. A 2xx has none.
    may_be_blocked: whether this could be our proxy's refusal, and not the subscriber's.
    """

    status: int
    start: str
    retry_after: float
    headers: dict[str, str]
    may_be_blocked: bool


class _Target(NamedTuple):
    """Where a URL's requests go, their Host header, their first line, and any line for the proxy."""

    origin: Origin
    host: str
    opening: str
    credentials: str


class Client:
    """Posts to subscribers from one event loop. It follows no redirect and keeps no cookie.

    policy: which URLs and addresses may be posted to. The proxy's own address is exempt.
    timeout: the seconds that a post may take, from the name lookup to the status.
    tls: the context for HTTPS, or None for the system's trust store.
    proxy: the URL of an HTTP proxy. The proxy then looks names up, so only literal addresses are checked here.
    user_agent: the User-Agent header.
    """

    def __init__(
        self,
        policy: AddressPolicy,
        timeout: float,
        tls: ssl.SSLContext | None,
        proxy: str | None = None,
        user_agent: str = "webhook-guard",
    ) -> None:
        self.in_flight = 0
        self._policy = policy
        self._timeout = timeout
        proxy = check_proxy(proxy)
        self._proxy = Proxy.parse(proxy) if proxy else None
        self._user_agent = user_agent
        self._dialer = Dialer(policy, timeout, tls, self._proxy)
        self._pool = ConnectionPool()
        self._is_closed = False
        self._target = lru_cache(maxsize=4096)(self._new_target)

    async def close(self) -> None:
        """Close the connections. A post that is in flight closes its own when it ends."""
        self._is_closed = True
        if not self.in_flight:
            self._dialer.close()
        await self._pool.close()
        await asyncio.sleep(0)  # The loop closes the sockets on its next turn.

    def added_headers(self, url: str, headers: Iterable[str] = ()) -> dict[str, str]:
        """Return the fixed headers that `post` adds to those named in `headers`, without the proxy's credentials."""
        added = {"Host": self._target(url).host, "User-Agent": self._user_agent, "Accept-Encoding": "identity"}
        if "accept" not in map(str.lower, headers):
            added["Accept"] = "*/*"
        return added

    async def post(
        self, url: str, body: bytes, headers: Mapping[str, str], now: float, secrets: Iterable[str] = ()
    ) -> Response:
        """Post `body` once, and return the answer whatever its status.

        now: the time from which a date in Retry-After is counted.
        secrets: what to redact from the answer, besides the secrets of the request.

        Raise `JobError` if the subscriber gives no status, and `LocalFault` if the fault is on our side.
        """
        target = self._target(url)
        request = _request(target, {**self.added_headers(url, headers), **headers}, body)
        self.in_flight += 1
        try:
            reader = await self._send(target.origin, request)
        except (OutOfResources, MemoryError) as error:
            self._pool.clear()
            raise LocalFault(str(error) or "the sender is out of memory or threads") from None
        finally:
            self.in_flight -= 1
        if 200 <= reader.status < 300 and reader.has_ended and reader.body in (b"", b"ok", b"OK"):  # Nothing to hide.
            return Response(reader.status, reader.body.decode(), 0.0, {}, False)
        proxy = None if target.origin.is_tls else self._proxy
        if proxy and wants_credentials(reader):
            raise refused_credentials(reader.status)
        if proxy and _is_from_proxy(reader):  # Its page would name it, in ways that no redaction can foresee.
            raise not_relayed(target.origin, reader.status)
        return _response(reader, now, [*secrets_of(url, headers), *secrets], proxy)

    async def _send(self, origin: Origin, request: bytes) -> ResponseReader:
        loop = asyncio.get_running_loop()
        deadline, reader = loop.time() + self._timeout, ResponseReader()
        kept = self._pool.take(origin)
        connection = kept or await self._dialer.dial(origin, deadline)
        await connection.exchange(request, reader, deadline)
        if self._is_closed:
            connection.close()
        elif connection.is_open and reader.is_reusable:
            self._pool.put(origin, connection)
        elif connection.is_open:
            await self._pool.linger(connection, deadline)
        if reader.status:
            return reader
        if loop.time() >= deadline:
            raise Unanswered(f"no answer within {self._timeout:g} s")
        if reader.received:
            raise Unanswered("the answer has no valid HTTP status line")
        if kept:
            self._pool.distrust(origin)
            raise StaleConnection("a kept connection was closed with no answer")
        raise Unanswered("the connection was closed with no answer")

    def _new_target(self, url: str) -> _Target:
        try:
            parsed = URL(self._policy.check_url(url), encoded=True)
        except InvalidURL as error:  # It passed when it was subscribed, so it is our rules that have changed.
            raise LocalFault(for_operator(error), str(error)) from None
        origin = Origin(parsed.scheme == "https", parsed.raw_host or "", parsed.port or 0)
        host, path, credentials = parsed.host_port_subcomponent or "", parsed.raw_path_qs, ""
        if self._proxy and not origin.is_tls:
            path, credentials = f"http://{host}{path}", self._proxy.header
        return _Target(origin, host, f"POST {path} HTTP/1.1\r\n", credentials)


def _request(target: _Target, headers: Mapping[str, str], body: bytes) -> bytes:
    if not "".join([*headers, *headers.values()]).isprintable():
        raise LocalFault("a header holds a line break or another control character")
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    return f"{target.opening}{lines}{target.credentials}Content-Length: {len(body)}\r\n\r\n".encode() + body


def _is_from_proxy(reader: ResponseReader) -> bool:
    return reader.status == 407 or (reader.status >= 400 and any(name in reader.headers for name in _PROXY_ERRORS))


def _response(reader: ResponseReader, now: float, secrets: list[str], proxy: Proxy | None) -> Response:
    """Return what may be kept of an answer. `proxy` is one that saw the request, and so may be what has answered."""
    if proxy:
        secrets = [*secrets, *proxy.secrets, proxy.host]
    redactor = Redactor(secrets)

    def shown(text: str, is_cut: bool, length: int) -> str:
        seen = text[: 2 * length]
        is_cut |= len(text) > len(seen)
        text = redactor.clean(_ADDRESS.sub(_if_public, seen) if proxy else seen, is_cut)
        if (last := text.rfind(MARK, 0, length + len(MARK) - 1)) >= 0:  # Half a mark would read as their text.
            length = max(length, last + len(MARK))
        return text[:length] + CUT if is_cut or len(text) > length else text

    start = shown(*reader.text(), _START_LENGTH) if reader.body else ""
    if 200 <= reader.status < 300:
        return Response(reader.status, start, 0.0, {}, False)
    headers = {}
    for raw_name, value in islice(reader.headers.items(), _MAX_HEADERS):
        name = raw_name.decode(errors="replace")
        if not (proxy and name.startswith(_PROXY_HEADERS)):
            is_secret = is_credential(name) and not name.startswith(("www-authenticate", "access-control-"))
            text = MARK if is_secret else shown(value.decode(errors="replace"), False, _VALUE_LENGTH)
            headers[shown(name, False, _NAME_LENGTH)] = text
    if len(reader.headers) > _MAX_HEADERS:
        headers[CUT] = f"{len(reader.headers) - _MAX_HEADERS} more"
    wait = _retry_after(reader.headers.get(b"retry-after", b""), now)
    return Response(reader.status, start, wait, headers, bool(proxy) and reader.status in PROXY_REFUSALS)


def _if_public(address: re.Match[str]) -> str:
    """Hide a private address, since a proxy's own error page may say which of ours a name led to."""
    with suppress(ValueError):
        if not _PUBLIC.allows(address[0]):
            return MARK
    return address[0]


def _retry_after(header: bytes, now: float) -> float:
    try:
        if (first := header.partition(b",")[0]).isdigit():
            return min(float(first), LONGEST_RETRY_AFTER)
        date = parsedate_to_datetime(header.decode())
        return min(max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now, 0), LONGEST_RETRY_AFTER)
    except (ValueError, OverflowError):
        return 0.0
