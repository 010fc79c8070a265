"""How an attempt ended."""

import traceback
from collections.abc import Sequence
from enum import StrEnum
from types import TracebackType
from typing import TYPE_CHECKING

from msgspec import Struct

from webhook_guard.errors import Discard, FatalError, Interrupted, JobError, RetryLater
from webhook_guard.log import logger
from webhook_guard.replies import Reply

if TYPE_CHECKING:
    from webhook_guard.jobs.states import Job

_MAX_TRACEBACK = 8000


class Ending(StrEnum):
    """The ways in which an attempt can end, as the log of attempts spells them."""

    RUNNING = "running"  # It has not ended yet.
    SUCCEEDED = "succeeded"
    DISCARDED = "discarded"
    FAILED = "failed"
    FATAL = "fatal"  # It failed, and another attempt could not help.
    DEFERRED = "deferred"  # The handler raised RetryLater.
    LOST = "lost"  # The lease ran out.
    INTERRUPTED = "interrupted"  # A shutdown cancelled it, or its kept connection had been closed. It is made again.
    RELEASED = "released"  # It was claimed, and given back before it began.


FAILURES = (Ending.FAILED, Ending.FATAL, Ending.LOST)


class Outcome(Struct, frozen=True):
    """What an attempt came to."""

    ending: Ending
    error: BaseException | None = None
    reply: Reply | None = None  # A handler's own answer to the vendor.
    after: float = 0.0  # The least wait before another attempt.
    status: int | None = None  # A subscriber's HTTP status, and the start of its response.
    response: str | None = None
    holds: bool = False  # Whether the job is now to be held, since its subscription is disabled.
    request_headers: dict[str, str] | None = None  # As the log is to show them.
    response_headers: dict[str, str] | None = None
    tasks: Sequence["Job"] = ()  # What a success adds to its record. Each is `due` so many seconds after it.

    def describe(self) -> tuple[str | None, str | None]:
        """Return the error in a line, and its traceback."""
        error = self.error
        if error is None:
            return None, None
        if isinstance(error, RetryLater):
            return f"asked to run again after {error.after:g} s", None
        if isinstance(error, JobError | Discard | Interrupted):
            return encodable(str(error)[:_MAX_TRACEBACK]), None
        summary = "".join(traceback.format_exception_only(error)).strip()
        trace = "".join(traceback.format_exception(type(error), error, users_part(error)))
        return encodable(summary[:500]), encodable(trace[-_MAX_TRACEBACK:])


SUCCESS = Outcome(Ending.SUCCEEDED)
RELEASE = Outcome(Ending.RELEASED)
LOSS = Outcome(
    Ending.LOST, JobError("the attempt did not finish: its process died or stalled, or its request was cut off")
)


def outcome_of(error: BaseException) -> Outcome:
    """Return the outcome of an attempt that raised this."""
    if isinstance(error, RetryLater):
        return Outcome(Ending.DEFERRED, error, after=error.after)
    if isinstance(error, Discard):
        return Outcome(Ending.DISCARDED, error)
    if isinstance(error, Interrupted):
        return Outcome(Ending.INTERRUPTED, error)
    return Outcome(Ending.FATAL if isinstance(error, FatalError) else Ending.FAILED, error)


def users_part(error: BaseException) -> TracebackType | None:
    """Return an error's traceback from the first frame that is not this library's."""
    entry = error.__traceback__
    while entry and entry.tb_frame.f_globals.get("__name__", "").startswith("webhook_guard."):
        entry = entry.tb_next
    return entry


def encodable(text: str) -> str:
    """Spell out any half of a surrogate pair, which cannot be stored."""
    return text.encode("utf-8", "backslashreplace").decode()


def log_without_text(who: str, error: BaseException, **facts: str) -> None:
    """Log where a user's function raised. The message and the source lines are left out, since they may hold a key."""
    frames = traceback.walk_tb(users_part(error))
    places = "".join(f'\n  File "{f.f_code.co_filename}", line {line}, in {f.f_code.co_name}' for f, line in frames)
    logger.error("%s raised\nTraceback (most recent call last):%s\n%s", who, places, type(error).__name__, extra=facts)
