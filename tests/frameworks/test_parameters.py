"""Models as parameters, parameters that nothing fills, and annotations that cannot all be resolved."""

import functools
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import ModuleType
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
import stripe
import typing_extensions
from fastapi import Depends, Request
from pydantic import BaseModel, ConfigDict

from tests.frameworks.support import STRIPE
from webhook_guard import ConfigError, Event
from webhook_guard.testing import WebhookKit


class Invoice(BaseModel):
    model_config = ConfigDict(strict=True)
    id: str
    due: datetime


class Customer(BaseModel):
    email: str


class Envelope(BaseModel):
    type: str


INVOICE = {"id": "in_1", "due": "2027-01-01T00:00:00Z"}


@pytest.fixture
def deliver(guard):
    guard.endpoint("/h", STRIPE)
    kit = WebhookKit(guard, raise_errors=False)
    return lambda data=INVOICE: kit.deliver("/h", "invoice.paid", {"data": {"object": data}})


def test_a_model_gets_the_events_data_by_the_rules_for_json(guard, deliver):
    seen = []

    @guard.on("*")
    def fulfil(event: Event[Envelope], invoice: Invoice, *, again: Invoice, retries: int = 3):
        seen.append((event.payload.type, invoice.due, again == invoice, retries))

    deliver()
    assert seen == [("invoice.paid", datetime(2027, 1, 1, tzinfo=UTC), True, 3)]


def test_a_union_of_models_gets_the_one_that_fits(guard, deliver):
    seen = []

    @guard.on("*")
    async def sync(event, thing: Invoice | Customer):
        seen.append(type(thing))

    deliver()
    deliver({"email": "a@example.com"})
    assert seen == [Invoice, Customer]


def test_data_that_does_not_fit_is_dead_at_once_and_is_not_quoted(guard, deliver):
    @guard.on("*")
    def fulfil(event, invoice: Invoice): ...

    [call] = deliver({"id": "in_1", "due": "4242 4242"}).calls
    assert call.outcome == "fatal"
    assert "not a valid Invoice: due" in str(call.error)
    assert "4242" not in str(call.error)


def test_partials_decorators_and_callable_objects_have_their_parameters_filled(guard, deliver):
    seen = []

    def note(label, event, invoice: Invoice):
        seen.append((label, invoice.id))

    class Noter:
        def __call__(self, event, invoice: "Invoice"):
            note("object", event, invoice)

    def inner(event, invoice: "Invoice"):
        note("decorated", event, invoice)

    guard.on("*")(functools.partial(note, "partial"))
    guard.on("*")(Noter())
    guard.on("*")(functools.wraps(inner)(lambda *args, **keywords: inner(*args, **keywords)))
    deliver()
    assert seen == [("partial", "in_1"), ("object", "in_1"), ("decorated", "in_1")]


@dataclass
class Line:
    amount: int


@dataclass
class Bill:
    id: str
    due: datetime
    lines: "list[Line]" = field(default_factory=list)
    status: Literal["paid", "open"] = "paid"


class BillDict(TypedDict):
    id: str
    due: datetime
    lines: "list[Line]"
    status: NotRequired[Literal["paid", "open"]]
    metadata: NotRequired[dict[str, object]]


class Named(typing_extensions.TypedDict):
    id: str


@dataclass
class Settings:
    id: str = "ours"


DUE = datetime(2027, 1, 1, tzinfo=UTC)


@pytest.fixture(params=["with pydantic", "without"])
def either_validator(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setitem(sys.modules, "pydantic", None)


@pytest.fixture
def taking(guard):
    """Adds a handler whose second parameter has this annotation, and returns the list of what it gets."""

    def taking(annotation):
        seen = []

        @guard.on("*")
        def handle(event, thing: annotation):
            seen.append(thing)

        return seen

    return taking


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (Bill, Bill("in_1", DUE, [Line(5)])),
        ("Bill", Bill("in_1", DUE, [Line(5)])),
        (BillDict, {"id": "in_1", "due": DUE, "lines": [Line(5)]}),
        (Named, {"id": "in_1"}),
        (Line | Named | Bill, Bill("in_1", DUE, [Line(5)])),
        (stripe.Customer | Named, {"id": "in_1"}),
    ],
)
def test_a_dataclass_or_a_typed_dict_is_filled(deliver, either_validator, taking, annotation, expected):
    seen = taking(annotation)
    deliver({**INVOICE, "object": "invoice", "lines": [{"amount": "5", "extra": 1}]})
    assert seen == [expected]


@pytest.mark.parametrize("annotation", [Bill, BillDict, Line | BillDict])
@pytest.mark.parametrize("bad", [{"due": "x4242"}, {"status": "4242\n - at `4242`"}, {"lines": [{"amount": "x4242"}]}])
def test_what_does_not_fit_a_plain_class_is_dead_and_not_quoted(deliver, either_validator, taking, annotation, bad):
    seen = taking(annotation)
    [call] = deliver({**INVOICE, "lines": [], **bad}).calls
    assert (call.outcome, seen) == ("fatal", [])
    assert next(iter(bad)) in str(call.error) and "4242" not in str(call.error)


def test_the_payload_may_be_a_plain_class_or_stripes_event(guard, deliver, either_validator):
    seen = []

    @guard.on("*")
    def plain(event: Event[TypedDict("Whole", {"type": str})]):
        seen.append(event.payload)

    @guard.on("*")
    def sdk(event: Event[stripe.Event]):
        seen.append((event.payload.data.object.id, event.data))

    deliver()
    assert seen == [{"type": "invoice.paid"}, ("in_1", INVOICE)]


def test_stripes_classes_are_chosen_by_the_kind_of_object(deliver, either_validator, taking, monkeypatch):
    seen = taking(stripe.Invoice | stripe.checkout.Session)
    monkeypatch.setattr(stripe, "api_key", "sk_test_1")
    deliver({"object": "invoice", "customer": {"object": "customer", "id": "cus_1"}, "novel": 1})
    deliver({"object": "checkout.session", "id": "cs_1"})
    invoice, session = seen
    assert (type(invoice.customer), invoice.novel, invoice.api_key) == (stripe.Customer, 1, "sk_test_1")
    assert (type(invoice), type(session)) == (stripe.Invoice, stripe.checkout.Session)


@pytest.mark.parametrize("data", [{"object": "customer", "id": "4242"}, ["4242"]])
def test_another_object_is_not_passed_off_as_stripes_class(deliver, taking, data):
    taking(stripe.Invoice)
    [call] = deliver(data).calls
    assert call.outcome == "fatal"
    assert str(call.error) == "the event's data is not a valid Invoice: it is not Stripe's 'invoice' object"


@dataclass
class Service:
    request: Request


def service(event, it: Service): ...
def whole(event, it: stripe.Event): ...
def part(event: Event[stripe.Invoice]): ...
def eventless(invoice: stripe.Invoice): ...
def unresolved(event, it: TypedDict("Order", {"line": "Missing"})): ...  # noqa: F821


@pytest.mark.parametrize(
    ("handler", "advice"),
    [(service, "cannot fill"), (whole, "annotate the event"), (part, "second parameter"), (eventless, "event first")],
)
def test_a_class_that_no_event_could_fill_is_refused_at_once(guard, either_validator, handler, advice):
    with pytest.raises(ConfigError, match=advice):
        guard.on("*")(handler)


def test_a_field_that_cannot_be_resolved_is_named(guard, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic", None)
    with pytest.raises(ConfigError, match="define Missing at module level"):
        guard.on("*")(unresolved)


def test_a_dataclass_with_a_default_or_a_dependency_is_not_data(guard, deliver):
    seen, default = [], Settings()

    @guard.on("*")
    def handle(event: stripe.Event, made: Annotated[Settings, Depends()], given: Settings = default):
        seen.extend([made.id, given.id])

    deliver()
    assert seen == ["ours", "ours"]


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (lambda inner: lambda *args, **keywords: inner(*args, **keywords), "in_1"),
        (lambda inner: lambda event, settings: inner(event, settings=settings), "in_1"),
        (lambda inner: lambda event: inner(event, Settings()), "ours"),
        (lambda inner: lambda event, *args, **keywords: inner(event, Settings(), *args, **keywords), "ours"),
        (lambda inner: lambda *args, **keywords: inner(*args, settings=Settings(), **keywords), "ours"),
    ],
)
def test_a_decorator_may_pass_a_dataclass_on_or_supply_it(guard, deliver, wrap, expected):
    seen = []

    def handle(event, settings: Settings):
        seen.append(settings.id)

    guard.on("*")(functools.wraps(handle)(wrap(handle)))
    deliver()
    assert seen == [expected]


def bare(event, db): ...
def scalar(event, db: int): ...
def keyword(event, *, db: dict): ...
def like_a_view(event, db: Request): ...
def optional_model(event, db: Invoice | None): ...


@pytest.mark.parametrize("handler", [bare, scalar, keyword, like_a_view, optional_model])
def test_a_parameter_that_nothing_fills_is_refused_at_once(guard, handler):
    with pytest.raises(ConfigError, match=f"nothing fills db in {handler.__name__}"):
        guard.on("*")(handler)


def test_the_event_comes_first(guard):
    def fulfil(invoice: Invoice): ...

    with pytest.raises(ConfigError, match="must take the event first"):
        guard.on("*")(fulfil)


MODULE = """
from typing import TYPE_CHECKING, Annotated
from fastapi import Depends
from pydantic import BaseModel

if TYPE_CHECKING:
    from sqlalchemy import orm
    from sqlalchemy.orm import Session
    from shop import Order, Result
    from webhook_guard import Event

class Invoice(BaseModel):
    id: str

def session() -> Session:
    return "session"

Db = Annotated["Session", Depends(session)]

def handler({}) -> Result:
    seen.extend(getattr(value, "id", value) for value in list(locals().values())[1:])
"""


@pytest.fixture(params=["from __future__ import annotations", "# Annotations are lazy from Python 3.14."])
def define(request, monkeypatch):
    """Returns a module whose `handler` has these parameters."""
    if request.param.startswith("#") and sys.version_info < (3, 14):
        pytest.skip("needs Python 3.14")

    def define(parameters):
        module = ModuleType("annotated")
        module.seen = []
        monkeypatch.setitem(sys.modules, "annotated", module)
        exec(request.param + MODULE.format(parameters), vars(module))
        return module

    return define


@pytest.mark.parametrize(
    ("parameters", "values"),
    [
        ("event: Event, invoice: Invoice", ["in_1"]),
        ("event: Event[dict], order: Order | None = None", [None]),
        ("event: Event, db: Session = Depends(session)", ["session"]),
        ("event: Event, db: Db", ["session"]),
        ("event: Event, invoice: Invoice, db: Annotated[Session, Depends(session)]", ["in_1", "session"]),
        ("event: Event, db: Annotated[list[orm.Session], Depends(session)]", ["session"]),
    ],
)
def test_names_that_are_only_for_type_checking_do_no_harm(guard, deliver, define, parameters, values):
    module = define(parameters)
    guard.on("*")(module.handler)
    assert (deliver().status, module.seen) == (200, values)


@pytest.mark.parametrize(
    "parameters",
    [
        "event: Event, order: Order",
        "event: Event[Order]",
        "event: Event, db: Annotated[Session, Depends(missing)]",
        "event: Event, db: Annotated[Session, Depends()]",
    ],
)
def test_a_name_that_is_needed_must_be_there_at_run_time(guard, define, parameters):
    with pytest.raises(ConfigError, match="at module level"):
        guard.on("*")(define(parameters).handler)
