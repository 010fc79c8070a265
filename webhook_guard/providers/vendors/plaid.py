import json
from collections.abc import Sequence
from typing import Any, Literal, Unpack

from webhook_guard.errors import Rejected
from webhook_guard.events import Event
from webhook_guard.providers import tokens
from webhook_guard.providers.accounts import reading
from webhook_guard.providers.fetched import FetchesKeys, api_credentials, api_host
from webhook_guard.providers.fetcher import Call, Fetcher
from webhook_guard.providers.jwts import ALGORITHMS, BodyJwt
from webhook_guard.providers.options import Keys, Options, Secret
from webhook_guard.providers.request import Request
from webhook_guard.providers.sources import ARRIVAL, as_text, dig, fill
from webhook_guard.providers.subjects import Subject
from webhook_guard.signatures import Header, Key

_HOSTS = {"production": "production.plaid.com", "sandbox": "sandbox.plaid.com"}
_PATH = "/webhook_verification_key/get"

# Fields that only one event of a type has. Without one, separate events can have the same body.
_UNIQUE = (
    "timestamp", "event_id", "events.0.event_id", "public_token", "public_tokens.0", "transfer_id", "asset_report_id",
    "skipped_origination_date", "issue_resolved_at", "beacon_duplicate_id", "beacon_report_syndication_id",
)  # fmt: skip
_TIMED = ("PAYMENT_INITIATION", "WALLET")
# A wallet's transaction also names its payment, and most things their item or user, so the order matters.
_OBJECTS = (
    "item", "transaction", "payment", "consent", "recurring_transfer", "asset_report", "identity_verification",
    "screening", "entity_screening", "beacon_user", "beacon_report", "link_session", "issue", "account", "user",
)  # fmt: skip


def _unique(event: Event) -> str | None:
    return next(filter(None, (as_text(dig(event.payload, path)) for path in _UNIQUE)), None)


class Plaid(FetchesKeys, BodyJwt):
    """Plaid signs for all its customers with the same keys and names no recipient, so check that `item_id` is yours.

    Most events have nothing that tells a resend from a new one, and are never duplicates. It needs the `jwt` extra.

    public_key: a key to pin, so that none is fetched.
    client_id, client_secret: your Plaid `client_id` and `secret`, with which the keys are fetched.
    environment: where they are fetched from.
    """

    jws = "ES256"
    algorithm = ALGORITHMS[jws]
    token_header = Header("Plaid-Verification")
    hash_claim = "request_body_sha256"
    event_type = "webhook_type"
    event_subtype = "webhook_code"
    dedupe = "payload"
    event_time = (_unique,)
    subject = tuple(Subject(f"{kind}_id", kind=kind) for kind in _OBJECTS)
    version = ("timestamp", lambda event: ARRIVAL)
    subjectless = ("*TRANSFER*", "BEACON", "PARTNER", "DASHBOARD_CONFIGURED_ALERT")

    def __init__(
        self,
        public_key: Keys | None = None,
        *,
        client_id: Secret | None = None,
        client_secret: Secret | None = None,
        environment: Literal["production", "sandbox"] = "production",
        **options: Unpack[Options],
    ) -> None:
        self._host = api_host(_HOSTS, environment)
        if public_key is None:
            id, secret = api_credentials(client_id, client_secret)

            def prepare(url: str, now: float) -> Call:
                question = {"client_id": id, "secret": secret, "key_id": url.partition("#")[2]}
                return Call({"Content-Type": "application/json"}, json.dumps(question).encode())

            self._published = Fetcher([self._host], _PATH + r"#[\w-]{1,100}", self._read_key, prepare)
        super().__init__(public_key, **options)

    def authenticate(self, request: Request, keys: Sequence[Key]) -> int:
        """Check the token with a pinned key, or else with the one that it names."""
        if keys:
            return super().authenticate(request, keys)
        with reading("the token"):
            url = f"https://{self._host}{_PATH}#{tokens.key_id(self.token(request))}"
        key, expiry = self._published.get(url, request.now)
        if expiry is not None and request.now > expiry:
            raise Rejected("bad_signature", "the token names a key that has expired")
        index = super().authenticate(request, [key])
        self._published.vouch_for(url)
        return index

    def stamp(self, payload: dict[str, Any], type: str | None, moment: float) -> Any:
        """Give a time only to the kinds of event that have one."""
        is_timed = str(type or payload.get("webhook_type")).startswith(_TIMED)
        return fill("timestamp", self.event_time_format.format(moment), payload) if is_timed else payload

    def _read_key(self, body: bytes) -> tuple[Key, float | None]:
        jwk = json.loads(body)["key"]
        return self.load_key(jwk), None if jwk.get("expired_at") is None else float(jwk["expired_at"])
