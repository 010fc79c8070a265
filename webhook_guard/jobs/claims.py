"""Choosing what a worker is to do next, leasing it, and the chores that due rows need. All of this blocks."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from webhook_guard.errors import JobError
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.executions import Execution
from webhook_guard.jobs.executor import Executor
from webhook_guard.jobs.lanes import GROUP_WIDTH, LATER, Lane, Need, read_lane
from webhook_guard.jobs.leases import Lease, finish
from webhook_guard.jobs.outcomes import RELEASE
from webhook_guard.jobs.records import Record
from webhook_guard.jobs.retry import RetryPolicy
from webhook_guard.jobs.scheduling import Schedule, change_record, free_limits
from webhook_guard.jobs.shares import Demand, share_out
from webhook_guard.jobs.states import DEAD, RUNNING, Job
from webhook_guard.stores import Body, Row, Store
from webhook_guard.stores.edits import Edit, update
from webhook_guard.stores.keys import token

T = TypeVar("T")

_PAGE = 500
_REPORTS_AT_ONCE = 16
_LANES_PER_LOOK = 200
# Bodies are read with the claim up to this size in all. A larger one is read when its job starts.
_BYTES_AHEAD = 16 * 1024 * 1024
_MAINTAIN_EVERY = 0.5
_LOOK_EVERY = 0.02


class Chores:
    """The chores of one look at the store, on what is due by `cutoff`. Most return whether they changed anything."""

    def __init__(self, engine: Engine, executor: Executor, cutoff: float) -> None:
        self._engine = engine
        self._executor = executor
        self._cutoff = cutoff

    def refile(self, lanes: Sequence[str]) -> bool:
        """Move rows whose time has come to the lanes where they belong, and end attempts whose leases have run out."""
        engine, now, edits = self._engine, self._engine.now(), list[Edit[Any]]()

        def recover(record: Record, schedule: Schedule) -> bool:
            return sum(engine.recover(job, self._cutoff) for job in record.jobs) > 0

        for record in self._due(lanes):
            if any(job.state is RUNNING and (job.due or 0) <= now for job in record.jobs):
                edits.append(change_record(record, recover))
            elif (filed := record.to_row(now)).lane != record.row.lane or filed.due != record.row.due:
                edits.append(update(filed.key, record.row, lambda row: row and Record.read(row).to_row(now)))
        return bool(self._commit(edits))

    def review(self, lanes: Sequence[str]) -> bool:
        """Have the executor plan jobs, or apply their rules afresh."""
        return bool(lanes and self._commit(self._executor.review(self._engine, self._due(lanes))))

    def free_limits(self, lanes: Sequence[str]) -> bool:
        """Take jobs that no worker can run out of their limits. They are given their rules again if one comes."""

        def edit(record: Record) -> Edit[bool | None] | None:
            limited = [job for job in record.jobs if job.rules and job.rules.limit]
            orphans = [job.name for job in limited if self._executor.is_orphan(self._engine, record, job)]
            return change_record(record, partial(free_limits, orphans)) if orphans else None

        return bool(self._commit([each for record in self._due(lanes) if (each := edit(record))]))

    def take_deaths(self, lanes: Sequence[str]) -> list[tuple[Lease, BaseException]]:
        """Return deaths that have yet to be reported, which no other worker will report for the length of a lease."""

        def take(record: Record, schedule: Schedule) -> list[tuple[Lease, BaseException]]:
            dead = [job for job in record.jobs if job.state is DEAD and job.due is not None and job.due <= schedule.now]
            for job in dead:
                job.begin_report(schedule.now + self._engine.lease_seconds)
            return [(Lease.of(record.row, record, job), JobError(job.log[-1].error or "it is dead")) for job in dead]

        edits = [change_record(record, take) for record in self._due(lanes, _REPORTS_AT_ONCE)]
        return [death for deaths in self._commit(edits) for death in deaths or ()]

    def _due(self, lanes: Sequence[str], limit: int = _PAGE) -> list[Record]:
        store, kind = self._engine.store, self._engine.kind
        rows = store.due(kind, lanes[:limit], self._cutoff, max(limit // len(lanes), 1)) if lanes else []
        return [Record.read(row) for row in sorted(rows, key=lambda row: row.at)]

    def _commit(self, edits: Sequence[Edit[T]]) -> list[T]:
        return [result for result in self._engine.commit(edits).result() if result] if edits else []


class Claim(NamedTuple):
    """Leased jobs of one record, to be run in order."""

    share: str
    executions: Sequence[Execution]
    runs_apart: bool = False


class Outlook(Enum):
    """What another look at the store would find."""

    MORE = auto()  # Perhaps more, at once.
    LATER = auto()  # Nothing, until a job ends or falls due.
    NOTHING = auto()  # A whole turn through the lanes found nothing, and no job was running meanwhile.


@dataclass(slots=True)
class Findings:
    """What one look at the store found."""

    outlook: Outlook
    next_due: float | None
    claims: list[Claim]
    deaths: list[tuple[Execution, BaseException]] = field(default_factory=list)


class Claimer:
    """Claims for one worker. With a `cutoff` it leaves alone what was not yet due then. `Worker` has the rest."""

    def __init__(self, engine: Engine, executor: Executor, cutoff: float | None, deadline: float | None = None) -> None:
        self.waiting_since = -math.inf  # When the oldest work that the last look found fell due.
        self._deadline = deadline
        self._engine = engine
        self._executor = executor
        self._cutoff = cutoff
        self._after = self._after_group = ""
        self._turn = Outlook.NOTHING  # What this turn through the lanes has come to so far.
        self._maintain_at: float | None = None
        self._looked_at = float("-inf")
        self._runnable: Sequence[Lane] = ()  # The lanes that had work for us at the last look.

    def claim(self, demand: Demand) -> Findings:
        """Do the chores that are due, and lease as many records as `demand` allows."""
        engine, executor = self._engine, self._executor
        engine.is_clock_steady()  # So that a step is dated by when it happened.
        # Just after a look, as when a line moves on, another at all the lanes would cost more than it finds.
        if time.monotonic() - self._looked_at < _LOOK_EVERY:
            claims, has_more = self._lease(demand)
            if claims:
                self._turn = Outlook.MORE if self._after else self._turn
                return Findings(Outlook.MORE if has_more else Outlook.LATER, engine.now() + _LOOK_EVERY, claims)

        has_changed = self._maintain(is_idle=not demand.loads)
        was_paging, waiting, cutoff = self._after, self._look(), self._cutoff or engine.now()
        due = sorted((name for name, due in waiting.items() if due <= cutoff), key=waiting.__getitem__)
        lanes = [lane for name in due if (lane := read_lane(name))]
        ours = [lane for lane in lanes if executor.knows(lane)]
        self._runnable = [lane for lane in ours if executor.can_run(lane) and not executor.avoids(lane.share)]
        others = set(lanes).difference(self._runnable)
        oldest = waiting[self._runnable[0].name] if self._runnable else math.inf
        self.waiting_since = -math.inf if was_paging or self._after else oldest

        # Reviews come first, so that a job that is to go before others in its line is there before they are claimed.
        chores = Chores(engine, executor, cutoff)
        has_changed |= chores.review(
            [each.name for each in ours if each.need is Need.REVIEW and executor.can_review(each)]
        )
        has_changed |= chores.refile([name for name in due if not read_lane(name)])
        has_changed |= chores.refile([lane.name for lane in ours if lane.is_mixed and lane in others])
        has_changed |= chores.free_limits([lane.name for lane in others if lane.need is Need.RUN_LIMITED])
        deaths = chores.take_deaths([lane.name for lane in ours if lane.need is Need.REPORT])
        reports = [(self._execute([lease], 0)[0], error) for lease, error in deaths]
        self._looked_at = time.monotonic()
        claims, has_more = self._lease(demand)

        outlook = self._outlook(has_more or has_changed or bool(deaths), bool(claims or demand.loads), demand)
        return Findings(outlook, min((due for due in waiting.values() if due > cutoff), default=None), claims, reports)

    def admit(self, record: Record, job: Job, now: float) -> bool:
        """Say whether a job may be leased for this worker by the commit that makes it ready, with no claim."""
        return not self._executor.avoids(record.share) and self._executor.admit(record, job, now)

    def follow(self, leases: Sequence[Lease], asked_at: float, body: Body | None = None) -> Claim:
        """Return the claim for such jobs of one record. Given its `body`, this does not block."""
        return Claim(leases[0].share, self._execute(leases, asked_at, body))

    def give_back(self, lease: Lease) -> None:
        """Release such a job. This does not block."""
        release = partial(finish, lease, RELEASE, 0.0, RetryPolicy([]), 0.0, None)
        self._engine.commit([Edit(lease.row.key, release, lease.row, lease.gates)])

    def _outlook(self, has_more: bool, is_busy: bool, demand: Demand) -> Outlook:
        if has_more or (is_busy and self._turn is Outlook.NOTHING):
            self._turn = Outlook.MORE if has_more else Outlook.LATER
        if self._after:
            return Outlook.LATER if demand.is_full else Outlook.MORE
        outlook, self._turn = self._turn, Outlook.NOTHING
        return outlook

    def _look(self) -> dict[str, float]:
        """Where there are many lanes, take a page of them in turn, and beside it one lane of every group."""
        store, kind, after = self._engine.store, self._engine.kind, self._after
        lanes = store.lanes(kind, after, _LANES_PER_LOOK)
        self._after = _past(max(lanes), self._executor) if len(lanes) - (LATER in lanes) == _LANES_PER_LOOK else ""
        if after or self._after:
            groups = store.lanes(kind, self._after_group, _LANES_PER_LOOK, GROUP_WIDTH)
            self._after_group = max(groups) if len(groups) >= _LANES_PER_LOOK else ""
            lanes |= groups
        return lanes

    def _maintain(self, is_idle: bool) -> bool:
        is_drain, is_first = self._cutoff is not None, self._maintain_at is None
        if time.monotonic() < (self._maintain_at or 0) and not (is_drain and is_idle):
            return False
        has_more = self._executor.maintain(self._engine, is_drain and is_first)
        self._maintain_at = 0 if has_more else time.monotonic() + _MAINTAIN_EVERY
        return has_more

    def _lease(self, demand: Demand) -> tuple[list[Claim], bool]:
        """Return claims from the lanes that had work at the last look, and whether there may be more."""
        if not (quotas := share_out(demand, self._runnable)):
            return [], False
        engine, admit, asked_at = self._engine, self._executor.admit, time.monotonic()
        now, taken = engine.now(), dict[str, tuple[float, list[Lease], bool, bool]]()
        cutoff, until = self._cutoff or now, now + engine.lease_seconds
        apart = {lane.name for lane in self._runnable if lane.need is Need.RUN_APART}

        def take(row: Row) -> Row:
            record, is_apart = Record.read(row), row.lane in apart
            due = [job for job in record.jobs if job.is_runnable(cutoff) and (is_apart or not job.runs_apart)]
            jobs = [job for job in due if admit(record, job, now)][: 1 if is_apart else None]
            for job in jobs:
                job.lease(token(), now, until)
            new = record.to_row(now)
            taken[row.key] = (
                row.due or now,
                [Lease.of(new, record, job) for job in jobs],
                is_apart,
                new.lane != row.lane,
            )
            return new

        written = sorted(
            map(taken.__getitem__, engine.store.claim(engine.kind, quotas, cutoff, take)), key=itemgetter(0)
        )
        executions = iter(self._execute([lease for each in written for lease in each[1]], asked_at))
        claims, has_refiled = [], False
        for _, leases, is_apart, has_moved in written:
            has_refiled |= has_moved and not leases
            rest = []
            for lease in leases:
                if lease.limit:  # It holds a place there, and so must not wait for its event's other handlers.
                    claims.append(Claim(lease.share, [next(executions)], is_apart))
                else:
                    rest.append(next(executions))
            if rest:
                claims.append(Claim(leases[0].share, rest, is_apart))
        # A single lane that could not fill its quota is empty for now, though finishing these jobs may refill it.
        return claims, has_refiled or (bool(claims) and (len(quotas) > 1 or len(written) == sum(quotas.values())))

    def _execute(self, leases: Sequence[Lease], asked_at: float, body: Body | None = None) -> Sequence[Execution]:
        if not leases:
            return ()
        engine = self._engine
        executions = self._executor.executions(engine, leases)
        for execution, lease in zip(executions, leases, strict=True):
            execution.own(engine, lease, asked_at)
            execution.deadline = self._deadline
            if body:
                execution.load(body)
        if body:
            return executions
        wanted = [(each, lease.row.body) for each, lease in zip(executions, leases, strict=True) if each.needs_body]
        ids = list({id for _, id in wanted if id})
        try:
            bodies = {body.id: body for body in engine.store.bodies(ids, _BYTES_AHEAD // len(ids))} if ids else {}
        except BaseException:
            abandon([Claim("", executions)])
            raise
        for execution, id in wanted:
            if id in bodies:
                execution.load(bodies[id])
        return executions


def abandon(claims: Sequence[Claim]) -> None:
    """Give back the jobs of these claims that have not begun."""
    for claim in claims:
        for execution in claim.executions:
            execution.abandon()


def is_workable(executor: Executor, name: str) -> bool:
    """Say whether a worker with this executor would do anything about a lane's rows once they are due."""
    lane = read_lane(name)
    if lane is None or not executor.knows(lane):
        return lane is None
    is_chore = lane.need is Need.REPORT or (lane.need is Need.REVIEW and executor.can_review(lane))
    return is_chore or executor.can_run(lane)


def _past(name: str, executor: Executor | None) -> str:
    """Return the name to go on from. That is past all of a lane's like, if there is nothing to do for any of them."""
    lane = read_lane(name)
    is_idle = lane and not (executor and (is_workable(executor, name) or (lane.is_mixed and executor.knows(lane))))
    return lane.past_its_like if lane and is_idle else name


def lanes_of(store: Store, kind: str, group: str = "", executor: Executor | None = None) -> Iterator[tuple[str, float]]:
    """Yield the lanes of a group, or of all, each with its earliest `due`. The unnamed lane may come more than once.

    Of many lanes that are alike, this may give only the first few, unless `executor` has work in them.
    """
    after = group
    while lanes := store.lanes(kind, after, _LANES_PER_LOOK):
        yield from ((name, due) for name, due in lanes.items() if name.startswith(group))
        if len(lanes) < _LANES_PER_LOOK or not max(lanes).startswith(group):
            return
        after = _past(max(lanes), executor)
