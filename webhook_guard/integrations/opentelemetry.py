"""OpenTelemetry: spans, counters, histograms and gauges.

Every label is a name from the app's own code or one of a fixed set of outcomes. Nothing that a request or a subscriber
chooses is one: no event type, id, path parameter or subscription.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from webhook_guard.errors import ConfigError, StoreUnavailable, require_extra
from webhook_guard.joblog.problems import PROBLEM_KINDS
from webhook_guard.jobs.outcomes import FAILURES
from webhook_guard.service import Runtime, Service, runtime_of

if TYPE_CHECKING:
    from opentelemetry.metrics import Meter, MeterProvider, Observation
    from opentelemetry.trace import Tracer, TracerProvider

_SCOPE = "webhook_guard"
# The SDK's default buckets are meant for milliseconds.
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
# A refused stranger is not the app's error.
_ERRORS = (*FAILURES, "handler_failed", "store_unavailable", "key_unavailable", "aborted")


class _Kind(NamedTuple):
    """The words for one kind of work. `queue` and `name` are what its two attributes are called."""

    plural: str
    description: str
    queue: str
    name: str | None


_KINDS = {
    "request": _Kind("requests", "Requests to an endpoint", "endpoint", "provider"),
    "attempt": _Kind("attempts", "Attempts by a handler", "endpoint", "handler"),
    "delivery": _Kind("deliveries", "Attempts to deliver a message", "subscription", None),
}

# Each service's meter provider, or None for the global one. The SDK keeps only the first callback that is given for a
# gauge's name, so that one must see every service.
_watched: "WeakKeyDictionary[Service, MeterProvider | None]" = WeakKeyDictionary()


def instrument(
    guard_or_sender: Service,
    tracer_provider: "TracerProvider | None" = None,
    meter_provider: "MeterProvider | None" = None,
) -> None:
    """Make a guard or a sender report its spans and metrics to OpenTelemetry. Call it in every process that runs one.

    tracer_provider: where spans go. By default it is the global provider, which may be set later.
    meter_provider: where metrics go, with the same default.
    """
    require_extra("otel", "opentelemetry", "instrument")
    from opentelemetry import metrics, trace

    if not isinstance(guard_or_sender, Service):
        raise ConfigError(f"instrument takes a WebhookGuard or a Sender, not {type(guard_or_sender).__name__}")
    if meter_provider is metrics.get_meter_provider():
        meter_provider = None  # It may be the stand-in for a global provider that is set later.
    runtime, meter = runtime_of(guard_or_sender), metrics.get_meter(_SCOPE, meter_provider=meter_provider)
    tracer = trace.get_tracer(_SCOPE, tracer_provider=tracer_provider)
    runtime.surroundings.observer = _Observer(tracer, meter, runtime.kind)
    if runtime.store is not None:
        _watched[guard_or_sender] = meter_provider
        size = partial(_observe, meter_provider, lambda backlogs: sum(pending for pending, _ in backlogs))
        age = partial(_observe, meter_provider, lambda backlogs: max(seconds for _, seconds in backlogs))
        meter.create_observable_gauge(f"{_SCOPE}.backlog", [size], "{entry}", "Events or deliveries that are pending")
        meter.create_observable_gauge(f"{_SCOPE}.backlog.age", [age], "s", "How long the most overdue job has been due")
        count = partial(_count_problems, meter_provider)
        meter.create_observable_gauge(f"{_SCOPE}.problems", [count], "{problem}", "What is wrong now, by kind")


class _Observer:
    """Makes the spans, counts and timings of one inbox or outbox."""

    def __init__(self, tracer: "Tracer", meter: "Meter", box: str) -> None:
        self._tracer = tracer
        self._box = box
        self._deaths = meter.create_counter(f"{_SCOPE}.dead", "{job}", "Jobs that have used their last attempt")
        self._instruments = {
            kind: (
                meter.create_counter(f"{_SCOPE}.{words.plural}", f"{{{kind}}}", words.description),
                meter.create_histogram(
                    f"{_SCOPE}.{kind}.duration", "s", words.description, explicit_bucket_boundaries_advisory=_SECONDS
                ),
            )
            for kind, words in _KINDS.items()
        }

    def __call__(self, kind: str, queue: str, name: str, subject: Any) -> Callable[[str, BaseException | None], None]:
        from opentelemetry import context, trace

        if kind == "death":
            where = {"box": self._box} | ({"endpoint": queue, "handler": name} if self._box == "inbox" else {})
            return lambda outcome, error: self._deaths.add(1, {f"{_SCOPE}.{key}": text for key, text in where.items()})
        words, (counter, histogram) = _KINDS[kind], self._instruments[kind]
        attributes = {f"{_SCOPE}.{words.queue}": queue}
        if words.name:
            attributes[f"{_SCOPE}.{words.name}"] = name
        if kind == "delivery":
            title, role, labels = "webhook delivery", trace.SpanKind.CLIENT, {}
        elif kind == "attempt":
            title, role, labels = f"webhook attempt {name}", trace.SpanKind.INTERNAL, attributes
        else:
            # Inside a framework's own server span, a second one would count the request twice.
            is_inner = trace.get_current_span().get_span_context().is_valid
            role = trace.SpanKind.INTERNAL if is_inner else trace.SpanKind.SERVER
            title, labels = f"webhook request {queue}", attributes
        span = self._tracer.start_span(title, kind=role, attributes=attributes)
        token, started = context.attach(trace.set_span_in_context(span)), time.perf_counter()

        def finish(outcome: str, error: BaseException | None) -> None:
            result = {f"{_SCOPE}.outcome": outcome}
            histogram.record(time.perf_counter() - started, labels | result)
            counter.add(1, labels | result)
            span.set_attributes(result)
            if outcome in _ERRORS:
                span.set_status(trace.StatusCode.ERROR, outcome)
                if error:
                    with suppress(Exception):  # An exception whose text cannot be had must not change the outcome.
                        span.record_exception(error)
            context.detach(token)
            span.end()

        return finish


def _runtimes(provider: "MeterProvider | None") -> dict[str, list[Runtime]]:
    """Return the inboxes and the outboxes that report to a provider."""
    from opentelemetry import metrics

    default = metrics.get_meter_provider()
    found: dict[str, list[Runtime]] = {}
    for service, chosen in list(_watched.items()):
        if (chosen or default) is (provider or default):
            found.setdefault(runtime_of(service).kind, []).append(runtime_of(service))
    return found


def _observe(
    provider: "MeterProvider | None", combine: Callable[[list[tuple[int, float]]], float], options: object
) -> Iterator["Observation"]:
    from opentelemetry import metrics

    for kind, runtimes in _runtimes(provider).items():
        logs = {each.engine().store.location: each.log for each in runtimes}  # One store has one backlog.
        try:
            value = combine([log.backlog() for log in logs.values()])
        except StoreUnavailable:
            continue  # A gap is the truth; zero would say that all is well.
        yield metrics.Observation(value, {f"{_SCOPE}.box": kind})


def _count_problems(provider: "MeterProvider | None", options: object) -> Iterator["Observation"]:
    from opentelemetry import metrics

    for box, runtimes in _runtimes(provider).items():
        found = {
            (each.engine().store.location, problem.id): problem.kind for each in runtimes for problem in each.problems()
        }
        counts = Counter(found.values())
        # While the store fails, nothing is known of the other kinds.
        for kind in ("store", "worker") if counts["store"] else PROBLEM_KINDS:
            yield metrics.Observation(counts[kind], {f"{_SCOPE}.box": box, f"{_SCOPE}.kind": kind})
