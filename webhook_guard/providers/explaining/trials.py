"""Checking the signature of a changed request, with no effect on the provider or the network."""

import copy
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from webhook_guard.errors import Rejected
from webhook_guard.providers.explaining.scheme import Scheme
from webhook_guard.providers.fetcher import Fetcher
from webhook_guard.providers.payloads import PARSE_ERRORS
from webhook_guard.providers.request import Request
from webhook_guard.providers.seals import broken_seal
from webhook_guard.signatures import Key

# Seconds of this thread's processor time, so that a busy machine still gives the same answer.
_BUDGET = 0.5


class Guess(NamedTuple):
    """What may have gone wrong, and the `body`, `headers`, `url`, `keys` or `signature` that would undo it."""

    causes: tuple[str, ...]
    changes: dict[str, Any]

    def plus(self, other: "Guess") -> "Guess":
        """Return the guess that both of these things went wrong."""
        return Guess(self.causes + other.causes, self.changes | other.changes)


def guess(cause: str, **changes: Any) -> Guess:
    """Make a guess with one cause."""
    return Guess((cause,), changes)


AS_IT_IS = Guess((), {})


class Trials:
    """Tries guesses about one request on a copy of its provider. `gave_up` says whether time ran out."""

    def __init__(self, provider: Scheme, request: Request, keys: Sequence[Key]) -> None:
        self.provider = provider
        self.request = request
        self.keys = keys
        self.gave_up = False
        # The signed time as last read. Only the provider knows where it is, so it is caught on its way to be parsed.
        self.timestamp: str | None = None
        self._twin = copy.copy(provider)
        for name, value in vars(provider).items():
            if isinstance(value, Fetcher):
                setattr(self._twin, name, value.offline())

    def refusal(self, guess: Guess = AS_IT_IS) -> Rejected | None:
        """Return what `verify` would raise under this guess, short of answering a handshake."""
        twin, request = self._prepare(guess)
        twin.tolerance = self.provider.tolerance
        twin.time_format = self.provider.time_format._replace(parse=self._note_time)
        try:
            twin.prove(request, guess.changes.get("keys", self.keys))
        except Rejected as rejection:
            return rejection
        except PARSE_ERRORS:
            return Rejected("malformed_payload", "the body does not parse")
        seal = twin.seal(request)
        return broken_seal() if seal and twin.seals.is_broken(seal, request.fingerprint()) else None

    def mismatch(self, guess: Guess = AS_IT_IS) -> Rejected | None:
        """Return what is wrong with the signature alone under this guess, whatever the time."""
        twin, request = self._prepare(guess)
        twin.tolerance, twin.time_format = None, twin.time_format._replace(parse=lambda text: 0)
        try:
            twin.screen(request)
            twin.authenticate(request, guess.changes.get("keys", self.keys))
        except Rejected as rejection:
            return rejection
        return None

    def first_proved(self, guesses: Iterable[Guess]) -> Guess | None:
        """Return the first guess under which the signature verifies, if one is found in time."""
        deadline = time.thread_time() + _BUDGET
        for guess in guesses:
            if self.mismatch(guess) is None:
                return guess
            if time.thread_time() > deadline:
                self.gave_up = True
                break
        return None

    def _prepare(self, guess: Guess) -> tuple[Scheme, Request]:
        changes, original = guess.changes, self.request
        self._twin.signature = changes.get("signature", self.provider.signature)
        url = changes.get("url", original.url)
        query = changes["url"].partition("?")[2] if "url" in changes else original.query
        body, headers = changes.get("body", original.body), changes.get("headers", original.headers)
        return self._twin, Request(
            body,
            dict(headers),
            original.now,
            original.method,
            url,
            query,
            original.limit,
            original.endpoint,
            original.params,
        )

    def _note_time(self, text: str) -> float:
        self.timestamp = text
        return self.provider.time_format.parse(text)
