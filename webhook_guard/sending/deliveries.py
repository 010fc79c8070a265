"""Delivering one message to one subscription, and noting the subscriber's health."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from webhook_guard.concurrency import Runner
from webhook_guard.errors import ConfigError, Discard, FatalError, StoreUnavailable, WebhookGuardError
from webhook_guard.jobs.executions import Execution
from webhook_guard.jobs.leases import Lease
from webhook_guard.jobs.outcomes import RELEASE, Ending, Outcome
from webhook_guard.jobs.records import tenant_of
from webhook_guard.jobs.rules import Place
from webhook_guard.log import logger
from webhook_guard.sending import egress, subscriptions
from webhook_guard.sending.directory import PLAIN_SWEEP, amended
from webhook_guard.sending.http.errors import Blocked, LocalFault, for_operator
from webhook_guard.sending.posting import unforeseen
from webhook_guard.sending.reviews import amend
from webhook_guard.sending.subscriptions import Stored
from webhook_guard.stores import Body, Row

if TYPE_CHECKING:
    from webhook_guard.sending.transmitter import Transmitter

_DEFAULT_PAUSE = 5.0


@dataclass(frozen=True, slots=True)
class Delivery:
    """One message on its way to one subscription, as `on_dead` is given it. `ref` names it to `sender.outbox`."""

    id: str
    ref: str
    type: str
    subscription: str
    attempt: int
    body: bytes = field(repr=False)
    tenant: str | None = None

    @property
    def payload(self) -> Any:
        """The body, read as JSON."""
        return json.loads(self.body)


class Subscriber:
    """A subscription as this process last knew it. Its running deliveries share this, and so see news at once."""

    exists = False
    stored: Stored | None = None  # It is None too where the row is damaged.
    writes_begun = writes_ended = 0  # Of what this process has learnt of its health.

    def note(self, row: Row | None, writes_ended: int) -> None:
        """Take the stored row, which was read when `writes_ended` had that value."""
        stored, known = subscriptions.read(row) if row else None, self.stored
        if stored and known and self.writes_begun > writes_ended and known.target == stored.target:
            stored = replace(stored, paused_until=max(known.paused_until, stored.paused_until))
        self.exists, self.stored = row is not None and not (stored and stored.is_removed), stored


class DeliveryExecution(Execution):
    """An attempt of the delivery in `lease`."""

    needs_body = True
    _body: bytes | None = None

    def __init__(self, transmitter: "Transmitter", lease: Lease, subscriber: Subscriber) -> None:
        self.policy = transmitter.retry
        self._transmitter, self._delivered, self._subscriber = transmitter, lease, subscriber

    def load(self, body: Body | None) -> None:
        self._body, self.needs_body = body.data if body else None, False

    def limit(self, stored_limit: Place | None) -> Place | None:
        stored, now = self._subscriber.stored, self._engine.now()
        if stored and not stored.disabled_reason and (stored.rate or stored.paused_until > now):
            return stored.places(self._delivered.row.queue, now)[1]
        return None

    async def perform(self, runner: Runner) -> Outcome:
        lease, stored, observer = self._delivered, self._subscriber.stored, self._transmitter.surroundings.observer
        if not self._subscriber.exists:
            return Outcome(Ending.DISCARDED, Discard("the subscription was removed"))
        if stored and stored.disabled_reason:
            return Outcome(Ending.RELEASED, holds=True)
        if self._body is None:
            return Outcome(Ending.FATAL, FatalError("the message's body is gone"))
        finish = observer and observer("delivery", lease.row.queue, lease.job, self._delivery())
        outcome = Outcome(Ending.INTERRUPTED)
        try:
            if stored is None:
                raise ConfigError(f"{lease.row.queue} cannot be read")
            outcome = await self._transmitter.poster.post(
                lease.row.queue, stored, lease.id or "", lease.type, self._body
            )
            await self._note_egress(outcome, stored, runner)
        except WebhookGuardError as error:
            self._transmitter.avoid(lease, error)
            if lease.row.queue not in self._transmitter.egress.waits:
                with suppress(StoreUnavailable):
                    await runner.wait(self._engine.commit([egress.note_fault(lease.row.queue, str(error))]))
            return RELEASE
        except Exception as error:
            outcome = unforeseen(lease.row.queue, error)
            return outcome
        finally:
            if finish:
                finish(outcome.ending.value, outcome.error)
        if outcome.error:
            facts = {"action": "delivery", "subscription": lease.row.queue, "event_id": lease.id}
            logger.warning("%s to %s: %s", lease.id, lease.row.queue, for_operator(outcome.error), extra=facts)
        if outcome.ending is Ending.FAILED or (stored.failing_since is not None and not outcome.error):
            return await self._note_health(outcome, stored.target, runner)
        return outcome

    async def notify_dead(self, error: BaseException, runner: Runner) -> None:
        delivery, surroundings = self._delivery(), self._transmitter.surroundings
        facts = {"action": "dead", "subscription": delivery.subscription, "event_id": delivery.id}
        logger.error("%s to %s is dead", delivery.id, delivery.subscription, extra=facts)
        if surroundings.observer:
            surroundings.observer("death", delivery.subscription, self._delivered.job, delivery)("dead", error)
        await self._transmitter.dead_hooks.fire(
            runner, surroundings.worker_pool(self._delivered.share), delivery, error
        )

    def _delivery(self) -> Delivery:
        lease, row = self._delivered, self._delivered.row
        body = b"null" if self._body is None else self._body
        return Delivery(lease.id or "", row.key, lease.type, row.queue, lease.attempt, body, tenant_of(row.tenant))

    async def _note_egress(self, outcome: Outcome, stored: Stored, runner: Runner) -> None:
        """Note whether the proxy let the post through, and raise `LocalFault` if it is refusing everybody's."""
        transmitter, engine, id = self._transmitter, self._engine, self._delivered.row.queue
        is_refused, known = isinstance(outcome.error, Blocked), transmitter.egress
        has_answer = bool(outcome.status) and not is_refused
        with suppress(StoreUnavailable):
            if is_refused:
                transmitter.egress = replace(known, refused=known.refused or {"": id})
                [is_ours] = await runner.wait(engine.commit([egress.note_refusal(stored.tenant, id)]))
                if is_ours:
                    raise LocalFault(egress.FAULT)
            if id in known.waits or (known.refused and has_answer):
                await runner.wait(engine.commit([egress.note_passage(id, has_answer)]))

    async def _note_health(self, outcome: Outcome, target: str | None, runner: Runner) -> Outcome:
        """Record what an attempt says of its subscriber. If that is now disabled, the delivery is to be held."""
        transmitter, subscriber, known = self._transmitter, self._subscriber, self._subscriber.stored
        if known is None:
            return outcome
        change = partial(_with_health, outcome, target, self._engine.now(), transmitter.disable_after)
        if (news := change(known)) != known:
            subscriber.writes_begun += 1
            subscriber.stored, result = news, None
            try:
                with suppress(StoreUnavailable):
                    edit = amend(self._delivered.row.queue, partial(amended, change, PLAIN_SWEEP))
                    [result] = await runner.wait(self._engine.commit([edit]))
            finally:
                subscriber.writes_ended += 1
            if result and result[2].disabled_reason and not result[1].disabled_reason:
                await self._notify_disabled(result[0], result[2], runner)
        return replace(outcome, holds=True) if outcome.error and news.disabled_reason else outcome

    async def _notify_disabled(self, row: Row, stored: Stored, runner: Runner) -> None:
        transmitter = self._transmitter
        logger.error("%s is disabled: %s", row.key, stored.disabled_reason, extra={"action": "disabled"})
        shown = stored.shown(row, stored.open_target(transmitter.poster.vault, row.key))
        await transmitter.disabled_hooks.fire(
            runner, transmitter.surroundings.worker_pool(self._delivered.share), shown
        )


def _with_health(outcome: Outcome, target: str | None, now: float, patience: float | None, stored: Stored) -> Stored:
    if stored.target != target:  # The URL has been changed since, and this says nothing of the new one.
        return stored
    if outcome.error is None:
        return replace(stored, failing_since=None)
    since, reason = now if stored.failing_since is None else stored.failing_since, None
    if outcome.status == 410:
        reason = "it answered 410 Gone"
    elif patience is not None and now - since >= patience:
        reason = f"nothing but failures for {patience / 86400:g} days"
    wait = outcome.after or (_DEFAULT_PAUSE if outcome.status == 429 else 0)
    paused_until = max(stored.paused_until, now + wait) if wait else stored.paused_until
    if reason and not stored.disabled_reason:
        stored = replace(stored, disabled_reason=reason, tripped_at=now)
    return replace(stored, failing_since=since, paused_until=paused_until)
