"""Two releases side by side, with rollbacks, crashes, a worker that is behind, batches and an operator.

Safety is checked as each handler starts, and progress and `problems()` after each drain. For a long search:

    SIMULATION_SECONDS=600 HYPOTHESIS_PROFILE=fuzz pytest tests/simulation -n 3
"""

import itertools
import json
import logging
import os
import time
from collections import defaultdict

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

from tests.conftest import Clock
from tests.simulation.world import DAY, LEASE, LIVE, RETRY, TASK, Code, Handler, Replica, Run, Sent, World
from webhook_guard.stores import Query

pytestmark = pytest.mark.slow

LINE, LIMIT = "earlier jobs with the same key", "room under its limit"
PATIENCE = 300
UNFINISHED = ("pending", "running")
RENAMED = {"notify", "alert"}
STEPS = st.sampled_from(["", "ab", "ba", "aBc", "cBaD"])
DEFERS = st.sampled_from([None, 0, 0, 60, 5 * DAY])
SYNC = st.builds(
    Handler,
    st.just("sync"),
    st.just("*"),
    st.sampled_from(["latest", None, "serial", "latest"]),
    st.sampled_from(["key", "other"]),
    st.booleans(),
    steps=STEPS,
)
OTHERS = [
    st.none()
    | st.builds(
        Handler, st.just("audit"), st.sampled_from(["paid", "*"]), is_inline=st.booleans(), steps=STEPS, defers=DEFERS
    ),
    st.sampled_from([Handler(TASK, None), Handler(TASK, None, "serial", steps="Ab"), None]),
    st.sampled_from([None, Handler("ledger", "paid", "serial"), Handler("ledger", "paid", "serial", is_limited=True)]),
    st.sampled_from([None, None, Handler("notify", "sent"), Handler("alert", "sent")]),
]
SELDOM = st.sampled_from([False, False, False, True])
LIMITS = st.sampled_from([(None, 1, 2), (None, 2, 3600), (None, 50, 2), (1, None, 1), (2, None, 1)])
CODES = st.builds(
    lambda handlers, limit: Code(
        tuple(filter(None, handlers)), limit if any(each and each.is_limited for each in handlers) else ()
    ),
    st.tuples(SYNC, *OTHERS),
    LIMITS,
)
SCRIPTS = st.sampled_from([[], [], ["failed"], ["failed", "failed"], ["deferred"]])
EVENTS = st.tuples(
    st.sampled_from(["paid", "sent"]), st.sampled_from("aab"), st.sampled_from("xy"), st.integers(1, 9), SCRIPTS
)
PAUSES = st.sampled_from([0, 0, 2, RETRY, LEASE + 2, LIVE + 2, PATIENCE + 2])
which, choices = st.integers(0, 1), st.integers(0, 100)
has_events = precondition(lambda self: self.world.sent)
numbers = itertools.count()


class Simulation(RuleBasedStateMachine):
    def __init__(self, store_url):
        super().__init__()
        self.clock = Clock()
        self.world = World(store_url, self.clock, self.check_start)
        self.replicas, self.waiting_since, self.lined_up_by = [], {}, None

    @property
    def inbox(self):
        newest = self.world.newest
        return next(
            (each for each in self.replicas if newest and each.code == newest.code), self.replicas[0]
        ).guard.inbox

    def entries(self):
        return {entry.id: entry for entry in self.inbox.list(limit=10_000)}

    def jobs(self):
        return [(entry, job) for entry in self.entries().values() for job in entry.jobs]

    def teardown(self):
        for replica in self.replicas:
            replica.guard.close()

    # Deploys.

    @initialize(codes=st.tuples(CODES, CODES))
    def start(self, codes):
        self.replicas = [Replica(self.world, code) for code in codes]

    @rule(code=CODES, which=which, is_rollback=st.booleans())
    def deploy(self, code, which, is_rollback):
        old, self.replicas[which] = (
            self.replicas[which],
            Replica(self.world, self.replicas[1 - which].code if is_rollback else code),
        )
        old.guard.close()

    # The vendor.

    @rule(which=which, shop=st.sampled_from("AAB"), events=st.lists(EVENTS, min_size=1, max_size=4), ingests=SELDOM)
    def deliver(self, which, shop, events, ingests=False):
        replica, world, payloads = self.replicas[which], self.world, []
        for type, key, other, version, script in events:
            id = f"e{len(world.sent)}"
            payloads.append({"id": id, "type": type, "key": key, "other": other, "v": version})
            sent = world.sent[id] = Sent(payloads[-1], shop, script, len(world.sent), world.newest)
            sent.owed = replica.code.wanting(type)
            sent.allowed = sent.owed | (sent.newest.code.wanting(type) if sent.newest else set())
        if ingests:
            replica.ingest(shop, payloads)
        else:
            assert replica.post(shop, payloads) in (200, 500, 503)

    @has_events
    @rule(which=which, choice=choices)
    def resend(self, which, choice):
        sent = self._choose(choice)
        if self._touch(sent):
            self.replicas[which].post(sent.shop, [sent.payload])

    # Workers.

    @rule(which=which, after=PAUSES, crashes=SELDOM)
    def drain(self, which, after, crashes):
        self.clock.advance(after)
        replica = self.replicas[which]
        replica.drain(crashes)
        if not crashes and self.world.newest.code == replica.code:
            self.check_nothing_is_missing(replica.code)
            self.check_progress(replica.code)
            self.check_problems(replica)

    @rule(which=which, after=PAUSES)
    def run_one(self, which, after):
        self.clock.advance(after)
        self.replicas[which].run_one()

    @rule(which=which)
    def days_pass(self, which):
        self.drain(which, 3 * DAY + 2, crashes=False)

    @rule(which=which, shop=st.sampled_from("AB"))
    def a_busy_key_gets_its_turn_from_a_worker_that_is_behind(self, which, shop):
        code = self.replicas[which].code
        if code.handler("sync").rule != "latest" or len(self.world.sent) > 25:
            return
        self.drain(which, LIVE + 2, crashes=False)
        if any(job.state in UNFINISHED for _, job in self.jobs()) or (code.limit and code.limit[2] > 2):
            return
        name, before = f"busy{len(self.world.sent)}", len(self.world.runs)
        self.deliver(which, "A", [("sent", f"{name}-{n}", f"{name}-{n}", 1, []) for n in range(2)])
        # More comes in than the worker can do, and one key changes every time. Under a limit the two before it take
        # their turns first, each behind what the other handlers have queued by then.
        for turn in range(48):
            self.deliver(which, shop, [("sent", name, name, turn + 1, [])])
            self.deliver(which, shop, [("sent", f"{name}+{turn}", f"{name}+{turn}", 1, [])])
            self.run_one(which, 2)
            if any(
                self.world.sent[run.id].payload["key"] == name and run.handler == "sync"
                for run in self.world.runs[before:]
            ):
                return
        raise AssertionError(f"the key {name} has starved: {self.world.runs[before:]}")

    @has_events
    @rule(which=which)
    def all_work_ends(self, which):
        """A job has three attempts at most, a loss or two, and waits for no more than an hour at a limit."""
        self.drain(which, LIVE + 2, crashes=False)
        self.days_pass(which)
        self.days_pass(which)
        for _ in range(4 * len(self.jobs()) + 1):
            if not any(job.state in UNFINISHED for _, job in self.jobs()):
                return
            last_task = max(sent.task_at or 0 for sent in self.world.sent.values())
            self.drain(which, max(3602, last_task - self.clock.now), crashes=False)
        raise AssertionError([(entry.id, job) for entry, job in self.jobs() if job.state in UNFINISHED])

    # The operator.

    @has_events
    @rule(which=which, choice=choices, action=st.sampled_from(["replay", "replay", "discard", "erase"]))
    def act(self, which, choice, action):
        sent = self._choose(choice)
        self._touch(sent)
        getattr(self.replicas[which].guard.inbox, action)(sent.payload["id"])

    @has_events
    @rule(which=which, choice=choices)
    def backfill(self, which, choice):
        replica, entries = self.replicas[which], self.entries()
        names = [each.name for each in replica.code.handlers if each.pattern]
        name = names[choice % len(names)]
        replica.guard.inbox.backfill(name)
        for id, sent in self.world.sent.items():
            if id in entries and name not in {job.handler for job in entries[id].jobs}:
                for group in sent.allowed, sent.moved, sent.backfilled:
                    group.add(name)

    @has_events
    @rule(which=which)
    def prune(self, which):
        self.replicas[which].guard.inbox.prune()

    def _choose(self, choice):
        return list(self.world.sent.values())[-1 - choice % len(self.world.sent)]

    def _touch(self, sent):
        """Note what a resend or a replay may rightly do. Return False if the event was unhandled, and is forgotten."""
        entry = self.entries().get(sent.payload["id"])
        if entry and not entry.jobs:
            sent.allowed = sent.moved = {"sync", "audit", "ledger", *RENAMED}
        sent.moved |= {job.handler for job in entry.jobs if job.state == "dead"} if entry else set()
        return entry is not None

    # Safety.

    def check_start(self, run):
        world, entries = self.world, self.entries()
        sent, done = world.sent[run.id], {each.handler for each in world.successes if each.id == run.id}
        assert run.handler not in done, "it has succeeded before"
        if run.handler == TASK:
            assert sent.task_at is not None, "no attempt that deferred it has succeeded"
            assert run.at >= sent.task_at, "it is early"
        else:
            assert run.handler in sent.allowed, "it came before this handler"
        assert not entries[run.id].is_erased, "it has been erased"
        if run.handler in RENAMED and not sent.backfilled & RENAMED:
            assert not done & RENAMED, "it has run under its other name"
        handler = world.newest and world.newest.code.handler(run.handler)
        if handler and handler.rule:
            self.check_order(run, handler, entries)
        if handler and handler.is_limited:
            self.check_limit(run, world.newest.code, entries)

    def check_order(self, run, handler, entries):
        sent = self.world.sent[run.id]
        is_first_try = not any(each.id == run.id and each.handler == run.handler for each in self.world.runs)
        for id, other in self.world.sent.items():
            is_same_key = (other.shop, other.payload[handler.field]) == (sent.shop, sent.payload[handler.field])
            entry = entries.get(id)
            for job in entry.jobs if entry and is_same_key and other is not sent else ():
                if job.handler != run.handler:
                    continue
                assert job.state != "running", f"{id} is running"
                if (
                    handler.rule == "latest"
                    and job.state == "succeeded"
                    and not entry.is_erased
                    and entry.status != "pruned"
                ):
                    assert other.payload["v"] <= sent.payload["v"], f"{id} is newer"
                if handler.rule == "serial" and job.state == "pending" and is_first_try:
                    assert other.number > sent.number or run.handler in other.moved | sent.moved, f"{id} came first"

    def check_limit(self, run, code, entries):
        concurrency, rate, per = code.limit
        self.world.limited_starts.append(run)
        recent = [each for each in self.world.limited_starts if each.at > run.at - per]
        assert not rate or len(recent) <= rate, "the rate is passed"
        jobs = [(id, job) for id, entry in entries.items() for job in entry.jobs if job.state == "running"]
        running = {Run(job.handler, id, job.attempts[-1].started_at.timestamp()) for id, job in jobs}
        ours = {each for each in self.world.limited_starts if each.at > run.at - LEASE}
        assert not concurrency or len(running & ours) <= concurrency, "too many are running"

    @invariant()
    def no_handler_has_objected(self):
        assert not self.world.objections, self.world.objections

    @invariant()
    def nothing_is_lost_and_no_success_is_made_up(self):
        entries, successes = (
            self.entries() if self.replicas else {},
            {(run.id, run.handler) for run in self.world.successes},
        )
        for id, sent in self.world.sent.items():
            jobs = entries[id].jobs if id in entries else []
            assert sent.owed <= {job.handler for job in jobs}, id
            assert (sent.task_at is not None) == (TASK in {job.handler for job in jobs}), id
            assert all((id, job.handler) in successes for job in jobs if job.state == "succeeded"), id

    @invariant()
    def steps_last_as_long_as_the_body(self):
        entries = self.entries() if self.replicas else {}
        kept = {id for id, entry in entries.items() if not entry.is_erased and entry.status != "pruned"}
        jobs = [(id, job) for id, entry in entries.items() for job in entry.jobs]
        steps = {(job.handler, id, step.name): step.result for id, job in jobs for step in job.steps}
        assert steps == {key: result for key, result in self.world.results.items() if key[1] in kept}
        pages = self.replicas[0].runtime.store.find(Query("steps", ["steps"], limit=10_000)) if entries else []
        assert all(json.loads(result) in steps.values() for page in pages for _, result, _ in json.loads(page.doc))

    # Progress.

    def check_nothing_is_missing(self, code):
        for id, entry in self.entries().items():
            sent, has = self.world.sent[id], {job.handler for job in entry.jobs if not job.deferred_by}
            wanted = code.wanting(entry.type)
            if sent.newest is self.world.newest and not entry.is_erased and entry.status != "pruned":
                assert wanted <= has or has - wanted, f"{id} lacks {wanted - has}"

    def check_progress(self, code):
        world, now = self.world, self.clock.now
        jobs = [(entry, job) for entry, job in self.jobs() if job.state in UNFINISHED]
        has_rivals = len(world.live) > 1  # Their jobs may hold places, and wait for their workers.
        for entry, job in jobs:
            about, task_at = f"{entry.id} {job}", job.handler == TASK and world.sent[entry.id].task_at
            if not code.handler(job.handler):
                touched = max([entry.received_at, *(each.started_at for each in job.attempts)]).timestamp()
                is_revived = job.handler in world.sent[entry.id].moved
                assert is_revived or now < max(world.last_seen[job.handler], touched) + 3 * DAY, about
            elif job.waiting_for == LINE:
                assert any(other.waiting_for != LINE for _, other in jobs), about
            elif job.waiting_for == LIMIT:
                concurrency, rate, per = code.limit
                starts = sum(run.at > now - per - 1 for run in world.runs)
                running = sum(other.state == "running" for _, other in jobs)
                assert has_rivals or starts >= (rate or starts + 1) or running >= (concurrency or running + 1), about
            elif job.state == "pending":
                assert now < job.next_attempt_at.timestamp() <= max(now + 8 * LEASE, task_at), about

    def check_problems(self, replica):
        """Whatever has been dead, stuck or missed for long enough is named, and nothing else is."""
        world, now, code, jobs = self.world, self.clock.now, replica.code, self.jobs()
        named = defaultdict(set)
        for problem in replica.guard.problems():
            named[problem.kind] |= {(entry.id, problem.handler) for entry in problem.entries(10_000)}
        assert named.pop("dead", set()) == {(entry.id, job.handler) for entry, job in jobs if job.state == "dead"}

        orphans = [(entry, job) for entry, job in jobs if job.state == "pending" and not code.handler(job.handler)]
        stranded = {
            (entry.id, job.handler)
            for entry, job in orphans
            if max(world.last_seen[job.handler], entry.received_at.timestamp()) < now - PATIENCE - 1
            and job.handler not in world.sent[entry.id].moved
            and (world.last_seen[job.handler] > now - 3 * DAY or job.next_attempt_at)
        }
        assert stranded <= named["unclaimed"] <= {(entry.id, job.handler) for entry, job in orphans}

        lacking = {
            (id, name): entry
            for id, entry in self.entries().items()
            for name in code.wanting(entry.type) - {job.handler for job in entry.jobs}
            if now - entry.received_at.timestamp() < 7 * DAY
        }
        missed = {
            key for key, entry in lacking.items() if world.sent[key[0]].newest is world.newest and not entry.is_erased
        }
        assert missed <= named["missed"]
        assert {id for id, _ in named["missed"]} <= {id for id, sent in world.sent.items() if sent.newest}

        heads = {entry.ref: job for entry, job in jobs if job.holds_up}
        waiting = {entry.id: job.blocked_by for entry, job in jobs if job.waiting_for == LINE}
        # Another release may have given them another line, whose five minutes begin then.
        known, self.lined_up_by = self.waiting_since if self.lined_up_by is world.newest else {}, world.newest
        self.waiting_since = {(id, head): known.get((id, head), now) for id, head in waiting.items()}
        for (id, head), since in self.waiting_since.items():
            failures = [
                each.started_at.timestamp() for each in heads[head].attempts if each.outcome in ("failed", "lost")
            ]
            is_revived = heads[head].handler in world.sent[head.partition("~")[0]].moved
            if failures and not is_revived and max(since, failures[0]) < now - PATIENCE:
                assert id in {id for id, _ in named["blocked"]}
        assert {id for id, _ in named["blocked"]} <= {entry.id for entry, job in jobs if job.blocked_by}
        assert orphans or "overdue" not in named
        unfinished = {(entry.id, job.handler) for entry, job in jobs if job.state in ("pending", "running")}
        assert named["failing"] <= unfinished
        assert named.keys() <= {"unclaimed", "missed", "blocked", "overdue", "failing"}


@pytest.fixture(autouse=True)
def quickly(monkeypatch, caplog):
    monkeypatch.setattr("webhook_guard.joblog.erasure.FRESH_FOR", 0)  # Here no job starts during an erasure.
    caplog.set_level(logging.CRITICAL, "webhook_guard")


def test_deploys_crashes_and_operators_break_no_promise(store_url):
    def fresh_url():
        option = {"postgresql": "?schema=", "redis": "?prefix="}.get(store_url.partition(":")[0], ".")
        return f"{store_url}{option}example{next(numbers)}"

    deadline = time.monotonic() + float(os.environ.get("SIMULATION_SECONDS", 0))
    run(lambda: Simulation(fresh_url()), settings=settings(max_examples=10, stateful_step_count=30))
    while time.monotonic() < deadline:
        run(lambda: Simulation(fresh_url()), settings=settings(max_examples=25, stateful_step_count=50))
    print(f"{next(numbers)} histories")
