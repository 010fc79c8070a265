"""When a catch-up runs: on its schedule, or by hand. `windows` has what one run does.

Each source is one recurring job. The engine's leases keep it to one worker at a time, and its retry policy spaces the
runs that fail. A run has a thread of its own and no slot, so a source that hangs delays nothing else.
"""

import time
from collections.abc import Callable, Iterable

from webhook_guard.catchup import CatchUpError, Source
from webhook_guard.concurrency import BLOCKING, PerProcess, Promise, ThreadPool, drive
from webhook_guard.errors import ConfigError, Duration, StoreUnavailable, seconds
from webhook_guard.hooks import check_callable
from webhook_guard.joblog.problems import when
from webhook_guard.joblog.selections import spellings
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.executions import run_all
from webhook_guard.jobs.leases import Lease
from webhook_guard.jobs.outcomes import SUCCESS
from webhook_guard.jobs.records import INBOX, STATUSES, Record
from webhook_guard.jobs.states import PENDING, RUNNING, Job, Mode
from webhook_guard.log import logger
from webhook_guard.receiving import checkpoints
from webhook_guard.receiving.checkpoints import Checkpoint
from webhook_guard.receiving.ingestion import Ingestion
from webhook_guard.receiving.windows import OVERLAP, Lister, Reading, Terms
from webhook_guard.stores import Query, Row
from webhook_guard.stores.edits import Edit, Rows, insert
from webhook_guard.stores.keys import digest, token

_LOOK_EVERY = 30.0
_RUNS = ThreadPool(8, "catch-up")


class CatchUp:
    """One source of one endpoint and tenant, which is read `every` so often and for at most `timeout`."""

    def __init__(self, ingestion: Ingestion, source: Source | Lister, every: Duration, timeout: Duration) -> None:
        self.ingestion, self.source = ingestion, source
        self.every, self.timeout = seconds(every, "every"), seconds(timeout, "timeout")
        endpoint = ingestion.endpoint
        if isinstance(source, Source):
            self.name = identity = source.name
        else:
            check_callable(source, "catch-up function", "since", "until")
            self.name = getattr(source, "__name__", type(source).__name__)
            alike = (each for each in endpoint.catch_ups.values() if each.ingestion.params == ingestion.params)
            identity = f"{self.name} {sum(each.name == self.name for each in alike)}"
        self.id = digest((endpoint.name, sorted(ingestion.params.items()), identity))
        if self.id in endpoint.catch_ups:
            raise ConfigError(f"{endpoint.path} already catches up from {self.name}")
        self._turn = PerProcess(_Turn)

    def start_if_due(self, is_worker: bool) -> Promise[int] | None:
        """Run the source in a thread if it is due, and promise how many events were missing. This does not block."""
        turn, now = self._turn(), self.ingestion.receiver.clock()
        if (turn.run and not turn.run.done) or (is_worker and abs(now - turn.looked_at) < _LOOK_EVERY):
            return None
        turn.looked_at, turn.run = now, _RUNS.submit(self._run_if_due, is_worker)
        return turn.run

    def _run_if_due(self, is_worker: bool) -> int:
        receiver, turn = self.ingestion.receiver, self._turn()
        try:
            engine = receiver.engine().opened()
            if receiver.superior(self.ingestion.endpoint) or not (lease := self._lease(engine, is_forced=False)):
                return 0
            terms = Terms(
                timeout=self.timeout, is_unwanted=lambda: is_worker and receiver.supervisor().is_asked_to_stop
            )
            run = Reading(self.source, self.ingestion, self._checkpoint(engine), terms, turn.thread)
            run.own(engine, lease, time.monotonic())
            drive(run_all([run], BLOCKING))
            turn.thread = run.thread
            return run.count
        except Exception as error:
            logger.error("a catch-up has to wait: %s", error, exc_info=not isinstance(error, StoreUnavailable))
            return 0

    def check_reach(self, since: float, force: bool) -> None:
        """Raise `ConfigError` if going back to this time could run an event that has been handled."""
        receiver, endpoint = self.ingestion.receiver, self.ingestion.endpoint
        engine = receiver.engine().opened()
        if since > engine.now():
            raise ConfigError(f"since is {when(since)}, which is in the future")
        if since < (oldest := engine.now() - endpoint.retention.keys):
            raise ConfigError(f"dedupe keys are kept back to {when(oldest)}, so an earlier event could run twice")
        query = Query(INBOX, spellings(STATUSES), endpoint.name, tenant=self.ingestion.tenant or None, limit=1)
        firsts = [row.at for row in engine.store.find(query._replace(oldest_first=True))]
        checkpoint = self._checkpoint(engine)
        if since < (first := min([max(checkpoint.first_seen, checkpoint.until - OVERLAP), *firsts])) and not force:
            raise ConfigError(
                f"{endpoint.path} has stored nothing from before {when(first)}, and other code may have handled such "
                "events. To run them anyway, use force=True or --force"
            )

    def run_now(self, terms: Terms) -> int:
        """Read the source at once and for as long as that takes, and return how many events were missing."""
        engine = self.ingestion.receiver.engine().opened()
        lease = None if terms.is_dry else self._lease(engine, is_forced=True)
        run = Reading(self.source, self.ingestion, self._checkpoint(engine), terms, None)
        if lease:  # If a worker has it, the two find the same events, and each is stored once.
            run.own(engine, lease, time.monotonic())
        [outcome] = drive(run_all([run], BLOCKING))
        if outcome is not SUCCESS:
            why = outcome.error or "the store did not answer"
            raise CatchUpError(f"{self.name} at {self.ingestion.endpoint.path}: {why}", outcome.after)
        return run.count

    def _checkpoint(self, engine: Engine) -> Checkpoint:
        """Return the stored checkpoint, or the one that a source has when it is first seen."""
        rows = engine.store.get([checkpoints.checkpoint_key(self.id)])
        return Checkpoint.read(rows[0]) if rows else self._first_checkpoint(engine)

    def _first_checkpoint(self, engine: Engine) -> Checkpoint:
        endpoint, params, now = self.ingestion.endpoint, self.ingestion.params, engine.now()
        # If it takes the place of a source that was behind, nothing will read the time in between.
        others = [each for each in checkpoints.every(engine.store, endpoint.name) if each.params == params]
        removed = [each for each in others if each.id not in endpoint.catch_ups]
        until = max((each.until for each in removed), default=now)
        is_behind = now - until > self.every + OVERLAP and all(each.first_seen <= until for each in others)
        return Checkpoint(
            self.id, endpoint.name, params, self.name, now, now, now, (until, now, now) if is_behind else None
        )

    def _lease(self, engine: Engine, is_forced: bool) -> Lease | None:
        key, endpoint = checkpoints.job_key(self.id), self.ingestion.endpoint.name
        if not (stored := engine.store.get([key])):
            engine.commit([insert(self._first_checkpoint(engine).to_row())]).result()

        def take(rows: Rows) -> Lease | None:
            now, row = rows.now, rows.get(key)
            first = Job(self.name, Mode.BACKGROUND, due=now + self.every, is_reported=True)
            record = Record.read(row) if row else Record(Row(key, "catch-up", now, endpoint), None, "", 0, [first])
            [job] = record.jobs
            has_changed = engine.recover(job, now) or row is None
            last = job.log[-1].started if job.log else record.row.at
            is_retry = job.state is PENDING and bool(job.log)
            is_due = job.is_runnable(now) if is_retry else job.state is not RUNNING and abs(now - last) >= self.every
            if is_taken := is_due or (is_forced and job.state is not RUNNING):
                if not is_retry:
                    job.revive(now)
                job.log = job.log[-30:]
                job.lease(token(), now, now + engine.lease_seconds)
            if is_taken or has_changed:
                rows.put(row := record.to_row(now))
            return Lease.of(row, record, job) if row and is_taken else None

        return engine.commit([Edit(key, take, stored[0] if stored else None)]).result()[0]


class _Turn:
    """One process's part in a source's runs."""

    looked_at = float("-inf")
    run: Promise[int] | None = None
    thread: Promise[None] | None = None  # The last run's, which may still hang.


def run_all_now(
    catch_ups: Iterable[CatchUp],
    since: float | None,
    dry_run: bool,
    force: bool,
    progress: Callable[[int], object] | None,
) -> int:
    """Run each source, and return how many events were missing. One that fails raises once the others have run."""
    catch_ups, counts, errors = list(catch_ups), [0], []
    if not catch_ups:
        raise ConfigError("no endpoint has a source to catch up from; add one with endpoint.catch_up")
    for each in catch_ups:
        if since is not None:
            each.check_reach(since, force)

    def note(more: int) -> None:
        counts[0] += more
        if progress:
            progress(counts[0])

    for each in catch_ups:
        try:
            each.run_now(Terms(since, dry_run, progress=note))
        except CatchUpError as error:
            errors.append(str(error))
    if errors:
        raise CatchUpError(f"{counts[0]:,} missing so far, but {'; '.join(errors)}")
    return counts[0]
