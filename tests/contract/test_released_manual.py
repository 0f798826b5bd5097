"""The examples in the released version's manual, run with today's command."""

import shutil
import subprocess

import pytest
from conftest import need
from manual import BLOCK, run_examples
from project import ROOT
from released import COMMIT

PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("batch", "operating", "spiders", "tutorial")),
]


def git(*words):
    need(shutil.which("git"), "git")
    result = subprocess.run(["git", *words], cwd=ROOT, capture_output=True, text=True)
    need(result.returncode == 0, "git's history")
    return result.stdout


@pytest.mark.parametrize("page", PAGES)
def test_its_examples_still_run(project, site, page):
    run_examples(project, site, git("show", f"{COMMIT}:{page}"))


def test_no_other_page_has_examples():
    pages = git("ls-tree", "-r", "--name-only", COMMIT, "README.md", "docs").split()
    assert [page for page in pages if BLOCK.search(git("show", f"{COMMIT}:{page}"))] == PAGES
