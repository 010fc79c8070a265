"""What `mypy --strict` makes of a user's program. One run checks every line below."""

import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import webhook_guard
from tests.presets import NAMES, suite
from webhook_guard import providers, signatures, stores, testing

IMPORTS = """\
from datetime import timedelta
from os import environ
from typing import Annotated, assert_type

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from fastapi import Depends
from pydantic import BaseModel, SecretStr

from webhook_guard import Event, Header, Limit, Reply, Router, Sender, WebhookGuard, providers
from webhook_guard.testing import WebhookKit

async def look_up(params: dict[str, str]) -> str | None: ...
class Invoice(BaseModel): total: int
def plain(event: Event) -> None: ...
async def injected(event: Event[Invoice], invoice: Invoice, db: Annotated[int, Depends(int)]) -> Reply | None: ...
def takes_nothing() -> None: ...
def takes_a_dict(payload: dict[str, str]) -> None: ...
def takes_only_a_model(invoice: Invoice) -> None: ...
def hook(event: Event, error: BaseException) -> None: ...
def narrow_hook(event: Event, error: Exception) -> None: ...

guard, router, sender = WebhookGuard(), Router("billing"), Sender()
typed: Event[Invoice]
"""
RIGHT = [
    'providers.Stripe(secret="s", livemode="any", tolerance=timedelta(minutes=1))',
    'providers.GitHub(["new", b"old", SecretStr("older")], event_id=Header("X-Id"))',
    'providers.GitHub(lambda params: environ.get(params["tenant"]), event_type=lambda event: event.payload["kind"])',
    "providers.Shopify(look_up)",
    "providers.Discord(public_key=Ed25519PrivateKey.generate().public_key())",
    'providers.Svix(public_key={"kty": "OKP"}, endpoint_id="e")',
    "providers.Notion(on_verification_token=print)",
    'providers.Wise("k", subscription_id=["a", "b"])',
    'providers.HMAC("s", "X-Sig", "sha1", prefix="sha1=", timestamp_format="rfc3339")',
    'providers.RSA("k", "pss", header="X-Sig", encoding="hex")',
    'providers.Stripe("s").verify(b"", {}, now=1)[0].type.upper()',
    'assert_type(router.on("*", latest=True, limit=Limit(rate=2, key=Header("X-Shop")))(plain)(typed), None)',
    'guard.endpoint("/", providers.Stripe("s")).include(router).on("*", serial=lambda event: event.id)(injected)',
    "guard.on_error(hook), guard.on_dead(hook), guard.on_error(narrow_hook)",
    'typed.step("a", takes_a_dict, payload={})',
    "typed.defer(router.task(plain), timedelta(days=1))",
    "assert_type(guard.task(limit=Limit(1))(plain)(typed), None)",
    "assert_type(typed.payload.total, int)",
    'assert_type(guard.inbox.list(status="dead")[0].jobs[0].attempts[0].number, int)',
    'guard.inbox.replay(status="dead", since=timedelta(days=1))',
    'assert_type(sender.tenant("acme").subscribe("https://example.com").id, str)',
    'assert_type(WebhookKit(guard).deliver("/", "push", id=1).status, int)',
]
WRONG = [
    'typed.step("a", takes_a_dict, 1)',
    'typed.step("a", takes_a_dict)',
    'coroutine = typed.astep("a", look_up, param={})',
    "guard.task(takes_nothing)",
    'providers.Stripe(environ.get("SECRET"))',
    'providers.Stripe("s", livemode="live")',
    'providers.Meta("s", verify_token=1)',
    'providers.Wise("k")',
    "providers.Kick()",
    'providers.HMAC("s", hash="md5")',
    'providers.RSA("k", encoding="base32")',
    'providers.Stripe("s").verify(b"", {}, uri="/")',
    'providers.Stripe("s").sign({}, id=1)',
    'guard.endpoint("/", providers.Stripe)',
    'guard.inbox.list(status="failed")',
    'guard.inbox.count(status="ded")',
    'guard.inbox.replay(staus="dead")',
    'sender.outbox.discard(status="failed")',
    'if guard.inbox.list()[0].status == "failed": ...',
    'if guard.inbox.list()[0].jobs[0].state == "done": ...',
    'guard.inbox.get("evt_1").status',
    'router.on("*")(takes_nothing)',
    'router.on("*")(takes_a_dict)',
    'guard.on("*")(takes_only_a_model)',
    'guard.on("*", backround=True)',
    "guard.on_error(plain)",
    "guard.on_dead(takes_a_dict)",
    "guard.around(takes_nothing)",
    "typed.payload.totl",
    'WebhookKit(guard).deliver("/", "push", param={})',
]


def calls(name):
    """Right and wrong ways to make a preset, with the settings that it requires."""
    cls, settings = providers.get(name), [f"{setting}={value!r}" for setting, value in suite(name).options.items()]

    def call(*arguments, key=('"key"',)):
        return f"providers.{cls.__name__}({', '.join([*key, *settings, *arguments])})"

    wrong = [call("tolerence=1"), call('tolerance="1 h"'), call("event_type=1"), call(key=["1"])]
    return [call("tolerance=None", 'event_id="id"')], wrong if cls.key_is_optional else [*wrong, call(key=[])]


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """What mypy says of each line that it finds fault with."""
    lines = [*IMPORTS.splitlines(), *RIGHT, *WRONG, *(line for name in NAMES for kind in calls(name) for line in kind)]
    program = tmp_path_factory.mktemp("types") / "program.py"
    program.write_text("\n".join(lines), encoding="utf-8")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", str(program)]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert result.returncode == 1, result.stdout + result.stderr
    found = re.findall(r"program\.py:(\d+): error: (.*)", result.stdout)
    return {lines[int(number) - 1]: message for number, message in found}


def test_right_programs_pass(errors):
    assert {line: errors[line] for line in [*IMPORTS.splitlines(), *RIGHT] if line in errors} == {}


def test_mistakes_are_flagged(errors):
    assert [line for line in WRONG if line not in errors] == []


def test_every_preset_takes_its_key_and_settings(errors):
    assert {line: errors[line] for name in NAMES for line in calls(name)[0] if line in errors} == {}


def test_every_preset_has_its_mistakes_flagged(errors):
    unflagged = [line for name in NAMES for line in calls(name)[1] if line not in errors]
    assert not unflagged, "\n".join(unflagged)


def returned_by(thing):
    """Yield the annotations of what a function gives, or of a class's public fields, properties and methods."""
    if inspect.isfunction(thing):
        yield thing.__annotations__.get("return")
    elif inspect.isclass(thing):
        for base in thing.__mro__:
            yield from (hint for name, hint in inspect.get_annotations(base).items() if not name.startswith("_"))
        for name, member in inspect.getmembers(thing):
            if not name.startswith("_"):
                yield from returned_by(getattr(member, "fget", getattr(member, "func", member)))


def classes_in(hint):
    for part in typing.get_args(hint):
        yield from classes_in(part)
    if inspect.isclass(hint) and hint.__module__.startswith("webhook_guard"):
        yield hint


def test_the_types_that_public_methods_return_are_exported():
    exported = [getattr(module, name) for module in (webhook_guard, testing) for name in module.__all__]
    returned = {cls for thing in exported for hint in returned_by(thing) for cls in classes_in(hint)}
    # Those who write a provider or a store import its parts from there.
    homes = (webhook_guard, testing, providers, signatures, stores)
    missing = {cls.__name__ for cls in returned if all(getattr(home, cls.__name__, None) is not cls for home in homes)}
    assert (
        missing - {"Handler", "RuleMaker", "Release", "Site", "Post"} == set()
    )  # These only pass between the library's parts.
