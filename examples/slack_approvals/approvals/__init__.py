"""A Slack app in which people ask for expenses, and approvers approve or decline them."""

import os
from collections.abc import Mapping
from typing import Any

from flask import Flask

from approvals import expenses
from webhook_guard import WebhookGuard, providers


def create_app(config: Mapping[str, Any] | None = None) -> Flask:
    """Make the app. `config` overrides the settings that come from the environment."""
    app = Flask(__name__)
    app.config.from_mapping(
        SLACK_SIGNING_SECRET=os.environ.get("SLACK_SIGNING_SECRET"),
        SLACK_BOT_TOKEN=os.environ.get("SLACK_BOT_TOKEN"),
        SLACK_API_URL="https://slack.com/api/",
        APPROVALS_CHANNEL=os.environ.get("APPROVALS_CHANNEL"),
        APPROVERS=os.environ.get("APPROVERS", "").split(),
        DATABASE="decisions.db",
        WORKER=True,
    )
    app.config.from_mapping(config)

    guard = WebhookGuard(worker=app.config["WORKER"])
    guard.init_app(app)
    guard.endpoint("/webhooks/slack", providers.Slack(app.config["SLACK_SIGNING_SECRET"])).include(expenses.router)
    return app
