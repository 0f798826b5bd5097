"""The jobs in spiders/, and real manuals crawled beside wget."""

import functools
import http.server
import shutil
import subprocess
import threading
import urllib.parse
from pathlib import Path

import pytest
from conftest import crawl, need
from website import links, reply

import crawler


def test_the_demo_is_killed_and_resumed(project):
    project.kill_when(
        lambda: (
            Path(".crawl/demo.db").exists() and project.crawl("export", "demo", code=None).stdout
        ),
        "demo",
    )
    project.crawl("demo", "-o", "shop.jsonl")
    assert len(set(project.lines("shop.jsonl"))) == len(project.lines("shop.jsonl")) == 300


def test_the_staged_example_publishes(project):
    project.crawl("publish")
    assert len(list(Path("published").iterdir())) == len(list(crawler.items("publish"))) == 50


def test_site_gives_clean_text_for_html_alone(project, site):
    text = "Words that make up the body of an article about teapots. " * 10
    site.pages = {"/": f"<title>T</title><article><p>{text}</p></article>{links('/data')}"}
    site.pages["/data"] = reply("{}", content_type="application/json")
    assert "-a url=" in project.refusal("site")
    project.crawl("site", "-a", f"url={site.url()}")
    [item] = crawler.items("site")
    assert (item["url"], item["title"]) == (site.url(), "T")
    assert text.strip() in item["text"]


def test_links_reports_broken_links_and_stays_on_the_site(project, site, new_site):
    other = new_site("127.0.0.2")
    site.pages = {
        "/": links("/a", other.url(), other.url("/gone")),
        "/a": links("/x.pdf", "mailto:a"),
    }
    other.pages["/"] = links("/deeper")
    project.crawl("links", "-a", f"url={site.url()}", "-s", "delay=0", code=3)
    found = {(item["url"], item["found_on"]) for item in crawler.items("links")}
    assert found == {(site.url("/x.pdf"), site.url("/a")), (other.url("/gone"), site.url())}


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Html(crawler.Spider):
    name = "job"
    settings = {"delay": 0}

    def parse(self, response):
        if "html" in response.headers["content-type"]:
            return [{"url": response.url}, *response.follow_all()]
        return None


@pytest.mark.parametrize(
    ("folder", "first"),
    [
        ("/usr/share/doc/python3.11/html", "index.html"),
        ("/usr/share/doc/sqlite3", "index.html"),
        ("/usr/share/debian-reference", "index.zh-cn.html"),
    ],
)
@pytest.mark.slow
def test_manuals_give_the_pages_that_wget_finds(folder, first):
    need(Path(folder, first).exists() and shutil.which("wget"), f"wget and {folder}")
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Quiet, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}/"
        subprocess.run(
            ["wget", "-q", "-r", "-l", "inf", "--follow-tags=a", "-nH", "-P", "wget", root + first]
        )
        _, urls = crawl(root + first, spider=Html)
        server.shutdown()
    theirs = [str(path.relative_to("wget")) for path in Path("wget").rglob("*.html*")]
    assert len(theirs) > 10
    ours = {urllib.parse.unquote(url.removeprefix(root)) or "index.html" for url in urls}
    assert (ours, len(urls)) == (set(theirs), len(set(urls)))
