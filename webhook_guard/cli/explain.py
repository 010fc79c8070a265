"""`explain`: why a captured request does not verify."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any
from urllib.parse import urlencode

import click
import msgspec

from webhook_guard.cli import terminal, values
from webhook_guard.cli.captures import Capture, read_capture
from webhook_guard.cli.credentials import for_verifying, provider_options
from webhook_guard.errors import Rejected
from webhook_guard.providers import Provider
from webhook_guard.providers.payloads import PARSE_ERRORS
from webhook_guard.providers.request import Request, normalise_headers


@click.command()
@click.argument("capture", type=read_capture, required=False, metavar="[FILE]")
@provider_options("public")
@click.option("-d", "--data", type=values.body, metavar="@FILE", help="The body, if it is not in FILE.")
@click.option("-H", "--header", "extra", type=values.header, multiple=True, metavar="'NAME: VALUE'", help="A header.")
@click.option("--url", type=str.strip, metavar="URL", help="The URL that the vendor posted to, with its query.")
@click.option("--method", help="If it is not FILE's, or POST.")
@click.option("--at", type=values.moment, metavar="TIME", help="When it arrived: 2h, a date (UTC) or a Unix time.")
@values.json_option
def explain(
    capture: Capture | None,
    data: bytes | None,
    extra: list[tuple[str, str]],
    url: str | None,
    method: str | None,
    at: datetime | timedelta | None,
    as_json: bool,
    **credentials: Any,
) -> None:
    """Say why a captured request does not verify.

    FILE holds the request as it was sent, or as copied from a vendor's page, a browser, curl -v, ngrok or
    webhook.site; - is standard input. Or give --data and -H. The exit status is 0 if the request verifies.

    \b
    webhook-guard explain request.txt --provider stripe --secret whsec_test
    """
    if capture is None and data is None and not extra:
        raise click.UsageError("give a file that holds the request, or --data and -H")
    provider, capture = for_verifying(**credentials), capture or Capture("POST", None, {}, b"")
    if provider.signs_url and url is None:
        if capture.url is None:
            raise click.UsageError(f"{provider.name} signs the URL: give --url")
        terminal.note(f"Note: the URL is taken to be {capture.url.partition('?')[0]}; --url gives another.")

    body, headers = capture.body if data is None else data, capture.headers | normalise_headers(extra)
    now = at if isinstance(at, datetime) else datetime.now(UTC) - (at or timedelta())
    options: dict[str, Any] = {"url": url or capture.url, "method": method or capture.method, "now": now}
    if capture.is_from_page and not provider.blocks:
        body = _as_sent(provider, provider.request(body, headers, options["url"], options["method"], now, {}))
    if (length := headers.get("content-length", "")).isdecimal() and int(length) != len(body):
        fault = f"the body has {len(body)} bytes, so it is not as it was sent" if body else "no body was given"
        terminal.note(f"Note: Content-Length is {length} but {fault}.")
    try:
        events, reason = provider.verify(body, headers, **options), None
        remark = "" if events else "; it is a handshake or holds no event"
        explanation = f"The request verifies{remark}."
    except Rejected as rejection:
        events, reason = [], rejection.reason
        explanation = provider.explain(body, headers, **options)

    if as_json:
        found = [{"id": event.id, "type": event.type} for event in events]
        terminal.print_json({"verified": not reason, "reason": reason, "explanation": explanation, "events": found})
    else:
        terminal.paragraph(explanation)
        for event in events:
            terminal.line(f"  {event.type or '(no type)'}  {event.id or '(no id)'}")
        if reason == "stale_timestamp" and at is None:
            terminal.note("It was checked against the present time; --at gives the time that it arrived.")
    if reason:
        raise click.exceptions.Exit(1)


def _as_sent(provider: Provider, request: Request) -> bytes:
    """Return the body that was signed, if it differs from the request's only as a page's rendering of it would."""
    from webhook_guard.providers.explaining.trials import Trials, guess

    with suppress(Rejected, *PARSE_ERRORS):
        trials = Trials(provider, request, provider.keyring.get({}))
        if trials.mismatch() and (proof := trials.first_proved(guess("", body=each) for each in _layouts(request))):
            terminal.note("Note: the body was not laid out as it was signed, which is usual for a copy from a page.")
            return bytes(proof.changes["body"])
    return request.body


def _layouts(request: Request) -> Iterator[bytes]:
    from webhook_guard.providers.explaining.bodies import body_guesses

    bodies: Iterable[bytes] = (each.changes["body"] for each in body_guesses(request))
    with suppress(*PARSE_ERRORS):  # This keeps the spelling of each number and escape, which parsing would lose.
        bodies = chain([msgspec.json.format(request.body, indent=indent) for indent in (-1, 2)], bodies)
    is_form = "x-www-form-urlencoded" in request.headers.get("content-type", "")
    for body in bodies:
        yield body
        if is_form:  # GitHub shows only the JSON in the form's one field.
            yield urlencode({"payload": body}).encode()
