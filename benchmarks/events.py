"""Events to measure with. Their content is drawn afresh from `--seed`, so nothing can be tuned to one input."""

import base64
import hashlib
import hmac
import json
import random
import time
from collections.abc import Callable, Iterator
from itertools import cycle
from urllib.parse import urlencode

from benchmarks.measuring import settings

KEY = b"a key that only the benchmarks use"
SECRET = "whsec_" + base64.b64encode(KEY).decode()
CREATED = 1_700_000_000
Signed = tuple[bytes, dict[str, str]]


def invoice(size: int, variant: int = 0) -> dict:
    """Return an event shaped like Stripe's, of about `size` bytes as JSON."""
    draw = random.Random(f"{settings.seed} {size} {variant}")

    def line() -> dict:
        words = " ".join(draw.choice(["plan", "seat", "café", "annual", "support", "usage"]) for _ in range(4))
        return {"id": f"il_{draw.getrandbits(96):024x}", "amount": draw.randrange(10**5), "description": words}

    content = {"id": "in_1", "amount_paid": draw.randrange(10**5), "paid": True, "lines": []}
    event = {"id": "@id@", "object": "event", "type": "invoice.paid", "created": CREATED}
    content["lines"] = [line() for _ in range(max(0, size - 180) // 95)]
    return {**event, "data": {"object": content}}


def bodies(size: int, shape: str = "json", variants: int = 1) -> Callable[[], bytes]:
    """Return a function that gives a new event each time. Ids are random: the worst case for an index."""
    if shape == "form":
        text = urlencode({"id": "@id@", "type": "invoice.paid", **{f"field{n}": f"é {n}" for n in range(size // 20)}})
        texts = [text.replace("%40id%40", "@id@")]
    else:  # Some vendors escape what is not ASCII, and some do not.
        texts = [json.dumps(invoice(size, n), separators=(",", ":"), ensure_ascii=n % 2 == 0) for n in range(variants)]
    templates = cycle(text.encode() for text in texts)
    return lambda: next(templates).replace(b"@id@", b"evt_%024x" % random.getrandbits(96), 1)


def about(count: int, keys: int) -> Iterator[Signed]:
    """Yield `count` signed Stripe events, which are about `keys` invoices in turn."""
    new_body = bodies(1024)
    return (stripe(new_body().replace(b'"in_1"', b'"in_k%d"' % (n % keys))) for n in range(count))


def stripe(body: bytes) -> Signed:
    """Sign as Stripe does."""
    now = int(time.time())
    digest = hmac.new(SECRET.encode(), b"%d.%b" % (now, body), hashlib.sha256).hexdigest()
    return body, {"Content-Type": "application/json", "Stripe-Signature": f"t={now},v1={digest}"}


def standard(body: bytes) -> Signed:
    """Sign by Standard Webhooks."""
    id, now = f"msg_{random.getrandbits(96):024x}", str(int(time.time()))
    digest = base64.b64encode(hmac.digest(KEY, f"{id}.{now}.".encode() + body, "sha256")).decode()
    headers = {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": f"v1,{digest}"}
    return body, {"Content-Type": "application/json", **headers}


def form(body: bytes) -> Signed:
    """Sign a form with a plain HMAC."""
    headers = {"X-Signature": hmac.digest(SECRET.encode(), body, "sha256").hex()}
    return body, {"Content-Type": "application/x-www-form-urlencoded", **headers}


def forged(body: bytes) -> Signed:
    """Give a body the signature of another."""
    return body, stripe(b"another body")[1]
