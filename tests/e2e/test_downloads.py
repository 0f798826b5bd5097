import hashlib
import os
from pathlib import Path

import pytest
from conftest import Follow, crawl
from project import wait_until
from website import Raw, in_turn, reply

import crawler

DATA = os.urandom(4_000_000)
HALF = len(DATA) // 2


def half_then(*rest):
    head = b'HTTP/1.1 200 OK\r\nETag: "1"\r\nContent-Length: %d\r\n\r\n' % len(DATA)
    return Raw([head + DATA[:HALF], *rest])


def ranged(data, tag):
    def answer(hit):
        if hit.headers["if-range"] != tag:
            return reply(data, etag=tag)
        start = int(hit.headers["range"][6:-1])
        return reply(
            data[start:], 206, etag=tag, content_range=f"bytes {start}-{len(data) - 1}/{len(data)}"
        )

    return answer


@pytest.mark.parametrize(
    ("data", "tag"), [(DATA, '"1"'), (DATA[::-1], '"2"')], ids=["same", "changed"]
)
def test_a_killed_download_continues_if_the_file_is_the_same(project, site, data, tag):
    site.pages["/big.iso"] = in_turn(half_then(60), ranged(data, tag))
    body = "def start(self): yield Download(self.start_urls[0], meta={'kind': 'disc'})"
    project.spider(site.url("/big.iso"), body=body, settings={"max_body": 1000})
    partial = lambda: sum(p.stat().st_size for p in Path("downloads/.partial").glob("*"))
    project.kill_when(lambda: partial() > HALF * 0.9)
    assert not list(Path("downloads").glob("big*"))
    project.crawl()
    [item] = project.items()
    assert Path(item["path"]).read_bytes() == data
    assert (item["size"], item["sha256"], item["kind"]) == (
        len(data),
        hashlib.sha256(data).hexdigest(),
        "disc",
    )
    assert int(site.last("/big.iso").headers["range"][6:-1]) > HALF * 0.89
    wait_until(lambda: partial() == 0)


def test_names_from_the_web_stay_in_the_folder_and_never_collide(site):
    names = [
        "../../evil.sh",
        "/etc/passwd",
        "..",
        "a\\..\\b.txt",
        "same.txt",
        "same.txt",
        ".bashrc",
        "x" * 999,
    ]
    site.pages = {
        f"/{n}": reply(str(n), content_disposition=f'attachment; filename="{name}"')
        for n, name in enumerate(names)
    }
    site.pages |= {
        "/..%2F..%2Fup%00.txt": "8",
        "/broken": in_turn(half_then(), ranged(DATA, '"1"')),
    }

    class Saving(Follow):
        def start(self):
            return [crawler.Download(site.url(path)) for path in [*site.pages, "/missing"]]

    summary, _ = crawl(spider=Saving)
    paths = [Path(item["path"]) for item in crawler.items("job")]
    assert summary.failed == 1
    assert {path.resolve().parent for path in paths} == {Path("downloads").resolve()}
    assert {path.read_bytes() for path in paths} == {DATA, *(b"%d" % n for n in range(9))}
    assert not any(path.name.startswith(".") for path in paths)
