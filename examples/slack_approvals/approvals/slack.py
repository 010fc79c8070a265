"""Calls to Slack. None returns the SDK's response, since a step's result has to be JSON."""

import json
from html import escape

from flask import current_app
from slack_sdk import WebClient, WebhookClient


def ask(channel: str, expense: dict[str, str]) -> None:
    """Post an expense with a button for each decision."""
    text, value = (
        f"<@{expense['user']}> asks for {_escaped(expense['summary'])}",
        json.dumps(expense, ensure_ascii=False),
    )
    buttons = [
        {"type": "button", "action_id": name, "text": _plain(name.title()), "value": value}
        for name in ("approve", "decline")
    ]
    section = {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}
    _api().chat_postMessage(channel=channel, text=text, blocks=[section, {"type": "actions", "elements": buttons}])


def ask_for_reason(trigger_id: str, expense: dict[str, str]) -> None:
    """Open the modal, or give up before Slack stops waiting."""
    field = {"type": "plain_text_input", "action_id": "text", "max_length": 500}
    view = {
        "type": "modal",
        "callback_id": "decline",
        "private_metadata": json.dumps(expense, ensure_ascii=False),
        "title": _plain("Decline the expense"),
        "submit": _plain("Decline"),
        "blocks": [{"type": "input", "block_id": "reason", "label": _plain("Why?"), "element": field}],
    }
    _api(timeout=2).views_open(trigger_id=trigger_id, view=view)


def post(channel: str, text: str) -> None:
    """Post to a channel, or to a user by their id."""
    _api().chat_postMessage(channel=channel, text=_escaped(text))


def replace(channel: str, ts: str, text: str) -> None:
    """Put text in the place of a message and its buttons."""
    _api().chat_update(channel=channel, ts=ts, text=_escaped(text), blocks=[], parse="none")


def respond(response_url: str, text: str) -> None:
    """Tell only the person who acted. The URL works five times within 30 minutes."""
    response = WebhookClient(response_url).send(text=text, response_type="ephemeral", replace_original=False)
    if response.status_code != 200:  # This client does not raise.
        raise RuntimeError(f"Slack answered {response.status_code}")


def _api(timeout: int = 30) -> WebClient:
    config = current_app.config
    return WebClient(config["SLACK_BOT_TOKEN"], config["SLACK_API_URL"], timeout, retry_handlers=[])


def _escaped(text: str) -> str:
    """Keep `<!channel>` and disguised links in someone's text from taking effect."""
    return escape(text, quote=False)


def _plain(text: str) -> dict[str, str]:
    return {"type": "plain_text", "text": text}
