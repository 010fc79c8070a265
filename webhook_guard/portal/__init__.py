"""The portal: the pages on which a sender's customers manage their own webhooks.

Strangers with an account drive it. So every view reaches the store only through the session's `Tenant`, and says only
what `words` lets it. A customer's *endpoint* is what the rest of the library calls a subscription.
"""

from webhook_guard.portal.site import Portal

__all__ = ["Portal"]
