"""Where all of a vendor's customers share one key, a good signature proves the vendor and not the account."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from webhook_guard.errors import ConfigError, Rejected
from webhook_guard.events import Event
from webhook_guard.providers.base import Provider
from webhook_guard.providers.request import Request
from webhook_guard.providers.sources import as_text
from webhook_guard.replies import Reply
from webhook_guard.signatures import Key
from webhook_guard.signatures.keys import STRAY, refuse_quoted


class Accounts:
    """The user's accounts with a vendor.

    given: one id, or a collection of them.
    setting: the name of the argument, for error messages.
    """

    def __init__(self, given: Any, setting: str) -> None:
        values = list(given) if isinstance(given, list | tuple | set | frozenset) else [given]
        if not values or not all(isinstance(value, str | int) and as_text(value) for value in values):
            raise ConfigError(
                f"{setting}= is required, as an id or a list of them: the vendor's key is not yours alone"
            )
        for value in values:
            refuse_quoted(value, setting)
        self.setting = setting
        self.ids = [str(value).strip(STRAY) for value in values]
        self._known = frozenset(self.ids)

    def __contains__(self, value: object) -> bool:
        return as_text(value) in self._known

    def require(self, value: object) -> None:
        """Raise `Rejected` unless `value` is one of the accounts."""
        if value not in self:
            raise Rejected("bad_signature", f"the event is not for the configured {self.setting}")

    @property
    def first_as_number(self) -> int | str:
        """The first id, as a number if it is one, for `sign` to put in a payload."""
        return int(self.ids[0]) if self.ids[0].isdecimal() else self.ids[0]


class AccountBound(Provider):
    """A scheme under which a body that does not parse cannot be shown to be the user's, and so is never kept."""

    def examine(self, request: Request, keys: Sequence[Key]) -> list[Event] | Reply:
        """Examine the request, and refuse an unreadable body where another provider would keep it."""
        try:
            return super().examine(request, keys)
        except Rejected as rejection:
            if rejection.reason != "malformed_payload":
                raise
            raise Rejected("bad_signature", "the body does not parse, so it may be another account's") from None

    def check(self, request: Request) -> None:
        """Check the signed time, if there is a window."""
        # These vendors have no window by default, and then an event with an odd time is still an event.
        if self.tolerance is not None:
            super().check(request)


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Refuse unverified input that cannot be read. Parsers raise many things, and their messages quote the input."""
    try:
        yield
    except Rejected:
        raise
    except Exception as error:
        raise Rejected("malformed_signature", f"{what} cannot be read ({type(error).__name__})") from None


def signed_header(request: Request, name: str) -> bytes:
    """Return a header that the signature covers, or raise `Rejected` if it is absent or not ASCII."""
    value = request.headers.get(name.lower())
    if not value:
        raise Rejected("missing_signature", f"no {name} header")
    if not value.isascii():
        raise Rejected("malformed_signature", f"{name} is not ASCII")
    return value.encode()
