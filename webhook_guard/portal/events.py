"""The page that describes each type of event, and how to verify a signature."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from webhook_guard.portal.visits import CustomerVisit
from webhook_guard.replies import Reply

_DEEPEST = 4


class Field(NamedTuple):
    """One field of an event's data. The `name` of one that is nested has dots."""

    name: str
    type: str
    is_required: bool
    description: str


def show(visit: CustomerVisit) -> Reply:
    """Show the catalogue, with the examples of the chosen version or else the newest."""
    catalogue = visit.transmitter.catalogue
    version = visit.query["version"] if visit.query.get("version") in catalogue.versions else catalogue.newest
    types = [
        {
            "name": each.name,
            "description": each.description,
            "schema": each.schema and _pretty(each.schema),
            "fields": list(_fields(each.schema, each.schema, "")) if each.schema else [],
            "example": (body := catalogue.example_body(each.name, version, visit.tenant.name)) and _readable(body),
        }
        for each in catalogue
    ]
    return visit.page("events", types=types, versions=catalogue.versions, version=version)


def _fields(schema: Mapping[str, Any], root: Mapping[str, Any], prefix: str) -> Iterator[Field]:
    schema = _resolved(schema, root)
    for name, given in schema.get("properties", {}).items():
        field = _resolved(given, root)
        yield Field(
            prefix + name, _type_of(field, root), name in schema.get("required", ()), given.get("description", "")
        )
        for choice in field.get("anyOf", [field]) if prefix.count(".") < _DEEPEST else ():
            items = choice.get("items")
            yield from _fields(items or choice, root, f"{prefix}{name}{'[]' * bool(items)}.")


def _type_of(schema: Mapping[str, Any], root: Mapping[str, Any]) -> str:
    if "enum" in schema or "const" in schema:
        return " or ".join(map(json.dumps, schema.get("enum", [schema.get("const")])))
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(_type_of(_resolved(each, root), root) for each in choices))
    return str(schema.get("format") or schema.get("type", "any"))


def _resolved(schema: Any, root: Mapping[str, Any]) -> Mapping[str, Any]:
    """A schema may also be true or false, which says nothing of its fields."""
    if not isinstance(schema, Mapping):
        return {}
    return root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {}) if "$ref" in schema else schema


def _readable(body: bytes) -> str:
    with suppress(ValueError):
        return _pretty(json.loads(body))
    return body.decode(errors="replace")


def _pretty(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
