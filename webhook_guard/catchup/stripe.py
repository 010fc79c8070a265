"""Stripe's list of snapshot events."""

import re
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from typing import Annotated, Any, TypeAlias

from msgspec import UNSET, Meta, Struct, UnsetType

from webhook_guard.catchup.api import Api, Connection, Refused, fixed_token, identifier
from webhook_guard.catchup.sources import CatchUpError, Resend, Source, Window, reversed_pages
from webhook_guard.concurrency.runners import BLOCKING, drive
from webhook_guard.errors import ConfigError

Accounts: TypeAlias = Callable[[], Iterable[str] | Awaitable[Iterable[str]] | AsyncIterable[str]]

# An endpoint gets these only if it names them: "*" leaves them out.
_BY_NAME = {"identity.verification_session.redacted", "reporting.report_type.updated"}
# This asks for a decision within seconds, so it is of no use later.
_QUESTION = "issuing_authorization.request"
_MAX_TYPES = 20


class _Endpoint(Struct):
    enabled_events: list[str]
    api_version: str | None = None
    application: str | UnsetType | None = UNSET  # Only an endpoint for connected accounts has one.

    def gets(self, type: str) -> bool:
        is_subscribed = type in self.enabled_events or ("*" in self.enabled_events and type not in _BY_NAME)
        return is_subscribed and type != _QUESTION


class _Page(Struct):
    data: list[dict[str, Any]]
    has_more: bool


class _Event(Struct):
    id: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,255}\Z")]
    type: str
    api_version: str | None = None


class Stripe(Source):
    """The snapshot events that one Stripe endpoint is subscribed to.

    An event that is listed in another API version than the endpoint's has another shape, so Stripe is asked to resend
    it.

    api_key: a secret key, or a restricted one that may read events and webhook endpoints.
    accounts: for a Connect endpoint, a function that gives the ids of the connected accounts. Each is listed in turn.
        The platform's own events are not, since such an endpoint does not get them.
    """

    history = 30 * 24 * 3600.0

    def __init__(
        self,
        api_key: str,
        *,
        endpoint_id: str,
        accounts: Accounts | None = None,
        base_url: str = "https://api.stripe.com",
    ) -> None:
        self._api = Api("Stripe", base_url, fixed_token(api_key, "api_key"))
        if api_key.strip().startswith(("whsec_", "pk_")):
            raise ConfigError("api_key must be a secret or restricted key (sk_ or rk_), not a whsec_ or pk_ one")
        if accounts is not None and not callable(accounts):
            raise ConfigError("accounts must be a function that gives the ids of the connected accounts")
        self._endpoint_id = identifier(endpoint_id, "endpoint_id", r"(we|ed)_\w+", '"we_123"')
        self._accounts = accounts
        self.name = f"Stripe {endpoint_id}"

    def events(self, window: Window) -> Iterator[Any]:
        with self._api.open(window) as api:
            endpoint = api.read(api.request("GET", f"/v1/webhook_endpoints/{self._endpoint_id}"), _Endpoint)
            if self._accounts is None:
                if endpoint.application:
                    raise CatchUpError(f"{self.name} gets the events of connected accounts: pass accounts= to Stripe()")
                yield from _events(api, window, endpoint, None)
                return
            if endpoint.application is None:
                raise CatchUpError(
                    f"{self.name} does not get the events of connected accounts: leave out accounts=, or give the id "
                    "of the Connect endpoint"
                )
            refusals, first = 0, ""
            for account in _account_ids(self._accounts):
                try:
                    yield from _events(api, window, endpoint, account)
                except Refused as error:
                    refusals, first = refusals + 1, first or f"For {account}, {error}"
            if refusals:
                raise CatchUpError(
                    f"{refusals} of the connected accounts could not be listed: leave any that has been disconnected "
                    f"out of accounts=. {first}"
                )

    def resend(self, handle: str, window: Window) -> None:
        event_id, _, account = handle.partition(" ")
        # The endpoint is the platform's, so the account is a field here, not the Stripe-Account header.
        form = {"webhook_endpoint": self._endpoint_id} | ({"account": account} if account else {})
        with self._api.open(window) as api:
            api.request("POST", f"/v1/events/{event_id}/retry", data=form)


def _events(api: Connection, window: Window, endpoint: _Endpoint, account: str | None) -> Iterator[Any]:
    query: dict[str, str | int] = {
        "limit": 100,
        "created[gte]": int(window.since.timestamp()),
        "created[lte]": int(window.until.timestamp()),
    }
    # Stripe rations reads, and fewer types make fewer pages.
    if "*" not in endpoint.enabled_events and len(endpoint.enabled_events) <= _MAX_TYPES:
        query |= {f"types[{index}]": type for index, type in enumerate(endpoint.enabled_events)}
    headers = {"Stripe-Account": account} if account else {}

    def fetch(cursor: str | None) -> tuple[list[dict[str, Any]], str | None]:
        params = query | ({"starting_after": cursor} if cursor else {})
        page = api.read(api.request("GET", "/v1/events", params=params, headers=headers), _Page)
        last = api.convert(page.data[-1], _Event).id if page.data else ""
        return page.data, last if page.has_more else None

    for payload in reversed_pages(api.pages(fetch)):
        event = api.convert(payload, _Event)
        if not endpoint.gets(event.type) or (payload.get("account") and not account):
            continue
        if endpoint.api_version not in (None, event.api_version):
            yield Resend(event.id, event.type, f"{event.id} {account}" if account else event.id)
        elif account and not payload.get("account"):
            yield payload | {"account": account}
        else:
            yield payload


def _account_ids(accounts: Accounts) -> list[str]:
    async def collect(pending: Any) -> Any:
        return await pending if isinstance(pending, Awaitable) else [account async for account in pending]

    given: Any = accounts()
    if not isinstance(given, Iterable) and isinstance(given, Awaitable | AsyncIterable):
        given = drive(BLOCKING.on_loop(collect(given)))
    ids = list(given) if isinstance(given, Iterable) else [None]
    if not all(isinstance(account, str) and re.fullmatch(r"acct_\w+", account, re.ASCII) for account in ids):
        raise CatchUpError('the function given as accounts= must give ids that look like "acct_123"')
    return list(dict.fromkeys(map(str, ids)))
