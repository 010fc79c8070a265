import json
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Literal, Unpack
from urllib.parse import urlencode

from webhook_guard.errors import Rejected
from webhook_guard.log import logger
from webhook_guard.providers.accounts import reading, signed_header
from webhook_guard.providers.compact_json import compact, compact_body
from webhook_guard.providers.fetched import FetchesKeys, api_credentials, api_host
from webhook_guard.providers.fetcher import Call, Fetcher
from webhook_guard.providers.matching import match
from webhook_guard.providers.options import Keys, Options, Secret
from webhook_guard.providers.request import Request
from webhook_guard.replies import Reply
from webhook_guard.signatures import BASE64, Ecdsa, Key
from webhook_guard.signatures.keys import credential

_HOSTS = {"production": "api.ebay.com", "sandbox": "api.sandbox.ebay.com"}
_KEY_PATH, _TOKEN_PATH = "/commerce/notification/v1/public_key/", "/identity/v1/oauth2/token"
_GRANT = urlencode({"grant_type": "client_credentials", "scope": "https://api.ebay.com/oauth/api_scope"}).encode()
_HEADER = "X-EBAY-SIGNATURE"


class Ebay(FetchesKeys):
    """The Notification API. eBay signs for all its customers with the same keys and names no recipient.

    public_key: a key to pin, so that none is fetched.
    client_id, client_secret: your application's App ID and Cert ID, with which the keys are fetched.
    environment: where they are fetched from.
    verification_token: the one that you gave eBay, for the handshake. The endpoint then needs `public_url`.
    """

    algorithm = Ecdsa("sha1")
    event_type = "metadata.topic"
    event_id = "notification.notificationId"
    data = "notification.data"
    version = event_time = "notification.eventDate"

    def __init__(
        self,
        public_key: Keys | None = None,
        *,
        client_id: Secret | None = None,
        client_secret: Secret | None = None,
        environment: Literal["production", "sandbox"] = "production",
        verification_token: Secret | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._host = api_host(_HOSTS, environment)
        token = None if verification_token is None else credential(verification_token, "verification_token")
        self._answer_challenge = None if token is None else _challenge_hasher(token)
        if public_key is None:
            self._published = self._key_fetcher(*api_credentials(client_id, client_secret))
        super().__init__(public_key, **options)

    @property
    def signs_url(self) -> bool:
        """Whether the endpoint must be told its URL, which only the handshake's answer holds."""
        return self._answer_challenge is not None

    def is_greeting(self, request: Request) -> bool:
        """Say whether this may be the check of a new destination."""
        return request.method == "GET"

    def greet(self, request: Request, keys: Sequence[Key]) -> Reply | None:
        """Return a hash of the challenge, the verification token and the endpoint's URL."""
        code = request.arguments.get("challenge_code")
        if code is None:
            return None
        if self._answer_challenge is None:
            logger.warning("eBay's handshake was refused because the provider has no verification_token")
            return Reply(403)
        query = "&".join(each for each in request.query.split("&") if not each.startswith("challenge_code="))
        url = (request.url or "").partition("?")[0] + (f"?{query}" if query else "")
        return Reply(json={"challengeResponse": self._answer_challenge(code, url)})

    def screen(self, request: Request) -> None:
        """Refuse a request whose signature cannot be read."""
        super().screen(request)
        request.signatures = [_read_header(request)[1]]

    def authenticate(self, request: Request, keys: Sequence[Key]) -> int:
        """Check the signature of the body as it is, or as the compact JSON that eBay's SDK checks."""
        url = f"https://{self._host}{_KEY_PATH}{_read_header(request)[0]}"
        candidates = keys or [self._published.get(url, request.now)]
        try:
            index = match(candidates, [request.body], request.signatures)
        except Rejected:
            if (body := compact_body(self, request)) in (None, request.body):
                raise
            index, request.body = match(candidates, [body], request.signatures), body
        if not keys:
            self._published.vouch_for(url)
        return index

    def attach(self, request: Request, keys: Sequence[Key]) -> dict[str, str]:
        """Return the header, which is JSON in base64."""
        signature = BASE64.encode(keys[0].sign([request.body]))
        return {_HEADER: BASE64.encode(compact({"alg": "ecdsa", "kid": "0", "signature": signature, "digest": "SHA1"}))}

    def _key_fetcher(self, client_id: str, client_secret: str) -> Fetcher[Key]:
        """Return the fetcher of keys. It needs an application token, which is itself fetched, and lasts two hours."""
        basic = BASE64.encode(f"{client_id}:{client_secret}".encode())
        login = Call({"Authorization": f"Basic {basic}", "Content-Type": "application/x-www-form-urlencoded"}, _GRANT)
        access = Fetcher([self._host], _TOKEN_PATH, lambda body: json.loads(body)["access_token"], lambda *_: login)

        def prepare(url: str, now: float) -> Call:
            return Call({"Authorization": f"Bearer {access.get(f'https://{self._host}{_TOKEN_PATH}', now)}"})

        return Fetcher(
            [self._host], _KEY_PATH + r"[\w-]{1,100}", lambda body: self.load_key(json.loads(body)["key"]), prepare
        )


def _challenge_hasher(token: str) -> Callable[[str, str], str]:
    """Return what answers a challenge. It keeps the token in a closure, where no `repr` shows it."""
    return lambda code, url: sha256(f"{code}{token}{url}".encode("utf-8", "replace")).hexdigest()


def _read_header(request: Request) -> tuple[str, bytes]:
    """Return the id of the key, and the signature."""
    value = signed_header(request, _HEADER)
    with reading(_HEADER):
        fields = json.loads(BASE64.decode(value[:2048].decode()))
        return str(fields["kid"]), BASE64.decode(fields["signature"])
