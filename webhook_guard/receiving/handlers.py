"""A registered handler: what it matches, and how it is called."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from webhook_guard.concurrency import is_async
from webhook_guard.errors import ConfigError, Duration, require_extra, seconds
from webhook_guard.events import Event
from webhook_guard.jobs.hooks import check_callable
from webhook_guard.jobs.outcomes import FatalError
from webhook_guard.jobs.patterns import check_patterns, matches
from webhook_guard.jobs.retry import RetryPolicy, check_policy


@dataclass(frozen=True, slots=True)
class Handler:
    function: Callable[[Event], Any]
    name: str
    patterns: tuple[str, ...]
    background: bool | None
    retry: RetryPolicy | None
    timeout: float | None
    is_async: bool
    validate: Callable[[Any], Any] | None

    def matches(self, type: str, has_subtypes: bool) -> bool:
        return any(
            matches(pattern, type) or (has_subtypes and matches(f"{pattern}.*", type)) for pattern in self.patterns
        )


def declare(
    patterns: tuple[str, ...],
    background: bool | None,
    retry: RetryPolicy | None,
    timeout: Duration | None,
    name: str | None,
) -> Callable[[Callable[..., Any]], Handler]:
    """Check the decorator's arguments now, and its function when it comes."""
    patterns = check_patterns(patterns)
    limit = None if timeout is None else seconds(timeout, "timeout")
    if retry is not None:
        check_policy(retry)
    if name is not None and (not isinstance(name, str) or not name.strip() or name.startswith("(")):
        raise ConfigError(f"a handler's name must be text that does not start with a bracket, not {name!r}")

    def build(function: Callable[..., Any]) -> Handler:
        check_callable(function, "handler", "event")
        inner = function
        while isinstance(inner, partial):
            inner = inner.func
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise ConfigError("a handler cannot be a generator: calling it would run none of its body")
        own_name = name or getattr(inner, "__name__", type(inner).__name__)
        validate = _validator(function, inner)
        return Handler(function, own_name, patterns, background, retry, limit, is_async(function), validate)

    return build


def _validator(function: Callable[..., Any], inner: Callable[..., Any]) -> Callable[[Any], Any] | None:
    model = _payload_model(function, inner)
    if model in (Any, dict, dict[str, Any]):
        return None
    require_extra("pydantic", "pydantic", "Event[Model]")
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    try:
        adapter = TypeAdapter(model)
    except PydanticUserError as error:
        raise ConfigError(f"pydantic cannot validate {model!r}") from error

    def validate(payload: Any) -> Any:
        try:
            return adapter.validate_python(payload)
        except ValidationError as error:
            # Without the values, which pydantic's own message would copy into the log.
            faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:10]]
            raise FatalError(f"the payload is not a valid {error.title}: {'; '.join(faults)}") from None

    return validate


def _payload_model(function: Callable[..., Any], inner: Callable[..., Any]) -> Any:
    try:
        annotation = next(iter(inspect.signature(function).parameters.values())).annotation
    except (ValueError, StopIteration):
        return Any
    # Only this annotation is resolved: the others may name things imported just for type checking.
    holder = type("Holder", (), {"__annotations__": {"event": annotation}})
    source = inspect.unwrap(inner if inspect.isroutine(inner) else type(inner).__call__)
    try:
        annotation = typing.get_type_hints(holder, {"Event": Event, **getattr(source, "__globals__", {})}, {})["event"]
    except Exception as error:
        if "Event[" not in str(annotation):
            return Any
        raise ConfigError(
            f"cannot resolve {annotation}: define the model at module level, above the handler"
        ) from error
    return typing.get_args(annotation)[0] if typing.get_origin(annotation) is Event else Any
