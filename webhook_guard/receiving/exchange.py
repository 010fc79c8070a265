"""What the pipeline needs from a protocol, and the limits on a body that both protocols share."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping
from io import BytesIO
from typing import Any, Protocol

from webhook_guard.concurrency import Promise, Runner
from webhook_guard.errors import ConfigError, Rejected
from webhook_guard.events import EMPTY, Event
from webhook_guard.replies import Reply

# Where a forwarded request's events are kept in its scope or environ. No header can produce this key.
VERIFIED = "webhook_guard.events"

# A client that is still writing when we hang up sees a broken pipe and not our refusal. Up to the first figure goes
# in one write, which succeeds; more than the second past the limit is not worth reading.
_DRAIN_FROM = 8 * 1024
DRAIN_BEYOND_LIMIT = 8 * 1024 * 1024
DRAIN_SECONDS = 2.0


class Exchange(ABC):
    """One request. `headers` has lower-case names; `root` is the prefix under which the app is mounted."""

    method: str
    headers: dict[str, str]
    query: str
    is_https: bool
    root: str
    native: Mapping[str, Any]  # The ASGI scope or the WSGI environ.
    state: Mapping[str, Any] = EMPTY
    length: int | None = None
    # How much of the body to read and throw away if the request is refused.
    to_drain = 0

    def check_length(self, limit: int) -> None:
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
            raise too_large(limit)

    @abstractmethod
    def read(self, limit: int, timeout: float) -> Awaitable[bytes]:
        """The whole body, or `Rejected`. Call `check_length` first."""

    @abstractmethod
    def forward(self, path: str, body: bytes, events: list[Event]) -> Promise[Reply]:
        """Start the app's own view. `path` is the endpoint's spelling, so the app's router will not redirect."""


class Site(Protocol):
    """What a path leads to: an endpoint's pipeline, or the dashboard."""

    async def serve(self, exchange: Exchange, params: Mapping[str, str], runner: Runner) -> Reply: ...


class BodyBuffer:
    """Holds no more than the limit, however finely the body is cut."""

    def __init__(self, limit: int) -> None:
        self.size = 0
        self._limit = limit
        self._buffer = BytesIO()

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self.size > self._limit:
            self._buffer.close()
            raise too_large(self._limit)
        self._buffer.write(chunk)

    def finish(self, declared: int | None) -> bytes:
        if declared is not None and self.size < declared:
            raise cut_short()
        return self._buffer.getvalue()


def too_large(limit: int) -> Rejected:
    return Rejected("body_too_large", f"the limit is {limit} bytes")


def cut_short() -> Rejected:
    return Rejected("incomplete_body", "the connection ended before the body did")


def too_slow() -> Rejected:
    return Rejected("body_timeout", "the body did not arrive within body_timeout")


def verified_events(request: Any) -> list[Event]:
    """In a `forward=True` view: the request's events that are still to do. Raises if the guard did not verify it."""
    for holder in (getattr(request, "scope", None), getattr(request, "environ", None), request):
        if isinstance(holder, Mapping) and VERIFIED in holder:
            return list(holder[VERIFIED])
    raise Rejected(
        "missing_signature", "the guard did not verify this request; is its path an endpoint with forward=True?"
    )


def verified_event(request: Any) -> Event:
    """In a `forward=True` view: the request's event. Raises if the guard did not verify it."""
    events = verified_events(request)
    if len(events) > 1:
        raise ConfigError(f"this request holds {len(events)} events; read them with verified_events()")
    return events[0]
