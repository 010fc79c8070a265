"""`Transmitter`: the machinery that a sender holds, and the queueing of a message."""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, cast
from weakref import WeakValueDictionary

from webhook_guard import transactions
from webhook_guard.concurrency import Runner, ThreadPool, shared_loop
from webhook_guard.errors import ConfigError, Duration, WebhookGuardError, positive, seconds
from webhook_guard.hooks import Hooks
from webhook_guard.joblog.selections import ALL_TIME
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.executions import Execution
from webhook_guard.jobs.lanes import LATER, Lane
from webhook_guard.jobs.leases import Lease
from webhook_guard.jobs.records import OUTBOX, Record, delivery_label, tenant_column
from webhook_guard.jobs.worker import POLL
from webhook_guard.log import logger
from webhook_guard.receiving.routes import Routes
from webhook_guard.sending import egress, subscriptions
from webhook_guard.sending.catalogue import Catalogue
from webhook_guard.sending.deletion import delete_latecomers
from webhook_guard.sending.deliveries import DeliveryExecution, Subscriber
from webhook_guard.sending.directory import seal_urls
from webhook_guard.sending.http.addresses import AddressPolicy
from webhook_guard.sending.messages import Message, delivery_keys, fan_out
from webhook_guard.sending.outbox import Outbox
from webhook_guard.sending.posting import Poster
from webhook_guard.sending.reviews import review, sweep_page
from webhook_guard.sending.subscriptions import Stored
from webhook_guard.service import Runtime
from webhook_guard.stores import Body, Row, Store
from webhook_guard.stores.edits import Edit, insert
from webhook_guard.stores.keys import token
from webhook_guard.upgrade import migration

if TYPE_CHECKING:
    from webhook_guard.stores.sqlite import SQLiteStore

# Runs our statements in the caller's transaction.
Join: TypeAlias = Callable[[Callable[[str], transactions.Steps[Any]]], Awaitable[Any]]

_READING = ThreadPool(2, "fan-out")
# For how long this process leaves a subscription alone when it lacks a setting, and when it lacks a resource.
_MISCONFIGURED, _OUT_OF_RESOURCES = 60.0, 1.0
_SWEEPS_AT_ONCE = 4


class Transmitter(Runtime):
    """Queues a sender's messages, and delivers them. `Executor` explains its methods, and `Sender` the settings."""

    kind = OUTBOX
    timeout: float  # For the portal to tell customers.

    def __init__(
        self,
        store: Store,
        poster: Poster,
        addresses: AddressPolicy,
        catalogue: Catalogue,
        per_subscription: int,
        disable_after: Duration | None,
        warn_after: Duration,
        **settings: Any,
    ) -> None:
        super().__init__(store, **settings)
        self.routes = Routes()
        self.portal_url: str | None = None  # The portal's path or public URL, if there is one.
        self.poster = poster
        self.addresses = addresses
        self.catalogue = catalogue
        self.per_share = positive(per_subscription, "per_subscription")
        self.disable_after = None if disable_after is None else seconds(disable_after, "disable_after")
        self.held_for = self.retention.bodies
        self.warn_after = seconds(warn_after, "warn_after", allow_zero=True)
        self.log = Outbox(self.engine, self.retention, warn_after=self.warn_after)
        self.dead_hooks = Hooks(self.surroundings, "on_dead", "delivery", "exception")
        self.disabled_hooks = Hooks(self.surroundings, "on_disabled", "subscription")
        self._subscribers: WeakValueDictionary[str, Subscriber] = WeakValueDictionary()
        self._avoided: dict[str, tuple[float, str]] = {}  # By share: until when, and why.
        self._forget_at = 0.0
        self.egress = egress.Egress()  # As of the last claim.
        # If this is set, it gets each message, and none is queued.
        self.divert: Callable[[Message], None] | None = None

    async def queue(self, message: Message, may_repeat: bool, join: Join | None, runner: Runner) -> None:
        """Store a message's deliveries, in the caller's transaction if there is one to `join`."""
        if self.divert:
            return self.divert(self.catalogue.write(message, self.catalogue.newest))
        bodies = _Bodies(self.catalogue, message)
        if self.needs_starting:
            self.start(shared_loop())
        engine = self.engine()
        insert_within = getattr(engine.store.inner, "insert_within", None)
        if join and not insert_within:
            raise ConfigError("connection= needs a SQLite or PostgreSQL store in the same database")
        wanting = await _wanting_within(engine, message, may_repeat, join) if join and not engine.is_open else None
        if wanting is None:
            await engine.open(runner)
            wanting = await runner.wait(runner.start(_wanting, engine, message, may_repeat, pool=_READING))
        elif not wanting:
            return
        rows = fan_out(engine, message, bodies.of, wanting)
        made = list({body.id: body for body in bodies.made.values()}.values())
        if join and insert_within:
            await join(partial(insert_within, rows, [engine.store.sealed(body) for body in made]))
            self.announcer().announce(unless_within=POLL)  # So that no worker is dozing when the caller commits.
        elif rows:
            await runner.wait(engine.commit([insert(row) for row in rows], made))
            engine.wake()

    def avoid(self, lease: Lease, error: WebhookGuardError) -> None:
        """Leave a subscription's deliveries for a while, to a process that does not have this fault of ours."""
        now = time.monotonic()
        if now > self._forget_at:  # Until then, a fault that lasts is not logged again.
            self._avoided = {share: each for share, each in list(self._avoided.items()) if each[0] > now}
            self._forget_at = now + _MISCONFIGURED
        if lease.share not in self._avoided:
            logger.error("deliveries to %s must wait: %s", lease.row.queue, error, extra={"action": "delivery"})
        wait = _MISCONFIGURED if isinstance(error, ConfigError) else _OUT_OF_RESOURCES
        self._avoided[lease.share] = now + wait, str(error)

    def on_open(self, engine: Engine) -> None:
        seal_urls(engine, self.poster.vault)

    def faults(self) -> list[str]:
        whys = [why for until, why in list(self._avoided.values()) if until > time.monotonic()]
        return (
            [f"the deliveries of {len(whys)} subscriptions cannot be made from this process: {whys[0]}"] if whys else []
        )

    def knows(self, lane: Lane) -> bool:
        return True

    def can_run(self, lane: Lane) -> bool:
        return bool(lane.handlers)

    def avoids(self, share: str) -> bool:
        return share in self._avoided and self._avoided[share][0] > time.monotonic()

    def review(self, engine: Engine, records: Sequence[Record]) -> Sequence[Edit[Any]]:
        # A sweep goes in the order sent, and no delivery may be given its place before the sweep has come to it.
        theirs = engine.store.get(list({record.row.queue for record in records}))
        living = {row.key for row in theirs}
        delete_latecomers(engine, (each.row for each in records if each.row.queue not in living))
        swept = {row.key for row in theirs if sweep_page(engine, row, self.held_for)}
        return [review(record.row, self.held_for) for record in records if record.row.queue not in swept]

    def executions(self, engine: Engine, leases: Sequence[Lease]) -> Sequence[Execution]:
        # Subscriptions are read at each claim, so that a change made by any process takes effect at once.
        subscribers = {id: self._subscribers.setdefault(id, Subscriber()) for id in {each.row.queue for each in leases}}
        ended = {id: subscriber.writes_ended for id, subscriber in subscribers.items()}
        rows = {row.key: row for row in engine.store.get([*subscribers, egress.KEY])}
        self.egress = egress.Egress.read(rows.get(egress.KEY))
        if subscribers.keys() - rows.keys():
            delete_latecomers(engine, (each.row for each in leases if each.row.queue not in rows))
        for id, subscriber in subscribers.items():
            subscriber.note(rows.get(id), ended[id])
        return [DeliveryExecution(self, lease, subscribers[lease.row.queue]) for lease in leases]

    def maintain(self, engine: Engine, is_last_chance: bool) -> bool:
        changed = engine.store.due(subscriptions.KIND, [LATER], ALL_TIME[1], _SWEEPS_AT_ONCE)
        changed = [row for row in changed if subscriptions.read(row)]
        for row in changed:
            sweep_page(engine, row, self.held_for)
        return bool(changed)

    async def aclose(self) -> None:
        await self.poster.aclose()


class _Bodies:
    """One message's bodies. Each version's is `made` when it is first needed."""

    def __init__(self, catalogue: Catalogue, message: Message) -> None:
        self._catalogue, self._message = catalogue, message
        self.made: dict[str | None, Body] = {}
        if not catalogue.versions:  # Data that cannot be sent is then refused even if nobody wants it.
            self._make(None)

    def of(self, id: str, stored: Stored) -> Body:
        """Return the body that a subscription gets."""
        version = self._catalogue.version_for(id, stored)
        return self.made.get(version) or self._make(version)

    def _make(self, version: str | None) -> Body:
        data = self._catalogue.write(self._message, version).body
        same = [body for body in self.made.values() if body.data == data]
        return self.made.setdefault(version, same[0] if same else Body(token(), "", data))


def _wanting(engine: Engine, message: Message, may_repeat: bool) -> Sequence[Row]:
    """Return the tenant's subscriptions, or none if the message was sent before.

    The deliveries' keys alone would let a subscription that was made since then have it.
    """
    engine.store.keep_fresh()  # A caller's transaction does not go through it.
    theirs = engine.store.named(subscriptions.KIND, subscriptions.label_of(message.tenant))
    return () if may_repeat and engine.store.get(delivery_keys(message, theirs)) else theirs


async def _wanting_within(engine: Engine, message: Message, may_repeat: bool, join: Join) -> Sequence[Row] | None:
    """Do as `_wanting` through the caller's transaction, or return None if that does not hold the store's file."""
    if not hasattr(engine.store.inner, "named_within"):
        return None
    named = cast("SQLiteStore", engine.store.inner).named_within
    theirs: list[Row] | None = await join(partial(named, subscriptions.label_of(message.tenant), migration.statements))
    if theirs and may_repeat:
        name = message.id if message.tenant is None else delivery_label(tenant_column(message.tenant), message.id)
        sent = {row.key for row in await join(partial(named, name, migration.statements))}
        return theirs if sent.isdisjoint(delivery_keys(message, theirs)) else ()
    return theirs


def transmitter_of(sender: object) -> Transmitter:
    """Return a sender's machinery. This is for the library's own command, dashboard and test kit."""
    transmitter = getattr(sender, "_transmitter", None)
    if not isinstance(transmitter, Transmitter):
        raise ConfigError(f"expected a Sender, not {type(sender).__name__}")
    return transmitter
