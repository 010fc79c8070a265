"""Adding and editing an endpoint. A mistake comes back beside its field, with all that was typed. Each blocks."""

import re
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from datetime import timedelta
from typing import Any, Self

from webhook_guard.errors import ConfigError
from webhook_guard.portal import words
from webhook_guard.portal.visits import CustomerVisit, Refusal
from webhook_guard.replies import Reply
from webhook_guard.sending import settings
from webhook_guard.sending.subscriptions import Subscription
from webhook_guard.stores.keys import digest


@dataclass
class Form:
    """An endpoint's settings as the form has them. Of its present headers, only the names are ever shown."""

    url: str = ""
    description: str = ""
    types: list[str] = field(default_factory=list)
    version: str = ""
    rate: str = ""
    ordered: bool = False
    headers: str = ""  # New ones, a line for each.
    removed: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, endpoint: Subscription) -> Self:
        """Fill the form from an endpoint."""
        rate = f"{endpoint.rate:.15g}" if endpoint.rate else ""
        return cls(
            endpoint.url, endpoint.description, [*endpoint.types], endpoint.version or "", rate, endpoint.ordered
        )

    @classmethod
    def sent(cls, visit: CustomerVisit) -> Self:
        """Read the form that was posted. Types are ticked, or with no catalogue typed."""
        types = [*visit.form.get("types", ()), *re.findall(r"""[^\s,;"']+""", visit.field("patterns"))]
        texts = {name: visit.field(name) for name in ("url", "description", "version", "rate", "headers")}
        return cls(types=types, ordered="ordered" in visit.form, removed=visit.form.get("removed", []), **texts)

    def settings(self, present: Subscription | None) -> dict[str, Any]:
        """Return the keywords of `subscribe` or `update`, or raise a `ConfigError` that has a field."""
        with settings.field("url"):
            if not self.url:
                raise ConfigError("enter the URL that is to get the events")
        with settings.field("types"):
            if not self.types:
                raise ConfigError("choose at least one type of event")
        with settings.field("rate"):
            if self.rate and not re.fullmatch(r"\d*\.?\d+(e-?\d+)?", self.rate, re.ASCII):
                raise ConfigError("enter a number of deliveries a second, such as 10 or 0.5, or leave this empty")
        return {
            "url": self.url,
            "description": self.description,
            "types": ["*"] if "*" in self.types else self.types,
            "rate": float(self.rate) if self.rate else None,
            "ordered": self.ordered,
            "headers": self._all_headers(present.headers if present else {}),
            **({"version": self.version} if self.version else {}),
        }

    def _all_headers(self, present: dict[str, str]) -> dict[str, str]:
        lines = [line.partition(":") for line in self.headers.splitlines() if line.strip()]
        new = {name.strip(): value for name, _, value in lines}
        with settings.field("headers"):
            if len(new) < len(lines) or not all(colon for _, colon, _ in lines):
                raise ConfigError("write each header once, on a line of its own, as Name: value")
        gone = {name.lower() for name in (*new, *self.removed)}
        return {name: value for name, value in present.items() if name.lower() not in gone} | new


def new(visit: CustomerVisit) -> Reply:
    """Show the empty form."""
    visit.require_write()
    _check_room(visit, len(visit.tenant.subscriptions()))
    catalogue = visit.transmitter.catalogue
    return _page(visit, None, Form(types=[] if len(catalogue) else ["*"], version=catalogue.newest or ""))


def edit(visit: CustomerVisit) -> Reply:
    """Show an endpoint's form."""
    visit.require_write()
    return _page(visit, endpoint := visit.endpoint(), Form.of(endpoint))


def add(visit: CustomerVisit) -> Reply:
    """Add an endpoint, and show its secret."""

    def subscribe(chosen: dict[str, Any]) -> Reply:
        _check_room(visit, len(visit.tenant.subscriptions()))
        added = visit.tenant.subscribe(**chosen)
        try:  # This is judged afterwards, since two requests may have come at once, or the tenant have been deleted.
            visit.require_session()
            earlier = visit.tenant.subscriptions(before=added.id)
            twin = next((each for each in earlier if (each.url, {*each.types}) == (added.url, {*added.types})), None)
            if twin and _is_double_click(twin, added):
                visit.tenant.unsubscribe(added.id)
                return visit.redirect("endpoints/show", id=twin.id, reveal=1, done="add")
            _check_room(visit, len(earlier))
            with settings.field("url"):
                if twin:
                    raise ConfigError("you already have an endpoint with this URL and these events")
        except (ConfigError, Refusal):
            visit.tenant.unsubscribe(added.id)
            raise
        visit.log("added", added.id)
        return visit.redirect("endpoints/show", id=added.id, reveal=1, done="add")

    return _submit(visit, None, subscribe)


def save(visit: CustomerVisit) -> Reply:
    """Change an endpoint."""
    endpoint = visit.endpoint()
    if visit.query.get("seen", _edition(endpoint)) != _edition(endpoint):  # Saving would undo another's change.
        return visit.redirect("endpoints/show", id=endpoint.id, done="stale")

    def update(chosen: dict[str, Any]) -> Reply:
        visit.tenant.update(endpoint.id, **chosen)
        visit.log("changed", endpoint.id)
        return visit.redirect("endpoints/show", id=endpoint.id, done="save")

    return _submit(visit, endpoint, update)


def _submit(visit: CustomerVisit, endpoint: Subscription | None, apply: Callable[[dict[str, Any]], Reply]) -> Reply:
    form = Form.sent(visit)
    visit.spend("changes")
    try:
        return apply(form.settings(endpoint))
    except ConfigError as error:
        if not error.field:
            raise
        return _page(visit, endpoint, form, {error.field: words.sentence(str(error))})


def _page(
    visit: CustomerVisit, endpoint: Subscription | None, form: Form, errors: dict[str, str] | None = None
) -> Reply:
    catalogue = visit.transmitter.catalogue
    # The app may have given the endpoint a pattern or a version that is not on offer, and saving must not drop it.
    patterns = {pattern: "" for pattern in (endpoint.types if endpoint else ()) if pattern != "*"}
    versions = dict.fromkeys([*reversed(catalogue.versions), *filter(None, [endpoint and endpoint.version])])
    return visit.page(
        "form",
        422 if errors else 200,
        endpoint=endpoint,
        form=form,
        errors=errors or {},
        seen=endpoint and _edition(endpoint),
        choices=dict(sorted((patterns | {each.name: each.description for each in catalogue}).items()))
        if len(catalogue)
        else None,
        versions=versions,
    )


def _edition(endpoint: Subscription) -> str:
    """Return text that changes with what the form shows of an endpoint."""
    return digest(astuple(Form.of(endpoint)), 4)


def _is_double_click(first: Subscription, second: Subscription) -> bool:
    is_alike = (Form.of(first), first.headers) == (Form.of(second), second.headers)
    return is_alike and second.created_at - first.created_at < timedelta(seconds=10)


def _check_room(visit: CustomerVisit, count: int) -> None:
    if count >= visit.max_endpoints:
        raise Refusal(409, f"You can have at most {visit.max_endpoints} endpoints. Delete one to add another.")
