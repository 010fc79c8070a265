"""Releases of one app that run side by side on one store and one clock, and a witness to all that they do."""

import asyncio
import hmac
import json
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from werkzeug.exceptions import NotFound
from werkzeug.test import Client

from tests.jobs.rig import SECRET
from webhook_guard import Limit, Retention, RetryLater, RetryPolicy, WebhookGuard, WSGIMiddleware, providers
from webhook_guard.concurrency import BLOCKING, drive
from webhook_guard.jobs.claims import Claimer, Outlook
from webhook_guard.jobs.executions import run_all
from webhook_guard.jobs.shares import Demand
from webhook_guard.service import runtime_of
from webhook_guard.testing.faults import CrashableEngine

RETRY, LEASE, LIVE, DAY = 10, 30, 120, 86_400
TASK = "followup"
KEYS = {"key": "key", "other": lambda event: event.payload["other"]}


class Vendor(providers.HMAC):
    batch = ""


@dataclass(frozen=True)
class Handler:
    """`rule` is "serial" or "latest", and `field` names its key. One with no `pattern` is the task."""

    name: str
    pattern: str | None = "*"
    rule: str | None = None
    field: str = "key"
    is_limited: bool = False
    is_inline: bool = False
    steps: str = ""  # The names of its steps, in order.
    defers: int | None = None  # After how long the task is to run.


@dataclass(frozen=True)
class Code:
    """What a release is made of. `limit` has the numbers of the one limit that its limited handlers share."""

    handlers: tuple[Handler, ...]
    limit: tuple[int | None, int | None, int]

    def handler(self, name):
        return next((each for each in self.handlers if each.name == name), None)

    def wanting(self, type):
        return {each.name for each in self.handlers if each.pattern and fnmatchcase(type, each.pattern)}


@dataclass(eq=False)
class Presence:
    code: Code
    seen_at: float


@dataclass
class Sent:
    """An event, and what was so when it was first taken."""

    payload: dict
    shop: str
    script: list
    number: int
    newest: Presence | None = None
    allowed: set = field(default_factory=set)  # The handlers that it may have.
    owed: set = field(default_factory=set)  # Those that it must.
    moved: set = field(default_factory=set)  # Those whose jobs have rightly gone to the back of their lines.
    backfilled: set = field(default_factory=set)
    task_at: float | None = None  # When its task may run, once a handler that deferred it has succeeded.


@dataclass(frozen=True)
class Run:
    handler: str
    id: str
    at: float


class Replica:
    def __init__(self, world, code):
        self.world, self.code = world, code
        retry, retention = RetryPolicy([RETRY], jitter=0), Retention(7 * DAY, 10_000 * DAY)
        self.guard = WebhookGuard(
            world.store_url, worker=False, clock=world.clock, lease=LEASE, retry=retry, retention=retention
        )
        self.runtime = runtime_of(self.guard)
        self.runtime.engine_type = CrashableEngine
        self.runtime.engine()
        endpoint = self.guard.endpoint("/hook/{shop}", Vendor(SECRET, event_id="id"))
        for each in code.handlers:
            settings = {each.rule: KEYS[each.field]} if each.rule else {}
            settings |= {"version": "v"} if each.rule == "latest" else {}
            settings |= {"limit": Limit(*code.limit, name="api")} if each.is_limited else {}
            if each.pattern:
                endpoint.on(each.pattern, name=each.name, background=not each.is_inline, **settings)(self._handle(each))
            else:
                self._task = endpoint.task(name=each.name, **settings)(self._handle(each))
        self._client = Client(WSGIMiddleware(NotFound(), self.guard))

    def _handle(self, handler):
        async def handle(event):
            await asyncio.sleep(0)
            run = self.world.start(handler.name, event)
            for name in handler.steps:
                result = await event.astep(name, self.world.step, run, name)
                if result != self.world.results[run.handler, run.id, name]:
                    self.world.objections.append(f"{run}: {name} gave another result")
            defers = handler.defers is not None and self.code.handler(TASK)
            if defers:
                event.defer(self._task, after=handler.defers)
            self.world.end(run, handler.defers if defers else None)

        return handle

    def post(self, shop, payloads):
        body = json.dumps(payloads).encode()
        headers = {"X-Signature": hmac.new(SECRET.encode(), body, "sha256").hexdigest()}
        return self._client.post(f"/hook/{shop}", data=body, headers=headers).status_code

    def ingest(self, shop, payloads):
        [endpoint] = self.runtime.endpoints.values()
        endpoint.ingest(payloads, {"shop": shop})

    def drain(self, crashes=False):
        self.world.looks(self.code)
        self.world.is_crashing = crashes
        with self.runtime.engine().crashing() if crashes else nullcontext():
            self.guard.drain()
        self.world.is_crashing = False

    def run_one(self):
        """Do as a worker that has time for only one more job of each share."""
        self.world.looks(self.code)
        engine = self.runtime.engine().opened()
        claimer = Claimer(engine, self.runtime, engine.now())
        while not (found := claimer.claim(Demand(1, {}, {}, {}, 1, True))).claims:
            if found.outlook is Outlook.NOTHING:
                return
        for claim in found.claims:
            drive(run_all(claim.executions, BLOCKING))


class World:
    """`check_start` is called as each handler starts. What it raises is kept in `objections`."""

    def __init__(self, store_url, clock, check_start):
        self.store_url, self.clock, self._check_start = store_url, clock, check_start
        self.sent, self.runs, self.successes, self.objections = {}, [], [], []
        self.presences, self.last_seen, self.is_crashing = [], defaultdict(float), False
        self.limited_starts, self._limit_in_force = [], None
        self._attempts, self.results = defaultdict(int), {}

    @property
    def live(self):
        return [each for each in self.presences if self.clock.now - each.seen_at <= LIVE]

    @property
    def newest(self):
        return self.live[-1] if self.live else None

    def looks(self, code):
        self.presences = self.live
        if not any(each.code == code for each in self.presences):
            self.presences.append(Presence(code, 0))
        next(each for each in self.presences if each.code == code).seen_at = self.clock.now
        self.last_seen |= {each.name: self.clock.now for each in code.handlers}
        if self._limit_in_force != self.newest.code:
            self.limited_starts, self._limit_in_force = [], self.newest.code

    def start(self, name, event):
        run = Run(name, event.id, self.clock.now)
        try:
            self._check_start(run)
        except AssertionError as error:
            self.objections.append(f"{run}: {error}")
        self.runs.append(run)
        return run

    async def step(self, run, name):
        """The result of a capital letter is large, and so fills a page."""
        if (key := (run.handler, run.id, name)) in self.results:
            self.objections.append(f"{run}: {name} has run before")
        self.results[key] = [len(self.results), name * (5000 if name.isupper() else 1)]
        return self.results[key]

    def end(self, run, task_after):
        sent = self.sent[run.id]
        number = self._attempts[run.handler, run.id] = self._attempts[run.handler, run.id] + 1
        outcome = sent.script[number - 1] if number <= len(sent.script) else "succeeded"
        if outcome == "deferred":
            sent.moved.add(run.handler)
            raise RetryLater(4)
        if outcome == "failed":
            raise RuntimeError("no")
        if not self.is_crashing:
            self.successes.append(run)
            if task_after is not None and sent.task_at is None:
                sent.task_at = run.at + task_after
                sent.moved.add(TASK)  # It joins its line when it is deferred or due, and not when its event arrived.
