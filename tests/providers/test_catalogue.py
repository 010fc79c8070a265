from importlib import import_module
from pathlib import Path

import pytest

from tests.providers.contract import ProviderContract
from webhook_guard import ConfigError, providers


def test_every_provider_inherits_the_contract():
    here = Path(__file__).parent
    covered = set()
    for path in here.rglob("test_*.py"):
        module = import_module(".".join(["tests.providers", *path.relative_to(here).with_suffix("").parts]))
        suites = [suite for name, suite in vars(module).items() if name.startswith("Test")]
        covered |= {suite.cls for suite in suites if issubclass(suite, ProviderContract)}
    assert [name for name, cls in providers.catalogue().items() if cls not in covered] == []


def test_every_provider_is_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "providers.md").read_text(encoding="utf-8")
    assert [name for name, cls in providers.catalogue().items() if f"| `{cls.__name__}` |" not in page] == []


@pytest.mark.parametrize("name", ["lemon_squeezy", "LemonSqueezy", "lemon-squeezy", " Lemon Squeezy\n"])
def test_names_in_any_spelling(name):
    assert providers.get(name) is providers.LemonSqueezy


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ConfigError, match="stripe"):
        providers.get("strype")
