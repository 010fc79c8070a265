"""Stripe and Standard Webhooks endpoints in Flask.

export STRIPE_WEBHOOK_SECRET=whsec_... STANDARD_WEBHOOK_SECRET=whsec_...
gunicorn --chdir examples flask_app:app
"""

import os

from flask import Flask

from webhook_guard import Event, WebhookGuard, providers

guard = WebhookGuard()
stripe = guard.endpoint("/webhooks/stripe", providers.Stripe(os.environ["STRIPE_WEBHOOK_SECRET"]))
standard = guard.endpoint("/webhooks/standard", providers.StandardWebhooks(os.environ["STANDARD_WEBHOOK_SECRET"]))


@stripe.on("invoice.paid")
def fulfil(event: Event) -> None:
    print(f"fulfilling invoice {event.payload['data']['object']['id']!r}", flush=True)


@standard.on("user.*")
def sync_user(event: Event) -> None:
    print(f"syncing user {event.payload['data']['id']!r}", flush=True)


app = Flask(__name__)
guard.init_app(app)


@app.get("/")
def home() -> str:
    return "Other routes are untouched."
