"""What a catch-up asks of a source of events."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from msgspec import json

from webhook_guard.errors import WebhookGuardError


class CatchUpError(WebhookGuardError):
    """A catch-up did not finish. Its message holds no key and no payload, so it is stored and shown.

    retry_after: the seconds for which the vendor has asked to be left alone.
    """

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@dataclass(frozen=True)
class Window:
    """The time that one run covers, with both ends included.

    now: gives the present Unix time, by the guard's clock.
    check: raises if the run is to end. A source calls it before each request.
    """

    since: datetime
    until: datetime
    now: Callable[[], float]
    check: Callable[[], None]


class Resend(NamedTuple):
    """An event that cannot be taken as it is listed. If the endpoint lacks it, `Source.resend` is given `handle`."""

    id: str
    type: str
    handle: str


class Source(ABC):
    """A vendor's list of events. Its methods block, and are called in a thread."""

    name: str  # Tells it from the endpoint's other sources, in the store and in problems. It holds no secret.
    history: float | None = None  # For how many seconds the vendor lists an event.

    @abstractmethod
    def events(self, window: Window) -> Iterable[Any]:
        """Yield a payload or a `Resend` for each event of the window, oldest first."""

    def resend(self, handle: str, window: Window) -> None:
        """Ask the vendor to deliver an event again."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__} source {self.name}>"


def reversed_pages(pages: Iterable[list[Any]]) -> Iterator[Any]:
    """Yield the items of pages of JSON data from last to first. They wait in a nameless file, so memory stays flat."""
    with TemporaryFile() as file:
        sizes = [file.write(json.encode(page)) for page in pages]
        end = file.tell()
        for size in reversed(sizes):
            end -= size
            file.seek(end)
            yield from reversed(json.decode(file.read(size)))
