"""Presets for vendors that sign with a shared secret."""

from webhook_guard.providers.shared_secret.github import GitHub
from webhook_guard.providers.shared_secret.shopify import Shopify
from webhook_guard.providers.shared_secret.slack import Slack
from webhook_guard.providers.shared_secret.stripe import Stripe

__all__ = ["GitHub", "Shopify", "Slack", "Stripe"]
