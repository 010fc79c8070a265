"""Playing the vendor: giving each event what makes it a new one, and sending it again."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

from webhook_guard.errors import ConfigError, Rejected
from webhook_guard.events import Event
from webhook_guard.jobs.rules import parse_version
from webhook_guard.providers import Provider, SignedRequest
from webhook_guard.providers.payloads import PARSE_ERRORS
from webhook_guard.providers.sources import declared, dig, finder, made_up_id, planted
from webhook_guard.signatures import Header
from webhook_guard.testing.twin import HOST, Target


@dataclass(frozen=True)
class Post:
    """One event, and the request that carries it."""

    target: Target
    payload: Any
    type: str | None
    id: str | None
    signed: SignedRequest
    given: Any  # The payload as the test gave it.
    given_headers: dict[str, str]
    moment: int  # When the event happened, unless the test said so itself.

    @property
    def query(self) -> str:
        """The query of the URL that the vendor posts to."""
        return urlsplit(self.signed.url or "").query

    @property
    def headers(self) -> dict[str, str]:
        """All the request's headers, with lower-case names."""
        provider, size = self.target.provider, len(self.signed.body)
        place = declared(provider, "event_time")
        time = {place.name: provider.event_time_format.format(self.moment)} if isinstance(place, Header) else {}
        headers = {"Host": HOST, **time, **self.signed.headers, **self.given_headers, "Content-Length": size}
        return {name.lower(): str(value) for name, value in headers.items()}

    def again(self, now: float) -> "Post":
        """Return the same bytes for as long as they are accepted, and after that the same event signed anew."""
        from webhook_guard.providers.explaining.trials import Trials

        provider, url = self.target.provider, self.target.url
        request = provider.request(self.signed.body, self.headers, self.signed.url, "POST", now, {})
        refusal = Trials(provider, request, self.target.keys).refusal()
        if refusal is None or refusal.reason != "stale_timestamp":
            return self
        return replace(self, signed=provider.sign(self.payload, type=self.type, id=self.id, url=url, now=now))


class Vendor:
    """Makes requests for any provider from its declaration, each with a new id and a later time than the last."""

    def __init__(self) -> None:
        self._moments: dict[str, int] = {}
        self._latest = 0

    def post(
        self, target: Target, type: str | None, payload: Any, id: str | None, headers: dict[str, str], now: float
    ) -> Post:
        """Sign a new event for `target` at the time `now`. `headers` are added to the vendor's, or replace them."""
        return _post(target, type, payload, id, headers, now, self._moment(id, now))

    def crowd(self, posts: Sequence[Post], now: float) -> list[Post]:
        """Sign the events again, each in the same second as the last wherever the preset can still tell it is newer.

        Return nothing if that is so for none of them, as when the payloads have their own times.
        """
        crowded: list[Post] = []
        is_closer = False
        for post in posts:
            event = (post.target, post.type, post.given, None, post.given_headers, now)
            tied = _post(*event, self._latest)
            last = _version(crowded[-1], now) if crowded else None
            version = _version(tied, now)
            if last is not None and version is not None and version != _version(post, now) and 0 < version - last < 1:
                crowded.append(tied)
                is_closer = True
            else:
                crowded.append(self.post(*event))
        return crowded if is_closer else []

    def _moment(self, id: str | None, now: float) -> int:
        """Return a later second for each new event. The clock stands still, but times tell events apart."""
        self._latest = max(self._latest + 1, int(now))
        return self._latest if id is None else self._moments.setdefault(id, self._latest)


def _post(
    target: Target, type: str | None, given: Any, id: str | None, headers: dict[str, str], now: float, moment: int
) -> Post:
    provider, url = target.provider, target.url
    payload = _with_time(provider, {} if given is None else copy.deepcopy(given), type, moment)
    if id is None:
        id = _choose_id(provider, payload, type, url, now)
    signed = provider.sign(payload, type=type, id=id, url=url, now=now)
    post = Post(target, payload, type, id, signed, given, headers, moment)
    found = [event.type for event in _events(provider, signed._replace(headers=post.headers), now)]
    if type and found and not any(f"{each}.".startswith(f"{type}.") for each in found):
        raise ConfigError(
            f"{provider.name} would read this event's type as {found[0]!r}, not {type!r}: "
            "leave the type out, and give a payload or headers that hold it"
        )
    return post


def _version(post: Post, now: float) -> Decimal | None:
    """Return the preset's version of the post's first event, if that is a number or a time."""
    provider = post.target.provider
    find = finder(declared(provider, "version"), "version")
    events = _events(provider, post.signed._replace(headers=post.headers), now)
    version = parse_version(find(events[0], events[0].headers) or "") if events else None
    return Decimal(version[1:]) if version else None


def _choose_id(provider: Provider, payload: Any, type: str | None, url: str, now: float) -> str | None:
    """Return a new id, or None to leave alone those that the payload has."""
    # An id that is the same in two signings is the payload's own; others are made up by `sign`.
    first, second = (
        [event.id for event in _events(provider, provider.sign(payload, type=type, url=url, now=now), now)]
        for _ in range(2)
    )
    if any(first) and first == second:
        return None
    # Where the id is in a header too, `sign` would write over the payload's.
    own = provider.fields.id(Event(None, "", payload), {}) if provider.fields.id_header else None
    return own or made_up_id()


def _events(provider: Provider, signed: SignedRequest, now: float) -> list[Event]:
    request = provider.request(signed.body, signed.headers, signed.url, "POST", now, {})
    with suppress(*PARSE_ERRORS, Rejected):
        return provider.events(request, provider.split(provider.parse(request)), 0)
    return []


def _with_time(provider: Provider, payload: Any, type: str | None, moment: int) -> Any:
    """Return the payload with the vendor's time field in each event that lacks it."""
    if isinstance(payload, list):
        return [_with_time(provider, item, type, moment) for item in payload]
    if not isinstance(payload, dict):
        return payload
    if provider.batch and isinstance(items := dig(payload, provider.batch), list):
        return planted(payload, provider.batch, _with_time(provider, items, type, moment))
    return provider.stamp(payload, type, moment)
