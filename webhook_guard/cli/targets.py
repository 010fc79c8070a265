"""Finding what a command works on: an object in the user's app, or a store by its URL."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import reduce
from importlib import import_module
from time import time
from typing import Any, NamedTuple, cast

import click

from webhook_guard.cli.failures import describe
from webhook_guard.cli.values import Decorator, together
from webhook_guard.guard import WebhookGuard
from webhook_guard.jobs.engine import Engine, Work
from webhook_guard.jobs.ledger import Ledger, Retention
from webhook_guard.jobs.service import Service
from webhook_guard.sending.sender import Sender
from webhook_guard.stores import Store, open_store

_TARGET = re.compile(r"([\w./\\-]+):([^\W\d][\w.]*)")


class Box(NamedTuple):
    """The words that differ between received events and outgoing deliveries."""

    singular: str
    plural: str
    queue: str
    began: str
    owner: type[Service]
    example: str


EVENTS = Box("event", "events", "endpoint", "received", WebhookGuard, "app:guard")
DELIVERIES = Box("delivery", "deliveries", "subscription", "queued", Sender, "app:sender")

store_option = click.option(
    "--store",
    metavar="URL",
    help="The store, in place of an app. With neither: $WEBHOOK_GUARD_STORE, else webhook-guard.db.",
)


def app_or_store(box: Box) -> Decorator:
    return together(click.argument("app", required=False, metavar=f"[{box.example}]"), store_option)


def app_and_id(words: Sequence[str], may_be_app: bool) -> tuple[str | None, str | None]:
    """Both are optional, and come in either order. `may_be_app` is whether a word by itself can be the app."""
    words = [word.strip() for word in words]
    if len(words) > 2:
        raise click.UsageError("give at most an app and one id")
    if len(words) == 2:
        return (words[0], words[1]) if _TARGET.fullmatch(words[0]) else (words[1], words[0])
    if words and may_be_app and _TARGET.fullmatch(words[0]):
        return words[0], None
    return None, words[0] if words else None


def load(target: str) -> Any:
    """The object at `module:name`. The current folder is importable."""
    if not (match := _TARGET.fullmatch(target.strip())):
        raise click.UsageError("an app is named as module:variable, such as app:guard; a store's URL follows --store")
    module_name = re.sub(r"[/\\]", ".", match[1].removesuffix(".py")).lstrip(".")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise click.UsageError(f"there is no module {module_name} in {os.getcwd()} or on Python's path") from None
        raise click.ClickException(f"importing {module_name} raised {describe(error)}") from None
    try:
        return reduce(getattr, match[2].split("."), module)
    except AttributeError:
        raise click.UsageError(f"{module_name} has no {match[2]}{_suggestion(module_name, Service)}") from None


def load_quietly(target: str) -> Any:
    """What an app prints as it is imported must not get into a result."""
    with redirect_stdout(sys.stderr):
        return load(target)


def as_service(found: Any, target: str, kind: type[Service]) -> Service:
    """`found`, if it is a `kind`. It is closed when the command ends."""
    if not isinstance(found, kind):
        wanted = "WebhookGuard or a Sender" if kind is Service else kind.__name__
        hint = _suggestion(target.partition(":")[0], kind)
        raise click.UsageError(f"{target} is a {type(found).__name__}, not a {wanted}{hint}")
    click.get_current_context().call_on_close(found.close)
    return found


def open_ledger(box: Box, app: str | None, url: str | None) -> Ledger:
    if app is not None:
        return _from_app(box, app, url).ledger
    store = _existing_store(url)
    if box is EVENTS:
        return WebhookGuard(store, worker=False).inbox
    engine = Engine(store, cast(Work, _IdleOutbox()), 30, time)
    return Ledger(lambda: engine, Retention())


def open_senders_store(app: str | None, url: str | None) -> Store:
    return _existing_store(url) if app is None else _from_app(DELIVERIES, app, url).engine.store


class _IdleOutbox:
    """As much of the sender's `Work` as a ledger uses. It delivers nothing, so it needs no key and no HTTP client."""

    box = "outbox"

    def accepts(self, queue: str) -> bool:
        return False


def _from_app(box: Box, app: str, url: str | None) -> Service:
    if url is not None:
        raise click.UsageError(f"give {box.example} or --store, not both")
    return as_service(load_quietly(app), app, box.owner)


def _existing_store(url: str | None) -> Store:
    if url and (":" not in url or os.path.isfile(url)):
        url = f"sqlite:///{url}"
    store = open_store(... if url is None else url, create=False)
    click.get_current_context().call_on_close(store.close)
    store.open()
    return store


def _suggestion(module_name: str, kind: type) -> str:
    variables = getattr(sys.modules.get(module_name), "__dict__", {})
    names = [f"{module_name}:{name}" for name, value in variables.items() if issubclass(type(value), kind)]
    return f"; did you mean {' or '.join(names)}?" if names else ""
