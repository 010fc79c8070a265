"""Celery: an existing fleet does the worker's part.

A message only says "look in the store". Jobs, leases and the retry schedule stay there, so a message that is lost or
repeated can neither lose nor double a job, and nothing of an event crosses the broker.
"""

import threading
from typing import Any

from webhook_guard.concurrency import BLOCKING, PerProcess, ThreadPool, drive, start_thread
from webhook_guard.errors import Duration, StoreUnavailable, require_extra, seconds
from webhook_guard.jobs.service import Service
from webhook_guard.log import logger

_NUDGE_EXPIRES = 60


def run_on_celery(
    service: Service, celery_app: Any, *, name: str | None = None, queue: str | None = None, sweep: Duration = 5
) -> Any:
    """Run a guard's or a sender's jobs in Celery's workers, and no longer in the web process. Returns the task.

    Call it in a module that both import. Each worker looks for due jobs every `sweep` seconds; no beat is needed.
    name: the task's, to tell two guards apart in one Celery app.
    """
    require_extra("celery", "celery", "run_on_celery")
    from celery import signals

    engine, interval = service.engine, seconds(sweep, "sweep")

    def run_due_jobs() -> None:
        try:
            service.drain()
        except StoreUnavailable as error:
            logger.error("the jobs will wait for the next sweep: %s", error)

    task_name = name or f"webhook_guard.{engine.work.box}"
    task = celery_app.task(run_due_jobs, name=task_name, ignore_result=True, shared=False, lazy=False)
    nudge, stopping = _Nudge(task, queue), threading.Event()

    def keep_sweeping() -> None:
        while True:
            try:
                drive(engine.open(BLOCKING))
                waiting = engine.store.waiting(engine.work.box)
                if any(due <= engine.now() and engine.work.accepts(name) for name, due in waiting.items()):
                    nudge()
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
    service.has_worker = False
    engine.listeners.append(nudge)
    return task


class _Nudge:
    """Publishes off the request's path, and once for a burst of events."""

    def __init__(self, task: Any, queue: str | None) -> None:
        self._task = task
        self._routing = {"queue": queue} if queue else {}
        self._publisher = ThreadPool(1, "celery")
        self._queued = PerProcess(threading.Lock)

    def __call__(self) -> None:
        if self._queued().acquire(blocking=False):
            self._publisher.submit(self._publish)

    def _publish(self) -> None:
        self._queued().release()
        try:
            self._task.apply_async(expires=_NUDGE_EXPIRES, retry=False, **self._routing)
        except Exception as error:  # Its text may quote the broker's URL.
            logger.warning("the broker was not told of a job (%s); a sweep will find it", type(error).__name__)
