"""Handlers check and answer within Slack's three seconds. Tasks do the rest, and are retried."""

import json
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from flask import current_app

from approvals import slack
from webhook_guard import Discard, Event, Router

router = Router("expenses")
REQUEST = re.compile(r"(\d{1,6}(?:\.\d\d)?)\s+(\S.{0,199})")


@dataclass
class Command:
    """What this app reads of a slash command."""

    user_id: str
    text: str
    response_url: str


@router.on("/expense")
def request(event: Event) -> str:
    """Refuse a request that cannot be read. Only the person who typed it sees the answer."""
    if not REQUEST.fullmatch(event.data.get("text", "").strip()):
        return "Give an amount and what it is for, as in: /expense 42.50 Train tickets"
    event.defer(ask_approvers)
    return "Asking the approvers."


@router.task
def ask_approvers(event: Event, command: Command) -> None:
    """Post the request with its buttons. If the confirmation fails, the retry does not post it again."""
    amount, purpose = command.text.split(maxsplit=1)
    expense = {"user": command.user_id, "summary": f"{amount} for {purpose.strip()}"}
    event.step("ask", slack.ask, current_app.config["APPROVALS_CHANNEL"], expense)
    event.step("confirm", slack.respond, command.response_url, "The approvers have your request.")


@router.on("block_actions.approve", "block_actions.decline")
def press(event: Event) -> None:
    """Check who pressed the button. Slack shows no answer to a button, so even a refusal is a task."""
    if event.data["user"]["id"] not in current_app.config["APPROVERS"]:
        event.defer(refuse)
    elif event.type == "block_actions.approve":
        event.defer(decide)
    else:  # The trigger expires in three seconds, so this cannot be left to a task.
        slack.ask_for_reason(event.data["trigger_id"], _expense(event))


@router.on("view_submission.decline")
def decline(event: Event) -> dict[str, Any] | None:
    """Keep the modal open with an error, or close it by answering nothing."""
    if len(_reason(event)) < 10:
        return {"response_action": "errors", "errors": {"reason": "Give a reason of at least ten characters."}}
    event.defer(decide)
    return None


@router.task
def refuse(event: Event) -> None:
    """Tell someone that the buttons are not for them."""
    slack.respond(event.data["response_url"], "Only an approver can decide this.")


@router.task
def decide(event: Event) -> None:
    """Record the first decision on an expense, take its buttons away, and tell the person who asked."""
    expense = _expense(event)
    verdict = "Approved" if event.type == "block_actions.approve" else f"Declined ({_reason(event)})"
    if not _record(expense, verdict, event.data["user"]["id"], event.idempotency_key):
        raise Discard("this expense was already decided")
    text = f"{verdict}: {expense['summary']}"
    event.step("update", slack.replace, expense["channel"], expense["ts"], text)
    event.step("notify", slack.post, expense["user"], text)


def _expense(event: Event) -> dict[str, str]:
    """The expense travels in the button's value, and then in the modal's metadata. Its message identifies it."""
    if view := event.data.get("view"):
        return dict(json.loads(view["private_metadata"]))
    expense, message = json.loads(event.data["actions"][0]["value"]), event.data["container"]
    return {**expense, "channel": message["channel_id"], "ts": message["message_ts"]}


def _reason(event: Event) -> str:
    return str(event.data["view"]["state"]["values"]["reason"]["text"]["value"] or "").strip()


def _record(expense: dict[str, str], verdict: str, approver: str, key: str) -> bool:
    """Say whether this decision stands. Two presses are two events, and the key tells a retry from a rival."""
    message = f"{expense['channel']}/{expense['ts']}"
    with closing(sqlite3.connect(current_app.config["DATABASE"])) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS decisions (message PRIMARY KEY, user, summary, verdict, approver, key)")
        row = (message, expense["user"], expense["summary"], verdict, approver, key)
        db.execute("INSERT OR IGNORE INTO decisions VALUES (?, ?, ?, ?, ?, ?)", row)
        return bool(db.execute("SELECT key = ? FROM decisions WHERE message = ?", (key, message)).fetchone()[0])
