"""Vendors that sign nothing, and send a shared secret with every request."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from hmac import compare_digest
from typing import Any, Literal, Unpack

from webhook_guard.errors import ConfigError, Rejected
from webhook_guard.providers.base import Provider
from webhook_guard.providers.batches import wrap
from webhook_guard.providers.carriers import Basic, Bearer, Carrier, InField, InHeader, InQuery
from webhook_guard.providers.generic import AnySender
from webhook_guard.providers.options import Keys, Options
from webhook_guard.providers.payloads import PARSE_ERRORS
from webhook_guard.providers.request import Request
from webhook_guard.replies import Reply
from webhook_guard.signatures import Algorithm, Hmac, Key, Signable

_SCHEMES = {"bearer": Bearer, "basic": Basic}


class TokenKey:
    """A secret that is sent as it is, so that it is its own signature of every message."""

    def __init__(self, secret: bytes) -> None:
        self.given = secret
        self._hash = sha256(secret).digest()

    def sign(self, message: Signable) -> bytes:
        """Return the secret."""
        return self.given

    def matches(self, message: Signable, signatures: Sequence[bytes]) -> bool:
        """Say whether one of the tokens is the secret. Hashes are compared, so the time does not show its length."""
        return any(compare_digest(self._hash, sha256(token).digest()) for token in signatures)


class _Plain:
    """The algorithm of a shared token. It reads and makes secrets as HMAC does."""

    name = "token"
    _secrets = Hmac()

    def verifying_key(self, material: Any) -> TokenKey:
        return TokenKey(self._secrets.verifying_key(material).secret)

    signing_key = verifying_key

    def generate(self) -> tuple[Any, Any]:
        return self._secrets.generate()


class SharedToken(Provider):
    """A scheme in which each request carries the secret itself. A preset declares where, in `carriers`.

    The token is blanked in the request once it has been checked, so that no event and no store has it.

    secret: the token, a list of them for rotation, or a function from the path's parameters to either.
    header, scheme, query, field: where the token is, in place of the vendor's usual places. `Token` explains them.
    """

    algorithm: Algorithm = _Plain()
    carriers: Sequence[Carrier] = (Bearer(),)  # A token in any of them will do. `sign` uses the first.

    def __init__(
        self,
        secret: Keys,
        header: str | None = None,
        *,
        scheme: Literal["bearer", "basic"] | None = None,
        query: str | None = None,
        field: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.carriers = _carriers(header, scheme, query, field) or self.carriers
        self.blanked_fields = [carrier.path for carrier in self.carriers if isinstance(carrier, InField)]
        super().__init__(secret, **options)
        self.hidden_headers = tuple(name for carrier in self.carriers for name in carrier.header_names)

    def screen(self, request: Request) -> None:
        """Refuse a request that has no token, unless the token is in the body."""
        super().screen(request)
        if not self.blanked_fields:
            self._tokens(request, None)

    def authenticate(self, request: Request, keys: Sequence[Key]) -> int:
        """Check the token, and then blank it. If it is only in the body, each event of a batch must have it."""
        try:
            index = self._match(keys, self._tokens(request, None))
            request.is_authentic = True  # So the limits on reading a stranger's body do not apply.
        except Rejected:
            if not self.blanked_fields:
                raise
            payloads = self.split(self.parse_unverified(request)) or [None]
            index, *_ = [self._match(keys, self._tokens(request, payload)) for payload in payloads]
        secrets = {key.sign(()) for key in keys}
        for carrier in self.carriers:
            with suppress(ValueError):  # The token is then still in the body, which is refused below.
                carrier.erase(request, secrets)
        if self.blanked_fields:
            self._check_erased(request, secrets)
        return index

    def load_key(self, material: Any) -> Key:
        """Read one token. Refuse one that begins with its scheme, unless a header's whole value may be the token."""
        key = super().load_key(material)
        if not any(type(carrier) is InHeader for carrier in self.carriers):
            for word in (carrier.word.decode() for carrier in self.carriers if isinstance(carrier, Bearer)):
                if key.sign(()).lower().startswith(f"{word.lower()} ".encode()):
                    raise ConfigError(f"the secret begins with '{word} ', which is the header's scheme: leave it out")
        return key

    def refuse(self, rejection: Rejected) -> Reply | None:
        """Ask for Basic credentials where they are expected, since some clients send them only when asked."""
        if rejection.status == 401 and any(isinstance(carrier, Basic) for carrier in self.carriers):
            return Reply(401, json={"error": rejection.reason}, headers={"WWW-Authenticate": 'Basic realm="webhook"'})
        return None

    def attach(self, request: Request, keys: Sequence[Key]) -> dict[str, str]:
        """Put the token in the first of its places."""
        carrier, token = self.carriers[0], keys[0].sign(())
        if isinstance(carrier, InField):
            request.body = self._with_field(request, carrier, token)
            return {"Content-Type": "application/json"}
        return carrier.write(request, token)

    def _tokens(self, request: Request, payload: Any) -> list[bytes]:
        tokens = [token for carrier in self.carriers for token in carrier.read(request, payload)]
        if not tokens:
            raise Rejected("missing_signature", f"no token in {' or '.join(map(str, self.carriers))}")
        return tokens

    def _match(self, keys: Sequence[Key], tokens: Sequence[bytes]) -> int:
        for index, key in enumerate(keys):
            if key.matches((), tokens):
                return index
        raise Rejected("bad_signature", "no secret matches the token")

    def _check_erased(self, request: Request, secrets: set[bytes]) -> None:
        """Parse the blanked body. One that spells its token in a way that hid it, as in UTF-16, cannot be kept."""
        fields = [carrier for carrier in self.carriers if isinstance(carrier, InField)]
        request.document = self.parse(request) if request.is_authentic else self.parse_unverified(request)
        request.is_parsed = True
        payloads = self.split(request.document)
        if any(secrets.intersection(field.read(request, payload)) for payload in payloads for field in fields):
            raise Rejected("malformed_signature", "the token cannot be blanked in this body; is it UTF-8?")

    def _with_field(self, request: Request, field: InField, token: bytes) -> bytes:
        try:
            document = self.parse(request)
        except PARSE_ERRORS:
            raise ConfigError(f"the token goes in {field}, so the body must be JSON") from None
        if self.batch is None:
            return self.serialise(field.plant(document, token), {})
        batch = wrap(document, self.batch, lambda items: [field.plant(each, token) for each in items])
        return self.serialise(batch, {})


class Token(SharedToken, AnySender):
    """A shared token from a sender that signs nothing. By default it is a Bearer token in `Authorization`.

    Whoever sees one request can forge any other, so use HTTPS. If several places are named, any of them will do.

    secret: the token, a list of them for rotation, or a function from the path's parameters to either.
    header: a header whose whole value is the token.
    scheme: "bearer" or "basic", in `header` or else in `Authorization`. For Basic the secret is "user:password".
    query: a query parameter that holds the token.
    field: a form's field or a dotted JSON path that holds the token. It is blanked in the event and in the store.
    """


def whole_authorization() -> Sequence[Carrier]:
    """Return the places for an `Authorization` value that the user made up, with or without its scheme."""
    return InHeader("Authorization"), Bearer(), Basic()


def _carriers(header: str | None, scheme: str | None, query: str | None, field: str | None) -> list[Carrier]:
    carriers: list[Carrier] = []
    if scheme is not None:
        if (kind := _SCHEMES.get(str(scheme).strip().lower())) is None:
            raise ConfigError(f"scheme must be 'bearer' or 'basic', not {scheme!r}")
        carriers.append(kind(header or "Authorization"))
    elif header is not None:
        carriers += whole_authorization() if str(header).lower() == "authorization" else [InHeader(header)]
    if query is not None:
        carriers.append(InQuery(query))
    if field is not None:
        carriers.append(InField(field))
    return carriers
