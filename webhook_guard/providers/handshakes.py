"""What vendors' checks of an endpoint have in common."""

from webhook_guard.replies import Reply


def echo(challenge: str) -> Reply:
    """The caller's own text, marked so that no browser runs it."""
    return Reply(body=challenge.encode("utf-8", "replace"), headers={"X-Content-Type-Options": "nosniff"})
