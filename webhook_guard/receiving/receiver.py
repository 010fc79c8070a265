"""`Receiver`: the machinery that a guard holds."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from webhook_guard.concurrency import Promise
from webhook_guard.errors import ConfigError
from webhook_guard.events import Event
from webhook_guard.hooks import Hooks
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.executions import Execution
from webhook_guard.jobs.lanes import Lane, group_of, handler_of
from webhook_guard.jobs.leases import Lease
from webhook_guard.jobs.records import INBOX, Record, stored
from webhook_guard.jobs.states import Job
from webhook_guard.receiving import planning
from webhook_guard.receiving.attempts import Around, HandlerExecution
from webhook_guard.receiving.deploys import Deploys
from webhook_guard.receiving.endpoints import Endpoint, Registry
from webhook_guard.receiving.inbox import Inbox
from webhook_guard.receiving.pipeline import Pipeline
from webhook_guard.receiving.planning import VIEW
from webhook_guard.receiving.problems import UNORDERED
from webhook_guard.receiving.releases import LIVE_FOR, Release, Rosters
from webhook_guard.receiving.routes import Routes
from webhook_guard.receiving.stored_requests import RecentBatches, RequestReader
from webhook_guard.service import Runtime
from webhook_guard.stores import Row, Store, schema_of
from webhook_guard.stores.edits import Edit, update
from webhook_guard.stores.keys import digest
from webhook_guard.upgrade.former_keys import FormerKeys

_MOST_UNORDERED = 1000


class Receiver(Runtime):
    """Routes a guard's requests to its endpoints, and runs their handlers. `Executor` explains its methods."""

    kind = INBOX
    log: Inbox

    def __init__(self, store: Store | None, *, explain: bool, **settings: Any) -> None:
        super().__init__(store, **settings)
        self.explain = explain
        self.schema = schema_of(store) if store else None  # Where receipts go on PostgreSQL.
        self.routes = Routes()
        self.registry = Registry(has_store=store is not None)
        self.endpoints = self.registry.endpoints
        self.arounds: list[Around] = []
        self.error_hooks = Hooks(self.surroundings, "on_error", "event", "exception")
        self.dead_hooks = Hooks(self.surroundings, "on_dead", "event", "exception")
        self.batches = RecentBatches()
        self.reader = RequestReader(self.endpoints)
        self.rosters = Rosters()
        self.former_keys: FormerKeys | None = None
        self._deploys = Deploys(self.endpoints, self.rosters)
        self.log = Inbox(self.engine, self.retention, self.endpoints)
        self.rejections = self.log._rejections
        # By endpoint, handler and type: when the store was told of a job that runs without a rule, if it has been.
        self._unordered: dict[tuple[str, str, str], float | None] = {}
        self._groups: dict[str, Endpoint] = {}

    def add_endpoint(self, endpoint: Endpoint) -> None:
        """Serve an endpoint's path, and run its jobs."""
        if endpoint.name in self.endpoints:
            raise ConfigError(f"there is already an endpoint named {endpoint.name}")
        self.routes.add(endpoint.path, Pipeline(self, endpoint))
        endpoint.join(self)
        self.endpoints[endpoint.name] = endpoint

    def superior(self, endpoint: Endpoint) -> Release | None:
        """Return the release that decides for an endpoint, unless that is this one. This may block."""
        engine = self.engine()
        self._deploys.refresh(engine, [endpoint.name])
        return self.rosters.superior(endpoint.name, endpoint.release, engine.now())

    def start_catch_ups(self, is_worker: bool) -> list[Promise[int]]:
        every = [each for endpoint in list(self.endpoints.values()) for each in list(endpoint.catch_ups.values())]
        return [run for each in every if (run := each.start_if_due(is_worker))]

    def on_open(self, engine: Engine) -> None:
        self._deploys.is_upgraded = bool(self.earlier_formats)
        self.former_keys = FormerKeys(engine.store, self.earlier_formats) or None

    def knows(self, lane: Lane) -> bool:
        if len(self._groups) != len(self.endpoints):
            self._groups = {group_of(name): endpoint for name, endpoint in dict(self.endpoints).items()}
        return lane.group in self._groups

    def can_run(self, lane: Lane) -> bool:
        names = self._runnable(self._groups[lane.group], self.engine().now())
        return any(handler_of(name) in lane.handlers for name in names)

    def can_review(self, lane: Lane) -> bool:
        endpoint = self._groups[lane.group]
        return not self.rosters.superior(endpoint.name, endpoint.release, self.engine().now())

    def has_handler(self, record: Record, job: Job) -> bool:
        endpoint = self.endpoints.get(record.row.queue)
        return bool(endpoint and (job.name in endpoint.release.named or job.name == VIEW))

    def admit(self, record: Record, job: Job, now: float) -> bool:
        endpoint = self.endpoints[record.row.queue]
        superior = self.rosters.superior(endpoint.name, endpoint.release, now)
        if superior or self.rosters[endpoint.name].held:
            if job.name not in self._runnable(endpoint, now):
                return False
        elif job.name not in endpoint.release.named:
            return job.name == VIEW
        if (superior or endpoint.release).disagrees(record, job):
            job.ask_review(now)
        elif job.rules and job.rules.lacks and len(self._unordered) < _MOST_UNORDERED:
            self._unordered.setdefault((endpoint.name, job.name, record.row.type), None)
        return not job.review

    def is_orphan(self, engine: Engine, record: Record, job: Job) -> bool:
        name, now = record.row.queue, engine.now()
        self._deploys.refresh(engine, [name])
        return now - self.rosters[name].seen.get(job.name, float("-inf")) > LIVE_FOR

    def review(self, engine: Engine, records: Sequence[Record]) -> Sequence[Edit[Any]]:
        return planning.replan(engine.store, self.endpoints, records, planning.review, engine.now())

    def executions(self, engine: Engine, leases: Sequence[Lease]) -> Sequence[Execution]:
        executions = []
        for lease in leases:
            row = lease.row
            blank = Event(lease.id, lease.type, None, endpoint=row.queue, _received=row.at, _key=row.key)
            execution = HandlerExecution(self, self.endpoints[row.queue], lease.job, blank, lease.share)
            execution.recall(lease)
            executions.append(execution)
        return executions

    def maintain(self, engine: Engine, is_last_chance: bool) -> bool:
        self.batches.expire()
        if self._unordered:
            self._note_unordered(engine)
        return self._deploys.attend(engine, is_last_chance)

    async def aclose(self) -> None:
        self.batches.expire(0)

    def viewpoint(self) -> str:
        return digest([(name, each.release.id, each.expect_every) for name, each in sorted(self.endpoints.items())], 6)

    def judges(self, endpoint: str) -> bool:
        engine, own = self.engine(), self.endpoints.get(endpoint)
        if endpoint:
            self._deploys.refresh(engine, [endpoint])
        newest = self.rosters[endpoint].newest(engine.now())
        return newest is None or bool(own and own.release.id == newest.id)

    def _note_unordered(self, engine: Engine) -> None:
        now, known = engine.now(), self._unordered.copy()
        self._unordered = {about: at or now for about, at in known.items() if at is None or abs(now - at) < 3600}
        if rows := [
            Row(f"{UNORDERED}:{digest(about)}", UNORDERED, now, about[0], about[2]).changed(UNORDERED, stored(about[1]))
            for about, at in known.items()
            if at is None
        ]:
            engine.commit([update(row.key, None, partial(_instead, row)) for row in rows]).result()

    def _runnable(self, endpoint: Endpoint, now: float) -> set[str]:
        """Return the handlers that may run here. One whose order has changed is the newest release's alone to run."""
        own, superior = endpoint.release, self.rosters.superior(endpoint.name, endpoint.release, now)
        changed = superior.orders_differently(own) & own.named.keys() if superior else set()
        return {VIEW, *own.named}.difference(changed, self.rosters[endpoint.name].held)


def _instead(new: Row, old: Row | None) -> Row:
    return new


def receiver_of(guard: object) -> Receiver:
    """Return a guard's machinery. This is for the library's own command, middleware and integrations."""
    receiver = getattr(guard, "_receiver", None)
    if not isinstance(receiver, Receiver):
        raise ConfigError(f"expected a WebhookGuard, not {type(guard).__name__}")
    return receiver
