"""What goes wrong in production, on request."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from webhook_guard.concurrency import Promise
from webhook_guard.errors import Interrupted
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.leases import Finished
from webhook_guard.stores.edits import Edit


class CrashableEngine(Engine):
    """An engine whose process can seem to die. `crashes` counts how often it has."""

    crashes = 0
    _is_doomed = False

    @contextmanager
    def crashing(self) -> Iterator[None]:
        """Die after each step is recorded, and once for each job when it has run to its end but that is not written."""
        # Each holds a row's key and a job's name.
        self._cut_off: set[tuple[str, str]] = set()  # Those whose attempt has just been interrupted after a step.
        self._spared: set[tuple[str, str]] = set()  # Those that have lost an outcome, and may record the next.
        self._is_doomed = True
        try:
            yield
        finally:
            self._is_doomed = False

    def after_step(self, key: str, job: str) -> None:
        if self._is_doomed:
            self._cut_off.add((key, job))
            raise Interrupted("the test kit crashed after a step")

    def finish(self, finish: Edit[Any], job: str) -> Promise[list[Any]]:
        if not self._is_doomed:
            return super().finish(finish, job)
        if (which := (finish.key, job)) in self._cut_off:
            self._cut_off.remove(which)
        elif which in self._spared:
            return super().finish(finish, job)
        else:
            self._spared.add(which)
        self.crashes += 1
        lost: Promise[list[Any]] = Promise()
        lost.set_result([Finished(True)])
        return lost
