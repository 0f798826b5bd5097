import gzip
import hashlib
import os
import zlib
from pathlib import Path

import brotli
import pytest
from conftest import Follow, crawl
from project import wait_until
from website import Raw, in_turn, redirect, reply

import crawler
from crawler.fetch import bodies
from crawler.fetch.downloads import saving
from crawler.records.page import Page, zstd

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


SAVE = "def start(self): return map(Download, self.start_urls)"


def saved(project, site, code=0):
    project.spider(*map(site.url, site.pages), body=SAVE, settings={"max_body": 1000})
    project.run(code)
    return {item["url"].removeprefix(site.url("")): Path(item["path"]) for item in project.items()}


def test_short_ranges_of_an_unknown_total_end_in_the_whole_file(project, site):
    def short(hit, **validator):
        start = int(hit.headers.get("range", "bytes=0-")[6:-1])
        part = DATA[start : start + 1_500_000]
        return reply(
            part, 206, content_range=f"bytes {start}-{start + len(part) - 1}/*", **validator
        )

    tagged = lambda hit: short(hit, etag='"1"')
    site.pages = {"/broken": in_turn(half_then(), tagged), "/unasked": tagged, "/untagged": short}
    files = saved(project, site, code=3)
    assert sorted(files) == ["/broken", "/unasked"]
    assert all(path.read_bytes() == DATA for path in files.values())


NOW, EARLIER = "Tue, 02 Jan 2024 00:00:00 GMT", "Mon, 01 Jan 2024 00:00:00 GMT"
OLD, NEW = b"o" * 1000, b"n" * 1000


def sent(status, body, **headers):
    """With no header that is not given."""
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return Raw([f"HTTP/1.1 {status} -\r\nConnection: close\r\n{lines}\r\n".encode() + body])


def cut(**headers):
    return sent(200, OLD[:500], content_length=len(OLD), **headers)


def careless(data, **headers):
    """Gives any range, whatever If-Range says."""

    def answer(hit):
        if not hit.headers["range"]:
            return sent(200, data, **headers)
        start = int(hit.headers["range"][6:-1])
        span = f"bytes {start}-{len(data) - 1}/{len(data)}"
        return sent(206, data[start:], content_range=span, **headers)

    return answer


DATED = {"last_modified": EARLIER, "date": NOW}
FRESH = {"last_modified": NOW, "date": NOW}
CHANGES = {
    "modified as it was sent": (FRESH, FRESH, NEW),
    "no Date": ({"last_modified": EARLIER}, {"last_modified": EARLIER}, NEW),
    "weak ETags": ({"etag": 'W/"1"', **DATED}, {"etag": 'W/"2"', **DATED}, NEW),
    "the ETag is gone": ({"etag": '"1"'}, {}, NEW),
    "an ETag has come": (DATED, {"etag": 'W/"2"', **DATED}, NEW),
    "another date": (DATED, FRESH, NEW),
    "another length": ({"etag": '"1"'}, {"etag": '"1"'}, NEW * 2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_two_versions_are_never_spliced(project, site, change):
    before, after, data = CHANGES[change]
    site.pages["/f"] = in_turn(cut(**before), careless(data, **after))
    assert saved(project, site)["/f"].read_bytes() == data


def test_a_range_is_asked_only_of_the_url_that_gave_the_start(project, site):
    site.pages["/latest"] = in_turn(redirect("/v1"), redirect("/v2"))
    site.pages["/stable"] = redirect("/v3")
    files = {
        "/v1": cut(etag='"1"'),
        "/v2": careless(NEW, etag='"1"'),
        "/v3": in_turn(cut(etag='"1"'), careless(OLD, etag='"1"')),
    }
    site.default = lambda hit: files.get(hit.path, "")
    contents = {url: path.read_bytes() for url, path in saved(project, site).items()}
    assert contents == {"/latest": NEW, "/stable": OLD}
    assert [hit.path for hit in site.log if hit.headers["range"]] == ["/v3"]


def test_a_range_has_the_headers_that_only_the_start_was_sent_with(project, site):
    start = cut(content_disposition="attachment; filename=a.csv", **DATED)
    site.pages["/f"] = in_turn(start, careless(OLD))
    path = saved(project, site)["/f"]
    assert (path.read_bytes(), path.suffix) == (OLD, ".csv")
    assert site.last("/f").headers["if-range"] == EARLIER


def test_an_encoded_file_is_saved_unless_it_is_cut_or_a_bomb(project, site, monkeypatch):
    monkeypatch.setattr(saving, "_FREELY_DECODED", 2**20)
    packed = gzip.compress(DATA, 1)
    answers = {"/whole": packed, "/cut": packed[:-9], "/bomb": gzip.compress(bytes(2**23))}
    site.pages = {path: reply(body, content_encoding="gzip") for path, body in answers.items()}
    files = saved(project, site, code=3)
    assert list(files) == ["/whole"]
    assert files["/whole"].read_bytes() == DATA
    assert (site.hits["/bomb"], site.hits["/cut"] > 1) == (1, True)


@pytest.mark.parametrize("step", [1, 7, 10**6])
def test_decoding_does_not_depend_on_where_chunks_end(step):
    text = DATA[:500] + bytes(3_000_000)
    for encoding, packed in {
        "gzip": gzip.compress(text[:9]) + gzip.compress(text[9:]) + b"\0junk\x1f\x8b",
        "zstd": zstd.compress(text[:9]) + zstd.compress(text[9:]),
        "deflate": zlib.compress(text, wbits=-15),
        "br": brotli.compress(text, quality=4),
        "deflate, BR": brotli.compress(zlib.compress(text)),
    }.items():
        decoder = bodies.Decoder(Page("http://a.test/", 200, [("content-encoding", encoding)], b""))
        chunks = (packed[at : at + step] for at in range(0, len(packed), step))
        pieces = [piece for chunk in chunks for piece in decoder.feed(chunk)]
        decoder.finish()
        assert b"".join(pieces) == text, encoding
        assert max(map(len, pieces)) <= 2**21


BOTH = "attachment; filename=tea.txt; filename*=UTF-8''%E8%8C%B6.txt"
NAMED = {
    "/both": reply("x", content_disposition=BOTH),
    "/x.ashx?id=1": reply("x", content_type="application/PDF; a=b"),
    "/bare": reply("x", content_type="image/png"),
    "/data.csv": reply("x", content_type="application/vnd.ms-excel"),
    "/y.php": reply("x", content_type="application/octet-stream"),
}


def test_a_file_is_named_as_its_server_means(project, site):
    site.pages = NAMED
    names = {path.stem[:-17] + path.suffix for path in saved(project, site).values()}
    assert names == {"茶.txt", "x.pdf", "bare.png", "data.csv", "y.php"}


def test_files_that_the_released_version_saved_keep_their_names(project, released, site):
    site.pages = NAMED
    released.spider(*map(site.url, NAMED), body=SAVE)
    released.crawl()
    before = {*Path("downloads").glob("*-*")}
    project.crawl("job", "--refresh")
    assert {Path(item["path"]) for item in project.items()} == before
    assert {*Path("downloads").glob("*-*")} == before
