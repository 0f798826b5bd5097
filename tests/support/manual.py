"""Running a page of the manual against a bookshop on loopback."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

from website import reply

BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.M | re.S)
NEEDS_A_SHELL = re.compile(r"[|&;<>$*~]")
FEED = "<rss><channel><item><link>/news/{0}</link><title>News {0}</title></item></channel></rss>"


def open_bookshop(site):
    def listing(numbers, more=""):
        card = '<li class=card><a class=book href="/book/{0}">Book {0}</a><p class=price>9.99</li>'
        return "".join(map(card.format, numbers)) + more

    def sign_in(hit):
        if b"password=secret" in hit.body:
            return reply("", set_cookie="sid=1")
        return "<form method=post><input name=user><input name=password></form>"

    book = "<h1>Book {0}</h1><p id=isbn>{0}<p class=price>9.99</p><img class=cover src=/cover.png>"
    site.pages = {f"/book/{n}": book.format(n) for n in range(6)}
    site.pages |= {
        "/": listing(range(3), '<a class=next href="/2">Next</a>'),
        "/2": listing(range(3, 6)),
    }
    site.pages |= {f"/{name}/": listing(range(6)) for name in ("fiction", "science", "travel")}
    site.pages |= {
        "/signin": sign_in,
        "/cover.png": "png",
        "/api/1": '{"isbn": "1", "title": "Book 1"}',
        "/?post=post-1": "",
        "/?post=post-2": "",
        "/api/reviews": '{"results": [{"id": 1, "stars": 5}], "cursor": "a b"}',
        "/api/reviews?cursor=a+b": '{"results": [{"id": 2, "stars": 4}], "cursor": null}',
        "/stock/1": '{"left": 7}',
        "/app": "<script>window.state = {books: [{title: 'Emma'}]}</script>",
        "/chart": "<table id=chart><tr><th>Title<th>Published<tr><td>Emma<td>23 December 1815",
        "/feed.xml": lambda _: FEED.format(site.hits["/feed.xml"]),
    }

    def with_a_query(hit):
        if hit.path.startswith("/orders?"):
            return f'[{{"id": {len(hit.path)}}}]'
        return "<h1>Relayed" if "/scrape?" in hit.path else reply("missing", 404)

    site.default = with_a_query
    site.pages["/account"] = lambda hit: "<h1>Welcome" if hit.headers["cookie"] else reply("", 403)


def run_examples(project, site, page):
    open_bookshop(site)
    for language, text in BLOCK.findall(page.replace("https://books.example", site.url(""))):
        if language == "python":
            project.write(re.match(r"# (\S+\.py)\n", text)[1], text)
            continue
        for example in re.split(r"^\$ ", text, flags=re.M)[1:]:
            command, *expected = example.splitlines()
            result = run_line(project, command)
            output = result.stdout + result.stderr
            assert result.returncode == 0, (command, output)
            assert all(line.strip(".") in output for line in expected), (command, output)
    assert "cannot load" not in project.crawl("list").stderr


def run_line(project, line):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    program, *words = shlex.split(line, comments=True)
    with patch.dict(os.environ, PATH=path, CRAWL_DELAY="0"):
        if program == "crawl" and not any(map(NEEDS_A_SHELL.search, words)):
            return project.crawl(*words, code=None)
        return subprocess.run(line, shell=True, capture_output=True, text=True)
