"""The encryption key: as an env file leaves it, and on a store that has URLs in the clear."""

import pytest

from tests.upgrading import format_1
from webhook_guard import ConfigError, Sender

OLD, NEW = "o" * 32, "n" * 32


@pytest.mark.parametrize("text", [f'"{OLD}"', f"'{OLD}'\r\n", f'"{NEW},{OLD}"', f'{NEW}, "{OLD}"', f'"{NEW}","{OLD}"'])
def test_a_key_in_quotation_marks_is_refused(text, monkeypatch):
    monkeypatch.setenv("WEBHOOK_GUARD_ENCRYPTION_KEY", text)
    for settings in ({}, {"encryption_key": text}):
        with pytest.raises(ConfigError, match="quotation marks") as refusal:
            Sender(store="memory://", **settings)
        assert OLD not in str(refusal.value)


def test_a_listed_key_in_quotation_marks_is_refused():
    with pytest.raises(ConfigError, match="quotation marks"):
        Sender([NEW, f'"{OLD}"'], "memory://")


def test_a_key_that_was_used_with_its_quotation_marks_can_be_rotated_out(new_sender, subscriber):
    quoted = f'"{OLD}"'.encode()
    before, during, after = (new_sender(encryption_key=key) for key in (quoted, [NEW, quoted], NEW))
    subscription = before.subscribe(subscriber.url)
    assert during.reencrypt() == 1
    assert after.subscription(subscription.id).secret == subscription.secret


@pytest.mark.slow
def test_released_urls_are_encrypted_only_by_a_process_that_has_their_key(new_sender, store_url, subscriber):
    format_1.load(store_url, f"127.0.0.1:{subscriber.port}")
    wrong, right = (new_sender(store=store_url, encryption_key=letter * 32) for letter in "xk")
    urls = [each.url for each in wrong.subscriptions()]
    assert "url-token" in format_1.dump(store_url)
    assert [each.url for each in right.subscriptions()] == urls
    assert "url-token" not in format_1.dump(store_url)
    assert [each.url for each in wrong.subscriptions()] == [each.origin for each in right.subscriptions()]
