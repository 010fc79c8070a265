"""Other places and spellings of the signature, and whose they are."""

import copy
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from urllib.parse import quote, unquote

from webhook_guard.errors import Rejected
from webhook_guard.providers import registry
from webhook_guard.providers.explaining.bodies import MAX_REWRITTEN
from webhook_guard.providers.explaining.scheme import Scheme
from webhook_guard.providers.explaining.trials import AS_IT_IS, Guess, guess
from webhook_guard.providers.request import Request
from webhook_guard.signatures import BASE64, BASE64URL, HEX, Encoding, SignatureHeader, TaggedHeader

_BASE64_OF_HEX = Encoding(
    "base64 of hex",
    lambda raw: BASE64.encode(raw.hex().encode()),
    lambda text: HEX.decode(BASE64.decode(text).decode()),
)
_ENCODINGS = (HEX, BASE64, BASE64URL, _BASE64_OF_HEX)
# These two are printed, so they match only short, plain text.
_SIGNATURE_HEADER = re.compile(r"[a-z0-9-]{0,30}(sig|hmac)[a-z0-9-]{0,30}")
_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,15}[=:, ]")
_MAX_OTHER_HEADERS = 3
_SIGNATURE_FIELD = re.compile(rb'(?i)(signature"\s{0,9}:\s{0,9}"|\bsign(?:ature)?=)([\w+/=%-]{20,2000})')
# For the presets that declare no signature header.
_MARKS = {"adyen": "HmacSignature", "aws_sns": "x-amz-sns-message-type", "http_message_signatures": "Signature-Input"}


def spelling_guesses(provider: Scheme, request: Request) -> Iterator[Guess]:
    """Yield the declared spelling of the signature, and then each other under which one can be read."""
    yield AS_IT_IS
    if any("_" in name for name in request.headers):
        headers = {name.removeprefix("http_").replace("_", "-"): value for name, value in request.headers.items()}
        yield guess("the header names have underscores for hyphens, as in a WSGI environ", headers=headers)
    if provider.signature is None:
        yield from _respelled_fields(request)
        return
    seen = [_read(provider.signature, request)]
    for causes, signature in _headers(provider.signature, request):
        if (signatures := _read(signature, request)) and signatures not in seen:
            seen.append(signatures)
            yield Guess(causes, {"signature": signature})


def other_senders(provider: Scheme, request: Request) -> str:
    """Return a sentence on the other presets whose signature header this request has, or "" if there are none."""
    senders: dict[str, list[str]] = {}
    for preset in registry.presets():
        name = preset.name
        header = _MARKS.get(name)
        if preset.signature and _read(preset.signature, request):
            header = next(each for each in preset.signature.names if request.headers.get(each))
        # Anyone may call a header X-Signature.
        if header and header != "x-signature" and header.lower() in request.headers and name != provider.name:
            senders.setdefault(header.lower(), []).append(name)
    found = "; ".join(f"{header}, as from {' or '.join(names)}" for header, names in list(senders.items())[:3])
    return found and f"The request has another vendor's headers ({found}), but this provider is {provider.name}."


def _read(signature: SignatureHeader, request: Request) -> list[bytes]:
    try:
        return signature.read(request.headers)[0]
    except Rejected:
        return []


def _headers(declared: SignatureHeader, request: Request) -> Iterator[tuple[tuple[str, ...], SignatureHeader]]:
    places: dict[tuple[str, ...], tuple[str, ...]] = {declared.names: ()}
    if declared.find(request.headers) is None:
        others = list(filter(_SIGNATURE_HEADER.fullmatch, request.headers))[:_MAX_OTHER_HEADERS]
        places = {(name,): (f"the signature is in {name}, not {declared.name}",) for name in others}
    for names, moved in places.items():
        signature = copy.copy(declared)
        signature.names = names
        found = None if isinstance(declared, TaggedHeader) else _PREFIX.match(signature.find(request.headers) or "")
        for prefix in dict.fromkeys([declared.prefix, found[0] if found else ""]):
            for encoding in dict.fromkeys([declared.encoding, *_ENCODINGS]):
                signature = copy.copy(signature)
                signature.prefix, signature.encoding = prefix, encoding
                causes = moved
                if prefix != declared.prefix:
                    causes += (f"the signature's prefix is {prefix!r}, not {declared.prefix!r}",)
                if encoding != declared.encoding:
                    causes += (_other_encoding(encoding, declared.encoding),)
                yield causes, signature


def _respelled_fields(request: Request) -> Iterator[Guess]:
    """Yield the request with its signature in another encoding, for a provider that declares no signature header."""
    for used, expected in ((HEX, BASE64), (BASE64, HEX)):
        cause, headers = _other_encoding(used, expected), dict(request.headers)
        for name in filter(_SIGNATURE_HEADER.fullmatch, request.headers):
            with suppress(ValueError):
                headers[name] = expected.encode(used.decode(headers[name]))
        if headers != request.headers:
            yield guess(cause, headers=headers)
        if len(request.body) <= MAX_REWRITTEN:
            body = _SIGNATURE_FIELD.sub(partial(_respell, used, expected), request.body)
            if body != request.body:
                yield guess(cause, body=body)


def _respell(used: Encoding, expected: Encoding, field: re.Match[bytes]) -> bytes:
    try:
        text = expected.encode(used.decode(unquote(field[2])))
    except ValueError:
        return field[0]
    return field[1] + (quote(text, safe="") if field[1].endswith(b"=") else text).encode()


def _other_encoding(used: Encoding, expected: Encoding) -> str:
    return f"the signature is in {used.name}, not {expected.name}"
