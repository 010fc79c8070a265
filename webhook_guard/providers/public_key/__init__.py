"""Presets for vendors that sign with a private key."""

from webhook_guard.providers.public_key.discord import Discord, DiscordEvents
from webhook_guard.providers.public_key.sendgrid import SendGrid

__all__ = ["Discord", "DiscordEvents", "SendGrid"]
