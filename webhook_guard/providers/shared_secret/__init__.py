"""Presets for vendors that sign with a shared secret."""

from webhook_guard.providers.shared_secret.stripe import Stripe

__all__ = ["Stripe"]
