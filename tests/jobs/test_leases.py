"""A job has one owner at a time, and outlives any owner."""

import asyncio
import signal
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.jobs.rig import Faulty, down, endpoint_of, outcomes, output_of, post, python
from tests.servers import wait_until
from webhook_guard import RetryPolicy
from webhook_guard.stores import open_store


@pytest.mark.parametrize("blocked", ["loop", "thread"])
@pytest.mark.parametrize("background", [True, False])
def test_a_lease_is_renewed_while_its_handler_blocks(store_url, new_guard, clock, blocked, background):
    store, stolen = open_store(store_url), []
    owner, rival = (new_guard(each, lease=0.06, clock=clock) for each in (store_url, store))

    def block(event):
        for _ in range(4):
            clock.advance(0.05)
            wait_until(lambda: store.lanes("inbox", "", 1)[""] > clock() + 0.05, "a renewal")
            stolen.append(rival.drain())

    async def block_the_loop(event):
        block(event)

    endpoint_of(owner, background=background).on("*", name="block")(block if blocked == "thread" else block_the_loop)
    endpoint_of(rival, background=background).on("*", name="block")(lambda event: None)
    assert post(owner, "a", protocol="asgi")[0] == 200
    asyncio.run(owner.adrain())  # Not on the loop that the rival drains on.
    assert stolen == [0] * 4
    assert outcomes(owner, "a") == ["succeeded"]


@pytest.mark.parametrize("stale_result", ["success", "failure"])
def test_a_stale_owner_cannot_finish_its_successors_attempt(store_url, new_guard, clock, stale_result, caplog):
    cut_off = Faulty(open_store(store_url))
    stale, successor = new_guard(cut_off, clock=clock), new_guard(store_url, clock=clock)
    began, taken_over, seen = threading.Event(), threading.Event(), []

    @endpoint_of(stale).on("*", name="handle")
    def stall(event):
        cut_off.faults["write"] = down
        began.set()
        taken_over.wait(60)
        cut_off.faults.clear()
        if stale_result == "failure":
            raise ValueError

    @endpoint_of(successor).on("*", name="handle")
    def take_over(event):
        taken_over.set()
        request.result(60)
        seen.extend(outcomes(successor, "a"))

    with ThreadPoolExecutor() as pool:
        request = pool.submit(post, stale, "a")
        assert began.wait(60)
        assert post(successor, "a") == (503, "in_progress")
        clock.advance(31)
        assert successor.drain() == 1
    assert seen == ["lost", "running"]
    assert outcomes(successor, "a") == ["lost", "succeeded"]
    wait_until(lambda: "outlasted its lease" in caplog.text)


def test_a_job_claimed_before_a_pause_is_not_begun_once_it_is_anothers(new_guard, clock):
    store, calls = open_store("memory://"), []
    pausing = Faulty(store)
    paused, other = new_guard(pausing, clock=clock), new_guard(store, clock=clock)
    for name, guard in ("paused", paused), ("other", other):
        endpoint_of(guard, background=True).on("*", name="handle")(lambda event, name=name: calls.append(name))

    def pause(real, *arguments):
        claimed = real(*arguments)
        clock.advance(31)
        other.drain()
        return claimed

    post(other, "a")
    pausing.faults["claim"] = pause
    paused.drain()
    assert calls == ["other"]
    assert outcomes(other, "a") == ["lost", "succeeded"]


POISONED = """
import asyncio, os, signal, sys
from tests.jobs.rig import endpoint_of
from webhook_guard import RetryPolicy, WebhookGuard

def drain(now):
    guard = WebhookGuard(sys.argv[1], retry=RetryPolicy([1] * int(sys.argv[2])), worker=False, clock=lambda: now)
    guard.on_dead(lambda event, error: print(event.id, flush=True))

    @endpoint_of(guard, background=True).on("*")
    async def handle(event):
        if event.id == "poison":
            os.kill(os.getpid(), signal.SIGKILL)
        await asyncio.sleep(0.01)

    guard.drain()

for turn in range(7):
    if not os.fork():
        drain(float(sys.argv[3]) + 300 * turn)
        sys.exit()
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.slow
def test_a_job_that_kills_its_process_dies_alone(store_url, new_guard, clock, retries):
    guard = new_guard(store_url, retry=RetryPolicy([1] * retries), clock=clock)
    endpoint_of(guard, background=True).on("*", name="handle")(lambda event: None)
    for id in ["a", "b", "poison", "c", "d"]:
        post(guard, id)
    lines = output_of(python(POISONED, store_url, retries, clock())).split()
    assert lines == [str(-signal.SIGKILL)] * 6 + ["poison", "0"]  # Losses are counted apart from attempts.
    assert outcomes(guard, "poison") == ["lost"] * 6
    assert [guard.inbox.get(id).status for id in "abcd"] == ["succeeded"] * 4


FOUR_COPIES = """
import sys
from concurrent.futures import ThreadPoolExecutor
from tests.jobs.rig import endpoint_of, post
from webhook_guard import WebhookGuard

guard, calls = WebhookGuard(sys.argv[1], worker=False), []
endpoint = endpoint_of(guard)
endpoint.on("*", name="now")(lambda event: calls.append(f"now-{event.id}"))
endpoint.on("*", name="later", background=True)(lambda event: calls.append(f"later-{event.id}"))
with ThreadPoolExecutor(4) as pool:
    for id in sys.stdin:
        print(*pool.map(lambda _: post(guard, id.strip(), protocol=sys.argv[2])[0], range(4)), flush=True)
        guard.drain()
print(*calls)
"""


def test_eight_copies_at_once_over_two_processes_run_once(store_url):
    processes = [python(FOUR_COPIES, store_url, protocol, stdin=subprocess.PIPE) for protocol in ("wsgi", "asgi")]
    ids = [f"e{n}" for n in range(15)]
    with processes[0], processes[1]:
        for id in ids:
            for process in processes:
                print(id, file=process.stdin, flush=True)
            statuses = [status for process in processes for status in process.stdout.readline().split()]
            assert len(statuses) == 8
            assert set(statuses) in ({"200"}, {"200", "503"})
        calls = Counter(call for process in processes for call in output_of(process).split())
    assert calls == Counter(f"{handler}-{id}" for id in ids for handler in ("now", "later"))
