"""Celery: an existing fleet does the worker's part.

A message only says "look in the store". Jobs, leases and the retry schedule stay there, so a message that is lost or
repeated can neither lose nor double a job, and nothing of an event crosses the broker.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from webhook_guard.concurrency import BLOCKING, PerProcess, ThreadPool, drive, start_thread
from webhook_guard.errors import Duration, StoreUnavailable, require_extra, seconds
from webhook_guard.log import logger
from webhook_guard.service import Runtime, Service, runtime_of

# One task starts jobs for this long, and then makes way for the app's other tasks.
_TURN = 10.0
# The app's time limits are meant for one task's work, and would kill handlers in the middle. Ours have their own. These
# go in each message, where they outrank the app's settings and annotations.
_NO_LIMITS = {"time_limit": 30 * 86_400, "soft_time_limit": 30 * 86_400, "expires": None}


def run_on_celery(
    service: Service, celery_app: Any, *, name: str | None = None, queue: str | None = None, sweep: Duration = 5
) -> Any:
    """Run a guard's or a sender's jobs in Celery's workers, and no longer in the web process. Return the task.

    Call it in a module that both import.

    name: the task's, to tell two guards apart in one Celery app.
    queue: the Celery queue to use.
    sweep: how often each Celery worker looks for jobs that are due. No beat is needed.
    """
    require_extra("celery", "celery", "run_on_celery")
    from celery import signals

    runtime, interval = runtime_of(service), seconds(sweep, "sweep")
    runtime.engine()  # This raises if there is no store.

    def run_due_jobs() -> None:
        try:
            with nudge.muted():
                drive(BLOCKING.on_loop(runtime.work_until_idle(_TURN)))
            _nudge_when_due(runtime, nudge, interval)
        except StoreUnavailable as error:
            logger.error("the jobs will wait for the next sweep: %s", error)

    task_name = name or f"webhook_guard.{runtime.kind}"
    task = celery_app.task(run_due_jobs, name=task_name, ignore_result=True, shared=False, lazy=False)
    nudge, stopping = _Nudge(task, queue), threading.Event()

    def keep_sweeping() -> None:
        while True:
            try:
                runtime.look_soon()
                runtime.start_catch_ups(is_worker=True)
                if (wait := runtime.time_to_work()) is not None and wait <= 0:
                    nudge.send()
            except Exception as error:
                logger.error("could not look for due jobs: %s", error)
            if stopping.wait(interval):
                return

    def on_ready(sender: Any, **_: Any) -> None:
        if sender.app is celery_app:
            stopping.clear()
            start_thread(keep_sweeping, "sweep")

    signals.worker_ready.connect(on_ready, weak=False)
    signals.worker_shutdown.connect(lambda **_: stopping.set(), weak=False)
    runtime.has_worker = False
    runtime.listeners.append(nudge)
    return task


def _nudge_when_due(runtime: Runtime, nudge: "_Nudge", interval: float) -> None:
    """Send a delayed message for work that falls due before the next sweep, as under a rate or a debounce."""
    wait = runtime.time_to_work()
    if wait is not None and wait < interval:
        nudge.send(max(wait, 0.01))


class _NudgeState:
    def __init__(self) -> None:
        self.queued = threading.Lock()
        self.running: list[None] = []  # One item for each task that this process is running.
        self.booked_for = 0.0  # When the last delayed message falls due.


class _Nudge:
    """Publishes off the request's path, and once for a burst of events."""

    def __init__(self, task: Any, queue: str | None) -> None:
        self._task = task
        self._routing = {"queue": queue} if queue else {}
        self._publisher = ThreadPool(1, "celery")
        self._state = PerProcess(_NudgeState)

    def __call__(self) -> None:
        if not self._state().running:
            self.send()

    @contextmanager
    def muted(self) -> Iterator[None]:
        """Publish nothing for new work meanwhile, since a task that is running hears of it by itself."""
        running = self._state().running
        running.append(None)
        try:
            yield
        finally:
            running.pop()

    def send(self, delay: float = 0.0) -> None:
        state, now = self._state(), time.monotonic()
        if delay:
            if not now < state.booked_for <= now + delay + 0.01:
                state.booked_for = now + delay
                self._publisher.submit(self._publish, {"countdown": delay})
        elif state.queued.acquire(blocking=False):
            self._publisher.submit(self._publish, {})

    def _publish(self, when: dict[str, float]) -> None:
        if not when:
            self._state().queued.release()
        try:
            self._task.apply_async(retry=False, **_NO_LIMITS, **when, **self._routing)
        except Exception as error:  # Its text may quote the broker's URL.
            logger.warning("the broker was not told of a job (%s); a sweep will find it", type(error).__name__)
