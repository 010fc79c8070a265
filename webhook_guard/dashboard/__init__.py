"""The dashboard: a server-rendered view of `guard.inbox` and `sender.outbox`, with no script and no outside asset."""

from webhook_guard.dashboard.site import Dashboard

__all__ = ["Dashboard"]
