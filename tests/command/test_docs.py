"""The manual's examples, run against a bookshop on loopback."""

import re

import pytest
from manual import BLOCK, run_examples
from project import ROOT

from crawler.options.settings import Settings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(project, site, page):
    run_examples(project, site, page.read_text())


def test_the_reference_lists_every_setting():
    section = (ROOT / "docs/reference.md").read_text().split("## Settings")[1].split("## Limits")[0]
    assert re.findall(r"^\| `(\w+)`", section, re.M) == list(Settings.__struct_fields__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
