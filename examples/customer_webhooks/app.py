"""A product whose customers manage their own webhooks."""

from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from webhooks import SETTINGS_PAGE, Invoice, create_sender

from webhook_guard import Sender

ACCOUNTS = {"ann@example.com": "acme", "bob@example.com": "globex"}


def signed_in(credentials: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]) -> str:
    """Return who is calling. This stands in for the login that your product already has."""
    if credentials.username not in ACCOUNTS or credentials.password != "demo":
        raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})
    return credentials.username


def print_email(account: str, subject: str, text: str) -> None:
    """This stands in for your mailer."""
    print(f"To {account}: {subject}. {text}")


def create_app(sender: Sender | None = None) -> FastAPI:
    """Make the app. Its routes are `def`, because the sender's methods block."""
    app, sender = FastAPI(title="Invoicer"), sender or create_sender(print_email)
    sender.init_app(app)

    @app.get(SETTINGS_PAGE)
    def webhook_settings(user: Annotated[str, Depends(signed_in)]):
        return RedirectResponse(sender.tenant(ACCOUNTS[user]).portal_link(actor=user))

    @app.post("/invoices/{number}/pay", status_code=204)
    def pay_invoice(user: Annotated[str, Depends(signed_in)], number: int, total: Annotated[int, Body(embed=True)]):
        invoice = Invoice(number=number, total=total)
        sender.tenant(ACCOUNTS[user]).send("invoice.paid", invoice, id=f"invoice-{number}-paid")

    @app.get("/webhooks/openapi.json")
    def describe_webhooks():
        return sender.openapi(title="Invoicer webhooks")

    return app
