"""Noticing an event that has no handler only because of a slip in its type or in a handler's pattern."""

import re
from difflib import SequenceMatcher

from webhook_guard.log import logger, printable
from webhook_guard.receiving.endpoints import Endpoint

_MOST_TYPES, _LONGEST_TYPE = 1024, 200
_SHORT = 8  # Below this many letters, a second difference makes another word.
_PREFIXES = ("un", "re", "de", "in")  # As do these: "unlocked" is no slip for "locked".
_WORD_BREAK = re.compile(r"[./:]")
_PUNCTUATION = re.compile(r"[\W_]")


class NearMisses:
    """Warns of an endpoint's near misses, once for each type. Vendors send many types that nobody wants."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._seen: set[str] = set()

    def note(self, type: str) -> None:
        """Warn if this type has no handler, and is empty or close to a handler's pattern."""
        endpoint, start = self._endpoint, type[:_LONGEST_TYPE]
        if start in self._seen or len(self._seen) >= _MOST_TYPES or endpoint.forward or endpoint.matching(type):
            return
        self._seen.add(start)
        facts = {"action": "near_miss", "endpoint": endpoint.name, "event_type": printable(type) or None}
        patterns = [pattern for handler in endpoint.handlers for pattern in handler.patterns]
        if patterns and not type:
            logger.warning('%s: an event has no type, so only a handler for "*" would run', endpoint.name, extra=facts)
        elif near := next((pattern for pattern in patterns if _is_near(pattern, start)), None):
            message = '%s: no handler matches the type "%s", but there is one for "%s"'
            logger.warning(message, endpoint.name, printable(type), near, extra=facts)


def _is_near(pattern: str, type: str) -> bool:
    wanted, words = _WORD_BREAK.split(pattern), _WORD_BREAK.split(type)
    # A pattern may cover more words than it has, and its stars stand for the type's own.
    pairs = [(each, word) for each, word in zip(wanted, words, strict=False) if each != "*"]
    if _is_slip(pattern, type):
        return True
    return len(words) >= len(wanted) and _is_slip("".join(each for each, _ in pairs), "".join(w for _, w in pairs))


def _is_slip(one: str, other: str) -> bool:
    """Say whether two texts differ only in case, in punctuation, and in a letter or two."""
    one, other = (_PUNCTUATION.sub("", text.casefold()) for text in (one, other))
    if not one or abs(len(one) - len(other)) > 2:
        return False
    shorter, longer = sorted((one, other), key=len)
    if any(longer[:at] + longer[at + 2 :] == shorter for at in range(len(longer)) if longer.startswith(_PREFIXES, at)):
        return False
    changes = SequenceMatcher(None, one, other, autojunk=False).get_opcodes()
    distance = sum(max(b - a, d - c) for kind, a, b, c, d in changes if kind != "equal")
    return distance <= (1 if len(longer) < _SHORT else 2)
