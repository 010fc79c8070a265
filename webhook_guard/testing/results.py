"""What a test is told of a delivery."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from webhook_guard.events import Event
from webhook_guard.replies import Reply
from webhook_guard.testing.vendor import Post


class Call(NamedTuple):
    """One attempt of one handler. `outcome` is succeeded, discarded, deferred, failed or fatal."""

    handler: str
    event: Event
    outcome: str
    error: BaseException | None


@dataclass
class Result:
    """The replies that the vendor got, and the attempts that handlers made, each oldest first."""

    replies: list[Reply] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    post: Post | None = field(default=None, repr=False)

    @property
    def reply(self) -> Reply:
        """The last reply."""
        return self.replies[-1]

    @property
    def status(self) -> int:
        return self.reply.status

    @property
    def json(self) -> Any:
        return json.loads(self.reply.body)

    @property
    def ran(self) -> list[str]:
        """The handlers' names, once for each attempt."""
        return [call.handler for call in self.calls]
