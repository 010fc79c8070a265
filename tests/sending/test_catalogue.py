"""Declared types: what is refused, the examples, and the OpenAPI document."""

import json
import traceback
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Literal, NotRequired, TypedDict

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate
from pydantic import BaseModel, ConfigDict, Field, computed_field, create_model, field_serializer, field_validator

from webhook_guard import ConfigError
from webhook_guard.sending.transmitter import transmitter_of
from webhook_guard.testing import capture

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
PRIVATE = "private-4242"


class Invoice(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    total: Decimal
    paid_at: datetime = Field(alias="paidAt")
    lines: int = Field(1, gt=0)
    taxes: dict[str, int] = {}
    note: str = ""

    @field_validator("note")
    @classmethod
    def _is_short(cls, note):
        if len(note) > 5:
            raise ValueError(f"{note} is too long")
        return note


class Receipt(BaseModel):
    """It cannot read what it writes."""

    number: int = Field(serialization_alias="receiptNumber", gt=0)
    at: datetime

    @field_serializer("at")
    def _unix(self, at) -> int:
        return int(at.timestamp())

    @computed_field
    def label(self) -> str:
        return "receipt"


@dataclass
class Refund:
    amount: Decimal
    on: date
    invoice: Invoice | None = None


class Tag(TypedDict, total=False):
    name: str


class Note(TypedDict):
    kind: Literal["a", "b"]
    receipt: NotRequired[Receipt]
    tags: NotRequired[list[Tag | None]]


INVOICE = {"total": Decimal("1.50"), "paidAt": NOON}
FITTING = [
    ("invoice.paid", INVOICE),
    ("invoice.paid", {"total": "2", "paidAt": "2026-03-01T12:00:00Z", "lines": 3}),
    ("invoice.paid", Invoice(total=3, paid_at=NOON)),
    ("receipt", Receipt(number=1, at=NOON)),
    ("refund", Refund(Decimal(1), NOON.date(), Invoice(**INVOICE))),
    ("refund", {"amount": Decimal(1), "on": NOON.date()}),
    ("note", {"kind": "a", "receipt": Receipt(number=1, at=NOON)}),
    ("note", {"kind": "b", "tags": [{}, {"name": "a"}, None]}),
    ("namesake", {"size": 1}),
    ("ping", [1, None]),
]


def declared(sender):
    sender.event_type("invoice.paid", Invoice, description="An invoice was paid.", example=INVOICE)
    sender.event_type("receipt", Receipt, example=Receipt(number=7, at=NOON))
    sender.event_type("refund", Refund)
    sender.event_type("note", Note)
    sender.event_type("namesake", create_model("Invoice", size=(int, ...), __module__="other"))
    sender.event_type("ping")
    return sender


def content(document, type):
    [media] = document["webhooks"][type]["post"]["requestBody"]["content"].values()
    return media


def validator(document, type):
    schema = content(document, type)["schema"] | {"components": document["components"]}
    return Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.parametrize(
    ("type", "data", "why"),
    [
        ("invoice.payed", INVOICE, "no event type invoice.payed"),
        ("invoice.paid", {"paidAt": NOON}, "data.total: Field required"),
        ("invoice.paid", INVOICE | {"total": 1.5}, "data.total: Input should be text"),
        ("invoice.paid", INVOICE | {"lines": "5"}, "data.lines"),
        ("invoice.paid", INVOICE | {"paidAt": PRIVATE}, "data.paidAt"),
        ("invoice.paid", INVOICE | {"note": PRIVATE}, "data.note"),
        ("invoice.paid", INVOICE | {"taxes": {PRIVATE: PRIVATE}}, r"data.taxes.\*"),
        ("invoice.paid", {"total": "1", "paid_at": NOON}, "data.paidAt: Field required"),
        ("invoice.paid", Invoice(**INVOICE).model_copy(update={"lines": 0}), "greater than 0"),
        ("invoice.paid", Invoice(**INVOICE).model_copy(update={"note": PRIVATE}), "data.note"),
        ("invoice.paid", Invoice.model_construct(total=Decimal(1)), "data.paidAt"),
        ("invoice.paid", Receipt(number=1, at=NOON), "data.total"),
        ("receipt", {"number": 1, "at": NOON}, "data.receiptNumber"),
        ("refund", Refund(PRIVATE, NOON.date()), "data.amount"),
        ("refund", Refund(Decimal(1), NOON.date(), Invoice.model_construct(total=Decimal(1))), "data.invoice.paidAt"),
        ("note", {"kind": PRIVATE}, "data.kind"),
        ("note", {"kind": "a", "tags": [{"name": 1}]}, "data.tags.0.name"),
        ("invoice.paid", Invoice(**INVOICE).model_copy(update={"lines": PRIVATE}), "data.lines"),
        ("note", None, "data: "),
    ],
)
def test_what_does_not_fit_is_refused_without_quoting_it(sender, type, data, why):
    with capture(declared(sender)) as sent, pytest.raises(ConfigError, match=why) as refusal:
        sender.tenant("acme").send(type, data)
    assert (sent, refusal.value.__context__) == ([], None)
    assert PRIVATE not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    ("arguments", "options", "why"),
    [
        (["new", Invoice], {"example": {"total": "1"}}, "the example of new does not fit"),
        (["new"], {"example": object()}, "the example of new cannot be sent"),
        (["new", {"type": "object"}], {}, "a schema must be"),
        (["new", Exception], {}, "a schema must be"),
        (["ping"], {}, "twice"),
        (["new.*"], {}, "holds no"),
    ],
)
def test_a_faulty_declaration_is_refused(sender, arguments, options, why):
    with pytest.raises(ConfigError, match=why):
        declared(sender).event_type(*arguments, **options)


def test_a_new_pattern_must_match_a_type_and_a_stored_one_may_stay(sender, subscriber):
    id = sender.subscribe(subscriber.url, ["gone.*"]).id
    declared(sender)
    assert sender.update(id, types=["gone.*", "invoice.*"]).types == ("gone.*", "invoice.*")
    for change in (lambda: sender.update(id, types=["invoices.*"]), lambda: sender.subscribe(subscriber.url, "gone.*")):
        with pytest.raises(ConfigError, match="no event type matches") as refusal:
            change()
        assert refusal.value.field == "types"


def test_a_test_sends_the_example(sender, subscriber):
    id = declared(sender).subscribe(subscriber.url).id
    for type in ("invoice.paid", "ping", "webhook.test"):
        assert sender.test(id, type=type).status == 204
    example = {"total": "1.50", "paidAt": "2026-03-01T12:00:00+00:00"}
    assert [request.json["data"] for request in subscriber.requests] == [example, {}, {}]
    for type, data, why in [
        ("refund", None, "no example"),
        ("other", None, "no event type"),
        ("refund", {}, "not fit"),
    ]:
        with pytest.raises(ConfigError, match=why):
            sender.test(id, type, data)

    catalogue = transmitter_of(sender).catalogue
    first, *_, last = catalogue
    assert (first.description, first.schema["required"]) == ("An invoice was paid.", ["total", "paidAt"])
    assert first.example == json.loads(catalogue.example_body(first.name))["data"] == example
    assert (last.name, last.schema, last.example, catalogue.example_body("ping")) == ("ping", None, None, None)


ENVELOPES = {
    "standard": None,
    "by version": lambda message: {"payload": message.data} if message.version == "old" else [message.type],
    "by tenant": lambda message: {"data": message.data} if message.tenant is None else {"data": "hidden"},
}


@pytest.mark.parametrize("envelope", ENVELOPES)
@pytest.mark.parametrize("version", [None, "old", "new"])
def test_the_document_is_valid_and_accepts_what_is_delivered(new_sender, subscriber, envelope, version):
    sender = declared(new_sender(envelope=ENVELOPES[envelope], versions=version and ["old", "new"]))
    document = json.loads(json.dumps(sender.openapi(title="Acme", version=version or "1")))
    validate(document)
    sender.subscribe(subscriber.url, tenant="acme", version=version)
    types = {sender.send(type, data, tenant="acme"): type for type, data in FITTING}
    assert sender.drain() == len(subscriber.requests) == len(FITTING)
    for request in subscriber.requests:
        validator(document, types[request.headers["webhook-id"]]).validate(request.json)
    [(name, example)] = content(document, "receipt")["examples"].items()
    assert name == (version or "example")
    validator(document, "receipt").validate(example["value"])


def test_the_standard_bodys_schema_refuses_other_bodies(sender):
    document = declared(sender).openapi()
    body = content(document, "invoice.paid")["examples"]["example"]["value"]
    bodies = [body, body | {"type": "ping"}, body | {"data": {"size": 1}}, body["data"]]
    assert list(map(validator(document, "invoice.paid").is_valid, bodies)) == [True, False, False, False]


def test_each_version_has_its_example_and_other_content_is_not_called_json(new_sender):
    document = declared(new_sender(envelope=lambda message: [message.version], versions=["old", "new"])).openapi()
    assert content(document, "receipt")["examples"] == {"old": {"value": ["old"]}, "new": {"value": ["new"]}}
    document = declared(new_sender(envelope=lambda message: "<event/>")).openapi()
    validate(document)
    assert list(document["webhooks"]["receipt"]["post"]["requestBody"]["content"]) == ["*/*"]
