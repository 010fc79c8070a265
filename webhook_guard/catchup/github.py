"""GitHub's log of a hook's deliveries."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from datetime import datetime
from typing import Annotated
from urllib.parse import urlsplit

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from msgspec import Meta, Struct, json

from webhook_guard.catchup.api import Answer, Api, cursor_in, fixed_token, identifier, number_in
from webhook_guard.catchup.sources import Resend, Source, Window
from webhook_guard.errors import ConfigError
from webhook_guard.signatures import BASE64URL

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_NEXT = re.compile(r'<([^<>]*)>\s*;\s*rel="?next\b')
# Rows are added newest first, so the greatest rowid is an event's first attempt. SQLite takes the others from its row.
_NEVER_SUCCEEDED = """
    SELECT guid, type, id, max(rowid) AS first FROM attempts
    GROUP BY guid HAVING sum(is_success) = 0 AND sum(is_inside) > 0 ORDER BY first DESC
"""


class _Attempt(Struct):
    id: int
    guid: str
    delivered_at: Annotated[datetime, Meta(tz=True)]
    status_code: int
    event: str
    action: str | None = None

    @property
    def type(self) -> str:
        return f"{self.event}.{self.action}" if self.action else self.event


class GitHub(Source):
    """The deliveries of one GitHub hook that never succeeded.

    The log does not keep a body's exact bytes, which are part of the dedupe key, so GitHub is asked to redeliver each.

    token: for a repository's or an organization's hook, a token that may write its webhooks.
    repository: "owner/name". It or `organization` goes with `hook_id`.
    app_id: for an app's hook, the app's id or client id. It goes with `private_key`, the text of the PEM file.
    base_url: "https://HOST/api/v3" for Enterprise Server.
    """

    def __init__(
        self,
        token: str | None = None,
        *,
        repository: str | None = None,
        organization: str | None = None,
        hook_id: int | str | None = None,
        app_id: int | str | None = None,
        private_key: str | bytes | None = None,
        base_url: str = "https://api.github.com",
    ) -> None:
        if [repository, organization, app_id].count(None) != 2:
            raise ConfigError("GitHub() takes exactly one of repository=, organization= and app_id=")
        if app_id is not None:
            if token is not None or hook_id is not None:
                raise ConfigError("an app has one hook, which takes private_key=: leave out the token and hook_id=")
            app = identifier(app_id, "app_id", r"[0-9]+|Iv[\w.]+", "12345, or be the app's client id")
            self.name, self._path, bearer = f"GitHub app {app}", "/app/hook", _app_token(app, private_key)
        else:
            if private_key is not None:
                raise ConfigError("private_key= goes with app_id=; other hooks take a token")
            if repository is not None:
                kind, owner = "repos", identifier(repository, "repository", r"[\w-]+/(?!\.+$)[\w.-]+", '"acme/shop"')
            else:
                kind, owner = "orgs", identifier(organization, "organization", r"[\w-]+", '"acme"')
            hook = identifier(hook_id, "hook_id", r"[0-9]+", "12345, the number that ends the URL of the hook's page")
            self.name, self._path = f"GitHub {owner} hook {hook}", f"/{kind}/{owner}/hooks/{hook}"
            bearer = fixed_token(token or "", "token")
        self._api = Api("GitHub", base_url, bearer, _HEADERS, _wait)
        self.history = (7 if urlsplit(self._api.base_url).path.endswith("/api/v3") else 3) * 24 * 3600.0

    def events(self, window: Window) -> Iterator[Resend]:
        import sqlite3

        since = window.since.replace(microsecond=0)  # The log has whole seconds.
        # A database with no name is a temporary file, so memory stays flat however long the log is.
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.execute("CREATE TABLE attempts (guid, type, id, is_success, is_inside)")
            for row in self._attempts(window, since):
                # GitHub counts a redirect as a success, but does not follow it.
                is_success, is_inside = 200 <= row.status_code < 300, since <= row.delivered_at <= window.until
                values = (row.guid, row.type, str(row.id), is_success, is_inside)
                database.execute("INSERT INTO attempts VALUES (?, ?, ?, ?, ?)", values)
            for guid, type, handle, _ in database.execute(_NEVER_SUCCEEDED):
                yield Resend(guid, type, handle)

    def resend(self, handle: str, window: Window) -> None:
        with self._api.open(window) as api:
            api.request("POST", f"{self._path}/deliveries/{handle}/attempts")

    def _attempts(self, window: Window, since: datetime) -> Iterator[_Attempt]:
        """Yield the log from its newest row to the end of the page that reaches `since`."""

        def fetch(cursor: str | None) -> tuple[list[_Attempt], str | None]:
            params = {"per_page": "100"} | ({"cursor": cursor} if cursor else {})
            answer = api.request("GET", f"{self._path}/deliveries", params=params)
            rows, link = api.read(answer, list[_Attempt]), _NEXT.search(answer.headers.get("Link", ""))
            if link is None or (rows and rows[-1].delivered_at < since):
                return rows, None
            return rows, cursor_in(link[1], "cursor")

        with self._api.open(window) as api:
            for page in api.pages(fetch):
                yield from page


def _wait(answer: Answer, now: float) -> float | None:
    """Tell a rate limit from a lack of permission, which has the same status."""
    if answer.status not in (403, 429):
        return None
    if (asked := number_in(answer, "Retry-After")) is not None:
        return asked
    if number_in(answer, "X-RateLimit-Remaining") == 0:
        reset = number_in(answer, "X-RateLimit-Reset")
        return 60.0 if reset is None else max(reset - now, 1.0)
    return 60.0 if answer.status == 429 or b"rate limit" in answer.body.lower() else None


def _app_token(app: str, pem: str | bytes | None) -> Callable[[float], str]:
    key = None
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        text = pem.encode() if isinstance(pem, str) else pem
        if isinstance(text, bytes):  # In an environment variable, the line breaks are often written out.
            key = load_pem_private_key(text.replace(b"\\n", b"\n").strip(), None)
    if not isinstance(key, RSAPrivateKey):
        raise ConfigError("private_key must be the text of the app's PEM file: an RSA key with no password")

    def sign(now: float) -> str:
        # The margins allow for a clock that differs from GitHub's, which refuses a token that lasts over ten minutes.
        claims = {"iss": app, "iat": int(now) - 60, "exp": int(now) + 300}
        signed = ".".join(BASE64URL.encode(json.encode(part)) for part in ({"alg": "RS256", "typ": "JWT"}, claims))
        return f"{signed}.{BASE64URL.encode(key.sign(signed.encode(), PKCS1v15(), SHA256()))}"

    return sign
