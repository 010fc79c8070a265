"""Reading an address's query: filters, times and numbers. Whatever makes no sense raises `ConfigError`."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from webhook_guard.errors import ConfigError

PAGE_SIZE = 50
_FILTERS = ("search", "status", "type", "endpoint", "handler", "tenant", "id", "since", "until")


def required(query: Mapping[str, str], name: str) -> str:
    """Return a value that must be there. Refs go in the query, since servers tidy slashes out of a path."""
    if value := query.get(name):
        return value
    raise ConfigError(f"the address has no {name}= to say which one is meant")


def filters_in(query: Mapping[str, str], names: Sequence[str] = _FILTERS) -> dict[str, str]:
    """Return the filters that are given, as text."""
    given = {name: query[name] for name in names if query.get(name)}
    return {name: text.lower() if name in ("status", "health") else text for name, text in given.items()}


def parsed(filters: Mapping[str, str]) -> dict[str, Any]:
    """Return filters as the library takes them."""
    return {name: _moment(name, text) if name in ("since", "until") else text for name, text in filters.items()}


def _moment(name: str, text: str) -> datetime:
    """Return a time, which is in UTC unless it says otherwise."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise ConfigError(f"{name} must be a time such as 2030-01-31T14:00, not {text!r}") from None
    return time.replace(tzinfo=time.tzinfo or UTC)


def number(query: Mapping[str, str], name: str) -> int:
    """Return a count from the query, or 0 if there is none."""
    text = query.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 12 else 0


def holds(search: str, *texts: str | None) -> bool:
    """Say whether any of the texts holds the searched one, in any letter case."""
    return any(search.casefold() in text.casefold() for text in texts if text)


def page_of(items: Sequence[Any], query: Mapping[str, str]) -> dict[str, Any]:
    """Return what a template needs to show one page of a list that is in memory."""
    start = number(query, "skip")
    end = start + PAGE_SIZE
    return {"items": items[start:end], "total": len(items), "older": {"skip": end} if len(items) > end else None}
