"""One process's use of a store: opening it, committing to it, telling the time by it, and keeping leases alive."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar
from weakref import WeakValueDictionary

from webhook_guard.concurrency import BLOCKING, Promise, Runner, ThreadPool, drive, start_thread
from webhook_guard.jobs import gates
from webhook_guard.jobs.keyring import SealedStore
from webhook_guard.jobs.states import RUNNING, Job
from webhook_guard.log import logger
from webhook_guard.stores import Body, Store, keys
from webhook_guard.stores.commits import GroupCommit
from webhook_guard.stores.edits import Edit
from webhook_guard.vault import Vault

if TYPE_CHECKING:
    from webhook_guard.jobs.offers import Offers

T = TypeVar("T")


class LeaseHolder(Protocol):
    """What the heartbeat calls."""

    def heartbeat(self, now: float) -> None:
        """Renew the lease if it is time to, without waiting."""


class _Stamper:
    _last = 0.0

    def stamp(self, now: float) -> float:
        """Return `now`, nudged past the previous stamp so that records sort in the order that they came."""
        self._last = now = self._last + 4e-6 if now <= self._last < now + 1 else now
        return now


# Engines that share a clock and a store share their stamps, since that clock may stand still.
_STAMPERS: WeakValueDictionary[tuple[int, str], _Stamper] = WeakValueDictionary()


class Engine:
    """The machinery that a process shares among its requests and workers.

    kind: the inbox or the outbox.
    lease_seconds: how long a lease lasts unless it is renewed.
    listeners: called, in any thread, after a commit that gave workers something to do.
    on_open: opens the store, and does whatever must come before any other use of it.
    vault, encrypts: the keys that this process has, and whether it is to encrypt what it stores.
    """

    def __init__(
        self,
        store: Store,
        kind: str,
        lease_seconds: float,
        clock: Callable[[], float],
        listeners: Sequence[Callable[[], None]] = (),
        on_open: Callable[["Engine"], object] = lambda engine: engine.store.open(),
        vault: Vault | None = None,
        encrypts: bool = False,
    ) -> None:
        keys.reseed()
        self.store: SealedStore = SealedStore(store, kind, vault, encrypts)
        self.kind = kind
        self.lease_seconds = lease_seconds
        self.clock = clock
        self.listeners = list(listeners)
        self.held: dict[str, LeaseHolder] = {}  # By the lease's token.
        self.offers: Offers | None = None  # While this process has a worker, it may be offered new jobs here.
        self.is_open = False
        self.drains: list[float] = []  # When each drain that is running began.
        self.watches_clock = clock is time.time  # A test that moves its own clock means that time to have passed.
        self._commits = GroupCommit(self.store, self._times, gates.preload)
        self._on_open = on_open
        self._opener = ThreadPool(1, "open")
        self._opening: Promise[None] | None = None
        self._beating = threading.Lock()  # Held while the heartbeat's thread lives.
        self.stamp = _STAMPERS.setdefault((id(clock), store.location), _Stamper()).stamp
        self._clock_offset = self._unsteady_until = float("-inf")

    # The store.

    async def open(self, runner: Runner) -> None:
        """Reach the store, and migrate it if need be."""
        if not self.is_open:
            await runner.wait(self.opening())

    def opening(self) -> Promise[None]:
        """Start to open the store. Callers share one try."""
        if self._opening is None or (self._opening.done and not self.is_open):
            self._opening = self._opener.submit(self._open)
        return self._opening

    def opened(self) -> "Engine":
        """Do as `open` in this thread, and return the engine."""
        drive(self.open(BLOCKING))
        return self

    def _open(self) -> None:
        self._on_open(self)
        self._clock_offset, self.is_open = self.now() - time.monotonic(), True
        logger.info("the %s is kept in %s", self.kind, self.store.location, extra={"action": "open"})

    @property
    def is_committing(self) -> bool:
        """Whether any edit has yet to be committed."""
        return self._commits.busy

    def commit(
        self, edits: Sequence[Edit[T]], bodies: Sequence[Body] = (), durable: bool = True, patience: float | None = None
    ) -> Promise[list[T]]:
        """Queue edits for the next commit. The arguments are those of `GroupCommit.submit`."""
        promise = self._commits.submit(edits, bodies, durable, patience)
        if not self._beating.locked():
            self._start_heartbeat()
        return promise

    def finish(self, finish: Edit[T], job: str) -> Promise[list[T]]:
        """Commit the edit that says how an attempt of `job` ended. The test kit crashes here."""
        return self.commit([finish])

    def after_step(self, key: str, job: str) -> None:
        """Hear that a job of the row at `key` has recorded a step. The test kit crashes here too."""

    def wake(self) -> None:
        """Tell workers that there is something to do."""
        for listener in tuple(self.listeners):
            listener()

    # Time.

    def now(self) -> float:
        """Return the time by the store's clock."""
        return self.clock() + self.store.skew()

    def is_past(self, deadline: float | None) -> bool:
        """Say whether there is a deadline, by this machine's clock, and it has come."""
        return deadline is not None and self.clock() >= deadline

    def _times(self) -> tuple[float, float]:
        now = self.clock() + self.store.skew()
        return now, min([now, *self.drains])

    def is_clock_steady(self) -> bool:
        """Say whether leases can be judged. After the clock steps forward, their holders need time to renew them."""
        uptime = time.monotonic()
        offset = self.now() - uptime
        if offset - self._clock_offset > min(self.lease_seconds / 3, 2) and self.watches_clock:
            self._unsteady_until = uptime + self.lease_seconds / 3 + 3
        self._clock_offset = offset
        return uptime > self._unsteady_until

    # Leases.

    def hold(self, token: str, holder: LeaseHolder) -> None:
        """Give a lease's holder heartbeats, until it takes itself out of `held`."""
        self.held[token] = holder
        if not self._beating.locked():
            self._start_heartbeat()

    def recover(self, job: Job, now: float) -> bool:
        """End a job's attempt as lost, and return True, if its lease has run out and its holder is gone."""
        if job.state is not RUNNING or (job.due or 0) > now or job.token in self.held or not self.is_clock_steady():
            return False
        job.lose(now, self.lease_seconds)
        return True

    def _start_heartbeat(self) -> None:
        if self._beating.acquire(blocking=False):
            start_thread(self._beat, "heartbeat")

    def _beat(self) -> None:
        try:
            while self.held or self._commits.busy:
                time.sleep(min(self.lease_seconds / 6, 0.5))
                self._commits.expire()
                now = self.now()
                for holder in list(self.held.values()):
                    holder.heartbeat(now)
        finally:
            self._beating.release()
            if self.held or self._commits.busy:
                self._start_heartbeat()
