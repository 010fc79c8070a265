"""A sender and a receiver, together on loopback.

python examples/send_and_receive.py
"""

import secrets
import threading

from werkzeug.exceptions import NotFound
from werkzeug.serving import make_server

from webhook_guard import Event, Sender, WebhookGuard, WSGIMiddleware, providers

# A real receiver and sender are two programs, each with a durable store.
guard = WebhookGuard("memory://")
server = make_server("127.0.0.1", 0, WSGIMiddleware(NotFound(), guard))
threading.Thread(target=server.serve_forever, daemon=True).start()

sender = Sender(
    encryption_key=secrets.token_urlsafe(32),  # A real one is kept, since it protects the stored secrets.
    store="memory://",
    allow_http=True,  # Without these two, only HTTPS and public addresses are allowed.
    allow_networks=["127.0.0.1/32"],
)
sender.start()  # Takes up the deliveries that were waiting when the program last stopped.
subscription = sender.subscribe(f"http://127.0.0.1:{server.port}/hooks", types=["invoice.*"])

hooks = guard.endpoint("/hooks", providers.StandardWebhooks(subscription.secret))
received = threading.Event()


@hooks.on("invoice.paid")
def fulfil(event: Event) -> None:
    print(f"received {event.type}: {event.payload['data']}")
    received.set()


message_id = sender.send("invoice.paid", {"total": 100})
received.wait()
sender.stop()  # Lets the deliveries in flight finish.

for delivery in sender.outbox.list(id=message_id):
    print(f"delivery {delivery.status}: HTTP {delivery.attempts[-1].status}")

server.shutdown()
sender.close()
guard.close()
