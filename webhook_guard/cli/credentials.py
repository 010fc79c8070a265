"""Making a provider from `--provider`, a key and `--set`."""

import inspect
import os
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any
from urllib.parse import unquote, urlsplit

import click

from webhook_guard import providers
from webhook_guard.cli import values
from webhook_guard.cli.targets import load_quietly
from webhook_guard.errors import ConfigError
from webhook_guard.providers import Header, Provider
from webhook_guard.receiving.endpoints import Endpoint
from webhook_guard.signatures.algorithms import Asymmetric
from webhook_guard.signatures.keys import load_private_key

SECRET_VARIABLE = "WEBHOOK_GUARD_SECRET"
_KEY_PARAMETERS = ("self", "key", "secret", "public_key")
_WORDS = {"true": True, "false": False, "none": None}

Settings = Sequence[tuple[str, Any]]


def provider_options(half: str, *, required: bool = True) -> values.Decorator:
    """Return the options that name a provider and its key. `half` of a key pair is "private" or "public"."""
    return values.together(
        click.option(
            "-p",
            "--provider",
            "name",
            required=required,
            metavar="NAME",
            help="One of `webhook-guard providers`; or module:variable, for your own provider or an endpoint's.",
        ),
        click.option(
            "--secret", type=_secret, metavar="TEXT", help=f"The secret, or @FILE; or set ${SECRET_VARIABLE}."
        ),
        click.option("--secret-file", type=values.file_text, metavar="FILE", help="A file that holds the secret."),
        click.option(
            f"--{half}-key", "key", type=_key, metavar="FILE", help="For a public-key scheme: a file, or text."
        ),
        click.option(
            "--set",
            "settings",
            type=_setting,
            multiple=True,
            metavar="NAME=VALUE",
            help="A setting of the provider, such as header=X-Sig. `webhook-guard providers NAME` lists them.",
        ),
    )


def for_verifying(name: str, secret: str | None, secret_file: str | None, key: Any, settings: Settings) -> Provider:
    """Return the provider that the options describe, with the secret or the public key to verify with."""
    found, material = _find(name), _one_of(secret, secret_file, key)
    if isinstance(found, Provider):
        return _as_configured(found, name, settings, has_key=material is not None)
    material = _or_from_environment(material)
    if material is None and not found.key_is_optional:
        raise _no_key(found, "--public-key")
    return _build(found, material, settings)


def for_signing(
    name: str, secret: str | None, secret_file: str | None, key: Any, settings: Settings
) -> tuple[Provider, Any]:
    """Return the provider that the options describe, and what to pass as `private_key=`."""
    found, material = _find(name), _one_of(secret, secret_file, key)
    if isinstance(found, Provider):
        return _as_configured(found, name, settings, has_key=False), material
    material = _or_from_environment(material)
    if material is None:
        raise _no_key(found, "--private-key")
    is_pair = isinstance(found.algorithm, Asymmetric) and "algorithm" not in dict(settings)
    if key is None and not is_pair and not material.lstrip().startswith(("whsk_", "-----BEGIN")):
        return _build(found, material, settings), None
    try:
        private = load_private_key(material)
    except ConfigError as error:
        raise click.UsageError(f"{error}; if you meant a file, check its path and that it is UTF-8") from None
    return _build(found, private.public_key(), settings), private


def public_url_of(name: str, url: str) -> str | None:
    """Return what the vendor signs for a request to `url`, if `--provider` names an endpoint with a `public_url`."""
    if ":" not in name or not isinstance(endpoint := load_quietly(name), Endpoint):
        return None
    parts = urlsplit(url)
    # From the end, since the app may be mounted under a prefix.
    segments = zip(*(reversed(path.strip("/").split("/")) for path in (endpoint.path, parts.path)), strict=False)
    return endpoint.url({each[1:-1]: unquote(value) for each, value in segments if each.startswith("{")}, parts.query)


def provider_class(name: str) -> type[Provider]:
    """Return the class with this name, or raise a usage error that suggests the nearest one."""
    try:
        return providers.get(name)
    except ConfigError:
        close = get_close_matches(name.lower(), providers.catalogue(), 1)
        hint = f"did you mean {close[0]}?" if close else "`webhook-guard providers` lists them"
        raise click.UsageError(f"no provider is called {name}; {hint}") from None


def settings_of(cls: type[Provider]) -> dict[str, Any]:
    """Return the constructor's settings and their defaults, following `**options` up to the base classes."""
    settings: dict[str, Any] = {}
    for base in cls.__mro__:
        if "__init__" in vars(base):
            parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            for each in parameters:
                is_optional = each.default is not each.empty or each.kind is each.KEYWORD_ONLY
                if is_optional and each.name not in _KEY_PARAMETERS:
                    settings.setdefault(each.name, each.default)
            if not any(each.kind is each.VAR_KEYWORD for each in parameters):
                break
    return settings


def _find(name: str) -> Provider | type[Provider]:
    if ":" not in name:
        return provider_class(name)
    found = load_quietly(name)
    found = found.provider if isinstance(found, Endpoint) else found
    if isinstance(found, Provider) or (isinstance(found, type) and issubclass(found, Provider)):
        return found
    raise click.UsageError(f"{name} is a {type(found).__name__}, not a provider or an endpoint")


def _as_configured(provider: Provider, name: str, settings: Settings, has_key: bool) -> Provider:
    if settings or has_key:
        raise click.UsageError(f"{name} has its own key and settings; to give others, use --provider {provider.name}")
    return provider


def _build(cls: type[Provider], material: Any, settings: Settings) -> Provider:
    known = settings_of(cls)
    # Looking at a request must not subscribe anyone to an SNS topic.
    options: dict[str, Any] = {"confirm": False} if "confirm" in known else {}
    for name, _ in settings:
        if name not in known:
            raise click.UsageError(f"{cls.name} has no setting {name}; it has {', '.join(known)}")
        given = [value for other, value in settings if other == name]
        options[name] = given[0] if len(given) == 1 else tuple(given)
    try:
        return cls(**options) if material is None else cls(material, **options)
    except (ConfigError, TypeError, AttributeError) as error:
        is_about_setting = any(f"{name}=" in str(error) for name in known)
        raise click.UsageError(f"{error} (use --set NAME=VALUE)" if is_about_setting else str(error)) from None


def _one_of(*materials: Any) -> Any:
    given = [material for material in materials if material is not None]
    if len(given) > 1:
        raise click.UsageError("give one secret or key")
    return given[0] if given else None


def _or_from_environment(material: Any) -> Any:
    return (os.environ.get(SECRET_VARIABLE) or None) if material is None else material


def _no_key(cls: type[Provider], key_option: str) -> click.UsageError:
    if isinstance(cls.algorithm, Asymmetric):
        return click.UsageError(f"{cls.name} uses a key pair: give {key_option}")
    return click.UsageError(f"give the secret with --secret, --secret-file or ${SECRET_VARIABLE}")


def _secret(text: str) -> str:
    if not text.startswith("@"):
        return text
    if text != "@-" and not os.path.exists(os.path.expanduser(text[1:])):  # It is not repeated: it may be the secret.
        raise click.BadParameter(
            f"there is no such file. A secret that starts with @ goes in a file or ${SECRET_VARIABLE}"
        )
    return values.file_text(text[1:])


def _key(text: str) -> str | bytes:
    is_file = text.startswith("@") or text == "-" or os.path.exists(text)
    return values.file_bytes(text.removeprefix("@")) if is_file else text


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    name = name.strip().lower().replace("-", "_")
    if not equals:
        raise click.BadParameter("a setting is written NAME=VALUE")
    if value.lower() in _WORDS:
        return name, _WORDS[value.lower()]
    if name == "tolerance":
        return name, float(value) if value.isdecimal() else values.age(value)
    if name in ("event_type", "event_id") and value.lower().startswith("header:"):
        return name, Header(value.partition(":")[2].strip())
    return name, values.file_text(value[1:]).strip() if value.startswith("@") else value
