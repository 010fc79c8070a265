"""The library's logger, and how others' text is made safe to put in it."""

import logging

logger = logging.getLogger("webhook_guard")


def printable(text: str, limit: int = 200) -> str:
    """Cut `text` to `limit` and escape what could act on a terminal, forge a log line or upset a database."""
    text = text[:limit]
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
