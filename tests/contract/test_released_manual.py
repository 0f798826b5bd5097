"""The examples in the released versions' manuals, run with today's command."""

import shutil
import subprocess

import pytest
from conftest import need
from manual import BLOCK, run_examples
from project import ROOT
from released import FORMAT_1, FORMAT_2, FORMAT_3

PAGES = {
    FORMAT_1: "batch operating spiders tutorial",
    FORMAT_2: "batch corpus export extraction links monitoring operating pushback rendering "
    "secrets sessions spiders steering tutorial",
    FORMAT_3: "batch corpus export extraction links many-jobs monitoring operating pushback "
    "rendering secrets sessions spiders steering tutorial",
}


def paths(commit):
    return ["README.md", *(f"docs/{name}.md" for name in PAGES[commit].split())]


def git(*words):
    need(shutil.which("git"), "git")
    result = subprocess.run(["git", *words], cwd=ROOT, capture_output=True, text=True)
    need(result.returncode == 0, "git's history")
    return result.stdout


@pytest.mark.parametrize("page", [f"{commit}:{path}" for commit in PAGES for path in paths(commit)])
def test_its_examples_still_run(project, site, page):
    text = git("show", page)
    if page == f"{FORMAT_2}:docs/steering.md":  # `site` now asks for robots.txt and a sitemap too
        text = text.replace("3 done", "5 done")
    run_examples(project, site, text)


@pytest.mark.parametrize("commit", PAGES)
def test_no_other_page_has_examples(commit):
    pages = git("ls-tree", "-r", "--name-only", commit, "README.md", "docs").split()
    pages = [page for page in pages if page.endswith(".md")]
    assert [p for p in pages if BLOCK.search(git("show", f"{commit}:{p}"))] == paths(commit)
