"""A download that is answered with a sign-in form or another notice, and a status of 200."""

from pathlib import Path

import pytest
from website import redirect, reply

FORM = "<!DOCTYPE html><title>Sign in</title><form><input name=password></form>"
START = "def start(self): return map(Download, self.start_urls)\n"
LOGIN = """
async def login(self):
    await self.fetch(self.signin)

def logged_out(self, response):
    return response.css_first("input[name=password]") is not None
"""
CHECK = """
def check_response(self, response):
    if "Quota used up" in response.text:
        raise Fail("over the quota")
"""


def pdf(text, **headers):
    return reply(f"%PDF-1.7\n{text}", content_type="application/pdf", **headers)


def files():
    return sorted(path.read_bytes() for path in Path("downloads").glob("[!.]*"))


def test_logged_out_knows_the_form_by_its_text(project, site):
    left = []

    def sign_in(hit):
        left[:] = range(4)
        return "welcome"

    def answer(hit):
        with site.lock:
            return pdf(f"{hit.path} {night}") if left and left.pop() is not None else FORM

    site.pages["/signin"], site.default = sign_in, answer
    paths = [f"/{n}.pdf" for n in range(10)]
    settings = {"per_host": 1}
    project.spider(
        *map(site.url, paths), body=START + LOGIN, signin=site.url("/signin"), settings=settings
    )
    for night, flags in enumerate(([], ["--refresh"])):
        project.crawl("job", *flags)
        assert files() == [f"%PDF-1.7\n{path} {night}".encode() for path in paths]


def test_check_response_knows_a_notice_by_its_text(project, site):
    site.pages["/a.csv"] = reply("a,b", content_type="text/plain")
    project.spider(site.url("/a.csv"), body=START + CHECK)
    project.crawl()
    site.pages["/a.csv"] = reply("Quota used up", content_type="text/plain")
    project.crawl("job", "--refresh", code=None)
    assert "over the quota" in project.failed()[0]["error"]
    assert files() == [b"a,b"] and not [*Path("downloads/.partial").iterdir()]


@pytest.mark.parametrize(
    ("path", "file", "notice"),
    [
        ("/a.pdf", pdf("a"), reply(FORM, etag='"form"')),
        ("/a.pdf", pdf("a"), reply(f"\ufeff<!-- a -->\n{FORM}", content_type="application/pdf")),
        ("/get?id=1", pdf("a", content_disposition="attachment; filename=a.pdf"), "<p>Sign in"),
        ("/a.csv", "a,b\n1,2", FORM),
        ("/a", pdf("a"), reply('{"error": "expired"}', content_type="application/json")),
        ("/a.csv", reply("a,b", content_type="text/csv"), "Expired. <a href=/in>Sign in</a>"),
        (
            "/a.csv",
            reply("a,b", content_type="text/csv"),
            reply('{"a": 1}', content_type="application/json"),
        ),
        ("/a.xls", reply("<html><table>", content_type="application/vnd.ms-excel"), FORM),
    ],
    ids=["form", "mislabelled", "renamed", "text", "json", "loose-text", "csv-json", "table"],
)
def test_a_file_is_replaced_only_by_one_of_its_kind(project, site, path, file, notice):
    site.pages[path] = file
    project.spider(site.url(path), body=START)
    project.crawl()
    before = files(), project.items()
    site.pages[path] = notice
    for _ in range(2):
        project.crawl("job", "--refresh", code=5)
        assert (files(), project.items()) == before
        assert site.last(path).headers["if-none-match"] is None
    assert project.failed()[0]["cause"] == "not the file"
    site.pages[path] = pdf("b")
    project.crawl("job", "--refresh")
    assert b"%PDF-1.7\nb" in files()


def test_a_retry_does_not_save_the_form_under_another_name(project, site):
    site.pages["/get"] = pdf("a", content_disposition="attachment; filename=a.pdf")
    project.spider(site.url("/get"), body=START)
    project.crawl()
    site.pages["/get"] = FORM
    project.crawl("job", "--refresh", code=5)
    project.crawl("retry", "job")
    project.crawl(code=5)
    assert files() == [b"%PDF-1.7\na"]


def test_a_web_page_is_saved_unless_its_name_promises_another_type(project, site):
    paths = ["/a.html", "/b.php", "/c", "/d.pdf", "/e.xlsx", "/f.pdf"]
    site.pages["/f.pdf"], site.default = redirect("/login?next=f"), FORM
    project.spider(*map(site.url, paths), body=START)
    project.crawl(code=3)
    assert project.urls() == [*map(site.url, paths[:3])]
    site.default = "<p>Changed"
    project.crawl("job", "--refresh", code=3)
    assert files() == [b"<p>Changed"] * 3
