"""Every example in the docs runs, and every link leads somewhere."""

import os
import re
import subprocess
import sys

import pytest

import webhook_guard
from tests.markdown import PAGES, ROOT, python_blocks, python_in
from tests.upgrading.released import RELEASES, NoHistory
from webhook_guard import testing

SECRET = "whsec_" + "c2VjcmV0" * 6


def run_examples(blocks, folder):
    assert blocks
    source = "\n\n".join(blocks)
    (folder / "test_page.py").write_text(source)
    secrets = dict.fromkeys(re.findall(r"""environ\[["'](\w+_(?:SECRET|KEY|PASSWORD))["']\]""", source), SECRET)
    runner = ["-m", "pytest", "-q"] if re.search("(?m)^def test_", source) else []

    ran = subprocess.run(
        [sys.executable, *runner, "test_page.py"], cwd=folder, env=os.environ | secrets, capture_output=True, text=True
    )

    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_a_pages_examples_run_from_top_to_bottom(page, tmp_path):
    run_examples(python_blocks(page), tmp_path)


def released_examples():
    """Yield the examples of each released page, unless today's page has the same ones."""
    today = {page.relative_to(ROOT).as_posix(): python_blocks(page) for page in PAGES}
    for release in RELEASES:
        try:
            paths = release.git("ls-tree", "-r", "--name-only", release.commit, "README.md", "docs").decode().split()
        except NoHistory as missing:
            yield pytest.param([], id=release.commit, marks=pytest.mark.skip(reason=str(missing)))
            continue
        for path in (path for path in paths if path.endswith(".md")):
            blocks = python_in(release.git("show", f"{release.commit}:{path}").decode())
            if blocks and blocks != today.get(path):
                yield pytest.param(blocks, id=f"{release.commit}-{path}")


@pytest.mark.parametrize("blocks", list(released_examples()))
@pytest.mark.slow
def test_the_examples_of_the_released_docs_still_run(blocks, tmp_path):
    run_examples(blocks, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_page_of_names_has_every_public_name():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in (*webhook_guard.__all__, *testing.__all__) if f"`{name}`" not in page] == []
