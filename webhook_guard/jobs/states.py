"""A job's states, and every transition between them.

    pending --lease--> running --finish--> succeeded | discarded | pending | dead | held
    pending | dead | held --discard--> discarded        pending --hold--> held --revive--> pending
    pending | held --give_up--> dead --revive--> pending

`due` is when a worker should next look at the job: when a pending one may run if its rules allow, when a running one's
lease ends, when a held one expires, and when a death that may not have been reported is to be reported again.
"""

import random
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Any

from msgspec import Struct

from webhook_guard.jobs.outcomes import FAILURES, LOSS, Ending, Outcome, encodable
from webhook_guard.jobs.retry import RetryPolicy
from webhook_guard.jobs.rules import Rules
from webhook_guard.replies import Reply
from webhook_guard.stores.protocol import MissingKey

MAX_LOGGED_ATTEMPTS = 100
_MAX_STORED_REPLY = 1024 * 1024
_SHORTEST_DEFERRAL = 0.01
_HANGING = "past its timeout, and still running"
# A crash loses every job in its process. Those that it keeps losing are run apart, so only the guilty one dies.
_LOSSES_TO_RUN_APART, _LOSSES_TO_DIE = 2, 6


class State(StrEnum):
    """A job's state. They are listed worst first."""

    DEAD = "dead"
    RUNNING = "running"
    PENDING = "pending"
    HELD = "held"
    SUCCEEDED = "succeeded"
    DISCARDED = "discarded"


# Looking a member up on its class is slow enough to show in every request.
DEAD, RUNNING, PENDING, HELD, SUCCEEDED, DISCARDED = State


class Mode(StrEnum):
    """Who may run a job."""

    BACKGROUND = "background"  # The worker.
    INLINE = "inline"  # The request, a resend, and the worker.
    NO_RETRY = "no-retry"  # The request and a resend; the worker only after a replay.
    REQUEST_ONLY = "request-only"  # The request and a resend.


class Review(StrEnum):
    """Why a worker must look at a job before it can run."""

    PLAN = "plan"  # To say whether the event should have this job at all.
    RULES = "rules"  # To apply today's order, limit or hold.
    RETURN = "return"  # To put it back in the line that it left when it put itself off.


_NEEDS_RESEND = (Mode.NO_RETRY, Mode.REQUEST_ONLY)
_FINAL = {Ending.SUCCEEDED: SUCCEEDED, Ending.DISCARDED: DISCARDED}
_CUT_SHORT = (Ending.RELEASED, Ending.INTERRUPTED)


# These are stored as JSON arrays, so a new field goes last and has a default.
class Try(Struct, array_like=True, omit_defaults=True, gc=False):
    """One line of a job's log of attempts."""

    number: int
    started: float
    ending: Ending = Ending.RUNNING
    duration: float | None = None
    error: str | None = None
    traceback: str | None = None
    status: int | None = None
    response: str | None = None
    request_headers: dict[str, str] | None = None
    response_headers: dict[str, str] | None = None

    @property
    def texts(self) -> tuple[Any, ...]:
        """Everything in it that may quote its event."""
        return self.error, self.traceback, self.response, self.request_headers, self.response_headers

    @texts.setter
    def texts(self, texts: Iterable[Any]) -> None:
        self.error, self.traceback, self.response, self.request_headers, self.response_headers = texts


class FinishedStep(Struct, array_like=True, gc=False):
    """A step that a handler has done, with its result as JSON."""

    name: str
    result: str
    at: float


class Job(Struct, array_like=True, omit_defaults=True, gc=False):
    """The work of giving one event to one handler, or one message to one subscription."""

    name: str
    mode: Mode
    state: State = PENDING
    due: float | None = None
    token: str | None = None  # Of the present lease.
    attempts: int = 0
    spent: int = 0  # The attempts that count against the retry policy.
    since: float | None = None  # When the policy's time began, or when the job was held.
    is_reported: bool = False  # Whether `on_dead` has been called.
    resume: tuple[State, float | None] | None = None  # What to go back to after an attempt outside the schedule.
    reply: tuple[int, bytes, dict[str, str]] | None = None
    log: tuple[Try, ...] = ()
    losses: int = 0  # How many attempts in a row have been lost.
    review: Review | None = None
    rules: Rules | None = None
    was_given_up: bool = False  # Whether a person or an erasure discarded it, so that its work was never done.
    deferred_by: str | None = None  # For a task, the handler that asked for it, and for when.
    deferred_to: float | None = None
    steps: tuple[FinishedStep, ...] = ()  # The latest. `jobs.steps` has the rest, under the stem and count below.
    step_pages: tuple[str, int] | None = None
    sealed: tuple[str, ...] = ()  # Its texts and steps, encrypted. In memory, only those that this process cannot open.

    @property
    def is_finished(self) -> bool:
        """Whether the job will never run again."""
        return self.state is SUCCEEDED or self.state is DISCARDED

    @property
    def next_look(self) -> float | None:
        """When a worker should next look at the job. For one that waits at a gate, the gate will say."""
        if self.rules and self.state is PENDING and not self.review:
            return self.rules.ready_at(self.due or 0.0)
        return self.due

    @property
    def runs_apart(self) -> bool:
        """Whether the job may be what kills processes, and so must not run beside another such job."""
        return self.losses >= _LOSSES_TO_RUN_APART

    @property
    def source(self) -> str:
        """The hash of the settings that gave the job its rules, or "" if it has none."""
        return (self.rules.source or "(unknown)") if self.rules else ""

    @property
    def texts(self) -> list[object]:
        """Everything in the job that may quote its event."""
        self.require_open()
        said = [text for entry in self.log for text in entry.texts if text]
        return [*said, *self.reply[1:]] if self.reply else [*said]

    def require_open(self) -> None:
        """Raise `MissingKey` if this process cannot read all of the job."""
        if self.sealed:
            raise MissingKey(f"the log of {self.name} is encrypted with a key that this process lacks")

    @property
    def failing_since(self) -> float | None:
        """When the first attempt of its present schedule failed, if one has."""
        failures = (each.started for each in self.log if each.ending in FAILURES and each.started >= (self.since or 0))
        return next(failures, self.log[-1].started if self.is_hanging else None)

    @property
    def is_hanging(self) -> bool:
        """Whether its attempt is past its timeout, in a thread that cannot be stopped."""
        return self.state is RUNNING and bool(self.log) and self.log[-1].error == _HANGING

    @property
    def is_waiting_task(self) -> bool:
        """Whether it is a task that has yet to make its first attempt."""
        return self.deferred_by is not None and self.state is PENDING and not self.attempts

    def is_runnable(self, now: float) -> bool:
        """Say whether a worker may take a lease on the job."""
        return self.state is PENDING and not self.review and (due := self.next_look) is not None and due <= now

    def stored_reply(self) -> Reply | None:
        """Return the answer that the handler gave, for repeating to a duplicate."""
        return None if self.reply is None else Reply(self.reply[0], self.reply[1], headers=self.reply[2])

    # Attempts.

    def lease(self, token: str, now: float, until: float, *, outside_schedule: bool = False) -> None:
        """Begin an attempt. One that a resend makes is `outside_schedule`, and costs the job nothing."""
        if outside_schedule:
            self.resume = self.state, self.due
        else:
            self.spent += 1
        self.state, self.due, self.token = RUNNING, until, token
        self.attempts += 1
        if self.since is None:
            self.since = now
        kept = self.log if len(self.log) < MAX_LOGGED_ATTEMPTS else self.log[:1] + self.log[2:]
        self.log = (*kept, Try(self.attempts, now))

    def renew(self, until: float, *, is_excused: bool = False, is_hanging: bool = False) -> None:
        """Extend the lease. An attempt that a shutdown is about to cut off `is_excused` from the cost of a loss."""
        self.due = until
        if is_excused:
            self.losses = 0
        if is_hanging:
            self.log[-1].error = _HANGING

    def finish(self, outcome: Outcome, duration: float | None, policy: RetryPolicy, now: float, lease: float) -> bool:
        """End the running attempt. Return True if the job has died, which is to be reported within `lease` seconds."""
        ending = outcome.ending
        if ending in _FINAL:
            self._log(outcome, duration)
            self.state, self.due, self.losses, self.resume, self.token = _FINAL[ending], None, 0, None, None
            self.reply = _stored(outcome.reply) if outcome.reply else None
            return False
        if ending in _CUT_SHORT:
            return self._cut_short(outcome, duration, now + outcome.after, now, lease)
        self._log(outcome, duration)
        self.losses = 0
        wait = None if self.mode in _NEEDS_RESEND or self.resume else self._wait_after(outcome, policy, now)
        return self._go_on(outcome, None if wait is None else now + wait, now, lease)

    def lose(self, now: float, lease: float) -> None:
        """End the running attempt as lost. That spends no attempt, but the waits grow, and too many in a row kill."""
        self.losses += 1
        wait = lease * 2 ** (self.losses - _LOSSES_TO_RUN_APART) * random.uniform(0.5, 1) if self.runs_apart else 0
        self._cut_short(LOSS, None, (self.due or now) + wait if self.losses < _LOSSES_TO_DIE else None, now, 0)

    def _cut_short(self, outcome: Outcome, duration: float | None, due: float | None, now: float, lease: float) -> bool:
        # A job that needs a resend is in a worker's hands only after a replay, and so past its first attempt.
        if self.mode in _NEEDS_RESEND and self.attempts == 1:
            due = None
        if due is not None and outcome.ending is Ending.RELEASED:
            self.attempts, self.log = self.attempts - 1, self.log[:-1]
        else:
            self._log(outcome, duration)
        self.spent -= not self.resume
        return self._go_on(outcome, due, now, lease)

    def _go_on(self, outcome: Outcome, due: float | None, now: float, lease: float) -> bool:
        """Leave a job that has not finished to be tried again at `due`, or dead if that is None."""
        resume, is_deferred, self.resume, self.token = self.resume, outcome.ending is Ending.DEFERRED, None, None
        if outcome.holds:
            self.hold(now, now)
            self.ask_review(now)  # The subscription may have been enabled again meanwhile.
        elif resume and outcome.ending is not Ending.FATAL:
            self.state, self.due = resume[0], now + outcome.after if is_deferred else resume[1]
        else:
            self.state, self.due = DEAD if due is None else PENDING, due
        if self.state is not DEAD:
            if is_deferred and self.rules and self.rules.line:
                self.review = Review.RETURN
            return False
        is_news = not self.is_reported and not (is_deferred and self.mode in _NEEDS_RESEND)
        self.due = now + lease if is_news else None
        return is_news

    # Deaths.

    def give_up(self, reason: str, now: float) -> None:
        """End a job as dead without an attempt."""
        self._note(Ending.FATAL, reason, now)
        self.state, self.due, self.review = DEAD, None if self.is_reported else now, None

    def begin_report(self, until: float) -> None:
        """Keep other workers from reporting this death until then."""
        self.due = until

    def end_report(self) -> None:
        """Note that the death has been reported, unless the job has been replayed since."""
        if self.state is DEAD:
            self.due, self.is_reported = None, True

    # What is done to a job that is not running.

    def revive(self, now: float) -> None:
        """Give a dead or held job a whole new schedule. A task that died before its time keeps that time."""
        self.state, self.due, self.spent, self.since, self.losses = PENDING, now, 0, now, 0
        if self.deferred_to and self.deferred_to > now and not self.attempts:
            self.due, self.since, self.review = self.deferred_to, None, Review.RETURN

    def replay(self, now: float, is_named: bool = False) -> bool:
        """Make the job due now, and return True, if a replay may run it. A task keeps its time unless it `is_named`."""
        is_early = self.is_waiting_task and not is_named
        if is_early or self.state not in (DEAD, PENDING) or self.mode is Mode.REQUEST_ONLY:
            return False
        if self.state is DEAD:
            self.revive(now)
        self.due, self.is_reported = self.due if self.is_waiting_task and not is_named else now, False
        if self.rules:
            self.rules.quiet_at = 0.0
        return True

    def repeat(self, now: float) -> None:
        """Queue a job that has succeeded once more. This alone undoes a final state, and only on request."""
        self.revive(now)
        self.is_reported = False

    def discard(self, reason: str, now: float) -> bool:
        """End the job for good, and return True, unless it is running or finished."""
        if self.state is RUNNING or self.is_finished:
            return False
        self._note(Ending.DISCARDED, reason, now)
        self.state, self.due, self.review = DISCARDED, None, None
        return True

    def hold(self, now: float, until: float) -> None:
        """Keep the job from running. It expires at `until`."""
        if self.state is not HELD:
            self.state, self.since = HELD, now
        self.due = until

    def postpone(self, until: float) -> None:
        """Keep a pending job from running before then."""
        if self.state is PENDING:
            self.due = max(self.due or until, until)

    def ask_review(self, now: float) -> None:
        """Have a worker apply the job's rules afresh before anything else is done with it."""
        self.review = self.review or Review.RULES
        if self.state is HELD:
            self.due = now

    def forget(self, is_unwanted: Callable[[object], bool] = bool) -> None:
        """Drop the texts that may quote the event: by default, all of them."""
        if self.reply and is_unwanted(self.reply[1:]):
            self.reply = None
        for entry in self.log:
            entry.texts = [None if is_unwanted(text) else text for text in entry.texts]

    def _log(self, outcome: Outcome, duration: float | None) -> None:
        last = self.log[-1]
        last.ending, last.duration, last.status = outcome.ending, duration, outcome.status
        if outcome.request_headers or outcome.status:
            last.response, last.request_headers = outcome.response, outcome.request_headers
            last.response_headers = outcome.response_headers
        last.error, last.traceback = outcome.describe() if outcome.error else (None, None)

    def _note(self, ending: Ending, reason: str, now: float) -> None:
        self.log = (*self.log, Try(self.attempts + 1, now, ending, error=encodable(reason)))

    def _wait_after(self, outcome: Outcome, policy: RetryPolicy, now: float) -> float | None:
        if outcome.ending is Ending.FATAL:
            return None
        if outcome.ending is Ending.DEFERRED and self.since is not None and now - self.since <= policy.total:
            self.spent -= 1
            return max(outcome.after, _SHORTEST_DEFERRAL)
        wait = policy.wait(self.spent)
        return None if wait is None else max(wait, outcome.after)


def _stored(reply: Reply) -> tuple[int, bytes, dict[str, str]] | None:
    if len(reply.body) > _MAX_STORED_REPLY:
        return None
    return reply.status, reply.body, {name: value for name, value in reply.headers.items() if name != "set-cookie"}
