"""What a stored body holds, and finding text in it as a handler would see it.

Parsing every body is slow, so a `Sieve` first rules out nearly all of them by their raw bytes. It looks for one piece
of the text, the anchor, in each way that JSON or a form may spell it, and never rules out a body that holds the text.
"""

import re
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from functools import cache, cached_property
from json import loads
from typing import Any
from urllib.parse import quote, unquote

from msgspec import json

from webhook_guard.events import EMPTY
from webhook_guard.jobs import steps
from webhook_guard.jobs.keyring import SealedStore
from webhook_guard.jobs.records import stored
from webhook_guard.stores import Body, Query, Row, Store, scans
from webhook_guard.stores.sql import SQLStore

_BYTES_AT_ONCE = 32 * 1024 * 1024
_JSON_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
_DEEPEST_ESCAPING = 3
_CONTEXT = 30
# No letter or digit adjoins a whole match, directly or through a mark that joins the parts of an address or an id. An
# escape may stand for a letter, so the text is judged once that has been undone.
_WHOLE_START, _WHOLE_END = r"(?<!LETTER)(?<!LETTER[._+@-])", r"(?![._+@-]?(?:LETTER|\\+u[0-9a-f]{4}|%[0-9a-f]{2}))"
# Thai, Chinese, Japanese, Korean and their like put no space between their own letters and an address or an id.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7ff\uf900-\ufaff\uff66-\uff9f"
_WORD = re.compile(r"[a-z0-9_.-]+")
_SHORTEST_WORD = 3
# With these headers the bytes are not the text.
_ENCODED = re.compile(rb'"content-(?:encoding":"(?!identity)|type":"(?:multipart/|[^"]*charset=(?!(?:\\")?utf-?8)))')
_LAST_CASED = 0x1F000
# With more rows than this, matches are common enough that reading every row in order soon finds a page of them.
_MOST_ROWS = 10_000
# A document with one of these may hold text in another spelling: it has an escape, or a reply, which is in base64.
# Or some of its steps are in other rows.
_UNSIFTABLE = ("\\u", "%", ",[20", steps.PREFIX)


class Contents:
    """A body that has been read. This class reads a message; the inbox's subclass reads a request."""

    headers: Mapping[str, str] = EMPTY
    params: Mapping[str, str] = EMPTY
    key_index: int | None = None
    is_batch = False  # Whether each entry's payload is only a part of the body.

    def __init__(self, body: Body) -> None:
        self.body = body

    @cached_property
    def payloads(self) -> Mapping[int, Any]:
        """Each payload by its position. It is empty if the body does not parse."""
        try:
            return {0: json.decode(self.body.data)}
        except (ValueError, RecursionError):
            return {}

    def payload(self, position: int) -> Any:
        """Return the payload of the entry at this position, or None if it has none."""
        return self.payloads.get(position if self.is_batch else 0)

    def text(self) -> str:
        """Return the whole body as text."""
        return self.body.data.decode(errors="replace")

    def check_separable(self) -> None:
        """Raise `ConfigError` if one entry's payload cannot be told from those of others that share the body."""

    def only(self, positions: Collection[int]) -> Body | None:
        """Return a batch's body with these items and nothing else, or None if it is so already."""
        return None


class Reader:
    """Opens bodies. This class opens the outbox's; the inbox's subclass knows each endpoint's provider."""

    def read(self, row: Row, body: Body) -> Contents:
        """Open a row's body."""
        return Contents(body)

    def encoding_queues(self) -> Collection[str]:
        """Return the endpoints whose payloads may not show in their bodies' bytes, as when they are encrypted."""
        return ()

    def batching_queues(self) -> Collection[str]:
        """Return the endpoints whose bodies may hold several events."""
        return ()


class Search:
    """Looks for `text`, in any letter case. No character in it has a special meaning.

    With `whole`, it finds "ada@example.com" neither in "nada@example.com" nor in "ada@example.com.au".
    """

    def __init__(self, text: str, whole: bool = False) -> None:
        self.text = text = text.casefold()
        start, end = (
            test.replace("LETTER", rf"[^\W_{_UNSPACED * edge.isascii()}]") * (whole and edge.isalnum())
            for test, edge in ((_WHOLE_START, text[:1]), (_WHOLE_END, text[-1:]))
        )
        self._pattern = re.compile(start + re.escape(text) + end)

    def is_in(self, value: Any) -> bool:
        """Say whether any name or value inside parsed data holds the text."""
        return any(self.text in folded and self._pattern.search(folded) for folded in map(str.casefold, _texts(value)))

    def as_parsed(self) -> "Search":
        """Return the search for a number as parsing leaves it, such as 19.9 for 19.90. Other text is unchanged."""
        return Search(str(float(self.text)), whole=True) if re.fullmatch(r"-?[0-9]+\.[0-9]+0", self.text) else self

    def excerpt(self, value: Any) -> tuple[str, str, str] | None:
        """Return the first match inside parsed data, between the text that comes before and after it."""
        for text in _texts(value):
            if found := self._pattern.search(folded := text.casefold()):
                text, start, end = text if len(text) == len(folded) else folded, *found.span()
                return text[max(start - _CONTEXT, 0) : start], text[start:end], text[end : end + _CONTEXT]
        return None


def read_bodies(store: Store, ids: Collection[str]) -> Iterator[Body]:
    """Yield the bodies that exist. Large ones are read one by one, so that memory stays flat."""
    unread = set(ids)
    for body in store.bodies(list(ids), _BYTES_AT_ONCE // len(ids)) if ids else ():
        unread.remove(body.id)
        yield body
    for id in unread:
        yield from store.bodies([id])


def _texts(value: Any) -> Iterator[str]:
    unread = [value]
    while unread:  # JSON can nest deeper than Python can recurse.
        value = unread.pop()
        if isinstance(value, dict):
            unread += [*value, *value.values()]
        elif isinstance(value, list | tuple):
            unread += value
        elif value is not None:
            yield from _spellings(value.decode(errors="replace") if isinstance(value, bytes) else str(value))


def _spellings(text: str) -> Iterator[str]:
    """A value may itself be JSON or a URL, so yield it also with each layer of their escapes undone."""
    yield text
    for _ in range(_DEEPEST_ESCAPING):
        if "\\" not in text and "%" not in text:
            return
        escaped, text = text, unquote(_JSON_ESCAPES.sub(lambda found: loads(f'"{found[0]}"'), text))
        if text == escaped:
            return
        yield text


class Sieve:
    """Sifts for `text`, which is case-folded. `names` are the spellings of its anchor that a row may hold."""

    def __init__(self, text: str) -> None:
        word = max(_WORD.findall(text), key=len, default="")
        letter = next((char for char in text if not char.isascii()), "")
        self._word = word = "" if letter and len(word) < _SHORTEST_WORD else word
        self.is_useful = bool(word or letter)
        # The characters that give a part of the anchor when they are case-folded.
        sources = {*word, *word.upper(), *letter[: not word], *_folding_into(word or letter)}
        self.names = [word] if word else sorted({*sources, *map(stored, sources)})
        foreign = [char for char in sources if not char.isascii()]
        self._raw = {each.encode("utf-8", "surrogatepass") for char in foreign for each in (char, stored(char))}
        self._json = _any_of("\\u", [char.encode("utf-16-be", "surrogatepass")[:2].hex() for char in sources])
        # JSON inside a form has its own escapes escaped again.
        self._form = _any_of("%", ["5cu", *(_percent_encoded(char)[1:] for char in sources)])

    def passes(self, meta: bytes, data: bytes) -> bool:
        """Say whether any of some bodies, which are run together, may hold the text."""
        meta = meta.lower()
        if not self.is_useful or b"\0" in data or _ENCODED.search(meta):  # UTF-16 has NUL.
            return True
        return self._is_in(meta) or self._is_in(data.lower())

    def passes_body(self, body: Body) -> bool:
        """Say whether one body may hold the text."""
        return self.passes(body.meta.encode(), body.data)

    def _is_in(self, lowered: bytes) -> bool:
        return bool(
            (self._word and self._word.encode() in lowered)
            or (b"\\" in lowered and self._json.search(lowered))
            or (b"%" in lowered and self._form.search(lowered))
            or (not lowered.isascii() and any(_holds(lowered, spelling) for spelling in self._raw))
        )


def _holds(data: bytes, piece: bytes) -> bool:
    """Looking for one byte is many times quicker, and nearly always settles it."""
    return all(byte in data for byte in piece) and piece in data


def _any_of(opening: str, endings: list[str]) -> re.Pattern[bytes]:
    return re.compile(f"{re.escape(opening)}(?:{'|'.join(sorted(set(endings)))})".encode())


def _percent_encoded(char: str) -> str:
    return f"%{ord(char):02x}" if char.isascii() else quote(char, errors="surrogatepass").lower()


def _folding_into(anchor: str) -> list[str]:
    """Return the characters beyond ASCII whose folded form may overlap the anchor, as "ß" does in "strasse"."""
    return [
        char
        for char, folded in _foldings().items()
        if anchor and (folded in anchor or anchor[0] in folded[1:] or anchor[-1] in folded[:-1])
    ]


@cache
def _foldings() -> dict[str, str]:
    return {char: char.casefold() for char in map(chr, range(128, _LAST_CASED)) if char.casefold() != char}


def sift(view: SealedStore, query: Query, sieve: Sieve) -> Generator[Sequence[Row], None, list[Row] | None]:
    """Return the query's rows that the sieve lets through, or None if they are too many or the store cannot say.

    Meanwhile this yields empty pages, so that the caller can show progress or stop.
    """
    view.refresh()
    if view.keyring.ids or not isinstance(store := view.inner, SQLStore) or not sieve.is_useful:
        return None
    bodies: list[str] = []
    for stretch in scans.stretches(store):
        if not stretch.is_whole or sieve.passes(stretch.metas, stretch.data):
            bodies += (body.id for body in read_bodies(store, stretch.ids()) if sieve.passes_body(body))
        if len(bodies) > _MOST_ROWS:
            return None
        yield ()
    rows = scans.rows_of(store, query.kind, bodies, [*sieve.names, *_UNSIFTABLE], _MOST_ROWS)
    return [row for row in rows if query.matches(row)] if len(rows) < _MOST_ROWS else None
