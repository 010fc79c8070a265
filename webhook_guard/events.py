"""What a handler is given, and the patterns that choose events by their type."""

import re
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from copy import deepcopy
from datetime import UTC, date, datetime
from enum import Enum
from functools import lru_cache, partial
from hashlib import sha256
from numbers import Number
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, Protocol, TypeAlias
from uuid import UUID

from msgspec import Struct
from msgspec.structs import astuple, replace

from webhook_guard import receipts
from webhook_guard.errors import ConfigError, Duration, FatalError, seconds
from webhook_guard.steps import Steps

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Payload = TypeVar("Payload", default=Any)
else:
    from typing import TypeVar

    Payload = TypeVar("Payload")

P = ParamSpec("P")

EMPTY: Mapping[str, Any] = MappingProxyType({})
# CGI-style servers mix the process's environment into the request's, where $HTTP_PROXY looks like a header.
_CREDENTIAL = re.compile(
    "auth|cookie|signature|hmac|token|secret|passw|credential|jwt|assertion|oidc|api-?key|-sig$|^proxy$"
)
_PLAIN_KEYS = ("idempotency-key", "event-key")
# The text of another object may be its address in memory, which a later event's key can have too.
_KEY_PARTS = (str, int, bytes, Number, UUID, date, Enum)


def _is_credential(name: str) -> bool:
    name = name.replace("_", "-")
    return _CREDENTIAL.search(name) is not None or (name.endswith("-key") and not name.endswith(_PLAIN_KEYS))


@lru_cache(maxsize=64)
def _credentials(names: tuple[str, ...], hidden: tuple[str, ...]) -> list[str]:
    """A vendor sends the same names every time."""
    return [name for name in names if name in hidden or _is_credential(name)]


def dig(document: Any, path: str) -> Any:
    """Return the value at a dotted path, or None. The empty path is the document itself."""
    for step in path.split(".") if path else ():
        if isinstance(document, dict):
            document = document.get(step)
        elif isinstance(document, list) and step.isdecimal() and int(step) < len(document):
            document = document[int(step)]
        else:
            return None
    return document


def key_text(key: Any) -> str | None:
    """Return a user's key, which is one value or a tuple of them, as text. Return None if it is missing or blank."""
    parts = tuple(key) if isinstance(key, tuple | list) else (key,)
    # A part that is missing would make different events equal.
    if None in parts or all(isinstance(part, str | bytes) and not part.strip() for part in parts):
        return None
    for part in parts:
        if not isinstance(part, _KEY_PARTS):
            raise ConfigError(f"a {type(part).__name__} is no key")
    return ascii(parts) if isinstance(key, tuple | list) else None if isinstance(key, bool) else str(key)


EventSource: TypeAlias = Literal["request", "ingest", "catch-up"]


class Headers(Mapping[str, str]):
    """A request's headers, by name in any case, without credentials, cookies and signatures."""

    __slots__ = ("_all", "_hidden")

    def __init__(self, lower_cased: Mapping[str, str], hidden: tuple[str, ...] = ()) -> None:
        self._all = lower_cased
        self._hidden = hidden

    def as_dict(self) -> dict[str, str]:
        """Return the headers that may be seen, with lower-case names."""
        kept = dict(self._all)
        for name in _credentials(tuple(kept), self._hidden):
            del kept[name]
        return kept

    def __getitem__(self, name: str) -> str:
        name = name.lower()
        if name in self._hidden or _is_credential(name):
            raise KeyError(name)
        return self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.as_dict())

    def __len__(self) -> int:
        return len(self.as_dict())

    def __repr__(self) -> str:
        return f"Headers({self.as_dict()})"


class RunningAttempt(Protocol):
    """What an event has of its attempt while its handler runs."""

    def steps(self) -> Steps:
        """Return the attempt's steps."""

    def defer(self, task: Callable[..., Any], after: float) -> None:
        """Have a task queued if the attempt succeeds."""


class Event(Struct, Generic[Payload]):
    """One authentic event. Annotate a handler's argument as `Event[Model]` to have `payload` validated.

    id, type: the vendor's, or None and "" where it gives none.
    payload: the parsed JSON or form, or one item of a batch. It is None for other content.
    body, headers: the request's raw bytes, and its headers without credentials, cookies and signatures.
    provider, endpoint, params: the provider's name, the endpoint's name, and the path parameters.
    key_index: which key of a rotation list verified the request.
    attempt: which attempt this is, from 1.
    state: the ASGI lifespan state, or what `worker_setup` yielded. A pickled event leaves it behind.
    source: how it came: "request", "ingest" or "catch-up".
    """

    id: str | None
    type: str
    payload: Payload
    body: bytes = b""
    headers: Mapping[str, str] = EMPTY
    provider: str = ""
    endpoint: str = ""
    params: Mapping[str, str] = EMPTY
    _received: float = 0.0
    key_index: int = 0
    _data_paths: tuple[str, ...] = ()
    attempt: int = 1
    state: Mapping[str, Any] = EMPTY
    source: EventSource = "request"
    _key: str = ""  # Its key in the store.
    _handler: str = ""
    _schema: str | None = None  # The PostgreSQL schema that receipts go in.
    _unvalidated: Any = None  # The payload as it was parsed, once a model has taken its place.
    _receipts: frozenset[str] | None = None  # During an attempt, those that it has asked for.
    _fault: Exception | None = None  # What ends the job, even if its handler catches it.
    _attempt: RunningAttempt | None = None

    @property
    def handler(self) -> str:
        """The stored name of the handler that this event was given to."""
        return self._handler

    @property
    def data(self) -> Any:
        """The business object that the event is about, or the whole payload where the vendor has no envelope."""
        payload = self.payload if self._unvalidated is None else self._unvalidated
        for path in self._data_paths:
            if (value := dig(payload, path)) is not None:
                return value
        return payload

    @property
    def received_at(self) -> datetime:
        """When the event first arrived, in UTC."""
        return datetime.fromtimestamp(self._received, UTC)

    @property
    def idempotency_key(self) -> str:
        """Text that is the same for every attempt of this handler at this event, and different for any other."""
        if not self._key and self.id is None:
            raise ConfigError("this event has no id and did not come through a guard, so it has no idempotency key")
        identity = (self._key or (self.provider, self.id), self._handler)
        return sha256(ascii(identity).encode()).hexdigest()[:40]

    def once(self, connection: Any, key: Any = ...) -> bool:
        """Write a receipt in the transaction open on `connection`, and return False if one is already committed.

        key: takes the event's place, so that the effect happens once for an object, whichever events tell of it.
        """
        receipt = self._receipt(key)
        return self._checked(receipt, receipts.write(connection, receipt, self._schema))

    async def aonce(self, connection: Any, key: Any = ...) -> bool:
        """Do as `once`, on an async SQLAlchemy session or connection, or an async psycopg connection."""
        receipt = self._receipt(key)
        return self._checked(receipt, await receipts.awrite(connection, receipt, self._schema))

    def step(self, name: str, function: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """Call a function once for this job, and return its result, as plain JSON values, once that is on disk.

        In a retry or a replay, a step that has finished is not called again, and gives the result that it had.
        """
        return self._steps().run(name, partial(function, *args, **kwargs))

    def astep(
        self, name: str, function: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, Any]:
        """Do as `step` from async code, for a `def` or an `async def` function. Several may be gathered."""
        return self._steps().arun(name, partial(function, *args, **kwargs))

    def defer(self, task: Callable[..., Any], after: Duration = 0) -> None:
        """Queue a task for this event, if and only if this attempt succeeds. It runs once for an event."""
        if self._attempt is None:
            raise ConfigError("defer works only in a handler that a guard or the test kit is running")
        self._attempt.defer(task, seconds(after, "after", allow_zero=True))

    def _steps(self) -> Steps:
        if self._attempt is None and self._handler:
            raise ConfigError("a step works only while its handler runs, and not in a hook or a forwarded view")
        return self._attempt.steps() if self._attempt else Steps()

    def _receipt(self, key: Any) -> str:
        if key is ...:
            return self.idempotency_key
        if (text := key_text(key)) is None:
            raise ConfigError("once was given a key that is None or blank, or that holds None")
        identity = ("key", self.endpoint, sorted(self.params.items()), self._handler, text)
        return sha256(ascii(identity).encode()).hexdigest()[:40]

    def _checked(self, receipt: str, is_first: bool) -> bool:
        """One receipt cannot stand for two effects: the second would be skipped as if it had been done."""
        if self._receipts is None:
            return is_first
        if receipt in self._receipts and not is_first:
            self._fault = FatalError(
                "once was called twice with one key in this attempt, so the second effect would never happen. Give "
                'each its own, as in key=(event.idempotency_key, "fulfilled"); a constant would run once for all events'
            )
            raise self._fault
        self._receipts |= {receipt}
        return is_first

    def __reduce__(self) -> tuple[Any, ...]:
        headers, params = Headers(dict(self.headers)), dict(self.params)
        return Event, astuple(replace(self, headers=headers, params=params, state={}, _attempt=None))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Event[Payload]":
        # The state holds the app's pools and clients, which are shared and cannot be copied.
        return replace(self, payload=deepcopy(self.payload, memo), _unvalidated=deepcopy(self._unvalidated, memo))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """Let FastAPI inspect a dependency that asks for the event."""
        return {"type": "is-instance", "cls": cls}

    def __repr__(self) -> str:
        return f"Event(id={self.id!r}, type={self.type!r}, endpoint={self.endpoint!r}, attempt={self.attempt})"


def check_patterns(patterns: Iterable[str]) -> tuple[str, ...]:
    """Return the patterns without the space around them, or raise `ConfigError`."""
    checked = tuple(patterns)
    if not checked or not all(isinstance(pattern, str) for pattern in checked):
        raise ConfigError(f'expected event types as text, as in ("invoice.paid") or ("*"), not {checked!r}')
    return tuple(pattern.strip() for pattern in checked)


def matches_any(patterns: Iterable[str], type: str, has_subtypes: bool) -> bool:
    """Say whether a type matches one of the patterns. Where types have sub-types, a pattern covers those too."""
    return any(matches(pattern, type) or (has_subtypes and matches(f"{pattern}.*", type)) for pattern in patterns)


def matches(pattern: str, type: str) -> bool:
    """Say whether a type matches. This searches, since a long type could make a regular expression backtrack."""
    if "*" not in pattern:
        return pattern == type
    first, *middle, last = pattern.split("*")
    if not type.startswith(first):
        return False
    position = len(first)
    for part in middle:
        position = type.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return type.endswith(last) and len(type) - len(last) >= position
