"""What the engine needs to be told about a kind of job: handling events, or delivering messages."""

from abc import ABC, abstractmethod
from collections.abc import Coroutine, Sequence
from typing import Any

from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.executions import Execution
from webhook_guard.jobs.lanes import Lane
from webhook_guard.jobs.leases import Lease
from webhook_guard.jobs.records import Record
from webhook_guard.jobs.states import Job
from webhook_guard.stores.edits import Edit


class Executor(ABC):
    """The inbox's or the outbox's side of the work. Methods that are given the engine may read the store, and block."""

    kind: str
    concurrency: int
    per_share: int | None = None  # The most jobs that one share may have running, if that is fewer than all.

    def on_open(self, engine: Engine) -> None:
        """Do whatever must be done once the store is open, before anything else uses it."""
        return

    def faults(self) -> list[str]:
        """Return what keeps this process from running jobs that are its own, in words."""
        return []

    @abstractmethod
    def tend(self) -> Coroutine[Any, Any, None] | None:
        """Start pruning if that is due, and return a look for problems if that is. A worker calls this often."""

    @abstractmethod
    def knows(self, lane: Lane) -> bool:
        """Say whether a lane is this app's at all. Another app's may share the store."""

    @abstractmethod
    def can_run(self, lane: Lane) -> bool:
        """Say whether this process has what it takes to run a lane's jobs, whichever member of the group has them."""

    def avoids(self, share: str) -> bool:
        """Say whether this process is leaving a share's jobs to others for now."""
        return False

    def can_review(self, lane: Lane) -> bool:
        """Say whether it is this process's place to review a lane's jobs."""
        return True

    def has_handler(self, record: Record, job: Job) -> bool:
        """Say whether this process has the code that a job needs."""
        return True

    def admit(self, record: Record, job: Job, now: float) -> bool:
        """Say whether this process may lease a job that is due. It may ask for the job's review instead."""
        return True

    def is_orphan(self, engine: Engine, record: Record, job: Job) -> bool:
        """Say whether no worker anywhere can run a job."""
        return False

    @abstractmethod
    def review(self, engine: Engine, records: Sequence[Record]) -> Sequence[Edit[Any]]:
        """Return the edits that give these records their jobs, or apply their jobs' rules afresh."""

    @abstractmethod
    def executions(self, engine: Engine, leases: Sequence[Lease]) -> Sequence[Execution]:
        """Return an execution for each lease. Each will be given its body."""

    @abstractmethod
    def maintain(self, engine: Engine, is_last_chance: bool) -> bool:
        """Do whatever else a worker must see to before it claims, and return whether there was anything.

        A busy worker calls it twice a second. When a drain begins, it `is_last_chance`, so nothing should be put off.
        """

    @abstractmethod
    async def aclose(self) -> None:
        """Close what executions have opened on this event loop."""
