"""How things are in a customer's words. The templates call these."""

import re
from datetime import datetime
from typing import NamedTuple

from webhook_guard.joblog.entries import Attempt, Entry
from webhook_guard.sending.subscriptions import Subscription
from webhook_guard.stores.keys import digest

PAUSED = "paused in the portal"
# The statuses that a customer can filter by.
STATUSES = {"succeeded": "Delivered", "dead": "Failed", "pending": "Waiting", "held": "Held", "discarded": "Cancelled"}
_WAITS = {
    "its subscription to be enabled": "It is held until its endpoint is resumed.",
    "earlier jobs with the same key": "It waits for earlier events, since its endpoint gets them in order.",
    "the end of a pause": "It waits because your server asked us to slow down.",
    "room under its limit": "It waits its turn under the endpoint's rate limit.",
}
_ENDINGS = {
    "the subscription was removed": "Its endpoint was deleted.",
    "the subscription stayed disabled": "Its endpoint stayed off for longer than events are held.",
    "it was held, and discarded": "It was dropped when its endpoint was resumed.",
}
_PATH = re.compile(r"""(https?:\\?/\\?/[^/\s"'<>?]+|(?<![\w<:/\\]))(?:\\?/|(?<=\w)\?)[^\s"'<>]+""", re.IGNORECASE)


class State(NamedTuple):
    """A badge: the class that colours it, and its word."""

    tone: str
    word: str


def health(endpoint: Subscription, now: datetime) -> State:
    """Return how an endpoint is doing."""
    if not endpoint.enabled:
        return State("discarded", "Paused") if endpoint.disabled_reason == PAUSED else State("disabled", "Disabled")
    if endpoint.failing_since:
        return State("failing", "Failing")
    is_slowed = endpoint.paused_until and endpoint.paused_until > now
    return State("pending", "Slowed") if is_slowed else State("active", "Active")


def turn(endpoint: Subscription) -> str:
    """Return text that changes with an endpoint's secret, and that says nothing of it."""
    return digest(("turn", endpoint.id, endpoint.secret), 2)


def status(delivery: Entry) -> State:
    """Return what has come of a delivery."""
    state = delivery.jobs[0].state
    if state == "pending":
        return State(state, "Retrying" if failure(delivery) else "Waiting")
    return State(state, STATUSES.get(state, "Sending"))


def attempts(delivery: Entry) -> list[Attempt]:
    """Return the attempts that say something of the customer's server, oldest first."""
    return [each for each in delivery.attempts if each.outcome in ("succeeded", "failed")]


def failure(delivery: Entry) -> str | None:
    """Say why a delivery's last attempt failed, if it did."""
    return next((result(each) for each in attempts(delivery)[-1:] if each.outcome == "failed"), None)


def result(attempt: Attempt) -> str:
    """Say how an attempt ended."""
    if attempt.status:
        hint = " Redirects are not followed." * (300 <= attempt.status < 400)
        return f"Your server answered {attempt.status}.{hint}"
    return sentence(attempt.error or "it failed")


def remark(delivery: Entry) -> str | None:
    """Say what a delivery waits for, or why it was given up."""
    [job] = delivery.jobs
    reason = job.reason or ""
    return _WAITS.get(job.waiting_for or "") or next(
        (_ENDINGS[each] for each in _ENDINGS if reason.startswith(each)), None
    )


def sentence(text: str) -> str:
    """Return one of the library's messages as a sentence for a customer."""
    text = re.sub(r"\b([Aa]) subscription\b", r"\1n endpoint", text).replace("subscription", "endpoint")
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def masked(text: str, read_only: bool) -> str:
    """Hide from a read-only session each path that a server has echoed, which may be that of its own URL."""
    return _PATH.sub(r"\1/…", text) if read_only else text


def span(seconds: float) -> str:
    """Return a length of time in round words."""
    for unit, size in ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1):
        if seconds >= size:
            return f"{(count := round(seconds / size))} {unit}{'s' * (count != 1)}"
    return "a second"
