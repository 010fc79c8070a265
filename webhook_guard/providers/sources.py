"""Where in a request a type, an id or a time is found, and how `sign` puts one there."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from webhook_guard.errors import ConfigError
from webhook_guard.events import Event
from webhook_guard.log import logger
from webhook_guard.signatures import Header

Place: TypeAlias = str | Header | Callable[[Event], Any]
# A dotted JSON path, a header or a function of the event; in a tuple, the first that has a value.
Source: TypeAlias = Place | tuple[Place, ...] | None
Finder: TypeAlias = Callable[[Event, Mapping[str, str]], str | None]


def dig(document: Any, path: str) -> Any:
    """The value at a dotted path, or None. The empty path is the document itself."""
    for step in path.split(".") if path else ():
        if isinstance(document, dict):
            document = document.get(step)
        elif isinstance(document, list) and step.isdecimal() and int(step) < len(document):
            document = document[int(step)]
        else:
            return None
    return document


def planted(document: Any, path: str, value: Any) -> Any:
    """A copy of `document` with `value` at a dotted path."""
    if not path:
        return value
    step, _, rest = path.partition(".")
    if step == "0" and not isinstance(document, dict):
        first, *others = document if isinstance(document, list) and document else [None]
        return [planted(first, rest, value), *others]
    document = document if isinstance(document, dict) else {}
    return {**document, step: planted(document.get(step), rest, value)}


def as_text(value: Any) -> str | None:
    """A usable name or id. Blanks, booleans and containers are none: many events could share them."""
    if isinstance(value, str):
        return value if value.strip() else None
    return None if value is None or isinstance(value, bool | dict | list) else str(value)


def finder(source: Source, setting: str) -> Finder:
    if source is None:
        return lambda event, headers: None
    if isinstance(source, Header):
        return lambda event, headers: source.find(headers)
    if isinstance(source, str) and source:
        return _path_finder(source)
    if isinstance(source, tuple) and source:
        first, rest = finder(source[0], setting), finder(source[1:] or None, setting)
        return lambda event, headers: first(event, headers) or rest(event, headers)
    if callable(source):
        return _function_finder(source, setting)
    raise ConfigError(f"{setting} must be a dotted JSON path, a Header or a function of the event, not {source!r}")


def _path_finder(path: str) -> Finder:
    def find(event: Event, headers: Mapping[str, str]) -> str | None:
        payload = event.payload
        value = payload[path] if type(payload) is dict and path in payload else dig(payload, path)
        return value if type(value) is str and value.strip() else as_text(value)

    return find


def _function_finder(function: Callable[[Event], Any], setting: str) -> Finder:
    def find(event: Event, headers: Mapping[str, str]) -> str | None:
        try:
            return as_text(function(event))
        except Exception as error:  # The event is authentic, so it goes on without this value.
            logger.warning("%s raised %s for an event at %s", setting, type(error).__name__, event.endpoint)
            return None

    return find


def places(source: Source) -> tuple[Place, ...]:
    return source if isinstance(source, tuple) else () if source is None else (source,)


def place(source: Source, value: Any, payload: Any, headers: dict[str, str]) -> Any:
    """Put `value` where `source` will find it, and return the payload. Raw bodies are left as they are."""
    first = next((each for each in places(source) if not callable(each)), None)
    if isinstance(first, Header):
        headers[first.name] = str(value)
    elif isinstance(first, str) and isinstance(payload, dict):
        return planted(payload, first, value)
    return payload
