from functools import cache

import pytest

from tests.providers.openssl import KeyPair

pytest.register_assert_rewrite("tests.providers.contract")


@pytest.fixture(scope="session")
def key_pair(tmp_path_factory):
    """A function from a kind of key to a pair that openssl made."""
    return cache(lambda kind: KeyPair(kind, tmp_path_factory.mktemp("keys")))
