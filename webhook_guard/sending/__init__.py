"""Sending webhooks: subscriptions, address checks and delivery."""
