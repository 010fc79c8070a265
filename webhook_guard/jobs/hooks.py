"""Users' callbacks, and the seam for metrics and traces."""

from collections.abc import Callable
from inspect import signature
from typing import Any, Protocol, TypeVar

from webhook_guard.concurrency import Runner
from webhook_guard.errors import ConfigError
from webhook_guard.log import logger

Function = TypeVar("Function", bound=Callable[..., Any])


class Observer(Protocol):
    def __call__(self, kind: str, queue: str, name: str) -> Callable[[str, BaseException | None], None]:
        """Told that a "request", "attempt" or "delivery" begins; returns what to call with its outcome and error.

        `queue` is the endpoint's name or the subscription's id. `name` is the provider's or the handler's.
        Both calls are made in one thread and context.
        """


class Hooks:
    def __init__(self, name: str, *arguments: str) -> None:
        self._name = name
        self._arguments = arguments
        self.functions: list[Callable[..., Any]] = []

    def add(self, function: Function) -> Function:
        check_callable(function, f"{self._name} hook", *self._arguments)
        self.functions.append(function)
        return function

    async def fire(self, runner: Runner, *values: Any) -> None:
        for function in self.functions:
            try:
                await runner.call(function, *values)
            except Exception:
                logger.exception("an %s hook raised", self._name)


def check_callable(function: Any, role: str, *arguments: str) -> None:
    if not callable(function):
        raise ConfigError(f"the {role} must be a function, not {function!r}")
    try:
        signature(function, follow_wrapped=False).bind(*arguments)
    except TypeError:
        raise ConfigError(f"the {role} must take ({', '.join(arguments)})") from None
    except ValueError:
        pass  # Some built-in functions have no signature to check.
