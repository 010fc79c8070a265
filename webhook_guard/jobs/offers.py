"""Handing a new job straight to the worker of the same process, which saves it a claim and a read of the body."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from contextvars import copy_context

from webhook_guard.jobs.claims import Claim, Claimer, abandon
from webhook_guard.jobs.leases import Lease
from webhook_guard.jobs.records import Record
from webhook_guard.jobs.slots import Slots
from webhook_guard.stores import Body

# A new job may not pass one that has waited in the store for this long.
_MOST_LAG = 0.1


class Offers:
    """Takes jobs, from any thread, for the worker on the running loop.

    Whoever records a job asks `wants`, leases the job in the commit that stores it, and then calls `take`.
    """

    def __init__(self, slots: Slots, claimer: Claimer) -> None:
        self._slots, self._claimer = slots, claimer
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()  # A job must not see the context of its request.
        self._claims: deque[Claim] = deque()
        self._is_called = self._is_closed = False

    def wants(self, record: Record, now: float) -> bool:
        """Say whether all of a new record's jobs could start at once, or nearly, without passing a backlog."""
        if self._claimer.waiting_since < now - _MOST_LAG or not self._slots.has_room(record.share, len(self._claims)):
            return False
        return all(
            not job.rules and job.is_runnable(now) and self._claimer.admit(record, job, now) for job in record.jobs
        )

    def take(self, leases: Sequence[Lease], body: Body, asked_at: float) -> None:
        """Have a record's jobs run, or given back if there is no room for them after all."""
        self._claims.append(self._claimer.follow(leases, asked_at, body))
        if not (self._is_called or self._is_closed):
            self._is_called = True
            try:
                self._loop.call_soon_threadsafe(self._start, context=self._context)
            except RuntimeError:  # The loop has closed.
                self._is_closed = True
        if self._is_closed:
            self.close()

    def close(self) -> None:
        """Give back what has been offered, and whatever is offered from now on."""
        self._is_closed = True
        with suppress(IndexError):
            while True:
                abandon([self._claims.popleft()])

    def _start(self) -> None:
        self._is_called = False
        with suppress(IndexError):
            while True:
                self._slots.offer(self._claims.popleft())
