"""Waking the workers of other processes, on a store that can pass the word. Polling finds what this misses."""

import atexit
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, runtime_checkable
from weakref import WeakSet

from webhook_guard.concurrency import Promise, ThreadPool, start_thread
from webhook_guard.errors import StoreUnavailable
from webhook_guard.stores import Store

# A burst of events is announced at once, and then only this often.
_PAUSE = 0.02
_RECONNECT_AFTER = 2.0
_PATIENCE_AT_EXIT = 1.0


@runtime_checkable
class Broadcaster(Protocol):
    """What a store may have beside the methods of `Store`. Both block."""

    def announce(self, kind: str) -> None:
        """Tell those who listen that the inbox or the outbox has work."""

    def listen(self, kind: str, on_news: Callable[[], None], is_over: threading.Event) -> None:
        """Call `on_news` for each announcement, until `is_over`. Return at once where nothing can be heard."""


class Announcer:
    """Announces work off the caller's path, if the store can."""

    def __init__(self, store: Store | None, kind: str) -> None:
        self._store, self._kind = store if isinstance(store, Broadcaster) else None, kind
        self._last: Promise[None] | None = None
        self._thread = ThreadPool(1, "announce")
        self._queued = threading.Lock()
        self._announced_at = float("-inf")
        _announcers.add(self)

    def announce(self, unless_within: float = 0.0) -> None:
        """Have work announced soon, unless some was within so many seconds. This does not block."""
        if self._store and time.monotonic() - self._announced_at >= unless_within and self._queued.acquire(False):
            self._announced_at = time.monotonic()
            self._last = self._thread.submit(self._announce, self._store)

    def finish(self, patience: float = -1) -> None:
        """Wait for what has yet to be announced, which would otherwise reopen a closed store."""
        if self._last:
            self._last.wait(patience)

    def _announce(self, store: Broadcaster) -> None:
        self._queued.release()
        with suppress(StoreUnavailable):
            store.announce(self._kind)
        time.sleep(_PAUSE)


class Listener:
    """Calls `on_news`, in a thread of its own, whenever another process announces work. It does so until `stop`."""

    def __init__(self, store: Store, kind: str, on_news: Callable[[], None]) -> None:
        self.is_listening = False
        self._is_over = threading.Event()
        self.stop = self._is_over.set
        if isinstance(store, Broadcaster):
            start_thread(lambda: self._listen(store, kind, on_news), "listen")

    def _listen(self, store: Broadcaster, kind: str, on_news: Callable[[], None]) -> None:
        while not self._is_over.is_set():
            try:
                self.is_listening = True
                return store.listen(kind, on_news, self._is_over)
            except StoreUnavailable:
                on_news()  # Some may be missed from now on.
            finally:
                self.is_listening = False
            self._is_over.wait(_RECONNECT_AFTER)


_announcers: WeakSet[Announcer] = WeakSet()


@atexit.register
def _finish_all() -> None:
    """A script or a command may end just after it has queued work."""
    for announcer in list(_announcers):
        announcer.finish(_PATIENCE_AT_EXIT)
