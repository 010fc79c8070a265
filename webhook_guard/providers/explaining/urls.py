"""What a URL may have been before a proxy changed it."""

import re
from collections.abc import Iterator
from itertools import product
from urllib.parse import unquote, urlsplit

from webhook_guard.providers.explaining.trials import Guess, guess
from webhook_guard.providers.request import Request

# Each spelling of one part of the URL, and how it differs from the one given.
Spellings = dict[str, str]


def url_guesses(request: Request) -> Iterator[Guess]:
    """Yield each URL that the sender may have signed, those with the fewest differences first."""
    try:
        url = urlsplit(request.url or "")
    except ValueError:
        return
    other_scheme = "http" if url.scheme == "https" else "https"
    schemes = _spellings(url.scheme, (other_scheme, f"with the scheme {other_scheme}"))
    queries = _spellings(url.query, ("", "without the query"), (unquote(url.query), "with the query unescaped"))
    parts = (schemes, _hosts(url.netloc, request), _paths(url.path, request), queries)
    combinations = product(*(part.items() for part in parts))
    for combination in sorted(combinations, key=lambda chosen: sum(bool(how) for _, how in chosen))[1:]:
        (scheme, host, path, query), differences = zip(*combination, strict=True)
        cause = f"the sender signed the URL {' and '.join(filter(None, differences))}"
        advice = "a proxy may have changed it; public_url or url= must be the URL as the sender has it"
        yield guess(f"{cause} ({advice})", url=f"{scheme}://{host}{path}" + (f"?{query}" if query else ""))


def _hosts(host: str, request: Request) -> Spellings:
    bare = re.sub(r":\d+$", "", host)
    forwarded = re.search(r'host="?([^";,]+)', request.headers.get("forwarded", ""), re.IGNORECASE)
    port = _first(request, "X-Forwarded-Port")
    return _spellings(
        host,
        *((_first(request, name) or host, f"with the host in {name}") for name in ("X-Forwarded-Host", "Host")),
        (forwarded[1] if forwarded else host, "with the host in Forwarded"),
        (bare, "without the port"),
        (f"{bare}:443", "with port 443"),
        (f"{bare}:80", "with port 80"),
        (f"{bare}:{port}" if port else host, "with the port in X-Forwarded-Port"),
        (host.removeprefix("www."), "without www"),
        (f"www.{host}", "with www"),
    )


def _paths(path: str, request: Request) -> Spellings:
    return _spellings(
        path,
        (path.removesuffix("/"), "without the trailing slash"),
        (f"{path}/", "with a trailing slash"),
        (_first(request, "X-Forwarded-Prefix").rstrip("/") + path, "with the prefix in X-Forwarded-Prefix"),
        ("/" + path[1:].partition("/")[2], "without the path's first segment"),
    )


def _spellings(given: str, *others: tuple[str, str]) -> Spellings:
    spellings = {given: ""}
    for spelling, difference in others:
        spellings.setdefault(spelling, difference)
    return spellings


def _first(request: Request, header: str) -> str:
    return request.headers.get(header.lower(), "").partition(",")[0].strip()
