"""Checking what a customer types into a subscription.

Each check takes a value of any type and size. It returns the clean value, or raises a `ConfigError` whose message can
be shown to the customer and quotes no secret.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import islice
from numbers import Real
from typing import Any

from webhook_guard.errors import ConfigError
from webhook_guard.signatures.keys import STRAY

MAX_TYPES, MAX_TYPE_LENGTH = 500, 200
MAX_HEADERS, MAX_HEADER_NAME_LENGTH, MAX_HEADERS_LENGTH = 20, 100, 8192
MAX_DESCRIPTION_LENGTH = 1000
MAX_TENANT_LENGTH = 1000
MAX_VERSION_LENGTH = 100
MIN_RATE, MAX_RATE = 0.00001, 1_000_000

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_OUR_PREFIXES = ("webhook-", "proxy-")
_OUR_HEADERS = frozenset(
    {
        "host", "user-agent", "content-type", "content-length", "content-encoding", "accept-encoding",
        "connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade", "expect",
    }
)  # fmt: skip


@contextmanager
def field(name: str) -> Iterator[None]:
    """Give a `ConfigError` that is raised within the name of the `field` at fault, so that a form can place it."""
    try:
        yield
    except ConfigError as error:
        vars(error)["field"] = name
        raise


def check_types(types: object) -> list[str]:
    """Return a subscription's type patterns, each once. `types` is one pattern or several."""
    if isinstance(types, bytes | Mapping) or not isinstance(types, Iterable):
        raise ConfigError(f'types must be a list of text, as in ["invoice.*"], not {type(types).__name__}')
    patterns = [types] if isinstance(types, str) else list(islice(types, MAX_TYPES + 1))
    if not 1 <= len(patterns) <= MAX_TYPES:
        raise ConfigError(f'types must hold 1 to {MAX_TYPES} patterns; "*" matches every type')
    return list(dict.fromkeys(check_text(pattern, "each of the types", 1, MAX_TYPE_LENGTH) for pattern in patterns))


def check_headers(headers: object, reserved: Iterable[str] = ()) -> dict[str, str]:
    """Return a subscription's own headers. `reserved` names those that its signature scheme sets."""
    if headers is None:
        return {}
    if not isinstance(headers, Mapping):
        raise ConfigError(f"headers must map names to values, and cannot be {type(headers).__name__}")
    if len(headers) > MAX_HEADERS:
        raise ConfigError(f"a subscription has at most {MAX_HEADERS} headers")
    ours = _OUR_HEADERS.union(map(_as_received, reserved))
    clean: dict[str, str] = {}
    for given, value in headers.items():
        name = check_text(given, "a header's name", 1, MAX_HEADER_NAME_LENGTH)
        if not _HEADER_NAME.fullmatch(name):  # It is not quoted, since it may be a whole line with its token.
            raise ConfigError("a header's name holds letters, digits and hyphens, and no space or colon")
        if _as_received(name) in ours or _as_received(name).startswith(_OUR_PREFIXES):
            raise ConfigError(f"the header {name} is reserved for the sender")
        if _as_received(name) in map(_as_received, clean):
            raise ConfigError(f"the header {name} is given twice")
        clean[name] = check_header_value(value, f"the value of the header {name}")
    if sum(len(name) + len(value) for name, value in clean.items()) > MAX_HEADERS_LENGTH:
        raise ConfigError(f"headers hold at most {MAX_HEADERS_LENGTH} characters in all")
    return clean


def check_header_value(value: object, setting: str) -> str:
    """Return text that can be sent as one header's value. `setting` names it in errors."""
    text = check_text(value, setting, 1, MAX_HEADERS_LENGTH)
    if not text.isascii():
        raise ConfigError(f"{setting} must be ASCII")
    return text


def check_description(description: object) -> str:
    """Return a description, which may have several lines. None is the empty one."""
    if description is None:
        return ""
    text = _stripped(description, "description").replace("\r\n", "\n").replace("\r", "\n")
    if len(text) > MAX_DESCRIPTION_LENGTH or _CONTROLS.search(text):
        raise ConfigError(f"description holds at most {MAX_DESCRIPTION_LENGTH} characters, and no control characters")
    return text


def check_rate(rate: object) -> float | None:
    """Return a number of deliveries a second, or None for no limit."""
    if rate is None:
        return None
    if isinstance(rate, Real | Decimal) and not isinstance(rate, bool):
        with suppress(OverflowError, ValueError):
            if MIN_RATE <= float(rate) <= MAX_RATE:
                return float(rate)
    raise ConfigError(f"rate must be a number of deliveries a second, from {MIN_RATE:.5f} to {MAX_RATE:,}")


def check_flag(value: object, setting: str) -> bool:
    """Return True or False. Text is refused, since "false" would mean yes."""
    if not isinstance(value, bool):
        raise ConfigError(f"{setting} must be True or False, not {type(value).__name__}")
    return value


def check_tenant(tenant: object) -> str | None:
    """Return a tenant's name exactly as it is, since tidying it could make two tenants one. None is no tenant."""
    if not isinstance(tenant, str | None):
        raise ConfigError(f"tenant must be text or None, not {type(tenant).__name__}")
    if tenant and (len(tenant) > MAX_TENANT_LENGTH or _SURROGATE.search(tenant)):
        raise ConfigError(f"tenant holds at most {MAX_TENANT_LENGTH} characters, and no half of a surrogate pair")
    return None if tenant is None else str.__str__(tenant)  # An enum's member counts as its text.


def check_text(value: object, setting: str, shortest: int, longest: int) -> str:
    """Return one line of text without the space around it. `setting` names it in errors."""
    text = _stripped(value, setting)
    if not shortest <= len(text) <= longest:
        raise ConfigError(f"{setting} must be {shortest} to {longest} characters{'' if text else ', and not blank'}")
    if not text.isprintable():
        raise ConfigError(f"{setting} must be one line, with no control or invisible characters")
    return text


def _stripped(value: Any, setting: str) -> str:
    text = value.get_secret_value() if hasattr(value, "get_secret_value") else value  # pydantic's SecretStr
    if not isinstance(text, str):
        raise ConfigError(f"{setting} must be text, not {type(text).__name__}")
    return text.strip(STRAY)


def _as_received(name: str) -> str:
    """Return a header's name as many servers read it: in one case, and with an underscore as a hyphen."""
    return name.lower().replace("_", "-")
