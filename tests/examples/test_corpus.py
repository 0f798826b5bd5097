"""The `site` spider, and exports to a folder."""

import json
import sys
import unicodedata
from importlib.util import find_spec

import pytest
import yaml
from conftest import need
from website import links, reply

import crawler
from crawler.extract import pdf

ITEMS = """
def parse(self, response):
    yield from __import__("json").load(open("items.json"))
"""


def pdf_of(text, trailer=""):
    stream = f"BT /F 12 Tf 20 100 Td ({text}) Tj ET"
    return f"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 300 200]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
4 0 obj <</Length {len(stream)}>> stream
{stream}
endstream endobj
trailer <</Root 1 0 R{trailer}>>
%%EOF""".encode()


def page(text, *paths):
    return f"<title>T</title><nav>{links(*paths)}</nav><main><p>{text}</p></main>"


def read(folder):
    found = {}
    for path in folder.rglob("*.md"):
        _, head, text = path.read_bytes().decode().split("---\n", 2)
        found[str(path.relative_to(folder))] = yaml.safe_load(head) | {"text": text}
    return found


def store(project, site, items):
    site.pages["/"] = "page"
    project.write("items.json", json.dumps(items).encode())
    project.spider(site.url(), body=ITEMS, settings={"max_drop": 1})
    project.run(refresh=(project.folder / "stored").exists())
    project.write("stored", "")


def test_site_keeps_one_of_each_page_and_calls_an_edit_a_change(project, site):
    copies = "/docs/", "/docs/index.html"
    site.pages = dict.fromkeys(copies, page("Old <a href='#part'>part</a>"))
    site.pages["/"] = page("Home", *copies, "/a.md", "/b.txt", "/bare")
    site.pages["/a.md"] = reply("# Thé <b>\n", content_type="application/octet-stream")
    site.pages["/b.txt"] = reply("a\n  茶", content_type="text/plain")
    site.pages["/bare"] = "<p>No main"
    words = "site", "-a", f"url={site.url()}", "-s", "delay=0", "-o", "corpus/"
    assert "not a CSS selector" in project.refusal(*words, "-a", "content=main[")
    assert "no text in -a content=main" in project.crawl(*words, "-a", "content=main").stderr
    texts = {item["url"]: item["text"] for item in read(project.folder / "corpus").values()}
    assert texts.keys() == {*map(site.url, ["/", "/docs/", "/a.md", "/b.txt"])}
    assert (texts[site.url("/a.md")], texts[site.url("/b.txt")]) == ("# Thé <b>\n", "a\n  茶")

    site.pages |= dict.fromkeys(copies, page("New"))
    assert "0 new, 1 changed, 0 gone" in project.crawl(*words, "--refresh").stderr
    [change] = crawler.items("site", changes=True)
    assert (change["url"], [*change["_before"]]) == (site.url("/docs/"), ["text"])
    assert "only the current" in project.refusal("export", "site", "--changes", "-o", "corpus/")


def test_site_reads_its_own_pdfs_and_accounts_for_the_rest(project, site, new_site):
    need(find_spec("pypdfium2"), "the pdf extra")
    lock = f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'1' * 64}>/U<{'2' * 64}>>>"
    files = {"/a.PDF": pdf_of("Hello"), "/scan.pdf": pdf_of(""), "/locked.pdf": pdf_of("x", lock)}
    files["/cut.pdf"] = b"%PDF-1.4 cut"
    other = new_site("127.0.0.2")
    site.pages = {path: reply(body, content_type="application/pdf") for path, body in files.items()}
    site.pages["/"] = page("Home", *files, other.url("/b.pdf"))
    said = project.crawl("site", "-a", f"url={site.url()}", "-s", "delay=0", code=3).stderr
    assert all(cause in said for cause in ("damaged PDF", "encrypted PDF", "needs OCR")), said
    assert [item["text"] for item in crawler.items("site")][1:] == ["Hello"]
    assert not other.log


def test_a_pdf_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(crawler.Unreadable, match=r"pip install '\.\[pdf\]'"):
        pdf.text_of(pdf_of("Hello"))


def test_site_resumes_a_released_job(project, released, site):
    site.pages = {f"/{n}": page(f"Page {n}. " * 40, f"/{(n + 1) % 4}") for n in range(4)}
    project.write(
        "old.py",
        """
        from crawler import Spider
        class Site(Spider):
            name, url = "site", ""
            def start(self):
                yield self.url
            def parse(self, response):
                yield {"url": response.url, "title": "T", "text": "Old"}
                yield from response.follow_all()
        """,
    )
    released.crawl("old.py", "-a", f"url={site.url('/0')}", "--limit", 2, code=None)
    assert len(site.hits) == 2
    project.crawl("site", "-s", "delay=0", "-o", "corpus/")
    assert len(read(project.folder / "corpus")) == site.hits.total() == 4
    assert "0 new, 2 changed, 0 gone" in project.crawl("site", "--refresh", "-s", "delay=0").stderr


def test_awkward_items_read_back_exactly_from_files_of_their_own(project, site):
    paths = ["a", "a", "A", "a/", "a/index", "a.html", "a.md", "a.md/b", "a?x", "a?X", "a~2", "a//"]
    paths += ["é", "e\u0301", "%C3%A9", "../../x", "%2e%2e/%2e%2e/x", "..%2f..%2fx", "nul.txt"]
    paths += ["茶" * 300, "茶" * 301, "d/" * 3000, "%00", "\ud800", ".git/config"]
    urls = [f"https://h/{path}" for path in paths] + ["http://h/a", "/etc/x", "..", "file:///x"]
    fields = {"no": "no", "1": [1e20, 1e-7, 2**70, None, True], "k" * 2000: {"k" * 2000: {}}}
    fields |= {"<<": "\x85\u2028\x7f\0\ufffe😀\ud800: #\n---\n", "": "2020-01-01", "y\n": ""}
    items = [{"url": url, "text": f"{n}\r\n---\n", **fields} for n, url in enumerate(urls)]
    store(project, site, [*items, {"url": "x"}, {"text": "x"}])
    assert "a url or a text: 2." in project.crawl("export", "job", "-o", "out/").stderr
    files = {p: p.read_bytes() for p in (project.folder / "out").rglob("*.md") if p.is_file()}
    found = read(project.folder / "out")
    assert sorted(found.values(), key=lambda item: int(item["text"].split()[0])) == items
    assert len({unicodedata.normalize("NFKC", name).casefold() for name in found}) == len(items)
    assert {"h/a.md", "h/a~2.md", "h/a/index.md", "h/a.html.md"} < found.keys()
    assert {*project.folder.rglob("*.md")} == files.keys()


def test_a_later_export_touches_only_its_own_outdated_files(project, site):
    def export(*pairs):
        store(project, site, [{"url": f"https://h/{path}", "text": text} for path, text in pairs])
        return project.crawl("export", "job", "-o", "out/").stderr

    folder, outside = project.folder / "out/h", project.folder / "outside"
    folder.mkdir(parents=True)
    outside.mkdir()
    (folder / "link").symlink_to(outside)
    (folder / "mine.md").write_text("mine")
    kept = ("mine", "m"), ("link/x", "x"), ("two", "second")
    assert "in the way: 2." in export(("two", "first"), *kept, ("gone/a", "g"), ("edited", "e"))
    (folder / "edited.md").write_text("edited")
    times = {name: (folder / name).stat().st_mtime_ns for name in ("two~2.md", "mine~2.md")}
    export(*kept, ("two", "changed"))
    assert {path.name for path in folder.iterdir()} == {
        *times,
        *("link", "mine.md", "edited.md", "two.md"),
    }
    assert times == {name: (folder / name).stat().st_mtime_ns for name in times}
    assert (folder / "two.md").read_text().endswith("changed")
    assert [(folder / f"{name}.md").read_text() for name in ("mine", "edited")] == [
        "mine",
        "edited",
    ]
    assert not [*outside.iterdir()]


def test_the_next_export_finishes_a_killed_one(project, site):
    items = [{"url": f"https://h/{n}", "text": "old" * 500} for n in range(1500)]
    store(project, site, items)
    out = project.folder / "out"
    project.kill_when((out / "h/20.md").exists, "export", "job", "-o", "out/")
    assert all(item in items for item in read(out).values())
    store(project, site, [{"url": "https://h/1", "text": "new"}])
    project.crawl("export", "job", "-o", "out/")
    assert read(out) == {"h/1.md": {"url": "https://h/1", "text": "new"}}


def test_tracking_parameters_that_change_daily_change_no_page(project, site):
    site.default = "<h1>A page</h1>"
    for day, flags in enumerate(([], ["--refresh"])):
        site.pages["/"] = f"<a href='/a?gclid={day}&id=7'></a>Home"
        project.crawl("site", "-a", f"url={site.url()}", "-s", "delay=0", "--job", "job", *flags)
    assert project.urls() == [site.url(), site.url("/a?id=7")]
    assert site.url("/a?id=7") not in [change["url"] for change in project.items("--changes")]
