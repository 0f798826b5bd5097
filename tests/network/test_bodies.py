"""A body is stored whole or not at all, however it is packed and however it ends."""

import gzip
import os
import sys
from pathlib import Path

import brotli
import pytest
from website import Raw, in_turn, links, reply

from crawler.records.page import zstd

OK = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n"
TEXT = "def parse(self, response): yield {'text': response.text}\n"
BOTH = "def start(self): return [Request(self.start_urls[0]), Download(self.start_urls[0])]\n"
PARTS = [b"<p>first", os.urandom(3000).hex().encode(), b"<p>last"]
WHOLE = b"".join(PARTS)
# pzstd puts a skippable frame, which holds a length, before each of the others.
SKIPPING = b"".join(b"\x50\x2a\x4d\x18\4\0\0\0size" + zstd.compress(part) for part in PARTS)


@pytest.mark.parametrize(
    ("encoding", "sent"),
    [
        ("zstd", SKIPPING),
        ("br", brotli.compress(WHOLE) + b"\n"),
        ("br", brotli.compress(WHOLE) + b"<!-- served from a cache -->" * 20),
        ("gzip, br", brotli.compress(gzip.compress(WHOLE) + b"\n") + b"\r\n"),
    ],
    ids=["pzstd", "newline", "comment", "twice"],
)
def test_a_packed_body_is_read_to_its_end(project, site, encoding, sent):
    site.pages["/"] = reply(sent, content_encoding=encoding)
    project.spider(site.url(), body=BOTH + TEXT)
    project.crawl()
    found = [item.get("text") or Path(item["path"]).read_text() for item in project.items()]
    assert found == [WHOLE.decode()] * 2


@pytest.mark.parametrize(
    ("encoding", "sent"),
    [
        ("zstd", (zstd.compress(WHOLE) * 2)[: len(zstd.compress(WHOLE)) + 2]),
        ("br", brotli.compress(WHOLE)[:-2]),
    ],
    ids=["zstd", "br"],
)
def test_a_packed_body_that_is_cut_fails(project, site, encoding, sent):
    site.pages["/"] = reply(sent, content_encoding=encoding)
    project.spider(site.url(), body=TEXT, settings={"max_attempts": 1})
    project.crawl(code=None)
    assert "cut short" in project.failed()[0]["error"]


@pytest.mark.parametrize(
    ("bodies", "requests"),
    [([b"<html>cu", b"<html>cut</html>"], 2), ([b"<html>all</html>"], 1), ([b"plain text"], 2)],
    ids=["cut", "closed", "text"],
)
def test_a_plain_http_body_with_no_length_is_judged_as_over_https(project, site, bodies, requests):
    site.pages["/"] = in_turn(*(Raw([OK + body]) for body in bodies))
    project.spider(site.url(), body=TEXT, settings={"max_attempts": 1})
    project.crawl()
    assert (project.items(), site.hits["/"]) == ([{"text": bodies[-1].decode()}], requests)


@pytest.mark.parametrize(("bodies", "requests"), [([b"OK"], 1), ([b'{"a": 1', b'{"a": 1}'], 2)])
def test_a_post_is_sent_again_only_if_its_answer_is_plainly_cut(project, site, bodies, requests):
    site.pages["/"] = in_turn(*(Raw([OK + body]) for body in bodies))
    start = "def start(self): yield Request(self.start_urls[0], method='POST')\n"
    project.spider(site.url(), body=start + TEXT)
    project.crawl()
    assert (project.items(), site.hits["/"]) == ([{"text": bodies[-1].decode()}], requests)


def test_no_socket_is_left_to_the_collector(project, site):
    site.pages["/"] = links("/")
    project.spider(site.url())
    said = project.crawl(env={**os.environ, "PYTHONWARNINGS": "default"}).stderr
    assert "ResourceWarning" not in said


# What macOS has, and a note of each use.
MACOS = """
import fcntl, os, sys
from crawler.cli.main import main

fcntl.F_FULLFSYNC, others = 51, fcntl.fcntl
os.fsync = lambda _: print("cached")
fcntl.fcntl = lambda fd, what, *rest: print("full") if what == 51 else others(fd, what, *rest)
main()
"""


def test_every_file_reaches_the_disk_on_macos(project, site):
    site.pages["/"] = "<p>text"
    parse = "def parse(self, response): yield {'url': response.url, 'text': 'a'}"
    project.spider(site.url(), body=BOTH + parse)
    project.command = sys.executable, "-P", project.write("macos.py", MACOS)
    syncs = project.crawl("job", "-o", "out.jsonl", "-o", "folder/").stdout.split()
    assert set(syncs) == {"full"} and len(syncs) >= 4  # a download and its folder, and two exports


def test_a_volume_without_a_full_sync_gets_the_plain_one(project, monkeypatch):
    from crawler.process import disk

    synced = []
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 12345, raising=False)
    monkeypatch.setattr("os.fsync", synced.append)
    with open("file", "wb") as file:
        disk.sync(file.fileno())
        assert synced == [file.fileno()]


def test_a_download_with_no_length_is_saved_once_two_agree(project, site):
    site.pages["/"] = in_turn(Raw([OK + b"a,b\n1,"]), Raw([OK + b"a,b\n1,2"]))
    project.spider(site.url(), body="def start(self): return map(Download, self.start_urls)")
    project.crawl()
    assert Path(project.items()[0]["path"]).read_text() == "a,b\n1,2"
