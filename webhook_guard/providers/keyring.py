"""A provider's keys: one, a list for rotation, or a lookup by path parameters."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from webhook_guard.concurrency import BLOCKING, drive
from webhook_guard.errors import ConfigError, Rejected, UnknownTenant
from webhook_guard.signatures import Key


class Keyring:
    """The keys that a provider trusts. `fixed` holds them, or is None where they are looked up for each request.

    material: a key, a list of keys, or a function from the path's parameters to either.
    load: reads one key, and raises `ConfigError` if it cannot.
    may_find_none: whether a lookup that knows no key gives no keys, where it would otherwise refuse the request.
    """

    def __init__(self, material: Any, load: Callable[[Any], Key], *, may_find_none: bool = False) -> None:
        self._load = load
        self._may_find_none = may_find_none
        self._load_cached = lru_cache(maxsize=1024)(load)
        self._lookup = material if callable(material) else None
        self.fixed: Sequence[Key] | None = None if self._lookup else self._load_all(material, load)

    @classmethod
    def empty(cls) -> "Keyring":
        """Return a keyring with no keys, for a provider that fetches its keys."""
        keyring = cls(lambda params: None, lambda material: material)
        keyring._lookup, keyring.fixed = None, ()
        return keyring

    def get(self, params: Mapping[str, str]) -> Sequence[Key]:
        """Return the keys for these path parameters, waiting in this thread for any lookup."""
        return self.fixed if self.fixed is not None else drive(self.look_up(params, BLOCKING.call))

    async def look_up(self, params: Mapping[str, str], call: Callable[..., Awaitable[Any]]) -> Sequence[Key]:
        """Have `call` call the user's lookup. Raise `Rejected` if it fails or knows no key for `params`."""
        assert self._lookup is not None
        try:
            material = await call(self._lookup, dict(params))
        except LookupError:  # As from `secrets[params["tenant"]]`: the tenant is unknown.
            material = None
        except Exception as error:
            raise Rejected("key_unavailable", f"the key lookup raised {type(error).__name__}") from error
        if material is None:
            if self._may_find_none:
                return ()
            raise UnknownTenant("bad_signature", "the key lookup knows no key for this path")
        try:
            return self._load_all(material, self._load_looked_up)
        except ConfigError as error:
            raise Rejected("bad_signature", f"the key lookup gave no usable key ({error})") from None

    def _load_looked_up(self, material: Any) -> Key:
        return self._load_cached(material) if isinstance(material, str | bytes) else self._load(material)

    @staticmethod
    def _load_all(material: Any, load: Callable[[Any], Key]) -> list[Key]:
        materials = material if isinstance(material, list | tuple) else [material]
        if not materials:
            raise ConfigError("the list of secrets or keys is empty")
        return [load(each) for each in materials]
