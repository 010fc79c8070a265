"""Collecting what a sender is asked to send."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from webhook_guard.errors import ConfigError
from webhook_guard.jsondata import to_json
from webhook_guard.sending.messages import Message
from webhook_guard.sending.tenants import BaseSender
from webhook_guard.sending.transmitter import transmitter_of


@contextmanager
def capture(sender: BaseSender) -> Iterator[list[Message]]:
    """Collect the messages of `sender` and its tenants in a list. None of them touches a store or the network.

    Each message's `data` is as a subscriber would read it from the JSON. Data that only the sender's own `envelope`
    can write is left as it was given. If the sender has versions, each `body` is that of the newest.
    """
    sent: list[Message] = []
    transmitter = transmitter_of(sender)
    outer = transmitter.divert

    def collect(message: Message) -> None:
        try:
            sent.append(replace(message, data=json.loads(to_json(message.data))))
        except ConfigError:
            sent.append(message)
        if outer:
            outer(message)

    transmitter.divert = collect
    try:
        yield sent
    finally:
        transmitter.divert = outer
