"""Every example in the docs runs, and every link leads somewhere."""

import os
import re
import subprocess
import sys

import pytest

from tests.markdown import PAGES, python_blocks

SECRET = "whsec_" + "c2VjcmV0" * 6


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_a_pages_examples_run_from_top_to_bottom(page, tmp_path):
    source = "\n\n".join(python_blocks(page))
    (tmp_path / "test_page.py").write_text(source)
    secrets = dict.fromkeys(re.findall(r"""environ\[["'](\w+_(?:SECRET|KEY))["']\]""", source), SECRET)
    runner = ["-m", "pytest", "-q"] if re.search("(?m)^def test_", source) else []

    ran = subprocess.run(
        [sys.executable, *runner, "test_page.py"],
        cwd=tmp_path,
        env=os.environ | secrets,
        capture_output=True,
        text=True,
    )

    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
