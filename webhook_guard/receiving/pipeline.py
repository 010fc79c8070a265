"""One request, from its headers to its reply.

route -> cheap header checks -> read body -> verify -> parse -> record -> run handlers -> reply
"""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from webhook_guard.concurrency import Runner
from webhook_guard.errors import REFUSALS, Rejected, StoreUnavailable, UnknownTenant
from webhook_guard.events import EMPTY
from webhook_guard.jobs.outcomes import log_without_text
from webhook_guard.log import logger, printable
from webhook_guard.providers import Provider
from webhook_guard.providers.request import Request
from webhook_guard.receiving import runs
from webhook_guard.receiving.endpoints import Endpoint
from webhook_guard.receiving.exchange import Exchange
from webhook_guard.receiving.intake import Intake
from webhook_guard.receiving.near_misses import NearMisses
from webhook_guard.replies import Reply
from webhook_guard.signatures import Key

if TYPE_CHECKING:
    from webhook_guard.receiving.receiver import Receiver

# Verifying more than this on the event loop would delay other requests by more than a hop to a thread costs.
_LARGE_TO_HASH, _LARGE_TO_PARSE = 512 * 1024, 8 * 1024
_LOOKUPS_PART = 0.8  # Of the time for which the vendor waits.
_BEFORE_THE_SIGNATURE = ("body_too_large", "body_timeout", "incomplete_body", "length_required", "https_required")
_TYPE_OF = attrgetter("type")
_ACCEPTED = {
    word: Reply(json={"status": word}) for word in ("handled", "queued", "duplicate", "discarded", "unhandled")
}
_REFUSED = {reason: Reply(status, json={"error": reason}) for reason, status in REFUSALS.items()}


class Pipeline:
    """Answers the requests to one endpoint, under either protocol."""

    def __init__(self, receiver: "Receiver", endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._receiver = receiver
        self._near_misses = NearMisses(endpoint)
        steps = type(endpoint.provider)
        may_parse_first = steps.authenticate is not Provider.authenticate or steps.message is not Provider.message
        self._large = _LARGE_TO_PARSE if may_parse_first else _LARGE_TO_HASH

    async def serve(self, exchange: Exchange, params: Mapping[str, str], runner: Runner) -> Reply:
        """Return the reply to a request whose path has these parameters."""
        endpoint, receiver, observer = self.endpoint, self._receiver, self._receiver.surroundings.observer
        started = time.perf_counter()
        finish = observer and observer("request", endpoint.name, endpoint.provider.name, None)
        url = endpoint.public_url and endpoint.url(params, exchange.query)
        place = (exchange.query, endpoint.max_body_size, endpoint.name, params)
        request = Request(b"", exchange.headers, receiver.clock(), exchange.method, url, *place)
        engine = receiver.engine() if receiver.store else None
        intake = Intake(self._receiver, engine, endpoint, exchange, request)
        outcome, detail = "aborted", ""
        types: list[str] = []
        try:
            if reply := await self._receive(exchange, request, intake, types, runner):
                outcome = "handshake"
            else:
                # This is asked first, so that the parsed body can be let go while the request waits for the store.
                acknowledgement = self._vendors_reply(endpoint.provider.acknowledge, request)
                try:
                    await intake.take(runner)
                except Exception as error:
                    raise _unrecorded(error) from None
                outcome, reply = intake.verdict._value_, self._answer(intake, acknowledgement)
                if outcome == "duplicate" and engine:
                    receiver.rejections.note_duplicate(endpoint.name, intake.tenant)
                for type in types:
                    if not endpoint._matching.get(type):  # The cache is read so that a handled event costs no call.
                        self._near_misses.note(type)
        except Rejected as rejection:
            outcome, detail, reply = rejection.reason, rejection.detail, self._refusal(rejection)
            if outcome == "malformed_payload" and engine and endpoint.provider.punishes_errors:
                reply = endpoint.provider.acknowledgement or _ACCEPTED["queued"]  # It is stored, as dead.
            # A thread's promise and this traceback hold each other, and the body must not wait for the collector.
            rejection.__traceback__, request.body, request.document = None, b"", None
            if engine:
                its_runs = self._runs_of(rejection, request, intake)
                receiver.rejections.note(endpoint.name, rejection, intake.tenant, its_runs)
                if outcome == "store_unavailable":
                    receiver.look_soon()
        finally:
            if finish:
                finish(outcome, None)
        is_our_fault = detail and outcome in ("store_unavailable", "key_unavailable")
        level = logging.ERROR if is_our_fault else logging.WARNING if reply.status >= 400 or detail else logging.INFO
        if logger.isEnabledFor(level):
            self._log(level, reply.status, outcome, detail, intake, time.perf_counter() - started)
        if reply.status == 401 and engine and engine.is_committing:
            await runner.stand_aside()  # Or a flood of forgeries would hold up the genuine events.
        return reply

    async def _receive(
        self, exchange: Exchange, request: Request, intake: Intake, types: list[str], runner: Runner
    ) -> Reply | None:
        """Give the authentic events to `intake` and list their `types`, or answer a handshake, or raise `Rejected`."""
        endpoint, provider = self.endpoint, self.endpoint.provider
        exchange.check_length(request.limit)
        if endpoint.require_https and not exchange.is_https:
            raise Rejected("https_required")
        if not self._receiver.explain:  # Explaining a refusal needs the body, so then the header checks wait for it.
            try:
                provider.screen_early(request)
            except Exception as error:
                rejection = self._as_rejection(error, request)
                if rejection.reason == "stale_timestamp" and provider.keyring.fixed is None:
                    with suppress(Rejected):  # A wrong clock refuses genuine events, so it matters whose they are.
                        intake.tenant = request.params if await self._look_up_keys(request, runner) else EMPTY
                raise rejection from None
        try:
            request.body = await exchange.read(request.limit, endpoint.body_timeout)
            if (keys := provider.keyring.fixed) is None:
                keys = await self._look_up_keys(request, runner)
                intake.tenant = request.params if keys else EMPTY
            try:
                if provider.blocks or len(request.body) > self._large:
                    received = await runner.block(provider.examine, request, keys)
                else:
                    received = provider.examine(request, keys)
                if isinstance(received, Reply):
                    return received
                intake.identify(received)
                types += map(_TYPE_OF, received)
                return None
            except Exception as error:
                raise await self._refused(self._as_rejection(error, request), request, keys, intake, runner) from None
        finally:
            exchange.release()

    async def _refused(
        self, rejection: Rejected, request: Request, keys: Sequence[Key], intake: Intake, runner: Runner
    ) -> Rejected:
        """Keep a refused request if it is authentic, or explain it if that is wanted. Return what to answer."""
        if rejection.reason == "malformed_payload":
            try:
                await intake.keep_unreadable(rejection, runner)
            except Exception as error:
                return _unrecorded(error)
        elif self._receiver.explain and rejection.status == 401:
            from webhook_guard.providers.explaining import diagnose

            rejection.detail += f". {(await runner.block(diagnose, self.endpoint.provider, request, keys)).cause}"
        return rejection

    async def _look_up_keys(self, request: Request, runner: Runner) -> Sequence[Key]:
        surroundings, provider = self._receiver.surroundings, self.endpoint.provider
        patience = provider.waits_for * _LOOKUPS_PART if surroundings.cuts_lookups_off else None
        call = partial(surroundings.call, runner, surroundings.lookup_pool(request.endpoint), seconds=patience)
        try:
            return await provider.keyring.look_up(request.params, call)
        except Rejected as rejection:
            if isinstance(cause := rejection.__cause__, TimeoutError):
                rejection.detail = "the key lookup did not answer in time for the vendor"
            elif cause:
                log_without_text(
                    f"the key lookup of {request.endpoint}", cause, action="lookup", endpoint=request.endpoint
                )
            raise

    def _runs_of(self, rejection: Rejected, request: Request, intake: Intake) -> runs.Runs:
        """Return the runs that a refusal belongs to, with no bursts. There is none if it says nothing of the vendor."""
        provider, reason = self.endpoint.provider, rejection.reason
        if reason == "store_unavailable":
            return {} if provider.resends else {runs.TURNED_AWAY: runs.Run({}, reason)}
        if reason in _BEFORE_THE_SIGNATURE:
            try:
                provider.screen_early(request)
            except Exception:
                return {}
        elif reason not in ("bad_signature", "stale_timestamp", "key_unavailable"):
            return {}
        if provider.keyring.fixed is not None or intake.tenant or not request.params:
            return runs.of(intake.tenant, reason)
        if isinstance(rejection, UnknownTenant):
            return {}
        # A lookup that fails may be failing for everybody.
        everybody = runs.of({}, reason) if reason == "key_unavailable" else {}
        return everybody | runs.of(request.params, reason, is_doubtful=True)

    def _as_rejection(self, error: Exception, request: Request) -> Rejected:
        """A fault in a provider must neither give strangers a way to cause a 500, nor lose an authentic event."""
        if isinstance(error, Rejected):
            return error
        logger.exception("the %s provider raised", self.endpoint.provider.name)
        reason = "malformed_payload" if request.is_authentic else "malformed_signature"
        return Rejected(reason, f"the provider raised {type(error).__name__}")

    def _answer(self, intake: Intake, acknowledgement: Reply | None) -> Reply:
        if usual := _ACCEPTED.get(intake.verdict):
            return intake.reply or acknowledgement or usual
        if intake.reply and intake.reply.status >= 300:
            return intake.reply
        return self._refusal(Rejected(intake.verdict.value, retry_after=intake.retry_after or 5))

    def _refusal(self, rejection: Rejected) -> Reply:
        reply = self._vendors_reply(self.endpoint.provider.refuse, rejection) or _REFUSED.get(rejection.reason)
        reply = reply or Reply(rejection.status, json={"error": rejection.reason})
        if reply.status == 503:
            extra = {"retry-after": str(math.ceil(rejection.retry_after))}
        elif reply.status == 405:
            extra = {"allow": ", ".join(self.endpoint.provider.methods)}
        else:
            return reply
        return Reply(reply.status, reply.body, headers=reply.headers | extra)

    def _vendors_reply(self, step: Callable[[Any], Reply | None], about: Request | Rejected) -> Reply | None:
        try:
            return step(about)
        except Exception:
            logger.exception("the %s provider raised", self.endpoint.provider.name)
            return None

    def _log(self, level: int, status: int, outcome: str, detail: str, intake: Intake, took: float) -> None:
        events, tenant = intake.summary, {name: printable(value) for name, value in intake.tenant.items()}
        id, type, key_index = printable(events.id or ""), printable(events.type), events.key_index
        which = f"{events.count} events" if events.count > 1 and not detail else f"{type} {id}".strip()
        whose = " ".join(f"{name}={value}" for name, value in tenant.items())
        about = ": ".join(filter(None, (whose, which, printable(detail, 1000))))
        facts = {
            "action": "request",
            "endpoint": self.endpoint.name,
            "params": tenant,
            "provider": self.endpoint.provider.name,
            "status": status,
            "outcome": outcome,
            "reason": None if outcome in _ACCEPTED or outcome == "handshake" else outcome,
            "event_id": id or None,
            "event_type": type or None,
            "events": events.count,
            "key_index": key_index,
            "duration": took,
        }
        about += f" (key_index {key_index})" if key_index else ""
        logger.log(level, "%s %d %s%s", self.endpoint.name, status, outcome, about and f": {about}", extra=facts)


def _unrecorded(error: Exception) -> Rejected:
    if isinstance(error, Rejected):
        return error
    if not isinstance(error, StoreUnavailable):
        logger.exception("an event could not be recorded")
    return Rejected("store_unavailable", str(error))
