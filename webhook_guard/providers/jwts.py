"""Vendors that send a JSON Web Token with a SHA-256 of the body among its claims."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, Literal, TypeAlias, Unpack

from webhook_guard.errors import ConfigError, Rejected, require_extra
from webhook_guard.providers import tokens
from webhook_guard.providers.accounts import reading
from webhook_guard.providers.base import Provider
from webhook_guard.providers.generic import AnySender, EncodingName, choose
from webhook_guard.providers.options import Keys, Options
from webhook_guard.providers.request import Request
from webhook_guard.providers.sources import as_text
from webhook_guard.signatures import (
    BASE64URL,
    HEX,
    SECONDS_OR_RFC3339,
    Algorithm,
    Ecdsa,
    Eddsa,
    Encoding,
    Header,
    Hmac,
    Key,
    Rsa,
)
from webhook_guard.signatures.encodings import ENCODINGS
from webhook_guard.signatures.keys import credential
from webhook_guard.signatures.timestamps import check_time

JwsName: TypeAlias = Literal[
    "HS256", "HS384", "HS512", "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"
]
_MAX_TOKEN_LENGTH = 8192
_SIZES = (256, 384, 512)


class _Es(Ecdsa):
    """ECDSA as JWS has it, where each hash goes with one curve."""

    def __init__(self, size: int) -> None:
        super().__init__(f"sha{size}")
        self._curve = f"secp{521 if size == 512 else size}r1"

    def _check(self, public_key: Any) -> None:
        super()._check(public_key)
        if public_key.curve.name != self._curve:
            raise ConfigError(f"this algorithm needs a key on {self._curve}, not {public_key.curve.name}")

    def _generate(self) -> Any:
        from cryptography.hazmat.primitives.asymmetric import ec

        return ec.generate_private_key(getattr(ec, self._curve.upper())())


ALGORITHMS: dict[str, Algorithm] = {
    **{f"HS{size}": Hmac(f"sha{size}") for size in _SIZES},
    **{f"RS{size}": Rsa(f"sha{size}") for size in _SIZES},
    **{f"PS{size}": Rsa(f"sha{size}", "pss") for size in _SIZES},
    **{f"ES{size}": _Es(size) for size in _SIZES},
    "EdDSA": Eddsa(),
}


class BodyJwt(Provider):
    """A scheme in which a header holds a JWT, and one of its claims is a SHA-256 of the body.

    The algorithm is fixed, whatever a token says. The window is around `iat`, or else `nbf`. A token is also refused
    after its `exp`, unless the window is off.
    """

    jws = "HS256"  # The name of `algorithm` in a token's header.
    token_header = Header("Authorization")
    hash_claim = "sha256"
    issuer: str | None = None  # What `iss` must be.
    audience: str | None = None  # What `aud` must be or hold.
    time_claims: Sequence[str] = ("iat",)  # Those that the vendor sends. With none, there is no window.
    requires_time = True
    time_format = SECONDS_OR_RFC3339  # It reads the fractions that a claim may have.
    tolerance: float | None = 300
    # These two are for signing. Verifying takes the token with or without "Bearer", and the hash in any encoding.
    prefix = ""
    hash_encoding: Encoding = HEX

    def __init__(self, secret: Keys, **options: Unpack[Options]) -> None:
        require_extra("jwt", "jwt", type(self).__name__)
        super().__init__(secret, **options)
        self.hidden_headers = self.token_header.names

    @property
    def is_timed(self) -> bool:
        """Whether the vendor's tokens hold a time."""
        return bool(self.time_claims)

    def screen(self, request: Request) -> None:
        """Refuse a request that has no token."""
        super().screen(request)
        self.token(request)

    def authenticate(self, request: Request, keys: Sequence[Key]) -> int:
        """Check the token's signature, and then that its claims are for this request and this time."""
        index, claims = tokens.verified_claims(self.token(request), keys, self.jws)
        self.check_claims(request, claims)
        if not self.is_hash_of(request, _digest(claims.get(self.hash_claim), self.hash_claim)):
            raise Rejected("bad_signature", "the body does not match the token's hash of it")
        if self.tolerance is not None:
            self._check_times(claims, request.now, self.tolerance)
        return index

    def token(self, request: Request) -> str:
        """Return the request's token, unverified."""
        value, name = self.token_header.find(request.headers), self.token_header.name
        if value is None:
            raise Rejected("missing_signature", f"no {name} header")
        token = value[7:].lstrip() if value[:7].lower() == "bearer " else value
        if len(token) > _MAX_TOKEN_LENGTH or token.count(".") != 2:
            raise Rejected("malformed_signature", f"{name} does not hold a JWT")
        return token

    def check_claims(self, request: Request, claims: dict[str, Any]) -> None:
        """Refuse an authentic token that was made by another issuer, or for another recipient."""
        if self.issuer is not None and claims.get("iss") != self.issuer:
            raise Rejected("bad_signature", "the token is from another issuer")
        audience = claims.get("aud")
        if self.audience is not None and self.audience not in (audience if isinstance(audience, list) else [audience]):
            raise Rejected("bad_signature", "the token is for another audience")

    def is_hash_of(self, request: Request, digest: bytes) -> bool:
        """Say whether this is the SHA-256 of what the request holds."""
        return sha256(request.body).digest() == digest

    def claims(self, request: Request) -> dict[str, Any]:
        """Return the claims that the vendor would sign for this request."""
        now = int(request.now)
        claims: dict[str, Any] = {name: now + 300 if name == "exp" else now for name in self.time_claims}
        claims |= {name: value for name, value in (("iss", self.issuer), ("aud", self.audience)) if value is not None}
        return claims | {self.hash_claim: self.hash_encoding.encode(sha256(request.body).digest())}

    def attach(self, request: Request, keys: Sequence[Key]) -> dict[str, str]:
        """Return the header that holds a token signed with the first key."""
        header = {"kid": "0"} if self.key_is_optional else {}
        token = tokens.encode(self.claims(request), tokens.private(keys[0]), self.jws, **header)
        return {self.token_header.name: self.prefix + token}

    def _check_times(self, claims: dict[str, Any], now: float, tolerance: float) -> None:
        issued = as_text(claims.get("iat", claims.get("nbf")))
        if issued is not None or self.requires_time:
            check_time(issued, self.time_format, now, tolerance)
        with reading("the token's lifetime"):
            if not claims.get("nbf", now) - tolerance <= now <= claims.get("exp", now):
                raise Rejected("stale_timestamp", "the token has expired or is not yet valid")


class JWT(BodyJwt, AnySender):
    """A JWT in a header, with a SHA-256 of the body in one of its claims. It needs the `jwt` extra.

    key: a secret or a public key, a list of them for rotation, or a function from the path's parameters to either.
    header: where the token is. It may follow the word "Bearer".
    algorithm: the one algorithm that is accepted.
    hash_claim: the claim that holds the hash, in hex, base64 or base64url. A token without it is refused.
    encoding: which of those `sign` writes.
    issuer, audience: what `iss` and `aud` must be. By default they are not checked.
    tolerance: how far `iat`, or else `nbf`, may be from now. If you give it, a token must have one of them.
    """

    def __init__(
        self,
        key: Keys,
        header: str = "Authorization",
        *,
        algorithm: JwsName = "HS256",
        hash_claim: str = "sha256",
        encoding: EncodingName = "hex",
        issuer: str | None = None,
        audience: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(hash_claim, str) or not hash_claim.strip():
            raise ConfigError("hash_claim must name the claim that holds the body's hash")
        self.jws = choose({name.lower(): name for name in ALGORITHMS}, algorithm, "algorithm")
        self.algorithm = ALGORITHMS[self.jws]
        self.hash_claim, self.hash_encoding = hash_claim.strip(), choose(ENCODINGS, encoding, "encoding")
        self.token_header = Header(header)
        self.prefix = "Bearer " if header.lower() == "authorization" else ""
        self.issuer = None if issuer is None else credential(issuer, "issuer")
        self.audience = None if audience is None else credential(audience, "audience")
        self.requires_time = "tolerance" in options
        super().__init__(key, **options)


def _digest(claim: Any, name: str) -> bytes:
    with suppress(ValueError):
        if isinstance(claim, str):
            return (HEX if len(claim) == 64 else BASE64URL).decode(claim)
    raise Rejected("bad_signature", f"the token has no hash of the body in its {name} claim")
