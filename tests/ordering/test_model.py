"""Each store keeps to the model through duplicates, failures, lost leases, replay, erasure and pruning.

For a long search: ORDERING_EXAMPLES=2000 HYPOTHESIS_PROFILE=fuzz pytest tests/ordering/test_model.py
"""

import asyncio
import itertools
import os

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

from tests.conftest import Clock
from tests.ordering.model import LATER, PER, Job, Model
from tests.ordering.support import LEASE, RETRY, App
from webhook_guard import Discard, Limit, Retention, RetryLater

KEPT = 10_000
ERRORS = {"failed": RuntimeError, "discarded": lambda: Discard("no"), "deferred": lambda: RetryLater(LATER)}
SCRIPTS = [[], ["failed"], ["failed", "failed"], ["deferred"], ["deferred", "failed", "failed"], ["discarded"]]
EVENTS = st.tuples(
    st.sampled_from([["latest"], ["serial"], ["serial", "latest"]]),
    st.sampled_from(["a", "a", "b", "c", None]),
    st.sampled_from([2, 1, 3, 3, 4, None]),
    st.sampled_from(SCRIPTS),
)
choices = st.integers(0, 100)
has_events = precondition(lambda self: self.model.jobs)
numbers = itertools.count()


class Machine(RuleBasedStateMachine):
    """Handlers tell the model when they start, and it objects if they should not have."""

    def __init__(self, store_url):
        super().__init__()
        self.app = App(store_url, Clock(), retention=Retention(KEPT, KEPT))
        self.model, self.events, self.objections, self.is_crashing = None, {}, [], False

    @initialize(
        debounce=st.sampled_from([None, None, 0.25, 2]),
        concurrency=st.sampled_from([None, 1, 2]),
        rate=st.sampled_from([None, None, 1, 2]),
        is_by_arrival=st.booleans(),
    )
    def configure(self, debounce, concurrency, rate, is_by_arrival):
        self.model, self.is_by_arrival = Model(self.app.clock, debounce, concurrency, rate), is_by_arrival
        limit = Limit(concurrency, rate, PER, name="shared") if concurrency or rate else None
        self._add("serial", serial="key", limit=limit)
        self._add("latest", latest="key", version=None if is_by_arrival else "v", debounce=debounce, limit=limit)

    def _add(self, name, **rules):
        @self.app.endpoint.on(f"*{name}*", name=name, **rules)
        async def handle(event):
            try:
                [job] = [job for job in self.model.of(event.id) if job.handler == name]
                self.model.start(job)
            except (AssertionError, ValueError):
                return self.objections.append(f"{name} must not run for {event.id}")
            await asyncio.sleep(0)
            outcome = job.script.pop(0) if job.script else "succeeded"
            if not self.is_crashing:
                self.model.finish(job, outcome)
            if outcome in ERRORS:
                raise ERRORS[outcome]()

    def _choose(self, choice):
        id = self.model.jobs[-1 - choice % len(self.model.jobs)].id
        return id, self.model.of(id)

    @rule(events=st.lists(EVENTS, min_size=1, max_size=4))
    def deliver(self, events):
        for handlers, key, version, script in events:
            id = f"e{(number := len(self.events))}"
            self.events[id] = {"type": ".".join(handlers), "key": key, "v": version}
            self.app.post(id, **self.events[id])
            version = number if self.is_by_arrival else version
            for name in handlers:
                compared = version if key and name == "latest" else None
                self.model.record(Job(id, name, key, compared, list(script), self.app.clock.now))

    @has_events
    @rule(choice=choices)
    def duplicate(self, choice):
        id, jobs = self._choose(choice)
        self.app.post(id, **self.events[id])
        for job in jobs:
            if job.state == "dead":
                self.model.revive(job)

    @has_events
    @rule(choice=choices)
    def replay(self, choice):
        dead = self.model.in_state("dead")
        id = dead[choice % len(dead)].id if dead else self._choose(choice)[0]
        self.app.inbox.replay(id)
        for job in self.model.of(id):
            if job.state == "dead":
                self.model.revive(job)
            elif job.state == "pending":
                job.due = self.app.clock.now

    @has_events
    @rule(choice=choices, erases=st.booleans())
    def give_up(self, choice, erases):
        id, jobs = self._choose(choice)
        (self.app.inbox.erase if erases else self.app.inbox.discard)(id)
        for job in jobs:
            job.is_erased |= erases
            self.model.discard(job)

    @rule(seconds=st.sampled_from([0.125, 1, 2]))
    def wait(self, seconds):
        self.app.clock.advance(seconds)

    @rule(after=st.sampled_from([0, 0, 2, PER, RETRY, LEASE + 1]), crashes=st.sampled_from([False, False, True]))
    def drain(self, after, crashes):
        crashes &= not any(job.losses or job.state == "running" for job in self.model.jobs)  # Then waits are random.
        model, self.is_crashing = self.model, crashes
        self.app.clock.advance(after)
        model.look()
        self.app.crash() if crashes else self.app.drain()
        assert self.objections == []
        if not model.is_full and not (model.rate and model.started_within(PER + 1)):
            assert [job for job in model.jobs if model.is_next(job)] == []

    @has_events
    @rule()
    def prune(self):
        self.app.clock.advance(2 * KEPT)
        self.app.inbox.prune()
        self.model.prune()

    @has_events
    @rule()
    def nothing_is_stuck(self):
        for _ in range(4 * len(self.model.jobs)):
            if self.model.in_state("pending") or self.model.in_state("running"):
                self.drain(LEASE + 1, crashes=False)
        assert self.model.in_state("pending") + self.model.in_state("running") == []

    @invariant()
    def the_inbox_agrees(self):
        entries = self.app.inbox.list(limit=1000)
        found = {
            (entry.id, job.handler): (
                job.state,
                sum(attempt.outcome != "discarded" or attempt.duration is not None for attempt in job.attempts),
                (job.reason or "").startswith("skipped"),
            )
            for entry in entries
            for job in entry.jobs
        }
        assert found == {
            (job.id, job.handler): (job.state, job.attempts, job.is_skipped and not job.is_erased)
            for job in self.model.jobs
        }

    def teardown(self):
        self.app.guard.close()


@pytest.mark.slow
def test_the_store_keeps_to_the_model(store_url):
    def fresh_url():
        name = f"example{next(numbers)}"
        option = {"postgresql": "?schema=", "redis": "?prefix="}.get(store_url.partition(":")[0], ".")
        return store_url + option + name

    examples = int(os.environ.get("ORDERING_EXAMPLES", 15))
    run(lambda: Machine(fresh_url()), settings=settings(max_examples=examples, stateful_step_count=30))
