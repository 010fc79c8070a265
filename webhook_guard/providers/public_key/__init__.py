"""Presets for vendors that sign with a private key."""

from webhook_guard.providers.public_key.alipay import Alipay
from webhook_guard.providers.public_key.apple_app_store import AppleAppStore
from webhook_guard.providers.public_key.aws_sns import AwsSns
from webhook_guard.providers.public_key.discord import Discord, DiscordEvents
from webhook_guard.providers.public_key.google_pubsub import GooglePubSub
from webhook_guard.providers.public_key.kick import Kick
from webhook_guard.providers.public_key.paypal import PayPal
from webhook_guard.providers.public_key.rfc9421 import HttpMessageSignatures
from webhook_guard.providers.public_key.sendgrid import SendGrid
from webhook_guard.providers.public_key.telnyx import Telnyx
from webhook_guard.providers.public_key.wechat_pay import WeChatPay
from webhook_guard.providers.public_key.wise import Wise

__all__ = [
    "Alipay",
    "AppleAppStore",
    "AwsSns",
    "Discord",
    "DiscordEvents",
    "GooglePubSub",
    "HttpMessageSignatures",
    "Kick",
    "PayPal",
    "SendGrid",
    "Telnyx",
    "WeChatPay",
    "Wise",
]
