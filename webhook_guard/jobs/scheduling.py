"""Order and limits: keeping jobs and their gates in agreement.

An edit changes a job as if there were no gates, and then `Schedule.save` works out what follows: the job joins or
leaves its gates, older jobs are skipped, and whoever is next is let through. However a job ends, it hands its key on.
"""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from msgspec.structs import replace

from webhook_guard.jobs import steps
from webhook_guard.jobs.gates import Gate, Holder, Newest
from webhook_guard.jobs.records import Record
from webhook_guard.jobs.rules import (
    DELETION,
    Place,
    Rules,
    arrival_version,
    compare_versions,
    is_arrival,
    just_after,
    time_version,
)
from webhook_guard.jobs.states import DEAD, PENDING, RUNNING, Job, Review
from webhook_guard.log import logger, printable
from webhook_guard.stores.edits import Edit, Rows

# One edit follows a chain of skipped jobs only so far, and leaves the rest to a worker.
_LONGEST_CHAIN = 200
_MOST_EQUALS = 100
_LONGEST_DEBOUNCE = 10
T = TypeVar("T")


class Schedule:
    """The records and gates that one edit works on. `kind` is the inbox or the outbox."""

    def __init__(self, rows: Rows, kind: str) -> None:
        self.rows = rows
        self.now = rows.now
        self.called: list[tuple[Record, Job]] = []  # The jobs whose turn has come at a gate.
        self._kind = kind
        self._records: dict[str, Record] = {}
        self._gates: dict[str, Gate] = {}
        self._unsettled: deque[tuple[Record, Job]] = deque()

    def add(self, record: Record) -> None:
        """Take a record whose jobs may have changed."""
        self._records[record.row.key] = record
        self._unsettled.extend((record, job) for job in record.jobs if job.rules)

    def save(self) -> None:
        """Work out all that follows from the changes, and write the records and gates."""
        rows, left = self.rows, len(self._unsettled) + _LONGEST_CHAIN
        while self._unsettled:
            record, job = self._unsettled.popleft()
            if (left := left - 1) < 0 and job.state is PENDING:
                job.ask_review(self.now)
            elif rules := job.rules:
                for place in rules.places:
                    if place.ticket is not None and not self._gate(place.gate).has_ticket(
                        rows, place.gate, place.ticket
                    ):
                        self._leave(record, job, place)
                if rules.line:
                    self._settle_line(record, job, rules, rules.line)
                if rules.limit:
                    self._settle_limit(record, job, rules.limit)
        for record in self._records.values():
            rows.put(record.to_row(self.now))
        for key, gate in self._gates.items():
            if row := gate.to_row(key, self._kind, rows.get(key), self.now):
                rows.put(row)
            else:
                rows.delete(key)

    def set_rules(self, record: Record, job: Job, rules: Rules | None) -> None:
        """Give a job other rules. It keeps its place at a gate that it has, and joins a new line by its arrival."""
        self._records[record.row.key] = record
        old, new = job.rules or Rules(), rules.fresh() if rules else Rules()
        is_same_line = bool(old.line and new.line and old.line.gate == new.line.gate)
        if is_same_line and _have_one_version(old, new):
            new.version, new.is_counted = old.version, old.is_counted
            new.quiet_at = min(old.quiet_at, self.now + new.debounce)
        elif old.line:
            self._count(record, job, old, self._gate(old.line.gate), is_member=False)
        # The job must have its new rules before any gate calls the next, which may be the job itself.
        job.rules = new if rules else None
        new.line = old.line if is_same_line else new.line
        if old.line and not is_same_line:
            self._leave(record, job, old.line)
        if new.line and not is_same_line and job.state is not DEAD and job.review is not Review.RETURN:
            self._join_by_arrival(record, job, new.line)
        self._set_limit(record, job, old.limit, new)

    def remember(self, record: Record, name: str, rules: Rules) -> None:
        """Note the version that a job would have had, though it ran before its handler had these rules."""
        if rules.line and rules.version:
            self._records[record.row.key] = record
            self._note_version(record, Job(name, record.jobs[0].mode), replace(rules, debounce=0), is_finished=True)

    def start(self, record: Record, job: Job, place: Place) -> bool:
        """Say whether a leased job may begin under its limit. If not, it waits there once it is pending again."""
        gate, self._records[record.row.key] = self._gate(place.gate), record
        gate.quota = place.quota  # The job's rules were checked when it was claimed.
        if holder := gate.holder(record.row.key, job.name):
            holder.started = None
        if holder is None or len(gate.holders) - gate.unstarted >= (gate.quota.concurrency or len(gate.holders)):
            self._leave(record, job, place)
            return False
        place.opens_at = gate.next_start()
        if place.opens_at <= self.now:
            place.opens_at = gate.next_start(is_certain=True)
        if place.opens_at > self.now:
            return False
        holder.started = self.now
        self._call_next(place.gate)
        return True

    def audit(self, key: str) -> None:
        """Free a gate from holders whose rows have been damaged or deleted from outside."""
        gate = self._gate(key)
        gate.audited = self.now
        for holder in list(gate.holders):
            row = self.rows.get(holder.key)
            job = Record.read(row).job(holder.job) if row else None
            place = _place_at(key, job)
            if not (place and place.is_through):
                gate.release(holder, self.now)
        self._call_next(key)

    # Lines.

    def _settle_line(self, record: Record, job: Job, rules: Rules, place: Place) -> None:
        gate = self._gate(place.gate)
        if rules.version:
            self._settle_version(record, job, rules, gate)
        if job.is_finished or job.state is DEAD or job.review is Review.RETURN:
            self._leave(record, job, place)
        elif not place.has_joined:
            self._join(record, job, place)
        elif len(gate.holders) > 1 and place.is_through and job.state is not RUNNING:
            self._step_back(record, job, place)  # It was running beside another when they were given this line.
        if place.is_through and not gate.has_replaced_failure:
            gate.failing_since = job.failing_since

    def _join_by_arrival(self, record: Record, job: Job, place: Place) -> None:
        gate = self._gate(place.gate)
        if job.state is RUNNING or not (gate.holders or gate.waiting):
            self._let_through(record, job, place)
        else:
            place.ticket = gate.give_ticket(self.rows, place.gate, _holder(record, job), record.row.at, at_back=False)
        for holder in list(gate.holders):
            other = self._record(holder.key)
            head = other and other.job(holder.job)
            if other and head and head is not job and head.state is not RUNNING:
                theirs = _place_at(place.gate, head)
                if theirs and (job.state is RUNNING or other.row.at > record.row.at):
                    self._step_back(other, head, theirs)
        self._call_next(place.gate)

    def _step_back(self, record: Record, job: Job, place: Place) -> None:
        """Have a job that is through its line, but not running, wait there by its arrival."""
        gate, place.is_through = self._gate(place.gate), False
        if holder := gate.holder(record.row.key, job.name):
            gate.release(holder, self.now)
        place.ticket = gate.give_ticket(self.rows, place.gate, _holder(record, job), record.row.at, at_back=False)
        if job.rules and job.rules.limit:
            self._leave(record, job, job.rules.limit)

    # Versions.

    def _settle_version(self, record: Record, job: Job, rules: Rules, gate: Gate) -> None:
        if not (job.is_finished or rules.is_counted):
            self._note_version(record, job, rules)
        if job.state is PENDING and (newer := gate.newer_than(job.name, rules)):
            _skip(job, newer, self.now)
        self._count(record, job, rules, gate, is_member=not job.is_finished)

    def _count(self, record: Record, job: Job, rules: Rules, gate: Gate, is_member: bool) -> None:
        gate.members += is_member - rules.is_counted
        rules.is_counted = is_member
        for newest in () if is_member else gate.newest:
            if newest.handler == job.name and record.row.key in newest.keys:
                newest.keys.remove(record.row.key)

    def _note_version(self, record: Record, job: Job, rules: Rules, is_finished: bool = False) -> None:
        """Remember a job's version if it is the newest, and skip the jobs that it replaces."""
        assert rules.line is not None
        key, gate = record.row.key, self._gate(rules.line.gate)
        seen = gate.seen(job.name, rules)
        gate.newest = [each for each in gate.newest if each.handler != job.name or each in seen]
        rules.version = version = _settled_version(record, rules, seen)
        if gate.newer_than(job.name, rules):
            return
        newest = Newest(job.name, version, printable(record.id or key), [], self.now, rules.scale)
        for older in seen:
            order = compare_versions(version, older.version)
            if order is None:
                problem = "%s has a version that %s cannot compare with an earlier one"
                logger.warning(problem, newest.event, job.name, extra={"action": "unordered", "handler": job.name})
                continue
            gate.newest.remove(older)
            newest.keys += older.keys[1 - _MOST_EQUALS :] if order == 0 else ()
            if order or rules.debounce:
                self._replace(record, job, older, newest, gate, is_finished)
        newest.keys += [] if is_finished else [key]
        gate.newest.append(newest)
        if rules.debounce:
            since = record.row.at if record.row.version else self.now  # A stored job has been waiting already.
            rules.quiet_at = min(since + rules.debounce, newest.burst + _LONGEST_DEBOUNCE * rules.debounce)

    def _replace(self, record: Record, job: Job, older: Newest, newest: Newest, gate: Gate, is_finished: bool) -> None:
        """Skip the jobs that have an `older` version, or an equal one in the same burst, and take their place."""
        # Only the last few of many equal versions are listed. The first in line leads on to the others.
        self.rows.preload(keys := dict.fromkeys([*(holder.key for holder in gate.holders), *older.keys]))
        for key in keys:
            other = self._record(key)
            rival = other and other.job(older.handler)
            if not (other and other is not record and rival and rival.state is PENDING and (rules := rival.rules)):
                continue
            order = compare_versions(newest.version, rules.version) if rules.version else None
            is_in_burst = not rival.attempts and rules.quiet_at > self.now and not _is_earlier(record, other)
            if (order == 1 and rules.scale in ("", newest.scale)) or (order == 0 and is_in_burst and not is_finished):
                newest.burst = newest.burst if rival.attempts else older.burst
                if job.state is PENDING and job.rules and not job.review:
                    self._take_over(
                        record, job, other, rival, is_quiet=not job.rules.debounce or self._is_late(job, newest)
                    )
                _skip(rival, newest, self.now)
                self._unsettled.append((other, rival))

    def _is_late(self, job: Job, newest: Newest) -> bool:
        return bool(job.rules and newest.burst + _LONGEST_DEBOUNCE * job.rules.debounce <= self.now)

    def _take_over(self, record: Record, job: Job, other: Record, rival: Job, is_quiet: bool) -> None:
        """Give a job the places of one that it replaces. Otherwise a busy key would never get its turn."""
        assert job.rules is not None
        assert rival.rules is not None
        job.due = min(job.due or self.now, rival.due or self.now)
        pairs = [(job.rules.line, rival.rules.line), (job.rules.limit, rival.rules.limit)]
        for place, theirs in pairs if is_quiet else pairs[:1]:
            if not (place and theirs and place.gate == theirs.gate and theirs.has_joined and not place.has_joined):
                return
            gate = self._gate(place.gate)
            if theirs.ticket is not None and gate.has_ticket(self.rows, place.gate, theirs.ticket):
                gate.write_ticket(self.rows, place.gate, theirs.ticket, _holder(record, job))
            elif holder := gate.holder(other.row.key, rival.name):
                holder.key, gate.has_replaced_failure = record.row.key, gate.failing_since is not None
            else:
                return
            place.is_through, place.ticket, place.opens_at = theirs.is_through, theirs.ticket, theirs.opens_at
            theirs.is_through, theirs.ticket = False, None

    # Limits.

    def _settle_limit(self, record: Record, job: Job, place: Place) -> None:
        if job.state is RUNNING:
            return
        holder = self._gate(place.gate).holder(record.row.key, job.name)
        if job.state is not PENDING or (holder and holder.started is not None):
            self._leave(record, job, place)
        if not place.has_joined and job.is_runnable(self.now):
            self._join(record, job, place)

    def _set_limit(self, record: Record, job: Job, old: Place | None, rules: Rules) -> None:
        new, is_behind = rules.limit, bool(rules.line and not rules.line.is_through)
        if old and new and old.gate == new.gate and not is_behind:
            if old.quota != new.quota and old.opens_at > self.now:  # It asks the gate again when it is claimed.
                old.opens_at = self.rows.ready_at
            rules.limit = replace(old, quota=new.quota)
        elif old:
            self._leave(record, job, old)
        if new:
            self._gate(new.gate).quota = new.quota
            self._call_next(new.gate)

    # Either kind of gate.

    def _join(self, record: Record, job: Job, place: Place) -> None:
        gate = self._gate(place.gate)
        if not gate.holders:
            gate.quota = place.quota
        if gate.has_room:
            self._let_through(record, job, place)
        else:
            place.ticket = gate.give_ticket(self.rows, place.gate, _holder(record, job), record.row.at, at_back=True)

    def _leave(self, record: Record, job: Job, place: Place) -> None:
        if not place.has_joined:
            return
        gate = self._gate(place.gate)
        if place.ticket is not None:
            gate.drop_ticket(self.rows, place.gate, place.ticket)
        elif holder := gate.holder(record.row.key, job.name):
            gate.release(holder, self.now)
        place.is_through, place.ticket, place.opens_at = False, None, 0.0
        self._call_next(place.gate)

    def _let_through(self, record: Record, job: Job, place: Place) -> None:
        gate = self._gate(place.gate)
        # During a deploy the gate may have other numbers than the job, which then asks it again when it is claimed.
        start = gate.next_start(gate.unstarted) if gate.quota == place.quota else 0.0
        gate.holders.append(_holder(record, job))
        place.is_through, place.ticket, place.opens_at = True, None, start if start > self.now else 0.0

    def _call_next(self, key: str) -> None:
        gate = self._gate(key)
        while gate.waiting and gate.has_room:
            called = gate.call_ticket(self.rows, key)
            record = called and self._record(called.key)
            job = record.job(called.job) if record and called else None
            if record and job and (place := _place_at(key, job)) and place.ticket is not None:
                self._let_through(record, job, place)
                job.postpone(self.rows.ready_at)
                self.called.append((record, job))
                self._unsettled.append((record, job))

    def _gate(self, key: str) -> Gate:
        if key not in self._gates:
            self._gates[key] = Gate.read(self.rows.get(key))
        return self._gates[key]

    def _record(self, key: str) -> Record | None:
        if key not in self._records and (row := self.rows.get(key)):
            self._records[key] = Record.read(row)
        return self._records.get(key)


def _holder(record: Record, job: Job) -> Holder:
    return Holder(record.row.key, job.name)


def _place_at(gate: str, job: Job | None) -> Place | None:
    places = job.rules.places if job and job.rules else []
    return next((place for place in places if place.gate == gate), None)


def _have_one_version(old: Rules, new: Rules) -> bool:
    if not (old.version and new.version):
        return False
    is_equal = old.version == new.version or (is_arrival(old.version) and is_arrival(new.version))
    return old.scale == new.scale if old.scale else is_equal and new.version != DELETION


def _is_earlier(record: Record, other: Record) -> bool:
    return bool(record.row.version) and record.row.at < other.row.at


def _skip(job: Job, newer: Newest, now: float) -> None:
    job.discard(f"skipped for the newer event {newer.event}", now)


def _settled_version(record: Record, rules: Rules, seen: list[Newest]) -> str:
    """Return a job's version, where that depends on those that its line has `seen`."""
    version = rules.version or ""
    version = arrival_version(record.row.at) if is_arrival(version) else version  # A resend keeps the first arrival.
    for each in () if rules.ends_with_deletion else seen:
        if each.version == DELETION:  # It was stored when every deletion was final.
            each.version = time_version(each.burst)
    if version == DELETION and not rules.ends_with_deletion:
        version = time_version(record.row.at)
        rivals = [each.version for each in seen if compare_versions(each.version, version) is not None]
        if rivals or not seen:
            return next((each for each in rivals if compare_versions(each, version) == 1), version)
        version = arrival_version(record.row.at) if is_arrival(seen[0].version) else seen[0].version
    for each in seen if is_arrival(version) and not record.row.version else ():
        if is_arrival(each.version) and compare_versions(version, each.version) != 1:
            return just_after(each.version)  # Machines' clocks differ, but a new row is the latest.
    return version


def save(rows: Rows, record: Record, schedule: Schedule | None = None) -> None:
    """Write a changed record, and whatever follows at its gates."""
    if record.is_erased:  # An attempt that was running then has only now come to its end.
        record.discard("erased", rows.now)
        for job in record.jobs:
            steps.drop(rows, job)
        record.forget()
    for job in record.jobs:
        if job.rules:
            schedule = schedule or Schedule(rows, record.row.kind)
    if schedule is None:
        return rows.put(record.to_row(rows.now))
    schedule.add(record)
    schedule.save()


def copies(jobs: Sequence[Job]) -> list[Job]:
    """Return planned jobs that an edit may change, since it may be applied more than once."""
    return [replace(job, rules=job.rules.fresh()) if job.rules else replace(job) for job in jobs]


def free_limits(names: Collection[str], record: Record, schedule: Schedule) -> bool:
    """Take these handlers' pending jobs out of their limits, which a review restores. It is for `change_record`."""
    for job in record.jobs:
        if job.name in names and job.state is PENDING and job.rules:
            schedule.set_rules(record, job, replace(job.rules, limit=None, source=""))
    return True


def change_record(record: Record, change: Callable[[Record, Schedule], T], gates: Sequence[str] = ()) -> Edit[T | None]:
    """Return the edit that calls `change` with a record as it then is, and saves it if the result is true.

    A record that is gone gives None. `gates` are any that the change will add to the record's own.
    """

    def apply(rows: Rows) -> T | None:
        row = rows.get(record.row.key)
        if row is None:
            return None
        present, schedule = Record.read(row), Schedule(rows, row.kind)
        if result := change(present, schedule):
            save(rows, present, schedule)
        return result

    return Edit(record.row.key, apply, record.row, [*record.gates, *gates])
