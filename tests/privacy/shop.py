"""An app that copies a customer's data to every place where it can."""

from werkzeug.exceptions import NotFound
from werkzeug.test import Client

from tests.jobs.rig import SECRET, signed
from webhook_guard import Reply, RetryPolicy, WebhookGuard, WSGIMiddleware, providers

OLD, NEW, WRONG = "old key " * 4 + ".", "new key " * 4 + ".", "bad key " * 4 + "."
MARKER = "zebediah-quux"
DAY = 86_400


class Shop:
    """`during` is called in the middle of each handler."""

    def __init__(self, store, clock, key=None, **options):
        policy = RetryPolicy([10], jitter=0)
        self.guard = WebhookGuard(store, encryption_key=key, worker=False, clock=clock, retry=policy, **options)
        self.inbox, self.ran, self.during = self.guard.inbox, [], lambda event: None
        self.endpoint = self.guard.endpoint("/hook/{who}", providers.HMAC(lambda params: SECRET, event_id="id"))
        self.endpoint.on("reply", "fail", name="inline")(self._handle)
        self.endpoint.on("later", name="later", serial="to")(self._handle)
        self.guard.on_problem(lambda problem: None)

    def _handle(self, event):
        who = event.payload["to"]
        self.ran.append(event.id)
        event.step(f"look up {who}", lambda: who * 500)
        self.during(event)
        assert event.step("greet", lambda: f"Dear {who}") == f"Dear {who}"
        if event.type == "fail":
            raise ValueError(f"no account for {who}")
        return Reply(json={"to": who}, headers={"X-To": who})

    def post(self, id, type="reply", who=MARKER, is_forged=False):
        body, headers = signed(id, type, to=who)
        client = Client(WSGIMiddleware(NotFound(), self.guard))
        return client.post(f"/hook/{who}", data=body + b" " * is_forged, headers=headers | {"X-To": who})

    def fill(self, prefix="", who=MARKER):
        for type in "reply", "fail", "later":
            self.post(prefix + type, type, who)
        self.endpoint.ingest({"id": f"{prefix}ingested", "type": "later", "to": who}, {"who": who})
        for _ in range(3):
            assert self.post("forged", who=who, is_forged=True).status_code == 401
        self.guard.drain()
