"""Events to measure with. Their content is drawn afresh from `--seed`, so nothing can be tuned to one input."""

import base64
import hashlib
import hmac
import json
import random
import time
from collections.abc import Callable
from urllib.parse import urlencode

from benchmarks.results import settings

KEY = b"a key that only the benchmarks use"
SECRET = "whsec_" + base64.b64encode(KEY).decode()
Signed = tuple[bytes, dict[str, str]]


def invoice(size: int) -> dict:
    """Shaped like a Stripe event, and about `size` bytes as JSON."""
    draw = random.Random(settings.seed + size)

    def line() -> dict:
        words = " ".join(draw.choice(["plan", "seat", "café", "annual", "support", "usage"]) for _ in range(4))
        return {"id": f"il_{draw.getrandbits(96):024x}", "amount": draw.randrange(10**5), "description": words}

    content = {"id": "in_1", "amount_paid": draw.randrange(10**5), "paid": True, "lines": []}
    event = {"id": "@id@", "object": "event", "type": "invoice.paid", "created": 1_700_000_000}
    content["lines"] = [line() for _ in range(max(0, size - 180) // 95)]
    return {**event, "data": {"object": content}}


def bodies(size: int, shape: str = "json") -> Callable[[], bytes]:
    """Gives a function that returns a new event each time. Ids are random: the worst case for an index."""
    if shape == "form":
        text = urlencode({"id": "@id@", "type": "invoice.paid", **{f"field{n}": f"é {n}" for n in range(size // 20)}})
        template = text.replace("%40id%40", "@id@").encode()
    else:
        template = json.dumps(invoice(size), separators=(",", ":")).encode()
    return lambda: template.replace(b"@id@", b"evt_%024x" % random.getrandbits(96), 1)


def stripe(body: bytes) -> Signed:
    now = int(time.time())
    digest = hmac.new(SECRET.encode(), b"%d.%b" % (now, body), hashlib.sha256).hexdigest()
    return body, {"Content-Type": "application/json", "Stripe-Signature": f"t={now},v1={digest}"}


def standard(body: bytes) -> Signed:
    id, now = f"msg_{random.getrandbits(96):024x}", str(int(time.time()))
    digest = base64.b64encode(hmac.digest(KEY, f"{id}.{now}.".encode() + body, "sha256")).decode()
    headers = {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": f"v1,{digest}"}
    return body, {"Content-Type": "application/json", **headers}


def form(body: bytes) -> Signed:
    headers = {"X-Signature": hmac.digest(SECRET.encode(), body, "sha256").hex()}
    return body, {"Content-Type": "application/x-www-form-urlencoded", **headers}


def forged(body: bytes) -> Signed:
    return body, stripe(b"another body")[1]
