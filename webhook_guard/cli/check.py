"""`check`: what an app is set up to do, and whether its store works."""

from typing import Any

import click

from webhook_guard.cli import terminal, values
from webhook_guard.cli.targets import as_service, load_quietly
from webhook_guard.errors import StoreUnavailable, WebhookGuardError
from webhook_guard.guard import WebhookGuard
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.service import Service
from webhook_guard.jobs.states import DEAD
from webhook_guard.receiving.endpoints import Endpoint
from webhook_guard.stores import Row
from webhook_guard.stores.protocol import make_key, token

_OVERDUE = 60


@click.command()
@click.argument("app", metavar="app:guard")
@values.json_option
def check(app: str, as_json: bool) -> None:
    """List an app's endpoints, and test its store.

    It takes a guard or a sender. The store is created if need be, and one row is written, read and deleted. The exit
    status is 1 if that fails; warnings leave it 0.
    """
    service = as_service(load_quietly(app), app, Service)
    endpoints = service.endpoints if isinstance(service, WebhookGuard) else []
    report: dict[str, Any] = {
        "endpoints": [_describe(endpoint) for endpoint in endpoints],
        "store": service.store and service.store.location,
        "error": None,
        "counts": {},
        "worker": service.has_worker,
        "warnings": [
            f"{endpoint.path} has no handler, so its events will be unhandled"
            for endpoint in endpoints
            if not endpoint.handlers and not endpoint.forward
        ],
    }
    if isinstance(service, WebhookGuard) and not endpoints:
        report["warnings"].append("there is no endpoint; are they added in a module that this one does not import?")
    try:
        if service.store:
            report["counts"] = service.ledger.counts()
            _probe(service.engine)
        report["warnings"] += _store_warnings(service, report["counts"])
    except WebhookGuardError as error:
        report["error"] = str(error)

    if as_json:
        terminal.print_json(report)
    else:
        _print_report(report)
    if report["error"]:
        raise click.ClickException(report["error"])


def _describe(endpoint: Endpoint) -> dict[str, Any]:
    handlers = [
        {"name": each.name, "patterns": each.patterns, "background": endpoint.is_background(each)}
        for each in endpoint.handlers
    ]
    facts = {"path": endpoint.path, "name": endpoint.name, "provider": endpoint.provider.name}
    return {**facts, "forward": endpoint.forward, "handlers": handlers}


def _probe(engine: Engine) -> None:
    """Reading alone would pass a store that is full or read-only."""
    row = Row(make_key(None, None), "check", "", "", None, engine.now(), None, "probe", None, "{}", token())
    engine.store.write([row], [], {})
    if not engine.store.prune(engine.store.get([row.key]), keep_keys=False):
        raise StoreUnavailable(f"{engine.store.location} did not keep a row that was written to it")


def _store_warnings(service: Service, counts: dict[str, int]) -> list[str]:
    if not service.store:
        return ["with store=None, duplicates run again and failures are not retried"]
    engine, warnings = service.engine, []
    if engine.store.location == "memory":
        warnings.append("the store is in memory, so it is lost when the process ends")
    if counts[DEAD]:
        warnings.append(f"{counts[DEAD]:,} dead: list them with --status dead, fix the cause, and replay")
    for queue in engine.store.waiting(engine.work.box):
        if not engine.work.accepts(queue):
            warnings.append(f"jobs are waiting for the endpoint {queue}, which this app does not have")
    if (overdue := service.ledger.backlog()[1]) > _OVERDUE:
        warnings.append(f"a job has been due for {overdue:,.0f} s; is a worker running?")
    return warnings


def _print_report(report: dict[str, Any]) -> None:
    for endpoint in report["endpoints"]:
        name = "" if endpoint["name"] == endpoint["path"] else f", named {endpoint['name']}"
        forward = ", forwarded to the app's view" if endpoint["forward"] else ""
        terminal.line((endpoint["path"], "bold"), f"  {endpoint['provider']}{name}{forward}")
        for handler in endpoint["handlers"]:
            mode = "background" if handler["background"] else "inline"
            terminal.line(f"  {', '.join(handler['patterns'])} -> {handler['name']}  ", (f"({mode})", "dim"))
        terminal.line()
    facts: dict[str, terminal.Span] = {"Store": report["store"] or "none"}
    if report["store"]:
        facts["Test"] = ("failed", "red") if report["error"] else ("written, read and deleted", "green")
        facts["Worker"] = "in the app's process" if report["worker"] else "separate: run `webhook-guard worker`"
    if report["counts"]:
        facts["Holds"] = ", ".join(f"{n:,} {status}" for status, n in report["counts"].items() if n) or "nothing yet"
    terminal.fields(facts)
    for warning in report["warnings"]:
        terminal.line(("Warning: ", "yellow"), warning)
