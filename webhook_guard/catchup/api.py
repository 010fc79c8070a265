"""The HTTP client that the sources share.

Vendors quote keys in their errors, and parsers quote what they were given. So no text of an answer reaches an error,
and each error is raised outside the `except` block that led to it, which leaves it with no context.
"""

import re
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from threading import Timer
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import parse_qs, urlsplit

import msgspec

from webhook_guard.catchup.sources import CatchUpError, Window
from webhook_guard.errors import ConfigError, require_extra

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

TIMEOUT = 30.0  # For connecting, and for each read or write.
DEADLINE = 90.0  # For a whole answer.
MAX_SIZE = 64 * 1024 * 1024
SHORT_WAIT = 2.0
MAX_WAITS = 3
LONGEST_WAIT = 24 * 3600.0

_ADVICE = {
    401: "check that the key is right, and has not expired or been revoked",
    403: "check that the key has permission for this",
    404: "check the ids and base_url, and that the key belongs to the same account and mode",
}


class Refused(CatchUpError):
    """The vendor answered with a failure that is not a rate limit."""


class Answer(NamedTuple):
    """What a vendor answered."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class Api:
    """A vendor's address and credential. It holds no connection, so it can be shared by threads and survives a fork.

    token: gives the bearer token for a Unix time.
    wait: gives the seconds for which an answer asks to be left alone at a Unix time, or None if it is no rate limit.
    """

    def __init__(
        self,
        vendor: str,
        base_url: str,
        token: Callable[[float], str],
        headers: Mapping[str, str] | None = None,
        wait: Callable[[Answer, float], float | None] | None = None,
    ) -> None:
        require_extra("catchup", "httpx", f"Catching up with {vendor}")
        self.vendor = vendor
        self.base_url = _base_url(base_url)
        self.token = token
        # An answer that is not compressed cannot outgrow the size cap once it is read.
        self.headers = {"User-Agent": "webhook-guard", "Accept-Encoding": "identity", **(headers or {})}
        self.wait = wait or _wait

    @contextmanager
    def open(self, window: Window) -> Iterator["Connection"]:
        """Give a connection for one listing or one resend."""
        import httpx

        # A proxy from the environment would read a key that is sent without TLS.
        is_remote = not _is_loopback(urlsplit(self.base_url).hostname or "")
        tls = httpx.create_ssl_context()
        with httpx.Client(
            headers=self.headers, timeout=TIMEOUT, verify=tls, follow_redirects=False, trust_env=is_remote
        ) as client:
            yield Connection(self, client, window)


class Connection:
    """The requests of one listing or one resend. Whatever fails is raised as a `CatchUpError`."""

    def __init__(self, api: Api, client: "httpx.Client", window: Window) -> None:
        self._api = api
        self._client = client
        self._window = window
        self._started = time.monotonic()
        self._socket: socket.socket | None = None

    def request(self, method: str, path: str, **options: Any) -> Answer:
        """Return a 2xx answer. The options are those of httpx."""
        waits = 0
        while True:
            self._window.check()
            answer = self._exchange(method, path, options)
            if isinstance(answer, str):
                raise CatchUpError(f"{self._api.vendor} did not answer {method} {path}: {answer}")
            if 200 <= answer.status < 300:
                return answer
            status, wait = answer.status, self._api.wait(answer, self._window.now())
            del answer  # Error trackers record a frame's variables.
            if wait is None:
                raise Refused(f"{self._api.vendor} answered {method} {path} with {status}: {_advice(status)}")
            # Giving up costs the listing so far, so a long one is worth a longer wait.
            if waits == MAX_WAITS or wait > max(SHORT_WAIT, time.monotonic() - self._started):
                wait = min(max(wait, 1.0), LONGEST_WAIT)
                raise CatchUpError(
                    f"{self._api.vendor}'s rate limit was reached ({status}), and it is to be left alone for "
                    f"{wait:.0f} s: if this recurs, check what else uses the key, or catch up less often",
                    retry_after=wait,
                )
            waits += 1
            self._pause(wait)

    def read(self, answer: Answer, shape: type[T]) -> T:
        """Return an answer's JSON, which must have the given shape."""
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(answer.body, type=shape)
        raise self.nonsense("is not the JSON that was expected")

    def convert(self, value: Any, shape: type[T]) -> T:
        """Return a part of an answer in the given shape."""
        with suppress(msgspec.ValidationError):
            return msgspec.convert(value, shape)
        raise self.nonsense("is not the JSON that was expected")

    def pages(self, fetch: Callable[[str | None], tuple[list[T], str | None]]) -> Iterator[list[T]]:
        """Yield each page. `fetch` takes a cursor, and gives rows and the next cursor, which is None at the end."""
        seen: set[str] = set()
        rows, cursor = fetch(None)
        while cursor is not None:
            if not rows:
                raise self.nonsense("is an empty page that promises more")
            if not cursor:
                raise self.nonsense("promises another page, but has no cursor for it")
            if cursor in seen:
                raise self.nonsense("repeats a cursor, so that the list would never end")
            seen.add(cursor)
            yield rows
            rows, cursor = fetch(cursor)
        yield rows

    def nonsense(self, fault: str) -> CatchUpError:
        """Return the error for an answer that cannot be used."""
        return CatchUpError(f"{self._api.vendor}'s answer {fault}: check base_url, and any proxy on the way")

    def _exchange(self, method: str, path: str, options: dict[str, Any]) -> Answer | str:
        """Return the answer, or else what went wrong."""
        import httpx

        def authorize(request: httpx.Request) -> httpx.Request:
            request.headers["Authorization"] = f"Bearer {self._api.token(self._window.now())}"
            return request

        # The timeouts of httpx are for each read, so an answer that trickles in is ended by shutting its socket.
        timer, deadline = Timer(DEADLINE, self._hang_up), time.monotonic() + DEADLINE
        timer.daemon = True
        timer.start()
        too_slow = "it took too long; check the network and the vendor's status"
        try:
            url, extensions = self._api.base_url + path, {"trace": self._trace}
            with self._client.stream(method, url, auth=authorize, extensions=extensions, **options) as response:
                body = bytearray()
                for chunk in response.iter_raw():
                    body += chunk
                    if len(body) > MAX_SIZE:
                        return f"it sent more than {MAX_SIZE} bytes; check base_url"
            if time.monotonic() >= deadline:
                return too_slow
            return Answer(response.status_code, response.headers, bytes(body))
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
            if isinstance(error, httpx.TimeoutException) or time.monotonic() >= deadline:
                return too_slow
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                return "its TLS certificate is not trusted; check base_url, and SSL_CERT_FILE for a private authority"
            return f"the connection failed ({type(error).__name__}); check the network and base_url"
        finally:
            timer.cancel()

    def _trace(self, step: str, details: dict[str, Any]) -> None:
        if step.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")

    def _hang_up(self) -> None:
        if self._socket is not None:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _pause(self, wait: float) -> None:
        end = time.monotonic() + wait
        while (left := end - time.monotonic()) > 0:
            self._window.check()
            time.sleep(min(left, 0.25))


def fixed_token(key: str, setting: str) -> Callable[[float], str]:
    """Return a function that gives the key without the whitespace that was pasted with it. No repr shows the key."""
    if not isinstance(key, str) or not key.strip():
        raise ConfigError(f"{setting} must be text, and not blank: is its environment variable set?")
    key = key.strip()
    if not re.fullmatch(r"[!-~]+", key):
        raise ConfigError(f"{setting} has a space or a character that no key has: copy it again")
    return lambda now: key


def identifier(value: object, setting: str, pattern: str, example: str) -> str:
    """Return an id that is safe in a path and in a message. A wrong one is not quoted, since it may be a secret."""
    if not isinstance(value, str | int) or isinstance(value, bool) or not re.fullmatch(pattern, str(value), re.ASCII):
        raise ConfigError(f"{setting} must look like {example}")
    return str(value)


def cursor_in(link: str, parameter: str) -> str:
    """Return the cursor in a link to the next page, or "". The link is never followed, since it may lead anywhere."""
    return parse_qs(link.partition("?")[2]).get(parameter, [""])[0]


def number_in(answer: Answer, header: str) -> float | None:
    """Return the number in a header, if it has one."""
    text = answer.headers.get(header, "")
    return float(text) if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text) else None


def _wait(answer: Answer, now: float) -> float | None:
    if answer.status != 429:
        return None
    asked = number_in(answer, "Retry-After")
    return 1.0 if asked is None else asked


def _advice(status: int) -> str:
    if 300 <= status < 400:
        return "redirects are not followed, so check base_url, and whether anything was renamed"
    if status >= 500:
        return "the fault is the vendor's, so check its status if this lasts"
    return _ADVICE.get(status, "check the source's settings, and the vendor's log of requests")


def _base_url(url: str) -> str:
    url = url.strip() if isinstance(url, str) else ""
    with suppress(ValueError):
        if re.fullmatch(r"[^\s?#@\\]+", url) and url.isprintable():
            parts = urlsplit(url)
            schemes = ("https", "http") if _is_loopback(parts.hostname or "") else ("https",)
            if parts.hostname and parts.port != 0 and parts.scheme in schemes:
                return url.rstrip("/")
    raise ConfigError("base_url must be an https:// URL, or http:// on loopback, with no user, password or query")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
