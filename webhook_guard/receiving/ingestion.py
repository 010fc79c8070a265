"""The trusted way in: events that the app vouches for pass everything but the signature. All of this blocks."""

import json
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from webhook_guard.errors import ConfigError, Rejected
from webhook_guard.events import Event, EventSource, Headers, dig
from webhook_guard.joblog.erasure import trim_batches
from webhook_guard.jobs.records import Record
from webhook_guard.jobs.states import Mode
from webhook_guard.providers.request import AnyHeaders, Request, normalise_headers
from webhook_guard.providers.sources import declared, places
from webhook_guard.receiving import runs
from webhook_guard.receiving.arrivals import Arrival, Recording
from webhook_guard.receiving.planning import objection, plan
from webhook_guard.receiving.stored_requests import wrap
from webhook_guard.signatures import Header

if TYPE_CHECKING:
    from webhook_guard.receiving.endpoints import Endpoint
    from webhook_guard.receiving.receiver import Receiver

# The field by which an exported event's file is known.
EXPORT_MARK = "webhook_guard_event"


class Vouched(NamedTuple):
    """A request that was never made, and its events by their position. `is_data` if its body is our own JSON."""

    request: Request
    events: dict[int, Event]
    is_data: bool


class _Watched(dict[str, str]):
    """Headers that note which of them were asked for in vain, apart from credentials and signatures."""

    def __init__(self, headers: Mapping[str, str], hidden: tuple[str, ...]) -> None:
        super().__init__(headers)
        self._hidden = hidden
        self.lacking: list[str] = []

    def get(self, name: str, default: Any = None, /) -> Any:
        self.lacking += [name] * (name not in self and name in Headers({name: ""}, self._hidden))
        return super().get(name, default)


class Ingestion:
    """Takes in events for one endpoint and tenant, and marks them as from `source`."""

    def __init__(
        self, receiver: "Receiver", endpoint: "Endpoint", params: Mapping[str, object] | None, source: EventSource
    ) -> None:
        receiver.registry.require_store(True, source)
        if endpoint.forward:
            raise ConfigError(f"{endpoint.path} has forward=True, and only a request can run the app's view")
        if set(params or ()) != set(endpoint.parameters):
            raise ConfigError(f"params= for {endpoint.path} must hold exactly {endpoint.parameters}")
        if any(value is None or not str(value).strip() for value in (params or {}).values()):
            raise ConfigError("params= holds a value that is None or blank")
        self.receiver, self.endpoint, self._source = receiver, endpoint, source
        self.params = {name: str(value) for name, value in (params or {}).items()}
        self.tenant = runs.key_of(self.params)
        self._provider = copy(endpoint.provider)
        self._provider.tolerance = None  # An event that is recovered is old.

    def read(self, payload: Any, headers: AnyHeaders | None = None) -> Vouched:
        """Find a payload's events and their keys. Raise `ConfigError` unless a delivered copy would have the same."""
        endpoint, provider = self.endpoint, self._provider
        is_data = not isinstance(payload, bytes | bytearray | memoryview | str)
        body = _as_json(payload) if is_data else payload.encode() if isinstance(payload, str) else bytes(payload)
        if len(body) > endpoint.max_body_size:
            raise ConfigError(f"the event has {len(body)} bytes, and max_body_size is {endpoint.max_body_size}")
        given = normalise_headers(headers) if headers else {}
        if is_data:
            given = {name: value for name, value in given.items() if not name.startswith("content-")}
            given["content-type"] = "application/json"
        place = (endpoint.max_body_size, endpoint.name, self.params)
        request = Request(body, given, self.receiver.clock(), "POST", None, "", *place, is_authentic=True)
        try:
            request.document = json.loads(body) if is_data else provider.parse(request)
            if not isinstance(request.document, dict | list):
                raise ValueError("it is neither an object nor a list")
            if EXPORT_MARK in request.document:
                raise Rejected(
                    "malformed_payload", "it is an exported file, whose `payload` and `headers` are the event"
                )
            provider.check(request)
            payloads = provider.split(request.document)
            if sum(_blank(each, path) for each in payloads for path in provider.blanked_fields):
                request.body, is_data = _as_json(request.document), True
            events = provider.events(request, payloads, 0)
        except Exception as error:
            why = error.detail if isinstance(error, Rejected) else f"reading it raised {type(error).__name__}"
            raise ConfigError(f"this is no {provider.name} event for {endpoint.path}: {why}") from None
        for position, event in enumerate(events):
            if why_not := self._lacks(event, request, position, is_data):
                raise ConfigError(f"a delivered copy of this event would not be known as a duplicate: {why_not}")
        return Vouched(request, dict(enumerate(events)), is_data)

    def _lacks(self, event: Event, request: Request, position: int, is_data: bool) -> str | None:
        """Give an event its key, and say why a delivered copy might have another key or type, if it might."""
        provider, keys = self._provider, self.endpoint.keys
        headers = _Watched(request.headers, provider.hidden_headers)
        twin = replace(request, headers=headers)
        has_key = keys.assign(event, twin, position)
        needs_id = not keys.is_chosen(event, request) and provider.key_id(replace(event, id="any"), request) == "any"
        unread = [declared(provider, "event_type")] * (not event.type)
        unread += [declared(provider, "event_id")] * (needs_id and not event.id)
        if (
            names := [each.name for source in unread for each in places(source) if isinstance(each, Header)]
            + headers.lacking
        ):
            return f"pass its {names[0]} in headers="
        if not has_key:
            return f"it has nothing by which {provider.name}'s duplicates are known; give its id, or set dedupe_key"
        if is_data and twin.is_fingerprinted:
            return f"{provider.name}'s key holds a hash of the body, so pass the exact bytes that were sent"
        if provider.signs_url:
            keys.assign(other := copy(event), replace(request, query="any"), position)
            return None if other._key == event._key else f"{provider.name}'s key holds the URL's query; set dedupe_key"
        return None

    def wants(self, type: str) -> bool:
        """Say whether any handler matches a type."""
        return bool(self.endpoint.matching(type))

    def missing(self, found: Sequence[Vouched]) -> list[Vouched]:
        """Return these without the events that no handler matches, or that are stored or come twice."""
        self._take_former_keys(found)
        wanted = [event._key for each in found for event in each.events.values() if self.wants(event.type)]
        keys = set(wanted) - {row.key for row in self.receiver.engine().store.get(wanted)}

        def first_copies(events: dict[int, Event]) -> Iterator[tuple[int, Event]]:
            for position, event in events.items():
                if event._key in keys:
                    keys.remove(event._key)
                    yield position, event

        return [each._replace(events=events) for each in found if (events := dict(first_copies(each.events)))]

    def take(self, vouched: Vouched) -> str:
        """Record one payload's events, and return what came of them in a word."""
        self.receiver.engine().opened()
        self._take_former_keys([vouched])
        verdicts = {arrival.verdict.value for arrival in self.record([vouched])}
        return next((each for each in ("queued", "discarded", "duplicate") if each in verdicts), "unhandled")

    def record(self, found: Sequence[Vouched]) -> list[Arrival]:
        """Record events in order, and return once they are on disk."""
        receiver, endpoint, engine = self.receiver, self.endpoint, self.receiver.engine()
        superior, commits, batches = receiver.superior(endpoint), [], []
        for request, events, is_data in filter(lambda each: each.events, found):
            body, edits, now = wrap(request, next(iter(events.values())), self._source, is_data), [], engine.now()
            for position, event in events.items():
                event._received = at = engine.stamp(now)
                record = Record.event(
                    event._key, endpoint.name, event.id, event.type, at, body.id, position, self.tenant
                )
                record.source, record.jobs = self._source, plan(endpoint, event, at, now, Mode.BACKGROUND)
                if superior:
                    superior.defer(record, endpoint.release, now)
                edits.append(Recording(engine, receiver, record, objection(endpoint.provider, event)).to_edit())
            commits.append(engine.commit(edits, [body]))
            batches += [record.row] if event.payload is not request.document else []
        arrivals = [arrival for commit in commits for arrival in commit.result()]
        trim_batches(engine.store, receiver.reader, batches)  # They must not bring back an item that has been erased.
        engine.wake()
        return arrivals

    def _take_former_keys(self, found: Sequence[Vouched]) -> None:
        former_keys, reader = self.receiver.former_keys, self.receiver.reader
        for request, events, _ in found:
            if former_keys and (candidates := former_keys.of(self.endpoint, list(events.values()), request)):
                for event, key in former_keys.duplicates(self.endpoint, reader, request, candidates):
                    event._key = key


def _blank(payload: Any, path: str) -> bool:
    """Blank a field in place, and return whether it held anything."""
    parents, _, name = path.rpartition(".")
    holder = dig(payload, parents) if parents else payload
    if is_held := isinstance(holder, dict) and bool(holder.get(name)):
        holder[name] = ""
    return is_held


def _as_json(payload: Any) -> bytes:
    try:
        return json.dumps(payload, separators=(",", ":")).encode()
    except (TypeError, ValueError, RecursionError):
        kind = type(payload).__name__
        raise ConfigError(f"an event is plain JSON data or the body's bytes, and this {kind} is neither") from None
