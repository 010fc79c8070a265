"""Why a signature does not match. A cause is named only if undoing it makes the signature verify.

No text here holds a key, a signature, a URL or any of the body.
"""

from webhook_guard.providers.explaining.diagnosis import diagnose, explain

__all__ = ["diagnose", "explain"]
