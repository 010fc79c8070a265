"""The signature schemes: a preset for each vendor, four generic ones, and `Provider` for your own."""

from webhook_guard.errors import ConfigError
from webhook_guard.providers.base import Provider as Provider
from webhook_guard.providers.generic import ECDSA as ECDSA
from webhook_guard.providers.generic import HMAC as HMAC
from webhook_guard.providers.generic import RSA as RSA
from webhook_guard.providers.generic import Ed25519 as Ed25519
from webhook_guard.providers.public_key import *  # noqa: F403
from webhook_guard.providers.request import SignedRequest as SignedRequest
from webhook_guard.providers.shared_secret import *  # noqa: F403
from webhook_guard.providers.standard_webhooks import StandardWebhooks as StandardWebhooks
from webhook_guard.providers.standard_webhooks import Svix as Svix
from webhook_guard.signatures import Header as Header


def catalogue() -> dict[str, type[Provider]]:
    """Every scheme that comes with the library, by name."""
    classes = [value for value in globals().values() if isinstance(value, type) and issubclass(value, Provider)]
    return {cls.name: cls for cls in sorted(classes, key=lambda cls: cls.name) if cls is not Provider}


def get(name: str) -> type[Provider]:
    """The class for a name such as "stripe" or "aws_sns". Case, hyphens and underscores do not matter."""
    known = catalogue()
    for candidate, cls in known.items():
        if _bare(candidate) == _bare(name):
            return cls
    raise ConfigError(f"no provider is called {name!r}; there are: {', '.join(known)}")


def _bare(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()
