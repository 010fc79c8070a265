"""What the pipeline needs from a protocol, and the limits on a body that both protocols share."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping
from io import BytesIO
from typing import Any, Protocol

from webhook_guard.concurrency import PerProcess, Promise, Runner
from webhook_guard.errors import ConfigError, Rejected
from webhook_guard.events import EMPTY, Event
from webhook_guard.receiving import native
from webhook_guard.replies import Reply

# Where a forwarded request's events are kept in its scope or environ. No header can produce this key.
VERIFIED = "webhook_guard.events"

# A client that is still writing when we hang up sees a broken pipe and not our refusal. Up to the first figure goes
# in one write, which succeeds; more than the second past the limit is not worth reading.
_DRAIN_FROM = 8 * 1024
DRAIN_BEYOND_LIMIT = 8 * 1024 * 1024
DRAIN_SECONDS = 2.0

# Anyone can send a body, so those not yet verified have a budget. With what their buffers waste it comes to 256 MiB.
# Large ones cannot use the last of it, and so cannot keep ordinary events out.
SMALL_BODY = 64 * 1024
_BUDGET_FOR_LARGE, _BUDGET = 160 * 1024 * 1024, 192 * 1024 * 1024
_ORDINARY_BODY = 256 * 1024


class _Unverified:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.size = 0


_unverified = PerProcess(_Unverified)


class Exchange(ABC):
    """One request. `headers` has lower-case names; `root` is the prefix under which the app is mounted."""

    method: str
    headers: dict[str, str]
    query: str
    is_https: bool
    root: str
    native: Mapping[str, Any]  # The ASGI scope or the WSGI environ.
    state: Mapping[str, Any] = EMPTY
    app: Any = None  # The Starlette app, if there is one.
    length: int | None = None
    # How much of the body to read and throw away if the request is refused.
    to_drain = 0
    _reserved = 0

    def reserve(self, size: int, limit: int) -> None:
        """Note that `size` bytes of the body have come, or raise `Rejected` if they are too many to hold."""
        if size > limit:
            raise too_large(limit, self.length)
        unverified = _unverified()
        with unverified.lock:
            total = unverified.size + size - self._reserved
            # A body that is past the whole budget has an endpoint that allows it, and may come if it comes alone.
            if total > (_BUDGET if size <= _ORDINARY_BODY else max(_BUDGET_FOR_LARGE, size + _ORDINARY_BODY * 16)):
                raise Rejected("overloaded", "too many large bodies are waiting to be verified")
            unverified.size, self._reserved = total, size

    def release(self) -> None:
        """Stop counting the body, which has now been verified or refused."""
        if self._reserved:
            unverified = _unverified()
            with unverified.lock:
                unverified.size, self._reserved = unverified.size - self._reserved, 0

    def check_length(self, limit: int) -> None:
        """Read Content-Length, and raise `Rejected` if it is unreadable or past the limit."""
        declared = self.headers.get("content-length")
        if not declared:
            if "transfer-encoding" in self.headers and "expect" not in self.headers:
                self.to_drain = limit + DRAIN_BEYOND_LIMIT
            return
        if not declared.isascii() or not declared.isdigit():
            raise Rejected("incomplete_body", "Content-Length is not a number")
        self.length = length = int(declared) if len(declared) < 20 else 10**20
        if _DRAIN_FROM < length <= limit + DRAIN_BEYOND_LIMIT and "expect" not in self.headers:
            self.to_drain = length
        if length > limit:
            raise too_large(limit, length)

    @abstractmethod
    def read(self, limit: int, timeout: float) -> Awaitable[bytes]:
        """Return the whole body, or raise `Rejected`. Call `check_length` first."""

    @abstractmethod
    def forward(self, path: str, body: bytes, events: list[Event]) -> Promise[Reply]:
        """Start the app's own view. `path` is the endpoint's spelling, so the app's router will not redirect."""


class Site(Protocol):
    """What a path leads to: an endpoint's pipeline, the dashboard or the portal."""

    async def serve(self, exchange: Exchange, params: Mapping[str, str], runner: Runner) -> Reply:
        """Return the reply to a request whose path has these parameters."""


class BodyBuffer:
    """Collects the body of `exchange`. It holds no more than `limit`, however finely the body is cut."""

    def __init__(self, exchange: Exchange, limit: int) -> None:
        self.size = 0
        self._exchange = exchange
        self._limit = limit
        self._buffer = BytesIO()

    def add(self, chunk: bytes) -> None:
        """Add the next piece, or raise `Rejected`."""
        try:
            self._exchange.reserve(self.size + len(chunk), self._limit)
        except Rejected:
            self._buffer.close()
            raise
        if self.size:
            self._buffer.write(chunk)
        else:
            self._buffer = BytesIO(chunk)  # This does not copy it.
            self._buffer.seek(len(chunk))
        self.size += len(chunk)

    def finish(self) -> bytes:
        """Return the body, or raise `Rejected` if it is shorter than was declared."""
        with self._buffer:
            if self.size < (self._exchange.length or 0):
                raise cut_short()
            return self._buffer.getvalue()


def too_large(limit: int, declared: int | None = None) -> Rejected:
    """Return the refusal of a body that is past the limit."""
    return Rejected(
        "body_too_large", f"the body has {declared or f'more than {limit}'} bytes, and the limit is {limit} bytes"
    )


def cut_short() -> Rejected:
    """Return the refusal of a body that ended early."""
    return Rejected("incomplete_body", "the connection ended before the body did")


def too_slow() -> Rejected:
    """Return the refusal of a body that took too long."""
    return Rejected("body_timeout", "the body did not arrive within body_timeout")


def verified_events(request: "native.Request") -> list[Event]:
    """Return a forwarded request's events that are still to do. Raise `Rejected` if the guard did not verify it."""
    for holder in (
        getattr(request, "scope", None),
        getattr(request, "environ", None),
        getattr(request, "META", None),
        request,
    ):
        if isinstance(holder, Mapping) and VERIFIED in holder:
            return list(holder[VERIFIED])
    raise Rejected(
        "missing_signature", "the guard did not verify this request; is its path an endpoint with forward=True?"
    )


def verified_event(request: "native.Request") -> Event:
    """Return a forwarded request's event. Raise `Rejected` if the guard did not verify it. It suits `Depends`."""
    events = verified_events(request)
    if len(events) > 1:
        raise ConfigError(f"this request holds {len(events)} events; read them with verified_events()")
    return events[0]
