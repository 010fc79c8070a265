"""Keeping a subscriber's URL, which may hold a token, out of what is recorded of its answers."""

import re
from functools import lru_cache
from urllib.parse import unquote, urlsplit

_MARK = "[redacted]"
# However an echo is escaped, for HTML, JSON or another URL, these stay as they are. Shorter ones are mostly words.
_TOKEN = re.compile(r"[\w-]{8,}")
_TELLING = 4


def redacted(text: str, url: str, is_cut: bool) -> str:
    secrets = _secrets(url)
    for secret in secrets:
        text = text.replace(secret, _MARK)
    if is_cut:  # Perhaps in the middle of one.
        for secret in secrets:
            start = text.rfind(secret[:_TELLING])
            if start >= 0 and secret.startswith(text[start:]):
                text = text[:start] + _MARK
    return text


@lru_cache(maxsize=4096)
def _secrets(url: str) -> list[str]:
    """Longest first, so that a part does not break up the whole."""
    _, _, path, query, _ = urlsplit(url)
    found = {path, query, *query.split("&")}
    found |= {unquote(text) for text in found} | set(_TOKEN.findall(unquote(f"{path}?{query}")))
    return sorted((text for text in found if len(text) > 1), key=len, reverse=True)
