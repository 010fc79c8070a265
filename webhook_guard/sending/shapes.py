"""Checking that the JSON which is sent for some data is what a schema publishes. Pydantic does the validating."""

import json
import operator
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from importlib import import_module
from types import UnionType
from typing import Any, NotRequired, Required, TypeAlias, cast, get_origin, get_type_hints, is_typeddict

from webhook_guard.errors import ConfigError, require_extra
from webhook_guard.jsondata import to_json
from webhook_guard.log import printable

Path: TypeAlias = tuple[str | int, ...]
Fault: TypeAlias = tuple[Path, str]

_KINDS = {dict: "an object", list: "a list", str: "text", bool: "true or false", int: "a number", float: "a number"}
# The parts of pydantic's errors that come from the schema. Any other may quote the data.
_LIMITS = {"gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern", "expected"}


class Shape:
    """A pydantic model, a dataclass or a `TypedDict`. `schema` is the JSON schema of its written form."""

    def __init__(self, model: Any) -> None:
        require_extra("pydantic", "pydantic", "An event type's schema")
        from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter

        problem = "a schema must be a pydantic model, a dataclass or a TypedDict that JSON can hold"
        if isinstance(model, dict | str):
            raise ConfigError(problem)
        try:
            self.adapter: TypeAdapter[Any] = TypeAdapter(_portable(model) if sys.version_info < (3, 12) else model)
            self.schema = self.adapter.json_schema(mode="serialization")
            written, read = _fields(self.schema), _fields(self.adapter.json_schema())
        except (PydanticUserError, PydanticUndefinedAnnotation) as error:
            raise ConfigError(f"{problem}: {error.message}") from error
        except (NameError, RecursionError):
            raise ConfigError(f"{problem}; before Python 3.12, take this TypedDict from typing_extensions") from None
        self._fields = {name for _, name in written | read}
        self._one_way = {name for _, name in written ^ read}  # Such as computed fields, and aliases for writing.

    def check(self, data: Any, what: str) -> None:
        """Raise a `ConfigError` that starts with `what`, and quotes no value, unless the data fits."""
        from pydantic import ValidationError

        text = to_json(data)
        sent = json.loads(text)
        try:
            # Pydantic reads more than it writes, such as a number for a Decimal, or a field's name for its alias.
            faults = list(_differences(self._written(self.adapter.validate_json(text, strict=True)), sent))
        except ValidationError as error:
            errors = error.errors()
            is_fit = all(map(self._may_be_its_writing, errors)) and self._writes(data, sent)
            faults = [] if is_fit else [(each["loc"], _reason(each)) for each in errors]
        except ValueError:
            faults = [((), "The schema cannot write it")]
        if faults:  # It is raised out here so that pydantic's error, which holds the values, is not its context.
            listed = "; ".join(f"{self._place(path)}: {reason}" for path, reason in faults[:10])
            raise ConfigError(f"{what} does not fit its schema: {listed}")

    def _written(self, value: Any, whole: bool = False) -> Any:
        omit = not whole
        return self.adapter.dump_python(
            value, mode="json", by_alias=True, exclude_unset=omit, exclude_defaults=omit, warnings="error"
        )

    def _may_be_its_writing(self, error: Any) -> bool:
        """Say whether an error could come of the model's own way of writing, and not of a rule that the data breaks."""
        if error["type"] in ("missing", "extra_forbidden"):
            return error["loc"][-1] in self._one_way
        return bool(error["type"].endswith(("_type", "_parsing")))

    def _writes(self, data: Any, sent: Any) -> bool:
        """Say whether the schema itself writes this. A model with serializers of its own cannot read what it wrote."""
        with suppress(ValueError, AttributeError):
            value = self.adapter.validate_python(data, strict=True)
            least, most = self._written(value), self._written(value, whole=True)
            return not [*_differences(least, sent), *_differences(sent, most)]
        return False

    def _place(self, path: Path) -> str:
        """Name a place in the data. The keys of a mapping are values, so they are left out."""
        parts = [printable(str(part)) if isinstance(part, int) or part in self._fields else "*" for part in path]
        return ".".join(["data", *parts])


def _fields(schema: dict[str, Any]) -> set[tuple[str, str]]:
    """Return each model's name with each of its fields."""
    parts = {"": schema, **schema.get("$defs", {})}
    return {(model, name) for model, part in parts.items() for name in part.get("properties", ())}


def _portable(hint: Any) -> Any:
    """Remake each `typing.TypedDict` in a hint, since before Python 3.12 pydantic takes only typing_extensions'."""
    if is_typeddict(hint):
        fields = {name: _portable(each) for name, each in get_type_hints(hint, include_extras=True).items()}
        for name in hint.__optional_keys__:
            if get_origin(fields[name]) not in (Required, NotRequired):
                fields[name] = cast(Any, NotRequired)[fields[name]]
        remade = import_module("typing_extensions").TypedDict(hint.__name__, fields)
        remade.__doc__, remade.__pydantic_config__ = hint.__doc__, getattr(hint, "__pydantic_config__", {})
        return remade
    given = getattr(hint, "__args__", ())
    if (parts := tuple(map(_portable, given))) == given:
        return hint
    if isinstance(hint, UnionType):
        return reduce(operator.or_, parts)
    return hint.copy_with(parts) if hasattr(hint, "copy_with") else hint.__origin__[parts]


def _reason(error: Any) -> str:
    is_pydantics_own = "url" in error and error.get("ctx", {}).keys() <= _LIMITS
    return str(error["msg"] if is_pydantics_own else error["type"].replace("_", " "))


def _differences(expected: Any, found: Any, path: Path = ()) -> Iterator[Fault]:
    """Yield where `found` lacks a part of `expected`, or has another kind of JSON value."""
    if (kind := _KINDS.get(type(expected), "null")) != _KINDS.get(type(found), "null"):
        yield path, f"Input should be {kind}"
    elif isinstance(expected, dict):
        for name, value in expected.items():
            if name in found:
                yield from _differences(value, found[name], (*path, name))
            else:
                yield (*path, name), "Field required"
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(expected, found, strict=False)):
            yield from _differences(*pair, (*path, index))
