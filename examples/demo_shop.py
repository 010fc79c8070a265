"""A made-up shop and its traffic, for `demo.py --serve`. Some of its handlers fail on purpose."""

import random
import secrets
import time
from collections.abc import Callable

from webhook_guard import Discard, Event, RetryLater, RetryPolicy, Sender, SignedRequest, WebhookGuard, providers

HOUR = 3600


def book_payment(event: Event) -> None:
    """Fail for Swiss francs. The ledger is back by the time that someone replays the event."""
    if event.payload["data"]["object"]["currency"] == "chf" and event.attempt <= 2:
        raise ConnectionError("the CHF ledger did not answer")


def ship_order(event: Event) -> None:
    """Discard test orders, and put off those that are out of stock."""
    if event.payload["test"]:
        raise Discard("a test order")
    if event.payload["backordered"]:
        raise RetryLater(after=6 * HOUR)


def take_note(event: Event) -> None:
    """Succeed."""


class Shop:
    """A guard and a sender on one store. `post` sends a request to the server that the guard is in."""

    def __init__(self, store: str, port: int, post: Callable[[str, SignedRequest], object]) -> None:
        self._post = post
        self._random = random.Random(7)
        self._seconds_ago = 0.0
        self.guard = guard = WebhookGuard(store, clock=self._now)
        self._payments = guard.endpoint("/webhooks/payments", providers.Stripe(f"whsec_{secrets.token_hex(16)}"))
        self._shopify = guard.endpoint("/webhooks/shopify", providers.Shopify(secrets.token_hex(16)))
        self._github = guard.endpoint("/webhooks/github", providers.GitHub(secrets.token_hex(16)))
        self._payments.on("invoice.paid", "charge.refunded", retry=RetryPolicy([1]))(book_payment)
        self._shopify.on("orders/*", background=True)(ship_order)
        self._github.on("push")(take_note)

        self.sender = Sender(
            secrets.token_urlsafe(32),
            store,
            retry=RetryPolicy([1, 5]),
            allow_http=True,
            allow_networks=["127.0.0.1"],
        )
        self.sender.event_type("order.shipped", description="An order has left the warehouse.", example={"order": 1042})
        self.sender.subscribe(f"http://127.0.0.1:{port}/old-warehouse", tenant="acme", description="The old warehouse")
        partner = self.sender.subscribe(f"http://127.0.0.1:{port}/webhooks/partner", ["order.*"], "acme")
        guard.endpoint("/webhooks/partner", providers.StandardWebhooks(partner.secret)).on("*")(take_note)
        self.sender.subscribe(f"http://127.0.0.1:{port}/moved-away", ["order.shipped"], "globex")
        self.sender.disable(self.sender.subscribe(f"http://127.0.0.1:{port}/closed", tenant="initech").id, "on holiday")

    def act_out_the_past_day(self) -> None:
        """Receive a day's events with the clock put back, so that the chart has something to show."""
        moments = [self._random.triangular(0, 23 * HOUR, 5 * HOUR) for _ in range(240)]
        for moment in sorted(moments, reverse=True):
            self._seconds_ago = moment
            self._receive()
        self._seconds_ago = 0
        for tenant in ("acme", "initech", "acme", "globex"):
            self._send(tenant)
        self._pay("invoice.paid", "chf")

    def act(self) -> None:
        """Receive one event, and perhaps send one."""
        self._receive()
        if self._random.random() < 0.3:
            self._send(self._random.choice(["acme", "acme", "globex"]))

    def close(self) -> None:
        """Stop both workers."""
        self.sender.close()
        self.guard.close()

    def _now(self) -> float:
        return time.time() - self._seconds_ago

    def _receive(self) -> None:
        chance, pick = self._random.random, self._random.choice
        if chance() < 0.5:
            self._pay(pick(["invoice.paid"] * 6 + ["charge.refunded", "customer.updated"]), pick(["eur"] * 9 + ["chf"]))
            return
        if chance() < 0.7:
            order = {"id": self._random.randrange(10**9), "test": chance() < 0.1, "backordered": chance() < 0.1}
            endpoint, request = self._shopify, self._shopify.provider.sign(order, type="orders/create")
        else:
            push = {"ref": "refs/heads/main", "after": secrets.token_hex(20)}
            endpoint, request = self._github, self._github.provider.sign(push, type="push")
        if chance() < 0.1:
            request = pick([request._replace(body=b"{}"), request._replace(headers={})])
        self._post(endpoint.path, request)

    def _pay(self, type: str, currency: str) -> None:
        payment = {
            "id": f"in_{secrets.token_hex(6)}",
            "amount": self._random.randrange(500, 20_000),
            "currency": currency,
        }
        event = {"object": "event", "created": int(self._now()), "livemode": False, "data": {"object": payment}}
        request = self._payments.provider.sign(event, type=type, id=f"evt_{secrets.token_hex(8)}", now=self._now())
        self._post(self._payments.path, request)

    def _send(self, tenant: str) -> None:
        self.sender.send("order.shipped", {"order": self._random.randrange(1000, 9999)}, tenant=tenant)
