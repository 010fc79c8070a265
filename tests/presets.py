"""Any provider in the catalogue, with the settings that it requires."""

from functools import cache

from webhook_guard import providers

NAMES = list(providers.catalogue())
SETTINGS = {
    "alipay": {"app_id": "2014072300007148"},
    "apple_app_store": {"bundle_id": "test.shop", "app_apple_id": 1234},
    "aws_sns": {"topic_arn": "arn:aws:sns:us-east-1:123456789012:orders"},
    "google_pubsub": {"audience": "https://shop.test/hooks", "service_account_email": "push@shop.test"},
    "kick": {"broadcaster_user_id": 123},
    "paypal": {"webhook_id": "1JE4"},
    "wechat_pay": {"api_v3_key": "k" * 32, "mchid": "1230000109"},
    "wise": {"profile_id": 222},
}


def key_pair(name, number=0):
    """(For signing, for verifying). A secret is 64 hex digits, which is also base64."""
    return _generate(name, number)


@cache
def _generate(name, number):
    return providers.get(name).algorithm.generate()


def make(name, key=..., **options):
    return providers.get(name)(key_pair(name)[1] if key is ... else key, **SETTINGS.get(name, {}), **options)
