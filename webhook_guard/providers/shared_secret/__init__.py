"""Presets for vendors that sign with a shared secret."""

from webhook_guard.providers.shared_secret.adyen import Adyen
from webhook_guard.providers.shared_secret.bitbucket import Bitbucket
from webhook_guard.providers.shared_secret.calendly import Calendly
from webhook_guard.providers.shared_secret.clerk import Clerk
from webhook_guard.providers.shared_secret.docusign import DocuSign
from webhook_guard.providers.shared_secret.dropbox import Dropbox
from webhook_guard.providers.shared_secret.gitea import Gitea
from webhook_guard.providers.shared_secret.github import GitHub
from webhook_guard.providers.shared_secret.gitlab import GitLab
from webhook_guard.providers.shared_secret.hubspot import HubSpot
from webhook_guard.providers.shared_secret.intercom import Intercom
from webhook_guard.providers.shared_secret.jira import Jira
from webhook_guard.providers.shared_secret.lemon_squeezy import LemonSqueezy
from webhook_guard.providers.shared_secret.line import Line
from webhook_guard.providers.shared_secret.linear import Linear
from webhook_guard.providers.shared_secret.mailgun import Mailgun
from webhook_guard.providers.shared_secret.meta import Meta
from webhook_guard.providers.shared_secret.mux import Mux
from webhook_guard.providers.shared_secret.notion import Notion
from webhook_guard.providers.shared_secret.openai import OpenAI
from webhook_guard.providers.shared_secret.paddle import Paddle
from webhook_guard.providers.shared_secret.pagerduty import PagerDuty
from webhook_guard.providers.shared_secret.paystack import Paystack
from webhook_guard.providers.shared_secret.polar import Polar
from webhook_guard.providers.shared_secret.razorpay import Razorpay
from webhook_guard.providers.shared_secret.replicate import Replicate
from webhook_guard.providers.shared_secret.resend import Resend
from webhook_guard.providers.shared_secret.sentry import Sentry
from webhook_guard.providers.shared_secret.shopify import Shopify
from webhook_guard.providers.shared_secret.slack import Slack
from webhook_guard.providers.shared_secret.square import Square
from webhook_guard.providers.shared_secret.stripe import Stripe
from webhook_guard.providers.shared_secret.supabase import Supabase
from webhook_guard.providers.shared_secret.twilio import Twilio
from webhook_guard.providers.shared_secret.twitch import Twitch
from webhook_guard.providers.shared_secret.typeform import Typeform
from webhook_guard.providers.shared_secret.vercel import Vercel
from webhook_guard.providers.shared_secret.woocommerce import WooCommerce
from webhook_guard.providers.shared_secret.workos import WorkOS
from webhook_guard.providers.shared_secret.xero import Xero
from webhook_guard.providers.shared_secret.zendesk import Zendesk
from webhook_guard.providers.shared_secret.zoom import Zoom

__all__ = [
    "Adyen",
    "Bitbucket",
    "Calendly",
    "Clerk",
    "DocuSign",
    "Dropbox",
    "GitHub",
    "GitLab",
    "Gitea",
    "HubSpot",
    "Intercom",
    "Jira",
    "LemonSqueezy",
    "Line",
    "Linear",
    "Mailgun",
    "Meta",
    "Mux",
    "Notion",
    "OpenAI",
    "Paddle",
    "PagerDuty",
    "Paystack",
    "Polar",
    "Razorpay",
    "Replicate",
    "Resend",
    "Sentry",
    "Shopify",
    "Slack",
    "Square",
    "Stripe",
    "Supabase",
    "Twilio",
    "Twitch",
    "Typeform",
    "Vercel",
    "WooCommerce",
    "WorkOS",
    "Xero",
    "Zendesk",
    "Zoom",
]
