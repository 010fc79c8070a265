"""What a handler's signature asks for: the event, models of its data, and FastAPI's dependencies.

A model is pydantic's, a dataclass, a `TypedDict` or a class of Stripe's SDK.
"""

import ast
import inspect
import re
import sys
import typing
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, is_dataclass
from functools import partial
from inspect import Parameter
from types import UnionType
from typing import Annotated, Any, Protocol

import msgspec

from webhook_guard.errors import ConfigError, FatalError
from webhook_guard.events import Event
from webhook_guard.hooks import accepts, signature_of

_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
# What msgspec quotes of the data, up to the place of the fault.
_QUOTED = re.compile(r"^(Invalid (?:enum )?value) .*?(?=( - at `[^`]*`)?\Z)", re.S)


class Dependencies(Protocol):
    """The parameters of one handler that FastAPI fills."""

    lifespan: list[Any]  # A `Depends` for each of them that the app must solve when it starts.

    def __call__(self, event: Event, app: Any, arguments: dict[str, Any]) -> AbstractAsyncContextManager[None]:
        """Return a context that adds their values to `arguments`, and cleans up after them."""


@dataclass(frozen=True, slots=True)
class Parameters:
    """How to fill a handler's parameters.

    payload: validates the payload, if the first is annotated as `Event[Model]`.
    models: for each that is annotated with a model, what validates `event.data`.
    """

    payload: Callable[[Any], Any] | None
    models: Mapping[str, Callable[[Any], Any]]
    dependencies: Dependencies | None

    def validate(self, event: Event) -> dict[str, Any]:
        """Validate the event's payload in place, and return the arguments that are models."""
        arguments = {name: validate(event.data) for name, validate in self.models.items()}
        if self.payload:
            event._unvalidated, event.payload = event.payload, self.payload(event.payload)
        return arguments


def unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function inside any partials."""
    while isinstance(function, partial):
        function = function.func
    return function


def read_parameters(function: Callable[..., Any], name: str) -> Parameters | None:
    """Return how to fill a handler's parameters, or None if it takes just the event as it is."""
    try:
        parameters = [_resolved(each, function) for each in signature_of(function).parameters.values()]
    except ValueError:  # Some built-in functions have no signature.
        return None
    first, others = parameters[0].annotation if parameters else None, [p for p in parameters[1:] if p.kind in _BY_NAME]
    if parameters and _is_misplaced(parameters[0], function):
        raise ConfigError(f"the handler {name} must take the event first, and then its model")
    if parameters and _is_dependency(parameters[0]):
        raise ConfigError(f"the handler {name} must take the event first, and then its dependencies")
    for each in others:
        if _is_subclass(type(each.default), "pydantic.fields", "FieldInfo"):  # Such as `Query()` and `Header()`.
            raise ConfigError(f"nothing fills {each.name} in {name}: a job has no request, so read it from the event")
    models = [each for each in others if each.default is each.empty and _is_model(each) and not _is_dependency(each)]
    models = [each for each in models if _is_pydantic(each.annotation) or _reaches(each.name, function)]
    injected = [each for each in others if _is_dependency(each)]
    if not accepts(function, None, **dict.fromkeys(each.name for each in (*models, *injected))):
        if not accepts(function, None):
            raise _unfilled(name, [each for each in others if each not in (*models, *injected)])
        models, injected = [], []  # The handler's own decorator fills them.

    payload = typing.get_args(first)[0] if typing.get_origin(first) is Event else Any
    _check_stripe_classes(payload, models, name)
    validate = None if payload in (Any, dict, dict[str, Any]) else _validator(payload, "the payload")
    dependencies = None
    if injected:
        from webhook_guard.receiving.dependencies import FastAPIDependencies

        dependencies = FastAPIDependencies(injected, name)
    validators = {each.name: _validator(each.annotation, "the event's data") for each in models}
    return Parameters(validate, validators, dependencies) if validate or validators or dependencies else None


def _unfilled(name: str, parameters: list[Parameter]) -> ConfigError:
    for parameter in parameters:
        if parameter.default is parameter.empty:
            advice = (
                "annotate it with a pydantic model, a dataclass, a TypedDict or a class of Stripe's SDK, "
                "use FastAPI's Depends, or give it a default"
            )
            if isinstance(parameter.annotation, str) or "ForwardRef(" in repr(parameter.annotation):
                advice = "its annotation cannot be resolved; define that at module level, above the handler"
            return ConfigError(f"the handler must take (event), and nothing fills {parameter.name} in {name}: {advice}")
    return ConfigError(f"the handler must take (event), and {name} does not")


def _resolved(parameter: Parameter, function: Callable[..., Any]) -> Parameter:
    """Each annotation is resolved by itself, since another may name something imported only for type checking."""
    inner = unwrapped(function)
    source = inspect.unwrap(inner if inspect.isroutine(inner) else type(inner).__call__)
    names = {"Event": Event, **getattr(source, "__globals__", {})}
    try:
        return parameter.replace(annotation=_evaluated(parameter.annotation, names))
    except Exception as error:
        if "Event[" in str(parameter.annotation):
            raise ConfigError(
                f"cannot resolve {parameter.annotation}: define the model at module level, above the handler"
            ) from error
    with suppress(Exception):  # `Annotated[Session, Depends(get_session)]` can be filled without knowing `Session`.
        tree = ast.parse(getattr(parameter.annotation, "__forward_arg__", parameter.annotation), mode="eval").body
        if isinstance(tree, ast.Subscript) and isinstance(tree.slice, ast.Tuple):
            tree.slice.elts[0] = ast.Name("object")
        untyped = parameter.replace(annotation=eval(ast.unparse(tree), names))
        if _parts(untyped)[-1].dependency:
            return untyped
    return parameter


def _evaluated(annotation: Any, names: dict[str, Any]) -> Any:
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    hint = typing.get_type_hints(holder, names, {}, include_extras=True)["it"]
    return getattr(hint, "__value__", hint)  # A `type` statement's.


def _choices(hint: Any) -> tuple[Any, ...]:
    """A union of models counts, for a handler of several types of event."""
    hint = typing.get_args(hint)[0] if typing.get_origin(hint) is Annotated else hint
    return typing.get_args(hint) if typing.get_origin(hint) in (UnionType, typing.Union) else (hint,)


def _is_model(parameter: Parameter) -> bool:
    classes = [typing.get_origin(choice) or choice for choice in _choices(parameter.annotation)]
    # `typing.is_typeddict` does not know those of typing_extensions.
    return all(_is_pydantic(c) or _is_stripe(c) or is_dataclass(c) or hasattr(c, "__required_keys__") for c in classes)


def _is_pydantic(hint: Any) -> bool:
    return all(_is_subclass(choice, "pydantic", "BaseModel") for choice in _choices(hint))


def _is_stripe(cls: Any) -> bool:
    return _is_subclass(cls, "stripe", "StripeObject")


def _is_misplaced(first: Parameter, function: Callable[..., Any]) -> bool:
    """Say whether a model has the event's place. A loose annotation, as in `event: stripe.Event`, does no harm."""
    if _is_subclass(first.annotation, "pydantic", "BaseModel"):
        return True
    is_event = "event" in f"{first.name} {getattr(first.annotation, '__name__', '')}".lower()
    return _is_model(first) and not is_event and not hasattr(unwrapped(function), "__wrapped__")


def _reaches(name: str, function: Callable[..., Any]) -> bool:
    """Say whether a handler's decorators pass this argument on. Others may supply it, as they do with settings."""
    function = unwrapped(function)
    while hasattr(function, "__wrapped__"):
        if code := getattr(function, "__code__", None):
            named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            is_mentioned = any(name in (each if isinstance(each, tuple) else (each,)) for each in code.co_consts)
            if name not in named and (is_mentioned or set(named) - {"self"}):
                return False
        function = function.__wrapped__
    return True


def _check_stripe_classes(payload: Any, models: list[Parameter], name: str) -> None:
    """Refuse a class that no event could fill."""
    for cls in filter(_is_stripe, _choices(payload)):
        if not getattr(cls, "OBJECT_NAME", "event").endswith("event"):
            raise ConfigError(f"Event[...] is the whole payload: give {name} a second parameter for its {cls.__name__}")
    for each in models:
        if _is_stripe(each.annotation) and getattr(each.annotation, "OBJECT_NAME", None) == "event":
            raise ConfigError(f"{each.name} in {name} would get event.data: annotate the event as Event[stripe.Event]")


def _is_dependency(parameter: Parameter) -> bool:
    """Python 3.14 leaves a `ForwardRef` for a name that is not defined, and FastAPI cannot call that."""
    hint, *marks = *_parts(parameter), parameter.default
    calls = [mark.dependency or hint for mark in marks if _is_subclass(type(mark), "fastapi.params", "Depends")]
    return any(not isinstance(call, typing.ForwardRef) for call in calls)


def _parts(parameter: Parameter) -> tuple[Any, ...]:
    annotation = parameter.annotation
    return typing.get_args(annotation) if typing.get_origin(annotation) is Annotated else (annotation,)


def _is_subclass(cls: Any, module: str, name: str) -> bool:
    """A library that the app has not imported cannot be in its annotations, and so is not imported here."""
    base = getattr(sys.modules.get(module), name, None)
    return base is not None and isinstance(cls, type) and base in cls.__mro__


def _validator(model: Any, what: str) -> Callable[[Any], Any]:
    """Return what makes a model of a value. Its errors hold no values, since they are logged."""
    if validate := _by_pydantic(model, what):
        return validate
    readers = {
        cls: _by_pydantic(cls, what) or (_stripe_reader if _is_stripe(cls) else _plain_reader)(cls, what)
        for cls in _choices(model)
    }

    def read(value: Any) -> Any:
        faults, keys = [], set(value) if isinstance(value, dict) else set()
        # As in pydantic, a union gives the choice that keeps most of the data.
        for cls in sorted(readers, key=lambda cls: -len(keys & _field_names(cls))):
            try:
                return readers[cls](value)
            except FatalError as error:
                faults.append(str(error))
        raise FatalError("; ".join(faults))

    return read


def _field_names(cls: Any) -> set[str]:
    return {name for base in getattr(cls, "__mro__", ()) for name in getattr(base, "__annotations__", ())}


def _stripe_reader(cls: Any, what: str) -> Callable[[Any], Any]:
    """The SDK checks nothing, and would make an invoice of a customer. A test's data may leave `object` out."""
    kind = getattr(cls, "OBJECT_NAME", None)

    def read(value: Any) -> Any:
        if not isinstance(value, dict) or (kind and value.get("object", kind) != kind):
            raise FatalError(f"{what} is not a valid {cls.__name__}: it is not Stripe's {kind!r} object")
        try:
            return cls.construct_from(value, sys.modules["stripe"].api_key)
        except (ArithmeticError, AttributeError, TypeError, ValueError):
            raise FatalError(f"{what} is not a valid {cls.__name__}: Stripe's SDK cannot read it") from None

    return read


def _plain_reader(cls: Any, what: str) -> Callable[[Any], Any]:
    try:
        # This refuses a field that JSON cannot fill, which would otherwise kill every job.
        msgspec.json.schema(cls, schema_hook=_any_object)
    except NameError as error:
        raise ConfigError(f"cannot resolve {cls!r}: define {error.name} at module level, above the handler") from error
    except TypeError as error:
        raise ConfigError(
            f"JSON cannot fill {cls!r}. A field that is a pydantic model or a union of classes needs "
            "webhook-guard[pydantic], and before Python 3.12 the TypedDict of typing_extensions"
        ) from error

    def read(value: Any) -> Any:
        try:
            return msgspec.convert(value, cls, strict=False)
        except msgspec.ValidationError as error:
            fault = _QUOTED.sub(r"\1", str(error))
            raise FatalError(f"{what} is not a valid {getattr(cls, '__name__', cls)}: {fault}") from None

    return read


def _any_object(cls: type) -> dict[str, Any]:
    if cls is not object:
        raise NotImplementedError
    return {"title": "anything"}


def _by_pydantic(model: Any, what: str) -> Callable[[Any], Any] | None:
    """Return None if pydantic is missing or refuses the model, as it does `typing.TypedDict` before Python 3.12."""
    try:
        from pydantic import PydanticUserError, TypeAdapter, ValidationError
        from pydantic_core import PydanticSerializationError, to_json
    except ImportError:
        return None
    try:
        adapter = TypeAdapter(model)
    except PydanticUserError:
        return None

    def validate(value: Any) -> Any:
        try:
            try:
                return adapter.validate_json(to_json(value))
            except PydanticSerializationError:  # JSON cannot hold it, as with a form's uploaded file.
                return adapter.validate_python(value)
        except ValidationError as error:
            # Without the values, which pydantic's own message would copy into the log.
            faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:10]]
            raise FatalError(f"{what} is not a valid {error.title}: {'; '.join(faults)}") from None

    return validate
