"""Trying the guesses, and putting the result in words."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from math import inf
from typing import NamedTuple

from webhook_guard.errors import Rejected
from webhook_guard.log import printable
from webhook_guard.providers.explaining.bodies import MAX_REWRITTEN, body_guesses
from webhook_guard.providers.explaining.keys import key_guesses
from webhook_guard.providers.explaining.scheme import Scheme
from webhook_guard.providers.explaining.spellings import other_senders, spelling_guesses
from webhook_guard.providers.explaining.trials import Guess, Trials
from webhook_guard.providers.explaining.urls import url_guesses
from webhook_guard.providers.fetcher import Fetcher
from webhook_guard.providers.request import Request
from webhook_guard.providers.turns import Turns
from webhook_guard.signatures import Key, TimeFormat
from webhook_guard.signatures.timestamps import TIME_FORMATS, check_time

_YEAR = 365 * 86400
# A guard with explain=True looks for the cause of any stranger's refusal.
_TURNS = Turns()


class Diagnosis(NamedTuple):
    """The refusal that a request gets, if any, and its cause in words."""

    refusal: Rejected | None
    cause: str


def explain(provider: Scheme, request: Request) -> str:
    """Return the refusal and its cause as one text, using the provider's own keys."""
    try:
        refusal, cause = diagnose(provider, request, provider.keyring.get(request.params))
    except Rejected as rejection:
        refusal, cause = rejection, "Check the key lookup, and the params that it is given."
    return f"{printable(str(refusal))}. {cause}" if refusal else cause


def diagnose(provider: Scheme, request: Request, keys: Sequence[Key]) -> Diagnosis:
    """Find out why none of `keys` verifies the request. This never raises, and never uses the network."""
    if provider.blocks and not any(isinstance(value, Fetcher) for value in vars(provider).values()):
        return Diagnosis(None, "No cause was looked for, because this provider may use the network to verify.")
    try:
        with _TURNS.take():
            trials = Trials(provider, request, keys)
            refusal = trials.refusal()
            return Diagnosis(refusal, " ".join(filter(None, _findings(trials, refusal))))
    except Rejected:
        return Diagnosis(None, "No cause was looked for, because too many other requests are being explained.")
    except Exception as error:  # A provider of the user's own may raise anything, and its message may hold a key.
        return Diagnosis(None, f"No cause was found: looking for one raised {type(error).__name__}.")


def _findings(trials: Trials, refusal: Rejected | None) -> Iterator[str]:
    mismatch = refusal and trials.mismatch()
    if mismatch is None:
        yield "The signature is valid."
        yield _about_time(trials)
    elif mismatch.reason == "method_not_allowed":
        yield f"This provider takes only {', '.join(trials.provider.methods)}; a redirect may have changed the method."
    elif mismatch.reason == "stale_timestamp":  # A scheme's own expiry, which no tolerance moves.
        yield "Either the request is an old one, or a clock is wrong."
    elif mismatch.reason == "key_unavailable":
        yield "Explaining fetches nothing: call verify first, or pin the key."
    elif proof := trials.first_proved(_guesses(trials)):
        yield f"The key is right, but {', and '.join(proof.causes)}."
        trials.refusal(proof)
        yield _about_time(trials)
        if mismatch.reason == "missing_signature":
            yield other_senders(trials.provider, trials.request)
    else:
        yield _without_proof(trials, mismatch)


def _guesses(trials: Trials) -> Iterator[Guess]:
    """Yield each spelling of the signature, alone and then with one other fault."""
    provider, request = trials.provider, trials.request
    spellings = list(spelling_guesses(provider, request))
    yield from spellings[1:]
    for spelling in spellings:
        # No key or body helps if the signature header cannot be read.
        signature = spelling.changes.get("signature", provider.signature)
        try:
            if signature:
                signature.read(spelling.changes.get("headers", request.headers))
        except Rejected:
            continue
        urls = url_guesses(request) if provider.signs_url else ()
        bodies = () if "body" in spelling.changes else body_guesses(request)
        yield from map(spelling.plus, chain(key_guesses(provider, trials.keys), urls, bodies))


def _without_proof(trials: Trials, mismatch: Rejected) -> str:
    provider, request = trials.provider, trials.request
    if mismatch.reason != "bad_signature":
        return other_senders(provider, request) or (
            f"The request is not signed as {provider.name} signs: the sender may have no secret set, "
            "or a proxy may have dropped or changed a header."
        )
    if not trials.keys and not provider.blocks:
        return "No key is configured."
    # Any other detail, such as whose account the event is for, already names the cause.
    if "match" not in mismatch.detail:
        return "No other cause was found."
    if not request.body and request.method == "POST":
        return "The body is empty: something may have read it first. If it was sent so, the key is probably wrong."
    if trials.gave_up or len(request.body) > MAX_REWRITTEN:
        return "The key is probably wrong, but the request is too large for every other cause to be tried."
    others = "the URL or the body" if provider.signs_url else "the body"
    return (
        "The key is probably wrong: it may be another endpoint's, another mode's (test or live), or an old one. "
        f"If not, {others} was changed in a way that cannot be undone."
    )


def _about_time(trials: Trials) -> str:
    provider, text, now = trials.provider, trials.timestamp, trials.request.now
    if text is None:
        return ""
    with suppress(Rejected):
        check_time(text, provider.time_format, now, provider.tolerance)
        return ""
    age = _age(text, provider.time_format, now)
    # A wrong unit is out by decades, so the right one is the one that comes within a year.
    for other in TIME_FORMATS.values():
        if abs(_age(text, other, now)) < _YEAR < abs(age):
            return f"The timestamp is in {other.name}, not {provider.time_format.name}."
    if age == inf:
        return f"The timestamp is not in {provider.time_format.name}."
    if age > 0:
        return f"It was signed {age:.0f} s ago: it was delayed or replayed, or this clock is ahead of the sender's."
    return f"It was signed {-age:.0f} s in the future: this clock is behind the sender's."


def _age(text: str, form: TimeFormat, now: float) -> float:
    try:
        return now - form.parse(text)
    except ValueError:
        return inf
