"""What a guard and a sender share: a store, in each process an engine and a worker, and the methods that run them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from contextvars import Context, ContextVar
from functools import partial
from inspect import isasyncgenfunction
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast
from weakref import ref

from webhook_guard.concurrency import BLOCKING, LoopRunner, PerProcess, Promise, ThreadPool, drive, shared_loop
from webhook_guard.errors import ConfigError, Duration, StoreUnavailable, positive, seconds
from webhook_guard.hooks import Function, Hooks, Surroundings
from webhook_guard.joblog.alerts import LOOK_EVERY, Alerts
from webhook_guard.joblog.health import Health, HealthCheck
from webhook_guard.joblog.log import JobLog, Progress, total
from webhook_guard.joblog.problems import Problem, listed
from webhook_guard.joblog.reencryption import reencrypt
from webhook_guard.joblog.retention import Retention
from webhook_guard.jobs.claims import is_workable, lanes_of
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.executor import Executor
from webhook_guard.jobs.lanes import read_lane
from webhook_guard.jobs.retry import RetryPolicy, check_policy
from webhook_guard.jobs.wakeups import Announcer
from webhook_guard.jobs.worker import GRACE, POLL, Supervisor, Worker
from webhook_guard.log import logger
from webhook_guard.stores import Store
from webhook_guard.stores.commits import DEADLINE
from webhook_guard.upgrade import migration
from webhook_guard.vault import Vault

if TYPE_CHECKING:
    from webhook_guard.receiving.routes import Routes

Setup: TypeAlias = Callable[[], AbstractAsyncContextManager[Mapping[str, Any] | None]]

_is_visiting = ContextVar("is_visiting", default=False)
_PRUNE_EVERY = 300.0
_PRUNING = ThreadPool(1, "prune")
_looks: set[asyncio.Task[Any] | None] = set()  # An event loop holds its tasks only weakly.


class Runtime(Executor):
    """The machinery of a guard or a sender, which runs its jobs from `store`. `WebhookGuard` has the settings."""

    engine_type = Engine
    log: JobLog
    routes: "Routes"  # The paths that it answers.
    earlier_formats: Mapping[int, float]  # Once the store is open: when the last event of each arrived.

    def __init__(
        self,
        store: Store | None,
        *,
        retry: RetryPolicy,
        worker: bool,
        concurrency: int,
        lease: Duration,
        retention: Retention | Duration | None,
        clock: Callable[[], float],
        vault: Vault | None,
        encrypts: bool,
    ) -> None:
        if not callable(clock):
            raise ConfigError(f"clock must be a function that returns Unix time, not {clock!r}")
        self.store = store
        self._encryption = vault, encrypts
        self.retry = check_policy(retry)
        self.retention = Retention.of(retention)
        self.clock = clock
        self.lease_seconds = seconds(lease, "lease")
        self.has_worker = bool(worker) and store is not None
        self.concurrency = positive(concurrency, "concurrency")
        self.surroundings = Surroundings()
        self.listeners: list[Callable[[], None]] = []  # Told, in any thread, when there is new work.
        self.setup: Setup = nullcontext
        self.lifespan: Setup | None = None  # Enters that of the ASGI app, if there is one.
        self.app_loop: asyncio.AbstractEventLoop | None = None  # Where the lifespan or `setup` is running, if one is.
        self._visit: Promise[None] | None = None  # The drain that has entered them, if one has.
        self.engine = PerProcess(self._new_engine)
        self.supervisor = PerProcess(lambda: Supervisor(lambda: Worker(self.engine(), self)))
        self.announcer = PerProcess(lambda: Announcer(store, self.kind))
        self.problem_hooks = Hooks(self.surroundings, "on_problem", "problem")
        self.health_check = PerProcess(lambda: HealthCheck(self.engine(), self.log))
        self._alerts = PerProcess(lambda: Alerts(self.engine(), self.problem_hooks))
        self._looked_at = float("-inf")
        self._pruned_at = float("-inf")
        self._pruning: Promise[None] | None = None

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        """Start this process's worker on `loop`, unless it is running or there is no store."""
        if self.store:
            self.supervisor().start(loop)

    @property
    def needs_starting(self) -> bool:
        """Whether this process should have a worker, and has none."""
        return self.has_worker and not self.supervisor().is_alive

    async def drain(self, deadline: float | None = None) -> int:
        """Run the jobs that are due now, but start none after `deadline`. Return how many attempts that took."""
        engine, runner = self.engine(), LoopRunner.current()
        try:
            await engine.open(runner)
            attempts = await self._run_due(engine, deadline)
            catch_ups = [] if engine.is_past(deadline) else self.start_catch_ups(is_worker=False)
            if sum([await runner.wait(run) for run in catch_ups]):
                attempts += await self._run_due(engine, deadline)
        except StoreUnavailable:
            await self.look(is_forced=True)
            raise
        if pruning := self._prune_if_due():
            await runner.wait(pruning)
        await self.look(is_forced=True)
        return attempts

    async def _run_due(self, engine: Engine, deadline: float | None) -> int:
        engine.drains.append(cutoff := engine.now())
        try:
            worker = Worker(engine, self, until_idle=True, cutoff=cutoff, deadline=deadline)
            return await asyncio.get_running_loop().create_task(worker.run(), context=Context())
        finally:
            engine.drains.remove(cutoff)

    def start_catch_ups(self, is_worker: bool) -> list[Promise[int]]:
        """Start the catch-ups that may be due, each of which promises how many events were missing."""
        return []

    async def work_until_idle(self, at_most: float) -> None:
        """Run jobs until none is due, and start no more after `at_most` seconds."""
        worker = Worker(self.engine(), self, until_idle=True, deadline=self.clock() + at_most)
        await asyncio.get_running_loop().create_task(worker.run(), context=Context())

    def time_to_work(self) -> float | None:
        """Return how long it is until a worker here has something to do, or None if nothing waits. This blocks."""
        engine = self.engine().opened()
        while self.maintain(engine, False):
            pass
        now, earliest = engine.now(), None
        for name, due in lanes_of(engine.store, engine.kind, executor=self):
            lane = read_lane(name)
            if is_workable(self, name) and not (lane and self.avoids(lane.share)):
                earliest = min(due, earliest or due)
                if earliest <= now:
                    break
        return None if earliest is None else earliest - now

    @asynccontextmanager
    async def standalone(self) -> AsyncIterator[None]:
        """Open the store, and enter the user's `worker_setup`, for a worker that is outside any web process."""
        await self.engine().open(LoopRunner.current())
        surroundings = self.surroundings
        with self.in_app():
            async with self.setup() as state:
                surroundings.state = {**surroundings.state, **(state or {})}
                yield

    @contextmanager
    def in_app(self) -> Iterator[None]:
        """Note that what jobs need is alive on the running loop, until the block ends."""
        outer, self.app_loop = self.app_loop, asyncio.get_running_loop()
        try:
            yield
        finally:
            self.app_loop = outer

    async def drain_in_app(self, deadline: float | None = None) -> int:
        """Drain where the app's clients live. If the app is not running, enter its lifespan and `worker_setup`."""
        runner = LoopRunner.current()
        while (visit := self._visit) and not _is_visiting.get():  # Its end would close the clients under our jobs.
            await runner.wait(visit)
        if self.app_loop is runner.loop:
            return await self.drain(deadline)
        if self.app_loop and self.app_loop.is_running():
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.drain(deadline), self.app_loop))
        self._visit, token = Promise(), _is_visiting.set(True)
        surroundings, before = self.surroundings, self.surroundings.state
        try:
            async with (self.lifespan or nullcontext)() as state:
                surroundings.state = {**before, **(state or {})}
                async with self.standalone():
                    return await self.drain(deadline)
        finally:
            surroundings.state = before
            _is_visiting.reset(token)
            visit, self._visit = self._visit, None
            visit.set_result(None)

    def health(self) -> Health:
        """Check the store, the worker and the backlog."""
        if self.store is None:
            return Health(True)
        if self._has_worker_stopped and not self.supervisor().is_asked_to_stop:
            self.look_soon()
        return self.health_check().run(["the worker has stopped"] * self._has_worker_stopped + self.faults())

    # Problems.

    def problems(self) -> list[Problem]:
        """Return every problem, in no order. This blocks."""
        return self._alerts().began(self.health_check().problems(self._has_worker_stopped)) if self.store else []

    def tend(self) -> Coroutine[Any, Any, None] | None:
        if self.engine().is_open:  # Also after an error, since the store may only be full.
            self._prune_if_due()
            if self.supervisor().is_alive:  # Celery's tasks are too short for it.
                self.start_catch_ups(is_worker=True)
        if abs(self.clock() - self._looked_at) < LOOK_EVERY:
            return None
        self._looked_at = self.clock()
        return self.look()

    def look_soon(self) -> None:
        """Have problems looked for, unless that was done in the last minute. It is for a process with no worker."""
        if abs(self.clock() - self._looked_at) >= LOOK_EVERY:
            self._looked_at = self.clock()
            loop = self.app_loop if self.app_loop and self.app_loop.is_running() else shared_loop()
            loop.call_soon_threadsafe(lambda: _looks.add(loop.create_task(self.look())), context=Context())

    async def look(self, is_forced: bool = False) -> None:
        """Tell of the problems that have begun or ended. Unless it `is_forced`, one process does that for all."""
        runner, check, alerts = LoopRunner.current(), self.health_check(), self._alerts()
        try:
            # A store that is only slow for a moment should wake nobody.
            health = await runner.block(check.run, [], DEADLINE)
            await alerts.tell_local(check.own_problems(health, self._has_worker_stopped), runner)
            if health.store and (is_forced or await runner.block(alerts.take_turn, self.viewpoint())):
                await alerts.tell(partial(check.stored_problems, health), self.judges, runner)
        except Exception as error:
            logger.warning(
                "problems will be looked for again: %s", error, exc_info=not isinstance(error, StoreUnavailable)
            )
        finally:
            _looks.discard(asyncio.current_task())
        if alerts.has_local_problem and not self.supervisor().is_alive:
            shared_loop().call_soon_threadsafe(shared_loop().call_later, LOOK_EVERY + 1, _look_again, ref(self))

    def viewpoint(self) -> str:
        """Return text that is equal for processes that judge the same problems."""
        return ""

    def judges(self, endpoint: str) -> bool:
        """Say whether this process is to tell of an endpoint's problems."""
        return True

    @property
    def _has_worker_stopped(self) -> bool:
        return self.has_worker and self.supervisor().was_started and not self.supervisor().is_alive

    # The rest.

    def _new_engine(self) -> Engine:
        if self.store is None:
            raise ConfigError("this needs a store, and store=None was given")
        self._pruning = None  # A parent's thread does not come through a fork.
        settings = (self.store, self.kind, self.lease_seconds, self.clock)
        return self.engine_type(*settings, [self._tell], self._open, *self._encryption)

    def _open(self, engine: Engine) -> None:
        self.earlier_formats = migration.migrate(engine.store.inner)
        engine.store.enrol()
        self.on_open(engine)

    def _tell(self) -> None:
        for listener in self.listeners:
            listener()
        if not self.listeners:  # If a worker here has heard, the others need only be kept from dozing off.
            self.announcer().announce(unless_within=POLL if len(self.engine().listeners) > 1 else 0)

    def _prune_if_due(self) -> Promise[None] | None:
        if abs(self.clock() - self._pruned_at) < _PRUNE_EVERY or (self._pruning and not self._pruning.done):
            return None
        self._pruned_at, self._pruning = self.clock(), _PRUNING.submit(self._prune_now)
        return self._pruning

    def _prune_now(self) -> None:
        try:
            self.log.prune()
        except Exception as error:
            logger.warning("pruning will be tried again later: %s", error)


def _look_again(weak: "ref[Runtime]") -> None:
    if runtime := weak():
        runtime.look_soon()


SetupHook = TypeVar("SetupHook", bound=Callable[[], AbstractAsyncContextManager[Any] | AsyncIterator[Any]])


class Service:
    """Something whose jobs a worker runs."""

    _runtime: Runtime

    def start(self) -> None:
        """Start this process's worker, on the running event loop if there is one. Middleware does this by itself."""
        self._runtime.start(asyncio._get_running_loop() or shared_loop())

    def stop(self, grace: Duration | None = GRACE) -> None:
        """Stop this process's worker. Jobs still running after `grace` are interrupted, and run again later."""
        if self._runtime.store:
            self._runtime.supervisor().stop(_checked(grace))

    async def astop(self, grace: Duration | None = GRACE) -> None:
        """Do as `stop`, from async code."""
        if self._runtime.store:
            await self._runtime.supervisor().astop(_checked(grace))

    def close(self) -> None:
        """Stop the worker and drop the store's connections. Using the object again reopens them."""
        self.stop()
        if self._runtime.store:
            self._runtime.announcer().finish()
            self._runtime.store.close()

    def drain(self, timeout: Duration | None = None) -> int:
        """Run the jobs that are due now, and return how many attempts that took.

        No job starts after `timeout`, and those that are running then are waited for. If the ASGI app is not running,
        its lifespan and `worker_setup` are entered meanwhile.
        """
        runtime, deadline = self._runtime, self._deadline(timeout)
        blocks_app = runtime.app_loop is not None and runtime.app_loop is asyncio._get_running_loop()
        return drive(BLOCKING.on_loop(runtime.drain(deadline) if blocks_app else runtime.drain_in_app(deadline)))

    async def adrain(self, timeout: Duration | None = None) -> int:
        """Do as `drain`, from async code."""
        return await self._runtime.drain_in_app(self._deadline(timeout))

    def health(self) -> Health:
        """Check the store, the worker and the backlog. This blocks for less than a second, and never raises."""
        return self._runtime.health()

    def problems(self) -> list[Problem]:
        """Return what is wrong now, worst first. Past 100 of a kind, one more counts the rest. This blocks."""
        return listed(self._runtime.problems())

    def on_problem(self, hook: Function) -> Function:
        """Call `hook(problem)` when a problem begins, and again, with its `ended_at`, when it ends.

        One process calls it for all. If that crashes, or the hook raises, it is called again.
        """
        return self._runtime.problem_hooks.add(hook)

    def reencrypt(self, *, progress: Progress = None) -> int:
        """Put all that is stored under the first encryption key, and return how many entries that changed.

        Call it once every process has that key first. From then on the other keys can go, and a process with no key is
        refused. Events may arrive meanwhile. It blocks, and if it is cut off, call it again.
        """
        return total(reencrypt(self._runtime.engine().opened()), progress)

    def worker_setup(self, setup: SetupHook) -> SetupHook:
        """Decorate an async generator that wraps a standalone worker's life. What it yields is `event.state`."""
        self._runtime.setup = asynccontextmanager(setup) if isasyncgenfunction(setup) else cast(Any, setup)
        return setup

    def _deadline(self, timeout: Duration | None) -> float | None:
        return None if timeout is None else self._runtime.clock() + seconds(timeout, "timeout", allow_zero=True)


def runtime_of(service: Service) -> Runtime:
    """Return a guard's or a sender's machinery. This is for the library's own command, middleware and integrations."""
    if not isinstance(service, Service):
        raise ConfigError(
            f"expected a WebhookGuard or a Sender, not {type(service).__name__}; middleware takes the app first"
        )
    return service._runtime


def _checked(grace: Duration | None) -> float | None:
    return None if grace is None else seconds(grace, "grace", allow_zero=True)
