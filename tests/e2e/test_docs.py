"""The manual's examples, run against a bookshop on loopback."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from project import ROOT
from website import reply

from crawler.settings import Settings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.M | re.S)


@pytest.fixture
def bookshop(site):
    def listing(numbers, more=""):
        card = '<li class=card><a class=book href="/book/{0}">Book {0}</a><p class=price>9.99</li>'
        return "".join(map(card.format, numbers)) + more

    def sign_in(hit):
        if b"password=secret" in hit.body:
            return reply("", set_cookie="sid=1")
        return "<form method=post><input name=user><input name=password></form>"

    book = "<h1>Book {0}</h1><p id=isbn>{0}<p class=price>9.99</p><img class=cover src=/cover.png>"
    site.pages = {f"/book/{n}": book.format(n) for n in range(6)}
    site.pages |= {"/": listing(range(3), '<a class=next href="/2">'), "/2": listing(range(3, 6))}
    site.pages |= {
        "/signin": sign_in,
        "/cover.png": "png",
        "/?post=post-1": "",
        "/?post=post-2": "",
    }
    site.pages["/account"] = lambda hit: "<h1>Welcome" if hit.headers["cookie"] else reply("", 403)
    return site


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(project, bookshop, page):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "CRAWL_DELAY": "0"}
    for language, text in BLOCK.findall(
        page.read_text().replace("https://books.example", bookshop.url(""))
    ):
        if language == "python":
            project.write(re.match(r"# (\S+\.py)\n", text)[1], text)
            continue
        for example in re.split(r"^\$ ", text, flags=re.M)[1:]:
            command, *expected = example.splitlines()
            result = subprocess.run(
                command, shell=True, env=environment, capture_output=True, text=True
            )
            output = result.stdout + result.stderr
            assert result.returncode == 0, (command, output)
            assert all(line.strip(".") in output for line in expected), (command, output)
    assert "cannot load" not in project.crawl("list").stderr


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
