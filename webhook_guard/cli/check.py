"""`check`: what an app is set up to do, and whether its store works."""

from typing import Any

import click

from webhook_guard.cli import terminal, values
from webhook_guard.cli.sources import services_of
from webhook_guard.cli.targets import is_served
from webhook_guard.errors import ConfigError, NotFound, StoreUnavailable, WebhookGuardError
from webhook_guard.guard import WebhookGuard
from webhook_guard.joblog.retention import delete
from webhook_guard.jobs.engine import Engine
from webhook_guard.receiving.endpoints import Endpoint
from webhook_guard.receiving.receiver import receiver_of
from webhook_guard.sender import Sender
from webhook_guard.service import Service, runtime_of
from webhook_guard.stores import Row
from webhook_guard.stores.keys import make_key
from webhook_guard.upgrade.migration import require_migrated

NO_ENDPOINTS = "there is no endpoint; if a factory or another module adds them, name that, as in 'main:create_app()'"
_NO_APP = (
    "no app here has this guard, so its paths would answer 404: call guard.init_app(app), or under Django set "
    "MIDDLEWARE and WEBHOOK_GUARD. If another module does that, check its app instead"
)


@click.command()
@click.argument("app", metavar="app:guard")
@values.json_option
def check(app: str, as_json: bool) -> None:
    """List an app's endpoints, and test its store.

    The store is created if need be, and one row is written, read and deleted. A sender's encryption key is tried on
    every subscription. The exit status is 1 if any of that fails, or if jobs wait for a handler that the app lacks.
    Warnings leave it 0.
    """
    reports = [_examine(service, app) for service in services_of(app, None)]
    if as_json:
        terminal.print_json(reports if len(reports) > 1 else reports[0])
    else:
        for number, report in enumerate(reports):
            if number:
                terminal.line()
            _print_report(report)
    if errors := dict.fromkeys(each for report in reports for each in (report["error"], *report["stranded"]) if each):
        raise click.ClickException("; ".join(errors))


def unclaimed_warnings(service: Service) -> list[str]:
    """Return a warning for each handler that has waiting jobs, and that the app lacks."""
    unclaimed = service.inbox.unclaimed() if isinstance(service, WebhookGuard) else {}
    return [
        f"nothing here can run the waiting jobs of the handler {handler} at the endpoint {endpoint} (at least "
        f"{count:,}); if either was renamed, pass its old name as name="
        for (endpoint, handler), count in unclaimed.items()
    ]


def _examine(service: Service, app: str) -> dict[str, Any]:
    runtime, is_guard = runtime_of(service), isinstance(service, WebhookGuard)
    endpoints = list(receiver_of(service).endpoints.values()) if is_guard else []
    warnings = [NO_ENDPOINTS] if is_guard and not endpoints else []
    if endpoints and not is_served(service, app):
        warnings.append(_NO_APP)
    warnings += [
        f"{endpoint.path} has no handler, so its events will be unhandled"
        for endpoint in endpoints
        if not endpoint.handlers and not endpoint.forward
    ]
    report: dict[str, Any] = {
        "kind": "guard" if is_guard else "sender",
        "endpoints": [_describe(endpoint) for endpoint in endpoints],
        "store": runtime.store and runtime.store.location,
        "error": None,
        "stranded": [],
        "counts": {},
        "worker": runtime.has_worker,
        "warnings": warnings,
    }
    if runtime.store is None:
        warnings.append("with store=None, duplicates run again and failures are not retried")
    elif isinstance(service, WebhookGuard | Sender):
        try:
            require_migrated(runtime.store)
            report["counts"] = (service.inbox if isinstance(service, WebhookGuard) else service.outbox).counts()
            _probe(runtime.engine())
            if report["store"] == "memory":
                warnings.append("the store is in memory, so it is lost when the process ends")
            warnings += [f"{each.summary} {each.advice}" for each in service.problems() if each.kind != "unclaimed"]
            report["stranded"] = unclaimed_warnings(service)
            if lack := runtime.engine().store.lack:
                raise ConfigError(lack)
            if isinstance(service, Sender):
                _try_key(service)
        except WebhookGuardError as error:
            report["error"] = str(error)
    return report


def _describe(endpoint: Endpoint) -> dict[str, Any]:
    handlers = [
        {
            "name": each.name,
            "patterns": each.patterns,
            "background": endpoint.background if each.background is None else each.background,
        }
        for each in endpoint.handlers
    ]
    facts = {"path": endpoint.path, "name": endpoint.name, "provider": endpoint.provider.name}
    return {**facts, "forward": endpoint.forward, "handlers": handlers}


def _probe(engine: Engine) -> None:
    """Write, read and delete a row. Reading alone would pass a store that is full or read-only."""
    row = Row(make_key(None, None), "check", engine.now()).changed("probe", "{}")
    engine.store.write([(None, row)], {})
    if not (kept := engine.store.get([row.key])):
        raise StoreUnavailable(f"{engine.store.location} did not keep a row that was written to it")
    delete(engine.store, kept)


def _try_key(sender: Sender) -> None:
    faults = []
    with terminal.progress("Trying the key") as progress:
        for number, each in enumerate(sender.subscriptions()):
            progress(number)
            try:
                sender.subscription(each.id)
            except NotFound:
                continue
            except ConfigError as error:
                faults.append(error)
    if faults:
        raise ConfigError(f"this sender cannot sign for {terminal.counted(len(faults), 'subscription')}: {faults[0]}")


def _print_report(report: dict[str, Any]) -> None:
    for endpoint in report["endpoints"]:
        name = "" if endpoint["name"] == endpoint["path"] else f", named {endpoint['name']}"
        forward = ", forwarded to the app's view" if endpoint["forward"] else ""
        terminal.line((endpoint["path"], "bold"), f"  {endpoint['provider']}{name}{forward}")
        for handler in endpoint["handlers"]:
            mode = "background" if handler["background"] else "inline"
            patterns = ", ".join(handler["patterns"]) or "(task)"
            terminal.line(f"  {patterns} -> {handler['name']}  ", (f"({mode})", "dim"))
        terminal.line()
    facts: dict[str, terminal.Span] = {"Store": f"{report['store'] or 'none'} (the {report['kind']}'s)"}
    if report["store"]:
        facts["Test"] = ("failed", "red") if report["error"] else ("written, read and deleted", "green")
        facts["Worker"] = "in the app's process" if report["worker"] else "separate: run `webhook-guard worker`"
    if report["counts"]:
        facts["Holds"] = ", ".join(f"{n:,} {status}" for status, n in report["counts"].items() if n) or "nothing yet"
    terminal.fields(facts)
    for warning in report["warnings"]:
        terminal.line(("Warning: ", "yellow"), warning)
