"""What encryption does to a body and to a row. `keyring` decides when, and with which key.

A body is sealed whole, and so is the document of each kind of row in `PRIVATE`. Of a record, only its jobs' texts and
steps are. So a process that lacks the key can still recognise a duplicate, and finish an attempt that it has begun.
"""

from binascii import a2b_base64, b2a_base64
from contextlib import suppress

from msgspec import json
from msgspec.structs import replace

from webhook_guard.jobs import steps
from webhook_guard.jobs.records import INBOX, OUTBOX, Record
from webhook_guard.jobs.states import Job
from webhook_guard.stores import Body, Row
from webhook_guard.stores.protocol import MissingKey
from webhook_guard.vault import NONCE_SIZE, Vault

# What is sealed starts with this, and then the id of its key.
MARK = "sealed:"
# For the inbox and the outbox, the other kinds of row that may hold personal data, each with its statuses.
PRIVATE = {
    INBOX: {
        steps.KIND: [steps.KIND],
        "rejections": ["refused"],
        "rejection-counts": ["refused"],
        "refusal-runs": ["runs"],
        "inbox-problem": ["told", "untold"],
        "checkpoint": ["checkpoint"],
    },
    OUTBOX: {"outbox-problem": ["told", "untold"], "expiring": ["test", "link", "session", "quota", "deleted"]},
}
RECORDS = {INBOX: (INBOX, "catch-up"), OUTBOX: (OUTBOX,)}
PRIVATE_KINDS = frozenset(kind for kinds in PRIVATE.values() for kind in kinds)
_RECORD_KINDS = frozenset(kind for kinds in RECORDS.values() for kind in kinds)

_decode_job = json.Decoder(Job).decode


def mark_of(vault: Vault) -> str:
    """Return the start of what a vault seals."""
    return f"{MARK}{vault.ids[0]}:"


def seal_body(vault: Vault, body: Body) -> Body:
    """Return a body that opens only under its own id. Its `meta` is unique, as `Store.replace_body` needs."""
    data = vault.encrypt(b"".join((body.meta.encode(), b"\0", body.data)), f"body {body.id}")
    return Body(body.id, mark_of(vault) + data[:NONCE_SIZE].hex(), data)


def open_body(vault: Vault | None, body: Body) -> Body:
    """Undo `seal_body`, if it was done. Raise `MissingKey` if no key fits."""
    if not body.meta.startswith(MARK):
        return body
    meta, _, data = _decrypt(vault, body.meta, body.data, f"body {body.id}").partition(b"\0")
    return Body(body.id, meta.decode(), data, body.refs)


def seal_row(vault: Vault, row: Row) -> Row:
    """Return a row with nothing personal in the clear. If it has nothing of the kind, that is the same row."""
    if row.kind in PRIVATE_KINDS:
        return replace(row, doc=_seal(vault, row.doc.encode(), row.key))
    if row.kind not in _RECORD_KINDS or (record := Record.read(row)).is_damaged:
        return row
    is_changed = False
    for job in record.jobs:
        said = tuple([each for each in job.log if any(each.texts)])
        if said or job.reply or job.steps:
            private = Job(job.name, job.mode, reply=job.reply, log=said, steps=job.steps)
            job.sealed += (_seal(vault, json.encode(private), f"{row.key} {job.name}"),)
            job.forget()
            job.steps, is_changed = (), True
    return replace(row, doc=record.to_doc()) if is_changed else row


def open_row(vault: Vault | None, row: Row) -> Row:
    """Undo `seal_row`. What no key fits stays sealed in a record, and in any other row raises `MissingKey`."""
    if row.kind in PRIVATE_KINDS and row.doc.startswith(MARK):
        return replace(row, doc=_open(vault, row.doc, row.key).decode())
    if vault is None or row.kind not in _RECORD_KINDS or (record := Record.read(row)).is_damaged:
        return row
    for job in record.jobs:
        for sealed in job.sealed:
            with suppress(MissingKey):
                _restore(job, _decode_job(_open(vault, sealed, f"{row.key} {job.name}")))
                job.sealed = tuple(each for each in job.sealed if each != sealed)
    return replace(row, doc=record.to_doc())


def _restore(job: Job, private: Job) -> None:
    said = {(each.number, each.started, each.ending): each for each in private.log}
    job.log = tuple(said.get((each.number, each.started, each.ending), each) for each in job.log)
    job.reply, job.steps = job.reply or private.reply, private.steps + job.steps


def _seal(vault: Vault, data: bytes, owner: str) -> str:
    return mark_of(vault) + b2a_base64(vault.encrypt(data, owner), newline=False).decode()


def _open(vault: Vault | None, sealed: str, owner: str) -> bytes:
    return _decrypt(vault, sealed, a2b_base64(sealed.rpartition(":")[2]), owner)


def _decrypt(vault: Vault | None, marked: str, raw: bytes, owner: str) -> bytes:
    if vault and (data := vault.decrypt(raw, owner)) is not None:
        return data
    if vault and marked.split(":")[1] in vault.ids:
        raise MissingKey(f"{owner} does not open with its own key, so it has been damaged or moved")
    advice = "list the old key after the new one" if vault else "give it the encryption key"
    raise MissingKey(f"{owner} is encrypted with a key that this process lacks; {advice}")
