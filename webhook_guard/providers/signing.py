"""Making a request as the vendor would send it."""

import copy
import json
import uuid
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Self

from webhook_guard.errors import ConfigError
from webhook_guard.events import EMPTY
from webhook_guard.providers.declaration import Declaration, unix_time
from webhook_guard.providers.keyring import Keyring
from webhook_guard.providers.request import Request, SignedRequest
from webhook_guard.providers.seals import RecentSeals
from webhook_guard.providers.sources import dig, place, planted
from webhook_guard.signatures import Key


class Signer(Declaration):
    """`sign` goes through `compose`, `serialise` and `attach`."""

    def sign(
        self,
        payload: Any,
        *,
        type: str | None = None,
        id: str | None = None,
        url: str | None = None,
        now: float | datetime | None = None,
        private_key: Any = None,
    ) -> SignedRequest:
        """A request as the vendor would send it. Bytes and text are the body as they are; a list of keys all sign."""
        if private_key is not None:
            materials = private_key if isinstance(private_key, list | tuple) else [private_key]
            keys = [self.load_signing_key(material) for material in materials]
        elif self._signing_key or self.keyring.fixed:
            keys = [self._signing_key or (self.keyring.fixed or ())[0]]
        else:
            raise ConfigError("this provider has no fixed key to sign with: pass private_key=")
        return self.sign_with(keys, payload, type, id, url, unix_time(now))

    def sign_with(
        self, keys: Sequence[Key], payload: Any, type: str | None, id: str | None, url: str | None, now: float
    ) -> SignedRequest:
        headers = {"Content-Type": "application/json"}
        timestamp = self.time_format.format(now)
        if id is None and self._id_header:
            id = str(uuid.uuid4())
        payload = payload.encode() if isinstance(payload, str) else payload
        payload = place(self.timestamp, timestamp, self.compose(payload, type, id, headers), headers)
        body = payload if isinstance(payload, bytes) else self.serialise(payload, headers)
        request = self.request(body, headers, url, "POST", now, EMPTY)
        request.timestamp = str(timestamp)
        headers.update(self.attach(request, keys))
        return SignedRequest(request.body, headers, request.url)

    def with_throwaway_key(self) -> Self:
        """A copy that trusts only a fresh key, and signs with it. This provider is unchanged."""
        private, public = self.algorithm.generate()
        twin = copy.copy(self)
        twin.keyring = Keyring(public, twin.load_key)
        twin._signing_key = twin.load_signing_key(private)
        twin._seals = RecentSeals()
        return twin

    # The steps of signing.

    def compose(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        """Put the type and the id where the vendor has them, and return the document."""
        if self.batch and isinstance(dig(payload, self.batch), list):
            return planted(payload, self.batch, self._label_all(dig(payload, self.batch), type, id, headers))
        if self.batch is not None and isinstance(payload, dict | list):
            items = payload if isinstance(payload, list) else [payload]
            return planted({}, self.batch, self._label_all(items, type, id, headers))
        return self.label(payload, type, id, headers)

    def label(self, payload: Any, type: str | None, id: str | None, headers: dict[str, str]) -> Any:
        if type is not None:
            if self.event_subtype is not None and "." in type:
                type, subtype = type.split(".", 1)
                payload = place(self._declared("event_subtype"), subtype, payload, headers)
            payload = place(self._declared("event_type"), type, payload, headers)
        if id is not None:
            payload = place(self._id_header, id, payload, headers)
            payload = place(self._declared("event_id"), id, payload, headers)
        return payload

    def serialise(self, document: Any, headers: dict[str, str]) -> bytes:
        return json.dumps(document, separators=(",", ":")).encode()

    def attach(self, request: Request, keys: Sequence[Key]) -> dict[str, str]:
        """The headers that sign the request. This may also replace `request.body` or `request.url`."""
        assert self.signature is not None
        message = self.message(request)
        return self.signature.write([key.sign(message) for key in keys], request.timestamp or "")

    def _label_all(self, items: list[Any], type: str | None, id: str | None, headers: dict[str, str]) -> list[Any]:
        return [self.label(item, type, f"{id}-{n}" if id and n else id, headers) for n, item in enumerate(items)]
