"""Posting a signed request, or writing it as a `curl` command."""

import os
import shlex
from base64 import b64encode
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import click

from webhook_guard.cli.credentials import SECRET_VARIABLE

_MAX_REPLY = 64 * 1024
# It stands for a token in a request that `as_curl` writes. The tilde is quoted for a shell, but not in a URL or JSON.
STAND_IN = f"~{os.urandom(16).hex()}"


class Answer(NamedTuple):
    """What a server answered."""

    status: int
    reason: str
    location: str | None
    body: str


def post(url: str, headers: dict[str, str], body: bytes, timeout: float) -> Answer:
    """Post as a vendor does: directly, and with no redirect followed."""
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    parts = urlsplit(url)
    connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    try:
        with closing(connect(parts.netloc, timeout=timeout)) as connection:
            connection.connect()
            with suppress(BrokenPipeError, ConnectionResetError):  # A server may answer 413 without reading it all.
                connection.request("POST", target, body, {name: os.fsencode(text) for name, text in headers.items()})
            with connection.getresponse() as response:
                text = response.read(_MAX_REPLY).decode("utf-8", "backslashreplace")
                return Answer(response.status, response.reason, response.getheader("Location"), text)
    except TimeoutError:
        raise click.ClickException(f"{parts.netloc} did not answer within {timeout:g} s") from None
    except ConnectionRefusedError:
        raise click.ClickException(f"nothing is listening at {parts.netloc}; is the app running?") from None
    except (OSError, HTTPException, UnicodeError) as error:
        raise click.ClickException(f"cannot post to {parts.netloc}: {error}") from None


def as_curl(url: str, headers: dict[str, str], body: bytes) -> str:
    """Return a command for a POSIX shell that sends exactly these bytes, and holds no control character.

    Where the request has `STAND_IN`, the command takes the token from the environment.
    """
    token = f"${{{SECRET_VARIABLE}:?}}"
    basic = b64encode(f"webhook:{STAND_IN}".encode()).decode()
    script = _curl(url, headers, body).replace(STAND_IN, f"'\"{token}\"'")
    return script.replace(basic, f"""'"$(printf %s "{token}" | base64 | tr -d '\\n')"'""")


def _curl(url: str, headers: dict[str, str], body: bytes) -> str:
    program = "curl --globoff" if "[" in url else "curl"
    options = [f"{program} {shlex.quote(url)}"]
    options += [f"-H {shlex.quote(f'{name}: {value}')}" for name, value in headers.items()]
    if body.isascii() and body.decode().replace("\n", "").isprintable():
        return " \\\n  ".join([*options, f"--data-raw {shlex.quote(body.decode())}"])
    escaped = "".join(chr(byte) if 32 <= byte < 127 and byte not in b"%\\'" else f"\\{byte:03o}" for byte in body)
    return " \\\n  ".join([f"printf -- '{escaped}' |", *options, "--data-binary @-"])
