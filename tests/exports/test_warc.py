"""Redirect history, and WARC files that other tools accept."""

import gzip
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx
from conftest import need
from project import wait_until
from warcio.archiveiterator import ArchiveIterator
from website import links, redirect, reply, tagged

HISTORY = """
async def parse(self, response):
    yield {"url": response.url, "history": [[hop.url, hop.status] for hop in response.history]}
    yield response.follow_all()
"""
SHOP = """
def parse(self, response):
    yield response.follow_all()
    if response.url.endswith("/home"):
        for word in ("tea", "rice"):
            yield Request(response.urljoin("/search"), method="POST", data={"q": word})
        yield Request(response.urljoin("/order"), method="POST", data={"n": 1})
        yield Download(response.urljoin("/to-file"))
"""
FILE = bytes(range(256)) * 1000


def archive(project):
    """The exchanges as (method, URL, request body, status, body), and what the command said."""
    said = project.crawl("export", "job", "-o", "out.warc.gz").stderr
    subprocess.run([Path(sys.executable).with_name("warcio"), "check", "out.warc.gz"], check=True)
    with open("out.warc.gz", "rb") as file:
        info, *records = [(r, r.content_stream().read()) for r in ArchiveIterator(file)]
    assert (info[0].rec_type, info[0].rec_headers.protocol) == ("warcinfo", "WARC/1.1")
    found = []
    for (response, body), (request, sent) in zip(records[::2], records[1::2], strict=True):
        assert request.rec_headers["WARC-Concurrent-To"] == response.rec_headers["WARC-Record-ID"]
        path = "/" + response.rec_headers["WARC-Target-URI"].split("/", 3)[3]
        status = int(response.http_headers.get_statuscode())
        found.append((request.http_headers.protocol, path, sent, status, body))
    return sorted(found), said


def unzipped():
    return gzip.decompress(Path("out.warc.gz").read_bytes())


def crawl_shop(project, site):
    home = links("/again", "/lost", "/away", "/loop", "/to-500")
    site.pages |= {
        "/": redirect("/door", 301),
        "/door": redirect("/home"),
        "/home": reply(home, x_name="茶".encode().decode("latin-1")),
        "/again": redirect("/home", 308),
        "/lost": redirect("/404"),
        "/away": redirect("http://127.0.0.1:1/"),
        "/loop": redirect("/loop"),
        "/to-500": redirect("/500"),
        "/500": reply("broken", 500),
        "/search": lambda hit: b"found " + hit.body,
        "/order": redirect("/thanks", 303),
        "/thanks": "thanks",
        "/to-file": redirect("/file.bin"),
        "/file.bin": FILE,
    }
    project.spider(site.url(), body=SHOP, settings={"max_attempts": 1})
    project.run(code=3)
    return home.encode()


def test_history_is_the_same_after_a_304_and_under_reparse(project, site):
    site.pages |= {"/": redirect("/a", 301), "/a": redirect("/b"), "/b": tagged(links("/c", "/d"))}
    site.pages |= {"/c": tagged("c"), "/d": redirect("/b")}
    project.spider(site.url(), body=HISTORY)

    def histories():
        return {item["url"]: item["history"] for item in project.items()}

    expected = {site.url("/b"): [[site.url(), 301], [site.url("/a"), 302]], site.url("/c"): []}
    for words in (["job"], ["reparse", "job"], ["job", "--refresh"], ["reparse", "job"]):
        project.crawl(*words)
        assert histories() == expected, words
    assert site.last("/b").headers["if-none-match"]

    site.pages["/"], expected[site.url("/b")] = redirect("/b", 307), [[site.url(), 307]]
    for words in (["job", "--refresh"], ["reparse", "job"]):
        project.crawl(*words)
        assert histories() == expected, words


def test_fetch_has_a_history(project, site):
    site.pages |= {"/": "home", "/a": redirect("/")}
    body = """
    async def parse(self, response):
        yield {"history": [*map(list, (await self.fetch(response.urljoin("/a"))).history)]}
    """
    project.spider(site.url(), body=body)
    project.run()
    assert project.items() == [{"history": [[site.url("/a"), 302]]}]


def test_the_archive_has_every_exchange(project, site):
    home = crawl_shop(project, site)
    hops = {"/": 301, "/again": 308}
    hops |= dict.fromkeys(["/door", "/lost", "/away", "/loop", "/to-500", "/to-file"], 302)
    download = ("GET", "/file.bin", b"", 200, FILE)
    expected = [("GET", path, b"", status, b"") for path, status in hops.items()] + [
        ("GET", "/home", b"", 200, home),
        ("GET", "/404", b"", 404, b"missing"),
        ("GET", "/500", b"", 500, b"broken"),
        ("POST", "/search", b"q=tea", 200, b"found q=tea"),
        ("POST", "/search", b"q=rice", 200, b"found q=rice"),
        ("POST", "/order", b"n=1", 303, b""),
        ("GET", "/thanks", b"", 200, b"thanks"),
    ]
    assert archive(project)[0] == sorted([*expected, download])
    assert "x-name: 茶\r\n".encode() in unzipped()

    failures = sorted(row["error"] for row in project.failed())
    project.crawl("reparse", "job", code=3)
    assert sorted(row["error"] for row in project.failed()) == failures
    Path(project.items()[0]["path"]).unlink()
    found, said = archive(project)
    assert found == sorted(expected)
    assert "missing or altered: 1" in said


def test_the_archive_has_no_credentials(project, site):
    site.default = reply("fine", set_cookie="id=hush", x_auth_token="hush")
    target = site.url("/in?token=hush&page=2").replace("//", "//hush:hush@")
    site.pages["/?api_key=hush"] = redirect(f"{target}#access_token=hush", set_cookie="a=hush")
    body = r"""
    def parse(self, response):
        headers = {"Authorization": "hush", "X-Odd": "hush", "Referer": response.url}
        post = dict(url=response.urljoin("/post"), callback=self.end, method="POST")
        yield Request(**post, headers=headers, data={"user[password]": "hush", "q": "form"})
        yield Request(**post, json={"q": "json", "user": [{"password": "hush"}]})
        part = '--b\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'
        data = part % ("password", "hush") + part % ("q", "parts") + "--b--\r\n"
        kind = {"Content-Type": "multipart/form-data; boundary=b"}
        yield Request(**post, data=data, headers=kind)

    def end(self, response):
        pass
    """
    project.spider(site.url("/?api_key=hush"), body=body)
    project.run()
    assert len(archive(project)[0]) == 5
    text = unzipped()
    assert b"hush" not in text
    for kept in (b"/in?token=***&page=2", b"q=form", b'"q": "json"', b"\r\nparts\r\n"):
        assert kept in text


def test_pywb_replays_it(project, site):
    wayback = Path(need(shutil.which(os.environ.get("TEST_WAYBACK", "wayback")), "pywb"))
    home = crawl_shop(project, site)
    archive(project)
    site.log.clear()
    for words in (["init", "shop"], ["add", "shop", "out.warc.gz"]):
        subprocess.run([wayback.with_name("wb-manager"), *words], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen([wayback, "-b", "127.0.0.1", "-p", str(port)], start_new_session=True)
    project.processes.append(server)

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def replay(path, **form):
        url = f"http://127.0.0.1:{port}/shop/mp_/{site.url(path)}"
        method = "POST" if form else "GET"
        return httpx.request(method, url, data=form or None, follow_redirects=True, timeout=30)

    wait_until(is_up)
    start = replay("/")
    assert [hop.status_code for hop in start.history] == [301, 302]
    assert start.text.count(">link</a>") == home.count(b">link</a>")
    assert str(replay("/again").url).endswith("/home")
    assert replay("/lost").text.endswith("missing")
    for word in ("tea", "rice"):
        assert replay("/search", q=word).text.endswith(f"found q={word}")
    assert not site.log


def test_a_body_that_was_left_out_is_marked(project, site):
    site.pages = {"/page": "whole", "/film": reply(FILE, content_type="video/mp4")}
    body = """
    def start(self): return [Request(url, body_types="text/html") for url in self.start_urls]
    def parse(self, response): pass
    """
    project.spider(*map(site.url, site.pages), body=body)
    project.run()
    archive(project)
    with open("out.warc.gz", "rb") as file:
        heads = [record.rec_headers for record in ArchiveIterator(file)]
    marked = [(h["WARC-Type"], h["WARC-Target-URI"]) for h in heads if h["WARC-Truncated"]]
    assert marked == [("response", site.url("/film"))]
