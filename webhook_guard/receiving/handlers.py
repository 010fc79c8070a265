"""Handlers, and the things that they are registered on."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, Self, TypedDict, TypeVar, Unpack, overload
from weakref import WeakSet

from webhook_guard.concurrency import is_async
from webhook_guard.errors import ConfigError, Duration, seconds
from webhook_guard.events import Event, check_patterns
from webhook_guard.jobs.retry import RetryPolicy, check_policy
from webhook_guard.receiving.ordering import KeySource, Limit, Ordering
from webhook_guard.receiving.parameters import Parameters, read_parameters, unwrapped

HandlerFunction = TypeVar("HandlerFunction", bound=Callable[Concatenate[Event[Any], ...], Any])


@dataclass(frozen=True, slots=True, eq=False)
class Handler:
    """A function, with the settings that `on` was given for it. A task is one that has no patterns."""

    function: Callable[..., Any]
    name: str
    patterns: tuple[str, ...]
    background: bool | None
    retry: RetryPolicy | None
    timeout: float | None
    ordering: Ordering | None
    parameters: Parameters | None
    is_async: bool

    def too_slow(self) -> Exception:
        """Return the error of an attempt that has run past its timeout."""
        return TimeoutError(f"{self.name} ran past its timeout of {self.timeout:g} s")


class TaskSettings(TypedDict, total=False):
    """The keywords of `task`."""

    retry: RetryPolicy | None
    timeout: Duration | None
    name: str | None
    serial: KeySource | bool
    latest: KeySource | bool
    version: KeySource | None
    debounce: Duration | None
    limit: Limit | None


class Registrar(ABC):
    """Something that handlers are registered on: a guard, an endpoint or a router."""

    _prefix = ""
    _routers: "tuple[Router, ...]" = ()  # Those included. They hold this object only weakly, so a guard can be dropped.

    def on(
        self,
        *patterns: str,
        background: bool | None = None,
        retry: RetryPolicy | None = None,
        timeout: Duration | None = 300,
        name: str | None = None,
        serial: KeySource | bool = False,
        latest: KeySource | bool = False,
        version: KeySource | None = None,
        debounce: Duration | None = None,
        limit: Limit | None = None,
    ) -> Callable[[HandlerFunction], HandlerFunction]:
        """Run the decorated function for each event whose type matches a pattern: exact, or with `*` wildcards.

        background: whether the vendor is answered first, and the worker runs the handler. By default the endpoint says.
        retry: when a failed job runs again. By default the guard says.
        timeout: cancels an `async def` handler. A `def` handler cannot be cancelled, so it is only reported.
        name: what stored jobs and receipts call the handler. By default it is the function's, after its router's.
        serial: jobs with an equal key run one at a time, in order of arrival. A key is a dotted JSON path, a `Header`,
            a function of the event, or True for the object that the event is about.
        latest: as `serial`, and a job is skipped once this handler has a newer event with that key.
        version: with `latest`, where to find the number or time that says which is newer. By default the preset says.
        debounce: with `latest`, wait for this much quiet, but never for more than ten times as long.
        limit: how many attempts may run at once, or start in a period.
        """
        ordering = Ordering.of(serial, latest, version, debounce, limit)
        return self._registering(check_patterns(patterns), background, retry, timeout, name, ordering)

    @overload
    def task(self, function: HandlerFunction, /) -> HandlerFunction: ...
    @overload
    def task(self, /, **settings: Unpack[TaskSettings]) -> Callable[[HandlerFunction], HandlerFunction]: ...
    def task(
        self,
        function: Any = None,
        /,
        *,
        retry: RetryPolicy | None = None,
        timeout: Duration | None = 300,
        name: str | None = None,
        serial: KeySource | bool = False,
        latest: KeySource | bool = False,
        version: KeySource | None = None,
        debounce: Duration | None = None,
        limit: Limit | None = None,
    ) -> Any:
        """Make the decorated function a task: a background handler that runs only where `event.defer` asks for it.

        The keywords are those of `on`.
        """
        register = self._registering(
            (), True, retry, timeout, name, Ordering.of(serial, latest, version, debounce, limit)
        )
        return register if function is None else register(function)

    def include(self, router: "Router") -> Self:
        """Add a router's handlers, and any that it is given later. Return this object."""
        if not isinstance(router, Router):
            raise ConfigError(f"include takes a webhook_guard.Router, not {router!r}")
        if router._holds(self):
            raise ConfigError("a router cannot include itself, directly or through another")
        for handler in router._handlers:
            self._add(handler)
        router._includers.add(self)
        self._routers = (*self._routers, router)
        return self

    def _registering(
        self,
        patterns: tuple[str, ...],
        background: bool | None,
        retry: RetryPolicy | None,
        timeout: Duration | None,
        name: str | None,
        ordering: Ordering | None,
    ) -> Callable[[HandlerFunction], HandlerFunction]:
        time_limit = None if timeout is None else seconds(timeout, "timeout")
        if ordering and background is False:
            raise ConfigError("serial, latest and limit run in the background, so they cannot have background=False")
        if retry is not None:
            check_policy(retry)
        if name is not None:
            _check_name(name, "the handler")

        def register(function: HandlerFunction) -> HandlerFunction:
            if not callable(function):
                raise ConfigError(f"the handler must be a function, not {function!r}")
            inner = unwrapped(function)
            if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
                raise ConfigError("a handler cannot be a generator: calling it would run none of its body")
            own_name = name or self._prefix + getattr(inner, "__name__", type(inner).__name__)
            settings = (True if ordering else background, retry, time_limit, ordering)
            parameters = read_parameters(function, own_name)
            self._add(Handler(function, own_name, patterns, *settings, parameters, is_async(function)))
            return function

        return register

    def _holds(self, other: "Registrar") -> bool:
        return other is self or any(router._holds(other) for router in self._routers)

    @abstractmethod
    def _add(self, handler: Handler) -> None:
        """Register a handler, or raise `ConfigError`."""


class Router(Registrar):
    """A group of handlers that needs no guard and no secret, so any module can make one when it is imported.

    name: goes before the stored name of each handler, as in `billing.fulfil`, so two modules may use one name.
    """

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self._prefix = "" if name is None else f"{_check_name(name, 'the router')}."
        self._handlers: list[Handler] = []
        self._includers: WeakSet[Registrar] = WeakSet()

    def _add(self, handler: Handler) -> None:
        check_unique(handler, self._handlers)
        for includer in list(self._includers):
            includer._add(handler)
        self._handlers.append(handler)


def check_unique(handler: Handler, others: Sequence[Handler]) -> None:
    """Raise `ConfigError` if another function has this handler's name, or the name is a task's as well."""
    namesakes = [other for other in others if other.name == handler.name]
    if any(other.function != handler.function for other in namesakes):
        raise ConfigError(f"there is already a handler named {handler.name}; rename one, or pass name=")
    if any(bool(other.patterns) != bool(handler.patterns) for other in namesakes):
        raise ConfigError(f"{handler.name} is both a handler and a task; give one of them another name=")


def _check_name(name: str, whose: str) -> str:
    if not isinstance(name, str) or not name.strip() or name.startswith("("):
        raise ConfigError(f"{whose}'s name must be text that does not start with a bracket, not {name!r}")
    return name
