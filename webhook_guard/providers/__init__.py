"""The signature schemes: a preset for each vendor, four generic ones, and `Provider` for your own."""

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any

from webhook_guard.errors import ConfigError
from webhook_guard.providers.base import Provider as Provider
from webhook_guard.providers.generic import ECDSA as ECDSA
from webhook_guard.providers.generic import HMAC as HMAC
from webhook_guard.providers.generic import RSA as RSA
from webhook_guard.providers.generic import Ed25519 as Ed25519
from webhook_guard.providers.request import SignedRequest as SignedRequest
from webhook_guard.providers.standard_webhooks import StandardWebhooks as StandardWebhooks
from webhook_guard.providers.standard_webhooks import Svix as Svix
from webhook_guard.signatures import Header as Header

if TYPE_CHECKING:
    from webhook_guard.providers.public_key import *  # noqa: F403
    from webhook_guard.providers.shared_secret import *  # noqa: F403
else:

    def __getattr__(name):
        """The presets are imported on first use: together they take a fifth of the library's import time."""
        for cls in _presets() if name[:1].isupper() else ():
            if cls.__name__ == name:
                return cls
        raise AttributeError(f"there is no provider {name!r}; providers.catalogue() lists them")

    def __dir__():
        return [*globals(), *(cls.__name__ for cls in _presets())]


def _presets() -> Iterator[Any]:
    for family in ("shared_secret", "public_key"):
        module = import_module(f"{__name__}.{family}")
        yield from (getattr(module, name) for name in module.__all__)


def catalogue() -> dict[str, type[Provider]]:
    """Every scheme that comes with the library, by name."""
    classes: list[type[Provider]] = [HMAC, Ed25519, RSA, ECDSA, StandardWebhooks, Svix, *_presets()]
    return {cls.name: cls for cls in sorted(classes, key=lambda cls: cls.name)}


def get(name: str) -> type[Provider]:
    """The class for a name such as "stripe" or "aws_sns". Case, hyphens and underscores do not matter."""
    known = catalogue()
    for candidate, cls in known.items():
        if _bare(candidate) == _bare(name):
            return cls
    raise ConfigError(f"no provider is called {name!r}; there are: {', '.join(known)}")


def _bare(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()
