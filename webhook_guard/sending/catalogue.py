"""What a sender offers: its types of event, and the versions of their bodies."""

import json
from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from webhook_guard.errors import ConfigError
from webhook_guard.events import matches
from webhook_guard.jsondata import to_json
from webhook_guard.log import logger, printable
from webhook_guard.sending import settings
from webhook_guard.sending.messages import Envelope, Message, check_type, enveloped
from webhook_guard.sending.shapes import Shape
from webhook_guard.sending.subscriptions import Stored

TEST_TYPE = "webhook.test"
_EXAMPLE_ID, _EXAMPLE_TIME = "msg_019b76daa800c1f0e6a27d5b34e98a10", datetime(2026, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class EventType:
    """One type of event.

    schema: the JSON schema of its data, or None.
    example: its example's data as a subscriber would read it, or None.
    """

    name: str
    description: str
    schema: dict[str, Any] | None
    example: Any
    shape: Shape | None = field(repr=False)
    given_example: Any = field(repr=False)  # As it was declared, which is how the envelope expects it.


class Catalogue:
    """A sender's types and versions. Iterating gives the types as declared. While there are none, any may be sent.

    versions: oldest first. It is empty if the sender has none.
    """

    def __init__(self, envelope: Envelope, versions: Sequence[str] | None) -> None:
        self.envelope = envelope
        self.versions = () if versions is None else _check_versions(versions)
        self.oldest = self.versions[0] if self.versions else None
        self.newest = self.versions[-1] if self.versions else None
        self._types: dict[str, EventType] = {}

    def __iter__(self) -> Iterator[EventType]:
        return iter(self._types.values())

    def __len__(self) -> int:
        return len(self._types)

    # Types.

    def declare(self, name: str, schema: Any, description: str, example: Any) -> None:
        """Add a type."""
        name, description = check_type(name), settings.check_description(description)
        if "*" in name:
            raise ConfigError("an event type's name holds no *")
        if name in self._types:
            raise ConfigError(f"the event type {name} is declared twice")
        shape = None if schema is None else Shape(schema)
        plain = json.loads(to_json(example, f"the example of {name} cannot be sent"))
        if shape and example is not None:
            shape.check(example, f"the example of {name}")
        self._types[name] = EventType(
            name, description, shape.schema if shape else None, plain, shape, deepcopy(example)
        )

    def check(self, type: str, data: Any) -> None:
        """Refuse an unknown type, or data that does not fit its type."""
        if self._types and (shape := self._find(type).shape):
            shape.check(data, f"the data of {type}")

    def test_data(self, type: str, data: Any) -> Any:
        """Return the data for a test: what was given, or else the type's example."""
        if not self._types or (type == TEST_TYPE and type not in self._types):
            return {} if data is None else data
        declared = self._find(type)
        if data is None:
            data = deepcopy(declared.given_example)
        if data is None:
            if declared.shape:
                raise ConfigError(f"the event type {type} has no example to send")
            data = {}
        self.check(type, data)
        return data

    def check_patterns(self, types: object, kept: Collection[str] = ()) -> list[str]:
        """Return a subscription's patterns. Those that it has already are `kept`, whatever they match."""
        patterns = settings.check_types(types)
        for pattern in (each for each in patterns if each not in kept):
            if self._types and not any(matches(pattern, name) for name in self._types):
                raise ConfigError(f"no event type matches {pattern}")
            if not self._types and ("," in pattern or " " in pattern):
                raise ConfigError("a type holds no comma or space; give each type separately")
        return patterns

    def _find(self, type: str) -> EventType:
        if type not in self._types:
            raise ConfigError(f"there is no event type {printable(type)}")
        return self._types[type]

    # Versions.

    def check_version(self, version: object, kept: str | None = None) -> str | None:
        """Return a subscription's version. The one that it has already is `kept`, even if it is not listed."""
        text = None if version is None else settings.check_text(version, "version", 1, settings.MAX_VERSION_LENGTH)
        if text in self.versions or text == (kept or self.oldest):
            return text
        choices = ", ".join(self.versions)
        raise ConfigError(f"version must be one of {choices}" if choices else "there are no versions to choose from")

    def before(self, version: str | None) -> str | None:
        """Return the version that is listed before this one."""
        return dict(zip(self.versions[1:], self.versions, strict=False)).get(version or "")

    def version_for(self, id: str, stored: Stored) -> str | None:
        """Return the version of the bodies that this process makes for a subscription."""
        if stored.version is None or stored.version in self.versions:
            return stored.version or self.oldest
        # It has been retired, or is newer than this process. To refuse would fail the send for every subscription.
        nearest = stored.previous_version if stored.previous_version in self.versions else self.oldest
        logger.warning(
            "%s has the version %s, which this process does not list, so it gets %s",
            id,
            stored.version,
            nearest or "the body that has no version",
            extra={"action": "version", "subscription": id},
        )
        return nearest

    # Bodies.

    def write(self, message: Message, version: str | None) -> Message:
        """Return a message with its body in this version."""
        if self.versions:  # What the envelope does to the data for one version must not reach the next.
            try:
                message = replace(message, data=_copied(message.data), version=version)
            except RecursionError:
                raise ConfigError("the payload holds itself, or is nested too deeply") from None
        return enveloped(message, self.envelope)

    def example_body(self, type: str, version: str | None = None, tenant: str | None = None) -> bytes | None:
        """Return the whole body of a type's example, by default in the newest version, or None if it has no example."""
        if (example := self._find(type).given_example) is None:
            return None
        message = Message(_EXAMPLE_ID, type, _EXAMPLE_TIME, deepcopy(example), tenant)
        return self.write(message, self.check_version(version or self.newest)).body


def _check_versions(versions: object) -> tuple[str, ...]:
    if not isinstance(versions, list | tuple):
        raise ConfigError('versions must be a list, oldest first, as in ["2026-01", "2027-01"]')
    names = tuple(
        settings.check_text(each, "each of the versions", 1, settings.MAX_VERSION_LENGTH) for each in versions
    )
    if len(set(names)) < len(names):
        raise ConfigError("versions must list each version once")
    return names


def _copied(data: Any) -> Any:
    """Copy dicts and lists alone, since an app's own objects may not bear copying."""
    if type(data) is dict:
        return {key: _copied(value) for key, value in data.items()}
    return [_copied(each) for each in data] if type(data) is list else data
