"""Deciding an event's jobs and their rules: when it arrives, and when it is reviewed, replayed or backfilled."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from webhook_guard.errors import ConfigError, Discard, FatalError
from webhook_guard.events import Event
from webhook_guard.joblog.selections import with_bodies
from webhook_guard.jobs import steps
from webhook_guard.jobs.records import UNPLANNED, Record
from webhook_guard.jobs.rules import Rules
from webhook_guard.jobs.scheduling import Schedule, change_record, copies
from webhook_guard.jobs.states import SUCCEEDED, Job, Mode, Review
from webhook_guard.log import logger, printable
from webhook_guard.providers import Provider
from webhook_guard.receiving.stored_requests import StoredRequest
from webhook_guard.stores import Row, Store
from webhook_guard.stores.edits import Edit
from webhook_guard.stores.keys import digest

if TYPE_CHECKING:
    from webhook_guard.receiving.endpoints import Endpoint

VIEW, PARSE = "(view)", "(parse)"
# The kind of row that says that an event lacks a handler. Its type is the handler's name, and its document the ref.
MISSED = "missed"
_LONGEST_DEFERRAL = 3653 * 86_400


class Plan:
    """What today's handlers make of a stored event: the `jobs` that it would get, and the `rules` of each handler."""

    def __init__(self, endpoint: "Endpoint", event: Event, record: Record, now: float) -> None:
        self.jobs = plan(endpoint, event, record.row.at, now)
        self.rules: dict[str, Rules | None] = {job.name: job.rules for job in self.jobs}
        for job in record.jobs:  # A handler keeps the jobs that it has, even if it no longer wants their type.
            if job.name not in self.rules and (handler := endpoint.handler(job.name, record.type)):
                maker = endpoint.rule_makers.get(handler)
                self.rules[job.name] = maker.rules(event, record.row.at) if maker else None


# Changes a record by a plan, and says whether it did.
Replan = Callable[[Plan, Record, Schedule], bool]


def plan(endpoint: "Endpoint", event: Event, arrived: float, now: float, inline: Mode = Mode.INLINE) -> list[Job]:
    """Return a job, due `now`, for each handler that matches. Those that are not background have the mode `inline`."""
    jobs = []
    for handler in endpoint.matching(event.type).values():
        is_background = endpoint.background if handler.background is None else handler.background
        job = Job(handler.name, Mode.BACKGROUND if is_background else inline, due=now)
        if handler.ordering:
            job.rules = endpoint.rule_makers[handler].rules(event, arrived)
        jobs.append(job)
    return jobs


def plan_task(endpoint: "Endpoint", event: Event, function: Callable[..., Any], after: float) -> Job:
    """Return the job of a task that the handler of `event` has deferred. Its `due` counts from the success."""
    task = endpoint.task_for(function)
    if task.name == event.handler:
        raise ConfigError(f"{task.name} runs once for an event, so it cannot defer itself; raise RetryLater")
    if after > _LONGEST_DEFERRAL:
        raise ConfigError("after is how long to wait, and not a time; it is at most ten years")
    # One that has to wait joins its line only when its time has come.
    job = Job(task.name, Mode.BACKGROUND, due=after, review=Review.RETURN if after else None, deferred_by=event.handler)
    if task.ordering:
        as_sent = event if event._unvalidated is None else replace(event, payload=event._unvalidated, _unvalidated=None)
        job.rules = endpoint.rule_makers[task].rules(as_sent, event._received)
    return job


def rerun(name: str, record: Record, schedule: Schedule) -> bool:
    """Queue a handler's job again, without its steps, if it has succeeded and its event still has its body."""
    job = record.job(name)
    if not (job and job.state is SUCCEEDED and record.row.body):
        return False
    job.require_open()
    steps.drop(schedule.rows, job)
    job.repeat(schedule.now)
    job.mode = Mode.BACKGROUND
    return True


def objection(provider: Provider, event: Event) -> Discard | FatalError | None:
    """Return why the provider keeps an event from its handlers, if it does."""
    try:
        provider.admit(event)
    except Discard as error:
        return error
    except ConfigError as error:
        return FatalError(str(error))
    except Exception as error:
        logger.exception("the %s provider raised", provider.name)
        return FatalError(f"the provider raised {type(error).__name__}")
    return None


def may_gain_jobs(record: Record) -> bool:
    """Say whether a record has an event that a handler could be given."""
    return bool(record.row.body) and not (record.job(PARSE) or record.is_damaged)


def missed_key(ref: str, handler: str) -> str:
    """Return the key of the row that says that this event lacks this handler."""
    return f"{MISSED}:{digest((ref, handler))}"


def replan(
    store: Store, endpoints: Mapping[str, "Endpoint"], records: Sequence[Record], change: Replan, now: float
) -> list[Edit[Any]]:
    """Return an edit that calls `change` for each record of these endpoints. This may read bodies, and so blocks."""
    known = [record for record in records if record.row.queue in endpoints]
    events = dict(_events(store, endpoints, [each for each in known if endpoints[each.row.queue].rule_makers]))
    edits: list[Edit[Any]] = []
    for record in known:
        row = record.row
        event = events.get(row.key) or Event(record.id, record.type, None, endpoint=row.queue)
        planned = Plan(endpoints[row.queue], event, record, now)
        gates = [gate for rules in planned.rules.values() if rules for gate in rules.gates]
        edits.append(change_record(record, partial(change, planned), gates))
    return edits


def apply_rules(
    store: Store, endpoint: "Endpoint", records: Sequence[Record], learning: Collection[str]
) -> list[Edit[Any]]:
    """Return the edits that give today's rules to the jobs of these records that have others. This blocks.

    The handlers in `learning` have a new `latest`, and must know which versions they have already run.
    """

    def is_lesson(job: Job) -> bool:
        has_version = (
            job.rules and job.rules.version and not job.rules.source
        )  # Format 2 did not say whose rules it stored.
        return job.state is SUCCEEDED and job.name in learning and not has_version

    def change(planned: Plan, record: Record, schedule: Schedule) -> bool:
        for job in record.jobs:
            if is_lesson(job) and (rules := planned.rules.get(job.name)) and rules.source != job.source:
                schedule.remember(record, job.name, rules)
        _set_rules(planned, record, schedule)
        return True

    def is_wanted(record: Record) -> bool:
        jobs = [job for job in record.jobs if is_lesson(job) or not (job.is_finished or job.review is Review.PLAN)]
        return bool(record.row.body) and any(endpoint.release.disagrees(record, job) for job in jobs)

    return replan(store, {endpoint.name: endpoint}, list(filter(is_wanted, records)), change, 0.0)


def review(planned: Plan, record: Record, schedule: Schedule) -> bool:
    """Do for a record what only the newest release can: settle which jobs it has, and give them its rules."""
    asked = {job.name for job in record.jobs if job.review is Review.PLAN}
    record.jobs = [job for job in record.jobs if job.name not in asked]
    wanted = [job for job in planned.jobs if asked & {job.name, UNPLANNED} and not record.job(job.name)]
    # A job that today's handlers would not have made may be the same work, under a name that it had before.
    if {job.name for job in record.jobs if not job.deferred_by} - {job.name for job in planned.jobs}:
        for job in wanted:
            _note_missed(record, job.name, schedule)
    else:
        record.jobs += [replace(job, due=schedule.rows.ready_at, rules=None) for job in wanted]
    for job in record.jobs:
        if job.review is not Review.RETURN or (job.due or 0.0) <= schedule.now:
            job.review = None
    _set_rules(planned, record, schedule)
    return True


def replay(planned: Plan, record: Record, schedule: Schedule) -> bool:
    """Give an unhandled record its jobs."""
    if record.jobs or record.is_erased:
        return False
    record.jobs = copies(planned.jobs)
    return bool(record.jobs)


def backfill(name: str, planned: Plan, record: Record, schedule: Schedule) -> bool:
    """Give a record that still has its body a job for the handler `name`, if that matches and has none yet."""
    wanted = [replace(job, mode=Mode.BACKGROUND, since=schedule.now) for job in planned.jobs if job.name == name]
    if not wanted or not may_gain_jobs(record) or record.job(name):
        return False
    record.jobs += copies(wanted)
    schedule.rows.delete(missed_key(record.row.key, name))
    return True


def _set_rules(planned: Plan, record: Record, schedule: Schedule) -> None:
    for job in record.jobs:
        if job.name in planned.rules and not job.is_finished and job.review is not Review.PLAN:
            rules = planned.rules[job.name]
            if job.source != (rules.source if rules else ""):
                job.review = None if job.review is Review.RULES else job.review
                schedule.set_rules(record, job, rules)


def _note_missed(record: Record, name: str, schedule: Schedule) -> None:
    row, key = record.row, missed_key(record.row.key, name)
    if not schedule.rows.get(key):
        schedule.rows.put(Row(key, MISSED, row.at, row.queue, printable(name)).changed(MISSED, row.key))


def _events(
    store: Store, endpoints: Mapping[str, "Endpoint"], records: Sequence[Record]
) -> Iterator[tuple[str, Event]]:
    for body, sharers in with_bodies(store, records):
        stored_request = StoredRequest(sharers[0].row, body, endpoints[sharers[0].row.queue].provider)
        with suppress(FatalError):  # The attempt will report it.
            items = stored_request.items()
            yield from ((each.row.key, stored_request.event(each, items.get(each.position))) for each in sharers)
