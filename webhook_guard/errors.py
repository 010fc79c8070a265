"""The exceptions. `Rejected` is the fault of whoever sent a request; `ConfigError` is the developer's."""

from datetime import timedelta
from importlib.util import find_spec
from math import isfinite
from typing import TypeAlias

Duration: TypeAlias = float | timedelta

# The HTTP status for each reason to refuse a request.
REFUSALS = {
    "missing_signature": 401,
    "malformed_signature": 401,
    "bad_signature": 401,
    "stale_timestamp": 401,
    "body_too_large": 413,
    "incomplete_body": 400,
    "body_timeout": 408,
    "length_required": 411,
    "malformed_payload": 400,
    "method_not_allowed": 405,
    "https_required": 403,
    "handler_failed": 500,
    "in_progress": 503,
    "retry_later": 503,
    "store_unavailable": 503,
    "key_unavailable": 503,
    "overloaded": 503,
}


class WebhookGuardError(Exception):
    """The root of this library's errors."""


class ConfigError(WebhookGuardError):
    """A setting, or a use of the library, that cannot work.

    field: the argument at fault, where a sender's customer may have typed it.
    """

    field: str | None = None


class NotFound(ConfigError):
    """There is no such subscription, or it is another tenant's."""


class InvalidURL(ConfigError):
    """A subscriber's URL that the sender will not post to."""


class StoreUnavailable(WebhookGuardError):
    """The store is down, full or locked. Trying again later may work."""


class Rejected(WebhookGuardError):
    """A request was refused. The caller sees `reason` and `status`; `detail` goes only to the log.

    A reason that is not one of the library's has the status 401. `retry_after` is the seconds to ask for with a 503.
    """

    def __init__(self, reason: str, detail: str = "", retry_after: float = 5) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail
        self.status = REFUSALS.get(reason, 401)
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}" if self.detail else self.reason


class UnknownTenant(Rejected):
    """A request was refused because the key lookup does not know its path."""


class RetryLater(Exception):
    """Raise this in a handler to run again after a wait, with no error report and no attempt spent."""

    def __init__(self, after: Duration = 60) -> None:
        self.after = seconds(after, "after", allow_zero=True)
        super().__init__(self.after)


class Discard(Exception):
    """Raise this in a handler to finish its job without success and without retries."""


class Interrupted(BaseException):
    """Stops a handler between steps, when its job is no longer its own. `except Exception` does not catch it."""


class JobError(Exception):
    """A failure that the library found itself, so that there is no traceback worth keeping."""


class FatalError(JobError):
    """A failure after which the job is dead at once."""


def seconds(value: Duration, setting: str, *, allow_zero: bool = False) -> float:
    """Return a duration in seconds, or raise a `ConfigError` that names the setting."""
    number = value.total_seconds() if isinstance(value, timedelta) else value
    is_number = isinstance(number, int | float) and not isinstance(number, bool) and isfinite(number)
    if not is_number or number < 0 or (number == 0 and not allow_zero):
        raise ConfigError(f"{setting} must be a positive number of seconds or a timedelta, not {value!r}")
    return float(number)


def positive(value: int, setting: str) -> int:
    """Return a whole number of at least 1, or raise a `ConfigError` that names the setting."""
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise ConfigError(f"{setting} must be a whole number of at least 1, not {value!r}")
    return value


def require_extra(extra: str, module: str, feature: str) -> None:
    """Raise a `ConfigError` that says what to install, unless `module` is there."""
    if find_spec(module) is None:
        raise ConfigError(f"{feature} needs the {extra!r} extra: install webhook-guard[{extra}]")
