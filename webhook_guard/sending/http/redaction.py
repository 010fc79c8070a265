"""Keeping secrets, and nothing else, out of what is recorded of a subscriber's answers. Nothing here does I/O.

A secret is a value that is named like a credential, or any piece of a URL or a header that does not read as words.
"""

import html
import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from urllib.parse import unquote, urlsplit

MARK = "[redacted]"
_CREDENTIAL = re.compile(
    r"auth(?!or(?!i[sz]))|key(?!word)|token|secret|pass|pwd|credential|cookie|session|signature|hmac|jwt"
    r"|(?<![a-z])(sig|pin)(?![a-z])|^code$"
)
_RUN = re.compile(r"[A-Za-z0-9]{4,}")
# Such as invoices, EMEA, onInvoicePaid, oauth2 and 2024.
_WORD = re.compile(r"([a-z]{,15}|[A-Z]{,15})([A-Z][a-z]{2,14})*\d{,2}|\d{,7}")
_UNSPEAKABLE = re.compile(r"[b-df-hj-np-tv-xz]{6}", re.IGNORECASE)
# As in a URL, JSON or HTML, once or repeatedly.
_ESCAPE = re.compile(
    r"((?:%(?:25)*[89a-f][0-9a-f])+)|%(?:25)*([0-7][0-9a-f])|\\+(?:u([0-9a-f]{4}))?|&(?:amp;)*(#?\w{1,8};)",
    re.IGNORECASE,
)
_FOLD = str.maketrans(string.ascii_uppercase + "+", string.ascii_lowercase + " ")
# What stands for the rest of a secret that is shown in part.
_MASKS = ("…", "...", "**", "••")
# The least that is sought of a whole secret and of a part, and the length that is no accident even within a word.
_SHORTEST, _TELLING, _LONG = 3, 4, 8


@lru_cache(maxsize=256)
def is_credential(name: str) -> bool:
    """Say whether a header or a query's parameter is named as one that holds a secret."""
    return bool(_CREDENTIAL.search(name.lower()))


def secrets_of(url: str, headers: Mapping[str, str]) -> list[str]:
    """Return the secrets of a request. The message's id and time are none, under any name."""
    found, id = list(_in_url(url)), headers.get("webhook-id")
    for name, value in headers.items():
        if value != id and "timestamp" not in name.lower():
            found += _in_field(name, value)
    return found


@lru_cache(maxsize=4096)
def _tokens_in(text: str) -> Sequence[str]:
    """Return the pieces of `text` that do not read as words."""
    return [piece for piece in re.split(r'[\s,;&"]|=(?=[^=])', text) if not _is_words(piece)]


def redacted(text: str, url: str, is_cut: bool, secrets: Iterable[str] = ()) -> str:
    """Return one text without the URL's secrets or `secrets`, as a `Redactor` does."""
    return Redactor([*_in_url(url), *secrets]).clean(text, is_cut)


class Redactor:
    """Finds echoes of some secrets: whole or in part, in either case, and however they are escaped."""

    def __init__(self, secrets: Iterable[str]) -> None:
        sought = _unescaped("\0".join(set(secrets)))[0].translate(_FOLD)
        self._secrets = [secret for secret in sought.split("\0") if len(secret) >= _SHORTEST]
        self._slices = set(_slices(sought))

    def clean(self, text: str, is_cut: bool) -> str:
        """Return `text` with a mark for each echo. `is_cut` says that it may stop in the middle of one."""
        plain, places = _unescaped(text)
        pieces, position = [], 0
        for start, end in sorted(self._echoes(f"{plain}…" if is_cut else plain)):
            if places[start] >= position:  # Echoes that overlap share a mark.
                pieces += [text[position : places[start]], MARK]
            position = max(position, places[min(end, len(plain))])
        return "".join(pieces) + text[position:]

    def _echoes(self, text: str) -> Iterator[tuple[int, int]]:
        folded = text.translate(_FOLD)
        for secret in self._secrets:
            start = -1
            while (start := folded.find(secret, start + 1)) >= 0:
                if len(secret) >= _LONG or _stands_alone(text, start, start + len(secret)):
                    yield start, start + len(secret)
        # A part is a stretch whose every slice is also a secret's. One that reads as words needs more to go on.
        for run in re.finditer(b"\1+", bytes(map(self._slices.__contains__, _slices(folded)))):
            start, end = run.start(), run.end() + _TELLING - 1
            part = folded[start:end].lstrip(" ,=")
            if (
                len(part) >= 2 * _LONG
                or (not _is_words(text[start:end]) and (len(part) >= _LONG or _stands_alone(text, start, end)))
                or (text.startswith(_MASKS, end) and any(secret.startswith(part) for secret in self._secrets))
                or (text.endswith(_MASKS, 0, start) and any(secret.endswith(part) for secret in self._secrets))
            ):
                yield end - len(part), end


@lru_cache(maxsize=4096)
def _in_url(url: str) -> Sequence[str]:
    _, _, path, query, _ = urlsplit(url)
    found = [token for segment in path.split("/") for token in _tokens_in(unquote(segment))]
    for name, _, value in (unquote(parameter).partition("=") for parameter in query.split("&")):
        found += [*_tokens_in(name), *_in_field(name, value)]
    return found


def _in_field(name: str, value: str) -> Sequence[str]:
    if not is_credential(name):
        return _tokens_in(value)
    # The end of "Bearer abc" is the credential, as is each value of "a=b; c=d".
    return [value, *re.findall(r"[ =]([^ =;]+)(?=;|$)", value)]


def _is_words(text: str) -> bool:
    return all(_WORD.fullmatch(run) and not _UNSPEAKABLE.search(run) for run in _RUN.findall(text))


def _slices(text: str) -> Iterator[tuple[str, ...]]:
    """Return every `_TELLING` characters in a row."""
    return zip(text, text[1:], text[2:], text[3:], strict=False)


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Say whether neither end of a stretch is within a run of letters and digits."""
    return not any(re.fullmatch("[A-Za-z0-9]{2}", text[edge - 1 : edge + 1]) for edge in (start, end))


def _unescaped(text: str) -> tuple[str, Sequence[int]]:
    """Return `text` with its escapes undone, and where in `text` each character of that starts, and the last ends."""
    pieces: list[str] = []
    places: list[int] = []
    position = 0
    for escape in _ESCAPE.finditer(text):
        if code := escape[2] or escape[3]:
            meant = chr(int(code, 16))
        else:
            meant = html.unescape(f"&{escape[4]}") if escape[4] else unquote(re.sub("%(25)+", "%", escape[1] or ""))
        meant = meant.replace("\\", "")  # A backslash of the secret's own cannot be told from one that escapes.
        pieces += [text[position : escape.start()], meant]
        places += [*range(position, escape.start()), *[escape.start()] * len(meant)]
        position = escape.end()
    if not position:
        return text, range(len(text) + 1)
    return "".join(pieces) + text[position:], [*places, *range(position, len(text) + 1)]
