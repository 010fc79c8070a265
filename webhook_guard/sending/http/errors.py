"""Whose fault it is when a post gets no status.

A `JobError` is the delivery's. A customer may read its text, so what is for the operator alone goes in its notes.
"""

from webhook_guard.errors import JobError, WebhookGuardError

OUR_FAULT = "nothing was delivered, owing to a fault on our side"


class Unanswered(JobError):
    """The request was sent, and no status came back."""


class StaleConnection(Unanswered):
    """A kept connection was closed with no answer. The subscriber may or may not have read the request."""


class Blocked(JobError):
    """The proxy refused a host. That is about the host if it happens to one tenant, and about us if to all."""


class LocalFault(WebhookGuardError):
    """A post failed for a reason on our side, which says nothing about the subscriber.

    The message is for the operator, and may name settings. `for_customer` is what a customer may be told.
    """

    def __init__(self, message: str, for_customer: str = OUR_FAULT) -> None:
        super().__init__(message)
        self.for_customer = for_customer


class OutOfResources(LocalFault):
    """This process or machine has no descriptor, thread or memory to spare."""


def for_operator(error: BaseException) -> str:
    """Return an error's text with its notes, which may name our settings and our proxy."""
    return "; ".join([str(error), *getattr(error, "__notes__", ())])
