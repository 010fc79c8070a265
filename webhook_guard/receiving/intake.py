"""What happens to a request's authentic events: they are recorded, and their inline handlers are run."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from webhook_guard.concurrency import Runner
from webhook_guard.errors import ConfigError, Discard, FatalError, Rejected, StoreUnavailable
from webhook_guard.events import EMPTY, Event
from webhook_guard.joblog.erasure import trim_batches
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.executions import run_all
from webhook_guard.jobs.leases import Lease
from webhook_guard.jobs.outcomes import Ending, Outcome
from webhook_guard.jobs.records import Record
from webhook_guard.jobs.states import Job, Mode
from webhook_guard.log import logger
from webhook_guard.providers.request import Request
from webhook_guard.providers.seals import broken_seal
from webhook_guard.receiving import runs
from webhook_guard.receiving.arrivals import Arrival, Recording, Verdict
from webhook_guard.receiving.attempts import HandlerExecution, View, ViewExecution
from webhook_guard.receiving.endpoints import Endpoint
from webhook_guard.receiving.exchange import Exchange
from webhook_guard.receiving.planning import PARSE, VIEW, objection, plan
from webhook_guard.receiving.releases import roster_key
from webhook_guard.receiving.stored_requests import private_copy, wrap
from webhook_guard.replies import Reply
from webhook_guard.stores import Body, Row
from webhook_guard.stores.commits import DEADLINE
from webhook_guard.stores.edits import Edit, insert
from webhook_guard.stores.keys import make_key
from webhook_guard.upgrade.former_keys import FormerKeys

if TYPE_CHECKING:
    from webhook_guard.receiving.receiver import Receiver

T = TypeVar("T")

SEALS, SEALED = "seals", "succeeded"
_PAUSE = 0.25

_RANK = {verdict: rank for rank, verdict in enumerate(Verdict)}
_VERDICTS = {
    Ending.SUCCEEDED: Verdict.HANDLED,
    Ending.DISCARDED: Verdict.DISCARDED,
    Ending.DEFERRED: Verdict.RETRY_LATER,
    Ending.RELEASED: Verdict.IN_PROGRESS,
    Ending.INTERRUPTED: Verdict.IN_PROGRESS,
}
_FAILED, _FINISHED = Verdict.HANDLER_FAILED, (Verdict.HANDLED, Verdict.DISCARDED)


class Summary(Struct, frozen=True, gc=False):
    """What the log says of a request's events: how many there are, and which is the first."""

    count: int = 0
    id: str | None = None
    type: str = ""
    key_index: int | None = None


class Intake:
    """Takes in the events of one request. `engine` is None in a guard with no store.

    Afterwards `verdict` says what happened, `reply` is a handler's own answer, and `retry_after` is any wait that a
    handler asked for.

    Payloads are let go as soon as nothing needs them. The garbage collector's work grows with what requests hold while
    they wait for a commit.
    """

    summary = Summary()
    tenant: Mapping[str, str] = EMPTY  # The path's parameters, if the key lookup knew them.
    verdict = Verdict.UNHANDLED
    reply: Reply | None = None
    retry_after = 0.0
    _seal: str | None = None
    _is_interactive = False  # Whether a person is waiting for the answer.
    _is_keyless_batch = False  # If so, a resend would run its items again, so the worker alone retries them.
    _view: View | None = None
    _events: list[Event]
    _keyless: frozenset[str] = frozenset()  # The keys of the events whose duplicates will have other keys.

    def __init__(
        self, receiver: "Receiver", engine: Engine | None, endpoint: Endpoint, exchange: Exchange, request: Request
    ) -> None:
        self._receiver, self._engine = receiver, engine
        self._endpoint, self._exchange, self._request = endpoint, exchange, request
        self._executions: list[HandlerExecution] = []
        self._began = time.monotonic()

    def identify(self, events: list[Event]) -> None:
        """Take the events, give each its key, and ask the provider about them. Only the provider can raise here."""
        request, provider, keys = self._request, self._endpoint.provider, self._endpoint.keys
        keyless = [event._key for position, event in enumerate(events) if not keys.assign(event, request, position)]
        self._seal, self._is_interactive = provider.seal(request), provider.is_interactive(request)
        if keyless:
            self._keyless = frozenset(keyless)
            self._is_keyless_batch = (len(events) > 1 or provider.batch is not None) and not self._is_interactive
        self._events = events
        if events:
            self.summary = Summary(len(events), events[0].id, events[0].type, events[0].key_index)

    async def take(self, runner: Runner) -> None:
        """Record the events, and run the jobs that are this request's to run."""
        repeated = None
        if not self._engine:
            self._plan_without_store(self._events)
        elif self._events:
            repeated = await self._record(self._engine, self._events, runner)
        self._events.clear()
        if executions := self._executions + self._view.executions if self._view else self._executions:
            outcomes = await run_all(executions, runner)
            for position, outcome in enumerate(outcomes):
                self._note(outcome, executions[position])
        self.reply = self.reply or repeated

    async def keep_unreadable(self, rejection: Rejected, runner: Runner) -> None:
        """Keep an authentic body that cannot be read as a dead record, once however often it is resent."""
        if engine := self._engine:
            await engine.open(runner)
            request, now = self._request, engine.now()
            event = self._endpoint.provider.blank_event(request, None, 0)
            event._key = make_key(
                "malformed", (request.endpoint, sorted(request.params.items()), request.fingerprint())
            )
            body, error = wrap(request, event), FatalError(rejection.detail)
            record = self._new_record(event, engine.stamp(now), body, 0, [Job(PARSE, Mode.REQUEST_ONLY)])
            [arrival] = await runner.wait(
                engine.commit([Recording(engine, self._receiver, record, error).to_edit()], [body])
            )
            await self._report_deaths(engine, arrival, event, runner)

    # Recording.

    async def _record(self, engine: Engine, events: Sequence[Event], runner: Runner) -> Reply | None:
        """Record the events and take their leases. Return the answer that was given to an earlier copy, if any."""
        if not engine.is_open:
            await self._patiently(lambda patience: runner.within(patience, engine.opening()), runner)
        if self._seal:
            await self._check_seal(engine, self._seal, runner)
        receiver, endpoint = self._receiver, self._endpoint
        if receiver.rosters.is_stale(endpoint.name, now := engine.now()):
            now = await self._read_roster(engine, runner)
        if receiver.former_keys:
            await self._take_former_keys(receiver.former_keys, events, runner)
        body = wrap(self._request, events[0])
        recordings, recorded = self._recordings(engine, events, body, now)
        first, offers = recordings[0], engine.offers
        if offers and len(events) == 1 and first.record.jobs and not first.needs_payload:
            first.hands_on = offers.wants(first.record, now)
        # Where the vendor resends and every job is inline, no answer rests on this commit: the next one covers it.
        needs_sync = self._is_keyless_batch or self._is_interactive or self._spares_vendor
        edits = []
        for recording, event in zip(recordings, recorded, strict=True):
            edits.append(recording.to_edit())
            needs_sync = needs_sync or not recording.is_all_inline
            if not recording.needs_payload:  # Any job that a resend runs here reads the stored event.
                event.payload, event.body = None, b""
        if not self._is_interactive:
            self._request.document = None
        # If the request is cancelled here, nobody holds the leases; they run out, and the worker takes over.
        asked_at = time.monotonic()
        if endpoint.provider.resends:
            arrivals = await runner.wait(engine.commit(edits, [body], needs_sync))
        else:
            arrivals = await self._patiently(lambda left: runner.wait(engine.commit(edits, [body], True, left)), runner)

        if len(edits) > 1 and any(arrival.is_erased for arrival in arrivals):
            await runner.block(trim_batches, engine.store, receiver.reader, [recordings[0].record.row])

        repeated = None
        for position, arrival in enumerate(arrivals):
            if arrival.deaths:
                await self._report_deaths(engine, arrival, recorded[position], runner)
        for position, arrival in enumerate(arrivals):
            event, verdict = recorded[position], arrival.verdict
            if offers and arrival.handed_on:
                offers.take(arrival.handed_on, body, asked_at)
            elif verdict is Verdict.QUEUED or verdict is Verdict.IN_PROGRESS:
                engine.wake()
                verdict = Verdict.QUEUED if self._is_keyless_batch or self._spares_vendor else verdict
            self._weigh(verdict)
            for lease in arrival.leases:
                execution = self._execution(event, lease.job, lease is arrival.leases[-1], lease, arrival.is_new)
                execution.own(engine, lease, asked_at)
            if arrival.leases:
                self.reply = self.reply or arrival.reply
            else:  # The answer to an earlier batch must not displace the answer to this one's new items.
                repeated = repeated or arrival.reply
        return repeated

    async def _patiently(self, ask_store: Callable[[float], Awaitable[T]], runner: Runner) -> T:
        """Await `ask_store(seconds)`. For a vendor that never resends, keep trying for as long as it waits."""
        provider = self._endpoint.provider
        deadline = self._began + max(DEADLINE, 0 if provider.resends else provider.waits_for - 1)
        while True:
            try:
                return await ask_store(max(deadline - time.monotonic(), _PAUSE))
            except TimeoutError:
                raise StoreUnavailable("the store did not open in time") from None
            except StoreUnavailable as error:
                if provider.resends or isinstance(error, ConfigError) or time.monotonic() + _PAUSE > deadline:
                    raise
            await runner.sleep(_PAUSE)

    async def _read_roster(self, engine: Engine, runner: Runner) -> float:
        """Learn which release decides, and return the time as of which that holds."""
        name, now = self._endpoint.name, engine.now()
        read = Edit(key := roster_key(name), lambda rows: rows.get(key))
        rows = await self._patiently(lambda left: runner.wait(engine.commit([read], patience=left)), runner)
        self._receiver.rosters.learn([name], rows, now)
        return engine.now()

    async def _take_former_keys(self, former_keys: FormerKeys, events: Sequence[Event], runner: Runner) -> None:
        """Give an event that an earlier format stored the key that it has there."""
        if candidates := former_keys.of(self._endpoint, events, self._request):
            find = partial(former_keys.duplicates, self._endpoint, self._receiver.reader, self._request, candidates)
            for event, key in await self._patiently(lambda left: runner.within(left, runner.start(find)), runner):
                event._key = key

    def _recordings(
        self, engine: Engine, events: Sequence[Event], body: Body, now: float
    ) -> tuple[list[Recording], list[Event]]:
        """Return a recording for each key, and the events that they record."""
        endpoint, provider = self._endpoint, self._endpoint.provider
        superior = self._receiver.rosters.superior(endpoint.name, endpoint.release, now)
        recordings: dict[str, Recording] = {}
        recorded: dict[str, Event] = {}
        for position, event in enumerate(events):
            key = event._key
            if (
                key in recordings and recordings[key].record.jobs
            ):  # An item that no handler wants does not use up its key.
                continue
            # If both the vendor and the worker retried an event that has no key, both would run it.
            is_resent_as_new = key in self._keyless and not (self._is_keyless_batch or self._spares_vendor)
            event._received = at = engine.stamp(now)
            jobs = plan(
                endpoint, event, at, now, Mode.NO_RETRY if self._is_interactive or is_resent_as_new else Mode.INLINE
            )
            if endpoint.forward:
                jobs.append(Job(VIEW, Mode.REQUEST_ONLY, due=now))
            record = self._new_record(event, at, body, position, jobs)
            if superior:
                superior.defer(record, endpoint.release, now)
            recordings[key] = Recording(engine, self._receiver, record, objection(provider, event))
            recorded[key] = event
        return list(recordings.values()), list(recorded.values())

    def _new_record(self, event: Event, at: float, body: Body, position: int, jobs: list[Job]) -> Record:
        record = Record.event(
            event._key, event.endpoint, event.id, event.type, at, body.id, position, self._params_hash
        )
        record.jobs = jobs
        return record

    async def _check_seal(self, engine: Engine, seal: str, runner: Runner) -> None:
        key, fingerprint = make_key(None, (SEALS, self._endpoint.provider.name, seal)), self._request.fingerprint()
        [row] = await runner.wait(engine.commit([insert(Row(key, SEALS, engine.now()).changed(SEALED, fingerprint))]))
        if row.doc != fingerprint:
            raise broken_seal()

    async def _report_deaths(self, engine: Engine, arrival: Arrival, event: Event, runner: Runner) -> None:
        for lease in arrival.deaths:
            state, share = self._exchange.state, lease.share
            execution = HandlerExecution(self._receiver, self._endpoint, lease.job, copy(event), share, state)
            execution.own(engine, lease)
            await execution.report_death(arrival.objection, runner)

    # Running.

    def _plan_without_store(self, events: Sequence[Event]) -> None:
        endpoint = self._endpoint
        if self._seal:
            endpoint.provider.seals.check(self._seal, self._request.fingerprint())
        for event in events:
            why_not = objection(endpoint.provider, event)
            if why_not is None:
                names = [*endpoint.matching(event.type), VIEW] if endpoint.forward else [*endpoint.matching(event.type)]
                for name in names:
                    self._execution(event, name, name is names[-1])
            elif isinstance(why_not, Discard):
                self._weigh(Verdict.DISCARDED)
            else:
                logger.error("an event at %s is not handled: %s", endpoint.name, why_not)

    def _execution(
        self, event: Event, name: str, is_last: bool, lease: Lease | None = None, is_new: bool = True
    ) -> HandlerExecution:
        """Add an execution. Each but the last of its event gets a copy of the payload."""
        receiver, endpoint, exchange = self._receiver, self._endpoint, self._exchange
        if not is_last:
            event = copy(event)
            event.payload = private_copy(event.payload)
        if name == VIEW:
            path = endpoint.path.format_map(self._request.params)
            self._view = self._view or View(partial(exchange.forward, path, self._request.body))
            return ViewExecution(self._view, receiver, endpoint, event, exchange.state)
        share = lease.share if lease else endpoint.name + self._params_hash
        execution = HandlerExecution(receiver, endpoint, name, event, share, exchange.state, exchange.app)
        if lease and not is_new:  # A resend's jobs get the event as first recorded. Under a `dedupe_key` it may differ.
            execution.recall(lease)
        if self._is_interactive:
            execution.answer = lambda value: endpoint.provider.reply(value, self._request)
        self._executions.append(execution)
        return execution

    @property
    def _params_hash(self) -> str:
        return runs.key_of(self._request.params) if self._request.params else ""

    @property
    def _spares_vendor(self) -> bool:
        """Whether an error would bring no resend, or would make the vendor hold back other events or end the hook."""
        provider = self._endpoint.provider
        return (provider.punishes_errors or not provider.resends) and not self._is_interactive

    def _is_left_to_worker(self, execution: HandlerExecution) -> bool:
        """Say whether the worker alone is to retry a job that has not finished, so that the vendor hears no error."""
        if self._engine is None or execution.name == VIEW:
            return False
        is_worth_an_error = execution.is_dead and not self._endpoint.provider.punishes_errors
        return self._is_keyless_batch or (self._spares_vendor and not is_worth_an_error)

    def _note(self, outcome: Outcome, execution: HandlerExecution) -> None:
        verdict = _VERDICTS.get(outcome.ending, _FAILED)
        if outcome.tasks and not execution.is_recorded:
            raise StoreUnavailable(f"the tasks that {execution.name} deferred are not on disk")
        if verdict in _FINISHED:
            self.reply = self.reply or outcome.reply
        elif self._is_left_to_worker(execution):
            verdict = Verdict.QUEUED
        else:
            self.retry_after = max(self.retry_after, outcome.after)
            if outcome.reply and (self.reply is None or self.reply.status < 300):
                self.reply = outcome.reply
        self._weigh(verdict)

    def _weigh(self, verdict: Verdict) -> None:
        if _RANK[verdict] < _RANK[self.verdict]:
            self.verdict = verdict
