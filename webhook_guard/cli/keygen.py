"""`keygen` makes secrets, key pairs and encryption keys, and `reencrypt` puts a new encryption key to use."""

import os
import secrets
from pathlib import Path

import click

from webhook_guard.cli import terminal, values
from webhook_guard.cli.sources import services_of
from webhook_guard.joblog.entries import EVENTS
from webhook_guard.sending import schemes
from webhook_guard.service import runtime_of
from webhook_guard.signatures import Algorithm, Ecdsa, Eddsa, Rsa

_PAIRS: dict[str, Algorithm] = {"ed25519": Eddsa(), "ecdsa": Ecdsa(), "rsa": Rsa()}


@click.command()
@click.argument("kind", type=click.Choice(["secret", "encryption", *_PAIRS], case_sensitive=False), default="secret")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write to this new file, which only you can read; a public key goes to FILE.pub.",
)
@values.json_option
def keygen(kind: str, out: Path | None, as_json: bool) -> None:
    """Make a secret, a key pair or an encryption key.

    \b
    secret      a whsec_ signing secret (the default)
    encryption  for the encryption_key of a guard or a sender
    ed25519     a private and a public key, in PEM
    ecdsa       the same, on P-256
    rsa         the same, of 2048 bits
    """
    keys = _generate(kind)
    if out is not None:
        paths = {name: Path(f"{out}.pub") if name == "public_key" else out for name in keys}
        _write({paths[name]: key for name, key in keys.items()})
        if as_json:
            terminal.print_json({f"{name}_file": str(path) for name, path in paths.items()})
        else:
            terminal.note(f"Wrote {' and '.join(map(str, paths.values()))}.")
    elif as_json:
        terminal.print_json(keys)
    else:
        terminal.block("".join(keys.values()))


@click.command()
@click.argument("app", metavar=EVENTS.example)
@values.json_option
def reencrypt(app: str, as_json: bool) -> None:
    """Put all that is stored under the first encryption key.

    Run it once every process has that key first. Events may arrive meanwhile. If it is cut off, run it again.
    """
    count = 0
    for service in services_of(app, None):
        with terminal.progress("Encrypting") as progress:
            count += service.reencrypt(progress=progress)
        if not runtime_of(service).engine().store.keyring.ids:
            terminal.note(
                "Warning: the sender's messages and responses stay in the clear, without encrypt_bodies=True."
            )
    if as_json:
        terminal.print_json({"reencrypted": count})
    else:
        terminal.line(f"Encrypted {count:,} anew, under the first key.")


def _generate(kind: str) -> dict[str, str]:
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

    if kind == "secret":
        return {"secret": schemes.Schemes().new_secret(schemes.STANDARD)}
    if kind == "encryption":
        return {"encryption_key": secrets.token_hex(32)}
    private, public = _PAIRS[kind].generate()
    return {
        "private_key": private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
        "public_key": public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode(),
    }


def _write(files: dict[Path, str]) -> None:
    for path in files:
        if path.exists():
            raise click.ClickException(f"{path} exists, and a key is never overwritten")
    for path, key in files.items():
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            print(key.strip(), file=file)
