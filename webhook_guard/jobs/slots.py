"""A worker's slots: the jobs that it is running, and those that it has claimed ahead."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from typing import Any

from webhook_guard.concurrency import LoopRunner, give_way
from webhook_guard.errors import StoreUnavailable
from webhook_guard.jobs.claims import Claim, Claimer, abandon
from webhook_guard.jobs.executions import run_all
from webhook_guard.jobs.leases import Lease
from webhook_guard.jobs.outcomes import FAILURES, Ending
from webhook_guard.jobs.shares import Demand, may_be_extra
from webhook_guard.log import logger

# Jobs this quick earn their share a larger next claim, so fast work goes in batches and slow work is not hoarded.
_QUICK = 0.05
_MOST_AHEAD = 1024
_MOST_OFFERED = 256
_SECONDS_AHEAD = 0.25
_LONGEST_HOARD = 2.0
_SLOW_FAILURE = 1.0
_JOBS_PER_PAUSE = 64
_FEW = 4


class Slots:
    """Runs claims on this event loop, `concurrency` at once, and calls `on_room` when it wants more.

    With `per_share`, a share has at most that many running, and only one while it fails slowly.
    """

    def __init__(self, concurrency: int, per_share: int | None, on_room: Callable[[], None], claimer: Claimer) -> None:
        self.claimer: Claimer | None = claimer  # It is None once no more jobs are to be taken.
        self.attempts = 0
        self.tasks: dict[asyncio.Task[Any], Claim | None] = {}
        self._concurrency = concurrency
        self._per_share = per_share
        self._on_room = on_room
        self._runner = LoopRunner.current()
        self._free = concurrency
        self._running: Counter[str] = Counter()
        self._overdue: set[asyncio.Task[Any]] = set()
        self._throttled: dict[str, int] = {}
        self._ready: dict[str, deque[Claim]] = {}
        self._ahead = _Ahead()
        self._apart: Claim | None = None

    @property
    def wants_more(self) -> bool:
        """Whether to claim again now, and not only in case a quiet share has work."""
        return self._ahead.is_low or (self._free > 0 and not self._ready) or self._ahead.has_gone_quiet

    def demand(self) -> Demand:
        """Say how much more can be taken on. What was claimed ahead and then had to wait is first given back."""
        if self._ahead.is_stale:
            self.give_back()
        for task, claim in self.tasks.items() if self._free <= 0 else ():
            if claim and task not in self._overdue and any(each.is_overdue for each in claim.executions):
                self._overdue.add(task)  # Its thread cannot be stopped, but it need not keep other shares waiting.
                self._free += 1
        self._start_ready()
        ready = Counter({share: len(claims) for share, claims in self._ready.items()})
        limit = self._per_share or self._concurrency
        is_apart = self._apart is not None and not any(each.is_overdue for each in self._apart.executions)
        loads, ahead = self._running + ready, self._ahead.earned(ready)
        return Demand(self._free, loads, ahead, dict(self._throttled), limit, not is_apart)

    def add(self, claims: list[Claim]) -> None:
        """Take claims, and start as many as there is room for. If the worker is stopping, give them back."""
        if self.claimer is None:
            return abandon(claims)
        for claim in claims:
            if claim.runs_apart:
                self._apart = claim
                self._start(claim)
            else:
                self._ready.setdefault(claim.share, deque()).append(claim)
        self._ahead.note_claimed(sum(not claim.runs_apart for claim in claims))
        self._start_ready()

    def has_room(self, share: str, coming: int = 0) -> bool:
        """Say whether quick jobs are flowing, so that a new one of a share would hardly wait after `coming` others."""
        if time.monotonic() - self._ahead.quick_at > _QUICK or self._ahead.count + coming >= _MOST_OFFERED:
            return False
        return share in self._running or may_be_extra(self._free - coming, is_group_quiet=False)

    def offer(self, claim: Claim) -> None:
        """Take a claim that `demand` did not ask for, or give it back."""
        if self.claimer and self._free > 0 and not self._ready:
            self._start(claim)
        elif self.has_room(claim.share):
            self.add([claim])
        else:
            abandon([claim])

    def _start(self, claim: Claim) -> None:
        self._free -= 1
        self._running[claim.share] += 1
        task = self._runner.loop.create_task(self._run(claim))
        self.tasks[task] = claim
        # A task that is cancelled before it starts runs no `finally`, so this is a callback.
        task.add_done_callback(self._on_finished)

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run something that takes no slot, but that stopping must wait for."""
        task = self._runner.loop.create_task(coroutine)
        self.tasks[task] = None
        task.add_done_callback(self._on_finished)

    def give_back(self) -> None:
        """Release the claims that have not started."""
        for claims in self._ready.values():
            abandon(claims)
        self._ready.clear()
        self._ahead.count = 0

    def _start_ready(self) -> None:
        for share in list(self._ready):
            if self._free > 0 or share not in self._running:
                self._start_share(share)

    def _start_share(self, share: str) -> None:
        claims, limit = self._ready[share], self._throttled.get(share) or self._per_share or self._concurrency
        # A share that has nothing running was given its claim by `share_out`, which has found it a slot.
        while claims and self._running[share] < limit and (self._free > 0 or share not in self._running):
            self._ahead.count -= 1
            self._start(claims.popleft())
        if not claims:
            del self._ready[share]

    async def _run(self, claim: Claim) -> bool:
        """Run a claim, and return whether the next job in its line has taken its place."""
        # The next job that runs apart may kill the process, so this one's outcome must be on record by then.
        wait, claimer, last = claim.runs_apart, self.claimer, claim.executions[-1]
        # The commit that ends a job in a line may as well lease the next. Many lines are quicker claimed together.
        if wait or not (claimer and self._free > 0 and len(self.tasks) <= _FEW and last.hand_on(claimer.admit)):
            await self._attempt(claim, wait)
            self._release_slot(claim, asyncio.current_task())  # The task's callback comes a turn of the loop later.
            return False
        heirs: list[Lease] = []
        try:
            await self._attempt(claim, wait=True)
        except BaseException:
            last.successor(claimer.give_back)
            raise
        last.successor(heirs.append if self.claimer else claimer.give_back)
        if heirs:
            following = self._runner.start(claimer.follow, heirs, last.recorded_at)
            try:
                self.add([await self._runner.wait(following)])
            except asyncio.CancelledError:
                following.add_done_callback(lambda: None if following.exception else abandon([following.result()]))
                raise
            except StoreUnavailable:
                claimer.give_back(heirs[0])
        return bool(heirs)

    async def _attempt(self, claim: Claim, wait: bool) -> None:
        started, share = time.monotonic(), claim.share
        outcomes = await run_all(claim.executions, self._runner, wait=wait)
        elapsed = time.monotonic() - started
        for outcome in outcomes:
            self.attempts += outcome.ending is not Ending.RELEASED
        if elapsed < _QUICK and not wait:
            self._ahead.quick[share] += 1
            self._ahead.quick_at = started
        if elapsed > _SLOW_FAILURE and self._per_share and any(outcome.ending in FAILURES for outcome in outcomes):
            self._throttled[share] = 1
        elif self._throttled:
            self._throttled.pop(share, None)

    def _on_finished(self, task: asyncio.Task[Any]) -> None:
        claim, has_heir = self.tasks[task], False
        if task.cancelled():
            abandon([claim] if claim else [])
        elif error := task.exception():
            logger.error("a job's task failed", exc_info=error)
        else:
            has_heir = task.result()
        if claim:
            self._release_slot(claim, task)
        del self.tasks[task]
        if (self.wants_more and not has_heir) or not self.tasks:
            self._on_room()

    def _release_slot(self, claim: Claim, task: Any) -> None:
        self.tasks[task], share = None, claim.share
        if claim is self._apart:
            self._apart, self._ahead.has_gone_quiet = None, True
        if task in self._overdue:
            self._overdue.remove(task)
        else:
            self._free += 1
        self._running[share] -= 1
        if not self._running[share]:
            del self._running[share]
        if self._ahead.count % _JOBS_PER_PAUSE == _JOBS_PER_PAUSE - 1:
            give_way()
        if share in self._ready:
            self._start_share(share)
        elif share not in self._running:
            self._ahead.has_gone_quiet = True
        if self._free > 0 and self._ready:
            self._start_ready()


class _Ahead:
    """Decides how far each share may claim ahead of its slots."""

    def __init__(self) -> None:
        self.count = 0  # How many claims are waiting for a slot.
        self.quick: Counter[str] = Counter()  # How many quick jobs each share has run since the last claim.
        self.has_gone_quiet = False  # Whether a share has run out of jobs since then.
        self.quick_at = float("-inf")  # When the last quick job began.
        self._low_water = 0
        self._earned_at = self._claimed_at = time.monotonic()

    @property
    def is_low(self) -> bool:
        return bool(self.quick) and self.count <= self._low_water

    @property
    def is_stale(self) -> bool:
        return self.count > 0 and time.monotonic() - self._claimed_at > _LONGEST_HOARD

    def note_claimed(self, count: int) -> None:
        if count and not self.count:
            self._claimed_at = time.monotonic()
        self.count += count
        self._low_water = count // 2 or self._low_water

    def earned(self, ready: Counter[str]) -> dict[str, int]:
        now, total = time.monotonic(), self.quick.total()
        most = min(2 * total, _MOST_AHEAD, int(total / max(now - self._earned_at, 1e-3) * _SECONDS_AHEAD))
        earned = {share: max(most * quick // total - ready[share], 0) for share, quick in self.quick.items()}
        if ready and all(share in self.quick for share in ready):  # They are moving.
            self._claimed_at = now
        self.quick, self._earned_at, self.has_gone_quiet = Counter(), now, False
        return earned
