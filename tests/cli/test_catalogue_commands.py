"""`openapi`, `subscriptions recover`, and a test that sends an example."""

import json

APP = """
from webhook_guard import RetryPolicy, Sender

print("starting")
sender = Sender(
    "k" * 32, "sqlite:///app.db", worker=False, allow_http=True, allow_networks=["127.0.0.1/32"], retry=RetryPolicy([])
)
sender.event_type("invoice.paid", example={"total": 100})
"""


def test_openapi_prints_only_the_document(run, folder):
    (folder / "shop.py").write_text(APP)
    document = json.loads(run("openapi", "shop:sender", "--title", "Acme").stdout)
    assert (document["info"]["title"], list(document["webhooks"])) == ("Acme", ["invoice.paid"])
    assert not (folder / "app.db").exists()


def test_an_example_is_sent_and_the_dead_are_recovered_without_the_key(run, folder, receiver):
    (folder / "shop.py").write_text(APP)
    exec(APP, app := {})
    sender, receiver.answer = app["sender"], (500, {}, b"")
    id = sender.subscribe(receiver.url).id
    sender.send("invoice.paid", {})
    sender.drain()
    run("subscriptions", "test", "shop:sender", id, "--type", "invoice.paid", status=1)
    assert json.loads(receiver.requests[-1].body)["data"] == {"total": 100}

    run("subscriptions", "recover", "shop:sender", id, status=2)
    result = run("subscriptions", "recover", id, "--store", "sqlite:///app.db", "--since", "2h")
    assert f"Queued 1 delivery for {id}." in result.stdout
    assert sender.outbox.count(status="pending") == 1
    sender.close()
