"""How an attempt ended."""

import traceback
from types import TracebackType

from msgspec import Struct

from webhook_guard.errors import Discard, RetryLater
from webhook_guard.replies import Reply

SUCCEEDED = "succeeded"
DISCARDED = "discarded"
FAILED = "failed"
FATAL = "fatal"  # Failed, and another attempt could not help.
DEFERRED = "deferred"  # RetryLater.
LOST = "lost"  # The lease ran out.
INTERRUPTED = "interrupted"  # Cancelled by a shutdown.
RELEASED = "released"  # Claimed, and given back before it began.
FAILURES = (FAILED, FATAL, LOST)

_MAX_TRACEBACK = 8000


class JobError(Exception):
    """A failure that the library found itself, so that there is no traceback worth keeping."""


class FatalError(JobError):
    """The job is dead at once."""


class Outcome(Struct, frozen=True):
    kind: str
    error: BaseException | None = None
    reply: Reply | None = None
    after: float = 0.0  # The least wait before another attempt.
    status: int | None = None
    response: str | None = None

    def describe(self) -> tuple[str | None, str | None]:
        """The error in a line, and its traceback."""
        error = self.error
        if error is None:
            return None, None
        if isinstance(error, RetryLater):
            return f"asked to run again after {error.after:g} s", None
        if isinstance(error, JobError | Discard):
            return _encodable(str(error)[:_MAX_TRACEBACK]), None
        summary = "".join(traceback.format_exception_only(error)).strip()
        trace = "".join(traceback.format_exception(type(error), error, users_part(error)))
        return _encodable(summary[:500]), _encodable(trace[-_MAX_TRACEBACK:])


SUCCESS = Outcome(SUCCEEDED)


def outcome_of(error: BaseException) -> Outcome:
    if isinstance(error, RetryLater):
        return Outcome(DEFERRED, error, after=error.after)
    if isinstance(error, Discard):
        return Outcome(DISCARDED, error)
    return Outcome(FATAL if isinstance(error, FatalError) else FAILED, error)


def users_part(error: BaseException) -> TracebackType | None:
    """The traceback from the first frame that is not this library's."""
    entry = error.__traceback__
    while entry and entry.tb_frame.f_globals.get("__name__", "").startswith("webhook_guard."):
        entry = entry.tb_next
    return entry


def _encodable(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()
