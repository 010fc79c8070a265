"""Writing users' data as JSON: a message's payload, or a step's result."""

import dataclasses
import json
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from webhook_guard.errors import ConfigError


def to_json(data: Any, what: str = "the payload cannot be sent") -> str:
    """Write data as JSON, or raise a `ConfigError` that starts with `what`."""
    try:
        return _encode(data)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"{what} as JSON: {error}") from error


def _plain(value: Any) -> Any:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | Decimal):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if hasattr(value, "__pydantic_serializer__"):  # A pydantic dataclass, whose fields may have aliases too.
        return value.__pydantic_serializer__.to_python(value, mode="json", by_alias=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"{type(value).__name__} has no JSON form")


_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_plain).encode
