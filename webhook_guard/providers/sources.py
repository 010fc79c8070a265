"""Where in a request a type, an id or a time is found, and how `sign` puts one there."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from secrets import randbelow
from typing import Any, TypeAlias

from webhook_guard.errors import ConfigError
from webhook_guard.events import Event
from webhook_guard.events import dig as dig
from webhook_guard.log import logger
from webhook_guard.signatures import RFC3339, Header, TimeFormat

Locator: TypeAlias = str | Header | Callable[[Event], Any]
# A dotted JSON path, a header or a function of the event; in a tuple, the first that has a value.
Source: TypeAlias = Locator | tuple[Locator, ...] | None
Finder: TypeAlias = Callable[[Event, Mapping[str, str]], str | None]


# The version of a deletion that has none of its own.
NEWEST = "(newest)"
# The version of an event that is as new as its arrival makes it.
ARRIVAL = "(arrival)"


class Fields:
    """Reads and writes the values that a provider declares. Each reader takes an event and its request's headers."""

    def __init__(self, provider: Any, *, has_own_id: bool) -> None:
        self._type = declared(provider, "event_type")
        self._subtype = declared(provider, "event_subtype")
        self._id = declared(provider, "event_id")
        self.type = _type_finder(self._type, self._subtype)
        self.id = finder(self._id, "event_id")
        self.time = finder(declared(provider, "event_time"), "event_time")
        self.qualifiers = [] if has_own_id else [finder(each, "id_qualifiers") for each in provider.id_qualifiers]
        self.per_attempt: Sequence[str] = provider.per_attempt
        self.has_own_id = has_own_id
        self.data: tuple[str, ...] = (provider.data,) if isinstance(provider.data, str) else provider.data or ()
        # The vendor's header is what is signed, whatever the user deduplicates on.
        vendor = type(provider)
        ids = (*places(vendor.event_id), *places(self._id))
        self.id_header = next((id for id in ids if isinstance(id, Header)), None)
        # Also the vendor's, so that a user who reads the type elsewhere does not change the keys.
        is_signed = not any(isinstance(each, Header) for each in places(vendor.event_type))
        is_part_of_key = is_signed and provider.dedupe == "id" and not has_own_id
        self.signed_type = finder(vendor.event_type if is_part_of_key else None, "event_type")

    def place(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        """Put a type and an id where the readers will find them, and return the payload."""
        if type is not None:
            if self._subtype is not None and "." in type:
                type, subtype = type.split(".", 1)
                payload = place(self._subtype, subtype, payload, headers)
            payload = place(self._type, type, payload, headers)
        if id is not None:
            payload = place(self.id_header, id, payload, headers)
            payload = place(self._id, id, payload, headers)
        return payload


def declared(provider: Any, attribute: str) -> Source:
    """Return an attribute as it was written, so that a function in a class body is not bound as a method."""
    source: Source = vars(provider)[attribute] if attribute in vars(provider) else getattr(type(provider), attribute)
    return source


def planted(document: Any, path: str, value: Any) -> Any:
    """Return a copy of `document` with `value` at a dotted path."""
    if not path:
        return value
    step, _, rest = path.partition(".")
    if step == "0" and not isinstance(document, dict):
        first, *others = document if isinstance(document, list) and document else [None]
        return [planted(first, rest, value), *others]
    document = document if isinstance(document, dict) else {}
    return {**document, step: planted(document.get(step), rest, value)}


def as_text(value: Any) -> str | None:
    """Return a value as a name or an id. Blanks, booleans and containers give None: many events could share them."""
    if isinstance(value, str):
        return value if value.strip() else None
    return None if value is None or isinstance(value, bool | dict | list) else str(value)


def finder(source: Source, setting: str) -> Finder:
    """Return a function that reads a source as text from an event and its headers. `setting` names it in errors."""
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


def _type_finder(main: Source, subtype: Source) -> Finder:
    find_main, find_subtype = finder(main, "event_type"), finder(subtype, "event_subtype")

    def find(event: Event, headers: Mapping[str, str]) -> str | None:
        event.type = type = find_main(event, headers) or ""  # A function that finds the sub-type may read it.
        return f"{type}.{rest}" if type and (rest := find_subtype(event, headers)) else type

    return find_main if subtype is None else find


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


def places(source: Source) -> tuple[Locator, ...]:
    """Return a source's alternatives, in the order in which they are tried."""
    if source is None:
        return ()
    return source if isinstance(source, tuple) else (source,)


def place(source: Source, value: Any, payload: Any, headers: dict[str, str]) -> Any:
    """Put `value` where `source` will find it, and return the payload. Raw bodies are left as they are."""
    first = next((each for each in places(source) if not callable(each)), None)
    if isinstance(first, Header):
        headers[first.name] = str(value)
    elif isinstance(first, str) and isinstance(payload, dict):
        return planted(payload, first, value)
    return payload


def fill(source: Source, value: Any, payload: dict[str, Any]) -> Any:
    """Return the payload with `value` at the first of the source's paths, unless one of them already has a value."""
    paths = [each for each in places(source) if isinstance(each, str)]
    is_missing = paths and all(dig(payload, path) is None for path in paths)
    return planted(payload, paths[0], value) if is_missing else payload


def made_up_id() -> str:
    """Return a new id for a test event. It is all digits, to suit vendors with numeric ids."""
    return str(10**14 + randbelow(9 * 10**14))


def utc_without_zone(precision: str) -> TimeFormat:
    """Return the format of a UTC time that is written with no zone. `precision` is `isoformat`'s `timespec`."""
    return TimeFormat(
        "UTC without a zone",
        lambda now: datetime.fromtimestamp(now, UTC).replace(tzinfo=None).isoformat(timespec=precision),
        lambda text: RFC3339.parse(f"{text}Z"),
    )
