"""What a test is told of a delivery."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from webhook_guard.events import Event
from webhook_guard.replies import Reply
from webhook_guard.testing.vendor import Post


class Call(NamedTuple):
    """One attempt of one handler.

    outcome: succeeded, discarded, deferred, failed or fatal, or interrupted where `stress` crashed after a step.
    tasks, steps: the names of the tasks that it deferred, and of the steps that it ran or found finished.
    has_receipt: whether it called `once`.
    """

    handler: str
    event: Event
    outcome: str
    error: BaseException | None
    tasks: tuple[str, ...] = ()
    steps: frozenset[str] = frozenset()
    has_receipt: bool = False


@dataclass
class Result:
    """The replies that the vendor got, and the attempts that handlers made, each oldest first.

    order: from `every_order`, the positions of the events in the list, in the order that they were delivered.
    """

    replies: list[Reply] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    post: Post | None = field(default=None, repr=False)
    order: list[int] = field(default_factory=list)

    @property
    def reply(self) -> Reply:
        """The last reply."""
        return self.replies[-1]

    @property
    def status(self) -> int:
        """The last reply's status."""
        return self.reply.status

    @property
    def json(self) -> Any:
        """The last reply's body, read as JSON."""
        return json.loads(self.reply.body)

    @property
    def ran(self) -> list[str]:
        """The handlers' names, once for each attempt."""
        return [call.handler for call in self.calls]
