"""What the product offers: its events, its portal, and an email to a customer whose endpoint is in trouble."""

import os
from collections.abc import Callable

from pydantic import BaseModel, Field

from webhook_guard import Problem, Sender

SETTINGS_PAGE = "/settings/webhooks"
SUBJECTS = {"failing": "Your webhook endpoint is failing", "disabled": "Your webhook endpoint has been disabled"}


class Invoice(BaseModel):
    """The data of an invoice's events."""

    number: int
    total: int = Field(description="In cents.")


def create_sender(send_email: Callable[[str, str, str], None], **settings) -> Sender:
    """Make the sender. By default its store and its encryption key come from the environment."""
    is_local = os.environ.get("ALLOW_LOCAL_URLS") == "1"
    sender = Sender(allow_http=is_local, allow_networks=["127.0.0.1"] if is_local else [], **settings)
    sender.event_type("invoice.paid", Invoice, description="An invoice was paid.", example={"number": 7, "total": 4200})
    sender.portal("/webhooks/portal", title="Invoicer", return_url=SETTINGS_PAGE)

    @sender.on_problem
    def tell_the_customer(problem: Problem) -> None:
        if problem.kind in SUBJECTS and problem.tenant and not problem.ended_at:
            # A portal link soon expires, so the email leads to the page that makes one.
            text = f"Events are not reaching you. See why, and get what you have missed, at {SETTINGS_PAGE}."
            send_email(problem.tenant, SUBJECTS[problem.kind], text)

    return sender
