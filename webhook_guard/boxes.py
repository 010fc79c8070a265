"""`Box`: an inbox or an outbox, as the command and the dashboard work on it."""

import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Self

from webhook_guard.concurrency import shared_loop
from webhook_guard.errors import ConfigError, NotFound
from webhook_guard.joblog.entries import DELIVERIES, EVENTS, KINDS, Entry, Kind
from webhook_guard.joblog.health import Health, HealthCheck
from webhook_guard.joblog.log import JobLog
from webhook_guard.joblog.problems import Problem
from webhook_guard.joblog.retention import Retention
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.wakeups import Announcer
from webhook_guard.receiving.endpoints import Endpoint
from webhook_guard.receiving.inbox import Inbox
from webhook_guard.receiving.receiver import Receiver
from webhook_guard.sending.directory import Directory
from webhook_guard.sending.outbox import Outbox
from webhook_guard.sending.subscriptions import Subscription
from webhook_guard.service import Runtime
from webhook_guard.stores import Store
from webhook_guard.vault import Vault


class Box:
    """A log of jobs, with the `runtime` of its app. A store that is opened alone has none."""

    def __init__(self, kind: Kind, log: JobLog, runtime: Runtime | None) -> None:
        self.kind, self.log, self.runtime = kind, log, runtime
        self.directory = Directory(log._get_engine, log.retention.bodies)
        self.bulk_lock = threading.Lock()  # The second press of a double click waits, and then finds the work done.

    @classmethod
    def of(cls, runtime: Runtime) -> Self:
        """Return the box of a guard or a sender."""
        return cls(KINDS[runtime.kind], runtime.log, runtime)

    @classmethod
    def in_store(cls, kind: Kind, store: Store) -> Self:
        """Return a box of a store that has no app. It runs no job, so its engine's lease is never used."""
        vault = None
        with suppress(ConfigError):  # The environment may have a key, to read what is encrypted.
            vault = Vault(None)
        engine = Engine(store, kind.name, 30, time.time, [Announcer(store, kind.name).announce], vault=vault)
        return cls(kind, (Inbox if kind is EVENTS else Outbox)(lambda: engine, Retention()), None)

    @property
    def engine(self) -> Engine:
        """This process's engine."""
        return self.log._get_engine()

    @property
    def endpoints(self) -> Mapping[str, Endpoint] | None:
        """The app's endpoints by name, or None if there is no guard."""
        return self.runtime.endpoints if isinstance(self.runtime, Receiver) else None

    def health(self) -> Health:
        """Check the store and the backlog, but not this process's worker."""
        return HealthCheck(self.engine, self.log).run([])

    def problems(self) -> list[Problem]:
        """Return every problem, in no order."""
        return self.runtime.problems() if self.runtime else HealthCheck(self.engine, self.log).problems()

    def start_worker(self) -> None:
        """Start this process's worker if it should have one. A sender's does not start until something is sent."""
        if self.runtime and self.runtime.needs_starting:
            self.runtime.start(shared_loop())

    def find_queue(self, name: str) -> Endpoint | Subscription | None:
        """Return the endpoint or the subscription with this name, if there still is one."""
        if self.kind is DELIVERIES:
            with suppress(NotFound):
                row, stored = self.directory.get(name)
                return stored.shown(row)
        return (self.endpoints or {}).get(name)

    def queues(self, entries: Iterable[Entry]) -> dict[str, Endpoint | Subscription | None]:
        """Return the queue of each entry by its name, or None for one that is gone."""
        return {name: self.find_queue(name) for name in {entry.endpoint for entry in entries}}
