"""A timeout that costs nothing until it is needed."""

import asyncio
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar

T = TypeVar("T")


async def within(seconds: float, coroutine: Coroutine[Any, Any, T], too_slow: Callable[[], Exception]) -> T:
    """Await `coroutine`, or cancel it and raise `too_slow()`.

    The timer is set only once the coroutine has to wait. Most bodies have already arrived, and a timer for each would
    cost as much as verifying the signature.
    """
    try:
        waiting_for = coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    try:
        async with asyncio.timeout(seconds) as timeout:
            return await _resume(coroutine, waiting_for)
    except TimeoutError as error:
        if timeout.expired():
            raise too_slow() from error.__cause__
        raise


@types.coroutine
def _resume(coroutine: Coroutine[Any, Any, T], waiting_for: Any) -> Generator[Any, Any, T]:
    while True:
        try:
            yield waiting_for
        except BaseException as error:
            try:
                waiting_for = coroutine.throw(error)
            except StopIteration as finished:
                return finished.value  # type: ignore[no-any-return]
        else:
            return (yield from coroutine.__await__())
