"""What middleware needs of a guard."""

import asyncio
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from webhook_guard.errors import ConfigError
from webhook_guard.receiving.routing import Router


@runtime_checkable
class Host(Protocol):
    router: Router
    has_worker: bool
    working_in: int
    state: Mapping[str, Any]

    def start_on(self, loop: asyncio.AbstractEventLoop) -> None: ...

    async def astop(self) -> None: ...


def check_host(guard: Host) -> Host:
    if not isinstance(guard, Host):
        raise ConfigError(f"the middleware takes the app, then a WebhookGuard, not {type(guard).__name__}")
    return guard
