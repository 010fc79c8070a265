"""Leasing due jobs from the store, a batch at a time. All of this blocks."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field

from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.leases import Lease
from webhook_guard.jobs.states import PENDING, Record
from webhook_guard.stores import Body, Row

_MAX_QUEUES = 200
_SHARED_BODIES = 4


@dataclass(slots=True)
class Haul:
    # For each record, the leases of its due jobs, to be run in order.
    claims: list[list[Lease]] = field(default_factory=list)
    deaths: list[Lease] = field(default_factory=list)
    # Whether looking again at once may find more.
    progressed: bool = False
    # Whether due jobs were left for want of room.
    left_some: bool = False
    next_due: float | None = None


class Claimer:
    def __init__(self, engine: Engine, cutoff: float | None) -> None:
        self._engine = engine
        self._cutoff = cutoff
        # A batch's or a fan-out's body is wanted by one claim after another.
        self._shared: OrderedDict[str, Body] = OrderedDict()

    def claim(self, room: int, rooms: Mapping[str, int], usual_room: int, may_take_suspect: bool) -> Haul:
        """Up to `room` records, shared among the due queues: at most `rooms[queue]`, else `usual_room`, from each."""
        engine, haul = self._engine, Haul()
        waiting = {
            queue: due for queue, due in engine.store.waiting(engine.work.box).items() if engine.work.accepts(queue)
        }
        now = engine.now()
        cutoff = now if self._cutoff is None else self._cutoff
        haul.next_due = min((due for due in waiting.values() if due > cutoff), default=None)
        due_queues = sorted((queue for queue, due in waiting.items() if due <= cutoff), key=waiting.__getitem__)
        open_queues = [queue for queue in due_queues if rooms.get(queue, usual_room) > 0][: min(room, _MAX_QUEUES)]
        haul.left_some = bool(due_queues)
        if not open_queues:
            self._shared.clear()
            return haul

        taking = _Taking(engine, now, cutoff, may_take_suspect)
        quotas = {queue: min(room // len(open_queues), rooms.get(queue, usual_room)) for queue in open_queues}
        written = engine.store.claim(engine.work.box, quotas, cutoff, taking.take)
        for key, (leases, deaths, progressed) in taking.results.items():
            if key in written:
                haul.claims += [leases] if leases else []
                haul.deaths += deaths
                haul.progressed |= progressed
        leases = [lease for claim in haul.claims for lease in claim]
        engine.hold(leases)
        try:
            self._load(leases + haul.deaths)
        except BaseException:
            engine.release(leases)
            raise
        return haul

    def _load(self, leases: list[Lease]) -> None:
        wanted = {lease.row.body for lease in leases if lease.row.body}
        bodies = dict(self._shared)
        if missing := list(wanted.difference(bodies)):
            bodies.update((body.id, body) for body in self._engine.store.bodies(missing))
        for lease in leases:
            lease.body = body = bodies.get(lease.row.body or "")
            if body and lease.record.position:
                self._shared[body.id] = body
        while len(self._shared) > _SHARED_BODIES:
            self._shared.popitem(last=False)
        self._engine.work.prepare(leases)


class _Taking:
    def __init__(self, engine: Engine, now: float, cutoff: float, may_take_suspect: bool) -> None:
        self._engine = engine
        self._now = now
        self._cutoff = cutoff
        self._may_take_suspect = may_take_suspect
        self.results: dict[str, tuple[list[Lease], list[Lease], bool]] = {}

    def take(self, row: Row) -> Row:
        engine, now, record = self._engine, self._now, Record.read(row)
        record.jobs = record.jobs or engine.work.plan(row.queue, record.type, now)
        leases, deaths, held_back = [], [], False
        for job in record.jobs:
            if job.token and (death := engine.recover(row, record, job, now)):
                deaths.append(death)
            if job.state != PENDING or job.due is None or job.due > now:
                continue
            # Jobs that died together run one at a time, or a poisonous one would use up its neighbours' attempts.
            is_suspect = bool(job.log) and job.is_suspect(engine.work.policy(row, job.name))
            if is_suspect and not self._may_take_suspect:
                held_back = True
                job.due = self._cutoff  # To the back of the queue.
                continue
            self._may_take_suspect &= not is_suspect
            leases.append(engine.take(row, record, job, now))
            leases[-1].is_suspect = is_suspect
        row = record.written_to(row)
        for lease in leases:
            lease.row = row
        self.results[row.key] = leases, deaths, bool(leases) or not held_back
        return row
