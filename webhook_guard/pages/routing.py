"""From a route to its view, for a request that has been let in."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeAlias, TypeVar
from urllib.parse import parse_qsl, quote

from webhook_guard.pages.rendering import Visit
from webhook_guard.receiving.exchange import Exchange
from webhook_guard.replies import Reply

V = TypeVar("V", bound=Visit)
View: TypeAlias = Callable[[V], Reply]


class Views(Generic[V]):
    """A site's `pages`, which only read, and its `actions`, which only its own forms may ask for.

    advice: what to add when a request seems to come from another site.
    """

    def __init__(self, advice: str) -> None:
        self.pages: dict[str, View[V]] = {}
        self.actions: dict[str, View[V]] = {}
        self._advice = advice

    def choose(self, exchange: Exchange, route: str) -> View[V]:
        """Return the view for a request, which may be one that refuses it."""
        if route in self.pages and exchange.method in ("GET", "HEAD"):
            return self.pages[route]
        if route in self.actions and exchange.method == "POST":
            is_ours = _is_same_origin(exchange.headers)
            return (
                self.actions[route]
                if is_ours
                else refusal(403, f"This request did not come from our own page. {self._advice}")
            )
        if route in self.pages:
            return refusal(405, "This page can only be read.", {"allow": "GET, HEAD"})
        if route in self.actions:
            return refusal(405, "Use the button on the page.", {"allow": "POST"})
        return refusal(404, "There is no such page.")


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> View[Visit]:
    """Return a view that answers with an error page."""
    return lambda visit: visit.error(status, message, headers)


def query_of(exchange: Exchange) -> dict[str, str]:
    """Return the values in a request's query, without the space around them."""
    return {name: value.strip() for name, value in parse_qsl(exchange.query)}


def base_of(root: str, path: str) -> str:
    """Return the start of every link, with single slashes, since a link that starts with two names another host."""
    return "".join(f"/{segment}" for segment in quote(root + path, errors="replace").split("/") if segment)


def _is_same_origin(headers: Mapping[str, str]) -> bool:
    """Say whether our own page made the request. No page can set these headers, so replicas need no shared token."""
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    # Browsers leave that header out over plain HTTP, but send Origin with every POST.
    host = headers.get("origin", "").partition("://")[2].lower()
    ours = (headers.get("host", ""), headers.get("x-forwarded-host", "").partition(",")[0])
    return bool(host) and host in (name.strip().lower() for name in ours)
