"""Django, under either protocol. The guard bypasses the request signals that look after database connections."""

from collections.abc import Callable
from typing import Any, Protocol

from asgiref.sync import sync_to_async
from django.db import close_old_connections


class _Guard(Protocol):
    def around(self, factory: Callable[..., Any], /) -> Any: ...


class _Connections:
    """Entered in a `def` handler's own thread; for an `async def` one, it goes to the async ORM's thread."""

    def __init__(self, event: object) -> None:
        pass

    def __enter__(self) -> None:
        close_old_connections()

    def __exit__(self, *exception: object) -> None:
        close_old_connections()

    async def __aenter__(self) -> None:
        await sync_to_async(close_old_connections)()

    async def __aexit__(self, *exception: object) -> None:
        await sync_to_async(close_old_connections)()


def manage_connections(guard: _Guard) -> None:
    """Close stale database connections before and after each attempt, as Django does round a request."""
    guard.around(_Connections)
