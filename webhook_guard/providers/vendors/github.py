from typing import Any

from webhook_guard.events import Event
from webhook_guard.providers.base import Provider
from webhook_guard.providers.payloads import read_json_or_form
from webhook_guard.providers.request import Request
from webhook_guard.providers.sources import ARRIVAL, NEWEST, as_text, dig
from webhook_guard.providers.subjects import LifeCycle, Subject, Version, whole_number
from webhook_guard.signatures import RFC3339, Header, SignatureHeader

_EVENT = Header("X-GitHub-Event")
# An event's object is in the field that has the event's name, but for these and the names that end in `_SUFFIXES`.
_FIELDS = {
    "branch_protection_rule": "rule",
    "deploy_key": "key",
    "fork": "forkee",
    "issues": "issue",
    "meta": "hook",
    "page_build": "build",
    "public": "repository",
    "pull_request_review": "review",
    "pull_request_review_thread": "thread",
    "status": "",
}
_SUFFIXES = ("comment", "alert")
# What these events are about is not their object, or has no id. It can come back after a deletion.
_NAMED_BY = {
    "create": ("ref_type", "ref"),
    "delete": ("ref_type", "ref"),
    "deployment_status": ("deployment.id",),
    "marketplace_purchase": ("marketplace_purchase.account.id",),
    "membership": ("team.id", "member.id"),
    "merge_group": ("merge_group.head_sha",),
    "org_block": ("organization.id", "blocked_user.id"),
    "page_build": ("id",),
    "push": ("ref",),
    "star": ("sender.id",),
    "status": ("sha", "context"),
    "team_add": ("team.id",),
    "watch": ("sender.id",),
}
_MEMBER = ("organization.id", "membership.user.id")
_INVITATION = ("organization.id", "invitation.id")
# Where else an event has a time that never goes back. Not a commit's: a forced push may return to an older commit.
_TIMES = {
    "create": "repository.pushed_at",
    "delete": "repository.pushed_at",
    "pull_request_review": "pull_request.updated_at",
    "pull_request_review_thread": "pull_request.updated_at",
}
# Some objects have no `updated_at`, but say when these things happened to them.
_ACTION_TIMES = {
    **dict.fromkeys(("create", "created"), "created_at"),
    **dict.fromkeys(("prereleased", "published", "released"), "published_at"),
    **dict.fromkeys(("closed_by_user", "dismiss"), "dismissed_at"),
}
_RUN_TIMES = ("created_at", "started_at", "completed_at")


def _name(event: Event) -> str:
    return _EVENT.find(event.headers) or ""


def _object(event: Event) -> Any:
    name = _name(event)
    suffix = name.rpartition("_")[2]
    return dig(event.payload, suffix if suffix in _SUFFIXES else _FIELDS.get(name, name)) if name else None


def _kind(event: Event) -> str:
    return "ref" if _name(event) in ("create", "delete") else _name(event)


def _object_id(event: Event) -> Any:
    paths, action = _NAMED_BY.get(_name(event)), str(dig(event.payload, "action"))
    if _name(event) == "organization" and action.startswith("member_"):
        paths = _INVITATION if action == "member_invited" else _MEMBER
    if paths:
        return Subject(*paths)(event)
    return next(filter(None, (dig(_object(event), name) for name in ("id", "number", "ghsa_id", "node_id"))), None)


def _moment(event: Event) -> Any:
    name, action, about = _name(event), str(dig(event.payload, "action")), _object(event)
    if name == "push":
        return dig(event.payload, "repository.pushed_at") or ARRIVAL
    # A deleted object still has the time of its last change. A repository can be restored.
    if action == "deleted" and name not in (*_NAMED_BY, "repository"):
        return NEWEST
    if name in ("workflow_job", "check_run"):
        return max(as_text(dig(about, field)) or "" for field in _RUN_TIMES)
    time = dig(about, "updated_at") or (name in _TIMES and dig(event.payload, _TIMES[name]))
    if not time and action in _ACTION_TIMES:
        time = dig(about, _ACTION_TIMES[action])
    # Some events have as a number what others have as text.
    return RFC3339.format(time) if type(time) is int else time


def _state(event: Event) -> Any:
    """Return a run's status, or else what happened to the object."""
    action = dig(event.payload, "action")
    if _name(event) in ("workflow_job", "workflow_run", "check_run", "check_suite"):
        return dig(_object(event), "status") or action
    return "merged" if dig(_object(event), "merged") is True else action


def _progress(event: Event) -> int:
    """Order the events of one second. Statuses are numbered as they are made, and so are a run's attempts."""
    if _name(event) in ("status", "deployment_status"):
        return whole_number(dig(_object(event), "id"))
    return 10 * whole_number(dig(_object(event), "run_attempt")) + _STAGE(event)


_STAGE = LifeCycle(_state, "create created opened pending queued requested waiting", "*", "completed deleted merged")


class GitHub(Provider):
    """GitHub's webhooks, in JSON or form mode. The payload is the same in both."""

    name = "github"
    signature = SignatureHeader("X-Hub-Signature-256", prefix="sha256=")
    event_type = _EVENT
    event_subtype = "action"
    event_id = Header("X-GitHub-Delivery")
    subject = Subject(_kind, _object_id, within=("repository.id", "repository.full_name"))
    version = Version(_moment, _progress, width=14)
    subjectless = (
        # These are about no one object.
        "branch_protection_configuration", "custom_property*", "deployment_protection_rule", "deployment_review",
        "github_app_authorization", "gollum", "installation_repositories", "installation_target", "ping",
        "issue_dependencies", "repository_dispatch", "repository_import", "secret_scanning_alert_location",
        "secret_scanning_scan", "security_and_analysis", "sub_issues", "workflow_dispatch",
        # These have no time, or had none in older versions of GitHub.
        "code_scanning_alert", "label", "marketplace_purchase", "member", "membership", "merge_group", "org_block",
        "organization", "personal_access_token_request", "release", "repository_vulnerability_alert",
        "secret_scanning_alert", "sponsorship", "star", "team", "team_add", "watch",
    )  # fmt: skip
    # Two apps that see one change get the same delivery id, each with its own body.
    dedupe = "id+body"
    max_body_size = 25 * 1024 * 1024
    resends = False
    sample_headers = {
        "X-GitHub-Hook-ID": "1",
        "X-GitHub-Hook-Installation-Target-Type": "repository",
        "X-GitHub-Hook-Installation-Target-ID": "1",
    }
    is_plain = True
    waits_for = 10

    def parse(self, request: Request) -> Any:
        return read_json_or_form(request)
