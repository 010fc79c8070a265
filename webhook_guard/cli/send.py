"""`send`: sign a test event as its vendor would, and post it."""

import json
import os
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

import click

from webhook_guard import providers
from webhook_guard.cli import terminal, values
from webhook_guard.cli.credentials import SECRET_VARIABLE, for_signing, provider_options, public_url_of
from webhook_guard.cli.drafts import Draft
from webhook_guard.cli.posting import STAND_IN, Answer, as_curl, post
from webhook_guard.errors import ConfigError
from webhook_guard.log import printable
from webhook_guard.receiving.exports import Export
from webhook_guard.sending.http.redaction import redacted


@click.command()
@click.argument("url", type=values.web_url)
@provider_options("private", required=False)
@click.option("-d", "--data", type=values.body, metavar="@FILE", help="The body: @FILE, @- or the text itself.")
@click.option("--event", metavar="FILE", help="An event from `events export`. It names its provider and its path.")
@click.option("--type", type=str.strip, metavar="TYPE", help="The event's type, put where the vendor has it.")
@click.option("--id", type=str.strip, metavar="ID", help="The event's id, likewise.")
@click.option("--complete", is_flag=True, help="Add the envelope, time and account that the vendor puts in a body.")
@click.option(
    "-H", "--header", "extra", type=values.header, multiple=True, metavar="'NAME: VALUE'", help="Add a header."
)
@click.option(
    "--public-url", type=values.web_url, metavar="URL", help="The URL to sign, if it is not the one posted to."
)
@click.option("--duplicate", is_flag=True, help="Post the same request twice.")
@click.option("--stale", is_flag=True, help="Sign with a time outside the provider's window.")
@click.option("--tampered", is_flag=True, help="Change the body after signing it.")
@click.option("--curl", is_flag=True, help="Print the request as a curl command, and send nothing.")
@click.option("--timeout", type=click.FloatRange(0.001, 86_400), default=30, metavar="SECONDS", help="To wait (30).")
@values.json_option
def send(
    url: str,
    data: bytes | None,
    event: str | None,
    type: str | None,
    id: str | None,
    complete: bool,
    extra: list[tuple[str, str]],
    public_url: str | None,
    duplicate: bool,
    stale: bool,
    tampered: bool,
    curl: bool,
    timeout: float,
    as_json: bool,
    **credentials: Any,
) -> None:
    """Sign an event as its vendor would, and post it.

    The body is sent byte for byte, unless an option has to change it. The exit status is 1 for any answer but 2xx.

    \b
    webhook-guard send http://localhost:8000/webhooks/stripe \\
        --provider stripe --secret whsec_test --data "@event.json"
    """
    export = None if event is None else _read_export(event)
    if export:
        if data is not None or type is not None or id is not None or complete:
            raise click.UsageError("--event holds the whole event, so leave out --data, --type, --id and --complete")
        # Only a preset's name is taken from a file, since module:variable would import code.
        if not credentials["name"] and export.provider not in providers.catalogue():
            raise click.UsageError(f"{export.provider} is not a preset: name yours with --provider module:variable")
        credentials["name"] = credentials["name"] or export.provider
        if urlsplit(url).path in ("", "/"):
            url = values.web_url(urlsplit(url)._replace(path=export.path).geturl())
    elif not credentials["name"]:
        raise click.UsageError("Missing option '-p' / '--provider'.")
    provider, private_key = for_signing(**credentials)
    if provider.signs_url:
        public_url = public_url or public_url_of(credentials["name"], url)
    given = {name.lower(): value for name, value in extra}
    if not export and data is None and id is None and provider.event_id is not None:
        header = provider.fields.id_header
        id = (header and header.find(given)) or f"evt_{os.urandom(8).hex()}"
    draft = Draft(provider, private_key, _with_query_of(url, public_url or url), type, id, given)
    if curl and draft.sends_token:
        draft.private_key = STAND_IN
        terminal.note(f"Note: the token is not printed. Export it as {SECRET_VARIABLE} before you run this.")
    body, complete = (b"{}", True) if data is None else (data, complete)
    signed = draft.sign(export or body, complete=complete, stale=stale, tampered=tampered, duplicate=duplicate)
    signed_url = signed.url or url
    target = _with_query_of(signed_url, url) if public_url else signed_url

    pairs = [("User-Agent", "webhook-guard"), *signed.headers.items(), *extra]
    headers = dict({name.lower(): (name, value) for name, value in pairs}.values())  # The last of each name wins.
    for name, value in headers.items():
        if not value.isprintable():
            raise click.UsageError(f"the {name} header cannot hold a control character")
    times = 2 if duplicate else 1
    if curl:
        terminal.block("\n".join([as_curl(target, headers, signed.body)] * times))
        return

    # A server may echo a token, in an error page or a redirect.
    secrets = [spelling for token in draft.tokens() for spelling in (token, quote(token), json.dumps(token)[1:-1])]
    if secrets:
        secrets += [value for name, value in headers.items() if name.lower() in provider.hidden_headers]
    answers = []
    for _ in range(times):
        answers.append(_without(secrets, post(target, headers, signed.body, timeout)))
        if not as_json:
            _print_answer(answers[-1])
    if as_json:
        terminal.print_json([answer._asdict() for answer in answers])
    if advice := _advice(answers[0], draft):
        terminal.note(f"Note: {advice}")
    if not all(200 <= answer.status < 300 for answer in answers):
        raise click.exceptions.Exit(1)


def _read_export(path: str) -> Export:
    try:
        return Export.read(values.file_bytes(path.removeprefix("@")), path)
    except ConfigError as error:
        raise click.UsageError(str(error)) from None


def _with_query_of(source: str, url: str) -> str:
    query = urlsplit(source).query
    return f"{url.partition('?')[0]}?{query}" if query else url


def _without(secrets: list[str], answer: Answer) -> Answer:
    location = answer.location and redacted(answer.location, "", False, secrets)
    return answer._replace(location=location, body=redacted(answer.body, "", False, secrets))


def _advice(answer: Answer, draft: Draft) -> str | None:
    """Say why no handler ran, where the answer alone does not."""
    listing = "`webhook-guard check app:guard` lists"
    if answer.status == 404:
        return f"no endpoint has this path, or the app lacks guard.init_app(app). {listing} the paths."
    word = None
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        word = json.loads(answer.body)["status"]
    # The reply that a vendor requires is the same whatever happened.
    may_be_unhandled = word is None and answer.status < 300 and draft.provider.event_type is not None
    if draft.types_read[:1] == [""] and (word == "unhandled" or may_be_unhandled):
        return 'the event has no type, so only a handler for "*" runs. Give it one with --type.'
    if word == "unhandled":
        what = f'the type "{printable(draft.types_read[0])}"' if draft.types_read else "this request"
        return f"no handler matches {what}. {listing} the handlers."
    return None


def _print_answer(answer: Answer) -> None:
    terminal.line((f"{answer.status} {answer.reason}", "green" if 200 <= answer.status < 300 else "red"))
    if answer.body.strip():
        terminal.block(answer.body)
    if answer.location and 300 <= answer.status < 400:
        terminal.note(f"The redirect to {answer.location} was not followed: most vendors count one as a failure.")
