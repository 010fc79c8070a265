"""Stripe and Standard Webhooks endpoints in FastAPI.

export STRIPE_WEBHOOK_SECRET=whsec_... STANDARD_WEBHOOK_SECRET=whsec_...
uvicorn --app-dir examples fastapi_app:app
"""

import os

from fastapi import FastAPI

from webhook_guard import ASGIMiddleware, Event, WebhookGuard, providers

guard = WebhookGuard()
stripe = guard.endpoint("/webhooks/stripe", providers.Stripe(os.environ["STRIPE_WEBHOOK_SECRET"]))
standard = guard.endpoint("/webhooks/standard", providers.StandardWebhooks(os.environ["STANDARD_WEBHOOK_SECRET"]))


@stripe.on("invoice.paid")
def fulfil(event: Event) -> None:
    print(f"fulfilling invoice {event.payload['data']['object']['id']!r}", flush=True)


@standard.on("user.*")
async def sync_user(event: Event) -> None:
    print(f"syncing user {event.payload['data']['id']!r}", flush=True)


app = FastAPI()
app.add_middleware(ASGIMiddleware, guard=guard)


@app.get("/")
def home() -> str:
    return "Other routes are untouched."
