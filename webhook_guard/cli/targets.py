"""Importing what the user names, and finding the guards and senders in it."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import reduce
from importlib import import_module
from inspect import iscoroutinefunction, isfunction
from pathlib import Path
from typing import Any

import click

from webhook_guard.cli.failures import describe
from webhook_guard.service import Service, runtime_of

_TARGET = re.compile(r"([\w./\\-]+|.+\.py):([^\W\d][\w.]*)(\(\))?")


def app_and_word(words: Sequence[str], may_be_app: bool) -> tuple[str | None, str | None]:
    """Tell an app from an id or a name. Both are optional, and come in either order.

    `may_be_app` is whether a word by itself can be the app.
    """
    words = [word.strip() for word in words]
    if len(words) > 2:
        raise click.UsageError("give at most an app and one id")
    if len(words) == 2:
        return (words[0], words[1]) if _TARGET.fullmatch(words[0]) else (words[1], words[0])
    if words and (match := _TARGET.fullmatch(words[0])):
        if may_be_app:
            return words[0], None
        if os.path.isfile(match[1]) or os.path.isfile(f"{match[1].removesuffix('.py').replace('.', '/')}.py"):
            raise click.UsageError(f"give an id after {words[0]}")
    return None, words[0] if words else None


def load(target: str) -> Any:
    """Return the object at `module:name`, or what `module:name()` makes. The current folder is importable."""
    if not (match := _TARGET.fullmatch(target.strip())):
        raise click.UsageError("an app is named as module:variable, such as app:guard; a store's URL follows --store")
    root, module_name = _locate(match[1])
    for folder in (os.getcwd(), str(root)):
        if folder not in sys.path:
            sys.path.insert(0, folder)
    if os.environ.get("DJANGO_SETTINGS_MODULE"):
        with _users_code("setting Django up"):
            import_module("django").setup()
    with _users_code(f"importing {module_name}"):
        module = _import(module_name)
    try:
        found: Any = reduce(getattr, match[2].split("."), module)
    except AttributeError:
        raise click.UsageError(f"{module_name} has no {match[2]}{_suggestion(module_name, Service)}") from None
    if match[3] and iscoroutinefunction(found):
        raise click.UsageError(f"{match[2]} is async, and a factory must be a plain function")
    with _users_code(f"calling {match[2]}()"):
        return found() if match[3] else found


def _locate(name: str) -> tuple[Path, str]:
    """Return the folder to import a module or a file from, and the module's name there."""
    root, name = Path.cwd(), os.path.expanduser(name.replace("\\", "/"))
    if "/" not in name:
        return root, name.removesuffix(".py").lstrip(".")
    path = Path(os.path.abspath(name.removesuffix(".py")))
    if not path.is_relative_to(root) or not re.fullmatch(r"[\w/-]+", path.relative_to(root).as_posix()):
        if not (os.path.isfile(f"{path}.py") or path.is_dir()):
            raise click.UsageError(f"there is no file {path}.py")
        root = next((folder for folder in path.parents if not (folder / "__init__.py").exists()), path.parent)
    return root, ".".join(path.relative_to(root).parts)


def _module_of(target: str) -> str:
    return _locate(target.strip().rpartition(":")[0])[1]


def load_quietly(target: str) -> Any:
    """Do as `load`, and keep what the app prints meanwhile out of the result."""
    with redirect_stdout(sys.stderr):
        return load(target)


def services_in(found: Any, target: str, kind: type[Service] = Service) -> list[Service]:
    """Return the guards and senders of this `kind` that `found` is or holds. They are closed when the command ends."""
    services = [each for each in dict.fromkeys(_search(found, {})) if isinstance(each, kind)]
    if not services:
        wanted = "WebhookGuard or a Sender" if kind is Service else kind.__name__
        hint = f"; if it is a factory, write '{target}()'" if isfunction(found) else ""
        hint = hint or _suggestion(_module_of(target), kind)
        if callable(found) and not isfunction(found):
            hint += f"{'' if hint else '.'} An app has one after init_app(app)."
        raise click.UsageError(f"{target} is a {type(found).__name__}, not a {wanted} or an app that has one{hint}")
    for service in services:
        click.get_current_context().call_on_close(service.close)
        if _django_settings():
            import_module("webhook_guard.integrations.django").manage_connections(service)
    return services


def is_served(service: Service, target: str) -> bool:
    """Say whether an app is seen to have this service, once `target` has been loaded."""
    runtime = runtime_of(service)
    if runtime.surroundings.app is not None or runtime.lifespan or target.strip().endswith("()"):
        return True
    if _django_settings() and import_module("webhook_guard.integrations.django").serves(service):
        return True
    apps = filter(callable, list(vars(sys.modules[_module_of(target)]).values()))
    return any(service in _search(app, {}) for app in apps if not isinstance(app, type))


def _search(found: Any, seen: dict[int, Any]) -> Iterator[Service]:
    """Look through middleware, Flask's extensions, Starlette's middleware and mounts, and Django's setting."""
    if isinstance(found, Service):
        yield found
    elif id(found) not in seen and hasattr(found, "__dict__"):
        seen[id(found)] = found  # Holding it keeps its id from being used again.
        parts = vars(found)
        inner = [parts.get(name) for name in ("service", "app", "application", "wsgi_app", "router")]
        if isinstance(extensions := parts.get("extensions"), dict):
            inner += extensions.get("webhook_guard", ())
        for middleware in parts.get("user_middleware", ()):
            inner += [*middleware.args, *middleware.kwargs.values()]
        if isinstance(routes := parts.get("routes"), list):
            inner += routes
        if "_middleware_chain" in parts and hasattr(_django_settings(), "WEBHOOK_GUARD"):
            inner += import_module("webhook_guard.integrations.django").configured_services()
        for each in inner:
            yield from _search(each, seen)


def _django_settings() -> Any:
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    return settings if settings is not None and settings.configured else None


def _import(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise click.UsageError(f"there is no module {name} in {os.getcwd()} or on Python's path") from None
        raise


@contextmanager
def _users_code(doing: str) -> Iterator[None]:
    try:
        yield
    except click.ClickException:
        raise
    except (Exception, SystemExit) as error:
        raise click.ClickException(f"{doing} raised {describe(error)}") from None


def _suggestion(module_name: str, kind: type) -> str:
    variables = getattr(sys.modules.get(module_name), "__dict__", {})
    names = [f"{module_name}:{name}" for name, value in variables.items() if issubclass(type(value), kind)]
    return f"; did you mean {' or '.join(names)}?" if names else ""
