"""The manual's examples, run against a bookshop on loopback."""

import re
import tomllib

import pytest
from manual import BLOCK, run_examples
from project import ROOT

from crawler.options.settings import Settings
from crawler.store.db.schema import FORMAT

CHEATSHEET = ROOT / "crawler/cli/cheatsheet.md"
WAY_IN = [ROOT / "README.md", CHEATSHEET, *sorted(ROOT.glob("docs/guide/*.md"))]
PAGES = sorted({*WAY_IN, *ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")})


def case(page):
    marks = [pytest.mark.core] if page in WAY_IN else []
    return pytest.param(page, id=str(page.relative_to(ROOT)), marks=marks)


@pytest.mark.parametrize("page", [case(p) for p in PAGES if BLOCK.search(p.read_text())])
def test_examples_run(project, site, page):
    run_examples(project, site, page.read_text())


def test_the_reference_lists_every_setting():
    text = (ROOT / "docs/reference/settings.md").read_text()
    assert re.findall(r"^- `(\w+)`", text, re.M) == list(Settings.__struct_fields__)


@pytest.mark.parametrize("page", [*map(case, PAGES)])
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_pages_that_the_code_names_exist():
    sources = [*ROOT.glob("crawler/**/*.py"), *ROOT.glob("spiders/*.py"), *ROOT.glob("config/*")]
    named = {page for one in sources for page in re.findall(r"docs/[\w/-]+\.md", one.read_text())}
    assert named and not [page for page in named if not (ROOT / page).exists()]


def test_the_command_prints_the_cheat_sheet(project):
    assert project.crawl("--cheatsheet").stdout == CHEATSHEET.read_text()


def test_the_changelog_begins_with_this_version_and_format(project):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    headings = re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)
    assert headings[0] == f"{version} (format {FORMAT})"
    assert project.crawl("--version").stdout == f"crawl {version}\n"
