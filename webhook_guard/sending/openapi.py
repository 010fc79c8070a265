"""Describing a catalogue as an OpenAPI 3.1 document."""

import json
from typing import Any

from webhook_guard.errors import ConfigError
from webhook_guard.sending.catalogue import Catalogue, EventType
from webhook_guard.sending.messages import standard_envelope
from webhook_guard.sending.settings import check_text

# Only the first is sent whatever a subscription's scheme.
_HEADERS = {
    "webhook-id": "The message's id. It is the same in each attempt, so use it to ignore a duplicate.",
    "webhook-timestamp": "When this attempt was signed, in Unix time, if it is signed as in Standard Webhooks.",
    "webhook-signature": "Its signatures, separated by spaces, if it is signed as in Standard Webhooks.",
}


def document(catalogue: Catalogue, title: str, version: str) -> dict[str, Any]:
    """Return the document. If `version` is one of the catalogue's, it describes that one alone."""
    if not catalogue:
        raise ConfigError("there is nothing to describe: declare each type with sender.event_type()")
    info = {"title": check_text(title, "title", 1, 200), "version": check_text(version, "version", 1, 200)}
    versions: list[str | None] = [info["version"]] if info["version"] in catalogue.versions else [*catalogue.versions]
    # An app's own envelope may do anything with a message, so no schema can be promised for its bodies.
    schemas, components = _standard_bodies(catalogue) if catalogue.envelope is standard_envelope else ({}, {})
    webhooks = {
        each.name: {"post": _operation(each, _content(catalogue, each, schemas.get(each.name), versions or [None]))}
        for each in catalogue
    }
    return {"openapi": "3.1.0", "info": info, "webhooks": webhooks, "components": {"schemas": components}}


def _standard_bodies(catalogue: Catalogue) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the schema of each type's body, and the schemas that those refer to."""
    data: dict[Any, Any] = {}
    shared: dict[str, Any] = {}
    if adapters := [(each.name, each.shape.adapter) for each in catalogue if each.shape]:
        from pydantic import TypeAdapter

        # They are made together, so that two models with one name are told apart.
        data, shared = TypeAdapter.json_schemas(
            [(name, "serialization", adapter) for name, adapter in adapters],
            ref_template="#/components/schemas/{model}",
        )
    bodies = {
        each.name: {
            "type": "object",
            "required": ["id", "type", "timestamp", "data"],
            "properties": {
                "id": {"type": "string"},
                "type": {"type": "string", "const": each.name},
                "timestamp": {"type": "string", "format": "date-time"},
                "data": data.get((each.name, "serialization"), {}),
            },
        }
        for each in catalogue
    }
    return bodies, shared.get("$defs", {})


def _content(catalogue: Catalogue, type: EventType, schema: Any, versions: list[str | None]) -> dict[str, Any]:
    bodies = {each or "example": body for each in versions if (body := catalogue.example_body(type.name, each))}
    try:
        examples = {name: {"value": json.loads(body)} for name, body in bodies.items()}
    except ValueError:
        examples = {}
    if not (schema or examples):  # It is not even known to be JSON.
        return {"*/*": {"schema": {}}}
    return {"application/json": {"schema": schema or {}} | ({"examples": examples} if examples else {})}


def _operation(type: EventType, content: dict[str, Any]) -> dict[str, Any]:
    headers = [
        {
            "name": name,
            "in": "header",
            "required": name == "webhook-id",
            "description": text,
            "schema": {"type": "string"},
        }
        for name, text in _HEADERS.items()
    ]
    return {
        "operationId": type.name,
        "summary": type.name,
        "description": type.description,
        "parameters": headers,
        "requestBody": {"required": True, "content": content},
        "responses": {
            "2XX": {"description": "The event was received."},
            "410": {"description": "The endpoint is gone, and is to be disabled."},
            "default": {"description": "The delivery failed, and may be tried again."},
        },
    }
