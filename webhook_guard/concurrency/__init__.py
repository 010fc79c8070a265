"""What lets one coroutine serve both protocols: promises, thread pools and runners."""

from webhook_guard.concurrency.deadlines import within
from webhook_guard.concurrency.promises import Promise
from webhook_guard.concurrency.runners import BLOCKING, LoopRunner, Runner, awaited, drive, is_async, shared_loop
from webhook_guard.concurrency.threads import PerProcess, ThreadPool, give_way, start_thread

__all__ = [
    "BLOCKING",
    "LoopRunner",
    "PerProcess",
    "Promise",
    "Runner",
    "ThreadPool",
    "awaited",
    "drive",
    "give_way",
    "is_async",
    "shared_loop",
    "start_thread",
    "within",
]
