"""Only a guilty job pays for a crash, an orderly stop costs nothing, and a death is always reported."""

import signal
import threading
import time

import pytest

from tests.jobs.rig import Faulty, down, endpoint_of, outcomes, output_of, post, python, reply_lost
from tests.servers import wait_until
from webhook_guard import StoreUnavailable
from webhook_guard.stores import open_store

# Each turn is a process of its own, five minutes after the last. It prints its exit status.
IN_TURNS = """
import asyncio, os, signal, sys, threading, time
from tests.jobs.rig import endpoint_of
from webhook_guard import RetryPolicy, WebhookGuard

def crash():
    os.kill(os.getpid(), signal.SIGKILL)

{}

for turn in range(int(sys.argv[3])):
    if not os.fork():
        now = float(sys.argv[2]) + 300 * turn
        guard = WebhookGuard(sys.argv[1], retry=RetryPolicy([]), worker=False, clock=lambda: now)
        work(guard, endpoint_of(guard, background=True), turn)
        sys.exit()
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
KILLED = str(-signal.SIGKILL)


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


def queue(guard, ids, handlers=("handle",)):
    endpoint = endpoint_of(guard, background=True)
    for name in handlers:
        endpoint.on("*", name=name)(lambda event: None)
    for id in ids:
        post(guard, id)


def in_turns(turns, work, url, clock):
    return output_of(python(IN_TURNS.format(work), url, clock(), turns)).split()


def lose_a_claim(guard, store, clock):
    store.faults["claim"] = reply_lost
    with pytest.raises(StoreUnavailable):
        guard.drain()
    del store.faults["claim"]
    clock.advance(31)


POISON_AMONG_QUICK_JOBS = """
def work(guard, endpoint, turn):
    @endpoint.on("*")
    async def handle(event):
        if event.id == "150":
            crash()
    guard.drain()
"""


@pytest.mark.slow
def test_jobs_that_were_claimed_beside_the_guilty_one_lose_no_attempt(store_url, new_guard, clock):
    queue(guard := new_guard(store_url, clock=clock), map(str, range(300)))
    assert in_turns(7, POISON_AMONG_QUICK_JOBS, store_url, clock) == [KILLED] * 6 + ["0"]
    assert [entry.id for entry in guard.inbox.list("dead")] == ["150"]
    assert guard.inbox.counts()["succeeded"] == 299


POISON_BESIDE_A_SLOW_JOB = """
def work(guard, endpoint, turn):
    @endpoint.on("*")
    async def handle(event):
        await asyncio.sleep(0.6 if event.id == "slow" else 0.05)
        if event.id != "slow":
            crash()
    guard.drain()
"""


@pytest.mark.parametrize("poisons", [["poison"], ["poison1", "poison2", "poison3"]], ids=["one", "three"])
@pytest.mark.slow
def test_a_slow_job_survives_poison_events(url, new_guard, clock, poisons):
    queue(guard := new_guard(url, clock=clock), ["slow", *poisons])
    assert in_turns(3 + 5 * len(poisons), POISON_BESIDE_A_SLOW_JOB, url, clock)[-1] == "0"
    assert outcomes(guard, "slow") == ["lost", "lost", "succeeded"]
    assert sorted(entry.id for entry in guard.inbox.list("dead")) == poisons


SECOND_POISON_ARRIVES = """
from tests.jobs.rig import post

def work(guard, endpoint, turn):
    @endpoint.on("*")
    async def handle(event):
        await asyncio.sleep(0.6 if event.id == "slow" else 0.05)
        if event.id != "slow":
            crash()
    if turn == 2:
        post(guard, "second")
    guard.drain()
"""


def test_a_slow_job_that_has_been_lost_survives_a_second_poison_event(url, new_guard, clock):
    queue(guard := new_guard(url, clock=clock), ["slow", "first"])
    assert in_turns(14, SECOND_POISON_ARRIVES, url, clock)[-1] == "0"
    assert [guard.inbox.get(id).status for id in ("slow", "first", "second")] == ["succeeded", "dead", "dead"]


ONE_OF_TWO_HANDLERS_CRASHES = """
def work(guard, endpoint, turn):
    @endpoint.on("*")
    async def first(event):
        print("first", flush=True)

    @endpoint.on("*")
    async def second(event):
        crash()

    @endpoint.on("*")
    async def third(event):
        print("third", flush=True)
    guard.drain()
"""


def test_a_crash_does_not_undo_or_kill_the_other_handlers_of_its_event(url, new_guard, clock):
    queue(guard := new_guard(url, clock=clock), "a", ["first", "second", "third"])
    lines = in_turns(7, ONE_OF_TWO_HANDLERS_CRASHES, url, clock)
    assert [line for line in lines if line != KILLED] == ["first", "third", "0"]
    assert [job.state for job in guard.inbox.get("a").jobs] == ["succeeded", "dead", "succeeded"]


STOPPED_MID_JOB = """
def work(guard, endpoint, turn):
    began = threading.Event()

    @endpoint.on("*")
    def handle(event):
        began.set()
        time.sleep(60 if turn < 3 else 0)

    guard.start()
    began.wait(10)
    guard.stop(0 if turn < 3 else 60)
"""


def test_a_thread_that_shutdowns_keep_cutting_off_pays_nothing(url, new_guard, clock):
    queue(guard := new_guard(url, clock=clock), "a")
    assert in_turns(4, STOPPED_MID_JOB, url, clock) == ["0"] * 4
    assert outcomes(guard, "a") == ["lost", "lost", "lost", "succeeded"]


CRASH_IN_ON_DEAD = """
def work(guard, endpoint, turn):
    endpoint.on("*", name="handle")(lambda event: 1 / 0)
    guard.on_dead(lambda event, error: print(event.id, "division" in str(error), flush=True) if turn else crash())
    guard.drain()
"""


def test_on_dead_is_called_after_a_crash_and_then_no_more(store_url, new_guard, clock):
    queue(guard := new_guard(store_url, clock=clock), "a")
    assert in_turns(3, CRASH_IN_ON_DEAD, store_url, clock) == [KILLED, "a", "True", "0", "0"]
    assert outcomes(guard, "a") == ["failed"]


def test_a_death_that_is_being_reported_is_not_reported_by_another_worker(new_guard, clock):
    store, deaths = open_store("memory://"), []
    first, second = new_guard(store, clock=clock), new_guard(store, clock=clock)
    queue(new_guard(store, clock=clock), "a")
    clock.advance(4 * 86_400)
    for guard in first, second:
        endpoint_of(guard)
    first.on_dead(lambda event, error: (deaths.append("first"), second.drain()))
    second.on_dead(lambda event, error: deaths.append("second"))
    first.drain(), first.drain()
    assert deaths == ["first"]


def test_jobs_that_were_lost_once_all_run_again_at_once(new_guard, clock):
    store, together = Faulty(open_store("memory://")), threading.Barrier(16, timeout=30)
    guard = new_guard(store, clock=clock)
    endpoint_of(guard, background=True).on("*", name="meet")(lambda event: together.wait() and None)
    for number in range(16):
        post(guard, str(number))
    lose_a_claim(guard, store, clock)
    assert guard.drain() == guard.inbox.counts()["succeeded"] == 16


def test_jobs_that_keep_being_lost_run_apart_and_hold_up_no_others(new_guard, clock):
    store, gate, started = Faulty(open_store("memory://")), threading.Event(), []
    queue(crashed := new_guard(store, clock=clock), "ab")
    for _ in range(2):
        lose_a_claim(crashed, store, clock)
    guard = new_guard(store, clock=clock)

    @endpoint_of(guard, background=True).on("*")
    def handle(event):
        started.append(event.id)
        gate.wait(0 if event.id == "new" else 60)

    clock.advance(31)
    guard.start()
    try:
        wait_until(lambda: started)
        post(guard, "new")
        wait_until(lambda: outcomes(guard, "new") == ["succeeded"], timeout=15)
        assert len(started) == 2
    finally:
        gate.set()
    wait_until(lambda: guard.inbox.counts()["succeeded"] == 3)


def test_one_that_is_stuck_past_its_timeout_does_not_hold_up_the_others(new_guard, clock):
    store, both = Faulty(open_store("memory://")), threading.Barrier(2, timeout=30)
    guard = new_guard(store, clock=clock, lease=0.3)
    endpoint_of(guard, background=True).on("*", name="meet", timeout=0.01)(lambda event: both.wait() and None)
    for id in "ab":
        post(guard, id)
    for _ in range(2):
        lose_a_claim(guard, store, clock)
    guard.drain()
    assert guard.inbox.counts()["succeeded"] == 2


def test_jobs_are_given_back_when_the_store_fails_just_after_their_claim(new_guard, clock):
    store = Faulty(open_store("memory://"))
    queue(guard := new_guard(store, clock=clock), "a")
    store.faults["bodies"] = down
    with pytest.raises(StoreUnavailable):
        guard.drain()
    store.faults.clear()
    assert (guard.drain(), outcomes(guard, "a")) == (1, ["succeeded"])


def test_a_live_holder_keeps_its_lease_when_the_clock_steps_forward(url, new_guard):
    step, gate, runs, looks = [0], threading.Event(), [], []
    slow, watched = Faulty(open_store(url)), Faulty(open_store(url))
    holder, rival = (new_guard(store, clock=lambda: time.time() + step[0]) for store in (slow, watched))
    for guard in holder, rival:
        endpoint_of(guard).on("*", name="handle")(lambda event: runs.append(event.id) or (gate.wait(60) and None))
    watched.faults["lanes"] = lambda real, *arguments: looks.append(step[0]) or real(*arguments)
    rival.start()
    request = threading.Thread(target=post, args=(holder, "a"))
    request.start()
    try:
        wait_until(lambda: runs and looks)
        slow.faults["write"] = down  # So that the rival sees the lease before it is renewed.
        step[0] = 60
        wait_until(lambda: looks.count(60) >= 3)
        assert outcomes(rival, "a") == ["running"]
        assert post(rival, "a") == (503, "in_progress")
    finally:
        slow.faults.clear()
        gate.set()
        request.join()
    assert (len(runs), outcomes(rival, "a")) == (1, ["succeeded"])
