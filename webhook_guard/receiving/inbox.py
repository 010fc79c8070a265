"""`guard.inbox`: every event received, with its attempts, and the requests that were refused."""

from collections.abc import Callable

from webhook_guard.errors import positive
from webhook_guard.events import Headers
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.entries import Entry
from webhook_guard.jobs.ledger import Ledger, Progress, Retention
from webhook_guard.jobs.outcomes import SUCCEEDED
from webhook_guard.providers.payloads import read_any
from webhook_guard.receiving.dispatch import Dispatcher
from webhook_guard.receiving.envelopes import payloads, unwrap
from webhook_guard.receiving.intake import SEALS
from webhook_guard.receiving.rejections import Rejection, Rejections
from webhook_guard.stores import Body, Query


class Inbox(Ledger):
    def __init__(self, engine: Callable[[], Engine], retention: Retention, dispatcher: Dispatcher) -> None:
        super().__init__(engine, retention)
        self.refused = Rejections(engine)
        self._endpoints = dispatcher.endpoints

    def rejections(
        self, limit: int = 100, *, endpoint: str | None = None, reason: str | None = None
    ) -> list[Rejection]:
        """The latest refused requests, newest first. The store keeps 1,000."""
        return self.refused.read(positive(limit, "limit"), endpoint, reason)

    def prune(self, *, progress: Progress = None) -> int:
        for seals in self._pages(Query(SEALS, [SUCCEEDED], before=(self._engine.now() - self.retention.keys, ""))):
            self._store.prune(seals, keep_keys=False)
        return super().prune(progress=progress)

    def _open_body(self, entry: Entry, body: Body) -> Callable[[], object]:
        request, _ = unwrap(body, entry.endpoint, 0)
        entry.headers, entry.params = Headers(request.headers), request.params
        endpoint = self._endpoints.get(entry.endpoint)
        if endpoint is None:  # Opened by its URL alone, the store does not know how the vendor batches.
            return lambda: read_any(request)
        return lambda: payloads(endpoint.provider, request)[entry.position]
