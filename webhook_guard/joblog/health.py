"""Whether a guard or a sender is doing its work, answered in time whatever the store does."""

from collections.abc import Sequence
from dataclasses import dataclass

from webhook_guard.concurrency import Promise, ThreadPool
from webhook_guard.errors import StoreUnavailable, WebhookGuardError
from webhook_guard.joblog import problems
from webhook_guard.joblog.entries import KINDS
from webhook_guard.joblog.log import JobLog, overdue
from webhook_guard.joblog.problems import PATIENCE, Problem, problem, when
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.records import INBOX
from webhook_guard.stores import Row
from webhook_guard.stores.edits import update

_PROBE_PATIENCE = 0.8
_PROBE = Row("health", "health", 0.0)


@dataclass(frozen=True, slots=True)
class Health:
    """The answer of `guard.health()` or `sender.health()`. It is true if all is well.

    ok: whether there is no reason to worry.
    reasons: what is wrong, in words that hold no secret.
    store: whether the store took a write in time, or there is no store.
    worker: whether this process's worker is as it should be. With `worker=False` it always is.
    overdue: for how many seconds the most overdue job has been due, or None if the store did not say.
    """

    ok: bool
    reasons: tuple[str, ...] = ()
    store: bool = True
    worker: bool = True
    overdue: float | None = 0.0

    def __bool__(self) -> bool:
        return self.ok


class HealthCheck:
    """Probes the store of one process's `log`. While a probe hangs, later checks wait for it and start no other."""

    def __init__(self, engine: Engine, log: JobLog) -> None:
        self._engine, self._log = engine, log
        self._thread = ThreadPool(1, "health")
        self._probe: Promise[tuple[float, list[str]]] | None = None
        self._since: dict[str, float] = {}  # When this process first saw each problem of its own.

    def run(self, worker_faults: Sequence[str], patience: float = _PROBE_PATIENCE) -> Health:
        """Check the store and the backlog, and add what is wrong with the worker."""
        probe = self._probe
        if probe is None or probe.done:
            probe = self._probe = self._thread.submit(self._write_and_read)
        reasons, late = list(worker_faults), None
        if not probe.wait(patience):
            reasons.append(f"the store did not answer within {patience:g} s")
        elif error := probe.exception:
            reasons.append(
                f"the store fails: {error if isinstance(error, WebhookGuardError) else type(error).__name__}"
            )
        else:
            late, faults = probe.result()
            reasons += faults + [f"the oldest job is {late:.0f} s overdue"] * (late >= PATIENCE)
        return Health(not reasons, tuple(reasons), late is not None, not worker_faults, late)

    def own_problems(self, health: Health, has_worker_stopped: bool) -> list[Problem]:
        """Return the problems that are this process's alone, given what `run` has just said."""
        box, now, owner = self._engine.kind, self._engine.now(), KINDS[self._engine.kind].owner
        lack = self._engine.store.lack if self._engine.store.is_apps else None
        present = {"store": not health.store or bool(lack), "worker": has_worker_stopped}
        self._since = since = {kind: self._since.get(kind, now) for kind in present if present[kind]}
        found = []
        if began := since.get("store"):
            why = "; ".join(health.reasons[-1:])
            summary = f"The {owner} has been unable to use its store since {when(began)}: {why}."
            cost = "vendors get 503, and those that never resend lose events" if box == INBOX else "nothing can be sent"
            advice = f"Check the database, its disk and the network to it. Meanwhile {cost}."
            if lack:
                summary = f"The {owner} in this process has been unable to read its store since {when(began)}: {lack}."
                advice = (
                    "Give it the key, and restart it. Nothing is lost: the work waits for a process that has the key."
                )
            found.append(problem(box, "store", (), began, 1, summary, advice))
        if began := since.get("worker"):
            summary = f"The {owner}'s worker in this process has been stopped since {when(began)}."
            advice = "Retries and background jobs do not run here. Read the log, and restart the process."
            found.append(problem(box, "worker", (), began, 1, summary, advice))
        return found

    def stored_problems(self, health: Health) -> list[Problem]:
        """Return the problems that every process sees, if the store answers. This blocks."""
        if health.overdue is None:
            return []
        late = [problems.overdue(self._engine, self._log._show, health.overdue)] if health.overdue >= PATIENCE else []
        return [*late, *self._log._problems()]

    def problems(self, has_worker_stopped: bool = False) -> list[Problem]:
        """Return every problem, in no order. This blocks."""
        health = self.run([])
        try:
            stored = self.stored_problems(health)
        except StoreUnavailable as error:
            stored, health = [], Health(False, (f"the store fails: {error}",), store=False, overdue=None)
        return self.own_problems(health, has_worker_stopped) + stored

    def _write_and_read(self) -> tuple[float, list[str]]:
        engine = self._engine.opened()
        if engine.store.is_apps:
            engine.store.refresh()
            engine.store.require_key()
        engine.commit([update(_PROBE.key, None, lambda row: (row or _PROBE).changed("probe", ""))]).result()
        return overdue(engine), [*self._log._faults(), *filter(None, [engine.store.recent_miss])]
